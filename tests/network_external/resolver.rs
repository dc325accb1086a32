//! The confined proxy with the C library's own resolver, in namespaces that hold only this test.

use std::net::{TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::origin::{NAME, Origin, SECRET};
use crate::support::{Client, Fixture, assert_has, assert_lacks, cannot_run, is_root};

const INSIDE: &str = "PLAYGROUND_TEST_IN_NAMESPACES";

#[test]
fn a_name_is_resolved_once_and_its_address_is_checked() {
    let Some(fixture) = in_namespaces("a_name_is_resolved_once_and_its_address_is_checked") else {
        return;
    };
    let queries = answer_every_name_with_loopback();
    let [listed, unlisted] = [(); 2].map(|()| Origin::start(&fixture.base));
    let tables = format!("network.allow = ['{NAME}:*', '{}']", listed.address());
    let mut client = Client::start(listed.server(&fixture, &tables).env_remove("RES_OPTIONS"));

    assert_eq!(client.sh(&format!("curl -fsS https://{NAME}:{}/", listed.port)), "hello\n");
    assert_eq!(queries.load(Ordering::SeqCst), 1);
    assert_has(client.sh(&format!("curl -s http://{NAME}:{}/", unlisted.port)), "loopback address");
    assert_eq!(unlisted.seen(), "");
    assert_has(client.sh("curl -s http://denied.test/"), "network.allow");
    assert_has(client.sh_fails("curl -sS --noproxy '*' http://denied.test/"), "resolve host");
    assert_eq!(queries.load(Ordering::SeqCst), 2);
}

#[test]
fn git_clones_over_ssh_with_a_key_in_the_root() {
    let Some(fixture) = in_namespaces("git_clones_over_ssh_with_a_key_in_the_root") else { return };
    let queries = answer_every_name_with_loopback();
    let (port, out) = (start_sshd(&fixture), fixture.out.display());
    let tables = format!("network.allow = ['git.test:{port}', '127.0.0.1:{port}']");
    let mut client = fixture.serve_with(&tables);
    let clone = |host| {
        let ssh = "ssh -i key -o StrictHostKeyChecking=accept-new -o BatchMode=yes";
        format!("GIT_SSH_COMMAND='{ssh}' git clone -q ssh://root@{host}:{port}{out}/r {host}")
    };
    client.sh(&clone("git.test"));
    assert_eq!(fixture.read("git.test/file"), "cloned\n");
    let refused = client.exec(&clone("denied.test"));
    assert_has(refused["stderr"].to_string(), "Could not resolve hostname");
    assert_has(refused["notes"].to_string(), "denied.test is not in the policy's network.allow");
    assert_eq!(queries.load(Ordering::SeqCst), 1);
}

#[test]
fn node_fetches_without_the_proxy_variables() {
    let Some(fixture) = in_namespaces("node_fetches_without_the_proxy_variables") else { return };
    answer_every_name_with_loopback();
    let [origin, unlisted] = [(); 2].map(|()| Origin::start(&fixture.base));
    let (address, port) = (origin.address(), origin.port);
    let tables = format!(
        "[network]\nallow = ['*.test:*', '{address}']\n\
         credentials = [{{ host = '{NAME}:{port}', env = 'TOKEN' }}]"
    );
    let mut client = Client::start(origin.server(&fixture, &tables).env_remove("RES_OPTIONS"));
    // Node 20 ignores the variables. Later versions do without `NODE_USE_ENV_PROXY`.
    let node = |script: String| {
        format!("env -u NODE_USE_ENV_PROXY node --input-type=module -e \"{script}\"")
    };
    let fetch = |url: String| {
        let reply = format!("await fetch('{url}', {{ headers: {{ key: process.env.TOKEN }} }})");
        format!("console.log(await ({reply}).text());")
    };
    for scheme in ["http", "https"] {
        assert_has(client.sh(&node(fetch(format!("{scheme}://other.test:{port}/")))), "hello");
    }
    assert_lacks(origin.seen(), SECRET);
    assert_has(client.sh(&node(fetch(format!("https://{NAME}:{port}/")))), "hello");
    assert_has(origin.seen(), SECRET);

    // c-ares reads the replies itself.
    let resolve = "console.log(await (await import('dns')).promises.resolve4('other.test'))";
    assert_has(client.sh(&node(resolve.to_owned())), "198.18.0.1");

    // The session's own server, on that port of every address, doesn't take the connection.
    let own = format!(
        "(await import('http')).createServer((_, it) => it.end('own')).listen({}).unref();",
        unlisted.port
    );
    let at = |host| fetch(format!("http://{host}:{}/", unlisted.port));
    let inward = client.exec(&node(own + &at("127.0.0.1") + &at("other.test")));
    assert_eq!((&inward["stdout"], &inward["exit_code"]), (&"own\n".into(), &1.into()));
    assert_has(inward["notes"].to_string(), "loopback address");
    assert_eq!(unlisted.seen(), "");
}

/// Serves the repository `r`, outside the root, to the root's `key`. Gives the port.
fn start_sshd(fixture: &Fixture) -> u16 {
    let script = r#"ssh-keygen -q -t ed25519 -N '' -f host; ssh-keygen -q -t ed25519 -N '' -f "$0/key"
        printf '%s\n' "HostKey $PWD/host" "AuthorizedKeysFile $0/key.pub" 'StrictModes no' \
            'UsePAM no' 'PermitUserRC no' "SetEnv HOME=$PWD" >sshd_config
        mkdir -p /run/sshd
        git init -q r; cd r; echo cloned >file; git add file
        git -c user.name=a -c user.email=a@example.org commit -qm first"#;
    let mut prepare = fixture.program("sh");
    prepare.args(["-ec", script]).arg(&fixture.root).current_dir(&fixture.out);
    assert!(prepare.status().unwrap().success());
    let (listener, config) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), fixture.out.join("sshd_config"));
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let copy = || OwnedFd::from(client.try_clone().unwrap());
            let mut sshd = Command::new("/usr/sbin/sshd");
            sshd.arg("-ief").arg(&config).stdin(copy()).stdout(copy()).status().unwrap();
        }
    });
    port
}

