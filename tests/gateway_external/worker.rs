//! A real third-party server as a worker at a URL.

use serde_json::json;

use super::programs::{Background, script};
use crate::harness::{Hosting, NEW, OLD};
use crate::support::assert_has;

#[test]
fn a_third_party_server_at_a_url_serves_both_revisions_and_may_restart() {
    let hosting = Hosting::new();
    let start = |port: u16| {
        Background::listening(
            script(&hosting, "node", "tests/gateway_external/worker.ts").arg(port.to_string()),
        )
    };
    let (worker, port) = start(0);
    let route = format!("[tenant]\nworker = {{ url = \"http://127.0.0.1:{port}/mcp\" }}");
    let (token, gateway) = (hosting.tenant_with("a", &route), hosting.serve(&[]));

    for version in [OLD, NEW] {
        let caller = gateway.caller(&token, version);
        let result = |method, params| caller.send(method, params).answer().0;
        assert!(caller.tools().iter().any(|tool| tool["name"] == "echo"));
        assert_has(caller.call("echo", json!({ "message": "é" })).ok(), "é");
        assert!(result("prompts/get", json!({ "name": "simple-prompt" }))["messages"].is_array());
        assert!(result("prompts/list", json!({}))["prompts"][0].is_object());
        assert!(result("resources/templates/list", json!({}))["resourceTemplates"][0].is_object());
        let uri = result("resources/list", json!({}))["resources"][0]["uri"].take();
        assert_eq!(result("resources/read", json!({ "uri": uri }))["contents"][0]["uri"], uri);
        let prompt = json!({ "type": "ref/prompt", "name": "completable-prompt" });
        let start = json!({ "ref": prompt, "argument": { "name": "department", "value": "E" } });
        assert_eq!(
            result("completion/complete", start)["completion"]["values"],
            json!(["Engineering"])
        );

        let slow = json!({
            "name": "trigger-long-running-operation",
            "arguments": { "duration": 0.3, "steps": 3 },
            "_meta": { "progressToken": 7 },
        });
        let events = caller.send("tools/call", slow).events();
        assert_eq!(events.iter().filter(|event| event["params"]["progressToken"] == 7).count(), 3);
    }

    let caller = gateway.caller(&token, OLD);
    drop(worker);
    let worker = start(port);
    assert_has(caller.call("echo", json!({ "message": "again" })).ok(), "again");
    drop(worker);
    assert_has(caller.send("tools/list", json!({})).body, "can't be reached");
}
