//! The path validator against the kernel's own resolution.
//!
//! An input's last line is a path. The lines before it build a tree, with `mkdir`, `touch` and `ln`.
//! Building costs far more than asking, so trees are kept, and most mutations change only the path.
//!
//! Each tree has a folder of its own, laid out as in `lib.rs`, with as many `p` as the input has `..`.
#![no_main]
#![allow(clippy::disallowed_methods, reason = "the oracle is the ambient filesystem")]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions};
use libfuzzer_sys::{Corpus, fuzzer_mutate};
use playground::{PathError, Policy, Root};
use playground_fuzz::mutate::{Random, replace};
use playground_fuzz::walk;
use rustix::fs::{AtFlags, statat};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};

/// A deep root is slow to reach, and most inputs climb little.
const DEPTHS: [usize; 3] = [2, 5, 16];
/// At each depth.
const TREES_KEPT: usize = 1024;
/// One mutation in so many changes the tree.
const ASKS_PER_TREE: usize = 24;
/// One mutation in so many keeps a long path whole. Those take ten times as long, and nearly all end at a missing name.
const ASKS_PER_LONG_PATH: usize = 64;
const NAMES: [&str; 12] = ["a", "b", "l", "m", "f", "..", ".", "", "work", "work2", "out", "back"];

thread_local! {
    static TREES: RefCell<[Trees; 3]> = RefCell::new(DEPTHS.map(Trees::new));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| -> Corpus {
    let climbs = input.split(|byte| b"/ \n".contains(byte)).filter(|it| it == b"..").count();
    let Some(class) = DEPTHS.iter().position(|depth| *depth >= climbs) else {
        return Corpus::Reject;
    };
    let (script, path) = input.split_at(last_line(input));
    TREES.with_borrow_mut(|trees| trees[class].get(script).compare(path));
    Corpus::Keep
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut random = Random(seed.into());
    let start = last_line(&data[..size]);
    let mut slashes = (start..size).filter(|at| data[*at] == b'/');
    let cut = slashes.nth(random.below(5)).filter(|_| random.below(ASKS_PER_LONG_PATH) != 0);
    let size = cut.unwrap_or(size);
    let (at, new) = match (random.below(ASKS_PER_TREE) == 0, random.below(2) == 0) {
        (true, true) => return fuzzer_mutate(data, size, most),
        (true, false) if start == 0 || random.below(2) == 0 => (start, any_line(&mut random)),
        (true, false) => {
            let ends: Vec<_> = (0..start).filter(|at| data[*at] == b'\n').collect();
            (ends[random.below(ends.len())], format!("/{}", any_name(&mut random)))
        }
        (false, true) if start < size && size <= most && random.below(2) == 0 => {
            let length = fuzzer_mutate(&mut data[start..], size - start, most - start);
            let path = data[start..][..length].split(|byte| *byte == b'\n').next();
            return start + path.unwrap_or_default().len();
        }
        (false, _) => {
            let starts = (start..=size).filter(|at| *at == start || data[at - 1] == b'/');
            let at = starts.clone().nth(random.below(starts.count())).unwrap();
            let name = match random.below(2) {
                0 => any_name(&mut random).to_owned(),
                _ => made_name(&mut random, &data[..start]),
            };
            match random.below(3) {
                0 => (at, name + "/"),
                1 => (size, format!("/{name}")),
                _ => return replace(data, size, most, at..size, name.as_bytes()),
            }
        }
    };
    replace(data, size, most, at..at, new.as_bytes())
});

fn last_line(input: &[u8]) -> usize {
    input.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1)
}

fn any_name(random: &mut Random) -> &'static str {
    NAMES[random.below(NAMES.len())]
}

/// The name that some line of the script makes.
fn made_name(random: &mut Random, script: &[u8]) -> String {
    let line = &script[random.part(script.trim_ascii_end(), b"\n")];
    let place = line.split(|byte| *byte == b' ').nth(1).unwrap_or_default();
    String::from_utf8_lossy(place.rsplit(|byte| *byte == b'/').next().unwrap()).into()
}

fn any_line(random: &mut Random) -> String {
    let place = format!("{}{}", ["", "", "a/", "b/"][random.below(4)], NAMES[random.below(5)]);
    let target: Vec<_> = (0..=random.below(3)).map(|_| any_name(random)).collect();
    match random.below(4) {
        0 => format!("mkdir {place}\n"),
        1 => format!("touch {place}\n"),
        _ => format!("ln {place} {}\n", target.join("/")),
    }
}

struct Trees {
    depth: usize,
    kept: Vec<Tree>,
    by_script: HashMap<Vec<u8>, usize>,
    last_used: usize,
    next_to_go: usize,
}

impl Trees {
    fn new(depth: usize) -> Self {
        // Each tree holds two descriptors.
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        setrlimit(Resource::Nofile, limit).unwrap();
        let (kept, by_script, last_used, next_to_go) = Default::default();
        Self { depth, kept, by_script, last_used, next_to_go }
    }

    fn get(&mut self, script: &[u8]) -> &Tree {
        let at = match self.by_script.get(script) {
            Some(&at) => {
                self.kept[at].came_back |= at != self.last_used;
                at
            }
            None => {
                let at = self.make_room();
                self.kept[at].build(script);
                self.by_script.insert(script.to_vec(), at);
                at
            }
        };
        self.last_used = at;
        &self.kept[at]
    }

