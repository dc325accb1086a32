//! Why a template can't be added or removed.

use std::io;
use std::path::{Path, PathBuf};

use crate::hosting::tenants::{HostingError, TenantName};

/// Its text may quote an image or a registry, so escape it for a terminal.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TemplateError {
    #[error(transparent)]
    Hosting(#[from] HostingError),
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("template `{0}` exists already; choose another name, or remove it first")]
    Exists(TenantName),
    #[error("`base` is the host's own system, and can't be added or removed")]
    Base,
    #[error(
        "template `{name}` is used by {count} sandboxes or snapshots, such as {example}; end them \
         first"
    )]
    InUse { name: TenantName, count: usize, example: TenantName },
    #[error("can't read {}: {cause}", path.display())]
    Source { path: PathBuf, cause: io::Error },
    #[error("{} holds the state directory, and so every tenant's files; name another", .0.display())]
    HoldsState(PathBuf),
    #[error("`{0}` is no file or folder, and no image reference such as ghcr.io/team/image:tag")]
    Reference(String),
    #[error("can't fetch {url}: {cause}")]
    Registry { url: String, cause: String },
    #[error("the image can't be used: {0}")]
    Image(String),
    #[error("can't unpack {path}: {cause}")]
    Entry { path: String, cause: io::Error },
}

impl TemplateError {
    pub(super) fn image(fault: impl ToString) -> Self {
        Self::Image(fault.to_string().chars().take(400).collect())
    }

    pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Entry { path: format!("{:.300}", format!("{path:?}")), cause }
    }
}
