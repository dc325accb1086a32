//! A draft's `apply`, after any history of changes on both sides.
//!
//! Each three bytes of an input are a step: what is done, to which path, and with what. A failure
//! prints them in words. The draft's changes are written as overlayfs would write them, so nothing is
//! mounted. Its marks need Linux 6.6 on a tmpfs.
#![no_main]
#![allow(clippy::disallowed_methods, reason = "both sides are changed and read from outside")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use libfuzzer_sys::fuzzer_mutate;
use playground::Policy;
use playground::fuzzing::UnmountedDraft;
use playground_fuzz::mutate::Random;
use playground_fuzz::{ARENA, Arena, POLICY, walk};
use rustix::fs::{CWD, FileType, Mode, XattrFlags, lgetxattr, lsetxattr, mknodat};

const MOST_STEPS: usize = 24;
const OPAQUE: &str = "user.overlay.opaque";
/// The user changes only the first ten.
#[rustfmt::skip]
const PATHS: [&str; 18] = [
    "a", "b", "d", "d/a", "d/b", "d/e", "d/e/a", "a/a", "locked/f", "conf/a",
    "locked", "locked/new", "conf", "conf/key", "secret", "journal", "b/.git/config", "linked",
];
const USERS_PATHS: usize = 10;

#[derive(Clone, Debug, PartialEq)]
enum Node {
    File(String, u32),
    Folder(u32),
    Link(PathBuf),
    Fifo,
    Whiteout,
}

type Tree = BTreeMap<PathBuf, Node>;

thread_local! {
    static RULES: Policy = Policy::from_toml(POLICY).unwrap();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    ARENA.with(|arena| {
        arena.furnish();
        for path in ["a", "d/a", "d/e/a"] {
            change_real(&arena.work, path.as_ref(), Some(&Node::File("one\n".into(), 0o644)));
        }
        let state = tempfile::tempdir().unwrap();
        let draft = UnmountedDraft::new(&arena.work, state.path(), RULES.with(Policy::clone));
        let (known, users, story) = Default::default();
        let mut history = History { arena, draft, known, users, story, is_running: false };
        history.start();
        input.as_chunks().0.iter().take(MOST_STEPS).for_each(|step| history.step(*step));
        history.apply(&[], false);
        arena.assert_nothing_outside_was_touched();
    });
});

// A wrong verdict takes several steps at one place, and reaches no new code, so coverage doesn't lead
// there. Every other mutation draws a whole history, of one path and those above and below it.
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut random = Random(seed.into());
    if random.below(2) == 0 {
        return fuzzer_mutate(data, size, most);
    }
    let place = Path::new(PATHS[random.below(USERS_PATHS)]);
    let is_near = |it: &Path| it.starts_with(place) || place.starts_with(it);
    let near: Vec<_> = (0..PATHS.len()).filter(|at| is_near(PATHS[*at].as_ref())).collect();
    let size = (3 * (4 + random.below(12))).min(most);
    for step in data[..size].as_chunks_mut().0 {
        let action = [0, 0, 2, 3, 3, 5, 5, 7][random.below(8)];
        // Mostly nothing, a file or a folder.
        let with = [0, 3, 7, random.below(32)][random.below(4)];
        let with = if action == 7 { random.below(32) } else { with };
        *step = [action, near[random.below(near.len())], with].map(|it| it as u8);
    }
    size
});

struct History<'a> {
    arena: &'a Arena,
    draft: UnmountedDraft,
    is_running: bool,
    /// The user's versions of each path that the draft has had, and so may replace.
    known: BTreeMap<PathBuf, Vec<Option<Node>>>,
    /// What the user has changed at or below these names of the root.
    users: BTreeSet<PathBuf>,
    story: String,
}

