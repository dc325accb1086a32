//! `hide`, `protect`, `append_only` and `read_only`, in the file tools and in the shell.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Client, Fixture, assert_has, assert_lacks};
use crate::{NOT_FOUND, READ_ONLY, SECRET, assert_unreadable};

#[test]
fn a_hidden_file_never_shows_and_a_write_to_it_fails() {
    for fixture in Fixture::for_each_user() {
        for path in [".env", "secrets/key"] {
            fixture.write(path, SECRET);
        }
        fixture.write("open", "plain");
        symlink(".env", fixture.root.join("link")).unwrap();
        let mut client = fixture.serve_with("files.hide = ['.env', 'secrets/']");
        assert_eq!(client.sh("cat open && cp open copy && ln open hard && echo x >>copy"), "plain");

        for path in [".env", "link", "secrets/key"] {
            assert_unreadable(&mut client, path);
            for (tool, arguments) in [
                ("get_file_info", json!({ "path": path })),
                ("write_file", json!({ "path": path, "content": "x" })),
                ("append_file", json!({ "path": path, "content": "x" })),
                ("copy_file", json!({ "source": path, "destination": "taken" })),
            ] {
                assert_eq!(client.call(tool, arguments).error(), format!("{NOT_FOUND}: {path}"));
            }
            for command in ["cp {} taken", "ln -L {} taken", "echo x >{}", "chmod 777 {}"] {
                assert_has(client.sh_fails(&command.replace("{}", path)), path);
            }
        }
        let moved = client.call("move_file", json!({ "source": ".env", "destination": "taken" }));
        assert_has(moved.error(), NOT_FOUND);
        for command in ["mv .env taken", "mv open .env", "rm -f .env", "mv secrets taken"] {
            assert_has(client.sh_fails(command), "busy");
        }
        assert_lacks(client.call("directory_tree", json!({ "path": "." })).ok(), "secrets");
        assert_lacks(client.call("list_directory", json!({ "path": "." })).ok(), ".env");
        let search = json!({ "pattern": "", "includeIgnored": true });
        assert_lacks(client.call("search_text", search).text(), SECRET);
        assert_lacks(client.exec("grep -R '' .").to_string(), SECRET);
        assert_eq!([fixture.read(".env"), fixture.read("secrets/key")], [SECRET; 2]);
    }
}

#[test]
fn renaming_a_parent_does_not_uncover_a_hidden_file() {
    let fixture = Fixture::new();
    fixture.write("conf/key", SECRET);
    fixture.write("free/.env", SECRET);
    let hide = "files.hide = ['conf/key', '.env']";
    let mut client = fixture.serve_with(hide);
    client.call("move_file", json!({ "source": "conf", "destination": "other" })).error();
    assert_has(client.sh_fails("mv conf other"), "busy");
    client.sh("mv free moved");
    client.call("copy_file", json!({ "source": "conf", "destination": "copy" }));
    for mut client in [client, fixture.serve_with(hide)] {
        assert_unreadable(&mut client, "conf/key");
        assert_unreadable(&mut client, "moved/.env");
        assert_lacks(client.exec("grep -R '' .").to_string(), SECRET);
    }
}

#[test]
fn a_hidden_file_that_the_host_replaces_or_adds_is_hidden_again() {
    let fixture = Fixture::new();
    fixture.write(".env", "old");
    fixture.write("app/main", "");
    let mut client = fixture.serve_with("files.hide = ['.env', 'conf/key']");
    assert_unreadable(&mut client, ".env");
    fs::rename(fixture.write("saved", SECRET), fixture.root.join(".env")).unwrap();
    assert_unreadable(&mut client, ".env");
    for later in ["conf/key", "app/.env", "new/deep/.env"] {
        fixture.write(later, SECRET);
        assert_unreadable(&mut client, later);
    }
    assert_has(client.sh_fails("mv conf other"), "busy");
}

#[test]
fn nothing_moves_into_a_protected_folder_and_its_parent_stays() {
    for fixture in Fixture::for_each_user() {
        fixture.write("ops/deploy/run", "kept");
        fixture.write("loose", "x");
        let mut client = fixture.serve_with("files.protect = ['ops/deploy']");
        for (source, destination) in
            [("loose", "ops/deploy/new"), ("ops", "x"), ("ops/deploy/run", "x")]
        {
            let moved =
                client.call("move_file", json!({ "source": source, "destination": destination }));
            assert_has(moved.error(), "files.protect");
        }
        let delete = json!({ "path": "ops", "recursive": true, "permanent": true });
        assert_has(client.call("delete_path", delete).error(), "files.protect");
        assert_has(client.sh_fails("mv loose ops/deploy/new"), READ_ONLY);
        assert_has(client.sh_fails("mv ops x"), "busy");
        assert_has(client.sh_fails("rm -r ops"), READ_ONLY);
        assert_has(client.sh_fails("ln ops/deploy/run hard"), "cross-device");
        assert_has(client.sh_fails("ln -s ops/deploy/run soft && echo x >soft"), READ_ONLY);
        assert_eq!(client.sh("mv loose ops/ && cat ops/deploy/*"), "kept");
    }
}

