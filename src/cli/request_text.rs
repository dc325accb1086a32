//! One request, as `playground requests` shows it.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::patch;
use super::scope::Scope;
use crate::approval::{Stored, Wanted, look_alike_warning, visible, visible_lines};
use crate::files::timestamp;

pub(super) fn write(out: &mut impl Write, scope: &Scope, stored: &Stored) -> io::Result<()> {
    let Stored { request, details, .. } = stored;
    let subject = visible(&details.wanted.to_string());
    write!(out, "{}  {}  {subject}", request.id, request.kind.as_str())?;
    if let Some(draft) = &stored.draft {
        write!(out, "  in the draft {}", visible(draft))?;
    }
    if let Wanted::Host(target) = &details.wanted {
        write!(out, "  for {}", scope.listed(&details.roots()))?;
        look_alike_warning(target).map_or(Ok(()), |warning| write!(out, "\n{warning}"))?;
    }
    let (time, command) = (timestamp(details.time), visible(&details.command));
    writeln!(out, "\nAt {time}, during the agent's command: {command}")?;
    if let Some(reason) = details.reason.as_ref().filter(|it| !it.is_empty()) {
        writeln!(out, "The agent's reason, which may mislead: {}", visible(reason))?;
    }
    details.change().map_or(Ok(()), |it| patch::write_escaped(out, &visible_lines(&it.diff())))
}

pub(super) fn write_commands(
    out: &mut impl Write,
    scope: &Scope,
    stored: &Stored,
) -> io::Result<()> {
    let id = stored.request.id;
    let [allow, deny] = ["allow", "deny"].map(|verb| scope.command(format_args!("{verb} {id}")));
    match stored.details.wanted {
        Wanted::Change(_) => writeln!(out, "To apply it: {allow}\nTo drop it:  {deny}\n"),
        Wanted::Host(_) => writeln!(
            out,
            "To allow it: {allow}\nTo deny it:  {deny}\nAdd --always to keep the answer for later runs.\n"
        ),
    }
}

pub(super) fn as_json(Stored { request, details, draft, .. }: &Stored) -> Value {
    let mut fields = json!({
        "id": request.id,
        "kind": request.kind.as_str(),
        "subject": details.subject(),
        "command": details.command,
        "time": timestamp(details.time),
    });
    match &details.wanted {
        Wanted::Change(change) => {
            fields["path"] = json!(change.path.to_string_lossy());
            fields["diff"] = json!(change.diff());
            fields["draft"] = json!(draft);
        }
        Wanted::Host(_) => fields["reason"] = json!(details.reason),
    }
    fields
}
