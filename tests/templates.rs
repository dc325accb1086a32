//! Templates, and the files of the sandboxes that start from them.
#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod harness;
mod support;

mod templates {
    pub mod adding;
    pub mod debian;
    pub mod hostile;
    pub mod images;
    pub mod layers;
    pub mod registry;
    pub mod sandbox;
    pub mod view;
}
