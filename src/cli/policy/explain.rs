//! `playground policy explain`: asks the same code that decides for the tools and the proxy.

use std::ffi::OsStr;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::explain_request::{self, Asked};
use crate::approval::{Answer, Status, deciding};
use crate::egress::{self, Admission};
use crate::policy::hosts::{HostPattern, Target};
use crate::policy::{Isolation, Policy, Rule, RuleKind};
use crate::root::{Kind, Lookup, PathError, Root};

#[derive(Serialize)]
struct Explanation {
    /// `path` or `host`
    kind: &'static str,
    /// The true path where there is one, or the host and port.
    subject: String,
    /// `allowed`; `ask` or `refused`, for a host; or for a path, the reason that the audit log would give.
    verdict: &'static str,
    key: Option<&'static str>,
    pattern: Option<String>,
    /// The file and line that set the pattern.
    source: Option<String>,
    effect: String,
    /// A name such as `notes.md` could be a host or a file that doesn't exist yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    as_path: Option<Box<Self>>,
}

pub(super) fn explain(
    subject: &OsStr,
    method: Option<&str>,
    policy: &Policy,
    root: anyhow::Result<Root>,
    answers: &[Answer],
    json: bool,
) -> anyhow::Result<String> {
    let path = Path::new(subject);
    let asked = Asked::parse(subject.to_str().unwrap_or_default(), method)?;
    let of_host = |target: &Target, policy| {
        under_rules(of_host(target, policy, answers), target, &asked, policy)
    };
    let explanation = match (as_host(asked.address), root) {
        (None, root) => of_path(path, policy, &root?)?,
        (Some(target), Ok(root)) if !subject.as_encoded_bytes().contains(&b':') => {
            let (as_host, as_path) = (of_host(&target, policy), of_path(path, policy, &root)?);
            let exists = root.resolve(path, Lookup::Entry).is_ok_and(|it| it.kind().is_some());
            if exists || as_path.pattern.is_some() {
                as_path
            } else if as_host.pattern.is_some() {
                as_host
            } else {
                Explanation { as_path: Some(Box::new(as_path)), ..as_host }
            }
        }
        (Some(target), _) => of_host(&target, policy),
    };
    Ok(if json {
        format!("{:#}\n", serde_json::to_value(explanation)?)
    } else {
        explanation.text()
    })
}

fn as_host(text: &str) -> Option<Target> {
    if text.contains("://") {
        let url = url::Url::parse(text).ok()?;
        return Target::parse(url.host_str()?, url.port_or_known_default()?).ok();
    }
    Target::parse(text, 443).ok().filter(|_| text.contains(['.', ':']))
}

fn of_host(target: &Target, policy: &Policy, answers: &[Answer]) -> Explanation {
    let network = &policy.network;
    let admission = egress::admission(&network.allow, &network.ask, target);
    let mut key = "network.allow";
    let (verdict, entry, effect) = match (egress::explain(&network.allow, target), admission) {
        _ if !policy.shell.enabled => ("refused", None, "shell.enabled is false.".to_owned()),
        (Ok(entry), _) => {
            let mut effect =
                "Sessions reach it, unless its name leads to a private address that isn't listed."
                    .to_owned();
            for credential in network.credentials.iter().filter(|it| it.host.matches(target)) {
                let _ = write!(effect, " The proxy puts in {}.", credential.env);
            }
            ("allowed", Some(entry), effect)
        }
        (_, Ok(Admission::Asked(entry))) => {
            key = "network.ask";
            let (verdict, effect) = by_answer(deciding(answers, target));
            (verdict, Some(entry), effect)
        }
        (_, Err(refusal)) | (Err(refusal), _) => ("refused", None, refusal.to_string()),
    };
    Explanation {
        kind: "host",
        subject: target.to_string(),
        verdict,
        key: Some(key),
        pattern: entry.map(HostPattern::to_string),
        source: None,
        effect,
        as_path: None,
    }
}

fn by_answer(answer: Option<&Answer>) -> (&'static str, String) {
    let Some(Answer { id, host, state, .. }) = answer else {
        return ("ask", "A connection to it is held while you are asked.".to_owned());
    };
    let effect = format!(
        "Your lasting answer has {} {host} for these roots. `playground grants --revoke {id}` takes it back.",
        state.as_str()
    );
    (if *state == Status::Allowed { "allowed" } else { "refused" }, effect)
}

/// For a host that is allowed, `network.rules` has the last word.
fn under_rules(host: Explanation, target: &Target, asked: &Asked, policy: &Policy) -> Explanation {
    match explain_request::judge(&policy.network.rules, target, asked) {
        Some(judged) if host.verdict == "allowed" => Explanation {
            verdict: if judged.rule.is_some() { "allowed" } else { "refused" },
            key: Some("network.rules"),
            pattern: judged.rule.map(|rule| rule.host.to_string()),
            effect: judged.rule.map_or_else(String::new, |_| format!("{} ", host.effect))
                + &judged.effect,
            ..host
        },
        _ => host,
    }
}

