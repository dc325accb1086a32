//! A running draft can change between `diff` and `apply`. So `diff` notes what there was to see, and
//! `apply` refuses anything else. The note lasts until the next `apply` or the next start.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use super::change::Change;
use super::commits::RefUpdate;
use super::journal::{SHOWN, remove_if_present};
use super::survey::{Review, Survey};
use crate::git::refs::short;
use crate::root::escape;

/// `was_running` is from before the survey: only a new start could change the draft otherwise.
pub(super) fn note(review: &Review, survey: &Survey, was_running: bool) -> io::Result<()> {
    if !was_running {
        return forget(review);
    }
    let files = survey.files.changes.iter().filter_map(mark_of_file);
    let marks: Vec<_> = files.chain(survey.updates().map(|(_, it)| it.new.clone())).collect();
    review.folder.dir.write(SHOWN, serde_json::to_vec(&marks)?)
}

pub(super) fn forget(review: &Review) -> io::Result<()> {
    remove_if_present(&review.folder.dir, SHOWN)
}

/// The first of these that the last `diff` didn't have as it is now.
pub(super) fn first_unseen(
    review: &Review,
    changes: &[&Change],
    updates: &[&RefUpdate],
) -> io::Result<Option<String>> {
    let marks: BTreeSet<String> = match review.folder.dir.read(SHOWN) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => serde_json::from_slice(&read?).unwrap_or_default(),
    };
    let file =
        changes.iter().find(|it| mark_of_file(it).is_some_and(|mark| !marks.contains(&mark)));
    let update = updates.iter().find(|it| !marks.contains(&it.new));
    Ok(file.map(|it| review.shown(&it.path)).or(update.map(|it| short(&it.name).to_owned())))
}

/// Ignored files are only counted, so there is nothing to hold them to.
fn mark_of_file(change: &Change) -> Option<String> {
    let version = change.draft.as_ref().map(|it| match change.is_only_folder() {
        true => (0, 0, it.mode),
        false => (it.inode, it.ctime, it.mode),
    });
    change.ignored_under.is_none().then(|| format!("{version:?} {}", escape(&change.path)))
}
