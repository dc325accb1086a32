//! What the file tools read through a session.

use serde_json::json;

use crate::support::{Answer, CANARY, Client, Fixture, assert_has, assert_lacks};
use crate::{SECRET, User};

fn read(client: &mut Client, path: impl AsRef<std::path::Path>) -> Answer {
    client.call("read_text_file", json!({ "path": path.as_ref() }))
}

#[track_caller]
fn assert_absent(client: &mut Client, path: impl AsRef<std::path::Path>) {
    let path = path.as_ref();
    let arguments =
        json!({ "path": path, "pattern": "x", "source": path, "destination": "copied" });
    for tool in [
        "read_text_file",
        "read_media_file",
        "get_file_info",
        "list_directory",
        "directory_tree",
        "search_files",
        "search_text",
        "copy_file",
    ] {
        let expected = format!("No such file or directory: {}", path.display());
        assert_eq!(client.call(tool, arguments.clone()).error(), expected, "{tool}");
    }
}

#[test]
fn every_tool_reads_what_a_command_wrote_to_tmp_and_home_and_none_changes_it() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve();
        client.sh(r"umask 077; mkdir -p /tmp/w/in; echo needle >/tmp/w/in/a.txt; echo home >~/h
             printf '\x89PNG\r\n\x1a\n0000' >/var/tmp/shot; ln -s /tmp/w/in ~/link
             echo odd >/tmp/$'\xe9'");
        let home = client.sh("echo -n $HOME");
        for (path, text) in [
            ("/tmp/w/in/a.txt", "needle\n"),
            ("~/link/a.txt", "needle\n"),
            ("~/h", "home\n"),
            (&format!("{home}/h"), "home\n"),
            (r"/tmp/\xE9", "odd\n"),
        ] {
            assert_eq!(read(&mut client, path).ok(), text);
        }
        let shot = client.call("read_media_file", json!({ "path": "/var/tmp/shot" }));
        assert_eq!(shot.0["content"][0]["mimeType"], "image/png");
        for (tool, arguments, expected) in [
            ("read_multiple_files", json!({ "paths": ["~/h"] }), "home"),
            ("get_file_info", json!({ "path": "~/h" }), "size: 5"),
            ("list_directory", json!({ "path": "/tmp/w" }), "[DIR] in"),
            ("list_directory_with_sizes", json!({ "path": "/tmp/w/in" }), "7 B"),
            ("directory_tree", json!({ "path": "/tmp/w" }), "a.txt"),
            ("search_files", json!({ "path": "/tmp", "pattern": "**/*.txt" }), "/tmp/w/in/a.txt"),
            ("search_text", json!({ "path": "/tmp", "pattern": "need" }), "/tmp/w/in/a.txt:1:"),
            ("copy_file", json!({ "source": "~/h", "destination": "h" }), "copied"),
        ] {
            assert_has(client.call(tool, arguments).ok(), expected);
        }
        assert_eq!(fixture.read("h"), "home\n");

        let edits = json!([{ "oldText": "home", "newText": "x" }]);
        for (tool, arguments) in [
            ("write_file", json!({ "path": "~/h", "content": "x" })),
            ("append_file", json!({ "path": "~/h", "content": "x" })),
            ("edit_file", json!({ "path": "~/h", "edits": edits })),
            ("move_file", json!({ "source": "~/h", "destination": "moved" })),
        ] {
            assert_has(client.call(tool, arguments).error(), "can only read it");
        }
        client.call("delete_path", json!({ "path": "~/h" })).error();
        client.call("write_file", json!({ "path": "/tmp/w/new", "content": "" })).error();
        assert_eq!(client.sh("cat ~/h; ls /tmp/w"), "home\nin\n");

        drop(client);
        assert_eq!(read(&mut fixture.serve(), "~/h").ok(), "home\n", "before any command");
    }
}

#[test]
fn no_link_in_a_session_leads_further_and_the_hosts_tmp_stays_absent() {
    for fixture in Fixture::for_each_user() {
        fixture.write(".env", CANARY);
        let canary = fixture.out.join("canary");
        let mut client =
            fixture.serve_with("files.hide = ['.env']\nshell.login_files = ['.app/auth']");
        client.sh(&format!(
            "ln -s /tmp/mine out; cd /tmp; echo mine >mine; ln -s mine near; mkfifo fifo
             ln -s {canary:?} host; ln -s {:?} hidden; ln -s /proc/self proc; ln -s /etc etc
             mkdir ~/.app; echo {} | tee ~/.app/auth >shut; chmod 0 shut",
            fixture.root.join(".env"),
            CANARY.trim(),
        ));
        assert_eq!(read(&mut client, "/tmp/near").ok(), "mine\n");
        for path in [canary, fixture.out.clone(), fixture.state.clone(), fixture.root.join("out")] {
            assert_absent(&mut client, path);
        }
        let others = "/tmp/host /tmp/hidden /tmp/proc/environ /tmp/proc/fd /tmp/etc/passwd \
             /tmp/../etc/passwd /proc/self/mem /proc/1/root/etc /tmp/fifo /tmp/shut /tmp/missing \
             ~/.app/auth ~/../shell / /run out";
        others.split(' ').for_each(|path| assert_absent(&mut client, path));
        // The root lies in /tmp, so this goes through it.
        for path in ["/tmp", "~"] {
            let found = client.call("search_text", json!({ "path": path, "pattern": "canary" }));
            assert_eq!(found.ok(), "No matches found");
        }
        let names = client.call("search_files", json!({ "path": "/tmp", "pattern": "**" })).ok();
        assert_has(&names, "/tmp/mine");
        assert_lacks(&names, ".env");
    }
}

