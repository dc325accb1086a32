//! The handle through which the rest of the program records events.

use std::path::Path;
use std::sync::Arc;

use super::chain::Origin;
use super::{Caller, Event};

/// Where events go.
pub(super) trait Sink: Send + Sync {
    fn append(&self, origin: Origin<'_>, event: &Event<'_>);
}

/// A handle on the audit log.
#[derive(Clone)]
pub(crate) struct Log {
    sink: Option<Arc<dyn Sink>>,
    tenant: Option<Arc<str>>,
    root: Option<Arc<str>>,
}

impl Log {
    pub(super) fn new(sink: Arc<dyn Sink>) -> Self {
        Self { sink: Some(sink), tenant: None, root: None }
    }

    /// A log that keeps nothing.
    pub(crate) fn disabled() -> Self {
        Self { sink: None, tenant: None, root: None }
    }

    /// The same log, with `tenant` in each record.
    pub(crate) fn for_tenant(&self, tenant: &str) -> Self {
        Self { tenant: Some(tenant.into()), ..self.clone() }
    }

    /// The same log, with a server's first `root` in each record.
    pub(crate) fn for_root(&self, root: &Path) -> Self {
        Self { root: Some(root.to_string_lossy().into()), ..self.clone() }
    }

    /// The same log, with the tenant and the root of `other` in each record.
    pub(crate) fn labelled_as(self, other: &Self) -> Self {
        Self { sink: self.sink, ..other.clone() }
    }

    pub(crate) fn record(&self, event: Event<'_>) {
        if let Some(sink) = &self.sink {
            // A connection is the proxy's, and its `credential` is one of the policy's.
            let caller = Caller::current().filter(|_| !matches!(event, Event::Connection { .. }));
            let (tenant, root) = (self.tenant.as_deref(), self.root.as_deref());
            sink.append(Origin { tenant, root, caller: caller.as_deref() }, &event);
        }
    }
}

impl std::fmt::Debug for Log {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Log").finish_non_exhaustive()
    }
}
