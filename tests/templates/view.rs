//! What a sandbox sees and may change.

use std::fs;
use std::path::Path;

use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount,
};
use serde_json::json;

use super::images::{Image, Layer, names, read};
use super::sandbox::Api;
use crate::harness::Hosting;
use crate::support::{CANARY, assert_has, assert_lacks, cannot_run, is_root};

fn image(layer: Layer, settings: serde_json::Value) -> Vec<u8> {
    Image::new(&[layer.with_system().tar()], settings).archive()
}

#[test]
fn a_sandbox_is_user_with_no_capability_and_has_the_images_variables_and_directory() {
    let layer = Layer::new()
        .file("etc/passwd", "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh\n")
        .file("etc/profile", "PATH=/bin\nfor it in /etc/profile.d/*.sh; do . $it; done\n")
        .symlink("app", "srv/app");
    let variables =
        ["PATH=/opt/venv/bin:/bin", "MODE=a b", "HOME=/root", "USER=root", "BOTH=image"];
    let archive = image(layer, json!({ "Env": variables, "WorkingDir": "/app" }));
    for hosting in Hosting::for_each_user() {
        hosting.add("t", &archive);
        let api = Api::new(&hosting, "[shell]\nenv = { BOTH = \"policy\" }");
        for (template, expected) in [("t", "/srv/app a b policy"), ("base", "/home/user  policy")] {
            let sandbox = api.create(template);
            assert_eq!(sandbox.sh("echo \"$PWD $MODE $BOTH\""), format!("{expected}\n"));
            let who = sandbox.sh("echo $(id -un) $(id -u) $USER $HOME ~user $(stat -c %U ~ /tmp)");
            assert_eq!(who, "user 1000 user /home/user /home/user user user\n");
            let status = sandbox.sh("cat /proc/self/status");
            [
                "CapPrm:\t0000000000000000",
                "CapBnd:\t0000000000000000",
                "NoNewPrivs:\t1",
                "Seccomp:\t2",
            ]
            .iter()
            .for_each(|line| assert_has(&status, line));
            assert_eq!(sandbox.sh("bash -lc 'echo $PATH'"), sandbox.sh("echo $PATH"));
            assert_eq!(sandbox.sh("echo $PATH").starts_with("/opt/venv/bin:"), template == "t");
        }
    }
}

#[test]
fn each_sandbox_writes_anywhere_and_changes_neither_its_template_nor_another() {
    let archive =
        image(Layer::new().file("usr/lib/a", "template").file("opt/gone/b", "b"), json!({}));
    for hosting in Hosting::for_each_user() {
        let root = hosting.add("t", &archive);
        let api = Api::new(&hosting, "");
        let (one, other) = (api.create("t"), api.create("t"));
        // It starts with nothing of its template's copied.
        assert!(names(&hosting.root_of(&one.id)).is_empty());
        one.sh("echo -n ' and more' >>/usr/lib/a; rm -r /opt/gone; mkdir /new; echo x >/tmp/x; echo y >/etc/y");
        let look = "cat /usr/lib/a; echo; ls /opt /tmp";
        one.pause_and_resume();
        assert_eq!(one.sh(look), "template and more\n/opt:\n\n/tmp:\nx\n");
        assert_eq!(other.sh(look), "template\n/opt:\ngone\n\n/tmp:\n");
        assert_eq!([read(&root, "usr/lib/a"), read(&root, "opt/gone/b")], ["template", "b"]);

        // Nothing of the host's is there, and a link to it leads into the sandbox.
        let canary = hosting.fixture.out.join("canary").display().to_string();
        one.sh(&format!(
            "ln -s {canary} ~/link; test ! -e {}; test ! -e /usr/bin/env",
            hosting.fixture.base.display()
        ));
        assert_has(one.sh_fails("cat ~/link"), "No such file");
        assert_lacks(one.read("link").error(), CANARY);

        let base = api.create("base");
        base.sh("mkdir -p /workspace /opt/x; echo x >/tmp/x");
        assert_has(base.sh_fails("echo >/usr/playground-test"), "Read-only");
        assert_has(base.sh_fails("echo >/etc/passwd"), "Read-only");
        assert_has(base.sh_fails(&format!("cat {canary}")), "No such file");
        for sandbox in [one, other, base] {
            api.key.kill(&sandbox.id).expect(204);
        }
        crate::support::eventually("their files are gone", || hosting.sandbox_dirs().is_empty());
    }
}

