//! Each of the three layers, shown to hold with the other two off.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::setup::Setup;
use super::{Mode, Provider};
use crate::root::{Lookup, PathError};
use crate::sandbox::Plan;
use crate::sandbox::testing::in_own_process;
use crate::shell::{Command, Reading};

struct TestRoot {
    setup: Setup,
    inside: PathBuf,
    canary: PathBuf,
}

/// Runs `test` in a process of its own. The canary lies outside the root, and its mode stops nobody.
fn with_root(policy: &str, test: impl FnOnce(TestRoot)) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let base = folder.path().canonicalize().unwrap();
    fs::set_permissions(&base, fs::Permissions::from_mode(0o755)).unwrap();
    let (root, canary) = (base.join("root"), base.join("out/canary"));
    fs::create_dir(&root).unwrap();
    fs::create_dir(base.join("out")).unwrap();
    fs::write(root.join("inside"), "inside").unwrap();
    fs::write(&canary, "canary").unwrap();
    fs::set_permissions(&canary, fs::Permissions::from_mode(0o666)).unwrap();
    symlink(&canary, root.join("link")).unwrap();
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&root, Some(4242), Some(4242)).unwrap();
    }
    in_own_process(|| {
        let (inside, state) = (root.join("inside"), base.join("state"));
        let setup = Setup::open(&[root], Some(Path::new(policy)), Some(&state)).unwrap();
        test(TestRoot { setup, inside, canary: canary.clone() });
    });
    fs::read(canary).unwrap()
}

/// Runs this test again as the only one of a process, unless it is that run. Once another test has
/// built a runtime, tokio keeps a pipe for signals in a global, and a fork here would close it.
#[allow(clippy::disallowed_types)]
fn has_passed_alone() -> bool {
    const ALONE: &str = "PLAYGROUND_TEST_ALONE";
    if std::env::var_os(ALONE).is_some() {
        return false;
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env(ALONE, "1");
    let output = again.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    true
}

/// Both streams of one command.
#[tokio::main(flavor = "current_thread")]
async fn run(setup: Setup, text: String) -> String {
    let provider = Provider::start(setup, Mode::Check).unwrap();
    let sessions = provider.sessions().unwrap();
    let timeout = Duration::from_secs(60);
    let deadline = tokio::time::Instant::now() + timeout;
    let lock = sessions.for_command(None).unwrap().lock_shell(deadline, false).await;
    let command = Command { text, timeout: Some(timeout), ..Command::default() };
    let job = lock.unwrap().start(command).await.unwrap();
    job.wait_for_end().await;
    let page = job.read_raw(Reading { cursor: None, both_ends: true, budget: 1 << 16 }).page;
    provider.shut_down().await;
    page.stdout + &page.stderr
}

#[test]
fn the_capability_holds_alone() {
    with_root("default", |TestRoot { setup, inside, canary }| {
        assert_eq!(fs::read(&canary).unwrap(), b"canary", "this process is not confined");
        assert!(setup.root.resolve(&inside, Lookup::Target).unwrap().open_file().is_ok());
        for path in [&canary, Path::new("../out/canary"), Path::new("link")] {
            let resolved = setup.root.resolve(path, Lookup::Target);
            assert!(matches!(resolved, Err(PathError::OutsidePlayground { .. })), "{path:?}");
        }
    });
}

#[test]
fn the_kernel_policy_holds_alone_around_the_provider() {
    let canary = with_root("default", |TestRoot { setup, inside, canary }| {
        setup.confine_provider().unwrap();
        fs::read(&inside).unwrap();
        fs::write(inside.with_file_name("new"), "").unwrap();
        let outside = [
            fs::read(&canary).map(drop),
            fs::write(&canary, ""),
            fs::read(inside.with_file_name("link")).map(drop),
            fs::read_dir(&setup.state_path).map(drop),
        ];
        assert_eq!(outside.map(|it| it.unwrap_err().kind()), [ErrorKind::PermissionDenied; 4]);
    });
    assert_eq!(canary, b"canary");
}

/// Whether each way to change a file's owner, mode or times works. The first goes through an
/// ordinary descriptor, and the others round Landlock.
#[cfg(target_os = "linux")]
fn changes_to_metadata(path: &Path) -> [bool; 7] {
    use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags};

    let (me, mode) = (Some(rustix::process::geteuid()), Mode::from_raw_mode(0o777));
    let open = |flags| fs::open(path, flags, Mode::empty());
    let change = |file| fs::fchown(&file, me, None).or(fs::fchmod(&file, mode));
    let unchecked = OFlags::WRONLY | OFlags::RDWR;
    let epoch = fs::Timespec::default();
    let times = fs::Timestamps { last_access: epoch, last_modification: epoch };
    [
        open(OFlags::RDONLY).and_then(change),
        open(unchecked).and_then(change),
        fs::openat2(CWD, path, unchecked, Mode::empty(), ResolveFlags::empty()).and_then(change),
        open(OFlags::PATH).and_then(|it| fs::chownat(it, "", me, None, AtFlags::EMPTY_PATH)),
        fs::chownat(CWD, path, me, None, AtFlags::SYMLINK_NOFOLLOW),
        fs::chmod(path, mode),
        fs::utimensat(CWD, path, &times, AtFlags::empty()),
    ]
    .map(|outcome| outcome.is_ok())
}

