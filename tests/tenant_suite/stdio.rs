//! `playground mcp --backend`.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::harness::Hosting;
use crate::support::{Client, assert_has};

impl Hosting {
    pub fn mcp(&self) -> Command {
        let mut command = self.fixture.command();
        command.arg("mcp").args(crate::backend::flags(self));
        command
    }
}

#[test]
fn a_tenant_is_made_on_first_use_and_keeps_its_shell_between_clients() {
    let hosting = Hosting::new();
    assert_eq!(Client::start(&mut hosting.mcp()).sh("kept=yes; pwd"), "/playground\n");
    assert_eq!(Client::start(&mut hosting.mcp()).sh("echo $kept"), "yes\n");
    assert_eq!(hosting.listed("default")["status"], "live");

    let mut other = Client::start(hosting.mcp().args(["--tenant", "other"]));
    assert_eq!(other.sh("echo $PLAYGROUND_TENANT$kept"), "other\n");
    other.send_line("not JSON");
    assert_eq!(other.next_message().unwrap()["error"]["code"], -32700);
    assert_eq!(other.sh("echo still here"), "still here\n");
}

#[test]
fn piped_input_is_answered_before_the_process_ends() {
    let hosting = Hosting::new();
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let arguments = json!({ "command": "sleep 0.2; echo $((6 * 7))th" });
    let params = json!({ "name": "exec", "arguments": arguments, "_meta": meta });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let mut server = hosting.mcp().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    write!(server.stdin.take().unwrap(), "{call}").unwrap();
    let output = server.wait_with_output().unwrap();
    assert!(output.status.success());
    assert_has(String::from_utf8_lossy(&output.stdout), "42th");
}
