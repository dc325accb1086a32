//! What `draft list`, `diff` and `apply` say, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::MetadataExt;
use serde_json::{Map, Value, json};

use super::change::{Change, Verb};
use super::commits::{Crossing, RefUpdate};
use super::entry::{Entry, split};
use super::error::ReviewError;
use super::layers::MAX_DEPTH;
use super::patch::{self, Patch};
use super::select::{OnConflict, Options};
use super::shown;
use super::survey::{Review, Survey};
use crate::checkpoint::Number;
use crate::files::summary::tally;
use crate::files::{self, size};
use crate::git::refs::{TAGS, short};
use crate::policy::RuleKind;
use crate::root::{Folder, Kind, PathError, escape, listed};

/// Of one ref's commits.
const MAX_COMMITS: usize = 200;
const VERBS: [(Verb, &str, char); 3] =
    [(Verb::Added, "added", 'A'), (Verb::Changed, "changed", 'M'), (Verb::Removed, "removed", 'D')];

/// The text has an agent's words in it. Only the names are escaped.
#[derive(Default)]
pub(crate) struct Report {
    pub(crate) text: String,
    pub(crate) data: Map<String, Value>,
    /// Why the command fails.
    pub(crate) refusal: Option<String>,
}

/// What an `apply` has done.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) checkpoint: Option<Number>,
    /// The command that restores it.
    pub(super) undo: Option<String>,
    pub(super) written: BTreeSet<PathBuf>,
    pub(super) notes: Vec<String>,
}

/// A draft's row in a list: the counts of files, and the space that all of it takes.
pub(crate) fn overview(review: &Review) -> Result<Map<String, Value>, ReviewError> {
    let changes = review.compare(&Options::default())?.changes;
    let (shown, ignored): (Vec<_>, Vec<_>) =
        changes.iter().filter(|it| it.is_listed()).partition(|it| Options::default().shows(it));
    let count = |verb| shown.iter().filter(|it| it.verb() == verb).count();
    let mut row: Map<_, _> =
        VERBS.iter().map(|(verb, key, _)| ((*key).into(), count(*verb).into())).collect();
    row.insert("ignored".into(), ignored.len().into());
    row.insert("conflicts".into(), shown.iter().filter(|it| it.conflict.is_some()).count().into());
    let folder = &review.draft.folder;
    let dir = folder.dir.try_clone().map_err(|it| review.unusable(it))?;
    row.insert("size".into(), disk_use(&Folder::new(dir, folder.path.clone()), 0).into());
    Ok(row)
}

pub(crate) fn diff(review: &Review, mut options: Options) -> Result<Report, ReviewError> {
    // What is protected is pointed out, and shown like all else.
    options.protected = true;
    let was_running = review.draft.is_in_use();
    let survey = review.survey(&mut options)?;
    let changes: Vec<_> = survey.files.changes.iter().filter(|it| options.shows(it)).collect();

    let mut out = Builder { review, survey: &survey, options: &options, report: Report::default() };
    let running = if was_running { " (running)" } else { "" };
    out.files(&format!("Draft {}{running}", review.draft.name()), &changes);
    out.refs(|_| true);
    out.conflicts("Conflicts, which stop `apply`");
    out.protected("Protected, and applied only with --protected");
    out.second_look(&changes);
    let Patch { text: patch, is_cut, unshown } = patch::of(review, &survey, &options);
    let unshown = unshown.iter().map(|it| (out.name_of(it), String::new())).collect();
    out.section("unshown", "Binary or large, and so not in the patch", unshown);
    out.rest(
        &survey
            .refusals
            .iter()
            .map(|it| format!("the commits can't cross: {it}"))
            .collect::<Vec<_>>(),
    );
    let mut report = out.report;
    if !patch.is_empty() {
        report.text += &format!("\n{patch}");
    }
    report.data.extend([("diff".into(), patch.into()), ("truncated".into(), is_cut.into())]);
    report.data.insert("running".into(), was_running.into());
    shown::note(review, &survey, &options, was_running).map_err(|it| review.unusable(it))?;
    Ok(report)
}

