//! `files.unhide`.

use serde_json::json;

use crate::policy;
use crate::support::{Client, Fixture, assert_has};

/// A server under a policy that extends `parent`, and that policy's path.
fn serve(fixture: &Fixture, parent: &str, settings: &str) -> (Client, String) {
    let file = fixture.base.join("child.toml");
    std::fs::write(&file, format!("version = 1\nextends = {parent:?}\n{settings}")).unwrap();
    let client = Client::start(fixture.command().args(["mcp", "--policy"]).arg(&file));
    (client, file.to_str().unwrap().to_owned())
}

#[test]
fn an_unhidden_pattern_shows_to_tools_shell_git_and_explain_and_no_other_does() {
    let fixture = Fixture::ordinary();
    for file in ["tests/tls.key", "deploy/tls.key", ".env"] {
        fixture.write(file, "text");
    }
    fixture.git(&["init", "-q"]);
    let settings = "files = { unhide = ['*.key'], hide = ['/deploy/*.key'] }";
    let (mut client, file) = serve(&fixture, "strict", settings);
    let explain = |path| policy(&fixture, &["explain", "--policy", &file, path]).1;

    assert_eq!(client.call("read_file", json!({ "path": "tests/tls.key" })).ok(), "text");
    assert_eq!(client.sh("cat tests/tls.key; git status -suall"), "text?? tests/tls.key\n");
    assert_has(explain("tests/tls.key"), ": allowed");
    for hidden in ["deploy/tls.key", ".env"] {
        assert_has(client.call("read_file", json!({ "path": hidden })).error(), "No such file");
        assert_has(client.sh_fails(&format!("cat {hidden}")), "Permission denied");
        assert_has(explain(hidden), "`files.unhide` lifts");
    }
}

#[test]
fn what_was_protected_before_it_was_hidden_is_protected_again() {
    let fixture = Fixture::new();
    fixture.write(".vscode/tasks.json", "{}");
    let parent = fixture.policy("files.hide = ['/.vscode']");
    let write = json!({ "path": ".vscode/tasks.json", "content": "" });
    let unhide = "files.unhide = ['/.vscode']";

    let (mut client, _) = serve(&fixture, parent.to_str().unwrap(), unhide);
    assert_eq!(client.call("read_file", json!({ "path": ".vscode/tasks.json" })).ok(), "{}");
    assert_has(client.call("write_file", write.clone()).error(), "files.protect: /.vscode");
    drop(client);

    let both = format!("{unhide}\nfiles.unprotect = ['/.vscode']");
    serve(&fixture, parent.to_str().unwrap(), &both).0.call("write_file", write).ok();
}
