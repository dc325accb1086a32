//! The outer layer: what the kernel enforces.

pub(crate) mod rename;
