//! Progress and cancellation.

/// Whoever waits for long work.
pub(crate) trait Observer: Sync {
    fn is_cancelled(&self) -> bool;
    fn advance(&self, files: u64);
}
