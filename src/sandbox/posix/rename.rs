//! A rename that never replaces, which each system spells in its own way.

use std::ffi::OsStr;
use std::io;

use cap_std::fs::{Dir, MetadataExt};

/// Where a folder may be renamed to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Folders {
    Anywhere,
    /// nullfs lets a process climb, by `..`, out of a folder that has left the mounted tree. A
    /// folder that keeps its parent leaves no mount, of this view or of any other.
    InTheirParent,
}

const FOLDERS: Folders =
    if cfg!(target_os = "freebsd") { Folders::InTheirParent } else { Folders::Anywhere };

#[derive(Debug, thiserror::Error)]
#[error("On FreeBSD, only `mv` in the shell can take a folder out of its parent")]
struct LeavesItsParent;

/// Renames the single name `from` to `to`, or fails with `AlreadyExists`, with no gap in between.
pub(crate) fn rename_new(from_dir: &Dir, from: &OsStr, to_dir: &Dir, to: &OsStr) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        use rustix::fs::{RenameFlags, renameat_with};
        use rustix::io::Errno;

        match renameat_with(from_dir, from, to_dir, to, RenameFlags::NOREPLACE) {
            // NFS and some FUSE filesystems don't know the flag.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {}
            done => return Ok(done?),
        }
    }
    claim_then_rename(from_dir, from, to_dir, to, FOLDERS)
}

/// Both `link` and `mkdir` fail on a name that is taken, and a folder replaces only an empty one.
fn claim_then_rename(
    from_dir: &Dir,
    from: &OsStr,
    to_dir: &Dir,
    to: &OsStr,
    folders: Folders,
) -> io::Result<()> {
    if from_dir.symlink_metadata(from)?.is_dir() {
        let identity = |dir: &Dir| dir.dir_metadata().map(|it| (it.dev(), it.ino()));
        if folders == Folders::InTheirParent && identity(from_dir)? != identity(to_dir)? {
            return Err(io::Error::other(LeavesItsParent));
        }
        to_dir.create_dir(to)?;
        from_dir.rename(from, to_dir, to).inspect_err(|_| _ = to_dir.remove_dir(to))
    } else {
        // Unlike a rename, this fails if a folder has taken the name meanwhile.
        from_dir.hard_link(from, to_dir, to)?;
        from_dir.remove_file(from).inspect_err(|_| _ = to_dir.remove_file(to))
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_methods, clippy::disallowed_types)]
mod tests {
    use super::*;

    #[test]
    fn neither_way_replaces_a_name() {
        let by_claim = |from_dir: &Dir, from: &OsStr, to_dir: &Dir, to: &OsStr| {
            claim_then_rename(from_dir, from, to_dir, to, Folders::Anywhere)
        };
        for rename in [rename_new, by_claim] {
            let temp = tempfile::tempdir().unwrap();
            let dir = Dir::from_std_file(std::fs::File::open(temp.path()).unwrap());
            for name in ["file", "taken file"] {
                dir.write(name, name).unwrap();
            }
            for name in ["folder", "taken folder"] {
                dir.create_dir(name).unwrap();
            }
            for name in ["file", "folder"] {
                let go = |to: String| rename(&dir, name.as_ref(), &dir, to.as_ref());
                let error = go(format!("taken {name}")).unwrap_err();
                assert_eq!(error.kind(), io::ErrorKind::AlreadyExists);
                go(format!("new {name}")).unwrap();
                assert!(!dir.exists(name));
            }
            assert_eq!(dir.read("taken file").unwrap(), b"taken file");
            assert_eq!(dir.read("new file").unwrap(), b"file");
        }
    }

    #[test]
    fn under_freebsds_rule_only_files_change_their_parent() {
        let temp = tempfile::tempdir().unwrap();
        let top = Dir::from_std_file(std::fs::File::open(temp.path()).unwrap());
        top.create_dir_all("inner/folder").unwrap();
        top.write("inner/file", "").unwrap();
        let [inner, inner_again] = ["inner"; 2].map(|it| top.open_dir(it).unwrap());
        let go = |from: &str, to_dir, to: &str| {
            claim_then_rename(&inner, from.as_ref(), to_dir, to.as_ref(), Folders::InTheirParent)
        };

        let refusal = go("folder", &top, "folder").unwrap_err();
        assert!(refusal.get_ref().unwrap().is::<LeavesItsParent>());
        assert!(top.is_dir("inner/folder") && !top.exists("folder"));
        go("folder", &inner_again, "renamed").unwrap();
        go("file", &top, "file").unwrap();
        assert!(top.is_dir("inner/renamed") && top.is_file("file"));
    }
}
