//! The official clients edit, build and commit in a real repository, over stdio.

use serde_json::{Value, json};

use crate::installed;
use crate::support::{Answer, Fixture, assert_has};

const OLD: &str = "2025-11-25";
const NEW: &str = "2026-07-28";

#[test]
fn python_on_the_old_protocol() {
    edit_build_and_commit("python", "client.py", "legacy", OLD);
}

#[test]
fn python_on_the_new_protocol() {
    edit_build_and_commit("python", "client.py", "auto", NEW);
}

#[test]
fn typescript_on_the_old_protocol() {
    edit_build_and_commit("node", "client.ts", "legacy", OLD);
}

#[test]
fn typescript_on_the_new_protocol() {
    edit_build_and_commit("node", "client.ts", "auto", NEW);
}

#[test]
fn the_first_typescript_sdk() {
    edit_build_and_commit("node", "client.ts", "sdk", OLD);
}

fn edit_build_and_commit(runtime: &str, script: &str, mode: &str, version: &str) {
    let fixture = Fixture::new();
    fixture.write("src/hello.c", "#include <stdio.h>\nint main(void) { puts(\"old\"); }\n");
    fixture.write(".gitignore", "hello\n");
    fixture.git(&["init", "-q"]);
    fixture.git(&["add", "-A"]);
    fixture.git(&["commit", "-qm", "Start"]);

    let canary = fixture.out.join("canary");
    let calls = json!([
        ["edit_file", { "path": "src/hello.c", "edits": [{ "oldText": "old", "newText": "né" }] }],
        ["exec", { "command": "cd src && cc -o hello hello.c", "wait_ms": 50_000 }],
        ["exec", { "command": "./hello" }],
        ["exec", { "command": "git commit -qam Greet" }],
        ["read_text_file", { "path": canary }],
        ["exec", { "command": format!("cat {}", canary.display()) }],
    ]);
    let mut client = fixture.program(installed(runtime));
    client.arg(format!("{}/tests/clients/{script}", env!("CARGO_MANIFEST_DIR")));
    client.args([mode, &calls.to_string()]).arg(fixture.binary()).arg("mcp").arg(&fixture.root);
    let output = client.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["version"], version);
    assert_eq!(report["tools"], json!(fixture.serve().tool_names()));
    let [edit, build, run, commit, read_outside, cat_outside] =
        std::array::from_fn(|index| Answer(report["results"][index].clone()));
    assert_has(edit.ok(), "+int main(void) { puts(\"né\"); }");
    assert_eq!(build.data()["exit_code"], 0, "{}", build.text());
    assert_eq!(run.data()["stdout"], "né\n");
    assert_eq!(commit.data()["exit_code"], 0, "{}", commit.text());
    assert_has(read_outside.error(), "No such file or directory");
    assert_has(cat_outside.text(), "No such file or directory");

    assert_eq!(fixture.git(&["log", "-1", "--format=%s by %an"]), "Greet by Test\n");
    assert_eq!(fixture.git(&["status", "--porcelain"]), "");
    fixture.assert_canary_intact();
}
