//! File operations, all through the root.
