//! What the agent, the user and the audit log are told of the guard's work.

use std::fmt::Display;
use std::path::Path;

use super::scan::RuleMatch;
use crate::approval::{Request, Status};
use crate::policy::Rule;
use crate::sandbox::protocol::MAX_FINDINGS;
use crate::sandbox::{Finding, Plan, Report};

/// All of a report must fit one message.
const MAX_PATH_SHOWN: usize = 200;
const MAX_NOTE: usize = 700;

/// Kept until the provider asks, and an update succeeds.
#[derive(Default)]
pub(super) struct Findings(Report);

impl Findings {
    pub(super) fn is_empty(&self) -> bool {
        self.0.findings.is_empty()
    }

    pub(super) fn take(&mut self) -> Report {
        std::mem::take(&mut self.0)
    }

    pub(super) fn hidden(&mut self, plan: &Plan, found: &RuleMatch) {
        let text = format_args!(
            "is hidden from now on ({}): no command can read, change or remove it. Use another \
             name, or ask the user.",
            found.rule
        );
        // These must leave room for what was taken out.
        if self.0.findings.len() < MAX_FINDINGS / 2 {
            self.add(plan, &found.path, &found.rule, None, text);
        }
    }

    pub(super) fn created(&mut self, plan: &Plan, RuleMatch { path, rule, .. }: &RuleMatch) {
        let text = format_args!(
            "was created, and is protected from now on ({rule}). Its creation is logged."
        );
        self.add(plan, path, rule, Some("protected_path_created"), text);
    }

    pub(super) fn drafted(&mut self, plan: &Plan, RuleMatch { path, rule, .. }: &RuleMatch) {
        let text = format_args!(
            "is protected ({rule}). It stays in the draft, unless the user applies that with \
             `--protected`."
        );
        self.add(plan, path, rule, Some("protected_path_created"), text);
    }

    pub(super) fn request(&mut self, plan: &Plan, path: &Path, rule: &Rule, request: Request) {
        let (id, allow) = (request.id, plan.requests.allow_command(request.id));
        let outcome = match request.status {
            Status::Denied => format!("The user has denied these contents, in request {id}."),
            Status::Waiting | Status::Allowed => format!(
                "Its contents wait as request {id}, and the user can put them in place with \
                 `{allow}`."
            ),
        };
        let text =
            format_args!("is protected ({rule}), so it was taken out of the root. {outcome}");
        if let Some(finding) = self.add(plan, path, rule, Some("request"), text) {
            finding.subject = format!("{id} {}", finding.subject);
        }
    }

    /// `text` follows the path in the note. With an `action`, the audit log gets a `change`.
    pub(super) fn add(
        &mut self,
        plan: &Plan,
        path: &Path,
        rule: &Rule,
        action: Option<&str>,
        text: impl Display,
    ) -> Option<&mut Finding> {
        if self.0.findings.len() == MAX_FINDINGS {
            self.0.more_findings += 1;
            return None;
        }
        // A session chooses these names, and the note may reach a terminal.
        let cut = |text: &str, most| {
            text[..text.floor_char_boundary(most)].replace(char::is_control, "?")
        };
        let shown = cut(&plan.root.shorten(path).to_string_lossy(), MAX_PATH_SHOWN);
        self.0.findings.push(Finding {
            note: format!("{shown} {}", cut(&text.to_string(), MAX_NOTE)),
            action: action.map(String::from),
            subject: cut(&path.to_string_lossy(), MAX_PATH_SHOWN),
            rule: cut(&rule.to_string(), MAX_PATH_SHOWN),
        });
        self.0.findings.last_mut()
    }
}