pub(super) fn refused(review: &Review, survey: &Survey, options: &Options) -> Report {
    let mut out = Builder { review, survey, options, report: Report::default() };
    out.files("", &[]);
    out.report.text.clear();
    out.conflicts("Conflicts");
    out.report.text.remove(0);
    out.report.data.insert("applied".into(), false.into());
    let (name, conflicts) = (review.draft.name(), survey.conflicts(options));
    let first = conflicts.first().map(|it| review.shown(it.0)).unwrap_or_default();
    let others = if conflicts.len() > 1 {
        format!(" and {} more", conflicts.len() - 1)
    } else {
        String::new()
    };
    out.report.refusal = Some(format!(
        "nothing was applied, because of a conflict in {first}{others}. \
         `playground draft diff {name} PATH` compares the two sides. Then add one of:\n  \
         --skip-conflicts   apply the rest, and keep your side; the draft keeps its own\n  \
         --overwrite        take the draft's side; yours goes into the checkpoint"
    ));
    out.report
}

pub(super) fn applied(
    review: &Review,
    survey: &Survey,
    options: &Options,
    outcome: &Outcome,
) -> Report {
    let changes = &survey.files.changes;
    let written: Vec<_> = changes.iter().filter(|it| outcome.written.contains(&it.path)).collect();
    let mut out = Builder { review, survey, options, report: Report::default() };
    out.files(&format!("Applied the draft {}", review.draft.name()), &written);
    out.refs(|update| options.permits_ref(update));
    out.conflicts(match options.on_conflict {
        OnConflict::Overwrite => "Conflicts; your side is in the checkpoint",
        _ => "Conflicts, left as they are on both sides",
    });
    out.protected(if options.protected {
        "Protected"
    } else {
        "Protected, and left in the draft; add --protected"
    });

    let mut notes = outcome.notes.clone();
    let on_branch = changes.iter().filter(|it| it.branch.is_some() && it.is_listed());
    if let Some(branch) = on_branch.clone().find_map(|it| it.branch.as_ref()) {
        notes.push(format!(
            "{} file(s) crossed only as commits; run: git merge {branch}",
            on_branch.count()
        ));
    }
    let held = survey.updates().filter(|(_, it)| !options.permits_ref(it));
    notes.extend(held.map(|(_, it)| {
        format!("the commits for {} touch protected paths, and stay in the draft", short(&it.name))
    }));
    out.rest(&notes);

    let mut report = out.report;
    report.data.insert("applied".into(), true.into());
    report.data.insert("checkpoint".into(), outcome.checkpoint.map(|it| it.to_string()).into());
    report.data.insert("undo".into(), outcome.undo.clone().into());
    report.text.extend(outcome.undo.iter().map(|undo| format!("\nTo undo this: {undo}\n")));
    report
}

struct Builder<'a> {
    review: &'a Review<'a>,
    survey: &'a Survey,
    options: &'a Options,
    report: Report,
}

impl<'a> Builder<'a> {
    /// Those that the given paths name, whether or not the flags let them cross.
    fn named_changes(&self) -> impl Iterator<Item = &'a Change> + use<'a> {
        let options = self.options;
        self.survey.files.changes.iter().filter(|it| it.is_listed() && options.names(&it.path))
    }

