//! A worker that serves HTTP in its sandbox, played by `http_worker.py`.

use serde_json::json;

use super::workers::{eval, failure};
use crate::harness::{Hosting, NEW, OLD};
use crate::support::{assert_has, eventually};

fn policy(more: &str) -> String {
    let script = include_str!("http_worker.py");
    format!(
        "[tenant.worker]\nurl = 'http://127.0.0.1:8000/mcp'\n{more}\n\
         command = ['python3', '-c', \'\'\'{script}\'\'\', 'for-${{PLAYGROUND_TENANT}}']"
    )
}

#[test]
fn workers_share_a_port_each_in_its_own_sandbox_with_its_own_bearer_and_are_restarted() {
    for hosting in Hosting::for_each_user() {
        std::fs::write(hosting.fixture.base.join("bearer"), "chosen\n").unwrap();
        let tokens = [
            hosting.create("a", &policy("")),
            hosting.create("b", &policy("token_file = 'bearer'")),
        ];
        let gateway = hosting.serve(&[]);
        let [a, b] = tokens.map(|token| gateway.caller(&token, OLD));
        let identity = "echo $PWD $PLAYGROUND_TENANT $PLAYGROUND_WORKER_TOKEN";
        assert_has(eval(&a, identity), "/playground a pgw_");
        assert_eq!(eval(&b, identity), "/playground b chosen");
        let hello = json!({ "protocolVersion": OLD, "capabilities": {}, "clientInfo": { "name": "", "version": "" } });
        assert_eq!(a.send("initialize", hello).json()["result"]["serverInfo"]["name"], "for-a");
        let canary = hosting.fixture.out.join("canary");
        assert_has(eval(&a, &format!("cat {}", canary.display())), "No such file");

        assert!(failure(&a, "kill -KILL $PPID").is_some());
        eventually("the crash shows", || hosting.listed("a")["reason"] == "crashed");
        assert_has(hosting.run(&["user", "logs", "a"]), "stdout is no part");
        assert_eq!(eval(&a, "echo again"), "again");
        hosting.run(&["user", "stop", "a"]);
        assert_eq!(hosting.listed("a")["reason"], "stopped");
    }
}

#[test]
fn a_read_only_credential_gets_only_the_tools_that_a_worker_declares_as_such() {
    let hosting = Hosting::new();
    hosting.create("a", &policy(""));
    let token = hosting.run(&["user", "token", "add", "a", "--label", "reader", "--read-only"]);
    let gateway = hosting.serve(&[]);
    let reader = gateway.caller(&token, NEW);
    assert_eq!(reader.tools().len(), 1);
    assert_eq!(reader.call("look", json!({ "script": "echo seen" })).ok(), "seen");
    for tool in ["eval", "unlisted"] {
        assert_has(reader.call(tool, json!({ "script": "touch made" })).error(), "read-only");
    }
    assert_eq!(hosting.inside("a", "ls"), "");
    assert_has(hosting.audit(&["--credential", "reader"]), "worker_call");
}