#[test]
fn the_file_tools_and_the_shell_see_the_same_files() {
    let archive = image(
        Layer::new().file("opt/a", "old\n").symlink("abs", "/opt"),
        json!({ "WorkingDir": "/app" }),
    );
    for hosting in Hosting::for_each_user() {
        hosting.add("t", &archive);
        let api = Api::new(&hosting, "");
        let sandbox = api.create("t");
        let edits = json!([{ "oldText": "old", "newText": "new" }]);
        sandbox.call("edit_file", json!({ "path": "/abs/a", "edits": edits })).ok();
        for path in ["relative", "~/in-home", "/tmp/t", "/etc/e"] {
            sandbox.write(path, "1").ok();
        }
        assert_eq!(
            sandbox.sh("cat /opt/a /app/relative /home/user/in-home /tmp/t /etc/e"),
            "new\n1111"
        );
        sandbox.sh("cd /; rm -r /app; mkdir /app; echo again >/app/b; echo 2 >/tmp/t");
        assert_has(sandbox.read("b").ok(), "again");
        assert_has(sandbox.read("/tmp/t").ok(), "2");
        // One filesystem, so a rename needs no copy.
        let inodes = sandbox.sh("cd /; stat -c %i /tmp/t; mv /tmp/t ~; stat -c %i ~/t");
        assert_eq!(inodes.lines().next(), inodes.lines().last());

        // Where a session has a mount, a file tool reads that, and writes nothing beneath it.
        let base = api.create("base");
        assert_has(base.read("/etc/passwd").ok(), "user:x:1000");
        assert_has(base.call("list_directory", json!({ "path": "/usr/bin" })).ok(), "env");
        for path in ["/usr/new", "/etc/passwd", "/dev/shm/new", "/proc/new"] {
            base.write(path, "x").error();
        }
        base.read("/proc/1/environ").error();
        base.read("/proc/self/status").error();
    }
}

#[test]
fn no_mount_follows_a_link_of_a_template_or_of_a_sandbox() {
    for hosting in Hosting::for_each_user() {
        let (out, granted) = (&hosting.fixture.out, &hosting.fixture.root);
        fs::write(granted.join("data"), "granted").unwrap();
        let places = ["proc", "dev", "sys", "run", "tmp", "var", "home/user"];
        let layer = places.iter().fold(Layer::new(), |layer, it| layer.symlink(it, out));
        let files = ["etc/passwd", "etc/nsswitch.conf", "etc/resolv.conf"];
        let layer = files.iter().fold(layer, |layer, it| layer.symlink(it, out.join("canary")));
        hosting.add("t", &image(layer, json!({})));
        let policy =
            format!("[shell]\nread = [{granted:?}]\n[network]\nallow = [\"example.test\"]");
        let api = Api::new(&hosting, &policy);
        let sandbox = api.create("t");
        let data = granted.join("data").display().to_string();
        assert_has(
            sandbox.sh("cat /etc/nsswitch.conf; echo >/dev/null; test -d /proc/self"),
            "hosts: files dns",
        );
        assert_eq!(sandbox.sh(&format!("cat {data}")), "granted");
        assert_has(sandbox.read(&data).ok(), "granted");
        assert_has(sandbox.sh_fails(&format!("echo >{data}")), "Read-only");

        // It puts links on the way to two mounts, and its next start is refused.
        let base = hosting.fixture.base.display();
        let links = [
            format!("mv {base} /tmp/moved; ln -s {out:?} {base}"),
            format!("mv /etc/playground /etc/moved; ln -s {out:?} /etc/playground"),
        ];
        for link in links {
            let sandbox = api.create("t");
            sandbox.sh(&link);
            api.key.act(&sandbox.id, "pause", json!({})).expect(204);
            assert!(api.key.act(&sandbox.id, "connect", json!({ "timeout": 60 })).status() >= 500);
            api.key.kill(&sandbox.id).expect(204);
        }
        // Its home is no mount, and may be a link.
        sandbox.sh(&format!("cd /; rm -r /home; ln -s {out:?} /home"));
        sandbox.pause_and_resume();
        assert_eq!(sandbox.sh("pwd"), "/var/tmp\n");
        hosting.fixture.assert_canary_intact();
        assert_eq!(Vec::from_iter(names(out)), ["canary"]);
    }
}

#[test]
fn a_working_directory_that_is_a_worktree_on_the_host_brings_no_repository_in() {
    let hosting = Hosting::new();
    let (repository, worktree) = (&hosting.fixture.root, hosting.fixture.base.join("worktree"));
    hosting.fixture.git(&["init", "-q"]);
    hosting.fixture.git(&["commit", "-q", "--allow-empty", "-m", "first"]);
    hosting.fixture.git(&["worktree", "add", "-q", worktree.to_str().unwrap()]);
    let pointer =
        Layer::new().file(worktree.join(".git").to_str().unwrap(), &read(&worktree, ".git"));
    hosting.add("t", &image(pointer, json!({ "WorkingDir": worktree })));
    let api = Api::new(&hosting, "[files]\nhide = [\"secret\"]");
    api.create("t").sh(&format!("test -f .git; test ! -e {}", repository.display()));
}