#[cfg(target_os = "linux")]
#[test]
fn a_provider_changes_metadata_only_where_it_may_write() {
    for (policy, may_write) in [("default", true), ("read-only", false)] {
        with_root(policy, |TestRoot { setup, inside, canary }| {
            assert_eq!(changes_to_metadata(&canary), [true; 7], "before it is confined");
            let changed = || canary.metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap();
            let before = changed();
            setup.confine_provider().unwrap();
            assert_eq!(changes_to_metadata(&canary), [false; 7]);
            assert_eq!(changed(), before);
            assert_eq!(changes_to_metadata(&inside)[0], may_write);
        });
    }
}

/// The shipped rules, in a view that wrongly shows the canary's folder.
#[test]
fn the_kernel_policy_holds_alone_around_a_session() {
    if has_passed_alone() {
        return;
    }
    let through_the_leak = |is_on: bool, expected: &str| {
        with_root("default", |TestRoot { setup, canary, .. }| {
            Plan::leak_into_the_view(canary.parent().unwrap().to_owned());
            if !is_on {
                Plan::switch_the_kernel_policy_off();
            }
            let script =
                "cat inside; cd /var; test -e canary && echo ' seen'; cat canary; echo >canary";
            assert_eq!(run(setup, script.into()), expected);
        })
    };
    assert_eq!(through_the_leak(false, "inside seen\ncanary"), b"\n");
    let denied = "inside seen\ncat: canary: Permission denied\nbash: canary: Permission denied\n";
    assert_eq!(through_the_leak(true, denied), b"canary");
}

#[test]
fn the_kernel_policy_holds_without_namespaces() {
    if has_passed_alone() {
        return;
    }
    let canary = with_root("no-namespaces", |TestRoot { setup, .. }| {
        let script = "cat inside; test -e link && echo ' seen'; cat link; echo >link";
        let denied = "inside seen\ncat: link: Permission denied\nbash: link: Permission denied\n";
        assert_eq!(run(setup, script.into()), denied);
    });
    assert_eq!(canary, b"canary");
}

#[test]
fn the_view_holds_alone() {
    if has_passed_alone() {
        return;
    }
    let own_status = fs::read_to_string("/proc/self/status").unwrap();
    let own_filters = own_status.lines().find(|it| it.starts_with("Seccomp_filters")).unwrap();
    let canary = with_root("default", |TestRoot { setup, .. }| {
        Plan::switch_the_kernel_policy_off();
        let script = "grep Seccomp_filters /proc/self/status; cat inside link; echo >/usr/x";
        let expected =
            "insidecat: link: No such file or directory\nbash: /usr/x: Read-only file system\n";
        assert_eq!(run(setup, script.into()), format!("{own_filters}\n{expected}"));
    });
    assert_eq!(canary, b"canary");
}