/// A fixture, if this process is in the namespaces. Otherwise it runs `test` again in new ones.
fn in_namespaces(test: &str) -> Option<Fixture> {
    if !is_root() {
        cannot_run("it needs root, to make namespaces with a name server in them");
        return None;
    }
    let fixture = Fixture::new();
    if std::env::var_os(INSIDE).is_some() {
        return Some(fixture);
    }
    let settings = fixture.write("resolv.conf", "nameserver 127.0.0.1\n");
    let script = r#"ip link set lo up && mount --bind "$0" /etc/resolv.conf && exec "$@""#;
    let output = Command::new("unshare")
        .args(["--net", "--mount", "sh", "-c", script])
        .args([settings, std::env::current_exe().unwrap()])
        .arg(format!("resolver::{test}"))
        .env(INSIDE, "1")
        .output()
        .unwrap();
    assert_has(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()), " 1 passed");
    None
}

/// Counts the queries for an IPv4 address.
fn answer_every_name_with_loopback() -> Arc<AtomicUsize> {
    const TYPE_A: [u8; 4] = [0, 1, 0, 1];
    // The question's name, type and class; no time to live; four bytes of address.
    const RECORD: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1];
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    let queries = Arc::new(AtomicUsize::new(0));
    let counted = queries.clone();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, peer)) = socket.recv_from(&mut query) {
            let mut reply = query[..length].to_vec();
            reply[2..4].copy_from_slice(&[0x81, 0x80]);
            if reply.ends_with(&TYPE_A) {
                counted.fetch_add(1, Ordering::SeqCst);
                reply[7] = 1;
                reply.extend(RECORD);
            }
            socket.send_to(&reply, peer).unwrap();
        }
    });
    queries
}
