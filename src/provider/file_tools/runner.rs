//! On which thread a file operation runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Semaphore;

use super::super::call::Call;
use super::super::path_locks::PathLocks;
use super::super::reply::ToolError;
use crate::audit::{Caller, Log};
use crate::files::{FileError, Files, Progress};

/// The units of work (entries, or KiB) that may hold up the provider's thread: a few milliseconds.
const INLINE_UNITS: u64 = 2048;
/// Bounds the threads, descriptors and memory that file tools take together. Others wait.
const MAX_LONG_OPERATIONS: usize = 4;

pub(super) struct FileRunner {
    pub(super) files: Files,
    pub(super) audit: Log,
    long_operations: Semaphore,
    locks: Arc<PathLocks>,
}

impl FileRunner {
    pub(super) fn new(files: Files, locks: Arc<PathLocks>, audit: Log) -> Self {
        Self { files, audit, long_operations: Semaphore::new(MAX_LONG_OPERATIONS), locks }
    }

    /// Runs `operation` right here, as changing threads would cost a small one more than its work.
    /// One that turns out to be long, or has to wait, is stopped and starts again as a long one.
    pub(super) async fn quick<T: Send + 'static>(
        self: &Arc<Self>,
        call: &Call,
        operation: impl Fn(&Files, &Progress) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let spent = AtomicU64::new(0);
        let is_short = |units| spent.fetch_add(units, Ordering::Relaxed) + units <= INLINE_UNITS;
        let files = self.files_for(call);
        match operation(&files, &Progress::new(&is_short).without_waiting()) {
            Err(FileError::Cancelled) => {}
            result => return self.settle(result),
        }
        self.long(call, operation).await
    }

    /// Runs `operation` on another thread, with progress and cancellation.
    pub(super) async fn long<T: Send + 'static>(
        self: &Arc<Self>,
        call: &Call,
        operation: impl Fn(&Files, &Progress) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let permit = call.cancellation().run_until_cancelled(self.long_operations.acquire());
        let _permit = permit.await.ok_or(FileError::Cancelled)?;
        let files = self.files_for(call);
        // It decides which sessions are read.
        let caller = Caller::current();
        let result = call.blocking(move |work| {
            let go_on = |units| work.step(units);
            Caller::sync_scope(caller, || operation(&files, &Progress::new(&go_on)))
        });
        self.settle(result.await)
    }

    /// Runs `operation` after every earlier change to the files at `paths`, however spelled.
    pub(super) async fn change<T: Send + 'static, const N: usize>(
        self: &Arc<Self>,
        call: &Call,
        paths: [PathBuf; N],
        operation: impl Fn(&Files, &[PathBuf; N], &Progress) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let lock = self.locks.lock_files(self.files.root(), &paths);
        let lock = call.cancellation().run_until_cancelled(lock);
        let _lock = lock.await.ok_or(FileError::Cancelled)?;
        self.write(call, move |files, it| operation(files, &paths, it)).await
    }

    /// Runs `operation`, which changes where other paths lead, after every earlier change.
    pub(super) async fn rearrange<T: Send + 'static>(
        self: &Arc<Self>,
        call: &Call,
        operation: impl Fn(&Files, &Progress) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let lock = call.cancellation().run_until_cancelled(self.locks.lock_roots());
        let _lock = lock.await.ok_or(FileError::Cancelled)?;
        self.write(call, operation).await
    }

    async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        call: &Call,
        operation: impl Fn(&Files, &Progress) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let operation = move |files: &Files, progress: &Progress| {
            operation(files, progress).map_err(|error| files.explain_unwritable(error, progress))
        };
        if self.files.syncs() {
            self.long(call, operation).await
        } else {
            self.quick(call, operation).await
        }
    }

    fn files_for(&self, call: &Call) -> Files {
        let files = self.files.with_reply_limit(call.reply_limit());
        match Caller::current().is_some_and(|it| it.read_only) {
            true => files.for_read_only_caller(),
            false => files,
        }
    }

    fn settle<T>(&self, result: Result<T, FileError>) -> Result<T, ToolError> {
        Ok(result.inspect_err(|error| error.record(&self.audit))?)
    }
}
