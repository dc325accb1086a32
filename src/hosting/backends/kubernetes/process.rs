//! What the processes at both ends of a link to a pod need.

use std::io;
use std::sync::LazyLock;

use tokio::runtime::Runtime;

/// Still this program after an upgrade has replaced its file.
pub(super) const THIS_PROGRAM: &str = "/proc/self/exe";

/// Callers work on their own threads. Its one thread serves the connections that they share.
pub(super) fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
    });
    RUNTIME.as_ref().map_err(io::Error::other)
}
