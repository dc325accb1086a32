//! `shell.devices`. Each server gets a /dev and a /sys of the test's own, in a mount namespace, and
//! the devices there have the numbers of /dev/zero and /dev/urandom. Making them takes root.

use std::os::unix::fs::chown;
use std::process::Output;

use crate::support::{Fixture, ORDINARY_USER, assert_has, cannot_run, is_root};

const HOST: &str = r#"
mkdir -p ../dev && mount -t tmpfs -o mode=755 none ../dev && cd ../dev
node() { mknod -m "$2" "$1" "${3:-c}" "${4:-1}" "${5:-5}"; }
mkdir dri pts shm by-id input
node null 666 c 1 3; node zero 666; node full 666 c 1 7; node random 666 c 1 8
node urandom 666 c 1 9; node tty 666 c 5 0
node open 666 c 1 9; node other 666; node grouped 660 c 1 9; chgrp 777 grouped; node roots 600
node nvidia0 666; node nvidiactl 666; node dri/renderD128 666; node shm/planted 666
node ttyUSB0 666; node ttyS9 666; node nvme0 666; node userfaultfd 666
node input/event0 666; node watchdog 666; node nvidia-admin 600
node nvidia-disk 666 b 240 0; node nvidia-mem 000 c 1 1; node nvidia-terminal 000 c 4 63
ln -s ../open by-id/link; ln -s shm/planted nvidia-link
cd ../root && mount --move ../dev /dev
mount -t tmpfs -o mode=755 none /sys
mkdir -p /sys/devices/pci/card/drm/renderD128 /sys/devices/pci/disk /sys/dev/char /sys/module/nvidia
echo 0x10de >/sys/devices/pci/card/vendor; echo live >/sys/module/nvidia/initstate
ln -s ../../../card /sys/devices/pci/card/drm/renderD128/device
ln -s ../../devices/pci/card/drm/renderD128 /sys/dev/char/1:5
exec "$@"
"#;

/// `RNDGETENTCNT`, which only asks. Landlock has a right of its own for a device's ioctls.
const IOCTL: &str =
    r#"perl -e 'open F, "+<", $ARGV[0] and ioctl F, 0x80045200, $n = "1234" or die $!'"#;

/// Runs `script` in a session, under a server of root's or of a user who is in group 777.
fn run(as_root: bool, shell: &str, script: &str) -> Output {
    let (fixture, user) = (Fixture::ordinary(), ORDINARY_USER.to_string());
    let policy = fixture.base.join("policy.toml");
    std::fs::write(&policy, format!("version = 1\n[shell]\n{shell}")).unwrap();
    for folder in [&fixture.base, &fixture.root, &fixture.home] {
        chown(folder, Some(ORDINARY_USER), Some(ORDINARY_USER)).unwrap();
    }
    let mut command = std::process::Command::new("unshare");
    command.env_clear().env("PATH", "/usr/bin:/usr/sbin:/bin").env("HOME", &fixture.home);
    command.current_dir(&fixture.root).args(["--mount", "sh", "-ec", HOST, "sh"]);
    if !as_root {
        command.args(["setpriv", "--reuid", &user, "--regid", &user, "--groups", "777"]);
    }
    command.arg(fixture.binary()).arg("run").arg("--policy").arg(policy);
    command.args(["--", "sh", "-ec", script]).output().unwrap()
}

#[track_caller]
fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn stderr(output: Output) -> String {
    assert!(!output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn lacks_root() -> bool {
    (!is_root()).then(|| cannot_run("making devices takes root")).is_some()
}

#[test]
fn a_named_device_works_and_its_neighbour_is_absent() {
    if lacks_root() {
        return;
    }
    for as_root in [true, false] {
        let script = format!(
            "for it in /dev/by-id/link /dev/open /dev/grouped; do
                 head -c 3 $it | wc -c; {IOCTL} $it; chmod 666 $it 2>&- && exit 1
             done
             test ! -e /dev/other; test ! -e /sys/module"
        );
        let devices = "devices = ['/dev/by-id/link', '/dev/grouped']";
        assert_eq!(stdout(run(as_root, devices, &script)), "3 3 3");

        let devices = "isolation = 'landlock'\ndevices = ['/dev/open']";
        let script = format!("{IOCTL} /dev/open; echo used; head -c 1 /dev/other");
        let output = run(as_root, devices, &script);
        assert_eq!(output.stdout, b"used\n", "{output:?}");
        assert_has(stderr(output), "Permission denied");
    }
}

#[test]
fn a_gpu_brings_its_entries_of_sys_and_a_wildcard_brings_nothing_dangerous() {
    if lacks_root() {
        return;
    }
    for as_root in [true, false] {
        let devices = "devices = ['/dev/nvi*', '/dev/dri', '/dev/tty*', '/dev/nvm*', '/dev/user*',
                                  '/dev/input', '/dev/wat*']";
        // To `find`, a mount point has the type of what lies beneath.
        let script = "find /dev -path /dev/pts -prune -o -type f -print | sort | grep -vE 'null|zero|full|random'
             cat /sys/dev/char/1:5/device/vendor /sys/module/nvidia/initstate; ls /sys/devices/pci";
        let expected = "/dev/dri/renderD128 /dev/nvidia0 /dev/nvidiactl /dev/tty 0x10de live card";
        assert_eq!(stdout(run(as_root, devices, script)), expected);
    }
    assert_eq!(stdout(run(false, "devices = ['/dev/ttyUSB*']", "ls /dev/tty?*")), "/dev/ttyUSB0");
    let named = run(true, "devices = ['/dev/nvidia-admin']", "head -c 3 /dev/nvidia-admin | wc -c");
    assert_eq!(stdout(named), "3");
}

#[test]
fn check_warns_of_a_wildcard_that_passes_nothing() {
    let fixture = Fixture::new();
    let policy = fixture.policy("[shell]\ndevices = ['/dev/absent*', '/dev/zer*']");
    let said = stdout(fixture.command().args(["policy", "check"]).arg(policy).output().unwrap());
    assert_has(&said, "\"/dev/absent*\" of shell.devices passes nothing");
    assert_eq!(said.matches("warning").count(), 1, "{said}");
}

#[test]
fn a_device_that_can_not_be_passed_stops_the_shell_with_the_cause() {
    if lacks_root() {
        return;
    }
    for (as_root, shell, cause) in [
        (true, "devices = ['/dev/nvidia-disk']", "it is a disk"),
        (true, "devices = ['/dev/nvidia-mem']", "the kernel's memory"),
        (true, "devices = ['/dev/ttyS9']", "it is a terminal"),
        (true, "devices = ['/dev/input/event0']", "the host's keys"),
        (true, "devices = ['/dev/nvidia-link']", "what a session has of its own"),
        (true, "devices = ['/dev/missing']", "no such device"),
        (true, "devices = ['/dev/*']", "three characters or more before a wildcard"),
        (true, "devices = ['/dev/dri/../mem']", "a list of paths under /dev"),
        (true, "devices = ['/dev/roots']\nisolation = 'landlock'", "open to all"),
        (false, "devices = ['/dev/roots']", "Join its group"),
    ] {
        assert_has(stderr(run(as_root, shell, "true")), cause);
    }
}
