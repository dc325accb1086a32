//! The kinds of value that keys take: how each is read, merged, shown and described.

mod agent;
mod compound;
mod item;
mod merge;
mod narrow;
mod scalar;

pub(super) use item::{Item, Written, unknown};
pub(super) use merge::Setting;
pub(crate) use scalar::parse_size;
