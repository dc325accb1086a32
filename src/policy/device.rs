//! An entry of `shell.devices`.

use globset::{GlobBuilder, GlobMatcher};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
/// `/dev/*` would take whatever the host has, and some devices amount to root.
const SHORTEST_STEM: usize = 3;
const LONGEST_PATTERN: usize = 256;

/// A path under `/dev`, each of whose names may be a glob.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DevicePattern(String);

impl DevicePattern {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let below = text.strip_prefix("/dev/")?.trim_end_matches('/');
        let is_name = |it: &str| !["", ".", ".."].contains(&it) && matcher(it).is_some();
        let is_valid = text.len() <= LONGEST_PATTERN
            && !below.contains("**")
            && below.split('/').all(is_name)
            && below.find(WILDCARDS).is_none_or(|stem| stem >= SHORTEST_STEM);
        is_valid.then(|| Self(format!("/dev/{below}")))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn has_wildcard(&self) -> bool {
        self.0.contains(WILDCARDS)
    }

    /// One for each name below `/dev`.
    pub(crate) fn names(&self) -> impl Iterator<Item = GlobMatcher> {
        self.0.split('/').skip(2).filter_map(matcher)
    }
}

fn matcher(name: &str) -> Option<GlobMatcher> {
    Some(GlobBuilder::new(name).build().ok()?.compile_matcher())
}
