//! Searching contents: ripgrep's searcher over our own walk.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use cap_std::fs::Metadata;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::overrides::{Override, OverrideBuilder};

use super::globs::{bounded, invalid};
use super::text::{Unsearched, add_notice};
use super::{FileError, Files, Progress};
use crate::git;
use crate::root::listed;
use crate::root::{Flow, Kind, Lookup, ReadOnly};

const DEFAULT_RESULTS: usize = 1000;
const MAX_CONTEXT: usize = 100;
const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_REGEX_BYTES: usize = 8 << 20;
/// A file with a longer line is reported as not searched, and with `multiline` a larger file.
const MAX_LINE_BYTES: usize = 16 << 20;
const SHOWN_LINE_BYTES: usize = 500;
/// A file up to this size takes one read, where the searcher's own way takes three.
const WHOLE_FILE_BYTES: u64 = 64 << 10;

#[derive(Debug, Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Query {
    /// Regular expression
    pub(crate) pattern: String,
    /// File or directory; default the root
    #[serde(default)]
    pub(crate) path: PathBuf,
    /// Only these files, e.g. *.rs, or !*.md
    glob: Option<String>,
    /// pattern is plain text
    #[serde(default)]
    literal: bool,
    #[serde(default)]
    ignore_case: bool,
    /// Let \n and \s match line ends
    #[serde(default)]
    multiline: bool,
    /// Lines around each match
    #[serde(default)]
    context: usize,
    #[serde(default)]
    include_ignored: bool,
    /// Default 1000
    max_results: Option<usize>,
}

/// What all threads of a search may still add to the reply.
struct ReplyBudget {
    matches: AtomicUsize,
    bytes: AtomicUsize,
    exceeded: AtomicBool,
}

impl ReplyBudget {
    fn take(&self, from: &AtomicUsize, amount: usize) -> bool {
        let order = Ordering::Relaxed;
        let taken = from.fetch_update(order, order, |left| left.checked_sub(amount)).is_ok();
        self.exceeded.fetch_or(!taken, order);
        taken
    }

    fn is_exceeded(&self) -> bool {
        self.exceeded.load(Ordering::Relaxed)
    }
}

/// One thread's tools and findings.
struct SearchThread<'a> {
    searcher: Searcher,
    matcher: RegexMatcher,
    buffer: Vec<u8>,
    /// The file was asked for by name, so it isn't passed over in silence.
    is_named: bool,
    /// Whether CRLF is searched as LF, so that `\n` in a pattern matches either.
    plain_endings: bool,
    budget: &'a ReplyBudget,
    found: Vec<(PathBuf, String)>,
    unsearched: Unsearched,
}

impl Files {
    pub(crate) fn search_text(
        &self,
        query: &Query,
        progress: &Progress,
    ) -> Result<String, FileError> {
        let (matcher, filter) = (query.matcher()?, query.filter()?);
        let most = query.max_results.filter(|most| *most > 0).unwrap_or(DEFAULT_RESULTS);
        let budget =
            ReplyBudget { matches: most.into(), bytes: self.room.into(), exceeded: false.into() };
        let new_worker = || SearchThread {
            searcher: query.searcher(),
            matcher: matcher.clone(),
            buffer: Vec::new(),
            is_named: false,
            plain_endings: !query.pattern.contains('\r') && !query.pattern.contains(r"\r"),
            budget: &budget,
            found: Vec::new(),
            unsearched: Unsearched::default(),
        };
        let place = self.resolve(&query.path, Lookup::Target, progress)?;
        let workers = if place.existing()?.is_dir() {
            let start = place.open_folder()?;
            let ignored = (!query.include_ignored).then(|| git::ignore::filter(&self.root, &start));
            let walk = self.root.walk(&start).filter(ignored);
            walk.run(new_worker, |worker, entry| {
                match entry {
                    Ok(it)
                        if filter.matched(it.relative(), it.kind == Kind::Folder).is_ignore() =>
                    {
                        return Flow::Prune;
                    }
                    Ok(entry) if entry.kind == Kind::File => {
                        worker.search(self.root.shorten(entry.path), entry.open_file(), progress);
                    }
                    Ok(_) => {}
                    Err(it) => worker.unsearched.add(self.root.shorten(it.path), it.error),
                }
                let stop = budget.is_exceeded() || progress.advance(1).is_err();
                if stop { Flow::Stop } else { Flow::Continue }
            })
        } else {
            let mut worker = SearchThread { is_named: true, ..new_worker() };
            worker.search(self.root.shorten(place.path()), Ok(place.open_file()?), progress);
            vec![worker]
        };
        progress.check()?;

        let (mut found, mut unsearched) = (Vec::new(), Unsearched::default());
        for worker in workers {
            found.extend(worker.found);
            unsearched.merge(worker.unsearched);
        }
        found.sort_unstable();
        let files: Vec<_> = found.into_iter().map(|(_, lines)| lines).collect();
        let mut text = files.join(if query.context > 0 { "--\n" } else { "" });
        text.pop();
        if budget.is_exceeded() {
            let remedy = match budget.matches.into_inner() {
                0 => format!("more than {most} matches. Raise maxResults, or narrow"),
                _ => "more matches than fit in a reply (limits.reply). Narrow".to_owned(),
            };
            add_notice(&mut text, format_args!("Cut: there are {remedy} path, glob or pattern"));
        } else if text.is_empty() {
            text.push_str("No matches found");
        }
        unsearched.report(&mut text);
        Ok(text)
    }
}

