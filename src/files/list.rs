//! Listing one folder, however large, in the memory of one reply.

use std::cmp::Reverse;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::text::{add_line, add_notice, size};
use super::{FileError, Files, Progress};
use crate::root::{Folder, Kind, Lookup, Readable};
use crate::root::{escape, listed, unescape};

const SHORTEST_LINE: usize = "[DIR] x\n".len();
const BYTES_A_UNIT: u64 = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    #[default]
    Name,
    Size,
}

/// The first `most` items in order, of however many are pushed.
pub(super) struct First<T> {
    items: Vec<T>,
    most: usize,
    pub(super) seen: usize,
}

impl<T: Ord> First<T> {
    pub(super) fn new(most: usize) -> Self {
        Self { items: Vec::new(), most, seen: 0 }
    }

    pub(super) fn push(&mut self, item: T) {
        self.seen += 1;
        self.items.push(item);
        if self.items.len() / 2 > self.most {
            self.items.select_nth_unstable(self.most);
            self.items.truncate(self.most);
        }
    }

    pub(super) fn sorted(mut self) -> Vec<T> {
        self.items.sort_unstable();
        self.items.truncate(self.most);
        self.items
    }
}

impl Files {
    /// The names that sort after `after`.
    pub(crate) fn list(
        &self,
        path: &Path,
        after: Option<&str>,
        progress: &Progress,
    ) -> Result<String, FileError> {
        let place = self.resolve(path, Lookup::Target, progress)?;
        let after = after.map(unescape);
        let mut first = First::new(self.room / SHORTEST_LINE);
        self.each_visible(&place, progress, |_, name, kind| {
            if after.as_deref().is_none_or(|after| *name > *after) {
                first.push((name, kind == Kind::Folder));
            }
        })?;
        let (mut text, total) = (String::new(), first.seen);
        let entries = first.sorted();
        let fits = |(name, is_folder): &&(OsString, bool)| {
            add_line(&mut text, &[tag(*is_folder), &listed(name)], self.room)
        };
        let count = entries.iter().take_while(fits).count();
        if count < total {
            let last = entries[..count].last().map(|(name, _)| name.as_os_str());
            add_notice(&mut text, cut(total - count, last));
        }
        Ok(text)
    }

    /// As [`Self::list`], with sizes, and with totals that cover the whole folder.
    pub(crate) fn list_with_sizes(
        &self,
        path: &Path,
        order: Order,
        after: Option<&str>,
        progress: &Progress,
    ) -> Result<String, FileError> {
        let place = self.resolve(path, Lookup::Target, progress)?;
        let rank = |name: &OsStr, bytes: u64| match order {
            Order::Name => (Reverse(0), name.to_string_lossy().to_lowercase(), name.to_owned()),
            Order::Size => (Reverse(bytes), String::new(), name.to_owned()),
        };
        let after = after.map(unescape).map(|name| {
            let bytes = self.size_of(&place.path().join(&name));
            rank(&name, bytes)
        });
        let mut first = First::new(self.room / SHORTEST_LINE);
        let (mut files, mut folders, mut combined) = (0_u64, 0_u64, 0_u64);
        self.each_visible(&place, progress, |folder, name, kind| {
            let bytes = match kind {
                Kind::Symlink => self.size_of(&folder.path().join(&name)),
                _ => folder.metadata(&name).map_or(0, |metadata| metadata.len()),
            };
            if kind == Kind::Folder {
                folders += 1;
            } else {
                files += 1;
                combined = combined.saturating_add(bytes);
            }
            let rank = rank(&name, bytes);
            if after.as_ref().is_none_or(|after| rank > *after) {
                first.push((rank, (kind != Kind::Folder).then_some(bytes)));
            }
        })?;

        let (mut text, total) = (String::new(), first.seen);
        let (mut count, mut last) = (0, None);
        for ((_, _, name), bytes) in first.sorted() {
            let column = bytes.map(|bytes| format!("{:>10}", size(bytes))).unwrap_or_default();
            let line = format!("{}{:<30} {column}", tag(bytes.is_none()), listed(&name));
            if !add_line(&mut text, &[&line], self.room) {
                break;
            }
            (count, last) = (count + 1, Some(name));
        }
        let gap = if text.is_empty() { "\n" } else { "\n\n" };
        let combined = size(combined);
        text +=
            &format!("{gap}Total: {files} files, {folders} directories\nCombined size: {combined}");
        if count < total {
            add_notice(&mut text, cut(total - count, last.as_deref()));
        }
        Ok(text)
    }

    pub(super) fn each_visible(
        &self,
        place: &Readable,
        progress: &Progress,
        mut each: impl FnMut(&Folder, OsString, Kind),
    ) -> Result<(), FileError> {
        let folder = place.open_folder()?;
        // Its size shows a long listing for what it is, before any of the work is done.
        progress.advance(place.existing()?.len() / BYTES_A_UNIT)?;
        let mut path = PathBuf::new();
        for entry in folder.entries().map_err(|error| place.error(error))? {
            let (name, kind) = entry.map_err(|error| place.error(error))?;
            progress.advance(1)?;
            path.clear();
            path.extend([folder.path(), name.as_ref()]);
            if self.root.hiding(&path, kind.matches_as_folder()).is_none() {
                each(&folder, name, kind);
            }
        }
        Ok(())
    }

    /// A link that leads out, or to something hidden, has no size, just like one that dangles.
    fn size_of(&self, path: &Path) -> u64 {
        let place = self.root.resolve(path, Lookup::Exact).ok();
        place.and_then(|place| Some(place.metadata()?.len())).unwrap_or(0)
    }
}

fn tag(is_folder: bool) -> &'static str {
    if is_folder { "[DIR] " } else { "[FILE] " }
}

fn cut(left: usize, last: Option<&OsStr>) -> String {
    let last = serde_json::Value::from(escape(last.unwrap_or_default()));
    format!(
        "Cut: {left} more entries don't fit in a reply (limits.reply). Go on with after: {last}"
    )
}
