//! The demo's folder and the programs that it runs.
