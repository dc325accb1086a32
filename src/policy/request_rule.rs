//! An entry of `network.rules`: the requests that one host may be sent.

use globset::{GlobBuilder, GlobMatcher};

use super::hosts::{Host, HostPattern, Target};
use super::url_path::{INNER_SLASH, UrlPath};

const LONGEST_PATTERN: usize = 1024;

/// A list that is absent restricts nothing, but for `push`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RequestRule {
    pub(crate) host: HostPattern,
    pub(crate) methods: Option<Vec<String>>,
    pub(crate) paths: Option<Vec<Wildcard>>,
    pub(crate) push: Option<Vec<Wildcard>>,
}

impl RequestRule {
    /// Whether `target` is this rule's host, and so gets only what some rule permits. That holds
    /// on every port, or ssh would be a way round. On loopback, each port is a host of its own.
    pub(crate) fn governs(&self, target: &Target) -> bool {
        self.is_for(target) || (!is_local(&target.host) && self.host.includes(&target.host))
    }

    /// A server on loopback commonly answers at each of its addresses.
    pub(crate) fn is_for(&self, target: &Target) -> bool {
        match self.host.host() {
            Some(own) if is_local(own) && is_local(&target.host) => {
                self.host.matches(&Target { host: own.clone(), port: target.port })
            }
            _ => self.host.matches(target),
        }
    }

    pub(crate) fn has_path(&self, path: &UrlPath) -> bool {
        // A server that decodes before it parses would end the path at an encoded `?` or `#`.
        let readings = [&path.decoded, path.decoded.split(['?', '#']).next().unwrap_or_default()];
        // An encoded slash is a separator to some servers, so no wildcard stands for one.
        let inner_slashes = |text: &str| text.matches(INNER_SLASH).count();
        let fits = |pattern: &Wildcard| {
            inner_slashes(pattern.matcher.glob().glob()) == inner_slashes(&path.decoded)
                && readings.iter().all(|it| pattern.matches(it))
        };
        self.paths.as_ref().is_none_or(|paths| paths.iter().any(fits))
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Name(name) => name == "localhost",
        Host::Address(address) => address.is_loopback(),
    }
}

/// Text in which only `*` is special.
#[derive(Clone, Debug)]
pub(crate) struct Wildcard {
    pub(crate) text: String,
    matcher: GlobMatcher,
}

impl Wildcard {
    /// `*` stays within a segment, and `**` is any number of them.
    pub(super) fn for_paths(text: &str) -> Option<Self> {
        let path = UrlPath::parse(text).ok()?;
        let is_plain = !text.contains(['?', '#', '{', '}'])
            && !text.split('/').any(|it| it == "." || it == "..")
            && !text.to_ascii_uppercase().contains("%2A");
        Self::new(text, &path.decoded, true).filter(|_| is_plain)
    }

    /// As in git's refspecs, `*` takes slashes too.
    pub(super) fn for_refs(text: &str) -> Option<Self> {
        Self::new(text, text, false).filter(|_| is_ref_name(&text.replace('*', "x")))
    }

    fn new(text: &str, meaning: &str, by_segment: bool) -> Option<Self> {
        if text.len() > LONGEST_PATTERN {
            return None;
        }
        let literals: Vec<_> = meaning.split('*').map(globset::escape).collect();
        let glob = GlobBuilder::new(&literals.join("*")).literal_separator(by_segment).build();
        Some(Self { text: text.to_owned(), matcher: glob.ok()?.compile_matcher() })
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.matcher.is_match(text)
    }
}

impl PartialEq for Wildcard {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

/// As git-check-ref-format(1). A server that checked less could follow `..` out of a prefix.
pub(crate) fn is_ref_name(name: &str) -> bool {
    let is_component = |it: &str| !it.is_empty() && !it.starts_with('.') && !it.ends_with(".lock");
    name.starts_with("refs/")
        && name.split('/').all(is_component)
        && !name.contains(|it: char| it.is_control() || " ~^:?*[\\".contains(it))
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
}
