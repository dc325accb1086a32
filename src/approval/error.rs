use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub(crate) enum QueueError {
    #[error("{0} requests are waiting already; answer some (see `playground requests`)")]
    Full(usize),
    #[error("{0} answers are stored already; take some back with `playground grants --revoke`")]
    TooManyAnswers(usize),
    #[error("a request holds a file of at most 1 MiB")]
    TooLarge,
    #[error("it has format {0}, which this playground can't read; upgrade it")]
    TooNew(u32),
    #[error("the request has been answered already, and the first answer counts")]
    Answered,
    #[error(
        "no playground that asks for {0} is running on these roots, and an answer lasts only while \
         one does; add --always to keep it for later runs"
    )]
    NotRunning(String),
    #[error("another answer is being stored, and takes too long; try again")]
    Busy,
    #[error("the playground that has the draft open didn't respond; end it, and try again")]
    DraftIsSilent,
    #[error("the playground that has the draft open says: {}", super::visible(.0))]
    InDraft(String),
    #[error("{0:?} has changed since the request was made, so it was left as it is")]
    ChangedSince(PathBuf),
    #[error("{0:?} lies outside the roots of its request")]
    Outside(PathBuf),
    #[error("can't write {path:?}: {cause}")]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("can't use the answers in {path:?}: {cause}")]
    Answers { path: PathBuf, cause: Box<Self> },
    #[error(transparent)]
    State(#[from] crate::state::StateError),
    #[error(transparent)]
    Root(#[from] crate::root::RootError),
    #[error("can't use the requests in the state: {0}")]
    Io(#[from] io::Error),
}