impl Query {
    fn matcher(&self) -> Result<RegexMatcher, FileError> {
        if self.pattern.len() > MAX_PATTERN_BYTES {
            return Err(invalid("pattern", format_args!("longer than {MAX_PATTERN_BYTES} bytes")));
        }
        RegexMatcherBuilder::new()
            .fixed_strings(self.literal)
            .case_insensitive(self.ignore_case)
            .multi_line(true)
            .crlf(true)
            .line_terminator((!self.multiline).then_some(b'\n'))
            .size_limit(MAX_REGEX_BYTES)
            .dfa_size_limit(MAX_REGEX_BYTES)
            .build(&self.pattern)
            .map_err(|error| match error.kind() {
                grep_regex::ErrorKind::NotAllowed(_) => {
                    invalid("pattern", "it has a line end, which needs multiline: true")
                }
                _ => invalid("pattern", error),
            })
    }

    fn filter(&self) -> Result<Override, FileError> {
        let mut filter = OverrideBuilder::new(".");
        if let Some(glob) = &self.glob {
            filter.add(bounded(glob)?).map_err(|error| invalid("glob", error))?;
        }
        filter.build().map_err(|error| invalid("glob", error))
    }

    fn searcher(&self) -> Searcher {
        let context = self.context.min(MAX_CONTEXT);
        SearcherBuilder::new()
            .multi_line(self.multiline)
            .before_context(context)
            .after_context(context)
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_LINE_BYTES))
            .build()
    }
}

impl SearchThread<'_> {
    fn search(
        &mut self,
        path: &Path,
        opened: io::Result<(ReadOnly, Metadata)>,
        progress: &Progress,
    ) {
        let Self { searcher, matcher, buffer, budget, plain_endings, .. } = self;
        let mut printer = Printer { path, matcher, budget, lines: String::new(), is_binary: false };
        let searched = opened.and_then(|(file, metadata)| {
            if searcher.multi_line() {
                let text = whole_text(progress.watch(file), *plain_endings)?;
                return searcher.search_slice(&*matcher, text.as_bytes(), &mut printer);
            } else if metadata.len() > WHOLE_FILE_BYTES {
                return searcher.search_reader(&*matcher, progress.watch(file), &mut printer);
            }
            buffer.clear();
            buffer.reserve(metadata.len() as usize);
            file.take(metadata.len()).read_to_end(buffer)?;
            searcher.search_slice(&*matcher, buffer, &mut printer)
        });
        if printer.is_binary && (self.is_named || !printer.lines.is_empty()) {
            self.unsearched.add(path, "it is binary from its first NUL on");
        }
        if !printer.lines.is_empty() {
            self.found.push((path.to_owned(), printer.lines));
        }
        match searched {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                self.unsearched.add(path, error)
            }
            _ => {}
        }
    }
}

/// For a search across lines. Of a binary file, no more than shows it for one.
fn whole_text(mut file: impl Read, plain_endings: bool) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.by_ref().take(WHOLE_FILE_BYTES).read_to_end(&mut bytes)?;
    if !encoding_rs::UTF_8.decode(&bytes).0.contains('\0') {
        file.take(MAX_LINE_BYTES as u64).read_to_end(&mut bytes)?;
    }
    if bytes.len() > MAX_LINE_BYTES {
        return Err(io::Error::other("it is too large for multiline"));
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    Ok(if plain_endings { text.replace("\r\n", "\n") } else { text.into_owned() })
}

/// Prints one file's lines as grep does.
struct Printer<'a> {
    path: &'a Path,
    matcher: &'a RegexMatcher,
    budget: &'a ReplyBudget,
    lines: String,
    is_binary: bool,
}

impl Printer<'_> {
    fn print(&mut self, mark: char, number: Option<u64>, line: &[u8]) -> bool {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        // Of a long line, the part around the match.
        let mut start = 0;
        if line.len() > SHOWN_LINE_BYTES
            && let Ok(Some(found)) = self.matcher.find(line)
        {
            start = found.start().saturating_sub(SHOWN_LINE_BYTES / 4);
        }
        let end = line.len().min(start + SHOWN_LINE_BYTES);
        let dots = |cut| if cut { "[...]" } else { "" };
        let printed = format!(
            "{}{mark}{}{mark}{}{}{}\n",
            listed(self.path),
            number.unwrap_or_default(),
            dots(start > 0),
            String::from_utf8_lossy(&line[start..end]),
            dots(end < line.len()),
        );
        // With room for a `--` line after it.
        let fits = self.budget.take(&self.budget.bytes, printed.len() + 3);
        if fits {
            self.lines.push_str(&printed);
        }
        fits
    }
}

impl Sink for Printer<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        let mut lines = found.lines().zip(found.line_number().unwrap_or_default()..);
        Ok(self.budget.take(&self.budget.matches, 1)
            && lines.all(|(line, number)| self.print(':', Some(number), line)))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        Ok(self.print('-', line.line_number(), line.bytes()))
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.is_binary = true;
        Ok(false)
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.lines.push_str("--\n");
        Ok(true)
    }
}