fn of_path(asked: &Path, policy: &Policy, root: &Root) -> anyhow::Result<Explanation> {
    let path = match root.validate_path(asked, "") {
        Ok(path) => path,
        Err(PathError::OutsidePlayground { .. }) => return Ok(outside(asked, policy)),
        Err(PathError::Hidden { pattern, .. }) => {
            let rule = Rule { kind: RuleKind::Hide, pattern: pattern.into() };
            return Ok(ruled(asked, &rule, policy));
        }
        Err(error) => anyhow::bail!("{error}"),
    };
    let kind = root.resolve(&path, Lookup::Exact).ok().and_then(|place| place.kind());
    let is_dir =
        kind.map_or(asked.as_os_str().as_encoded_bytes().ends_with(b"/"), Kind::matches_as_folder);
    Ok(match root.rule(&path, is_dir) {
        Some(rule) if policy.files.ask && root.is_only_protected(&path) => {
            let ruled = ruled(&path, &rule, policy);
            Explanation {
                effect: ruled.effect + " A file tool that writes it asks you (files.ask).",
                ..ruled
            }
        }
        Some(rule) if rule.kind == RuleKind::Hide || !root.is_read_only() => {
            ruled(&path, &rule, policy)
        }
        _ if root.is_read_only() => Explanation {
            key: Some("files.read_only"),
            ..Explanation::path(&path, "read_only", "It can be read, but not changed.")
        },
        _ if is_dir && policy.files.rules.pins(root.shorten(&path)) => Explanation::path(
            &path,
            "allowed",
            "No rule names it, but it can't be moved or removed while a ruled path is in it.",
        ),
        _ => Explanation::path(&path, "allowed", "No rule names it: it can be read and changed."),
    })
}

fn ruled(path: &Path, rule: &Rule, policy: &Policy) -> Explanation {
    let (verdict, effect) = match rule.kind {
        // The policy's own files and the state are hidden by no pattern.
        RuleKind::Hide if policy.files.rules.origin(rule).is_some() => (
            "hidden",
            "The file tools say `No such file or directory`; the shell can't read or change it. `files.unhide` lifts an inherited pattern.",
        ),
        RuleKind::Hide => (
            "hidden",
            "The file tools say `No such file or directory`; the shell can't read or change it.",
        ),
        RuleKind::Protect => (
            "protected",
            "It can be read, but not changed, moved or removed. `files.unprotect` lifts an inherited pattern.",
        ),
        RuleKind::AppendOnly => {
            ("append_only", "It can be read, and takes append_file; the shell can't change it.")
        }
    };
    Explanation {
        key: Some(rule.kind.key()),
        pattern: Some(rule.pattern.to_string()),
        source: policy.files.rules.origin(rule).map(ToString::to_string),
        ..Explanation::path(path, verdict, effect)
    }
}

fn outside(path: &Path, policy: &Policy) -> Explanation {
    let shell = &policy.shell;
    let granting = |grants: &[PathBuf]| {
        let grant = grants.iter().find(|grant| path.starts_with(grant))?;
        Some(grant.display().to_string())
    };
    let (key, pattern, in_shell) = match (granting(&shell.write), granting(&shell.read)) {
        _ if !shell.enabled => (None, None, "there is no shell"),
        (Some(grant), _) => (Some("shell.write"), Some(grant), "the shell can read and change it"),
        (_, Some(grant)) => (Some("shell.read"), Some(grant), "the shell can read it"),
        _ if shell.isolation == Isolation::Landlock => {
            (None, None, "the shell can't open it, unless it is part of the system or a toolchain")
        }
        _ => (
            None,
            None,
            "it is absent in the shell, unless it is part of the system or a toolchain",
        ),
    };
    let effect = match key {
        Some(_) => format!("The file tools can only read it, by its absolute path; {in_shell}."),
        None if !shell.enabled => {
            format!("The file tools say `No such file or directory`; {in_shell}.")
        }
        None => format!(
            "The file tools say `No such file or directory`, unless it is in a package store; {in_shell}."
        ),
    };
    Explanation { key, pattern, ..Explanation::path(path, "outside_playground", &effect) }
}

impl Explanation {
    fn path(path: &Path, verdict: &'static str, effect: &str) -> Self {
        Self {
            kind: "path",
            subject: path.display().to_string(),
            verdict,
            key: None,
            pattern: None,
            source: None,
            effect: effect.to_owned(),
            as_path: None,
        }
    }

    fn text(&self) -> String {
        let mut text = format!("{} {:?}: {}\n", self.kind, self.subject, self.verdict);
        if let Some(key) = self.key {
            let pattern = self.pattern.as_ref().map(|pattern| format!(" {pattern:?}"));
            let source = self.source.as_ref().map(|source| format!(" ({source})"));
            let _ = writeln!(
                text,
                "  rule: {key}{}{}",
                pattern.unwrap_or_default(),
                source.unwrap_or_default()
            );
        }
        let _ = writeln!(text, "  {}", self.effect);
        text + &self.as_path.as_deref().map(Self::text).unwrap_or_default()
    }
}
