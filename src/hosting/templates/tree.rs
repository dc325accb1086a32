//! Writes a template's files, at paths that an image has chosen.
//!
//! The image's links are followed here, one name at a time and with the template as `/`. The kernel
//! gets single names and follows none, so nothing lands outside. Only files, folders and links are
//! made: no device, setuid bit, owner or extended attribute.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use cap_std::fs::Dir;
use rustix::fs::{self, AtFlags, Mode, OFlags};

use crate::hosting::tenants::walk::{open_folder, open_regular};
use crate::root::MAX_PATH_BYTES;

/// What a folder takes on the disk, though the image has no bytes for it.
const FOLDER_BYTES: u64 = 4096;
const MOST_ENTRIES: u64 = 2_000_000;
/// Also bounds the descriptors and the recursion.
const DEEPEST: usize = 128;
/// Of the names on the way to one folder, those in links included.
const MOST_STEPS: usize = 512;

pub(super) struct Tree {
    top: Place,
    /// The folder that was asked for last. An archive has a folder's entries together.
    last: Option<(PathBuf, Place)>,
    /// Hashes of the real paths that the present layer has, which its own whiteouts spare.
    in_layer: HashSet<u128>,
    most_bytes: u64,
    pub(super) bytes: u64,
    pub(super) entries: u64,
    /// Devices, FIFOs and sockets.
    pub(super) dropped: u64,
}

/// An open folder, and its real path in the template.
#[derive(Clone)]
pub(super) struct Place {
    dir: Rc<Dir>,
    pub(super) path: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum IfMissing {
    Make,
    Fail,
}

impl Tree {
    pub(super) fn new(top: Dir, most_bytes: u64) -> Self {
        let top = Place { dir: Rc::new(top), path: "/".into() };
        let (last, in_layer, bytes, entries, dropped) = Default::default();
        Self { top, last, in_layer, most_bytes, bytes, entries, dropped }
    }

    pub(super) fn begin_layer(&mut self) {
        (self.last, self.in_layer) = Default::default();
    }

    pub(super) fn room(&self) -> u64 {
        self.most_bytes.saturating_sub(self.bytes)
    }

    /// Counts bytes before they are written. What a later layer removes still counts.
    pub(super) fn charge(&mut self, bytes: u64) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > self.most_bytes {
            let most = self.most_bytes;
            return Err(io::Error::other(format!(
                "the image is larger than {most} bytes; --max-size raises that"
            )));
        }
        Ok(())
    }

    pub(super) fn add_folder(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        let Some((parent, name)) = self.new_entry(path)? else { return Ok(()) };
        if !parent.dir.symlink_metadata(name).is_ok_and(|it| it.is_dir()) {
            self.remove_in(&parent, name)?;
            self.charge(FOLDER_BYTES)?;
            fs::mkdirat(&parent.dir, name, Mode::RWXU)?;
        }
        // The sandbox's user owns it, and is to write anywhere.
        Ok(fs::fchmod(open_folder(&parent.dir, name)?, to_mode(mode & 0o1777 | 0o700))?)
    }

