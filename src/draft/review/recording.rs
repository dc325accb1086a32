//! Keeps a [`Recorder`] up to date for as long as its draft is mounted.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use cap_std::fs::Dir;
use parking_lot::Mutex;

use super::recorder::Recorder;
use crate::draft::error::DraftError;
use crate::draft::store::Draft;
use crate::root::{BypassPolicy, Root};

/// For what a running command covers.
const INTERVAL: Duration = Duration::from_millis(250);

/// It looks once more when it is dropped.
pub(crate) struct Recording {
    recorder: Arc<Mutex<Recorder>>,
    /// The real and the upper folders, which the provider must be allowed to read.
    pub(crate) reads: Vec<OwnedFd>,
}

impl Recording {
    /// Call it before the draft is mounted, with the real roots and their store of checkpoints.
    pub(crate) fn start(draft: &Draft, root: &Root, checkpoints: &Dir) -> Result<Self, DraftError> {
        let recorder = Recorder::start(draft, root, checkpoints)?;
        let folders = recorder.layers.roots().flat_map(|it| [&it.real, &it.upper]);
        let reads = folders.map(|it| it.dir().try_clone().map(OwnedFd::from));
        let reads = reads.collect::<Result<_, _>>().map_err(|cause| draft.unusable(cause))?;
        Ok(Self { recorder: Arc::new(Mutex::new(recorder)), reads })
    }

    /// Starts a thread, so call it after the last fork, and once confined.
    pub(crate) fn follow(&self) {
        let recorder = Arc::downgrade(&self.recorder);
        let follow = move || {
            std::thread::sleep(INTERVAL);
            while recorder.upgrade().map(|it| it.lock().update()).is_some() {
                std::thread::sleep(INTERVAL);
            }
        };
        if let Err(cause) = std::thread::Builder::new().spawn(follow) {
            tracing::warn!(
                "the draft's changes are noted only when a call or the run ends: {cause}"
            );
        }
    }

    pub(crate) fn update(&self) {
        self.recorder.lock().update();
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.update();
    }
}
