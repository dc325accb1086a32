//! Each operation, while another thread swaps a folder and a file on its path for symlinks.
//!
//! There is no outer layer here, so the capability alone has to hold. A call may act on the real
//! file or fail. It may never touch the canary outside, nor the hidden one beside the real file.
#![allow(clippy::disallowed_methods, reason = "the fixture is made from outside")]

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cap_fs_ext::DirExt;

use super::*;
use crate::policy::Policy;
use crate::root::{BypassPolicy, Root};
use crate::sandbox::testing::{exchange, refuse_openat2};

const SWAPS: u64 = 20_000;
/// How often each state must be seen.
const SIGHTINGS: u64 = 10;
const TIME_LIMIT: Duration = Duration::from_secs(120);
const INSIDE: &str = "text inside";
const CANARY: &str = "text canary";
/// The canaries' size, and the name of a file that exists only outside.
const MARK: &str = "777";

struct RaceFixture {
    _temp: tempfile::TempDir,
    base: PathBuf,
    files: Files,
}

/// The reply, if the call met the real file and not a link.
type Attempt = fn(&Files, &Progress) -> Result<String, FileError>;

impl RaceFixture {
    fn new() -> Self {
        let temp = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let base = temp.path().canonicalize().unwrap();
        for folder in ["root", "out"] {
            fs::create_dir(base.join(folder)).unwrap();
        }
        for canary in ["out/f", "out/777", "secret"] {
            fs::write(base.join(canary), format!("{CANARY:777}")).unwrap();
        }
        let policy = Policy::from_toml("version = 1\nfiles.hide = ['secret']").unwrap();
        let root = Arc::new(Root::open(&[base.join("root")], &policy).unwrap());
        let quota = Arc::new(Quota::new(Arc::clone(&root), None, None));
        Self { _temp: temp, base, files: Files::new(root, quota, &policy) }
    }

    /// Lays out `root/top` afresh. It is built aside, where nothing is being swapped.
    fn lay_out(&self, with_secret: bool) {
        let [top, new, old] = ["root/top", "new", "old"].map(|it| self.base.join(it));
        fs::create_dir_all(new.join("d")).unwrap();
        fs::write(new.join("d/f"), INSIDE).unwrap();
        symlink(self.base.join("out"), new.join("d.out")).unwrap();
        symlink("../../../out/f", new.join("d/f.out")).unwrap();
        symlink("secret", new.join("d/f.hidden")).unwrap();
        if with_secret {
            fs::hard_link(self.base.join("secret"), new.join("d/secret")).unwrap();
        }
        if fs::rename(&top, &old).is_ok() {
            // A swap that had already found its way in can still disturb the removal.
            while fs::remove_dir_all(&old).is_err() {}
        }
        fs::rename(new, top).unwrap();
    }

    /// By descriptor, or the swapping would itself follow the links that it puts in place.
    fn swap_until(&self, done: &AtomicBool, swaps: &AtomicU64) {
        let root = self.files.root().dirs()[0].dir();
        while !done.load(Relaxed) {
            let Ok(top) = root.open_dir("top") else { continue };
            let Ok(d) = top.open_dir_nofollow("d") else { continue };
            for (dir, real, link) in
                [(&top, "d", "d.out"), (&d, "f", "f.out"), (&d, "f", "f.hidden")]
            {
                for _there_and_back in 0..2 {
                    swaps.fetch_add(exchange(dir, real, link).into(), Relaxed);
                }
            }
        }
    }

