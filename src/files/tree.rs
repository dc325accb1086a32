//! A folder's tree as JSON. It is read level by level, so that a cut one keeps its top.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::list::First;
use super::{FileError, Files, Progress, globs};
use crate::root::{Kind, Lookup, escape};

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
}

impl Files {
    pub(crate) fn tree(
        &self,
        path: &Path,
        exclude: &[String],
        progress: &Progress,
    ) -> Result<String, FileError> {
        // A plain name is excluded at any depth.
        let anywhere = |it: &String| if it.contains('*') { it.clone() } else { format!("**/{it}") };
        let exclude = globs::compile(&exclude.iter().map(anywhere).collect::<Vec<_>>())?;
        let top = self.root.resolve(path, Lookup::Target)?;
        let mut nodes = vec![TreeNode { name: Value::Null, children: Some(0..0), complete: false }];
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
                let place = self.root.resolve(Path::new(&*escape(&path)), Lookup::Entry);
                if !place.is_ok_and(|place| self.each_visible(&place, progress, keep).is_ok()) {
                    progress.check()?;
                    continue;
                }
            }
            let (start, total) = (nodes.len(), first.seen);
            for (name, is_folder) in first.sorted() {
                let shown = Value::from(escape(&name));
                let Some(left) = room.checked_sub(printed_size(&shown, is_folder, level)) else {
                    break;
                };
                room = left;
                if is_folder && level < MAX_LEVELS {
                    unread.push_back((nodes.len(), relative.join(name), level + 1));
                }
                let children = is_folder.then_some(0..0);
                nodes.push(TreeNode { name: shown, children, complete: !is_folder });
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
        Ok(format!("{:#}", Value::Array(entries)))
    }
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
        folder
    };
    nodes[parent.children.clone().unwrap_or_default()].iter().map(print).collect()
}
