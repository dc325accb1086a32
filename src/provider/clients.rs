//! What is known of particular clients. A handler gets its own from `Call::client`.
//!
//! A client names itself, so its profile may shape a reply but must never grant anything.

use crate::approval::DialogRoom;
use crate::policy::Limits;

/// Left free in what a client shows, for the paths that a reply repeats and the client's own words.
const MARGIN: usize = 4096;

#[derive(Debug, PartialEq)]
pub(crate) struct ClientProfile {
    /// As in `clientInfo`.
    pub(crate) name: &'static str,
    /// The bytes of a result that reach the model unchanged.
    shown: Option<usize>,
    /// Whether to send `structuredContent`. Some clients give the model that half alone, so that it
    /// gets text JSON-escaped, and base64 in place of a picture.
    pub(crate) structured: bool,
    /// With its prompts off it replies to a dialog that nobody has seen. So only a form that comes
    /// back filled in is the user's answer.
    pub(crate) answers_by_itself: bool,
    /// On a terminal of 24 rows.
    pub(crate) dialog_room: DialogRoom,
}

/// docs/clients.md says what each was seen to do, and tests/clients/agents.rs runs them.
static KNOWN: [ClientProfile; 2] = [
    ClientProfile {
        name: "claude-code",
        shown: Some(48_000),
        structured: false,
        answers_by_itself: false,
        dialog_room: DialogRoom::RowsAndFields(4),
    },
    // It cuts at 40,000, and a model's code may first JSON-escape the text.
    ClientProfile {
        name: "codex-mcp-client",
        shown: Some(36_000),
        structured: false,
        answers_by_itself: true,
        dialog_room: DialogRoom::Rows(16),
    },
];

impl ClientProfile {
    /// Any client that isn't in the table. Programs parse these replies, so they must not change.
    pub(super) const OTHER: Self = Self {
        name: "",
        shown: None,
        structured: true,
        answers_by_itself: false,
        dialog_room: DialogRoom::Unknown,
    };

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        KNOWN.iter().find(|client| client.name == name)
    }

    /// Whether ignored folders are folded, for a call with this `includeIgnored`. A model reads a
    /// known client's replies, and a program may parse another's.
    pub(super) fn folds_ignored(&self, include_ignored: Option<bool>) -> bool {
        include_ignored.map_or(*self != Self::OTHER, |include| !include)
    }

    /// The size that no reply may pass, unless the operator has chosen one.
    pub(super) fn shown_bytes(&self, limits: &Limits) -> Option<usize> {
        self.shown.filter(|_| !limits.reply_is_set)
    }

    /// The size to which tools cut their text.
    pub(super) fn reply_limit(&self, limits: &Limits) -> usize {
        match self.shown_bytes(limits) {
            Some(shown) => shown - MARGIN,
            None => usize::try_from(limits.reply).unwrap_or(usize::MAX),
        }
    }
}
