//! The operator's side: a state directory, its tenants, and a gateway on a free port.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{FlockType, Pid, Signal, fcntl_getlk, kill_process};
use serde_json::Value;

use super::{Caller, Request};
use crate::support::Fixture;

/// Stands for a TLS proxy's name. Nothing ever connects to it.
pub const PUBLIC_URL: &str = "https://playground.test";

pub struct Hosting {
    pub fixture: Fixture,
}

pub struct Gateway {
    pub child: Child,
    pub address: SocketAddr,
    metrics: SocketAddr,
}

impl Hosting {
    pub fn new() -> Self {
        Self { fixture: Fixture::new() }
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        let output = self.fixture.command().args(arguments).output().unwrap();
        assert!(
            output.status.success(),
            "{arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    /// Gives the new tenant's token.
    pub fn tenant(&self, name: &str) -> String {
        self.run(&["user", "create", name])
    }

    /// The same, under the shipped `tenant` policy and `tables`.
    pub fn tenant_with(&self, name: &str, tables: &str) -> String {
        let policy = self.fixture.base.join(format!("{name}.toml"));
        std::fs::write(&policy, format!("version = 1\nextends = \"tenant\"\n{tables}\n")).unwrap();
        self.run(&["user", "create", name, "--policy", policy.to_str().unwrap()])
    }

    pub fn invite(&self, name: &str) -> String {
        self.run(&["invite", name])
    }

    /// The tenant's `/playground`, as the host sees it.
    pub fn root_of(&self, name: &str) -> PathBuf {
        self.fixture.state.join("hosting/tenants").join(name).join("root")
    }

    /// The tenant's running provider: the process that holds its lock.
    pub fn provider_of(&self, name: &str) -> Option<Pid> {
        let lock = std::fs::File::open(self.root_of(name).with_file_name("provider.lock")).ok()?;
        fcntl_getlk(&lock, &FlockType::WriteLock.into()).unwrap()?.pid
    }

    /// `mcp-http`, on a free port unless `flags` say where.
    pub fn command(&self, flags: &[&str]) -> Command {
        let mut command = self.fixture.command();
        command.args(["mcp-http", "--json", "--metrics-bind", "127.0.0.1:0"]).args(flags);
        if !flags.contains(&"--bind") {
            command.args(["--bind", "127.0.0.1:0"]);
        }
        command
    }

    pub fn serve(&self, flags: &[&str]) -> Gateway {
        Gateway::start(&mut self.command(flags))
    }

    pub fn serve_oauth(&self) -> Gateway {
        self.serve(&["--public-url", PUBLIC_URL])
    }

    pub fn audit(&self, flags: &[&str]) -> String {
        self.run(&[&["audit", "show", "--json"], flags].concat())
    }
}

/// Providers outlive a gateway, and a pile may carry the kernel's append flag.
impl Drop for Hosting {
    fn drop(&mut self) {
        let run =
            |arguments: &[&str]| self.fixture.command().args(arguments).output().unwrap().stdout;
        for key in std::fs::read_dir(self.fixture.state.join("hosting/keys")).into_iter().flatten()
        {
            run(&["api-key", "revoke", key.unwrap().path().file_stem().unwrap().to_str().unwrap()]);
        }
        let tenants: Vec<Value> =
            serde_json::from_slice(&run(&["user", "list", "--json"])).unwrap_or_default();
        for name in tenants.iter().filter_map(|tenant| tenant["name"].as_str()) {
            run(&["user", "destroy", name, "--purge", "--yes"]);
        }
    }
}

impl Gateway {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let urls: Value = serde_json::from_str(&line).expect("the gateway did not start");
        let address =
            |key: &str| urls[key].as_str().unwrap().split('/').nth(2).unwrap().parse().unwrap();
        Self { child, address: address("url"), metrics: address("metrics_url") }
    }

    /// After the handshake, if `version` has one.
    pub fn caller(&self, token: &str, version: &'static str) -> Caller {
        Caller::connect(self.address, token, version)
    }

    /// The status of a request that needs nothing but a valid token.
    pub fn status_for(&self, token: &str) -> u16 {
        let ping =
            Caller::new(self.address, token, super::OLD).request("ping", serde_json::json!({}));
        ping.send(self.address).status()
    }

    pub fn metrics(&self) -> String {
        Request::new("GET", "/metrics").send(self.metrics).body
    }

    pub fn metric(&self, name: &str) -> u64 {
        let (metrics, name) = (self.metrics(), format!("playground_{name} "));
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&name))
            .map_or(0, |it| it.parse().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
