//! Many added, changed and removed paths in few lines, for a person to read.

use std::collections::BTreeMap;

use super::text::shown;

const LETTERS: [char; 3] = ['A', 'M', 'D'];
const WORDS: [&str; 3] = ["added", "changed", "removed"];

/// Paths that share a line, each with the number of its list.
struct Group<'a> {
    /// A folder, with its slash, or the whole of a single path.
    prefix: &'a str,
    paths: Vec<(&'a str, usize)>,
}

/// Such as `2 added, 1 removed`.
pub(crate) fn tally(counts: [u64; 3]) -> String {
    let parts = counts.into_iter().zip(WORDS).filter(|(count, _)| *count > 0);
    parts.map(|(count, word)| format!("{count} {word}")).collect::<Vec<_>>().join(", ")
}

/// At most `most` lines for the added, changed and removed paths, with no control character in them.
///
/// Each path has its own, as in `M src/main.rs`, if there is room. Otherwise the fullest folders get
/// one line each, as in `A docs/ (120 added)`, so that a flood of files doesn't bury the others.
pub(crate) fn grouped<'a>(lists: [&'a [String]; 3], most: usize) -> Vec<String> {
    let paths = lists.iter().enumerate();
    let paths = paths.flat_map(|(list, paths)| paths.iter().map(move |it| (it.as_str(), list)));
    let by_size = |group: Group<'a>| ((group.paths.len(), group.prefix, group.paths[0].1), group);
    let top = Group { prefix: "", paths: paths.collect() };
    let mut pending: BTreeMap<_, _> = top.split().into_iter().map(by_size).collect();
    let mut settled = Vec::new();
    while let Some((_, smallest)) = pending.pop_first() {
        let parts = if smallest.paths.len() > 1 { smallest.split() } else { Vec::new() };
        let has_room = parts.len() == 1 || settled.len() + pending.len() + parts.len() <= most;
        // Only a path that a list has twice makes a part that is the whole again.
        if has_room && parts.iter().any(|part| part.prefix != smallest.prefix) {
            pending.extend(parts.into_iter().map(by_size));
        } else {
            settled.push(smallest);
        }
    }
    // Where not even the top folder fits, what was there before matters most.
    settled.sort_by_key(|group| (group.paths.iter().all(|(_, list)| *list == 0), group.prefix));
    let rest = settled.split_off(if settled.len() > most {
        most.saturating_sub(1)
    } else {
        settled.len()
    });
    settled.sort_by_key(|group| group.prefix);
    let mut lines: Vec<_> = settled.iter().map(Group::line).collect();
    if !rest.is_empty() {
        let rest = Group { prefix: "", paths: rest.into_iter().flat_map(|it| it.paths).collect() };
        lines.push(format!("and more: {}", tally(rest.counts())));
    }
    lines
}

impl<'a> Group<'a> {
    /// A group for each name in this folder.
    fn split(&self) -> Vec<Self> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for &(path, list) in &self.paths {
            let rest = &path[self.prefix.len()..];
            let end = rest.find('/').map(|slash| self.prefix.len() + slash + 1);
            // A path that ends here stays by itself, even where another list has it too.
            let key = end.map_or((path, Some(list)), |end| (&path[..end], None));
            parts.entry(key).or_default().push((path, list));
        }
        parts.into_iter().map(|((prefix, _), paths)| Self { prefix, paths }).collect()
    }

    fn counts(&self) -> [u64; 3] {
        [0, 1, 2].map(|wanted| self.paths.iter().filter(|(_, list)| *list == wanted).count() as u64)
    }

    fn line(&self) -> String {
        match self.paths[..] {
            [(path, list)] => format!("{} {}", LETTERS[list], shown(path)),
            [(_, first), ..] if self.paths.iter().all(|(_, list)| *list == first) => {
                format!("{} {} ({})", LETTERS[first], shown(self.prefix), tally(self.counts()))
            }
            _ => format!("M {} ({})", shown(self.prefix), tally(self.counts())),
        }
    }
}
