//! The tenant store.
