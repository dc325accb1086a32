//! Judges a request's method and path. `policy explain` asks here too.

use super::error::RuleRefusal;
use crate::policy::hosts::Target;
use crate::policy::request_rule::{RequestRule, Wildcard};
use crate::policy::url_path::UrlPath;

const RECEIVE_PACK: &str = "git-receive-pack";
/// Of a refusal's list of what is permitted, which has to fit a status line.
const LONGEST_LIST: usize = 400;

pub(crate) struct Permit<'a> {
    /// The first that permits the request.
    pub(crate) rule: &'a RequestRule,
    /// What was judged, and so what the origin is to get.
    pub(crate) path: String,
    /// For a push: the refs that its commands may name.
    pub(crate) refs: Option<Vec<&'a Wildcard>>,
}

/// Whether `target` has rules. It is refused if they could permit nothing on its port.
pub(crate) fn governs(rules: &[RequestRule], target: &Target) -> Result<bool, RuleRefusal> {
    let is_governed = rules.iter().any(|rule| rule.governs(target));
    if is_governed && !rules.iter().any(|rule| rule.is_for(target)) {
        return Err(RuleRefusal::Port(target.clone()));
    }
    Ok(is_governed)
}

pub(crate) fn decide<'a>(
    rules: &'a [RequestRule],
    target: &Target,
    method: &str,
    path: &str,
) -> Result<Permit<'a>, RuleRefusal> {
    let rules = || rules.iter().filter(|rule| rule.is_for(target));
    let refusal = || RuleRefusal::Request {
        target: target.clone(),
        method: method.chars().take(20).collect(),
        permitted: describe(rules()),
    };
    let only_reads = matches!(method, "GET" | "HEAD");
    let has_method = |rule: &RequestRule, path: &str| match &rule.methods {
        Some(methods) => methods.iter().any(|it| it == method),
        None if rule.push.is_none() => true,
        None => only_reads || (method == "POST" && path.ends_with("/git-upload-pack")),
    };
    let path = match UrlPath::parse(path) {
        Ok(path) => path,
        // Where every path may be read, it doesn't matter which is meant.
        Err(ambiguity) => {
            let rule = rules().find(|it| only_reads && it.paths.is_none() && has_method(it, ""));
            return Ok(Permit { rule: rule.ok_or(ambiguity)?, path: path.to_owned(), refs: None });
        }
    };
    let mut fitting = rules().filter(|rule| rule.has_path(&path));
    // Servers ignore case, suffixes and final slashes, so any mention makes it a push.
    if only_reads || !path.decoded.to_ascii_lowercase().contains(RECEIVE_PACK) {
        let rule = fitting.find(|rule| has_method(rule, &path.decoded)).ok_or_else(refusal)?;
        return Ok(Permit { rule, path: path.sent, refs: None });
    }
    let is_as_git_sends = method == "POST" && path.sent.rsplit('/').next() == Some(RECEIVE_PACK);
    let pushing: Vec<_> = fitting.filter(|rule| is_as_git_sends && rule.push.is_some()).collect();
    let rule = *pushing.first().ok_or_else(refusal)?;
    let refs = pushing.into_iter().flat_map(|rule| rule.push.iter().flatten()).collect();
    Ok(Permit { rule, path: path.sent, refs: Some(refs) })
}

pub(crate) fn describe<'a>(rules: impl Iterator<Item = &'a RequestRule>) -> String {
    let one = |rule: &RequestRule| {
        let what = match (&rule.methods, &rule.push) {
            (Some(methods), None) => methods.join(", "),
            (Some(methods), Some(_)) => format!("{} and git", methods.join(", ")),
            (None, Some(_)) => "git".to_owned(),
            (None, None) => "all but a git push".to_owned(),
        };
        let paths = rule.paths.as_ref().map(|paths| list(paths.iter()));
        format!("{what} on {}", paths.as_deref().unwrap_or("any path"))
    };
    rules.map(one).collect::<Vec<_>>().join("; ").chars().take(LONGEST_LIST).collect()
}

pub(super) fn list<'a>(patterns: impl Iterator<Item = &'a Wildcard>) -> String {
    let texts: Vec<_> = patterns.map(|it| it.text.as_str()).collect();
    texts.join(", ").chars().take(LONGEST_LIST).collect()
}