    fn files(&mut self, title: &str, changes: &[&Change]) {
        let changes: Vec<_> = changes.iter().filter(|it| it.is_listed()).collect();
        self.report.data.insert("draft".into(), self.review.draft.name().as_str().into());
        let counts = VERBS.map(|(verb, key, _)| {
            let names: Vec<_> =
                changes.iter().filter(|it| it.verb() == verb).map(|it| self.name_of(it)).collect();
            self.report.data.insert(key.into(), json!(names));
            names.len() as u64
        });
        let counts = if changes.is_empty() { "no file changes".into() } else { tally(counts) };
        self.report.text += &format!("{title}: {counts}.\n");
        for change in changes {
            let letter = VERBS.iter().find(|it| it.0 == change.verb()).map_or('M', |it| it.2);
            let only = change
                .branch
                .as_ref()
                .map(|it| format!("  (crosses only on {it})"))
                .unwrap_or_default();
            self.report.text +=
                &format!("{letter} {}{only}\n", files::shown(&self.name_of(change)));
        }
    }

    fn refs(&mut self, is_wanted: impl Fn(&RefUpdate) -> bool) {
        let mut all = Vec::new();
        for (Crossing { transfer, .. }, update) in
            self.survey.updates().filter(|it| is_wanted(it.1))
        {
            let RefUpdate { name, old, new, commits, diverted, .. } = update;
            let how = match old {
                Some(old) => format!("a fast-forward from {old:.10}"),
                None if name.starts_with(TAGS) => "a new tag".into(),
                None => "a new branch".into(),
            };
            let why = diverted.as_ref().map(|it| format!(", {it}")).unwrap_or_default();
            let prefix = self.review.prefix(transfer.repository());
            self.report.text += &format!("\n{prefix}{} at {new:.10}: {how}{why}\n", short(name));
            let first = commits.iter().take(MAX_COMMITS);
            self.report
                .text
                .extend(first.clone().map(|(id, subject)| format!("  {id:.10} {subject:.200}\n")));
            if commits.len() > MAX_COMMITS {
                self.report.text +=
                    &format!("  and {} more commits\n", commits.len() - MAX_COMMITS);
            }
            let first: Vec<_> =
                first.map(|(id, subject)| json!({"id": id, "subject": subject})).collect();
            all.push(json!({
                "repository": escape(&transfer.repository().work_tree), "ref": name, "from": old, "to": new,
                "commits": first, "commit_count": commits.len(), "diverted": diverted,
            }));
        }
        self.report.data.insert("refs".into(), all.into());
    }

    fn conflicts(&mut self, title: &str) {
        let conflicts = self.survey.conflicts(self.options).into_iter();
        self.section(
            "conflicts",
            title,
            conflicts.map(|(path, why)| (self.name(path), why.into())).collect(),
        );
    }

    fn protected(&mut self, title: &str) {
        let mut all = BTreeMap::new();
        for (_, update) in self.survey.updates() {
            let why = format!("in the commits for {}", short(&update.name));
            all.extend(update.protected.iter().map(|path| (self.name(path), why.clone())));
        }
        for change in self.named_changes().filter(|it| it.has_rule(RuleKind::Protect)) {
            let also = if change.ignored_under.is_some() { ", and ignored" } else { "" };
            all.extend(
                change.rule.as_ref().map(|rule| (self.name_of(change), format!("{rule}{also}"))),
            );
        }
        self.section("protected", title, all.into_iter().collect());
    }

    fn second_look(&mut self, changes: &[&Change]) {
        let runs = |entry: &Option<Entry>| entry.as_ref().is_some_and(Entry::is_executable);
        let programs = changes.iter().filter(|it| runs(&it.draft) && !runs(&it.real));
        self.section(
            "executables",
            "New executables",
            programs.map(|it| (self.name_of(it), String::new())).collect(),
        );

        let leading_out = changes.iter().filter_map(|change| {
            let link = change.draft.as_ref().filter(|it| it.kind() == Kind::Symlink)?;
            let target = self.review.layers.in_draft(&change.path, link, |it| it.target()).ok()?;
            self.leads_out(&change.path, &target)
                .then(|| (self.name_of(change), format!("to {}", listed(&target))))
        });
        self.section(
            "symlinks_out",
            "Symlinks that lead out of the roots, or may",
            leading_out.collect(),
        );
    }

