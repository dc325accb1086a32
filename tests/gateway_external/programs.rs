//! Finding and running the outside programs.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::harness::{Gateway, Hosting};

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// `program` from the installed tools, with `script` from the project as its first argument.
pub fn script(hosting: &Hosting, program: &str, script: &str) -> Command {
    let program = in_project("target/tools/bin").join(program);
    assert!(program.exists(), "run tests/clients/install.sh first");
    let mut command = hosting.fixture.program(program);
    command.arg(in_project(script));
    command
}

#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?}\n{stdout}\n{stderr}");
    stdout.into()
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A gateway whose public URL is its own address.
pub fn reachable_gateway(hosting: &Hosting) -> Gateway {
    let address = format!("127.0.0.1:{}", free_port());
    hosting.serve(&["--bind", &address, "--public-url", &format!("http://{address}")])
}

/// A program that runs until this is dropped.
pub struct Background(pub Child);

impl Background {
    /// Starts a server that prints its port.
    pub fn listening(command: &mut Command) -> (Self, u16) {
        let mut server = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let port = server.line(|_| true).parse().unwrap();
        (server, port)
    }

    pub fn line(&mut self, wanted: impl FnMut(&String) -> bool) -> String {
        let lines = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        lines.map_while(Result::ok).find(wanted).expect("the program ended early")
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
