//! What a tenant has, and what it lacks.

use serde_json::json;

use crate::harness::{Hosting, NEW};
use crate::support::{assert_has, assert_lacks};

#[test]
fn the_root_is_playground_to_the_file_tools_and_the_shell() {
    for hosting in Hosting::for_each_user() {
        let (token, gateway) = (hosting.create("a", ""), hosting.serve(&[]));
        let caller = gateway.caller(&token, NEW);
        assert_eq!(caller.call("open_session", json!({})).data()["playground_root"], "/playground");
        caller.sh("git init -q . && echo shell > one");
        caller.call("write_file", json!({ "path": "/playground/two", "content": "tool\n" })).ok();
        assert_eq!(
            caller.sh("pwd; echo $PLAYGROUND_TENANT; cat one two; git status --short"),
            "/playground\na\nshell\ntool\n?? one\n?? two\n"
        );
        let checkpoint = caller.call("create_checkpoint", json!({})).data()["checkpoint"].take();
        caller.sh("rm one");
        let since = json!({ "checkpoint": checkpoint });
        assert_eq!(caller.call("diff_checkpoint", since.clone()).data()["removed"], json!(["one"]));
        caller.call("restore_checkpoint", since).ok();
        assert_eq!(caller.sh("cat one"), "shell\n");
    }
}

#[test]
fn a_tenants_own_policy_wins_and_the_gateways_is_for_the_rest() {
    let hosting = Hosting::new();
    let own = hosting.create("own", "shell.env = { FROM = \"own\" }");
    let plain = hosting.create_plain("plain");
    let fallback = hosting
        .write_policy("fallback", "shell.env = { FROM = 'gateway' }\ntenant.pile_seed = 'seed'");
    std::fs::write(hosting.fixture.base.join("seed"), "seeded").unwrap();
    let gateway = hosting.serve(&["--policy", &fallback]);
    assert_eq!(gateway.caller(&own, NEW).sh("echo $FROM $(cat $PILE)"), "own\n");
    assert_eq!(gateway.caller(&plain, NEW).sh("echo $FROM $(cat $PILE)"), "gateway seeded\n");
}

#[test]
fn home_outlives_a_change_of_policy() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    hosting.inside("a", "echo kept > ~/file");
    hosting.write_policy("a", "shell.env = { NEW = \"new\" }");
    assert_eq!(hosting.inside("a", "echo $NEW $(cat ~/file)"), "new kept");
}

#[test]
fn the_gateways_environment_stays_outside() {
    let hosting = Hosting::new();
    let token = hosting.create("a", "shell.pass_env = [\"PASSED\"]");
    let mut command = hosting.command(&[]);
    command.env("PASSED", "on-purpose").env("SECRET", "dummy-secret").env("PLAYGROUND_ROOT", "/");
    let gateway = crate::harness::Gateway::start(&mut command);
    let seen = gateway.caller(&token, NEW).sh("env; cat /proc/*/environ 2>/dev/null; true");
    assert_has(&seen, "PASSED=on-purpose");
    assert_lacks(&seen, "dummy-secret");
}

#[test]
fn a_full_quota_stops_its_own_tenant_only_until_it_deletes() {
    let hosting = Hosting::new();
    let tokens = ["full", "other"].map(|name| hosting.create(name, "limits.disk = \"1MiB\""));
    let gateway = hosting.serve(&[]);
    let [full, other] = tokens.map(|token| gateway.caller(&token, NEW));
    let write = |path: &str| json!({ "path": path, "content": "x".repeat(700_000) });

    full.call("write_file", write("first")).ok();
    assert_has(full.call("write_file", write("second")).error(), "limits.disk");
    assert_has(full.call("append_file", write("/pile/self.pile")).error(), "limits.disk");
    other.call("write_file", write("first")).ok();

    full.call("delete_path", json!({ "path": "first", "permanent": true })).ok();
    crate::support::eventually("there is room", || {
        !full.call("write_file", write("second")).is_error()
    });
}

#[test]
fn a_tenant_commits_as_itself_and_not_as_the_operator() {
    for hosting in Hosting::for_each_user() {
        assert_eq!(hosting.fixture.git(&["config", "user.name"]), "Test\n");
        hosting.create("a", "");
        let commit = "git init -q; git commit -q --allow-empty -m x; git log --format='%an %ae'";
        assert_eq!(hosting.inside("a", commit), "a a@localhost");
    }
}

#[test]
fn the_file_tools_read_the_tenants_own_tmp_and_home_and_no_others() {
    for hosting in Hosting::for_each_user() {
        let tokens = ["a", "b"].map(|name| hosting.create(name, ""));
        let gateway = hosting.serve(&[]);
        let [a, b] = tokens.map(|token| gateway.caller(&token, NEW));
        a.sh("umask 077; mkdir /tmp/in; echo mine | tee /tmp/in/file >~/file");
        b.sh("true");
        for path in ["/tmp/in/file", "~/file"] {
            assert_eq!(a.call("read_file", json!({ "path": path })).ok(), "mine\n");
            assert_has(b.call("read_file", json!({ "path": path })).error(), "No such file");
        }
        let canary = json!({ "path": hosting.fixture.out.join("canary") });
        assert_has(a.call("read_file", canary).error(), "No such file");
    }
}
