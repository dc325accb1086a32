//! Opens roots, policies and state. Ambient authority starts here, and leaves as handles.
#![forbid(unsafe_code)]
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

pub(crate) mod audit;
pub(crate) mod demo;
pub(crate) mod doctor;
mod git;
pub(crate) mod homes;
#[cfg(test)]
mod layers;
pub(crate) mod network;
pub(crate) mod policy;
pub(crate) mod roots;
pub(crate) mod setup;
pub(crate) mod state;
mod trail;
pub(crate) mod world;
