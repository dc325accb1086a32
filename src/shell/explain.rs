//! Names the rule behind each error that a command printed, and the way forward.
//!
//! The subject of each error is put to the policy, as a file tool's path would be. The output is
//! the agent's to forge, so all that it is told follows from the policy and the roots alone.

use std::path::{Path, PathBuf};

use super::ambient;
use super::error_lines::{self, Cause, ErrorLine};
use super::notes::{Audience, CommandResult, draft_limits_hit};
use crate::git;
use crate::policy::{Isolation, Policy};
use crate::root::{Kind, Lookup, PathError, Root};
use crate::sandbox::{HOME, PROGRAMS};

const MAX_NOTES: usize = 5;
const MAX_PATHS_IN_A_NOTE: usize = 8;
/// A session has its own of these, so a name that is missing directly in one is just missing.
const PRIVATE: [&str; 6] = ["/", "/tmp", "/var/tmp", "/etc", "/dev", "/proc"];

/// One rule that a command ran into.
pub(super) struct RuleNote {
    /// As in the audit log.
    pub(super) reason: &'static str,
    pub(super) rule: Option<String>,
    /// Paths or hosts. The text is about the first.
    subjects: Vec<String>,
    text: String,
}

struct Explainer<'a> {
    root: &'a Root,
    policy: &'a Policy,
    result: &'a CommandResult<'a>,
}

pub(super) fn explain(root: &Root, policy: &Policy, result: &CommandResult) -> Vec<RuleNote> {
    let is_wanted = |cause| match cause {
        Cause::Missing => result.audience == Audience::User,
        // Where there is a proxy, it reports what it refuses.
        Cause::Unreachable => policy.network.is_closed() && policy.network.publish.is_empty(),
        _ => true,
    };
    let exists = |name: &str| {
        root.resolve(&result.directories[0].join(name), Lookup::Entry)
            .is_ok_and(|it| it.kind().is_some())
    };
    let is_known = |name: &str| result.command.contains(name) || exists(name);
    let explainer = Explainer { root, policy, result };
    let mut all: Vec<RuleNote> = Vec::new();
    for line in error_lines::find(result.output, is_wanted, is_known) {
        for new in explainer.line(&line) {
            match all.iter().position(|it| (it.reason, &it.rule) == (new.reason, &new.rule)) {
                Some(same) => all[same].add(new.subjects),
                None => all.push(new),
            }
        }
    }
    if root.is_draft {
        let met = draft_limits_hit(result.output);
        all.extend(met.map(|it| RuleNote::new(it.reason, None, "", it.way_out.to_owned())));
    }
    all.truncate(MAX_NOTES);
    all
}

impl RuleNote {
    fn new(reason: &'static str, rule: Option<&str>, subject: &str, text: String) -> Self {
        Self { reason, rule: rule.map(str::to_owned), subjects: vec![subject.to_owned()], text }
    }

    fn add(&mut self, subjects: Vec<String>) {
        for subject in subjects {
            if !self.subjects.contains(&subject) && self.subjects.len() < MAX_PATHS_IN_A_NOTE {
                self.subjects.push(subject);
            }
        }
    }

    pub(super) fn note(&self) -> String {
        match self.subjects.get(1..).unwrap_or_default() {
            [] => self.text.clone(),
            others => format!("{} The same holds for {}.", self.text, others.join(", ")),
        }
    }
}

