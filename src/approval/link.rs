//! What a provider and its proxy say to each other, as lines of JSON on a socket pair.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Answer;
use super::request::as_text;
use crate::policy::hosts::Target;

/// How long a connection is held for an answer.
pub(crate) const HOLD_TIME: Duration = Duration::from_mins(2);

/// A session wants this host, and no answer is about it.
#[derive(Serialize, Deserialize)]
pub(crate) struct ToProvider(#[serde(with = "as_text")] pub(crate) Target);

#[derive(Serialize, Deserialize)]
pub(crate) enum ToProxy {
    /// All that hold for this provider now, oldest first.
    Answers(Vec<Answer>),
    /// No answer is to be waited for, and `why`.
    Unanswered {
        #[serde(with = "as_text")]
        target: Target,
        why: String,
    },
}

pub(crate) fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}
