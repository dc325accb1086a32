//! Objects by their ids, over all packs.

use std::fs::File;
use std::io;
use std::sync::Arc;

use cap_std::fs::Dir;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::pack::{FULL_BYTES, Pack, PackWriter, Row, UNFINISHED};
use super::{Id, Span};

/// From this size on, an object is streamed, and aligned so that it can be reflinked.
pub(crate) const LARGE: u64 = 128 * 1024;
const MAX_HELD_PACKS: usize = 64;

/// What is added can be read after [`Objects::flush`], and is removed again unless it is kept.
pub(crate) struct Objects {
    pub(super) dir: Arc<Dir>,
    /// Oldest first. Of two copies the newer counts, as it was written to replace a damaged one.
    packs: RwLock<Vec<Pack>>,
    writer: Mutex<Option<PackWriter>>,
    kept: usize,
}

/// Where an object is: its pack's position, its own position there, and its row.
pub(super) type Location = (usize, usize, Row);

impl Objects {
    pub(super) fn open(dir: Arc<Dir>) -> io::Result<Self> {
        let mut numbers = Vec::new();
        for entry in dir.entries()? {
            numbers.extend(entry?.file_name().to_str().and_then(Pack::number_in));
        }
        numbers.sort_unstable();
        let packs = numbers.iter().enumerate();
        let packs =
            packs.map(|(position, number)| Pack::open(&dir, *number, position < MAX_HELD_PACKS));
        let packs = RwLock::new(packs.collect::<io::Result<_>>()?);
        Ok(Self { dir, packs, writer: Mutex::new(None), kept: numbers.len() })
    }

    pub(super) fn size(&self) -> u64 {
        self.packs().iter().map(|pack| pack.size).sum()
    }

    /// An object that is meant to fit in memory. `None` if it is missing or damaged.
    pub(crate) fn get(&self, id: Id) -> io::Result<Option<Vec<u8>>> {
        let read =
            |span: Span| if span.len > 2 * FULL_BYTES { Ok(Vec::new()) } else { span.read() };
        Ok(self.with_span(id, read)?.filter(|bytes| Id::of(bytes) == id))
    }

    /// Whether the object is there, and reads back as what it was.
    pub(crate) fn is_sound(&self, id: Id) -> io::Result<bool> {
        Ok(self.with_span(id, |span| span.hash())? == Some(id))
    }

    /// Fills an empty file with an object that was found sound. One thread at a time may do this.
    pub(crate) fn extract(&self, id: Id, target: &File, sparse: bool) -> io::Result<()> {
        let copy = |span: Span| Ok(span.copy(target, 0, sparse)? == span.len);
        match self.with_span(id, copy)? {
            Some(true) => Ok(()),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    /// Adds `bytes`, unless a sound copy is there already.
    pub(crate) fn put(&self, id: Id, bytes: &[u8]) -> io::Result<()> {
        if self.is_sound(id)? {
            return Ok(());
        }
        self.write(|pack| if pack.has(id) { Ok(()) } else { pack.add(id, bytes) })
    }

    /// Adds a large file that hashed to `id`. Gives the id and size of what was stored.
    pub(crate) fn put_span(&self, id: Id, source: Span, sparse: bool) -> io::Result<(Id, u64)> {
        if self.is_sound(id)? {
            return Ok((id, source.len));
        }
        self.write(|pack| {
            if pack.has(id) {
                return Ok((id, source.len));
            }
            pack.add_span(source, sparse).map(|row| (row.id, row.len))
        })
    }

    /// Copies an object into the pack that is being written.
    pub(super) fn repack(&self, pack: usize, row: Row) -> io::Result<()> {
        let file = self.packs()[pack].with_file(&self.dir, File::try_clone)?;
        if row.len >= LARGE {
            self.write(|pack| pack.add_span(row.span(&file), false).map(drop))
        } else {
            self.write(|pack| pack.add(row.id, &row.span(&file).read()?))
        }
    }

    /// Puts what was added on the disk.
    pub(crate) fn flush(&self) -> io::Result<()> {
        let mut writer = self.writer.lock();
        writer.take().map_or(Ok(()), |pack| self.finish(pack))
    }

    /// Makes what was flushed permanent.
    pub(super) fn keep(&mut self) {
        let kept = self.packs().len();
        self.kept = kept;
    }

    pub(super) fn packs(&self) -> RwLockReadGuard<'_, Vec<Pack>> {
        self.packs.read()
    }

    pub(super) fn locate(&self, id: Id) -> io::Result<Option<Location>> {
        for (at, pack) in self.packs().iter().enumerate().rev() {
            if let Some((position, row)) = pack.find(&self.dir, id)? {
                return Ok(Some((at, position, row)));
            }
        }
        Ok(None)
    }

    fn with_span<T>(
        &self,
        id: Id,
        work: impl FnOnce(Span) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let Some((pack, _, row)) = self.locate(id)? else {
            return Ok(None);
        };
        self.packs()[pack].with_file(&self.dir, |file| work(row.span(file))).map(Some)
    }

    fn write<T>(&self, add: impl FnOnce(&mut PackWriter) -> io::Result<T>) -> io::Result<T> {
        let mut writer = self.writer.lock();
        let mut pack = match writer.take() {
            Some(pack) => pack,
            None => PackWriter::create(&self.dir)?,
        };
        let added = add(&mut pack)?;
        if pack.is_full() {
            self.finish(pack)?;
        } else {
            *writer = Some(pack);
        }
        Ok(added)
    }

    fn finish(&self, pack: PackWriter) -> io::Result<()> {
        let number = self.packs().last().map_or(1, |last| last.number.saturating_add(1));
        pack.finish(&self.dir, number)?;
        let mut packs = self.packs.write();
        let hold = packs.len() < MAX_HELD_PACKS;
        packs.push(Pack::open(&self.dir, number, hold)?);
        Ok(())
    }
}

impl Drop for Objects {
    /// What a failure or a kill leaves here is unreferenced, and goes with the next sweep.
    fn drop(&mut self) {
        _ = self.dir.remove_file(UNFINISHED);
        for pack in &self.packs()[self.kept..] {
            _ = self.dir.remove_file(Pack::name(pack.number));
        }
    }
}
