//! The demo's fixture and its tour.
#![forbid(unsafe_code)]

mod ambient;
mod client;
mod fixture;
mod parent;
mod scratch;
mod tour;
mod transcript;

pub(crate) use ambient::spawn_self;
pub(crate) use client::McpClient;
pub(crate) use fixture::DemoFixture;
pub(crate) use parent::Parent;
pub(crate) use tour::tour;
pub(crate) use transcript::Transcript;
