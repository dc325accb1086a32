//! Hosts under `network.ask`. The origin is on loopback, and notes when each connection arrives.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::json;

use super::bench::{Bench, by_turns, time};
use super::row::{Row, Unit};
use super::server::{Pipe, Server};

const ROUNDS: usize = 50;
/// In one command, so that the command's own cost doesn't count.
const CONNECTIONS: usize = 100;

pub fn measure(bench: &Bench) -> Vec<Row> {
    let (port, arrivals) = origin();
    let address = format!("127.0.0.1:{port}");
    let serve = |key: &str| {
        let policy = bench.scratch(&format!("{key}.toml"));
        let text = format!("version = 1\nextends = \"default\"\nnetwork.{key} = [{address:?}]\n");
        fs::write(&policy, text).unwrap();
        Server::start(bench.playground().arg("mcp").arg("--policy").arg(policy))
    };
    let (mut asking, mut allowing) = (serve("ask"), serve("allow"));
    let connect = format!("read -r line </dev/tcp/127.0.0.1/{port} && [ $line = hello ]");

    let mut watch = bench.playground();
    let watch = watch.args(["requests", "--watch", "--json"]).stderr(Stdio::null());
    let mut watcher = Pipe::open(watch);
    // A request that is listed shows that the watcher is up.
    asking.exec(": >.mcp.json");
    watcher.line();
    let mut held = Vec::new();
    for _ in 0..ROUNDS {
        let started = asking.call("exec", json!({ "command": connect, "background": true }));
        watcher.line();
        std::thread::sleep(Duration::from_millis(20));
        assert!(arrivals.try_recv().is_err(), "the connection wasn't held");
        let answered = Instant::now();
        time(bench.playground().args(["allow", &address]));
        held.push((arrivals.recv().unwrap() - answered).as_secs_f64());
        let ended = asking.call("read_job", json!({ "job": started.data()["job"] }));
        assert_eq!(ended.data()["exit_code"], 0, "{}", ended.text());
        time(bench.playground().args(["grants", "--revoke", &address]));
    }
    watcher.kill();

    time(bench.playground().args(["allow", &address]));
    let many = format!("for _ in {{1..{CONNECTIONS}}}; do {connect} || exit; done");
    let each = |server: &mut Server| server.exec(&many).0 / CONNECTIONS as f64;
    let times = by_turns(ROUNDS, 1, || each(&mut asking), || each(&mut allowing));
    vec![
        Row::new("from the start of `allow` to the held connection", Unit::Seconds, &held)
            .under(0.05),
        Row::timed("a connection that an answer allows", "`network.allow`", times).at_most(1.05),
    ]
}

fn origin() -> (u16, Receiver<Instant>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, (arrived, arrivals)) = (listener.local_addr().unwrap().port(), mpsc::channel());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = arrived.send(Instant::now());
            let _ = client.write_all(b"hello\n");
        }
    });
    (port, arrivals)
}