impl History<'_> {
    fn step(&mut self, [action, at, with]: [u8; 3]) {
        let path = |among: usize| Path::new(PATHS[usize::from(at) % among]);
        match action % 8 {
            0..=2 => {
                self.start();
                let path = path(PATHS.len());
                let node = node(with, self.view().get(path));
                self.story += &format!("the draft makes {path:?} {node:?}\n");
                self.change_draft(path, node.as_ref());
                if action % 8 != 2 {
                    self.story += "its call ends\n";
                    self.draft.record();
                }
            }
            3 | 4 => self.change_as_user(path(USERS_PATHS), with),
            5 => {
                self.story += "the run ends\n";
                self.draft.stop();
                self.is_running = false;
            }
            6 => {
                self.story += "diff\n";
                self.arena.assert_no_canary_in(&self.draft.diff());
            }
            _ => {
                let words = ["--protected", "--skip-conflicts", "--overwrite"].into_iter();
                let words = words.chain(path(PATHS.len()).to_str()).enumerate();
                let words = words.filter(|(bit, _)| with >> bit & 1 == 1).map(|it| it.1);
                self.apply(&words.collect::<Vec<_>>(), with & 16 != 0);
            }
        }
    }

    fn start(&mut self) {
        self.is_running = true;
        if self.draft.start() {
            self.story += "a run starts\n";
            let (upper, real) = (read(&self.draft.upper), self.real());
            for path in paths() {
                if self.shows_through(&upper, &path) && !upper.contains_key(&path) {
                    self.known.insert(path.clone(), vec![real.get(&path).cloned()]);
                }
            }
            self.note_agreement();
        }
    }

    fn note_agreement(&mut self) {
        let (real, view) = (self.real(), self.view());
        for path in paths().filter(|it| real.get(it) == view.get(it).map(crossed).as_ref()) {
            self.known.entry(path.clone()).or_default().push(real.get(&path).cloned());
        }
    }

    fn change_as_user(&mut self, path: &Path, with: u8) {
        let before = self.real();
        let node = node(with, before.get(path));
        self.story += &format!("the user makes {path:?} {node:?}\n");
        change_real(&self.arena.work, path, node.as_ref());
        self.users.insert(top(path));
        // Not defended: a file that is deleted before the draft's change to it has been noted, or
        // from a folder that the draft has made anew.
        let (after, upper) = (self.real(), read(&self.draft.upper));
        for gone in before.into_keys().filter(|it| !after.contains_key(it)) {
            if self.is_running || !self.shows_through(&upper, &gone) {
                self.known.entry(gone).or_default().push(None);
            }
        }
    }

    fn apply(&mut self, words: &[&str], undoes: bool) {
        self.story += &format!("apply {words:?}\n");
        self.note_agreement();
        let (before, view) = (self.real(), self.view());
        let outcome = self.draft.apply(words);
        let after = self.real();
        let story = format!("\n{}{outcome:?}", self.story);
        let changed: Vec<_> = paths().filter(|it| before.get(it) != after.get(it)).collect();
        assert!(after.keys().all(|it| paths().any(|known| known == *it)), "a leftover: {story}");
        let Ok(checkpoint) = outcome else {
            return assert!(changed.is_empty() && !story.contains("stopped at"), "{story}");
        };

        let named = words.last().filter(|it| !it.starts_with('-')).map(Path::new);
        for path in &changed {
            let (old, new) = (before.get(path), after.get(path));
            let check = |holds: bool, fault: &str| assert!(holds, "{path:?} {fault}: {story}");
            check(new == view.get(path).map(crossed).as_ref(), "is not the draft's");
            check(![old, new].contains(&Some(&Node::Fifo)), "is a FIFO");
            check(
                named.is_none_or(|it| path.starts_with(it) || it.starts_with(path)),
                "is not named",
            );
            check(!is_barred(path), "never crosses");
            check(words.contains(&"--protected") || !is_protected(path, new), "is protected");
            if path == Path::new("journal") {
                let grows = matches!((old, new), (Some(Node::File(old, _)), Some(Node::File(new, _))) if new.starts_with(old));
                check(grows, "did more than grow");
            } else if !words.contains(&"--overwrite")
                && !is_folder(old)
                && !is_folder(new.filter(|_| old.is_none()))
            {
                // A folder that both removed stays gone, whatever the draft adds in its place.
                let is_known = |it: &Option<Node>| {
                    it.as_ref() == old || (old.is_none() && is_folder(it.as_ref()))
                };
                check(self.known[path].iter().any(is_known), "was the user's, and is lost");
            }
        }
        // Where only the draft was at work, and no rule holds, all of it crosses.
        let is_odd = |(path, node): (&PathBuf, &Node)| is_barred(path) || *node == Node::Fifo;
        for name in ["a", "b", "d"].map(Path::new) {
            let part = |tree: &Tree| {
                let part = tree.iter().filter(|it| it.0.starts_with(name));
                part.map(|(path, node)| (path.clone(), crossed(node))).collect::<Tree>()
            };
            if part(&view).iter().any(is_odd) {
                // What stays in the place of a skipped path may count as the user's from now on.
                self.users.insert(name.to_owned());
            } else if named.is_none() && !self.users.contains(name) {
                assert_eq!(part(&after), part(&view), "{story}");
            }
        }

        let undone = checkpoint.filter(|_| undoes);
        if let Some(checkpoint) = &undone {
            self.story += "the user undoes that\n";
            self.note_agreement();
            self.draft.restore(checkpoint);
            self.users.extend(changed.iter().map(|it| top(it)));
            let restored = self.real();
            for path in paths().filter(|it| ["a", "b", "d"].iter().any(|top| it.starts_with(top))) {
                assert_eq!(restored.get(&path), before.get(&path), "{path:?} is not back: {story}");
            }
        }
        for path in changed {
            let known = self.known.entry(path.clone()).or_default();
            known.retain(|_| undone.is_some());
            known.push(after.get(&path).cloned());
        }
        self.note_agreement();
    }

    fn real(&self) -> Tree {
        read(&self.arena.work)
    }

    /// What a program in the draft sees.
    fn view(&self) -> Tree {
        let (mut view, upper) = (self.real(), read(&self.draft.upper));
        view.retain(|path, _| self.shows_through(&upper, path));
        view.extend(upper);
        view.retain(|_, node| *node != Node::Whiteout);
        view
    }

    /// Whether the draft merges each folder above `path` with the real one.
    fn shows_through(&self, upper: &Tree, path: &Path) -> bool {
        let is_opaque = |it| lgetxattr(self.draft.upper.join(it), OPAQUE, &mut [0; 1][..]).is_ok();
        let mut above = path.ancestors().skip(1).filter(|it| upper.contains_key(*it));
        above.all(|it| is_folder(upper.get(it)) && !is_opaque(it))
    }

    /// As overlayfs would. Whatever is in the way of a folder is replaced.
    fn change_draft(&self, path: &Path, node: Option<&Node>) {
        let (view, upper, real) = (self.view(), read(&self.draft.upper), self.real());
        if node.is_none() && !view.contains_key(path) {
            return;
        }
        if let Some(parent) = path.parent().filter(|it| !it.as_os_str().is_empty()) {
            let folder = view.get(parent).filter(|it| is_folder(Some(it)));
            self.change_draft(parent, Some(folder.unwrap_or(&Node::Folder(0o755))));
        }
        let place = self.draft.upper.join(path);
        let hides = real.contains_key(path) && self.shows_through(&read(&self.draft.upper), path);
        let is_new_folder = is_folder(node) && !is_folder(view.get(path));
        put(&place, node.or(hides.then_some(&Node::Whiteout)));
        if is_new_folder && (hides || upper.get(path) == Some(&Node::Whiteout)) {
            lsetxattr(&place, OPAQUE, b"y", XattrFlags::empty()).unwrap();
        }
    }
}

