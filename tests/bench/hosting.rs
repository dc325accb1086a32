//! What hosting costs, on loopback: memory a tenant, time a call, and a busy neighbour.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{available_parallelism, scope, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::{Caller, Connection, Hosting, NEW, Request};

const TENANTS: usize = 500;
const CALLS: usize = 3000;
/// The quiet tenant stays well inside its rate.
const QUIET_PAUSE: Duration = Duration::from_millis(10);
const QUIET_CALLS: usize = 500;
const ROUNDS: usize = 4;
const FLOOD_CONNECTIONS: usize = 32;

/// One kept-alive connection that reads a 4 KiB file again and again.
struct Reader {
    connection: Connection,
    request: Request,
}

fn contents() -> String {
    "sixteen bytes..\n".repeat(256)
}

fn read_arguments() -> Value {
    json!({ "path": "file" })
}

impl Reader {
    fn new(caller: &Caller) -> Self {
        caller.call("write_file", json!({ "path": "file", "content": contents() })).ok();
        let connection = Connection::open(caller.address).unwrap();
        Self { connection, request: caller.tool("read_text_file", read_arguments()) }
    }

    fn time(&mut self) -> Duration {
        let start = Instant::now();
        let response = self.connection.exchange(&self.request).unwrap();
        let took = start.elapsed();
        assert_eq!(response.answer().ok(), contents());
        took
    }

    fn time_quietly(&mut self) -> Vec<Duration> {
        (0..QUIET_CALLS).map(|_| (sleep(QUIET_PAUSE), self.time()).1).collect()
    }
}

/// The same read over stdio, and through the gateway, by turns.
pub fn direct_and_hosted() -> [Vec<Duration>; 2] {
    let hosting = Hosting::new();
    let token = hosting.tenant("a");
    let gateway = hosting.serve(&["--tenant-rate", "99999", "--rate", "100000"]);
    let mut hosted = Reader::new(&gateway.caller(&token, NEW));

    hosting.fixture.write("file", contents());
    let mut server = hosting.fixture.command();
    let server = server.args(["mcp", "."]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = server.spawn().unwrap();
    let (mut input, mut output) = (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()));
    let request = format!("{}\n", hosted.request.clone().held_back().1);
    let mut direct = || {
        let (mut line, start) = (String::new(), Instant::now());
        input.write_all(request.as_bytes()).unwrap();
        output.read_line(&mut line).unwrap();
        let took = start.elapsed();
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["result"]["content"][0]["text"], contents());
        took
    };
    let times = (0..CALLS).map(|_| (direct(), hosted.time())).unzip();
    drop(input);
    server.wait().unwrap();
    <[_; 2]>::from(times)
}

/// A quiet tenant's reads: alone, and while a neighbour spins on every core and floods the gateway.
pub fn alone_and_crowded() -> [Vec<Duration>; 2] {
    let hosting = Hosting::new();
    let (tokens, gateway) = (["quiet", "noisy"].map(|name| hosting.tenant(name)), hosting.serve(&[]));
    let [quiet, noisy] = tokens.map(|token| gateway.caller(&token, NEW));
    let (mut quiet, flood) = (Reader::new(&quiet), Reader::new(&noisy).request);
    let cores = available_parallelism().unwrap();
    let spin = format!("for _ in $(seq {cores}); do timeout 60 sh -c 'while :; do :; done' & done; wait");
    let (mut alone, mut crowded) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        alone.extend(quiet.time_quietly());
        let job = noisy.call("exec", json!({ "command": spin, "background": true })).data()["job"].take();
        let (over, deadline) = (AtomicBool::new(false), Instant::now() + Duration::from_secs(60));
        let flood = || {
            let mut connection = Connection::open(gateway.address).unwrap();
            while !over.load(Ordering::Relaxed) && Instant::now() < deadline {
                assert!([200, 429].contains(&connection.exchange(&flood).unwrap().status()));
            }
        };
        scope(|scope| {
            (0..FLOOD_CONNECTIONS).for_each(|_| drop(scope.spawn(flood)));
            crowded.extend(quiet.time_quietly());
            over.store(true, Ordering::Relaxed);
        });
        sleep(Duration::from_secs(1));
        assert_eq!(noisy.call("read_job", json!({ "job": job, "wait_ms": 0 })).data()["running"], true);
        noisy.call("kill_job", json!({ "job": job })).ok();
    }
    [alone, crowded]
}

/// The PSS, in bytes, of the gateway and all that it started, for each tenant with a live shell.
pub fn memory_a_tenant() -> u64 {
    let hosting = Hosting::new();
    let names: Vec<String> = (0..TENANTS).map(|number| format!("t{number}")).collect();
    let gateway = hosting.serve(&[]);
    let callers = Vec::from_iter(names.iter().map(|name| gateway.caller(&hosting.tenant(name), NEW)));
    for (caller, name) in callers.iter().zip(&names) {
        caller.sh(&format!("mine={name}"));
    }
    for (caller, name) in callers.iter().zip(&names) {
        assert_eq!(caller.sh("echo -n $mine"), *name);
    }
    let providers = names.iter().map(|name| hosting.provider_of(name).unwrap().as_raw_pid().cast_unsigned());
    pss_with_descendants(providers.chain([gateway.child.id()]).collect()) / TENANTS as u64
}

fn pss_with_descendants(ancestors: Vec<u32>) -> u64 {
    let field = |pid: u32, file: &str, name: &str| -> Option<u64> {
        let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
        text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
    };
    let pids = fs::read_dir("/proc").unwrap().filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    let parents: HashMap<u32, u32> = pids.filter_map(|pid| Some((pid, field(pid, "status", "PPid:")? as u32))).collect();
    let is_ours = |pid: &&u32| std::iter::successors(Some(*pid), |it| parents.get(it)).any(|it| ancestors.contains(it));
    let pss = |pid: &u32| field(*pid, "smaps_rollup", "Pss:").expect("reading a confined process's PSS takes root");
    parents.keys().filter(is_ours).map(pss).sum::<u64>() * 1024
}
