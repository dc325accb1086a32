//! `playground draft`: a draft is shown and applied, through the built binary and the real kernel.
#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used, missing_docs)]

mod support;

mod review {
    mod commits;
    mod conflicts;
    mod faults;
    mod files;
    mod hostile;
    mod layouts;
    mod model;
    mod project;
}