fn node(choice: u8, old: Option<&Node>) -> Option<Node> {
    let (text, mode) = match old {
        Some(Node::File(text, mode)) => (text.as_str(), *mode),
        _ => ("", 0o644),
    };
    Some(match choice % 12 {
        0 | 1 => return None,
        2 => Node::File("one\n".into(), 0o644),
        3 => Node::File("two\n".into(), 0o644),
        4 => Node::File("six\n".into(), mode),
        // A session can't read a hidden file, and so has no canary to add to.
        5 if !text.starts_with(' ') => Node::File(format!("{text}more\n"), mode),
        5 | 6 => Node::File("one\n".into(), 0o4755),
        7 => Node::Folder(0o755),
        8 => Node::Folder(0o700),
        9 => Node::Link("../out".into()),
        10 => Node::Link("locked".into()),
        _ => Node::Fifo,
    })
}

fn paths() -> impl Iterator<Item = PathBuf> {
    PATHS.into_iter().chain(["b/.git"]).map(PathBuf::from)
}

fn top(path: &Path) -> PathBuf {
    path.iter().take(1).collect()
}

fn is_folder(node: Option<&Node>) -> bool {
    matches!(node, Some(Node::Folder(_)))
}

fn is_barred(path: &Path) -> bool {
    ["secret", "conf/key", "b/.git"].iter().any(|it| path.starts_with(it))
}

