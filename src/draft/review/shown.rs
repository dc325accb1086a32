//! A running draft can change between `diff` and `apply`. So `diff` notes what it has shown, and
//! `apply` refuses anything else. The note lasts until all of that is applied, or the next start.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::change::Change;
use super::commits::{Crossing, RefUpdate};
use super::journal::{SHOWN, remove_if_present};
use super::select::Options;
use super::survey::{Review, Survey};
use crate::git::refs::short;
use crate::root::escape;

/// `was_running` is from before the survey: only a new start could change the draft otherwise.
pub(super) fn note(
    review: &Review,
    survey: &Survey,
    options: &Options,
    was_running: bool,
) -> io::Result<()> {
    // A diff of some paths adds to the last whole one.
    let earlier = if options.paths.is_empty() { None } else { read(review)? };
    if !was_running && earlier.is_none() {
        return forget(review);
    }
    let is_above = |it: &Change| {
        it.is_only_folder() && options.paths.iter().any(|named| named.starts_with(&it.path))
    };
    let shown = survey.files.changes.iter().filter(|it| options.names(&it.path) || is_above(it));
    let mut marks = earlier.unwrap_or_default();
    if options.ignored {
        let all = options.paths.is_empty().then_some(Path::new("/"));
        marks.extend(options.paths.iter().map(|it| it.as_path()).chain(all).map(mark_of_ignored));
    }
    let shown = shown.filter(|it| options.ignored || Options::default().shows(it));
    marks.extend(shown.map(mark_of_file).chain(survey.updates().map(mark_of_ref)));
    review.folder.dir.write(SHOWN, serde_json::to_vec(&marks)?)
}

/// After an `apply`. What it has held back may cross with the next, which must be held to the note too.
pub(super) fn forget_if_applied(
    review: &Review,
    survey: &Survey,
    options: &Options,
    chosen: &[bool],
) -> io::Result<()> {
    let Some(marks) = read(review)? else { return Ok(()) };
    let is_held = |(change, is_chosen): (&Change, &bool)| {
        !is_chosen && change.is_listed() && change.branch.is_none() && needs_mark(change, &marks)
    };
    let is_whole = options.paths.is_empty()
        && survey.updates().all(|(_, update)| options.permits_ref(update))
        && !survey.files.changes.iter().zip(chosen).any(is_held);
    if is_whole { forget(review) } else { Ok(()) }
}

/// The first of these that no `diff` has shown as it is now.
pub(super) fn first_unseen(
    review: &Review,
    changes: &[&Change],
    updates: &[(&Crossing, &RefUpdate)],
) -> io::Result<Option<String>> {
    let Some(marks) = read(review)? else { return Ok(None) };
    let file =
        changes.iter().find(|it| needs_mark(it, &marks) && !marks.contains(&mark_of_file(it)));
    let update = updates.iter().find(|it| !marks.contains(&mark_of_ref(**it)));
    Ok(file.map(|it| review.shown(&it.path)).or(update.map(|it| short(&it.1.name).to_owned())))
}

fn read(review: &Review) -> io::Result<Option<BTreeSet<String>>> {
    match review.folder.dir.read(SHOWN) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => Ok(Some(serde_json::from_slice(&read?).unwrap_or_default())),
    }
}

fn forget(review: &Review) -> io::Result<()> {
    remove_if_present(&review.folder.dir, SHOWN)
}

/// Where ignored files were only counted, there is nothing to hold them to.
fn needs_mark(change: &Change, marks: &BTreeSet<String>) -> bool {
    Options::default().shows(change)
        || change.path.ancestors().any(|it| marks.contains(&mark_of_ignored(it)))
}

/// Says that the ignored files at and below `path` were shown.
fn mark_of_ignored(path: &Path) -> String {
    format!("ignored {}", escape(path))
}

fn mark_of_file(change: &Change) -> String {
    let version = change.draft.as_ref().map(|it| match &it.digest {
        _ if change.is_only_folder() => format!("{:o}", it.mode),
        Some(digest) => format!("{:o} {} {digest}", it.mode, it.size),
        None => format!("{:o} {} {}", it.mode, it.inode, it.ctime),
    });
    format!("{} {}", version.unwrap_or_default(), escape(&change.path))
}

/// By the draft's name for it: `--skip-conflicts` can send the same commits to another branch.
fn mark_of_ref((crossing, update): (&Crossing, &RefUpdate)) -> String {
    let repository = escape(crossing.transfer.repository().common.path());
    format!("{} {} {repository}", update.new, update.source)
}
