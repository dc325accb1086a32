//! The sandbox API, through the official E2B SDKs. The cases are the scripts in `sdk_external/`.
//! It needs `tests/clients/install.sh`, and the system's Python, curl and git.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod harness;
mod support;

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::{env, fs, thread};

use harness::{Hosting, Message};
use support::Fixture;

const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/bin");
const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk_external");
const UNITTEST: [&str; 4] = ["python", "-B", "-m", "unittest"];

#[test]
fn python_under_root() {
    run_cases(Fixture::new(), &UNITTEST);
}

#[test]
fn python_under_an_ordinary_operator() {
    run_cases(Fixture::ordinary(), &UNITTEST);
}

#[test]
fn javascript() {
    run_cases(Fixture::new(), &["node", "--test", "--test-reporter=spec", "javascript.ts"]);
}

#[test]
fn the_readme_leads_to_a_first_sandbox() {
    let readme = include_str!("../README.md").split_once("## Sandboxes for programs").unwrap().1;
    let commands = readme.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let commands = commands.replace("8377", &listener().1);
    let hosting = Hosting::new();
    let (binary, path) = (hosting.fixture.binary(), env::var("PATH").unwrap());
    let mut bash = hosting.fixture.program("bash");
    bash.env("PATH", format!("{}:{TOOLS}:{path}", binary.parent().unwrap().display()));
    bash.args(["-ec", &format!("trap 'kill $!' EXIT\n{commands}")]);
    support::assert_has(succeed(&mut bash), "hello from /home/user\n");
}

fn run_cases(fixture: Fixture, command: &[&str]) {
    let hosting = Hosting { fixture };
    let (open_port, closed_port) = (web_server(), web_server());
    let policy = hosting.fixture.base.join("network.toml");
    let network = format!("[network]\nallow = [\"127.0.0.1:{open_port}\"]");
    fs::write(&policy, format!("version = 1\nextends = \"sandbox\"\n{network}\n")).unwrap();
    let tiny = hosting.system_of("tiny", &["/bin/bash", "/bin/rm", "/bin/sleep"]);
    fs::write(tiny.join("etc/greeting"), "hello\n").unwrap();
    hosting.run(&["template", "add", "tiny", "--from", tiny.to_str().unwrap()]);

    let gateway = hosting.serve(&[]);
    let url = format!("http://{}", gateway.address);
    let key = |name, flags: &[&str]| hosting.key(&gateway, name, flags).secret;
    let mut cases = Command::new(format!("{TOOLS}/{}", command[0]));
    cases.args(&command[1..]).current_dir(SCRIPTS).env_clear().env("PATH", "/usr/bin:/bin");
    cases.envs([
        ("E2B_API_URL", url.clone()),
        ("E2B_SANDBOX_URL", url),
        // For whatever an SDK might not send to those two.
        ("E2B_DOMAIN", "localhost".into()),
        ("E2B_API_KEY", key("main", &[])),
        ("SMALL_KEY", key("small", &["--max-sandboxes", "2"])),
        ("NETWORK_KEY", key("network", &["--policy", policy.to_str().unwrap()])),
        ("OPEN_PORT", open_port),
        ("CLOSED_PORT", closed_port),
    ]);
    succeed(&mut cases);
    support::eventually("every sandbox is gone", || hosting.sandbox_dirs().is_empty());
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().expect("run tests/clients/install.sh");
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{said}");
    said
}

fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    (listener, port)
}

/// Gives its port.
fn web_server() -> String {
    let (listener, port) = listener();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            if Message::read(&mut BufReader::new(&stream)).is_ok() {
                let _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\nreached");
            }
        }
    });
    port
}
