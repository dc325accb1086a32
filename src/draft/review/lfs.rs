//! Git LFS keeps a file's contents beside git's objects, named by their SHA-256. Commits are of no
//! use without them, so they cross too, each only if it has that hash.

use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use cap_std::fs::{Dir, MetadataExt};
use ring::digest::{Context, SHA256};

use super::layers::MAX_ENTRIES;
use super::write::give_to;
use crate::files::size;
use crate::root::{BypassPolicy, Folder, Kind};

const OBJECTS: &str = "lfs/objects";
const STAGED: &str = "lfs/playground-draft.tmp";
const MAX_BYTES: u64 = 16 << 30;

/// The objects that the draft has and the user lacks.
#[derive(Default)]
pub(super) struct LfsObjects {
    /// The draft's side of the git folder.
    upper: Option<Folder>,
    /// Each one's name and size.
    found: Vec<(String, u64)>,
}

impl LfsObjects {
    pub(super) fn find(upper: &Folder, real: &Folder) -> io::Result<Self> {
        let inner = |folder: Folder| {
            let names = folder.entries().into_iter().flatten().flatten();
            names.filter_map(move |(name, _)| folder.open_folder(&name).ok())
        };
        let top = upper.descend_to(&upper.path().join(OBJECTS));
        let (mut found, mut total) = (Vec::new(), 0_u64);
        for folder in top.into_iter().flat_map(inner).flat_map(inner) {
            for (name, _) in folder.entries()?.flatten().filter(|it| it.1 == Kind::File) {
                let is_hex = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
                let Some(id) = name.to_str().filter(|it| it.len() == 64 && it.bytes().all(is_hex))
                else {
                    continue;
                };
                if folder.path().ends_with(folder_of(id))
                    && !real.dir().exists(format!("{}/{id}", folder_of(id)))
                {
                    let bytes = folder.metadata(&name)?.len();
                    total = total.saturating_add(bytes);
                    found.push((id.to_owned(), bytes));
                }
                if total > MAX_BYTES || found.len() > MAX_ENTRIES {
                    return Err(io::Error::other(format!(
                        "its LFS objects are over {}, or too many",
                        size(MAX_BYTES)
                    )));
                }
            }
        }
        Ok(Self { upper: Some(upper.clone()), found })
    }

    pub(super) fn note(&self) -> Option<String> {
        let (count, bytes) = (self.found.len(), size(self.found.iter().map(|it| it.1).sum()));
        (count > 0).then(|| format!("{count} LFS object(s), {bytes}, go with the commits"))
    }

    /// Copies them into the git folder `real`. Gives the names of those that were left out.
    pub(super) fn store(&self, real: &Folder) -> io::Result<Vec<&str>> {
        let (Some(upper), dir, owner) = (&self.upper, real.dir(), real.own_metadata()?) else {
            return Ok(Vec::new());
        };
        let mut forged = Vec::new();
        for (id, bytes) in &self.found {
            let folder = folder_of(id);
            let from = upper.descend_to(&upper.path().join(&folder)).ok_or(ErrorKind::NotFound)?;
            make_folders(dir, folder.as_ref(), owner.uid(), owner.gid())?;
            let mut staged = dir.create(STAGED)?;
            give_to(&staged, owner.uid(), owner.gid(), true);
            let hash = copy(from.open_file(id.as_ref())?.0.take(*bytes), &mut staged);
            if hash.inspect_err(|_| _ = dir.remove_file(STAGED))? == *id {
                staged.sync_all()?;
                dir.rename(STAGED, dir, format!("{folder}/{id}"))?;
            } else {
                dir.remove_file(STAGED)?;
                forged.push(id.as_str());
            }
        }
        Ok(forged)
    }
}

fn folder_of(id: &str) -> String {
    format!("{OBJECTS}/{}/{}", &id[..2], &id[2..4])
}

fn make_folders(dir: &Dir, path: &Path, uid: u32, gid: u32) -> io::Result<()> {
    if let Some(parent) = path.parent().filter(|_| !dir.is_dir(path)) {
        make_folders(dir, parent, uid, gid)?;
        dir.create_dir(path)?;
        give_to(&dir.open(path)?, uid, gid, true);
    }
    Ok(())
}

/// Gives the SHA-256 of the very bytes that were written.
fn copy(mut from: impl Read, to: &mut impl Write) -> io::Result<String> {
    let (mut hash, mut block) = (Context::new(&SHA256), vec![0; 64 << 10]);
    while let length @ 1.. = from.read(&mut block)? {
        hash.update(&block[..length]);
        to.write_all(&block[..length])?;
    }
    Ok(hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
