//! The handle through which the rest of the program records events.

use std::sync::Arc;

use super::Event;

/// Where events go.
pub(super) trait Sink: Send + Sync {
    fn append(&self, tenant: Option<&str>, event: &Event<'_>);
}

/// A handle on the audit log.
#[derive(Clone)]
pub(crate) struct Log {
    sink: Option<Arc<dyn Sink>>,
    tenant: Option<Arc<str>>,
}

impl Log {
    pub(super) fn new(sink: Arc<dyn Sink>) -> Self {
        Self { sink: Some(sink), tenant: None }
    }

    /// A log that keeps nothing.
    pub(crate) fn disabled() -> Self {
        Self { sink: None, tenant: None }
    }

    /// The same log, with `tenant` in each record.
    pub(crate) fn for_tenant(&self, tenant: &str) -> Self {
        Self { sink: self.sink.clone(), tenant: Some(tenant.into()) }
    }

    pub(crate) fn record(&self, event: Event<'_>) {
        if let Some(sink) = &self.sink {
            sink.append(self.tenant.as_deref(), &event);
        }
    }
}

impl std::fmt::Debug for Log {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Log").finish_non_exhaustive()
    }
}
