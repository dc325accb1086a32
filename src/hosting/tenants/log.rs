//! A tenant's log: the stderr of its last two providers or workers.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

use super::error::{HostingError, IoContext};
use super::inspection::{LogPart, LogPosition};
use super::state_path::{open_file, private_file};
use super::tenant_dir::TenantDir;

/// Of a longer log, only the end is read: a provider chooses how long its own is.
const MOST_BEHIND: u64 = 2 << 20;
const PART: u64 = 256 << 10;

impl TenantDir {
    /// Starts an empty log, and keeps the last one as `log.old`.
    pub(crate) fn new_log(&self) -> Result<File, HostingError> {
        let log = self.path.join("log");
        log.if_present("create", |dir, path| dir.rename(path, dir, path.with_extension("old")))?;
        log.attempt("create", |dir, path| {
            Ok(dir.open_with(path, private_file().append(true))?.into_std())
        })
    }

    /// What follows `from`, which is empty at the end.
    pub(crate) fn read_log(&self, from: LogPosition) -> Result<LogPart, HostingError> {
        let mut files = Vec::new();
        for name in ["log.old", "log"] {
            files.extend(self.path.join(name).if_present("read", open_file)?);
        }
        read(&files, from).context("read the log in", &self.path.absolute)
    }
}

fn read(files: &[File], from: LogPosition) -> io::Result<LogPart> {
    let is_current = |file: &File| file.metadata().is_ok_and(|it| it.ino() == from.inode);
    let mut part = LogPart { text: String::new(), next: from };
    for mut file in &files[files.iter().position(is_current).unwrap_or(0)..] {
        let (found, mut bytes) = (file.metadata()?, Vec::new());
        // A new log may have got the inode of one that has gone.
        let goes_on = found.ino() == from.inode && from.offset <= found.len();
        let start = if goes_on { from.offset } else { 0 };
        let start =
            file.seek(SeekFrom::Start(start.max(found.len().saturating_sub(MOST_BEHIND))))?;
        file.take(PART).read_to_end(&mut bytes)?;
        if let (PART, Some(last)) = (bytes.len() as u64, memchr::memrchr(b'\n', &bytes)) {
            bytes.truncate(last + 1);
        }
        part.next = LogPosition { inode: found.ino(), offset: start + bytes.len() as u64 };
        part.text = String::from_utf8_lossy(&bytes).into_owned();
        if !bytes.is_empty() {
            break;
        }
    }
    Ok(part)
}
