use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub(crate) enum QueueError {
    #[error("{0} requests are waiting already; answer some (see `playground requests`)")]
    Full(usize),
    #[error("a request holds a file of at most 1 MiB")]
    TooLarge,
    #[error("a request has format {0}, which this playground can't read; upgrade it")]
    TooNew(u32),
    #[error("{0:?} has changed since the request was made, so it was left as it is")]
    ChangedSince(PathBuf),
    #[error("{0:?} lies outside the roots of its request")]
    Outside(PathBuf),
    #[error("can't write {path:?}: {cause}")]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    State(#[from] crate::state::StateError),
    #[error(transparent)]
    Root(#[from] crate::root::RootError),
    #[error("can't use the queue of requests in the state: {0}")]
    Io(#[from] io::Error),
}
