//! The path validator against the kernel's own resolution.
//!
//! An input builds a tree with `mkdir`, `touch` and `ln` lines, and asks about it with `ask PATH`.
#![no_main]
#![allow(clippy::disallowed_methods, reason = "the oracle is the ambient filesystem")]

use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use playground::{PathError, Policy, Root};
use playground_fuzz::{ARENA, Arena};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

thread_local! {
    static ROOT: Root = ARENA.with(|it| Root::open(&[&it.work], &Policy::default()).unwrap());
}

libfuzzer_sys::fuzz_target!(|script: &str| {
    ARENA.with(|arena| {
        arena.reset();
        // A path that passes through an outside folder is refused even if it comes back.
        let may_detour = script.contains("out") || script.contains("work2");
        for line in script.lines() {
            let words: Vec<_> = line.split(' ').collect();
            if !arena.build(&words)
                && let ["ask", path] = *words
                && let Some(path) = arena.path(path)
            {
                compare(arena, &path, may_detour);
            }
        }
    });
});

fn compare(arena: &Arena, path: &str, may_detour: bool) {
    let ours = ROOT.with(|root| root.validate_path(path, ""));
    let kernels = kernel_resolves(&arena.work.join(path));
    let agree = match (&ours, &kernels) {
        (Ok(ours), _) if !ours.starts_with(&arena.work) => false,
        (Ok(ours), Ok(kernels)) => ours == kernels,
        (Ok(ours), Err(Errno::NOENT)) => is_missing_below_a_real_folder(ours),
        // The kernel is asked with the root in front, and measures names that we never reach.
        (Ok(_), Err(errno)) => *errno == Errno::NAMETOOLONG,
        (Err(PathError::OutsidePlayground { .. }), Ok(kernels)) => {
            may_detour || !kernels.starts_with(&arena.work)
        }
        (Err(_), Ok(_)) => false,
        (Err(_), Err(_)) => true,
    };
    assert!(agree, "{path:?}: we say {ours:?}, the kernel says {kernels:?}");
}

fn kernel_resolves(path: &Path) -> Result<PathBuf, Errno> {
    let opened = rustix::fs::open(path, OFlags::PATH, Mode::empty())?;
    Ok(fs::read_link(format!("/proc/self/fd/{}", opened.as_raw_fd())).unwrap())
}

fn is_missing_below_a_real_folder(path: &Path) -> bool {
    let existing = path.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap();
    existing != path && existing.is_dir() && kernel_resolves(existing).as_deref() == Ok(existing)
}
