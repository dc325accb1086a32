//! The outer layer: what the kernel enforces.
