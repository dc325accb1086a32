//! The process that made the demo's folder, and waits to remove it.

use std::io;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Runtime;
use tokio::signal::unix::{self, SignalKind};

use crate::child::shell_status;

/// A confined provider can't remove its own root. So it runs as a child, and this process outlives
/// it: signals are caught and passed on.
pub(crate) struct Parent {
    runtime: Runtime,
    /// SIGINT, SIGTERM, SIGHUP and SIGCHLD.
    signals: [unix::Signal; 4],
}

impl Parent {
    pub(crate) fn new() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let _context = runtime.enter();
        let signals = [
            unix::signal(SignalKind::interrupt())?,
            unix::signal(SignalKind::terminate())?,
            unix::signal(SignalKind::hangup())?,
            unix::signal(SignalKind::child())?,
        ];
        Ok(Self { runtime, signals })
    }

    /// Passes signals on until the child ends, and gives its status as a shell would.
    pub(crate) fn wait(&mut self, mut child: Child) -> io::Result<u8> {
        let [interrupt, terminate, hangup, changed] = &mut self.signals;
        self.runtime.block_on(async {
            loop {
                if let Some(status) = child.try_wait()? {
                    return Ok(shell_status(status));
                }
                let signal = tokio::select! {
                    _ = interrupt.recv() => Signal::INT,
                    _ = terminate.recv() => Signal::TERM,
                    _ = hangup.recv() => Signal::HUP,
                    _ = changed.recv() => continue,
                };
                kill_process(Pid::from_child(&child), signal)?;
            }
        })
    }
}
