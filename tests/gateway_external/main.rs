//! Needs programs beyond Rust.
