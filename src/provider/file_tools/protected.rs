//! Under `files.ask`, turns a write to a protected file into a request.

use std::path::Path;
use std::sync::Arc;

use super::FileRunner;
use crate::files::{Proposal, shown};
use crate::provider::asking;
use crate::provider::call::Call;
use crate::provider::reply::{Outcome, Reply, ToolError};

/// The tool's whole outcome if `path` has to be asked for, and `None` if the tool is to go on.
pub(super) async fn ask(
    runner: &Arc<FileRunner>,
    call: &Call,
    path: &Path,
    proposal: impl FnOnce() -> Proposal,
) -> Option<Outcome> {
    let asker = call.asker().filter(|it| it.policy().files.ask)?;
    if !runner.files.may_be_asked_for(path) {
        return None;
    }
    let (asked, proposal) = (path.to_owned(), proposal());
    let tool = match proposal {
        Proposal::Write(_) => "write_file",
        Proposal::Append(_) => "append_file",
        Proposal::Edit(_) => "edit_file",
        Proposal::CopyOf(_) => "copy_file",
    };
    let proposed = runner.quick(call, move |files, it| files.propose(&asked, &proposal, it));
    Some(match proposed.await.transpose()? {
        Ok(change) if change.before.as_ref() == Some(&change.after) => {
            Ok(Reply::text(format!("{} has these contents already", shown(path))))
        }
        Ok(change) => asking::for_change(asker, call, tool, &change).await,
        Err(error) => Err(error),
    })
}

/// For a tool that has no bytes to show, and so can't ask: adds to its refusal which tool can.
pub(super) fn advising(
    runner: &FileRunner,
    call: &Call,
    path: &Path,
    advice: &'static str,
) -> impl FnOnce(ToolError) -> ToolError + use<> {
    let asks = call.asker().is_some_and(|it| it.policy().files.ask);
    let applies = asks && runner.files.may_be_asked_for(path);
    move |error| if applies { error.followed_by(advice) } else { error }
}
