//! Finding files by name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use globset::Candidate;

use super::text::{Unsearched, add_line, add_notice};
use super::{FileError, Files, Progress, globs};
use crate::root::listed;
use crate::root::{Flow, Lookup};

#[derive(Default)]
struct Found {
    paths: Vec<PathBuf>,
    /// The number of matches in each ignored folder.
    folded: BTreeMap<PathBuf, u64>,
    unsearched: Unsearched,
}

impl Files {
    /// With `folds`, matches in an ignored folder are counted, unless `path` or `pattern` spells it.
    pub(crate) fn search_names(
        &self,
        path: &Path,
        pattern: &str,
        exclude: &[String],
        folds: bool,
        progress: &Progress,
    ) -> Result<String, FileError> {
        let (wanted, exclude) = (globs::compile(&[pattern])?, globs::compile(exclude)?);
        let top = self.resolve(path, Lookup::Target, progress)?;
        let start = top.open_folder()?;
        let spelled = top.path().join(pattern);
        let bytes_found = AtomicUsize::new(0);
        let new_state = || (Found::default(), self.rules_for_folding(&top, folds));
        let per_thread = self.root.walk(&start).run(new_state, |(found, ignored), entry| {
            let entry = match entry {
                Ok(entry) if progress.advance(1).is_ok() => entry,
                Ok(_) => return Flow::Stop,
                Err(skipped) => {
                    found.unsearched.add(self.root.shorten(skipped.path), skipped.error);
                    return Flow::Continue;
                }
            };
            let candidate = Candidate::new(entry.relative());
            if exclude.is_match_candidate(&candidate) {
                return Flow::Prune;
            }
            if wanted.is_match_candidate(&candidate) {
                let folder =
                    ignored.as_mut().and_then(|it| it.outermost(entry.parent.path(), true));
                if let Some(folder) = folder.filter(|it| !spelled.starts_with(it)) {
                    *found.folded.entry(folder.to_owned()).or_default() += 1;
                    // That many lines don't fit either.
                    return if found.folded.len() > self.room {
                        Flow::Stop
                    } else {
                        Flow::Continue
                    };
                }
                found.paths.push(entry.path.to_owned());
                let bytes = entry.path.as_os_str().len() + 1;
                // Stopping only past the room means that the reply is sure to say "cut".
                if bytes_found.fetch_add(bytes, Ordering::Relaxed) > self.room {
                    return Flow::Stop;
                }
            }
            Flow::Continue
        });
        progress.check()?;

        let mut all = Found::default();
        for (found, _) in per_thread {
            for (folder, count) in found.folded {
                *all.folded.entry(folder).or_default() += count;
            }
            all.paths.extend(found.paths);
            all.unsearched.merge(found.unsearched);
        }
        all.paths.sort_unstable();
        let mut text = String::new();
        let folded = all.folded.iter().map(|(folder, count)| {
            format!("[{count} in the ignored folder {}]", listed(folder)).into()
        });
        let mut lines = all.paths.iter().map(|path| listed(path)).chain(folded);
        if all.paths.is_empty() && all.folded.is_empty() {
            text.push_str("No matches found");
        } else if !lines.all(|line| add_line(&mut text, &[&line], self.room)) {
            let notice = "Cut: there are more matches than fit in a reply (limits.reply). \
                          Narrow path or pattern, or pass excludePatterns";
            add_notice(&mut text, notice);
        }
        all.unsearched.report(&mut text);
        Ok(text)
    }
}
