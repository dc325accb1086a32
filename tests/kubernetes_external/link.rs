//! The link, against the pod's own command.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::process::{Signal, kill_process};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use super::cluster::{CLUSTER, text, uid};
use crate::harness::{Hosting, NEW};
use crate::support::{PATIENCE, assert_has, assert_lacks, eventually};

pub const PORT: u16 = 8378;

/// The pod's greeting to a caller who expects the pod of one Secret, and shows a key of another.
#[expect(deprecated, reason = "as in the product")]
fn greeting(pod: &Value, expected: &Value, shown: Option<(&Value, &str)>) -> Result<u8, String> {
    let entry = |secret: &Value, name: &str| STANDARD.decode(text(&secret["data"][name])).unwrap();
    let mut trusted = RootCertStore::empty();
    trusted.add(entry(expected, "pod.crt").into()).unwrap();
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(trusted);
    let config = match shown {
        None => builder.with_no_client_auth(),
        Some((secret, whose)) => {
            let key = PrivatePkcs8KeyDer::from(entry(secret, &format!("{whose}.key")));
            let certificate = entry(secret, &format!("{whose}.crt")).into();
            builder.with_client_auth_cert(vec![certificate], key.into()).unwrap()
        }
    };
    let stream = TcpStream::connect((text(&pod["status"]["podIP"]), PORT)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let connection = ClientConnection::new(Arc::new(config), "pod".try_into().unwrap()).unwrap();
    let mut byte = [0];
    StreamOwned::new(connection, stream).read_exact(&mut byte).map_err(|it| it.to_string())?;
    Ok(byte[0])
}

#[test]
fn each_end_takes_only_the_other_end_of_its_own_job() {
    let hosting = Hosting::new();
    let gateway = hosting.serve(&[]);
    for tenant in ["a", "b"] {
        gateway.caller(&hosting.create(tenant, ""), NEW).sh("true");
    }
    let pod = hosting.object("pods", "a");
    let [own, other] = ["a", "b"].map(|tenant| hosting.object("secrets", tenant));

    assert_eq!(greeting(&pod, &own, Some((&own, "gateway"))), Ok(1));
    for shown in [None, Some((&other, "gateway")), Some((&other, "pod")), Some((&own, "pod"))] {
        assert_has(greeting(&pod, &own, shown).unwrap_err(), "received fatal alert");
    }

    // As when the address of b's pod has passed to a's.
    let ticket = |secret: &Value| {
        json!({
            "address": pod["status"]["podIP"],
            "pod_certificate": secret["data"]["pod.crt"],
            "certificate": own["data"]["gateway.crt"],
            "key": own["data"]["gateway.key"],
        })
    };
    for (expected, cause) in [(&own, "another version"), (&other, "invalid peer certificate")] {
        let mut link = hosting.fixture.command();
        link.args(["hosted", "pod-link", "nonsense"]);
        let output = link.env("PLAYGROUND_POD_TICKET", ticket(expected).to_string()).output();
        assert_has(String::from_utf8_lossy(&output.unwrap().stderr), cause);
    }
}

#[test]
fn silent_callers_keep_no_link_out() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    let _awake = hosting.wake("a");
    let (pod, keys) = (hosting.object("pods", "a"), hosting.object("secrets", "a"));
    let dial = |_| TcpStream::connect((text(&pod["status"]["podIP"]), PORT)).unwrap();
    let silent: Vec<_> = (0..70).map(dial).collect();

    assert_eq!(greeting(&pod, &keys, Some((&keys, "gateway"))), Ok(1));
    let is_open = |mut stream: &TcpStream| {
        stream.set_nonblocking(true).unwrap();
        stream.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    };
    // Had the link waited for a time-out, the first 64 would all be closed.
    assert!(is_open(&silent[20]));
    eventually("the oldest has made room", || !is_open(&silent[0]));
}

#[test]
fn the_pod_has_only_its_own_key_and_the_tenant_not_even_that() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.create("a", ""), hosting.serve(&[]));
    let caller = gateway.caller(&token, NEW);
    caller.sh("true");
    let keys = CLUSTER.node.mount(&hosting.object("pods", "a"), "keys");
    let key = keys.join("pod.key");
    assert!(key.exists() && !keys.join("gateway.key").exists());

    assert_has(caller.call("read_media_file", json!({ "path": key })).error(), "No such file");
    assert_has(caller.sh(&format!("cat {} 2>&1; true", key.display())), "No such file");
    assert_lacks(caller.sh("env"), "TICKET");
}

#[test]
fn a_pod_whose_command_is_killed_is_restarted_in_place() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    hosting.wake("a").sh("echo kept > file");
    let pod = hosting.object("pods", "a");
    kill_process(CLUSTER.node.process_of(&pod).unwrap(), Signal::KILL).unwrap();

    eventually("it serves again", || {
        hosting.mcp().args(["--tenant", "a"]).output().unwrap().status.success()
    });
    assert_eq!(hosting.wake("a").sh("cat file"), "kept\n");
    assert_eq!(uid(&hosting.object("pods", "a")), uid(&pod));
}

#[test]
fn attach_carries_large_streams_whole_and_apart() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    let mut random = fastrand::Rng::with_seed(8);
    let sent: Vec<u8> = (0..3 << 20).map(|_| random.u8(..)).collect();
    let mut command = hosting.fixture.command();
    command.args(["user", "attach", "a", "--", "sh", "-c", "cat; echo aside >&2; exit 9"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (mut stdin, sent) = (child.stdin.take().unwrap(), &sent);
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(sent).unwrap());
        child.wait_with_output().unwrap()
    });
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(9), &b"aside\n"[..]));
    assert!(output.stdout == *sent);
}

#[test]
fn attach_on_a_terminal_gives_a_terminal_of_that_size() {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

    let hosting = Hosting::new();
    hosting.create("a", "");
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut ours = std::fs::File::from(openpt(flags).unwrap());
    unlockpt(&ours).unwrap();
    let resize = |of: &std::fs::File, ws_row| {
        tcsetwinsize(of, Winsize { ws_row, ws_col: 99, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    };
    resize(&ours, 31);
    let script = "stty size; until [ \"$(stty size)\" = '42 99' ]; do sleep 0.1; done; \
                  echo resized; read -r word; echo \"$word-$TERM\"";
    let its = || ioctl_tiocgptpeer(&ours, flags).unwrap();
    let mut command = hosting.fixture.command();
    command.args([
        "user",
        "attach",
        "a",
        "--",
        "timeout",
        "--foreground",
        "60",
        "sh",
        "-c",
        script,
    ]);
    let mut child = command.env("TERM", "vt100").stdin(its()).stdout(its()).spawn().unwrap();
    drop(command);
    let mut screen = std::io::BufReader::new(ours.try_clone().unwrap());
    let mut expect = |wanted: &str| {
        let mut lines = std::io::BufRead::lines(&mut screen).map_while(Result::ok);
        assert!(lines.any(|line| line.contains(wanted)), "{wanted}");
    };

    expect("31 99");
    resize(&ours, 42);
    kill_process(rustix::process::Pid::from_child(&child), Signal::WINCH).unwrap();
    expect("resized");
    ours.write_all(b"typed\r").unwrap();
    expect("typed-vt100");
    assert!(child.wait().unwrap().success());
    assert!(tcgetattr(&ours).unwrap().local_modes.contains(LocalModes::ICANON), "left raw");
}
