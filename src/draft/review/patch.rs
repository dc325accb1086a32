//! The patch from the real folder to the draft, and on to what only its commits hold.

use std::io;
use std::time::{Duration, Instant};

use super::change::Change;
use super::entry::{Entry, Found};
use super::select::Options;
use super::survey::{Review, Survey};
use crate::checkpoint::patch::{MAX_COMPARED_BYTES, of_file};
use crate::git::refs::short;
use crate::root::{Kind, listed};

const MAX_BYTES: usize = 16 << 20;
/// For all files together. Past it, a patch settles for longer hunks.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// They are git's arguments.
const MAX_COMMITTED_PATHS: usize = 200;

pub(super) struct Patch<'a> {
    pub(super) text: String,
    pub(super) is_cut: bool,
    /// The files whose new contents it doesn't have. One NUL is enough to hide a script's.
    pub(super) unshown: Vec<&'a Change>,
}

pub(super) fn of<'a>(review: &Review, survey: &'a Survey, options: &Options) -> Patch<'a> {
    let (mut text, mut is_cut, deadline) = (String::new(), false, Instant::now() + TIME_LIMIT);
    let mut unshown = Vec::new();
    for change in survey.files.changes.iter().filter(|it| options.shows(it)) {
        if text.len() > MAX_BYTES {
            text += "[Cut: name the paths that you want to see]\n";
            return Patch { text, is_cut: true, unshown };
        }
        let lines = of_contents(review, change, deadline).unwrap_or_else(|error| {
            format!("[{} can't be shown: {error}]\n", review.shown(&change.path))
        });
        let has_contents = change.draft.as_ref().is_some_and(|it| it.kind() != Kind::Folder);
        unshown.extend(
            (has_contents && !lines.is_empty() && !lines.starts_with("--- ")).then_some(change),
        );
        text.extend(of_mode(review, change).into_iter().chain([lines]));
    }
    for (crossing, update) in survey.updates().filter(|(_, it)| !it.only_committed.1.is_empty()) {
        let (start, all) = &update.only_committed;
        let paths: Vec<_> = all.iter().take(MAX_COMMITTED_PATHS).map(AsRef::as_ref).collect();
        let branch =
            format!("{}{}", review.prefix(crossing.transfer.repository()), short(&update.name));
        text += &format!("[In the commits for {branch}, and not so in the draft's files]\n");
        let rest = match crossing.transfer.patch(start.as_deref(), &update.new, &paths) {
            Ok(patch) if text.len() + patch.len() <= MAX_BYTES => {
                text += &String::from_utf8_lossy(&patch);
                &all[paths.len()..]
            }
            _ => &all[..],
        };
        is_cut |= !rest.is_empty();
        text.extend(rest.iter().map(|path| format!("[Not shown: {}]\n", review.shown(path))));
    }
    Patch { text, is_cut, unshown }
}

fn of_mode(review: &Review, change: &Change) -> Option<String> {
    let (real, draft) = change.real.as_ref().zip(change.draft.as_ref())?;
    let (old, new) = (real.permissions(), draft.permissions());
    (real.kind() == draft.kind() && old != new)
        .then(|| format!("{}: mode {old:04o} became {new:04o}\n", review.shown(&change.path)))
}

fn of_contents(review: &Review, change: &Change, deadline: Instant) -> io::Result<String> {
    let name = review.shown(&change.path);
    let [real, draft] =
        [&change.real, &change.draft].map(|it| it.as_ref().filter(|it| it.kind() != Kind::Folder));
    let label = |side, entry: Option<&Entry>| {
        entry.map_or("/dev/null".into(), |_| format!("{side}/{}", name.trim_start_matches('/')))
    };
    let labels = [label('a', real), label('b', draft)];
    if [real, draft].into_iter().flatten().any(|it| it.size > MAX_COMPARED_BYTES) {
        let [old, new] = labels;
        return Ok(format!("Files {old} and {new} differ, and are too large to compare\n"));
    }
    let old = real.map(|it| review.layers.in_real(&change.path, it, contents)).transpose()?;
    let new = draft.map(|it| review.layers.in_draft(&change.path, it, contents)).transpose()?;
    if old == new {
        return Ok(String::new());
    }
    Ok(of_file(
        [&labels[0], &labels[1]],
        &old.unwrap_or_default(),
        &new.unwrap_or_default(),
        deadline,
    ))
}

fn contents(found: &mut Found) -> io::Result<Vec<u8>> {
    match found.entry.kind() {
        Kind::Symlink => Ok(format!("symlink to {}\n", listed(&found.target()?)).into()),
        _ => found.bytes(),
    }
}
