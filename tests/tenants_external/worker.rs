//! A real third-party server as a tenant's worker: the reference filesystem server, from npm.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{FlockType, Signal, fcntl_getlk, kill_process};
use serde_json::json;

use crate::harness::{Hosting, NEW, OLD};
use crate::support::{assert_has, cannot_run, eventually};

/// Links or copies a folder to where a tenant's uid can reach it, as it may not the checkout.
fn bring(folder: &Path, to: PathBuf) -> PathBuf {
    if folder.starts_with("/usr") {
        return folder.to_owned();
    }
    let copy = |how| Command::new("cp").arg(how).arg(folder).arg(&to).output().unwrap().status;
    assert!(copy("-aTl").success() || copy("-aT").success());
    to
}

#[test]
fn the_reference_server_works_as_a_worker_and_is_confined() {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools");
    let Ok(node) = tools.join("bin/node").canonicalize() else {
        return cannot_run("run tests/clients/install.sh first");
    };
    let hosting = Hosting::new();
    let base = &hosting.fixture.base;
    let prefix = bring(node.ancestors().nth(2).unwrap(), base.join("node"));
    let packages = bring(&tools.join("node_modules"), base.join("node_modules"));
    let (node, server) = (
        prefix.join("bin/node"),
        packages.join("@modelcontextprotocol/server-filesystem/dist/index.js"),
    );
    std::fs::write(base.join("seed"), "seeded").unwrap();
    // It is told to serve everything, so only the sandbox stands in its way.
    let policy = format!(
        "shell.read = [{prefix:?}, {packages:?}]\n\
         tenant = {{ pile_seed = 'seed', worker.command = [{node:?}, {server:?}, '/'] }}"
    );
    let (token, gateway) = (hosting.tenant_with("a", &policy), hosting.serve(&[]));

    for version in [OLD, NEW] {
        let caller = gateway.caller(&token, version);
        assert!(caller.tools().iter().all(|tool| tool["name"] != "exec"), "this is our provider");
        let write = |path| caller.call("write_file", json!({ "path": path, "content": version }));
        let read = |path: &Path| caller.call("read_text_file", json!({ "path": path }));

        write("/playground/file").ok();
        assert_eq!(std::fs::read_to_string(hosting.root_of("a").join("file")).unwrap(), version);
        write("/pile/self.pile").error();
        assert_eq!(read(Path::new("/pile/self.pile")).ok(), "seeded");
        assert_has(read(&hosting.fixture.out.join("canary")).error(), "ENOENT");
    }

    let lock = std::fs::File::open(hosting.root_of("a").with_file_name("worker.lock")).unwrap();
    let worker = || fcntl_getlk(&lock, &FlockType::WriteLock.into()).unwrap().and_then(|it| it.pid);
    let first = worker().unwrap();
    kill_process(first, Signal::KILL).unwrap();
    let caller = gateway.caller(&token, NEW);
    let read = caller.tool("read_text_file", json!({ "path": "/playground/file" }));
    eventually("it serves again", || read.send(gateway.address).body.contains(NEW));
    assert_ne!(worker().unwrap(), first);
}
