//! What `network.rules` says of the request that `policy explain` was given.

use crate::egress::rules::{Permit, decide, describe, governs};
use crate::policy::hosts::Target;
use crate::policy::request_rule::RequestRule;

pub(super) struct Asked<'a> {
    /// The subject, without a method before it.
    pub(super) address: &'a str,
    method: String,
    /// As it was typed: a URL parser would resolve what the proxy refuses.
    path: Option<&'a str>,
}

pub(super) struct Judged<'a> {
    /// Absent if the request is refused.
    pub(super) rule: Option<&'a RequestRule>,
    pub(super) effect: String,
}

impl<'a> Asked<'a> {
    /// The method may also stand before the URL, as in a request line.
    pub(super) fn parse(subject: &'a str, method: Option<&str>) -> anyhow::Result<Self> {
        let is_method = |word: &str| word.chars().all(|it| it.is_ascii_uppercase());
        let line = subject.split_once(' ').filter(|it| is_method(it.0) && it.1.contains("://"));
        let address = line.map_or(subject, |(_, url)| url);
        let path = address.split_once("://").map(|(_, rest)| {
            let rest = rest.split(['?', '#']).next().unwrap_or_default();
            rest.find('/').map_or("/", |start| &rest[start..])
        });
        anyhow::ensure!(method.is_none() || path.is_some(), "--method takes a whole URL");
        let method = method.or(line.map(|(method, _)| method)).unwrap_or("GET");
        Ok(Self { address, method: method.to_ascii_uppercase(), path })
    }
}

/// Nothing, for a host without rules.
pub(super) fn judge<'a>(
    rules: &'a [RequestRule],
    target: &Target,
    asked: &Asked,
) -> Option<Judged<'a>> {
    let refused = |cause| Some(Judged { rule: None, effect: format!("{cause}.") });
    let own = || rules.iter().filter(|rule| rule.is_for(target));
    let path = match (governs(rules, target), asked.path) {
        (Ok(false), _) => return None,
        (Err(refusal), _) => return refused(refusal),
        (Ok(true), Some(path)) => path,
        (Ok(true), None) => {
            let effect = format!("It gets only {}. Give a URL to try one.", describe(own()));
            return Some(Judged { rule: own().next(), effect });
        }
    };
    match decide(rules, target, &asked.method, path) {
        Err(refusal) => refused(refusal),
        Ok(Permit { rule, path, refs, .. }) => {
            let permitted = describe([rule].into_iter());
            let mut effect =
                format!("It gets {} {path}, by the rule for {permitted}.", asked.method);
            if let Some(refs) = refs {
                let refs: Vec<_> = refs.iter().map(|it| &it.text).collect();
                effect += &format!(" A push may update {refs:?}, and delete nothing.");
            }
            Some(Judged { rule: Some(rule), effect })
        }
    }
}
