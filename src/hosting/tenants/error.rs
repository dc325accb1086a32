use std::io;
use std::path::{Path, PathBuf};

use crate::hosting::database::{StoreError, TenantName};

#[derive(Debug, thiserror::Error)]
pub(crate) enum HostingError {
    #[error("can't {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "{} must be a folder of the user who hosts, with mode 0700; it belongs to uid {owner}. \
         Run every hosting command as that user, or choose another --state",
        path.display()
    )]
    NotPrivate { path: PathBuf, owner: u32 },
    #[error("{} has format {found}, which this playground can't read; upgrade it", path.display())]
    TooNew { path: PathBuf, found: u32 },
    #[error(
        "tenant `{0}` was created by another user, and only one of you is root; \
         host it as the user who created it"
    )]
    ChangedHands(TenantName),
    #[error("{} failed: {complaint}", program.display())]
    Failed { program: PathBuf, complaint: String },
    #[error("{} must hold the worker's token alone, in printable ASCII", .0.display())]
    BadBearer(PathBuf),
    #[error("a process of tenant `{0}` won't end, or runs in another PID namespace; end it there")]
    StillRunning(TenantName),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Names the step, and the file, that an I/O error came from.
pub(super) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, HostingError>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, HostingError> {
        self.map_err(|cause| HostingError::Io {
            action,
            path: path.to_owned(),
            cause: cause.into(),
        })
    }
}
