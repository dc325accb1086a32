//! Audit events and their hash chain.
#![forbid(unsafe_code)]

mod chain;
mod event;
mod record;
mod redact;
pub(crate) mod storage;

use std::sync::Arc;

pub(crate) use chain::{Draft, Fault, Head, LONGEST_LINE, Link};
pub(crate) use event::Event;
pub(crate) use record::Record;

/// Where events go.
pub(crate) trait Sink: Send + Sync {
    fn append(&self, tenant: Option<&str>, event: &Event<'_>);
}

/// A handle on the audit log.
#[derive(Clone)]
pub(crate) struct Log {
    sink: Option<Arc<dyn Sink>>,
    tenant: Option<Arc<str>>,
}

impl Log {
    pub(crate) fn new(sink: Arc<dyn Sink>) -> Self {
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
