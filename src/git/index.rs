//! The paths in an index, by gitformat-index(5). Starting git would take longer than reading them.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::files::GitFiles;
use super::repository::ObjectFormat;

/// For the file, and for its paths once they are spelled out.
const MAX_BYTES: usize = 512 << 20;
/// An entry's times, device, inode, mode, owner and size.
const STAT_BYTES: usize = 40;
const HAS_MORE_FLAGS: u8 = 0x40;
/// Among those further flags.
const SKIP_WORKTREE: u8 = 0x40;

/// The paths of one file, in the order of their bytes.
#[derive(Default)]
pub(crate) struct Index {
    text: Vec<u8>,
    paths: Vec<(u32, u32)>,
    /// Those that a sparse checkout keeps out of the work tree. A folder's ends in a slash.
    left_out: Vec<(u32, u32)>,
}

impl Index {
    /// A split index has several files. One that is damaged gives the paths before the damage.
    pub(crate) fn read(git_folder: &impl GitFiles, format: ObjectFormat) -> Vec<Self> {
        let mut names = git_folder.names();
        names.retain(|name| name == "index" || name.as_bytes().starts_with(b"sharedindex."));
        let parse = |bytes: Vec<u8>| {
            let mut index = Self::default();
            _ = index.parse(&bytes, format.bytes());
            index
        };
        let files = names.iter().filter_map(|name| git_folder.file(name, MAX_BYTES as u64));
        files.take(4).map(parse).collect()
    }

    /// Whether it lists `path`, or something below it.
    pub(crate) fn has(&self, path: &Path) -> bool {
        let text = |(start, end): &(u32, u32)| &self.text[*start as usize..*end as usize];
        let first_from = |wanted: &[u8]| {
            self.paths.get(self.paths.partition_point(|it| text(it) < wanted)).map(text)
        };
        let path = path.as_os_str().as_bytes();
        let folder = [path, b"/"].concat();
        first_from(path) == Some(path)
            || first_from(&folder).is_some_and(|it| it.starts_with(&folder))
    }

    /// Whether a sparse checkout keeps `path` out of the work tree.
    pub(crate) fn leaves_out(&self, path: &Path) -> bool {
        let text = |(start, end): &(u32, u32)| &self.text[*start as usize..*end as usize];
        let path = path.as_os_str().as_bytes();
        let folders = memchr::memchr_iter(b'/', path).map(|slash| &path[..=slash]);
        folders.chain([path]).any(|it| self.left_out.binary_search_by_key(&it, text).is_ok())
    }

    fn parse(&mut self, bytes: &[u8], id_bytes: usize) -> Option<()> {
        let (header, mut rest) = bytes.strip_prefix(b"DIRC")?.split_first_chunk::<8>()?;
        let is_compressed = header[3] == 4;
        let mut previous = 0..0;
        for _ in 0..u32::from_be_bytes(*header.last_chunk()?) {
            let flags = STAT_BYTES + id_bytes;
            let has_more = rest.get(flags)? & HAS_MORE_FLAGS != 0;
            let is_left_out = has_more && rest.get(flags + 2)? & SKIP_WORKTREE != 0;
            let mut at = flags + if has_more { 4 } else { 2 };
            let start = self.text.len();
            if is_compressed {
                let dropped = varint(rest, &mut at)?;
                let kept = previous.len().checked_sub(dropped)?;
                self.text.extend_from_within(previous.start..previous.start + kept);
            }
            let end = at + memchr::memchr(0, rest.get(at..)?)?;
            self.text.extend(&rest[at..end]);
            (self.text.len() <= MAX_BYTES).then_some(())?;
            previous = start..self.text.len();
            // A split index has no name in an entry that replaces one of the shared file.
            if !previous.is_empty() {
                let span = (start as u32, previous.end as u32);
                self.paths.push(span);
                self.left_out.extend(is_left_out.then_some(span));
            }
            rest =
                rest.get(if is_compressed { end + 1 } else { (end + 1).next_multiple_of(8) }..)?;
        }
        Some(())
    }
}

fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = bytes.get(*at)?;
        *at += 1;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