#[test]
fn grants_and_stores_are_read_as_far_as_the_shell_reads_them() {
    for user in User::each() {
        let python = ".local/share/uv/python/cpython-3.13";
        user.outside(&format!(
            "put lib/a.h header; put one.txt one; put two.txt $SECRET; ln -s ../two.txt lib/link
             put go/pkg/mod/dep/dep.go source; put {python}/os.py os; put {python}/pip.conf $SECRET"
        ));
        let (home, grants) = (&user.home, "read = ['~/lib', '~/one.txt']");
        for (path, text) in [("go/pkg/mod/dep/dep.go", "source\n"), ("one.txt", "one\n")] {
            assert_eq!(read(&mut user.serve(grants), home.join(path)).ok(), text);
        }
        let mut client = user.serve(grants);
        assert_eq!(read(&mut client, home.join("lib/a.h")).ok(), "header\n");
        for path in ["", "two.txt", "lib/link", "lib/../two.txt", &format!("{python}/pip.conf")] {
            assert_absent(&mut client, home.join(path));
        }

        user.outside(&format!("put one.txt saved; put {python}/pip.conf $SECRET"));
        assert_eq!(read(&mut client, home.join("one.txt")).ok(), "saved\n");
        assert_absent(&mut client, home.join(python).join("pip.conf"));
        let listed = client.call("list_directory", json!({ "path": home.join(python) }));
        assert_eq!(listed.ok(), "[FILE] os.py");
        let search = json!({ "path": home.join(".local/share/uv/python"), "pattern": SECRET });
        assert_eq!(client.call("search_text", search).ok(), "No matches found");
    }
}

#[test]
fn a_root_server_reads_none_of_roots_files_in_a_grant() {
    use std::os::unix::fs::PermissionsExt;

    if !crate::support::is_root() {
        return crate::support::cannot_run("it needs root");
    }
    let fixture = Fixture::new();
    let canary = fixture.out.join("canary");
    let mut client = fixture.serve_with(&format!("shell.read = [{:?}]", fixture.out));
    assert_eq!(read(&mut client, &canary).ok(), CANARY);
    std::fs::set_permissions(&canary, PermissionsExt::from_mode(0o600)).unwrap();
    assert_has(client.sh_fails(&format!("cat {canary:?}")), "Permission denied");
    assert_absent(&mut client, &canary);
    let search = json!({ "path": fixture.out, "pattern": "7f3a9c" });
    assert_lacks(client.call("search_text", search).ok(), CANARY.trim());
}

#[test]
fn the_tmp_of_the_latest_command_comes_first_and_goes_with_its_session() {
    let fixture = Fixture::ordinary();
    let mut client = fixture.serve();
    client.sh("echo first | tee /tmp/both >/tmp/own");
    let other = client.call("open_session", json!({})).data()["session"].clone();
    client.call("exec", json!({ "command": "echo second >/tmp/both", "session": other })).ok();
    assert_eq!(read(&mut client, "/tmp/both").ok(), "second\n");
    assert_eq!(read(&mut client, "/tmp/own").ok(), "first\n");
    client.call("exec", json!({ "command": "sleep 60", "background": true })).ok();
    assert_eq!(read(&mut client, "/tmp/both").ok(), "first\n", "while a command runs");
    client.call("destroy_session", json!({ "session": "default" })).ok();
    assert_absent(&mut client, "/tmp/own");
}

#[test]
fn without_a_shell_or_namespaces_no_more_is_read_than_the_shell_could() {
    let fixture = Fixture::ordinary();
    let canary = fixture.out.join("canary");
    let granting = fixture.policy(&format!("shell.read = [{:?}]", fixture.out));
    let serve = |policy: &std::path::Path| {
        Client::start(fixture.command().args(["mcp", "--policy"]).arg(policy))
    };
    assert_eq!(read(&mut serve(&granting), &canary).ok(), CANARY);
    let no_shell = fixture.base.join("no-shell.toml");
    std::fs::write(
        &no_shell,
        format!("version = 1\nextends = {granting:?}\nshell.enabled = false"),
    )
    .unwrap();
    let mut client = serve(&no_shell);
    assert_absent(&mut client, &canary);
    assert_absent(&mut client, "~");

    let mut client = serve("no-namespaces".as_ref());
    let tmp =
        client.sh(&format!("cd $TMPDIR; echo t | tee t >~/h; ln -s {canary:?} l; echo -n $PWD"));
    for path in [&format!("{tmp}/t"), "~/h"] {
        assert_eq!(read(&mut client, path).ok(), "t\n");
    }
    for path in [&format!("{tmp}/l"), &format!("{tmp}/../shell"), "/tmp", "/proc/self/environ"] {
        assert_absent(&mut client, path);
    }
}

#[test]
fn in_a_draft_the_drafts_own_home_is_read() {
    for fixture in Fixture::for_each_user() {
        fixture.serve().sh("echo real >~/h");
        let mut draft = Client::start(fixture.command().args(["mcp", "--draft", "d"]));
        assert_eq!(read(&mut draft, "~/h").ok(), "real\n");
        draft.sh("umask 077; mkdir /tmp/d; echo drafted | tee /tmp/d/t >~/h");
        for path in ["~/h", "/tmp/d/t"] {
            assert_eq!(read(&mut draft, path).ok(), "drafted\n");
        }
        assert_absent(&mut draft, fixture.out.join("canary"));
        assert_eq!(read(&mut fixture.serve(), "~/h").ok(), "real\n");
    }
}