    /// A `..` after a name counts, as that name may be a link of the draft's.
    fn leads_out(&self, link: &Path, target: &Path) -> bool {
        let (mut path, mut has_name) = (split(link).0.to_owned(), false);
        for part in target.components() {
            match part {
                Component::ParentDir if has_name => return true,
                Component::ParentDir => _ = path.pop(),
                part => {
                    has_name |= matches!(part, Component::Normal(_));
                    path.push(part);
                }
            }
        }
        let found = self.review.root.validate_path(&*escape(&path), "");
        matches!(found, Err(PathError::OutsidePlayground { .. } | PathError::Hidden { .. }))
    }

    /// The ignored files, what never crosses, and the notes.
    fn rest(&mut self, notes: &[String]) {
        let mut folded = BTreeMap::<String, ([u64; 3], u64)>::new();
        for change in self.named_changes().filter(|it| !self.options.shows(it)) {
            let top = change.ignored_under.as_ref().unwrap_or(&change.path);
            let name =
                if *top == change.path { self.name_of(change) } else { self.name(top) + "/" };
            let (counts, bytes) = folded.entry(name).or_default();
            counts[change.verb() as usize] += 1;
            *bytes = bytes.saturating_add(change.draft.as_ref().map_or(0, |it| it.size));
        }
        let lines = folded.iter().map(|(name, (counts, bytes))| {
            (name.clone(), format!("{}; {}", tally(*counts), size(*bytes)))
        });
        self.section("ignored", "Ignored by git, and applied only with --ignored", lines.collect());
        let rows = folded.iter().map(|(path, ([added, changed, removed], bytes))| {
            json!({"path": path, "added": added, "changed": changed, "removed": removed, "bytes": bytes})
        });
        self.report.data.insert("ignored".into(), rows.collect());

        let skipped = self.survey.files.skipped.iter().filter(|(path, _)| self.options.names(path));
        let skipped: Vec<_> = skipped.map(|(path, why)| (self.name(path), why.clone())).collect();
        let rows: Value =
            skipped.iter().map(|(path, reason)| json!({"path": path, "reason": reason})).collect();
        self.section("skipped", "Never applied", skipped);
        self.report.data.insert("skipped".into(), rows);

        let notes: Vec<_> = notes.iter().chain(&self.survey.notes).collect();
        self.report.text += if notes.is_empty() { "" } else { "\n" };
        self.report.text.extend(notes.iter().map(|note| format!("Note: {note}.\n")));
        self.report.data.insert("notes".into(), json!(notes));
    }

    /// The names go under `key`, and each with its remark under `title`.
    fn section(&mut self, key: &str, title: &str, rows: Vec<(String, String)>) {
        self.report.data.insert(key.into(), rows.iter().map(|(name, _)| name.as_str()).collect());
        if !rows.is_empty() {
            self.report.text += &format!("\n{title}:\n");
        }
        for (name, remark) in &rows {
            let remark = if remark.is_empty() {
                String::new()
            } else {
                format!("  ({})", files::shown(remark))
            };
            self.report.text += &format!("  {}{remark}\n", files::shown(name));
        }
    }

    fn name(&self, path: &Path) -> String {
        escape(self.review.root.shorten(path)).into_owned()
    }

    fn name_of(&self, change: &Change) -> String {
        self.name(&change.path) + if change.is_only_folder() { "/" } else { "" }
    }
}

/// What can't be read isn't counted.
fn disk_use(folder: &Folder, depth: usize) -> u64 {
    let entries = folder.entries().into_iter().flatten().flatten();
    let sizes = entries.map(|(name, kind)| {
        let own = folder.metadata(&name).map_or(0, |it| it.blocks().saturating_mul(512));
        let inner =
            (kind == Kind::Folder && depth < MAX_DEPTH).then(|| folder.open_folder(&name).ok());
        own.saturating_add(inner.flatten().map_or(0, |it| disk_use(&it, depth + 1)))
    });
    sizes.fold(0, u64::saturating_add)
}
