//! Real clients, and the reference filesystem server. Run `tests/clients/install.sh` first.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod clients {
    pub mod agent;
    pub mod agents;
    pub mod asking;
    pub mod differences;
    pub mod drop_in;
    pub mod inside;
    pub mod official;
}
mod pty;
mod support;

use std::path::{Path, PathBuf};

fn installed(program: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/bin").join(program);
    assert!(path.exists(), "{program} is missing: run tests/clients/install.sh");
    path
}
