//! The checkpoint tools.
