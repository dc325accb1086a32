//! Each of the three layers, shown to hold with the other two off.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{WaitOptions, waitpid};

use super::setup::Setup;
use crate::confine::{self, Plan};
use crate::root::{Lookup, PathError};
use crate::shell::{Command, Oversight, Reading, Sessions};

struct Scene {
    _folder: tempfile::TempDir,
    setup: Setup,
    inside: PathBuf,
    canary: PathBuf,
}

fn scene(policy: &str) -> Scene {
    let folder = tempfile::tempdir().unwrap();
    let base = folder.path().canonicalize().unwrap();
    fs::set_permissions(&base, fs::Permissions::from_mode(0o755)).unwrap();
    let (root, canary) = (base.join("root"), base.join("canary"));
    fs::create_dir(&root).unwrap();
    fs::write(root.join("inside"), "inside").unwrap();
    fs::write(&canary, "canary").unwrap();
    symlink(&canary, root.join("link")).unwrap();
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&root, Some(4242), Some(4242)).unwrap();
    }
    let inside = root.join("inside");
    let setup = Setup::open(&[root], Some(Path::new(policy)), Some(&base.join("state"))).unwrap();
    Scene { _folder: folder, setup, inside, canary }
}

/// Both streams of one command.
async fn run(setup: Setup, text: String) -> String {
    let (launcher, process) = setup.start_launcher(Vec::new()).unwrap();
    let sessions = Sessions::new(Oversight::new(launcher, setup.policy, setup.root, setup.audit));
    let timeout = Duration::from_secs(60);
    let turn =
        sessions.for_command(None).unwrap().turn(tokio::time::Instant::now() + timeout).await;
    let command = Command {
        text,
        cwd: None,
        stdin: None,
        timeout: Some(timeout),
        background: false,
        pty: false,
        disk_is_full: false,
    };
    let job = turn.unwrap().start(command).await.unwrap();
    job.wait_for_end().await;
    let page = job.read(Reading::Summary, 1 << 16).page;
    sessions.shut_down().await;
    process.wait();
    page.stdout + &page.stderr
}

#[test]
fn the_capability_holds_alone() {
    let Scene { setup, inside, canary, _folder } = scene("default");
    assert_eq!(fs::read(&canary).unwrap(), b"canary", "this process is not confined");
    assert!(setup.root.resolve(&inside, Lookup::Target).unwrap().open_file().is_ok());
    for path in [&canary, Path::new("../canary"), Path::new("link")] {
        let resolved = setup.root.resolve(path, Lookup::Target);
        assert!(matches!(resolved, Err(PathError::OutsidePlayground { .. })), "{path:?}");
    }
}

#[test]
fn the_kernel_policy_holds_alone_around_the_provider() {
    use std::os::fd::AsFd;
    let Scene { setup, inside, canary, _folder } = scene("default");
    let audit = setup.audit_folder.dir.as_fd();
    let keep = [setup.root.dirs()[0].dir().as_fd(), setup.folder.dir.as_fd(), audit];
    let child = confine::fork(&keep, || {
        setup.confine_provider().unwrap();
        let is_denied = |error: std::io::Error| error.kind() == ErrorKind::PermissionDenied;
        let held = [
            fs::read(&inside).is_ok() && fs::write(inside.with_file_name("new"), "").is_ok(),
            fs::read(&canary).is_err_and(is_denied),
            fs::write(&canary, "").is_err_and(is_denied),
            fs::read(inside.with_file_name("link")).is_err_and(is_denied),
            fs::read_dir(&setup.state_path).is_err_and(is_denied),
        ];
        held.iter().position(|held| !held).map_or(0, |which| which as u8 + 1)
    });
    let status = waitpid(child.ok(), WaitOptions::empty()).unwrap().unwrap().1;
    assert_eq!(status.exit_status(), Some(0), "the number of the check that failed");
    assert_eq!(fs::read(&canary).unwrap(), b"canary");
}

#[tokio::test]
async fn the_kernel_policy_holds_alone_around_a_session() {
    let Scene { setup, canary, _folder, .. } = scene("no-namespaces");
    let output =
        run(setup, "cat inside; test -e link && echo ' seen'; cat link; echo >link".into()).await;
    assert_eq!(
        output,
        "inside seen\ncat: link: Permission denied\nbash: link: Permission denied\n"
    );
    assert_eq!(fs::read(&canary).unwrap(), b"canary");
}

#[tokio::test]
async fn the_view_holds_alone() {
    let Scene { setup, canary, _folder, .. } = scene("default");
    let own_status = fs::read_to_string("/proc/self/status").unwrap();
    let own_filters = own_status.lines().find(|it| it.starts_with("Seccomp_filters")).unwrap();
    Plan::switch_the_kernel_policy_off();
    let script = "grep Seccomp_filters /proc/self/status; cat inside link; echo >/usr/x";
    let output = run(setup, script.into()).await;
    let expected =
        "insidecat: link: No such file or directory\nbash: /usr/x: Read-only file system\n";
    assert_eq!(output, format!("{own_filters}\n{expected}"));
    assert_eq!(fs::read(&canary).unwrap(), b"canary");
}
