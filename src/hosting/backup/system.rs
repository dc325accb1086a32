//! What a back-up holds only on Linux: FIFOs, the whiteouts of a draft's overlay, and attributes of
//! the `user` namespace, which grant nothing.

pub(super) type Attributes = Vec<(Vec<u8>, Vec<u8>)>;

cfg_select! {
    target_os = "linux" => {
        use std::ffi::OsStr;
        use std::io;
        use std::os::fd::AsFd;

        use rustix::fs::{self, FileType, Mode, XattrFlags};

        /// Of all of one file's together, as on ext4 with the largest blocks.
        const MOST_BYTES: usize = 64 << 10;

        pub(super) fn attributes(file: impl AsFd) -> Attributes {
            // Nearly no file has any, and the first call needs no buffer.
            if fs::flistxattr(&file, &mut [0_u8; 0][..]).unwrap_or(0) == 0 {
                return Vec::new();
            }
            let (mut names, mut value) = (vec![0_u8; MOST_BYTES], vec![0_u8; MOST_BYTES]);
            let listed = fs::flistxattr(&file, &mut names[..]).unwrap_or(0);
            let names = names[..listed].split(|byte| *byte == 0);
            let mut room = MOST_BYTES;
            let read = |name: &[u8]| {
                let length = fs::fgetxattr(&file, name, &mut value[..]).ok()?;
                room = room.checked_sub(length)?;
                Some((name.to_owned(), value[..length].to_owned()))
            };
            names.filter(|it| it.starts_with(b"user.") && !it.contains(&b'=')).filter_map(read).collect()
        }

        /// A filesystem that has no attributes gets the file without them.
        pub(super) fn set_attributes(file: impl AsFd, attributes: &Attributes) {
            for (name, value) in attributes.iter().filter(|(name, _)| name.starts_with(b"user.")) {
                let _ = fs::fsetxattr(&file, &name[..], value, XattrFlags::empty());
            }
        }

        /// A whiteout is the character device 0:0, which no driver has.
        pub(super) fn make_node(parent: impl AsFd, name: &OsStr, is_fifo: bool) -> io::Result<()> {
            let kind = if is_fifo { FileType::Fifo } else { FileType::CharacterDevice };
            Ok(fs::mknodat(parent, name, kind, Mode::empty(), 0)?)
        }

        pub(super) fn sync_filesystem(folder: impl AsFd) -> io::Result<()> {
            Ok(fs::syncfs(folder)?)
        }
    }
    _ => {
        use std::ffi::OsStr;
        use std::io;
        use std::os::fd::AsFd;

        pub(super) fn attributes(_: impl AsFd) -> Attributes {
            Vec::new()
        }

        pub(super) fn set_attributes(_: impl AsFd, _: &Attributes) {}

        pub(super) fn make_node(_: impl AsFd, _: &OsStr, _: bool) -> io::Result<()> {
            Err(io::Error::other("a FIFO can be restored only on Linux"))
        }

        pub(super) fn sync_filesystem(_: impl AsFd) -> io::Result<()> {
            rustix::fs::sync();
            Ok(())
        }
    }
}

/// Whether [`make_node`] works.
pub(super) const HAS_NODES: bool = cfg!(target_os = "linux");
