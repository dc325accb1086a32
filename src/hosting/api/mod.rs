//! The REST routes of the E2B SDKs, by which a key makes, lists and ends its sandboxes.
//!
//! It runs in the gateway. The database says what should exist, and the supervisor is asked, by
//! name, to make it so. A row is written before a sandbox's directory and removed after it, so
//! `upkeep` can finish whatever a killed process has left half done.

mod admission;
mod creation;
mod error;
mod exposition;
mod figures;
mod lifecycle;
mod listing;
mod metrics;
mod provider_link;
mod routes;
mod samples;
mod settings;
mod state;
mod turns;
mod upkeep;
mod views;

pub(crate) use error::ApiError;
pub(crate) use provider_link::{introduce, not_running};
pub(crate) use routes::routes;
pub(crate) use state::SandboxApi;
