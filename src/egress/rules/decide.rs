//! Judges a request's method and path. `policy explain` asks here too.

use super::error::RuleRefusal;
use crate::policy::hosts::Target;
use crate::policy::request_rule::{RequestRule, Wildcard};
use crate::policy::url_path::UrlPath;

const RECEIVE_PACK: &str = "git-receive-pack";
const UPLOAD_PACK: &str = "git-upload-pack";
/// Of a refusal's list of what is permitted, which has to fit a status line.
const LONGEST_LIST: usize = 400;

pub(crate) struct Permit<'a> {
    /// The first that permits the request.
    pub(crate) rule: &'a RequestRule,
    /// What was judged, and so what the origin is to get.
    pub(crate) path: String,
    /// The service, if the request is permitted only as git's POST to that.
    pub(crate) service: Option<&'static str>,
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
    let has_method = |rule: &&RequestRule| match &rule.methods {
        Some(methods) => methods.iter().any(|it| it == method),
        None => rule.push.is_none(),
    };
    let path = match UrlPath::parse(path) {
        Ok(path) => path,
        // Where every path may be read, it doesn't matter which is meant.
        Err(ambiguity) => {
            let rule = rules().find(|it| only_reads && it.paths.is_none() && has_method(it));
            let rule = rule.ok_or(ambiguity)?;
            return Ok(Permit { rule, path: path.to_owned(), service: None, refs: None });
        }
    };
    let fitting = || rules().filter(|rule| rule.has_path(&path));
    // Servers ignore case, suffixes and final slashes, so any mention makes it a push.
    let is_push = !only_reads && path.decoded.to_ascii_lowercase().contains(RECEIVE_PACK);
    if let Some(rule) = fitting().find(has_method).filter(|_| !is_push) {
        return Ok(Permit { rule, path: path.sent, service: None, refs: None });
    }
    let service = match (method, path.decoded.rsplit('/').next()) {
        // A server that decodes before it parses would end the path there.
        _ if path.decoded.contains(['?', '#']) => return Err(refusal()),
        ("POST", Some(RECEIVE_PACK)) => Some(RECEIVE_PACK),
        ("POST", Some(UPLOAD_PACK)) if !is_push => Some(UPLOAD_PACK),
        _ if only_reads && is_read_by_git(&path.decoded) => None,
        _ => return Err(refusal()),
    };
    let for_git: Vec<_> = fitting().filter(|rule| rule.push.is_some()).collect();
    let rule = *for_git.first().ok_or_else(refusal)?;
    let refs = for_git.into_iter().flat_map(|rule| rule.push.iter().flatten());
    Ok(Permit { rule, path: path.sent, service, refs: is_push.then(|| refs.collect()) })
}

/// By gitprotocol-http(5). A forge has its API on the same host, and takes the same token there.
fn is_read_by_git(path: &str) -> bool {
    let is_object = |(_, below): (&str, &str)| {
        let (folder, _) = below.split_once('/').unwrap_or_default();
        matches!(folder, "info" | "pack")
            || (folder.len() == 2 && folder.bytes().all(|it| it.is_ascii_hexdigit()))
    };
    path.ends_with("/info/refs")
        || path.ends_with("/HEAD")
        || path.rsplit_once("/objects/").is_some_and(is_object)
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
