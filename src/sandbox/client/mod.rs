//! The provider's handles on its launcher, and on each session's init.

mod daemon;
mod launcher;
mod session;

pub(crate) use daemon::CallChannel;
pub(crate) use launcher::{Launcher, LauncherProcess, RunningCommand};
pub(crate) use session::{CommandFiles, Process, SessionHandle};