    /// `modified` is in seconds. Python's compiled files hold only while their source keeps it.
    pub(super) fn add_file(
        &mut self,
        path: &Path,
        (mode, modified): (u32, u64),
        size: u64,
        contents: impl Read,
    ) -> io::Result<()> {
        self.charge(size)?;
        let (parent, name) = self.free_name(path)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&parent.dir, name, flags, Mode::RUSR)?);
        if io::copy(&mut contents.take(size), &mut file)? < size {
            return Err(io::Error::other("it is cut short"));
        }
        fs::fchmod(&file, to_mode(mode & 0o777 | 0o400))?;
        file.set_modified(UNIX_EPOCH + Duration::from_secs(modified.min(u32::MAX.into())))
    }

    pub(super) fn add_symlink(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let (parent, name) = self.free_name(path)?;
        Ok(fs::symlinkat(target, &parent.dir, name)?)
    }

    pub(super) fn add_hard_link(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let (folder, first) = split(target)?.ok_or(ErrorKind::IsADirectory)?;
        let folder = self.resolve(folder, IfMissing::Fail)?;
        let (parent, name) = self.new_entry(path)?.ok_or(ErrorKind::IsADirectory)?;
        if (&parent.path, name) == (&folder.path, first) {
            return Ok(());
        }
        self.remove_in(&parent, name)?;
        Ok(fs::linkat(&folder.dir, first, &parent.dir, name, AtFlags::empty())?)
    }

    /// For what a template can't hold. It still takes the place of an earlier layer's file.
    pub(super) fn drop_entry(&mut self, path: &Path) -> io::Result<()> {
        self.dropped += 1;
        self.free_name(path).map(drop)
    }

    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.free_name(path).map(drop)
    }

    /// Removes what earlier layers have at `name` in `folder`, or with `None` in all of it.
    pub(super) fn white_out(&mut self, folder: &Path, name: Option<&OsStr>) -> io::Result<()> {
        let place = self.parent(folder)?;
        self.count_entry()?;
        match name {
            Some(name) if Path::new(name).file_name() != Some(name) => {
                Err(io::Error::other("it is a whiteout that names no file"))
            }
            Some(name) => self.remove_earlier(&place, name),
            None => self.empty_of_earlier(&place),
        }
    }

    /// Follows links, and makes what is missing.
    pub(super) fn make_folders(&mut self, path: &Path) -> io::Result<Place> {
        self.resolve(path, IfMissing::Make)
    }

    /// Whether there is a folder, and no link to one.
    pub(super) fn is_folder(&mut self, path: &Path) -> bool {
        let found = self.existing(path, |dir, name| dir.symlink_metadata(name));
        found.is_ok_and(|it| it.is_dir())
    }

    /// A regular file, and no link to one.
    pub(super) fn open(&mut self, path: &Path) -> io::Result<File> {
        self.existing(path, open_regular)
    }

    fn existing<T>(
        &mut self,
        path: &Path,
        look: impl FnOnce(&Dir, &OsStr) -> io::Result<T>,
    ) -> io::Result<T> {
        let (folder, name) = split(path)?.ok_or(ErrorKind::IsADirectory)?;
        look(&self.resolve(folder, IfMissing::Fail)?.dir, name)
    }

    fn remove_earlier(&mut self, parent: &Place, name: &OsStr) -> io::Result<()> {
        let path = parent.path.join(name);
        if !self.in_layer.contains(&hash(&path)) {
            return self.remove_in(parent, name);
        }
        let folder = open_folder(&parent.dir, name);
        folder.map_or(Ok(()), |dir| self.empty_of_earlier(&Place { dir: Rc::new(dir), path }))
    }

    fn empty_of_earlier(&mut self, folder: &Place) -> io::Result<()> {
        let names = folder.dir.entries()?.map(|it| Ok(it?.file_name()));
        for name in names.collect::<io::Result<Vec<_>>>()? {
            // Or one archive could have the same large folder gone through again and again.
            self.count_entry()?;
            self.remove_earlier(folder, &name)?;
        }
        Ok(())
    }

    fn remove_in(&mut self, parent: &Place, name: &OsStr) -> io::Result<()> {
        let found = match parent.dir.symlink_metadata(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            found => found?,
        };
        // The way to the last folder may have led through it.
        self.last.take_if(|_| !found.is_file());
        if found.is_dir() { parent.dir.remove_dir_all(name) } else { parent.dir.remove_file(name) }
    }

    fn free_name<'p>(&mut self, path: &'p Path) -> io::Result<(Place, &'p OsStr)> {
        let (parent, name) = self.new_entry(path)?.ok_or(ErrorKind::IsADirectory)?;
        self.remove_in(&parent, name).map(|()| (parent, name))
    }

    /// `None` for the top itself.
    fn new_entry<'p>(&mut self, path: &'p Path) -> io::Result<Option<(Place, &'p OsStr)>> {
        self.count_entry()?;
        let Some((folder, name)) = split(path)? else { return Ok(None) };
        let parent = self.parent(folder)?;
        self.in_layer.insert(hash(&parent.path.join(name)));
        Ok(Some((parent, name)))
    }

    fn count_entry(&mut self) -> io::Result<()> {
        self.entries += 1;
        if self.entries > MOST_ENTRIES {
            return Err(io::Error::other(format!("the image has over {MOST_ENTRIES} entries")));
        }
        Ok(())
    }

    fn parent(&mut self, folder: &Path) -> io::Result<Place> {
        if let Some((_, place)) = self.last.as_ref().filter(|(asked, _)| asked == folder) {
            return Ok(place.clone());
        }
        split(folder)?;
        let place = self.resolve(folder, IfMissing::Make)?;
        self.in_layer.extend(place.path.ancestors().map(hash));
        self.last = Some((folder.to_owned(), place.clone()));
        Ok(place)
    }

    fn resolve(&mut self, path: &Path, if_missing: IfMissing) -> io::Result<Place> {
        let names = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<_>>();
        let (mut pending, mut steps): (Vec<OsString>, _) = (names(path), 0);
        let mut trail: Vec<Place> = Vec::new();
        while let Some(name) = pending.pop() {
            steps += 1;
            if steps > MOST_STEPS {
                return Err(io::Error::other("it leads through too many links"));
            }
            match name.as_encoded_bytes() {
                b"/" => trail.clear(),
                b"." => {}
                // At the top it stays there, as it does in `/`.
                b".." => _ = trail.pop(),
                _ => {
                    let here = trail.last().unwrap_or(&self.top).clone();
                    let path = here.path.join(&name);
                    if trail.len() >= DEEPEST || path.as_os_str().len() >= MAX_PATH_BYTES {
                        return Err(io::Error::other("it lies too deep"));
                    }
                    match here.dir.symlink_metadata(&name) {
                        Ok(found) if found.is_symlink() => {
                            pending.extend(names(&here.dir.read_link_contents(&name)?));
                            continue;
                        }
                        Err(error)
                            if error.kind() == ErrorKind::NotFound
                                && if_missing == IfMissing::Make =>
                        {
                            self.count_entry()?;
                            self.charge(FOLDER_BYTES)?;
                            fs::mkdirat(&here.dir, &name, Mode::RWXU)?;
                            fs::chmodat(&here.dir, &name, to_mode(0o755), AtFlags::empty())?;
                        }
                        found => _ = found?,
                    }
                    trail.push(Place { dir: Rc::new(open_folder(&here.dir, &name)?), path });
                }
            }
        }
        Ok(trail.pop().unwrap_or_else(|| self.top.clone()))
    }
}

/// An entry's folder and name. No honest image has `..` in one.
fn split(path: &Path) -> io::Result<Option<(&Path, &OsStr)>> {
    if path.components().any(|it| it == Component::ParentDir) {
        return Err(io::Error::other("a path in an image can't have `..`"));
    }
    Ok(path.parent().zip(path.file_name()))
}

fn hash(path: &Path) -> u128 {
    let mut bytes = [0; 16];
    let hash = blake3::hash(path.as_os_str().as_encoded_bytes());
    bytes.copy_from_slice(&hash.as_bytes()[..16]);
    u128::from_le_bytes(bytes)
}

fn to_mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits as fs::RawMode)
}