#[test]
fn a_new_protected_path_is_refused_to_tools_and_reported_from_the_shell() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    assert_has(
        client.call("create_directory", json!({ "path": ".vscode" })).error(),
        "files.protect",
    );
    assert_has(
        client.call("write_file", json!({ "path": ".mcp.json", "content": "" })).error(),
        "files.protect",
    );
    let created = client.call("exec", json!({ "command": "echo {} >.mcp.js''on" }));
    assert_has(created.ok(), ".mcp.json");
    assert_has(created.data().to_string(), ".mcp.json");
    assert!(!fixture.root.join(".mcp.json").exists());
    let log = fixture.command().args(["audit", "show", "--event", "change"]).output().unwrap();
    assert_has(String::from_utf8_lossy(&log.stdout), ".mcp.json");
}

#[test]
fn an_append_only_file_only_grows() {
    let fixture = Fixture::new();
    let journal = fixture.write("logs/journal", "1");
    fixture.write("other", "x");
    let mut client = fixture.serve_with("files.append_only = ['logs/journal']");
    let path = "logs/journal";
    for (tool, arguments) in [
        ("write_file", json!({ "path": path, "content": "" })),
        ("edit_file", json!({ "path": path, "edits": [{ "oldText": "1", "newText": "" }] })),
        ("move_file", json!({ "source": path, "destination": "away" })),
        ("move_file", json!({ "source": "logs", "destination": "away" })),
        ("delete_path", json!({ "path": path, "permanent": true })),
    ] {
        assert_has(client.call(tool, arguments).error(), "files.append_only");
    }
    for command in [": >logs/journal", "echo x >>logs/journal", "truncate -s0 logs/journal"] {
        assert_has(client.sh_fails(command), READ_ONLY);
    }
    for command in ["rm logs/journal", "mv other logs/journal", "mv logs away"] {
        assert_has(client.sh_fails(command), "busy");
    }
    client.call("append_file", json!({ "path": path, "content": "2" })).ok();
    assert_eq!(client.sh("cat logs/journal"), "12");
    fs::write(journal, "no flag keeps its owner from this").unwrap();
}

#[test]
fn read_only_unlists_the_writing_tools_and_binds_the_shell() {
    let fixture = Fixture::new();
    fixture.write("file", "kept");
    let mut client = Client::start(fixture.command().args(["mcp", "--policy", "read-only"]));
    let (all, listed) = (fixture.serve().tool_names(), client.tool_names());
    let writing = "write_file edit_file append_file create_directory move_file copy_file delete_path \
                   restore_checkpoint";
    for tool in writing.split(' ').map(String::from) {
        assert!(all.contains(&tool) && !listed.contains(&tool), "{tool}");
    }
    client.request(
        "tools/call",
        json!({ "name": "write_file", "arguments": { "path": "file", "content": "" } }),
    );
    for command in ["echo x >file", "touch new", "rm file", "chmod 0 file"] {
        assert_has(client.sh_fails(command), READ_ONLY);
    }
    assert_eq!(client.sh("cp file /tmp/scratch && cat /tmp/scratch"), "kept");
}

#[test]
fn policy_files_and_state_under_a_root_are_out_of_reach() {
    let mut fixture = Fixture::new();
    fixture.state = fixture.root.join("var/state");
    fixture.write("etc/child.toml", format!("version = 1\nextends = 'parent.toml'\n# {SECRET}"));
    fixture.write("etc/parent.toml", format!("version = 1\n# {SECRET}"));
    symlink("etc/child.toml", fixture.root.join("current.toml")).unwrap();
    let mut client = Client::start(fixture.command().args(["mcp", "--policy", "current.toml"]));
    for path in ["current.toml", "etc/child.toml", "etc/parent.toml", "var/state/audit/lock"] {
        assert_unreadable(&mut client, path);
    }
    for path in ["etc", "var", "current.toml"] {
        client.call("move_file", json!({ "source": path, "destination": "away" })).error();
        assert_has(client.sh_fails(&format!("mv {path} away")), "busy");
    }
    assert_has(crate::policy(&fixture, &["explain", "var/state"]).1, "hidden");
}

#[test]
fn a_lax_runs_home_is_not_a_strict_runs() {
    let fixture = Fixture::new();
    fixture.write(".env", SECRET);
    fixture.serve().sh("cp .env ~/kept");
    assert_eq!(fixture.serve().sh("cat ~/kept"), SECRET);
    assert_has(fixture.serve_with("files.hide = ['.env']").sh_fails("cat ~/kept"), NOT_FOUND);
}
