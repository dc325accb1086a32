//! Finding files by name.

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
    unsearched: Unsearched,
}

impl Files {
    pub(crate) fn search_names(
        &self,
        path: &Path,
        pattern: &str,
        exclude: &[String],
        progress: &Progress,
    ) -> Result<String, FileError> {
        let (wanted, exclude) = (globs::compile(&[pattern])?, globs::compile(exclude)?);
        let start = self.root.resolve(path, Lookup::Target)?.open_folder()?;
        let bytes_found = AtomicUsize::new(0);
        let per_thread = self.root.walk(&start).run(Found::default, |found, entry| {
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
        for found in per_thread {
            all.paths.extend(found.paths);
            all.unsearched.merge(found.unsearched);
        }
        all.paths.sort_unstable();
        let mut text = String::new();
        if all.paths.is_empty() {
            text.push_str("No matches found");
        } else if !all.paths.iter().all(|path| add_line(&mut text, &[&listed(path)], self.room)) {
            let notice = "Cut: there are more matches than fit in a reply (limits.reply). \
                          Narrow path or pattern, or pass excludePatterns";
            add_notice(&mut text, notice);
        }
        all.unsearched.report(&mut text);
        Ok(text)
    }
}
