//! The credential on whose behalf a hosted provider is working.
//!
//! It is set once around each call, so every record that the call causes names it, whatever code
//! makes the record. Work that moves to another task or thread takes it along explicitly.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

tokio::task_local! {
    static CURRENT: Option<Arc<Caller>>;
}

/// As the gateway has authenticated it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Caller {
    /// The credential's label, or its id if it has none.
    pub(crate) name: String,
    pub(crate) id: String,
    /// Otherwise it has the tenant's default shell.
    pub(crate) own_shell: bool,
    /// The gateway passes on only its calls of tools that read.
    #[serde(default)]
    pub(crate) read_only: bool,
}

impl Caller {
    /// How many callers may have their own shell at once, on top of `limits.sessions`.
    pub(crate) const MOST_SHELLS: usize = 64;

    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Option::clone).ok().flatten()
    }

    pub(crate) fn scope<F: Future>(
        caller: Option<Arc<Self>>,
        work: F,
    ) -> impl Future<Output = F::Output> {
        CURRENT.scope(caller, work)
    }

    pub(crate) fn sync_scope<T>(caller: Option<Arc<Self>>, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(caller, work)
    }

    /// `work`, for another task, on behalf of the present caller.
    pub(crate) fn carry<F: Future>(work: F) -> impl Future<Output = F::Output> {
        Self::scope(Self::current(), work)
    }
}
