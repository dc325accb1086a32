//! What an agent asks a session to run.

use std::time::Duration;

#[derive(Default)]
pub(crate) struct Command {
    pub(crate) text: String,
    pub(crate) cwd: Option<String>,
    pub(crate) stdin: Option<String>,
    pub(crate) timeout: Option<Duration>,
    /// Nobody asked for the time-out, so it is lifted if the job steps aside.
    pub(crate) timeout_is_default: bool,
    pub(crate) background: bool,
    /// The caller's next command is likely to let it step aside.
    pub(crate) may_step_aside: bool,
    /// Reads give its output as it was written, unless they ask otherwise.
    pub(crate) raw: bool,
    pub(crate) pty: bool,
    /// `limits.disk` is passed, so it may write to no file.
    pub(crate) disk_is_full: bool,
}
