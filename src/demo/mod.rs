//! The demo's fixture and its tour.
#![forbid(unsafe_code)]

pub(crate) mod ambient;
mod client;
mod fixture;
mod tour;
mod transcript;

pub(crate) use client::Client;
pub(crate) use fixture::Fixture;
pub(crate) use tour::tour;
pub(crate) use transcript::Transcript;
