//! Shows the user what a draft has changed, and brings it over. Nothing is mounted for that.
//!
//! A draft is hostile input. In the order of the work:
//!
//! - `entry`, `layers`: read both sides, and follow no link
//! - `journal`, `recorder`, `recording`: what the real folder held when the draft covered it
//! - `compare`, `ignored`, `repositories`: who changed what
//! - `commits`: where each ref goes; `survey` joins that with the files
//! - `patch`, `report`, `shown`: what the user sees
//! - `select`, `apply`, `write`, `lfs`: what crosses, the order of the steps, and each step

mod apply;
mod change;
mod commits;
mod compare;
mod entry;
mod error;
mod ignored;
mod journal;
mod layers;
mod lfs;
mod patch;
mod recorder;
mod recording;
mod report;
mod repositories;
mod select;
mod shown;
mod survey;
mod write;

pub(crate) use self::apply::{Context, apply};
pub(crate) use self::recording::Recording;
pub(crate) use self::report::{Report, diff, overview};
pub(crate) use self::select::{OnConflict, Options};
pub(crate) use self::survey::Review;
