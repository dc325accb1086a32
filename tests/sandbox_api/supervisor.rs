//! The supervisor, asked directly, as a subverted gateway could ask it.

use std::io::{IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::host::runs;
use crate::harness::Hosting;
use crate::support::{PATIENCE, assert_has, eventually};

/// Gives the socket on which the answer comes.
fn send(mut supervisor: &UnixStream, line: &str) -> UnixStream {
    writeln!(supervisor, "{line}").unwrap();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    recvmsg(supervisor, &mut [IoSliceMut::new(&mut byte)], &mut control, RecvFlags::CMSG_CLOEXEC)
        .unwrap();
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut sockets)) => sockets.next().unwrap().into(),
        _ => panic!("no socket came for {line}"),
    }
}

#[test]
fn its_verbs_reach_only_sandboxes_that_the_api_made() {
    let hosting = Hosting::new();
    let [lookalike, made, new] =
        ["a", "b", "c"].map(|it| format!("sbx{}{:019}", it, std::process::id()));
    hosting.run(&["api-key", "create", "k"]);
    let ((ours, theirs), (_usage, its_usage)) =
        (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
    ours.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut supervisor = (hosting.fixture.command().args(["hosted", "supervisor"]))
        .stdin(OwnedFd::from(theirs))
        .stdout(OwnedFd::from(its_usage))
        .spawn()
        .unwrap();
    let ask = |line: String| {
        let mut answer = String::new();
        send(&ours, &line).read_to_string(&mut answer).unwrap();
        answer
    };

    for tenant in ["team", &lookalike] {
        hosting.tenant(tenant);
        std::fs::write(hosting.root_of(tenant).join("canary"), "kept").unwrap();
        hosting.run(&["user", "suspend", tenant]);
        for verb in [
            "+destroy",
            "+pause",
            "+resume",
            "+measure",
            &format!("+fork {new}"),
            &format!("+snapshot {new}"),
        ] {
            assert_has(ask(format!("{verb} {tenant}")), "is not a sandbox");
        }
        assert_has(ask(format!("+create {tenant} k base")), "Failed");
        assert!(hosting.root_of(tenant).join("canary").exists());
        assert_eq!(hosting.json(&["user", "show", tenant])["status"], "suspended");
    }
    // Nor can it take a name that the operator may want later, or do without a key.
    assert_has(ask("+create other k base".into()), "is not a sandbox");
    assert_has(ask(format!("+create {new} absent base")), "no API key");
    assert_has(ask("+survey".into()), "[]");

    assert_has(ask(format!("+create {made} k base")), "Made");
    assert_has(hosting.refuses(&["user", "create", &made]), "a sandbox's id");
    for (verb, answer) in
        [("+pause", "Done"), ("+resume", "Made"), ("+measure", "Measured"), ("+destroy", "Done")]
    {
        assert_has(ask(format!("{verb} {made}")), answer);
    }
    assert_eq!(Vec::from_iter(hosting.sandbox_dirs()), [&*lookalike]);

    // What is made for a gateway that has gone is destroyed again.
    drop(send(&ours, &format!("+create {new} k base")));
    writeln!(&ours, "+destroy ../tenants").unwrap();
    assert!(!supervisor.wait().unwrap().success());
    eventually("it has ended", || !runs(&new));
    assert_eq!(Vec::from_iter(hosting.sandbox_dirs()), [lookalike]);
}
