//! A folder's tree as JSON. It is read level by level, so that a cut one keeps its top.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::list::First;
use super::{FileError, Files, Progress, globs};
use crate::git::ignore::IgnoreRules;
use crate::root::{Flow, Kind, Lookup, Readable, escape};

/// JSON parsers commonly stop at 128 levels, and a folder takes two.
const MAX_LEVELS: usize = 60;
const SMALLEST_NODE: usize = 40;
const NOTICE: &str = "Cut: entries are missing here or in the folders marked truncated, which \
                      are too large, too deep or unreadable. Ask for one of those, pass \
                      excludePatterns, or use list_directory";

struct TreeNode {
    name: Value,
    /// The indices of a folder's children.
    children: Option<std::ops::Range<usize>>,
    complete: bool,
    /// How many files lie in a folder that is folded.
    ignored_files: Option<u64>,
}

impl Files {
    /// With `folds`, an ignored folder below `path` is a count, and each entry takes one line.
    pub(crate) fn tree(
        &self,
        path: &Path,
        exclude: &[String],
        folds: bool,
        progress: &Progress,
    ) -> Result<String, FileError> {
        // A plain name is excluded at any depth.
        let anywhere = |it: &String| if it.contains('*') { it.clone() } else { format!("**/{it}") };
        let exclude = globs::compile(&exclude.iter().map(anywhere).collect::<Vec<_>>())?;
        let top = self.resolve(path, Lookup::Target, progress)?;
        let mut ignored = self.rules_for_folding(&top, folds);
        let mut nodes = vec![TreeNode::new(Value::Null, true)];
        let mut unread = VecDeque::from([(0, PathBuf::new(), 0)]);
        let mut room = self.room;
        while let Some((index, relative, level)) = unread.pop_front() {
            let mut first = First::new(room / SMALLEST_NODE);
            let keep = |_: &_, name: std::ffi::OsString, kind| {
                if !exclude.is_match(relative.join(&name)) {
                    first.push((name, kind == Kind::Folder));
                }
            };
            if index == 0 {
                self.each_visible(&top, progress, keep)?;
            } else {
                let path = top.path().join(&relative);
                let place = self.resolve(Path::new(&*escape(&path)), Lookup::Entry, progress);
                if let (Some(rules), Ok(place)) = (&mut ignored, &place)
                    && rules.outermost(&path, true).is_some()
                {
                    nodes[index].ignored_files = Some(self.count_files(place, progress)?);
                    nodes[index].complete = true;
                    continue;
                }
                if !place.is_ok_and(|place| self.each_visible(&place, progress, keep).is_ok()) {
                    progress.check()?;
                    continue;
                }
            }
            let (start, total) = (nodes.len(), first.seen);
            for (name, is_folder) in first.sorted() {
                let shown = Value::from(escape(&name));
                let size = if folds { line_size } else { printed_size };
                let Some(left) = room.checked_sub(size(&shown, is_folder, level)) else {
                    break;
                };
                room = left;
                if is_folder && level < MAX_LEVELS {
                    unread.push_back((nodes.len(), relative.join(name), level + 1));
                }
                nodes.push(TreeNode::new(shown, is_folder));
            }
            let end = nodes.len();
            nodes[index].children = Some(start..end);
            nodes[index].complete = end - start == total;
            if !nodes[index].complete {
                break;
            }
        }
        let mut entries = children(&nodes, &nodes[0]);
        if nodes.iter().any(|node| !node.complete) {
            entries.push(json!({ "name": NOTICE, "type": "notice" }));
        }
        Ok(if folds { one_a_line(entries, 0) } else { format!("{:#}", Value::Array(entries)) })
    }

    /// Nothing is folded for a caller who has asked for an ignored folder, or for one inside it.
    pub(super) fn rules_for_folding(&self, top: &Readable, folds: bool) -> Option<IgnoreRules<'_>> {
        let mut rules = folds.then(|| IgnoreRules::present(&self.root))?;
        rules.outermost(top.path(), true).is_none().then_some(rules)
    }

    fn count_files(&self, place: &Readable, progress: &Progress) -> Result<u64, FileError> {
        let Ok(folder) = place.open_folder() else { return Ok(0) };
        let counts = self.root.walk(&folder).run(u64::default, |count, entry| {
            *count += u64::from(entry.is_ok_and(|entry| entry.kind != Kind::Folder));
            if progress.advance(1).is_ok() { Flow::Continue } else { Flow::Stop }
        });
        progress.check()?;
        Ok(counts.into_iter().sum())
    }
}

impl TreeNode {
    fn new(name: Value, is_folder: bool) -> Self {
        let children = is_folder.then_some(0..0);
        Self { name, children, complete: !is_folder, ignored_files: None }
    }
}

/// The same JSON in less than half the room.
fn one_a_line(entries: Vec<Value>, level: usize) -> String {
    if entries.is_empty() {
        return "[]".to_owned();
    }
    let indent = " ".repeat(level);
    let line =
        |mut entry: Value| match entry.as_object_mut().and_then(|it| it.shift_remove("children")) {
            Some(Value::Array(children)) => {
                let mut head = entry.to_string();
                head.pop();
                format!("{indent}{head},\"children\":{}}}", one_a_line(children, level + 1))
            }
            _ => format!("{indent}{entry}"),
        };
    format!("[\n{}]", entries.into_iter().map(line).collect::<Vec<_>>().join(",\n"))
}

/// No less than a node takes in [`one_a_line`], its children aside.
fn line_size(name: &Value, is_folder: bool, level: usize) -> usize {
    level + name.to_string().len() + if is_folder { 76 } else { 26 }
}

/// No less than a node takes when printed, its children aside.
fn printed_size(name: &Value, is_folder: bool, level: usize) -> usize {
    let (lines, words) = if is_folder { (7, 76) } else { (4, 28) };
    lines * (4 * level + 5) + words + name.to_string().len()
}

fn children(nodes: &[TreeNode], parent: &TreeNode) -> Vec<Value> {
    let print = |node: &TreeNode| {
        if node.children.is_none() {
            return json!({ "name": node.name, "type": "file" });
        }
        let mut folder = json!({ "name": node.name, "type": "directory" });
        folder["children"] = children(nodes, node).into();
        if !node.complete {
            folder["truncated"] = true.into();
        }
        if let Some(count) = node.ignored_files {
            folder["ignoredFiles"] = count.into();
        }
        folder
    };
    nodes[parent.children.clone().unwrap_or_default()].iter().map(print).collect()
}
