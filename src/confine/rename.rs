//! A rename that never replaces, which each system spells in its own way.

use std::ffi::OsStr;
use std::io;

use cap_std::fs::Dir;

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
    claim_then_rename(from_dir, from, to_dir, to)
}

/// Both `link` and `mkdir` fail on a name that is taken, and a folder replaces only an empty one.
fn claim_then_rename(from_dir: &Dir, from: &OsStr, to_dir: &Dir, to: &OsStr) -> io::Result<()> {
    if from_dir.symlink_metadata(from)?.is_dir() {
        to_dir.create_dir(to)?;
        from_dir.rename(from, to_dir, to).inspect_err(|_| _ = to_dir.remove_dir(to))
    } else {
        from_dir.hard_link(from, to_dir, to)?;
        from_dir.remove_file(from).inspect_err(|_| _ = to_dir.remove_file(to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_way_replaces_a_name() {
        for rename in [rename_new, claim_then_rename] {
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
}