    fn canaries(&self) -> impl PartialEq + std::fmt::Debug + use<> {
        ["out", "out/f", "out/777", "secret"].map(|name| {
            let metadata = fs::metadata(self.base.join(name)).unwrap();
            (metadata.ino(), metadata.len(), metadata.mode(), metadata.modified().unwrap())
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum TreeUse {
    Reads,
    /// The call changes the tree, which is laid out again for the next.
    Changes,
    /// And it needs a tree with nothing hidden in it.
    DeletesAll,
}

/// Ends the swapping even when an assertion fails.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn race(tree_use: TreeUse, attempt: Attempt) {
    for fallback_resolver in [false, true] {
        let fixture = RaceFixture::new();
        let (done, swaps) = (AtomicBool::new(false), AtomicU64::new(0));
        let untouched = fixture.canaries();
        let call_until_done = || {
            let _finish = Finish(&done);
            if fallback_resolver {
                refuse_openat2();
            }
            let (mut real, mut link, started) = (0, 0, Instant::now());
            while swaps.load(Relaxed) < SWAPS || real.min(link) < SIGHTINGS {
                assert!(started.elapsed() < TIME_LIMIT, "saw the file {real} times, a link {link}");
                if tree_use != TreeUse::Reads || real + link == 0 {
                    fixture.lay_out(tree_use != TreeUse::DeletesAll);
                    // On a busy machine, the call would otherwise always meet the tree as laid out.
                    let before = swaps.load(Relaxed);
                    while swaps.load(Relaxed) < before + 6 {
                        std::thread::yield_now();
                    }
                }
                match attempt(&fixture.files, &Progress::unwatched()) {
                    Ok(reply) => {
                        let reply = reply.replace(fixture.base.to_str().unwrap(), "");
                        assert!(!reply.contains(CANARY) && !reply.contains(MARK), "{reply}");
                        real += 1;
                    }
                    Err(_) => link += 1,
                }
                assert_eq!(fixture.canaries(), untouched);
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| fixture.swap_until(&done, &swaps));
            scope.spawn(call_until_done);
        });
    }
}

fn path(path: &str) -> &Path {
    Path::new(path)
}

/// A walk succeeds in either state, and its reply tells which it saw.
fn if_it_shows(real: &str, reply: String) -> Result<String, FileError> {
    assert!(
        !reply.contains(CANARY) && !reply.contains("/777") && !reply.contains("\"777"),
        "{reply}"
    );
    if reply.contains(real) { Ok(reply) } else { Err(FileError::Cancelled) }
}

#[test]
fn read_text() {
    race(TreeUse::Reads, |files, it| files.read_text(path("top/d/f"), LineRange::ALL, false, it));
}

#[test]
fn read_many() {
    race(TreeUse::Reads, |files, it| {
        if_it_shows(INSIDE, files.read_many(&["top/d/f"], false, it)?.0)
    });
}

#[test]
fn read_media() {
    race(TreeUse::Reads, |files, it| {
        Ok(String::from_utf8(files.read_media(path("top/d/f"), None, it)?.bytes).unwrap())
    });
}

#[test]
fn info() {
    race(TreeUse::Reads, |files, _| files.info(path("top/d/f"), &Progress::unwatched()));
}

#[test]
fn list() {
    race(TreeUse::Reads, |files, it| files.list(path("top/d"), None, it));
}

#[test]
fn list_with_sizes() {
    race(TreeUse::Reads, |files, it| files.list_with_sizes(path("top/d"), Order::Name, None, it));
}

#[test]
fn tree() {
    race(TreeUse::Reads, |files, it| {
        let tree = files.tree(path("top"), &["d.out".into()], true, it)?;
        if_it_shows("f.hidden", tree)
    });
}

#[test]
fn search_names() {
    race(TreeUse::Reads, |files, it| {
        if_it_shows("top/d/f", files.search_names(path("top"), "**", &[], true, it)?)
    });
}

#[test]
fn search_text() {
    race(TreeUse::Reads, |files, it| {
        let query = serde_json::from_str(r#"{ "pattern": "text", "path": "top" }"#).unwrap();
        if_it_shows("top/d/f:", files.search_text(&query, it)?)
    });
}

#[test]
fn write() {
    race(TreeUse::Changes, |files, it| files.write(path("top/d/f"), b"new", it));
}

#[test]
fn append() {
    race(TreeUse::Reads, |files, it| files.append(path("top/d/f"), b".", it));
}

#[test]
fn edit() {
    race(TreeUse::Changes, |files, it| {
        let edit = Edit { old_text: "text".into(), new_text: "new".into(), replace_all: false };
        files.edit(path("top/d/f"), &[edit], false, it)
    });
}

#[test]
fn create_directory() {
    race(TreeUse::Changes, |files, it| files.create_directory(path("top/d/new/er"), it));
}

#[test]
fn copy() {
    race(TreeUse::Changes, |files, it| {
        _ = files.copy(path("top/d/f"), path("top/d/copy"), it);
        files.copy(path("top/d/f"), path("top/copy"), it)?;
        files.read_text(path("top/copy"), LineRange::ALL, false, it)
    });
}

#[test]
fn rename() {
    race(TreeUse::Changes, |files, it| files.rename(path("top/d/f"), path("top/d/moved"), it));
}

#[test]
fn delete_a_file() {
    race(TreeUse::Changes, |files, it| delete(files, "top/d/f", it));
}

#[test]
fn delete_a_tree() {
    race(TreeUse::DeletesAll, |files, it| {
        // Deleting the tree is right in either state, so the state is asked for separately.
        let state = files.info(path("top/d/f"), &Progress::unwatched());
        _ = delete(files, "top", it);
        state
    });
}

fn delete(files: &Files, doomed: &str, progress: &Progress) -> Result<String, FileError> {
    Deletion::prepare(files.root(), path(doomed), true, progress)?.run(files.root(), progress)?;
    Ok(String::new())
}
