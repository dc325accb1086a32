//! What `destroy` does with a tenant's pile.

use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PileFate {
    Purge,
    /// One that is on another machine is fetched first.
    Keep(FetchBounds),
}

/// A far side chooses the size and the pace of what it sends. Without these it could fill this
/// disk, and hold the lock that every `create` and `destroy` needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FetchBounds {
    pub(crate) bytes: u64,
    pub(crate) time: Duration,
}

impl FetchBounds {
    /// The size is that of the largest file under the shipped `tenant` policy.
    pub(crate) const USUAL: Self = Self { bytes: 2 << 30, time: Duration::from_mins(10) };
}

impl PileFate {
    pub(super) const KEEP: Self = Self::Keep(FetchBounds::USUAL);
}
