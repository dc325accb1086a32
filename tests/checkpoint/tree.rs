//! A folder as plain data, read without the product's help, and random changes to one.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use fastrand::Rng;

/// Each path, with its type, mode and contents as text.
pub type Tree = BTreeMap<PathBuf, String>;

pub fn read(top: &Path) -> Tree {
    let (mut tree, mut pending) = (Tree::new(), vec![top.to_owned()]);
    while let Some(folder) = pending.pop() {
        for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let contents = if metadata.is_symlink() {
                format!("{:?}", path.read_link().unwrap())
            } else if metadata.is_file() {
                blake3::hash(&fs::read(&path).unwrap()).to_hex()[..16].to_owned()
            } else {
                pending.extend(metadata.is_dir().then(|| path.clone()));
                String::new()
            };
            let relative = path.strip_prefix(top).unwrap().to_owned();
            tree.insert(relative, format!("{:o} {contents}", metadata.mode()));
        }
    }
    tree
}

pub fn random_bytes(rng: &mut Rng, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    rng.fill(&mut bytes);
    bytes
}

/// Few names, so that a path is often a file, a folder and a link in turn.
const NAMES: [&[u8]; 7] = [b"a", b"b", b"c", b"a.txt", "é x".as_bytes(), b"\xff\n", b"-"];

/// Makes one random change below `top`. Links lead nowhere, or stay below `top`.
pub fn change(rng: &mut Rng, top: &Path) {
    let name = |rng: &mut Rng| OsStr::from_bytes(NAMES[rng.usize(..NAMES.len())]);
    let pick = |rng: &mut Rng| {
        let mut path = top.join(name(rng));
        while path.symlink_metadata().is_ok_and(|it| it.is_dir()) && rng.u8(..5) > 0 {
            path.push(name(rng));
        }
        path
    };
    let path = pick(rng);
    let found = path.symlink_metadata().ok();
    let is_file = found.as_ref().is_some_and(fs::Metadata::is_file);
    let clear = || _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
    match rng.u8(..12) {
        0 => clear(),
        1 => _ = fs::rename(&path, pick(rng)),
        2 if is_file => _ = fs::hard_link(&path, pick(rng)),
        3 if found.as_ref().is_some_and(|it| !it.is_symlink()) => {
            let owner = if is_file { 0o600 } else { 0o700 };
            fs::set_permissions(&path, Permissions::from_mode(owner | rng.u32(..0o2000))).unwrap();
        }
        4 if is_file => {
            let found = found.unwrap();
            fs::write(&path, random_bytes(rng, found.len() as usize)).unwrap();
            fs::File::open(&path).unwrap().set_modified(found.modified().unwrap()).unwrap();
        }
        5 => {
            clear();
            let target = [Path::new(name(rng)).join(""), name(rng).into(), top.join(name(rng))];
            symlink(&target[rng.usize(..3)], &path).unwrap();
        }
        6..9 if !found.as_ref().is_some_and(fs::Metadata::is_dir) => {
            clear();
            fs::create_dir(&path).unwrap();
        }
        _ => {
            clear();
            let size = [0, 1, 100, 100, 5000, 5000, 140_000][rng.usize(..7)];
            fs::write(&path, random_bytes(rng, size)).unwrap();
        }
    }
}
