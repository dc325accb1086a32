//! Shell sessions and their jobs.
#![forbid(unsafe_code)]

mod command;
mod error;
mod input;
mod job;
mod notes;
mod output;
mod output_pool;
mod oversight;
mod script;
mod seat;
mod session;
mod sessions;
mod shell_process;
mod streams;
pub(crate) mod terminal;
mod turn;

pub(crate) use command::Command;
pub(crate) use error::ShellError;
pub(crate) use job::{Job, Reading, Snapshot};
pub(crate) use oversight::Oversight;
pub(crate) use session::Session;
pub(crate) use sessions::{Opening, Sessions};

/// A panic elsewhere must not take every later call with it, and no lock here guards an
/// invariant that spans two statements.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