    /// Most trees serve one short run of mutations. One that came back is spared once.
    fn make_room(&mut self) -> usize {
        if self.kept.len() < TREES_KEPT {
            let top = tempfile::tempdir().unwrap().keep().canonicalize().unwrap();
            self.kept.push(Tree::new(top.join(vec!["p"; self.depth].join("/"))));
            return self.kept.len() - 1;
        }
        loop {
            self.next_to_go = (self.next_to_go + 1) % TREES_KEPT;
            let tree = &mut self.kept[self.next_to_go];
            if !std::mem::take(&mut tree.came_back) {
                self.by_script.remove(&tree.script);
                return self.next_to_go;
            }
        }
    }
}

struct Tree {
    base: PathBuf,
    work: Dir,
    root: Root,
    script: Vec<u8>,
    /// As the kernel lists them: each true path, its inode, and whether it is a folder. The root is first.
    entries: Vec<(PathBuf, u64, bool)>,
    came_back: bool,
}

impl Tree {
    fn new(base: PathBuf) -> Self {
        thread_local!(static POLICY: Policy = Policy::default());
        let path = base.join("work");
        fs::create_dir_all(&path).unwrap();
        for folder in ["out", "out/a", "work2"].map(|it| base.join(it)) {
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("f"), "").unwrap();
        }
        symlink(&path, base.join("out/back")).unwrap();
        let root = POLICY.with(|policy| Root::open(&[&path], policy).unwrap());
        let work = Dir::open_ambient_dir(&path, cap_std::ambient_authority()).unwrap();
        let inode = fs::metadata(&path).unwrap().ino();
        let entries = vec![(path, inode, true)];
        Self { base, work, root, script: Vec::new(), entries, came_back: false }
    }

    fn build(&mut self, script: &[u8]) {
        for (path, _, is_folder) in self.entries.drain(1..).rev() {
            if is_folder { fs::remove_dir(path) } else { fs::remove_file(path) }.unwrap();
        }
        for line in script.split(|byte| *byte == b'\n') {
            let name = OsStr::from_bytes;
            _ = match line.split(|byte| *byte == b' ').collect::<Vec<_>>()[..] {
                [b"mkdir", path] => self.work.create_dir(name(path)),
                [b"touch", path] => {
                    let mut options = OpenOptions::new();
                    self.work.open_with(name(path), options.write(true).create_new(true)).map(drop)
                }
                [b"ln", path, target] => {
                    self.work.symlink_contents(self.rebased(target), name(path))
                }
                _ => continue,
            };
        }
        let found = walk(self.root.playground_root()).into_iter();
        self.entries.extend(found.map(|(path, it)| (path, it.ino(), it.is_dir())));
        script.clone_into(&mut self.script);
    }

    fn rebased(&self, path: &[u8]) -> PathBuf {
        let start = match path.first() {
            Some(b'/') => self.base.as_os_str().as_bytes(),
            Some(b'~') => b"./",
            _ => b"",
        };
        OsStr::from_bytes(&[start, path].concat()).into()
    }

    fn compare(&self, typed: &[u8]) {
        let path = self.rebased(typed);
        let ours = self.root.validate_path(&path, "");
        let kernels = self.kernel_resolves(&path);
        let agree = match (&ours, kernels) {
            (Ok(ours), Ok(kernels)) => Some(ours.as_os_str()) == kernels.map(Path::as_os_str),
            (Ok(ours), Err(Errno::NOENT)) => self.is_missing_below_a_real_folder(ours),
            // The kernel measures names that we never reach.
            (Ok(ours), Err(errno)) => {
                errno == Errno::NAMETOOLONG && ours.starts_with(self.root.playground_root())
            }
            (Err(PathError::OutsidePlayground { .. }), Ok(kernels)) => {
                // A path that passes through an outside folder is refused even if it comes back.
                let words = [&self.script[..], typed].map(|it| it.split(|it| b"/ \n".contains(it)));
                kernels.is_none()
                    || words.into_iter().flatten().any(|it| it == b"out" || it == b"work2")
            }
            (Err(_), kernels) => kernels.is_err(),
        };
        assert!(agree, "{path:?}: we say {ours:?}, the kernel says {kernels:?}");
    }

    /// `None` if it leads outside.
    fn kernel_resolves(&self, path: &Path) -> Result<Option<&Path>, Errno> {
        let inode = statat(&self.work, path, AtFlags::EMPTY_PATH)?.st_ino;
        Ok(self.entries.iter().find(|it| it.1 == inode).map(|it| it.0.as_path()))
    }

    fn is_missing_below_a_real_folder(&self, path: &Path) -> bool {
        // Folders come before their entries, so this is the deepest.
        let path = path.as_os_str().as_bytes();
        let existing = self.entries.iter().rev().find_map(|(entry, _, is_folder)| {
            let rest = path.strip_prefix(entry.as_os_str().as_bytes())?;
            (rest.is_empty() || rest.starts_with(b"/")).then_some((rest, *is_folder))
        });
        existing.is_some_and(|(rest, is_folder)| {
            let is_name = |it: &[u8]| !matches!(it, b"" | b"." | b"..");
            is_folder && !rest.is_empty() && rest[1..].split(|it| *it == b'/').all(is_name)
        })
    }
}
