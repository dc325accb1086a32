//! The policy's rules and limits, as the file tools hold them.

use serde_json::json;

use crate::support::{Answer, Client, Fixture, assert_has, assert_lacks};

/// Every way to change the existing file `path`, which holds `a`, but appending.
fn changes(client: &mut Client, path: &str) -> [Answer; 2] {
    [client.write(path, "b"), client.edit(path, "a", "b")]
}

#[test]
fn read_only_lists_no_tool_that_writes() {
    let fixture = Fixture::new();
    fixture.write("f", "a");
    let writers = [
        "write_file",
        "append_file",
        "edit_file",
        "create_directory",
        "move_file",
        "copy_file",
        "delete_path",
    ];
    let usual = fixture.serve().tool_names();
    let mut client = Client::start(fixture.command().args(["mcp", "--policy", "read-only", "."]));
    let listed = client.tool_names();
    for tool in writers {
        assert!(usual.contains(&tool.into()) && !listed.contains(&tool.into()), "{tool}");
        let id = client.begin(tool, json!({ "path": "f", "content": "b" }));
        assert_has(client.response(id).to_string(), "Unknown tool");
    }
    assert_eq!(client.read("f").ok(), "a");
}

#[test]
fn a_protected_path_is_read_but_never_changed_or_made() {
    let fixture = Fixture::new();
    fixture.write("a/locked/f", "a");
    fixture.write("free", "a");
    fixture.link("link", "a/locked");
    fixture.link("a/locked/out", "../../free");
    let mut client = fixture.serve_with("[files]\nprotect = ['a/locked', 'absent/deep']");
    let mut refused = Vec::new();
    for path in ["a/locked/f", "link/f"] {
        assert_eq!(client.read(path).ok(), "a");
        refused.extend(changes(&mut client, path));
        refused.extend([client.append(path, "b"), client.rename(path, "x"), client.delete(path)]);
    }
    refused.extend([
        client.write("link/new", "b"),
        client.rename("free", "a/locked/new"),
        client.copy("free", "link/new"),
        client.on("create_directory", "link/new"),
        client.delete("a/locked/out"),
        client.rename("a", "b"),
        client.delete("a"),
    ]);
    for answer in refused {
        assert_has(answer.text(), "a/locked");
        assert_has(answer.error(), "files.protect");
    }
    assert_has(client.on("create_directory", "absent/deep/er").error(), "files.protect");
    assert_eq!(fixture.names(), ["a", "free", "link"]);
    assert_eq!(fixture.read("a/locked/f"), "a");

    client.copy("link/f", "copy").ok();
    client.edit("copy", "a", "b").ok();
    client.delete("link").ok();
}

#[test]
fn git_hooks_are_protected_in_every_repository() {
    let fixture = Fixture::new();
    fixture.write("sub/.git/hooks/pre-commit", "a");
    fixture.write("staged/hooks/pre-commit", "a");
    fixture.link("link", "staged");
    let mut client = fixture.serve();
    for answer in changes(&mut client, "sub/.git/hooks/pre-commit") {
        assert_has(answer.error(), "files.unprotect");
    }
    client.write("sub/.git/HEAD", "b").ok();
    assert_has(client.rename("sub/.git", "sub/aside").error(), "files.protect");
    assert_has(client.rename("staged", ".git").error(), "files.protect");
    assert_has(client.rename("link", ".git").error(), "policy");
    // The rule goes along with the repository.
    client.rename("sub", "renamed").ok();
    assert_has(client.write("renamed/.git/hooks/pre-commit", "b").error(), "files.protect");
}

#[test]
fn no_move_uncovers_or_covers_a_hidden_file() {
    let fixture = Fixture::new();
    for path in ["conf/key", "app/.env", "other/key", "plain/f"] {
        fixture.write(path, "a");
    }
    let mut client = fixture.serve_with("[files]\nhide = ['conf/key', 'spare/key', '.env']");
    for answer in
        [client.rename("conf", "c"), client.rename("other", "spare"), client.delete("app")]
    {
        assert_has(answer.error(), "a rule for something below it");
        assert_lacks(answer.text(), "key");
    }
    client.rename("plain", "spare").ok();
    client.rename("app", "moved").ok();
    assert_has(client.read("moved/.env").error(), "No such file");
    assert_eq!(fixture.names(), ["conf", "moved", "other", "spare"]);
}

#[test]
fn an_append_only_file_only_grows() {
    let fixture = Fixture::new();
    fixture.write("logs/journal", "a");
    fixture.link("link", "logs/journal");
    let mut client = fixture.serve_with("[files]\nappend_only = ['logs/journal', 'later']");
    let mut refused = Vec::from(changes(&mut client, "link"));
    refused.extend([
        client.rename("logs/journal", "x"),
        client.rename("logs", "x"),
        client.delete("logs/journal"),
        client.delete("logs"),
        client.write("later", "b"),
        client.copy("link", "later"),
    ]);
    for answer in refused {
        assert_has(answer.error(), "files.append_only");
    }
    client.append("link", "b").ok();
    client.append("later", "c").ok();
    assert_eq!((fixture.read("logs/journal"), fixture.read("later")), ("ab".into(), "c".into()));
}

#[test]
fn no_file_grows_past_the_size_limit() {
    let fixture = Fixture::new();
    let mut client = fixture.serve_with("[limits]\nfile_size = '1MiB'");
    let full = format!("a{}", "-".repeat((1 << 20) - 1));
    client.write("f", &full).ok();
    fixture.write("larger", format!("{full}-"));
    for answer in [
        client.append("f", "b"),
        client.edit("f", "a", "ab"),
        client.write("g", &format!("{full}-")),
        client.copy("larger", "g"),
    ] {
        assert_has(answer.error(), "limits.file_size");
    }
    assert!(fixture.read("f") == full && fixture.names() == ["f", "larger"]);
}

#[test]
fn over_the_disk_quota_only_growth_is_refused() {
    let fixture = Fixture::new();
    let mut client = fixture.serve_with("[limits]\ndisk = '1MiB'");
    let mut random = fastrand::Rng::with_seed(1);
    let large: String = (0..600 << 10).map(|_| random.alphanumeric()).collect();
    client.write("a", &large).ok();
    for answer in [client.write("b", &large), client.append("a", &large), client.copy("a", "b")] {
        assert_has(answer.error(), "limits.disk");
    }
    fixture.write("from-the-shell", &large);
    crate::support::eventually("the quota notices", || client.append("c", "x").is_error());
    client.write("a", &large[1..]).ok();
    client.rename("a", "b").ok();
    client.delete("b").ok();
    client.append("c", "x").ok();
}
