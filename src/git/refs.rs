//! Refs, read from their files, so that no git has to run on a git folder that an agent wrote.

use std::collections::BTreeMap;

use super::files::GitFiles;

pub(crate) const BRANCHES: &str = "refs/heads/";
pub(crate) const TAGS: &str = "refs/tags/";
const MAX_PACKED_BYTES: u64 = 64 << 20;
const MAX_NAME_BYTES: usize = 1024;
const MAX_LOOSE: usize = 100_000;

/// Each ref's full name, and the id that it holds.
pub(crate) type Refs = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Head {
    /// By its full name. It may have no commit yet.
    Branch(String),
    Detached(String),
}

impl Head {
    pub(crate) fn read(git_folder: &impl GitFiles) -> Option<Self> {
        let text = line(git_folder, "HEAD")?;
        match text.strip_prefix("ref: ") {
            Some(name) => is_valid(name).then(|| Self::Branch(name.into())),
            None => is_id(&text).then_some(Self::Detached(text)),
        }
    }

    pub(crate) fn commit<'a>(&'a self, refs: &'a Refs) -> Option<&'a str> {
        match self {
            Self::Branch(name) => refs.get(name).map(String::as_str),
            Self::Detached(id) => Some(id),
        }
    }

    pub(crate) fn is_on(&self, name: &str) -> bool {
        matches!(self, Self::Branch(branch) if branch == name)
    }
}

/// Leaves out symbolic refs, and any whose name or contents git wouldn't accept.
pub(crate) fn read<F: GitFiles>(common: &F) -> Refs {
    let packed = common.file("packed-refs".as_ref(), MAX_PACKED_BYTES).unwrap_or_default();
    let lines = packed.split(|byte| *byte == b'\n').filter_map(|it| str::from_utf8(it).ok());
    let mut refs: Refs = lines
        .filter_map(|line| line.split_once(' '))
        .filter(|(id, name)| is_id(id) && is_valid(name))
        .map(|(id, name)| (name.into(), id.into()))
        .collect();
    if let Some(folder) = common.folder("refs".as_ref()) {
        read_loose(&folder, "refs", &mut refs, &mut { MAX_LOOSE });
    }
    refs
}

fn read_loose<F: GitFiles>(folder: &F, prefix: &str, refs: &mut Refs, room: &mut usize) {
    for name in folder.names().iter().filter_map(|name| name.to_str()) {
        let full = format!("{prefix}/{name}");
        if *room == 0 || !is_valid(&full) {
            continue;
        }
        *room -= 1;
        match line(folder, name) {
            Some(id) if is_id(&id) => drop(refs.insert(full, id)),
            Some(_) => drop(refs.remove(&full)),
            None => {
                folder
                    .folder(name.as_ref())
                    .iter()
                    .for_each(|it| read_loose(it, &full, refs, room));
            }
        }
    }
}

/// The branches that a work tree has checked out, or is rebasing, given its git folder.
pub(crate) fn in_use_by<F: GitFiles>(git_folder: &F) -> Vec<String> {
    let rebases = ["rebase-merge", "rebase-apply"].map(|name| git_folder.folder(name.as_ref()));
    let mut names: Vec<_> =
        rebases.iter().flatten().filter_map(|it| line(it, "head-name")).collect();
    if let Some(Head::Branch(name)) = Head::read(git_folder) {
        names.push(name);
    }
    names
}

/// The commit that `HEAD` last came to, by its reflog.
pub(crate) fn last_of_head(git_folder: &impl GitFiles) -> Option<String> {
    let log = git_folder.folder("logs".as_ref())?.file("HEAD".as_ref(), MAX_PACKED_BYTES)?;
    let last = log.trim_ascii_end().rsplit(|byte| *byte == b'\n').next()?;
    String::from_utf8(last.split(|byte| *byte == b' ').nth(1)?.to_vec()).ok()
}

/// Whether a merge or the like has stopped half-way in this work tree.
pub(crate) fn is_mid_operation(git_folder: &impl GitFiles) -> bool {
    let signs = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-apply", "rebase-merge"];
    signs
        .iter()
        .any(|it| git_folder.folder(it.as_ref()).is_some() || line(git_folder, it).is_some())
}

/// `main` for `refs/heads/main`, and likewise for a tag or a remote's branch.
pub(crate) fn short(name: &str) -> &str {
    name.splitn(3, '/').nth(2).unwrap_or(name)
}

/// Whether a new ref can have this name: git can store it, and no name that the user types
/// comes to mean something else. A tag `main` would take the place of the branch.
pub(crate) fn is_free(name: &str, refs: &Refs) -> bool {
    let is_below = |inner: &str, outer: &str| {
        inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'))
    };
    let clashes = |other: &String| {
        short(other) == short(name) || is_below(other, name) || is_below(name, other)
    };
    let typed = short(name);
    let is_special = typed.ends_with("HEAD") || typed == "@" || typed.starts_with('-');
    let is_qualified =
        ["refs/", "heads/", "tags/", "remotes/"].iter().any(|it| typed.starts_with(it));
    !is_special && !is_qualified && !is_id(typed) && !refs.keys().any(clashes)
}

fn line(folder: &impl GitFiles, name: &str) -> Option<String> {
    let bytes = folder.file(name.as_ref(), 2 * MAX_NAME_BYTES as u64)?;
    Some(String::from_utf8(bytes).ok()?.trim_end().to_owned())
}

fn is_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}

/// By git-check-ref-format(1).
fn is_valid(name: &str) -> bool {
    let is_part =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.len() <= MAX_NAME_BYTES
        && name.starts_with("refs/")
        && name.split('/').all(is_part)
        && name.split('/').count() <= 32
        && !name.contains(|it: char| it.is_control() || " ~^:?*[\\".contains(it))
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
}
