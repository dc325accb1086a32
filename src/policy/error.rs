//! Why a policy was refused, and where.

use std::fmt;
use std::sync::Arc;

use super::hosts::HostError;
use super::shipped;

/// A policy that can't be used. Its message gives the file, the line, the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{location}: {problem}")]
pub struct PolicyError {
    pub(crate) location: Location,
    pub(crate) problem: Box<Problem>,
}

/// A policy file or shipped name, and a line in it where one is to blame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    pub(crate) file: Arc<str>,
    pub(crate) line: Option<usize>,
}

impl Location {
    pub(crate) fn whole(file: &str) -> Self {
        Self { file: file.into(), line: None }
    }

    pub(crate) fn error(self, problem: impl Into<Problem>) -> PolicyError {
        PolicyError { location: self, problem: Box::new(problem.into()) }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("can't read the policy {name:?}: {cause}; name a file, or one of {shipped}", shipped = shipped::names())]
    Unreadable { name: String, cause: std::io::Error },
    #[error("the file is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8")]
    Encoding,
    #[error("not valid TOML: {message}, in {excerpt:?}")]
    Syntax { message: String, excerpt: String },
    #[error("the policy has no version; begin it with `version = 1`")]
    NoVersion,
    #[error(
        "this program reads only `version = 1`, without quotes; correct the version, or upgrade playground"
    )]
    Version,
    #[error("`extends` goes round in a circle, or through more than {most} policies")]
    LongChain { most: usize },
    #[error("unknown key {key:?}; the nearest valid key is `{nearest}`")]
    UnknownKey { key: String, nearest: String },
    #[error("`{key}` must be {expected}")]
    Invalid { key: &'static str, expected: &'static str },
    #[error("`{key}` must be at least {least}")]
    TooSmall { key: &'static str, least: &'static str },
    #[error("`{key}` has more than {most} entries")]
    TooMany { key: &'static str, most: usize },
    #[error("the pattern {pattern:?} {cause}")]
    Pattern { pattern: String, cause: PatternError },
    #[error("`{key}` can't take {host:?}: {cause}")]
    Host { key: &'static str, host: String, cause: HostError },
    #[error(
        "the pattern {pattern:?} in `{key}` has no effect, because `{stricter}` has it too; keep one"
    )]
    Shadowed { pattern: String, key: &'static str, stricter: &'static str },
    #[error("`{key}` can't be made absolute, for want of {missing}; write an absolute path")]
    Unanchored { key: &'static str, missing: &'static str },
    #[error("`sandbox_root` is another name for `playground_root`, and they differ; keep one")]
    TwoRoots,
    #[error("`{key}` lifts an inherited pattern, and {pattern:?} is none{}", nearest.as_ref().map_or_else(String::new, |nearest| format!("; the nearest is {nearest:?}")))]
    NotInherited { key: &'static str, pattern: String, nearest: Option<String> },
    #[error("`{key}` has no effect, because {because}; remove one of them")]
    NoEffect { key: &'static str, because: &'static str },
    #[error(
        "`{key}` can't be enforced with `isolation = \"landlock\"`; remove it (extend \
         `no-namespaces`, which has none), or use `isolation = \"full\"`"
    )]
    NeedsNamespaces { key: &'static str },
    #[error("the variable {name:?} is in both `{key}` and `{other}`; keep one")]
    VariableTwice { name: String, key: &'static str, other: &'static str },
    #[error("the credential for {host:?} has no effect; add that host to `network.allow`")]
    CredentialUnreachable { host: String },
    #[error("{name} must be an http or https URL with no login in it; correct it, or unset it")]
    BaseUrl { name: String },
    #[error("the rule for {host:?} has no effect; add that host to `network.allow`")]
    RuleUnreachable { host: String },
    #[error(
        "port {port} is both published from the session and allowed on the host's loopback; keep one"
    )]
    PortTwice { port: u16 },
    #[error("{host:?} has no effect, since no name may lead to loopback; write `127.0.0.1:PORT`")]
    Localhost { host: String },
}

/// The candidate that is spelled most like `typed`.
pub(super) fn nearest<'a>(
    typed: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let typed: String = typed.to_lowercase().chars().take(64).collect();
    let last = |name: &'_ str| name.rsplit('.').next().unwrap_or_default().to_owned();
    // The last part counts by itself too, so that a key in the wrong table is still found.
    let likeness = |name: &str| {
        strsim::normalized_damerau_levenshtein(&typed, name)
            + strsim::jaro_winkler(&last(&typed), &last(name))
    };
    candidates.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PatternError {
    #[error(
        "is empty, or has an empty, `.` or `..` component; write `/name` for the top of a root"
    )]
    NotARelativePath,
    #[error(
        "begins with `~`, but patterns are relative to each root; write `\\~` for the character"
    )]
    Home,
    #[error(
        "begins with `!`; negation isn't supported (`files.unhide` and `files.unprotect` lift an inherited pattern)"
    )]
    Negation,
    #[error("begins with `#`, which makes it a comment; write `\\#`")]
    Comment,
    #[error(
        "has a brace, which gitignore syntax doesn't expand; write one pattern for each name, or `\\{{`"
    )]
    Brace,
    #[error("has a backslash that escapes nothing; separate folders with `/`")]
    Backslash,
    #[error(
        "has a `[...]` class that is unclosed, or holds more than plain ASCII characters and ranges"
    )]
    Class,
    #[error("has a control character, or a space at one end; write `\\ ` for such a space")]
    Invisible,
    #[error("is longer than {bytes} bytes or {components} components")]
    TooLong { bytes: usize, components: usize },
}
