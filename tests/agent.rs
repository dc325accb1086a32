//! A whole agent in `playground run`: its terminal, its program, its key and its login. The agents
//! are stand-ins here; tests/clients has the real ones. Needs bash, coreutils and util-linux.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod origin;
mod pty;
mod support;

mod agent {
    pub mod logins;
    pub mod policies;
    pub mod programs;
    pub mod terminal;
}
