//! A session's home, settings and toolchains.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::json;

use crate::support::{Client, Fixture, assert_has, assert_lacks};

fn write(path: &Path, contents: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
}

fn serve_with_path(fixture: &Fixture, folders: &[&Path], policy: &str) -> Client {
    let path = std::env::join_paths(folders.iter().chain(&[Path::new("/usr/bin")])).unwrap();
    let policy = fixture.policy(policy);
    Client::start(fixture.command().arg("mcp").arg("--policy").arg(policy).env("PATH", path))
}

#[test]
fn home_lasts_for_one_policy_and_runs_no_start_up_file() {
    for fixture in Fixture::for_each_user() {
        let plant = "for file in .bashrc .bash_profile .profile; do echo 'echo planted; A=1' >~/$file; done; touch /tmp/gone";
        fixture.serve().sh(plant);
        let mut again = fixture.serve();
        assert_eq!(
            again.sh("echo \"[$A]\"; ls -A ~ | grep bashrc; ls /tmp/gone 2>/dev/null; true"),
            "[]\n.bashrc\n"
        );
        assert_eq!(
            again.call("exec", json!({ "command": "echo job", "pty": true })).data()["stdout"],
            "job\r\n"
        );
        assert_lacks(fixture.serve_with("[files]\nhide = [\".env\"]").sh("ls -A ~"), ".bashrc");
        assert_eq!(fs::read_dir(&fixture.root).unwrap().count(), 0, "a placeholder appeared");
    }
}

#[test]
fn toolchains_are_read_only_and_without_their_credentials() {
    for fixture in Fixture::for_each_user() {
        let (tool, node) =
            (fixture.home.join(".tool"), fixture.home.join(".local/share/apps/node"));
        write(&tool.join("bin/tool"), "#!/bin/sh\ncat \"${0%/*}/../lib/data\"");
        write(&tool.join("lib/data"), "data\n");
        write(&node.join("bin/linked"), "#!/bin/sh\necho linked");
        let secrets = [
            ".tool/credentials.toml",
            ".tool/conf/settings.xml",
            ".local/share/apps/node/etc/npmrc",
            ".local/share/keys",
            ".netrc",
        ];
        secrets.iter().for_each(|file| write(&fixture.home.join(file), "dummy-secret"));
        fs::create_dir_all(fixture.home.join(".local/bin")).unwrap();
        symlink(node.join("bin/linked"), fixture.home.join(".local/bin/linked")).unwrap();

        let folders = [&tool.join("bin"), &fixture.home.join(".local/bin"), &fixture.home]
            .map(|it| it.to_owned());
        let folders: Vec<&Path> = folders.iter().map(|it| it.as_path()).collect();
        let mut client = serve_with_path(&fixture, &folders, "");
        assert_eq!(client.sh("tool; linked"), "data\nlinked\n");
        assert_has(client.sh_fails("echo >>\"$(command -v tool)\""), "Read-only file system");
        assert_eq!(
            client.sh("grep -rl -e dummy-secret -e '^data' ../home; true"),
            "../home/.tool/lib/data\n"
        );

        let mut without = serve_with_path(&fixture, &folders, "[shell]\ntoolchains = false");
        assert_eq!(without.exec("tool")["exit_code"], 127);
    }
}

#[test]
fn a_folder_of_the_path_that_the_agent_can_change_grants_nothing() {
    let fixture = Fixture::new();
    write(&fixture.root.join("bin/own"), "#!/bin/sh\necho own");
    symlink(&fixture.out, fixture.root.join("planted")).unwrap();
    write(&fixture.base.join("private/bin/program"), "#!/bin/sh");
    symlink(fixture.base.join("private/bin/program"), fixture.root.join("bin/program")).unwrap();
    let mut client =
        serve_with_path(&fixture, &[&fixture.root.join("bin"), &fixture.root.join("planted")], "");
    assert_eq!(client.sh("own; ls .."), "own\nroot\n");
}

#[test]
fn several_roots_and_a_root_behind_a_link_keep_their_paths() {
    let fixture = Fixture::ordinary();
    let link = fixture.base.join("link");
    symlink(&fixture.root, &link).unwrap();
    let mut client = Client::start(fixture.command().arg("mcp").arg(&link).arg(&fixture.out));
    client.sh(&format!("cp {}/canary {}/copy", fixture.out.display(), link.display()));
    assert!(fixture.root.join("copy").exists());

    let mut by_variable = Client::start(fixture.command().arg("mcp").env("PLAYGROUND_ROOT", &link));
    assert_eq!(by_variable.sh(&format!("cd {} && ls copy", link.display())), "copy\n");
}

#[test]
fn a_root_that_is_swapped_before_the_first_command_is_still_the_one_that_was_opened() {
    for fixture in Fixture::for_each_user() {
        fixture.write("original", "");
        let mut client = fixture.serve();
        let moved = fixture.base.join("moved");
        fs::rename(&fixture.root, &moved).unwrap();
        symlink(&fixture.out, &fixture.root).unwrap();
        assert_eq!(client.sh("touch new; ls"), "new\noriginal\n");
        assert!(moved.join("new").exists() && !fixture.out.join("new").exists());
    }
}

#[test]
fn a_link_to_the_root_that_is_turned_before_the_first_command_grants_nothing() {
    let fixture = Fixture::ordinary();
    fixture.write("inside", "inside");
    let link = fixture.base.join("link");
    symlink(&fixture.root, &link).unwrap();
    let mut client = Client::start(fixture.command().arg("mcp").arg(&link));
    fs::remove_file(&link).unwrap();
    symlink(&fixture.out, &link).unwrap();
    assert_eq!(client.sh("cat inside"), "inside");
    for folder in [&link, &fixture.out] {
        assert_has(client.sh_fails(&format!("cat {}/canary", folder.display())), "No such file");
    }
}

#[test]
fn only_a_cargo_of_the_users_own_brings_its_cache() {
    for is_the_agents in [false, true] {
        let fixture = Fixture::ordinary();
        let cached = fixture.home.join(".cargo/registry/crate");
        write(&cached, "cached");
        let programs = if is_the_agents { &fixture.root } else { &fixture.out }.join("bin");
        write(&programs.join("cargo"), "");
        let mut server = fixture.command();
        let mut client = Client::start(server.env("PATH", programs).arg("mcp").arg(&fixture.root));
        let read = client.exec(&format!("cat {}", cached.display()));
        assert_eq!(read["stdout"], if is_the_agents { "" } else { "cached" }, "{read}");
    }
}

#[test]
fn a_chosen_rustup_home_without_toolchains_brings_no_other() {
    for is_chosen in [false, true] {
        let fixture = Fixture::ordinary();
        let usual = fixture.home.join(".rustup/toolchains/rustc");
        write(&usual, "usual");
        let programs = fixture.out.join("bin");
        write(&programs.join("rustup"), "");
        let mut server = fixture.command();
        server.env("PATH", programs).env_remove("RUSTUP_HOME");
        server.envs(is_chosen.then_some(("RUSTUP_HOME", &fixture.root)));
        let mut client = Client::start(server.arg("mcp").arg(&fixture.root));
        let read = client.exec(&format!("cat {}", usual.display()));
        assert_eq!(read["stdout"], if is_chosen { "" } else { "usual" }, "{read}");
    }
}
