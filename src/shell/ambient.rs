//! Looks at the host, to tell the user of `playground run` why a path was absent in the sandbox.

use std::path::{Path, PathBuf};

/// Where `path` leads, if it exists. The answer must never reach an agent.
#[expect(clippy::disallowed_methods, reason = "names a path to the user, and opens nothing")]
pub(super) fn on_host(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()
}
