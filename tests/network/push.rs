//! Real git, against `git http-backend` over TLS, with a token that the session never holds.

use super::forge::Forge;
use crate::origin::{NAME, SECRET};
use crate::support::{Fixture, assert_has, assert_lacks};

const APP: &str = "acme/app.git";

fn tables(host: &str, push: &str) -> String {
    format!(
        "[network]\nallow = ['{host}']\ncredentials = [{{ host = '{host}', env = 'TOKEN' }}]\n\
         [[network.rules]]\nhost = '{host}'\npaths = ['/{APP}/**']\n{push}"
    )
}

/// A repository in the root with two commits, and a forge that has them as `main`.
fn start(fixture: &Fixture, object_format: &str) -> Forge {
    let forge = Forge::start(fixture, object_format);
    fixture.git(&["init", "-q", "-b", "main", "--object-format", object_format]);
    for message in ["one", "two"] {
        fixture.git(&["commit", "-q", "--allow-empty", "-m", message]);
    }
    let mut fetch = forge.git();
    fetch.args(["-C", APP, "fetch", "-q"]).arg(&fixture.root).arg("main:main");
    assert!(fetch.status().unwrap().success());
    forge
}

#[test]
fn an_agent_pushes_its_own_branches_and_no_other_without_the_token() {
    for fixture in Fixture::for_each_user() {
        let forge = start(&fixture, "sha1");
        fixture.git(&["remote", "add", "origin", &format!("git@{NAME}:{APP}")]);
        let mut client = forge.client(&fixture, &tables(NAME, "push = ['refs/heads/agent/*']"));
        client.sh("git fetch && git switch -qc agent/fix/typo && git commit -qm 3 --allow-empty");
        client.sh("git push -u origin agent/fix/typo && git tag v1");
        for (refs, reason) in [
            ("HEAD:main", "HEAD -> main (playground's network.rules: only refs/heads/agent/* may"),
            ("v1", "only refs/heads/agent/* may be pushed"),
            ("HEAD:agent/more HEAD:agent-x", "agent/more (playground's network.rules: another ref"),
            (":agent/fix/typo", "no ref may be deleted"),
        ] {
            assert_has(client.sh_fails(&format!("git push origin {refs}")), reason);
        }
        let other = client.sh_fails(&format!("git push git@{NAME}:acme/other.git HEAD:agent/x"));
        assert_has(other, "they permit git on /acme/app.git/**");
        assert_eq!(forge.refs(APP), "refs/heads/agent/fix/typo refs/heads/main");
        assert_eq!(forge.refs("acme/other.git"), "");
        assert_eq!(forge.seen().matches("post /acme/app.git/git-receive-pack").count(), 1);

        let ask = format!("printf 'url=https://{NAME}\\n' | git credential fill");
        assert_lacks(client.sh(&format!("env; git config --list; {ask}")), SECRET);
        let hosts = fixture.git(&["config", "--list"]).to_lowercase();
        for word in ["insteadof", "credential", "placeholder", "https:"] {
            assert_lacks(&hosts, word);
        }
    }
}

#[test]
fn every_spelling_of_a_remote_is_fetched_and_an_empty_list_pushes_nothing() {
    let fixture = Fixture::new();
    let forge = start(&fixture, "sha1");
    let mut client = forge.client(&fixture, &tables(NAME, "push = []"));
    for start in ["https://H/", "https://me@H/", "ssh://git@H/", "ssh://git@H:22/", "git@H:/"] {
        let url = start.replace('H', NAME) + APP;
        assert_has(client.sh(&format!("git ls-remote {url}")), "refs/heads/main");
    }
    let push = format!("git push git@{NAME}:{APP} HEAD:refs/heads/agent/x");
    assert_has(client.sh_fails(&push), "no ref may be pushed");
    let mut client = forge.client(&fixture, &tables(NAME, ""));
    assert_has(client.exec(&push)["notes"].to_string(), "all but a git push");
    assert_eq!(forge.refs(APP), "refs/heads/main");
}

#[test]
fn a_remote_is_left_to_ssh_where_the_policy_opens_that() {
    let fixture = Fixture::new();
    let forge = Forge::start(&fixture, "sha1");
    let remote = format!("git@{NAME}:{APP}");
    for (allow, is_left) in [("H", false), ("*:*", false), ("H', 'H:22", true), ("H:*", true)] {
        let tables = format!(
            "[network]\nallow = ['{}']\ncredentials = [{{ host = '{NAME}', env = 'TOKEN' }}]",
            allow.replace('H', NAME)
        );
        let url = forge.client(&fixture, &tables).sh(&format!("git ls-remote --get-url {remote}"));
        assert_eq!(url.trim() == remote, is_left, "{allow}: {url}");
    }
}

#[test]
fn large_shallow_and_sha256_pushes_with_options_are_read() {
    let fixture = Fixture::new();
    let forge = start(&fixture, "sha256");
    let host = format!("127.0.0.1:{}", forge.port);
    let mut client = forge.client(&fixture, &tables(&host, "push = ['refs/heads/agent/*']"));
    client.sh(&format!("git clone -q --depth 1 git@127.0.0.1:{APP} /tmp/app && cd /tmp/app"));
    client.sh("head -c 3M /dev/urandom >big && git add big && git commit -qm big");
    assert_has(client.sh_fails("git push origin HEAD:main"), "[remote rejected]");
    assert_lacks(forge.seen(), "transfer-encoding: chunked");
    client.sh("git push -o ci.skip --atomic origin HEAD:refs/heads/agent/big");
    assert_has(forge.seen(), "transfer-encoding: chunked");
    assert_eq!(forge.refs(APP), "refs/heads/agent/big refs/heads/main");
}
