//! Wakes the processes that wait for a request or an answer, and tells which are alive.
//!
//! Each reads a FIFO, `ID.fifo`, and says what it listens for in `ID.json`. The kernel refuses to
//! open a FIFO for writing once its reader has gone, however that ended.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::RequestId;
use super::disk::{self, Durability};
use crate::root::{BypassPolicy, Folder};

const MAX_ABOUT: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub(super) struct Listeners(pub(super) Folder);

/// This process's own FIFO. It is readable when something may have changed.
pub(crate) struct Listener {
    pub(super) id: RequestId,
    fifo: File,
    among: Listeners,
}

/// Another process that listens. Polling its FIFO gives an error once it has gone.
pub(super) struct Live {
    pub(super) id: RequestId,
    pub(super) fifo: File,
}

impl Listeners {
    pub(super) fn join(&self, about: &impl Serialize) -> io::Result<Listener> {
        // This removes what earlier ones have left.
        self.live();
        let (id, dir) = (RequestId::random()?, self.0.dir());
        // Until it has a reader, others would take it for a dead one's.
        let temporary = format!("{id}.new");
        rustix::fs::mkfifoat(dir, temporary.as_str(), Mode::RUSR | Mode::WUSR)?;
        // As a writer too, or it would be at its end whenever another writer leaves.
        let fifo = self.open(&temporary, OFlags::RDWR)?;
        disk::give_to_owner(&self.0, &fifo);
        let listener = Listener { id, fifo, among: self.clone() };
        listener.describe(about)?;
        dir.rename(&temporary, dir, format!("{id}.fifo"))?;
        Ok(listener)
    }

    pub(super) fn live(&self) -> Vec<Live> {
        let live = |name: String| {
            let id = name.strip_suffix(".fifo")?.parse().ok()?;
            let opened = self.open(&name, OFlags::WRONLY);
            if opened.as_ref().is_err_and(|it| Errno::from_io_error(it) == Some(Errno::NXIO)) {
                self.remove(id);
            }
            Some(Live { id, fifo: opened.ok()? })
        };
        disk::names(&self.0).unwrap_or_default().into_iter().filter_map(live).collect()
    }

    pub(super) fn about<T: DeserializeOwned>(&self, id: RequestId) -> Option<T> {
        serde_json::from_slice(&disk::read(&self.0, &format!("{id}.json"), MAX_ABOUT).ok()?).ok()
    }

    pub(super) fn wake(&self) {
        self.live().iter().for_each(|it| wake(&it.fifo));
    }

    fn open(&self, name: &str, access: OFlags) -> io::Result<File> {
        let flags = access | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(self.0.dir(), name, flags, Mode::empty())?);
        if file.metadata()?.file_type().is_fifo() { Ok(file) } else { Err(Errno::INVAL.into()) }
    }

    fn remove(&self, id: RequestId) {
        for ending in ["json", "fifo"] {
            let _ = self.0.dir().remove_file(format!("{id}.{ending}"));
        }
    }
}

/// A FIFO that is full will wake its reader anyway.
fn wake(mut fifo: &File) {
    let _ = fifo.write(&[0]);
}

impl Listener {
    pub(super) fn describe(&self, about: &impl Serialize) -> io::Result<()> {
        disk::write(&self.among.0, &format!("{}.json", self.id), about, Durability::Unsynced)
    }

    pub(super) fn wake(&self) {
        wake(&self.fifo);
    }

    /// Call it before looking at what has changed, so that no later change is missed.
    pub(crate) fn clear(&self) {
        let _ = (&self.fifo).read(&mut [0; 4096]);
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fifo.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.among.remove(self.id);
    }
}