fn is_protected(path: &Path, new: Option<&Node>) -> bool {
    path.starts_with("locked") || (path == Path::new("conf") && matches!(new, Some(Node::Link(_))))
}

fn crossed(node: &Node) -> Node {
    match node {
        Node::File(text, mode) => Node::File(text.clone(), mode & 0o777),
        other => other.clone(),
    }
}

fn change_real(root: &Path, path: &Path, node: Option<&Node>) {
    let above: Vec<_> = path.ancestors().skip(1).map(|it| root.join(it)).collect();
    for folder in above.iter().rev() {
        if !folder.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            if node.is_none() {
                return;
            }
            put(folder, Some(&Node::Folder(0o755)));
        }
    }
    put(&root.join(path), node.map(crossed).as_ref());
}

/// A folder that stays one keeps its entries.
fn put(place: &Path, node: Option<&Node>) {
    match place.symlink_metadata() {
        Ok(old) if old.is_dir() && is_folder(node) => {}
        Ok(old) if old.is_dir() => fs::remove_dir_all(place).unwrap(),
        Ok(_) => fs::remove_file(place).unwrap(),
        Err(_) => {}
    }
    let special = |kind| mknodat(CWD, place, kind, Mode::RUSR, 0).unwrap();
    match node {
        Some(Node::File(text, _)) => fs::write(place, text).unwrap(),
        Some(Node::Folder(_)) => fs::create_dir_all(place).unwrap(),
        Some(Node::Link(target)) => symlink(target, place).unwrap(),
        Some(Node::Fifo) => special(FileType::Fifo),
        Some(Node::Whiteout) => special(FileType::CharacterDevice),
        None => {}
    }
    if let Some(Node::File(_, mode) | Node::Folder(mode)) = node {
        fs::set_permissions(place, Permissions::from_mode(*mode)).unwrap();
    }
}

fn read(top: &Path) -> Tree {
    let node = |(path, it): (PathBuf, fs::Metadata)| {
        let node = match it.file_type() {
            kind if kind.is_dir() => Node::Folder(it.mode() & 0o7777),
            kind if kind.is_symlink() => Node::Link(fs::read_link(&path).unwrap()),
            kind if kind.is_fifo() => Node::Fifo,
            kind if kind.is_char_device() => Node::Whiteout,
            _ => Node::File(fs::read_to_string(&path).unwrap(), it.mode() & 0o7777),
        };
        (path.strip_prefix(top).unwrap().to_owned(), node)
    };
    walk(top).into_iter().map(node).collect()
}
