//! Tenants as ZFS clones, in a pool that the test makes in a file.

use std::fs;

use crate::harness::Hosting;
use crate::host;
use crate::support::{assert_has, assert_lacks, eventually};

struct Pool(String);

impl Drop for Pool {
    fn drop(&mut self) {
        let _ = std::process::Command::new("zpool").args(["destroy", "-f", &self.0]).status();
    }
}

#[test]
fn a_tenant_is_a_clone_that_is_mounted_again_and_destroyed_alone() {
    let hosting = Hosting::new();
    let (disk, state) = (hosting.fixture.base.join("disk"), &hosting.fixture.state);
    fs::File::create(&disk).unwrap().set_len(128 << 20).unwrap();
    let name = format!("playground-test-{}", std::process::id());
    host("zpool", &["create", "-m", state.to_str().unwrap(), &name, disk.to_str().unwrap()]);
    let _pool = Pool(name.clone());
    host("chmod", &["700", state.to_str().unwrap()]);
    host("zfs", &["create", &format!("{name}/template")]);
    fs::write(state.join("template/file"), "template\n").unwrap();

    hosting.create("a", "");
    hosting.create("b", "");
    hosting.inside("a", "echo own >> file");
    assert_eq!(hosting.inside("b", "cat file"), "template");

    // As a reboot leaves it.
    let unmount = ["umount", &format!("{name}/tenant-a")].join(" ");
    eventually("the clone is unmounted", || {
        hosting.run(&["clean"]);
        hosting.fixture.program("sh").args(["-c", &unmount]).status().unwrap().success()
    });
    assert_eq!(hosting.inside("a", "cat file"), "template\nown");

    hosting.run(&["user", "destroy", "a", "--yes", "--purge"]);
    let datasets = host("zfs", &["list", "-r", &name]);
    assert_lacks(&datasets, "tenant-a");
    assert_has(&datasets, "tenant-b");
    hosting.run(&["user", "destroy", "b", "--yes", "--purge"]);
}
