//! Ordinary work in a draft, under the policy as ever.

use std::os::unix::fs::chown;

use serde_json::json;

use crate::support::{Client, Fixture, assert_has, assert_lacks, cannot_run, is_root};
use crate::{fails, in_draft, project, run, serve, server};

#[test]
fn the_file_tools_and_the_shell_see_one_layer_with_the_ignored_files_in_it() {
    for fixture in Fixture::for_each_user() {
        project(&fixture);
        let mut client = serve(&fixture, "d");
        assert_eq!(
            client.sh("cat target/warm; pwd"),
            format!("built\n{}\n", fixture.root.display())
        );
        client.call("write_file", json!({ "path": "src/tool", "content": "tool\n" })).ok();
        client.sh("echo shell >>src/tool; rm README");
        assert_eq!(
            client.call("read_text_file", json!({ "path": "src/tool" })).ok(),
            "tool\nshell\n"
        );
        client.call("read_text_file", json!({ "path": "README" })).error();
        assert_eq!(client.sh("git status --short"), " D README\n?? src/tool\n");
    }
}

#[test]
fn mv_and_move_file_rename_a_folder() {
    for fixture in Fixture::for_each_user() {
        project(&fixture);
        let mut client = serve(&fixture, "d");
        client.sh("mv target out");
        client.call("move_file", json!({ "source": "src", "destination": "lib" })).ok();
        assert_eq!(client.sh("ls; cat out/warm lib/deep/a.rs"), "README\nlib\nout\nbuilt\na\n");
    }
}

#[test]
fn git_mv_of_a_folder_changes_nothing_and_the_way_that_its_note_names_works() {
    for fixture in Fixture::for_each_user() {
        project(&fixture);
        assert_has(fails(&mut run(&fixture, &["--draft", "d"], "git mv src lib")), "`mv OLD NEW`");
        let mut client = serve(&fixture, "d");
        let result = client.exec("git mv src lib");
        assert_ne!(result["exit_code"], 0);
        assert_has(result["notes"].to_string(), "`git add -A OLD NEW`");
        assert_eq!(client.sh("git status --short; ls"), "README\nsrc\ntarget\n");

        let renamed = client.sh("mv src lib; git add -A src lib; git status --short");
        assert_eq!(renamed, "R  src/deep/a.rs -> lib/deep/a.rs\n");
        client.sh("git mv lib third; git mv README fourth");
        assert_lacks(fixture.serve().exec("echo EXDEV").to_string(), "draft");
    }
}

#[test]
fn a_file_of_another_group_stays_as_it_is_and_a_note_says_why() {
    if !is_root() {
        return cannot_run("it takes root to give a file to another group");
    }
    let fixture = Fixture::ordinary();
    let (own, shared) = (fixture.write("own", "real"), fixture.write("shared", "real"));
    let mut client = serve(&fixture, "d");
    chown(&shared, None, Some(4243)).unwrap();
    client.sh(&format!("echo >>{}", own.display()));
    assert_has(client.exec("echo >>shared")["notes"].to_string(), "`chgrp`");
    assert_eq!(client.sh("cat shared"), "real");
}

#[test]
fn a_protected_path_of_the_users_is_read_only_and_a_new_one_stays_in_the_draft() {
    for fixture in Fixture::for_each_user() {
        project(&fixture);
        fixture.write(".mcp.json", "{}");
        let mut client = serve(&fixture, "d");
        for path in [".mcp.json", ".git/hooks/pre-commit"] {
            assert_has(client.sh_fails(&format!("echo >{path}")), "Read-only file system");
            client.call("write_file", json!({ "path": path, "content": "" })).error();
        }
        let result = client.exec("mkdir .vscode; echo one >.vscode/tasks.json");
        assert_has(result["notes"].to_string(), "--protected");
        drop(client);
        assert_eq!(
            in_draft(&fixture, "d", "echo two >>.vscode/tasks.json; cat .vscode/*"),
            "one\ntwo\n"
        );
        assert!(!fixture.root.join(".vscode").exists());
    }
}

#[test]
fn a_repository_that_a_session_made_is_its_own_in_the_next_run_too() {
    let fixture = Fixture::ordinary();
    in_draft(&fixture, "d", "git init -q first; git -C first config a.b c; mv first second");
    assert_eq!(in_draft(&fixture, "d", "git -C second config a.b; rm -rf second"), "c\n");
}

#[test]
fn the_disk_limit_counts_the_draft_and_its_home() {
    let fixture = Fixture::ordinary();
    for (name, place) in [("root", "."), ("home", "~")] {
        let mut client = Client::start(&mut server(&fixture, name, "[limits]\ndisk = \"1MiB\""));
        let result = client.exec(&format!("head -c 500000 /dev/urandom >{place}/small"));
        assert_lacks(result.to_string(), "limits.disk");
        client.exec(&format!("head -c 900000 /dev/urandom >{place}/large"));
        drop(client);
        let mut client = Client::start(&mut server(&fixture, name, "[limits]\ndisk = \"1MiB\""));
        let refusal = client.call("write_file", json!({ "path": "more", "content": "x" })).error();
        assert_has(refusal, "limits.disk");
    }
}