impl Explainer<'_> {
    fn line(&self, line: &ErrorLine) -> Vec<RuleNote> {
        if line.cause == Cause::Unreachable {
            return self.host(line).into_iter().collect();
        }
        let mut found: Vec<_> =
            line.subjects.iter().filter_map(|it| self.path(it, line.cause)).collect();
        if found.is_empty() {
            // Any word is under `read_only`, or outside. Only a pattern's match says it is the subject.
            let words = line.words().filter_map(|it| self.path(it, line.cause));
            found.extend(words.filter(|it| it.rule.is_some()).take(1));
        }
        if found.is_empty() && line.cause == Cause::ReadOnly && self.root.is_read_only() {
            found.extend(self.path(&self.root.playground_root().to_string_lossy(), line.cause));
        }
        if let Some(way_out) = git::notes::way_out(line.text) {
            found.iter_mut().for_each(|it| it.text = format!("{} {way_out}", it.text));
        }
        found
    }

    fn host(&self, line: &ErrorLine) -> Option<RuleNote> {
        let host = line.host(self.result.command).map(|it| it.to_string());
        let host = host.or((self.result.exit_code != 0).then(|| "A host".to_owned()))?;
        let text = format!(
            "{host} can't be reached: the policy allows no network (network.allow is empty). The \
             operator can add the host there."
        );
        Some(RuleNote::new("host_not_allowed", Some("network.allow"), &host, text))
    }

    /// A relative name may start where the command started or ended, or, as git's do, further up.
    fn path(&self, name: &str, cause: Cause) -> Option<RuleNote> {
        let [start, end] = self.result.directories;
        let above = start.ancestors().skip(1).take_while(|it| self.root.contains(it));
        [start, end].into_iter().chain(above).find_map(|base| {
            [Lookup::Entry, Lookup::Exact].into_iter().find_map(|it| self.at(base, name, it, cause))
        })
    }

    fn at(&self, base: &Path, name: &str, lookup: Lookup, cause: Cause) -> Option<RuleNote> {
        let refusal = match self.root.resolve_from(base, Path::new(name), lookup) {
            // What doesn't exist yet gets the rules of both files and folders, as a link does.
            Ok((place, _)) => {
                match self.root.permit_change(&place, place.kind().unwrap_or(Kind::Symlink)) {
                    Ok(()) if cause == Cause::Busy && self.root.pins(place.path()) => {
                        let text = format!(
                            "{name} can't be moved or removed while it holds a path that files.protect, \
                         files.hide or files.append_only names. Work on the other files in it, or \
                         have the user do this outside the sandbox."
                        );
                        return Some(RuleNote::new("rule_beneath", None, name, text));
                    }
                    permitted => permitted.err()?,
                }
            }
            Err(error) => error,
        };
        // Without namespaces there are no read-only mounts, and Landlock gives EACCES for everything.
        let is_landlock =
            cause == Cause::Denied && self.policy.shell.isolation == Isolation::Landlock;
        let is_mount = matches!(cause, Cause::ReadOnly | Cause::Busy);
        let text = match &refusal {
            PathError::Hidden { pattern, .. } if self.may_name(pattern) => format!(
                "{name} is hidden by the policy (files.hide: {pattern}). The shell can't read, \
                 change, move or remove it. Use another name, or have the user do this outside \
                 the sandbox."
            ),
            PathError::Protected { .. } | PathError::AppendOnly { .. } if is_mount => {
                format!("{refusal}.")
            }
            PathError::ReadOnly { .. } if is_mount || is_landlock => format!(
                "{refusal}. Write under $HOME or the temporary folder, or have the operator \
                 choose another policy."
            ),
            PathError::OutsidePlayground { .. }
                if cause == Cause::ReadOnly && self.root.is_draft =>
            {
                format!(
                    "{name} is outside the roots, and so read-only in a draft, even if shell.write \
                 names it. Write under a root, $HOME or /tmp."
                )
            }
            PathError::OutsidePlayground { .. } if cause == Cause::ReadOnly => format!(
                "{name} is outside the roots, and read-only in the shell. Write under a root, \
                 $HOME or /tmp, or have the operator grant it with shell.write."
            ),
            PathError::OutsidePlayground { .. } if is_landlock => format!(
                "{name} is outside the roots. The operator can grant it with shell.read or shell.write."
            ),
            PathError::OutsidePlayground { .. } if cause == Cause::Missing => {
                let path = self.absent(&base.join(name))?;
                let text = format!(
                    "{} is outside the roots, so the sandbox doesn't have it. Grant it with --root, \
                     or with shell.read or shell.write in the policy.",
                    path.display()
                );
                return Some(RuleNote::new(
                    "outside_playground",
                    None,
                    &path.to_string_lossy(),
                    text,
                ));
            }
            _ => return None,
        };
        Some(RuleNote::new(refusal.refusal()?, refusal.pattern(), name, text))
    }

    /// The shell sees a masked name anyway. That it is our own policy or state is for the user alone.
    fn may_name(&self, pattern: &str) -> bool {
        self.result.audience == Audience::User
            || self.root.literals().iter().all(|it| *it.rule.pattern != *pattern)
    }

    /// The host's path, if the command would have found it, or its folder, outside the sandbox.
    fn absent(&self, path: &Path) -> Option<PathBuf> {
        // A sandbox's paths are its own, and none stands for one of the host's.
        if self.root.is_layered {
            return None;
        }
        if let Ok(in_home) = path.strip_prefix(HOME) {
            return ambient::on_host(&std::env::home_dir()?.join(in_home));
        }
        let path = ambient::on_host(path).or_else(|| {
            let folder = ambient::on_host(path.parent()?).filter(|_| self.result.exit_code != 0)?;
            let is_private = PRIVATE.iter().any(|it| folder == Path::new(it));
            Some(folder.join(path.file_name()?)).filter(|_| !is_private)
        })?;
        let shell = &self.policy.shell;
        let granted = shell.read.iter().chain(&shell.write).map(PathBuf::as_path);
        let mut visible = PROGRAMS.iter().map(Path::new).chain(granted);
        let is_visible = self.root.contains(&path) || visible.any(|it| path.starts_with(it));
        (!is_visible).then_some(path)
    }
}
