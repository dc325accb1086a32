//! Requests: what the agent wanted and the policy didn't grant, kept until the user answers.
//!
//! There is one [`Queue`] for each list of roots. It lies in the state, which no session sees, so
//! nothing that the agent writes or runs can answer.
#![forbid(unsafe_code)]

mod apply;
mod change;
mod error;
mod queue;
mod request;
mod stored;

pub(crate) use change::{Change, Content, MAX_BYTES};
pub(crate) use error::QueueError;
pub(crate) use queue::Queue;
pub(crate) use request::{Request, RequestId, Status};
pub(crate) use stored::Stored;
