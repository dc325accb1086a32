//! Requests of a provider that works in a draft.

use serde_json::json;

use super::user::{ASK, Watcher, list, plain, refused, user, user_fails, waiting};
use crate::origin::Origin;
use crate::support::{Client, Fixture, assert_has, assert_lacks};

fn serve(fixture: &Fixture, tables: &str) -> Client {
    Client::start(
        Origin::start(&fixture.base).chained_server(fixture, tables).args(["--draft", "d"]),
    )
}

fn ask_to_write(fixture: &Fixture, client: &mut Client, path: &str, content: &str) -> String {
    client.call("write_file", json!({ "path": path, "content": content })).error();
    waiting(fixture, path)
}

#[test]
fn a_change_that_is_allowed_goes_into_its_draft_whether_that_is_open_or_not() {
    for fixture in Fixture::for_each_user() {
        let mut client = serve(&fixture, ASK);
        let id = ask_to_write(&fixture, &mut client, ".mcp.json", "one");
        assert_eq!(list(&fixture, "requests")[0]["draft"], "d");
        assert_has(user(&fixture, &["requests", "--draft", "d"]), "in the draft d");
        assert_has(user(&fixture, &["requests", "--draft", "other"]), "Nothing waits");
        assert_lacks(user(&fixture, &["changes"]), &id);
        assert_has(
            user_fails(&fixture, &["allow", &id, "--draft", "other"]),
            "there is no request",
        );

        let stale = ask_to_write(&fixture, &mut client, ".vscode/a", "stale");
        user(&fixture, &["allow", &id]);
        assert_eq!(client.sh("cat .mcp.json"), "one");
        client.call("write_file", json!({ "path": ".vscode/a", "content": "new" })).error();
        let new = list(&fixture, "requests").into_iter().find(|it| it["id"] != stale).unwrap();
        user(&fixture, &["allow", new["id"].as_str().unwrap(), "--draft", "d"]);
        assert_has(user_fails(&fixture, &["allow", &stale]), "has changed since");
        user(&fixture, &["deny", &stale]);

        let later = ask_to_write(&fixture, &mut client, ".mcp.json", "two");
        client.close_input();
        client.wait();
        let mut watcher = Watcher::start(&fixture, &[]);
        watcher.shows("Allow it?");
        watcher.type_line("y");
        watcher.shows("its draft isn't open");
        user(&fixture, &["allow", &later]);
        assert_eq!(serve(&fixture, ASK).sh("cat .mcp.json .vscode/a"), "twonew");
        assert_eq!(std::fs::read_dir(&fixture.root).unwrap().count(), 0);
    }
}

#[test]
fn git_configuration_can_be_allowed_in_an_open_draft_under_a_policy_that_does_not_ask() {
    let fixture = Fixture::ordinary();
    fixture.git(&["init", "-q"]);
    let mut client = serve(&fixture, "");
    client.sh("git config core.pager more");
    user(&fixture, &["allow", &waiting(&fixture, ".git/config")]);
    assert_has(client.call("read_text_file", json!({ "path": ".git/config" })).ok(), "more");
    assert_lacks(fixture.read(".git/config"), "more");
}

#[test]
fn a_draft_shares_its_hosts_with_the_real_roots() {
    let fixture = Fixture::ordinary();
    user(&fixture, &["allow", "a.test", "--always"]);
    let mut client = serve(&fixture, ASK);
    client.sh(&plain("a.test"));
    refused(&mut client, &plain("b.test"));
    user(&fixture, &["allow", &waiting(&fixture, "b.test:80"), "--draft", "d"]);
    client.sh(&plain("b.test"));
}
