//! One folder of a checkpoint, as an object. docs/checkpoints.md has the layout.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;

use cap_std::fs::{Metadata, MetadataExt};
use serde::{Deserialize, Serialize};

use super::bytes::Reader;
use super::omission::Gap;
use super::store::{Id, Objects};

/// Bounds the memory that one folder takes.
pub(super) const MAX_ENTRIES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tree {
    pub(super) object: Id,
    /// A hash that leaves out the stamps: equal for folders with equal contents.
    pub(super) digest: Id,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) name: OsString,
    pub(super) node: Node,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Node {
    File(File),
    Folder(Access, Tree),
    /// The target is bytes: as paths, `a/` and `a` would be equal.
    Link(Access, OsString),
    /// Something was here. Knowing that keeps a restore from taking it for new, and removing it.
    LeftOut(Gap),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct File {
    pub(super) access: Access,
    pub(super) content: Id,
    pub(super) stamp: Stamp,
    /// Whether any later change is sure to change the stamp.
    pub(super) settled: bool,
    pub(super) sparse: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Access {
    pub(super) mode: u32,
    pub(super) uid: u32,
    pub(super) gid: u32,
}

/// What tells, without reading a file, that it is as it was. Times are nanoseconds, wrapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) size: u64,
    pub(super) inode: u64,
    pub(super) modified: u64,
    /// The ctime, which unlike the mtime no program can set back.
    pub(super) changed: u64,
}

impl Access {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self { mode: metadata.mode() & 0o7777, uid: metadata.uid(), gid: metadata.gid() }
    }
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let nanos = |seconds: i64, nanos| {
            seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos).cast_unsigned()
        };
        Self {
            size: metadata.size(),
            inode: metadata.ino(),
            modified: nanos(metadata.mtime(), metadata.mtime_nsec()),
            changed: nanos(metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl Node {
    /// Whether patterns for folders (`secrets/`) apply.
    pub(super) fn matches_as_folder(&self) -> bool {
        !matches!(self, Self::File(_))
    }
}

/// The entry of this name. `entries` are in the order of their names.
pub(super) fn find<'a>(entries: &'a [Entry], name: &OsStr) -> Option<&'a Node> {
    let position = entries.binary_search_by(|it| it.name.as_os_str().cmp(name));
    position.ok().map(|position| &entries[position].node)
}

/// `None` if the object is missing or damaged.
pub(super) fn load(objects: &Objects, id: Id) -> io::Result<Option<Vec<Entry>>> {
    Ok(objects.get(id)?.and_then(|bytes| decode(&bytes)))
}

pub(super) fn store(objects: &Objects, entries: &[Entry]) -> io::Result<Tree> {
    let digest = Id::of(&encode(entries, false));
    let bytes = encode(entries, true);
    let object = Id::of(&bytes);
    objects.put(object, &bytes)?;
    Ok(Tree { object, digest })
}

fn encode(entries: &[Entry], with_stamps: bool) -> Vec<u8> {
    let mut out = Vec::new();
    let text = |out: &mut Vec<u8>, text: &OsStr| {
        out.extend_from_slice(text.as_bytes());
        out.push(0);
    };
    let head = |out: &mut Vec<u8>, tag: u8, Access { mode, uid, gid }: Access| {
        out.push(tag);
        out.extend_from_slice([mode, uid, gid].map(u32::to_le_bytes).as_flattened());
    };
    for Entry { name, node } in entries {
        text(&mut out, name);
        match node {
            Node::File(file) => {
                head(&mut out, b'f', file.access);
                out.extend_from_slice(&file.content.0);
                if with_stamps {
                    let Stamp { size, inode, modified, changed } = file.stamp;
                    out.extend_from_slice(
                        [size, inode, modified, changed].map(u64::to_le_bytes).as_flattened(),
                    );
                    out.extend([u8::from(file.settled), u8::from(file.sparse)]);
                }
            }
            Node::Folder(access, tree) => {
                head(&mut out, b'd', *access);
                out.extend_from_slice(&tree.digest.0);
                if with_stamps {
                    out.extend_from_slice(&tree.object.0);
                }
            }
            Node::Link(access, target) => {
                head(&mut out, b'l', *access);
                text(&mut out, target);
            }
            Node::LeftOut(gap) => out.extend([b'-', *gap as u8]),
        }
    }
    out
}

fn decode(bytes: &[u8]) -> Option<Vec<Entry>> {
    let mut bytes = Reader(bytes);
    let mut entries: Vec<Entry> = Vec::new();
    while !bytes.0.is_empty() {
        let name = bytes.text()?;
        // A restore creates these names, so each must be one step down, and come once.
        let in_order = entries.last().is_none_or(|last| last.name.as_bytes() < name);
        if !in_order || matches!(name, b"" | b"." | b"..") || name.contains(&b'/') {
            return None;
        }
        entries
            .push(Entry { name: OsStr::from_bytes(name).into(), node: decode_node(&mut bytes)? });
    }
    Some(entries)
}

fn decode_node(bytes: &mut Reader) -> Option<Node> {
    let tag = bytes.u8()?;
    if tag == b'-' {
        return Gap::from_code(bytes.u8()?).map(Node::LeftOut);
    }
    let access = Access { mode: bytes.u32()?, uid: bytes.u32()?, gid: bytes.u32()? };
    Some(match tag {
        b'f' => Node::File(File {
            access,
            content: Id(bytes.array()?),
            stamp: Stamp {
                size: bytes.u64()?,
                inode: bytes.u64()?,
                modified: bytes.u64()?,
                changed: bytes.u64()?,
            },
            settled: bytes.u8()? != 0,
            sparse: bytes.u8()? != 0,
        }),
        b'd' => {
            Node::Folder(access, Tree { digest: Id(bytes.array()?), object: Id(bytes.array()?) })
        }
        b'l' => Node::Link(access, OsStr::from_bytes(bytes.text()?).into()),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(names: &[&str]) -> Vec<Entry> {
        let entry = |name: &&str| Entry { name: name.into(), node: Node::LeftOut(Gap::Special) };
        names.iter().map(entry).collect()
    }

    #[test]
    fn a_tree_that_names_anything_but_its_own_children_is_damaged() {
        let sound = named(&["a", "b"]);
        assert_eq!(decode(&encode(&sound, true)), Some(sound));
        for names in [&[".."][..], &["."], &[""], &["a/b"], &["/etc"], &["a", "a"], &["b", "a"]] {
            assert_eq!(decode(&encode(&named(names), true)), None, "{names:?}");
        }
    }
}
