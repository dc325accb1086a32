//! What an agent asks a session to run.

use std::time::Duration;

pub(crate) struct Command {
    pub(crate) text: String,
    pub(crate) cwd: Option<String>,
    pub(crate) stdin: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) background: bool,
    pub(crate) pty: bool,
    /// `limits.disk` is passed, so it may write to no file.
    pub(crate) disk_is_full: bool,
}
