//! The black-box suite that every backend must pass.
//!
//! A test target includes it beside `harness`, `support`, and a module `backend` with:
//! - `flags(&Hosting) -> Vec<String>`: gets the backend ready, and chooses it for `user create`;
//! - `fixtures() -> Vec<Fixture>`: one for each kind of operator that it can be tried as;
//! - `SHARES_PILES: bool`.

mod commands;
mod control;
mod http_worker;
mod lifetime;
mod operator;
mod piles;
mod sandbox;
mod stdio;
pub mod workers;
