//! A tenant's provider shapes each reply for the client that asked.

use serde_json::json;

use crate::harness::{Caller, Hosting, NEW, OLD};

#[test]
fn clients_that_share_a_tenant_each_get_replies_of_their_own_shape() {
    let hosting = Hosting::new();
    let token = hosting.tenant("a");
    let gateway = hosting.serve(&[]);
    let large = json!({ "path": "large", "content": "line\n".repeat(100_000) });
    gateway.caller(&token, NEW).call("write_file", large).ok();
    // The KiB of text, and whether there is a structured half.
    let shapes =
        [("claude-code", (42, false)), ("other", (255, true)), ("codex-mcp-client", (30, false))];
    for version in [OLD, NEW] {
        for (name, shape) in shapes {
            let info = json!({ "name": name, "version": "1" });
            let mut caller = Caller::new(gateway.address, &token, version);
            let mut call = json!({ "name": "read_text_file", "arguments": { "path": "large" } });
            if version == NEW {
                call["_meta"]["io.modelcontextprotocol/clientInfo"] = info;
            } else {
                let hello =
                    json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": info });
                caller.session =
                    caller.send("initialize", hello).header("mcp-session-id").map(String::from);
            }
            let read = caller.send("tools/call", call).answer();
            let is_structured = read.0.get("structuredContent").is_some();
            assert_eq!((read.ok().len() / 1024, is_structured), shape, "{name} on {version}");
        }
    }
}