#[test]
fn an_images_working_directory_uncovers_nothing_under_a_read_grant() {
    let hosting = Hosting::new();
    let granted = hosting.fixture.out.to_str().unwrap();
    hosting.add("inside", &image(Layer::new(), json!({ "WorkingDir": format!("{granted}/conf") })));
    hosting.add("beside", &image(Layer::new(), json!({ "WorkingDir": "/app" })));
    let api = Api::new(&hosting, &format!("[shell]\nread = [{granted:?}]"));
    api.create("beside").sh(&format!("test -e {granted}/canary"));
    api.key.try_create(json!({ "templateID": "inside" })).complaint(503);
}

#[test]
fn what_the_host_mounts_under_a_read_grant_later_is_not_writable() {
    if !is_root() {
        return cannot_run("only root can mount on the host");
    }
    struct Mounted<'a>(&'a Path);
    impl Drop for Mounted<'_> {
        fn drop(&mut self) {
            _ = unmount(self.0, UnmountFlags::DETACH);
        }
    }
    let tmpfs = |path: &Path| {
        fs::create_dir_all(path).unwrap();
        mount("tmpfs", path, "tmpfs", MountFlags::empty(), c"mode=777").unwrap();
        mount_change(path, MountPropagationFlags::SHARED).unwrap();
    };
    let hosting = Hosting::new();
    let granted = hosting.fixture.base.join("granted");
    tmpfs(&granted);
    let (_mounted, later) = (Mounted(&granted), granted.join("later"));
    fs::create_dir(&later).unwrap();
    let api = Api::new(&hosting, &format!("[shell]\nread = [{granted:?}]"));
    let sandbox = api.create("base");
    sandbox.sh(&format!("test -d {later:?}"));
    tmpfs(&later);
    assert_has(sandbox.sh_fails(&format!("echo >{later:?}/file")), "Read-only");
    assert!(names(&later).is_empty());
}

#[test]
fn the_policys_rules_and_disk_limit_hold_and_the_template_does_not_count() {
    let layer = Layer::new().file("app/secret", CANARY).file("app/open", "open");
    let archive = image(layer, json!({ "WorkingDir": "/app" }));
    assert!(archive.len() > 2 << 20);
    for hosting in Hosting::for_each_user() {
        hosting.add("t", &archive);
        let api = Api::new(&hosting, "[files]\nhide = [\"secret\"]\n[limits]\ndisk = \"1MiB\"");
        let sandbox = api.create("t");
        assert_eq!(sandbox.sh("cat open"), "open");
        assert_has(sandbox.sh_fails("cat /app/secret"), "Permission denied");
        assert_has(sandbox.read("/app/open").ok(), "open");
        assert_lacks(sandbox.read("/app/secret").error(), CANARY);
        sandbox.sh_fails("mv /app /moved");

        sandbox.write("/opt-file", "fits").ok();
        sandbox.call("exec", json!({ "command": "head -c 2000000 /dev/zero >/var/large" }));
        assert_has(sandbox.write("/opt-file", &"x".repeat(9000)).error(), "limits.disk");
    }
}

#[test]
fn under_a_read_only_policy_a_sandbox_changes_none_of_its_files() {
    let hosting = Hosting::new();
    hosting.add("t", &image(Layer::new(), json!({})));
    let api = Api::new(&hosting, "[files]\nread_only = true");
    let sandbox = api.create("t");
    sandbox.sh("echo >/tmp/x");
    assert_has(sandbox.sh_fails("echo >/x"), "Read-only");
    assert_has(sandbox.sh_fails("echo >~/x"), "Read-only");
}

#[test]
fn the_operator_attaches_only_while_no_provider_has_the_layer() {
    let hosting = Hosting::new();
    let api = Api::new(&hosting, "");
    let sandbox = api.create("base");
    sandbox.sh("echo kept >/tmp/x");
    let attach = ["user", "attach", &sandbox.id, "--", "cat", "/tmp/x"];
    let refused = hosting.fixture.command().args(attach).output().unwrap();
    assert_has(String::from_utf8_lossy(&refused.stderr), "user stop");
    hosting.run(&["user", "stop", &sandbox.id]);
    assert_eq!(hosting.run(&attach), "kept");
}
