//! The server's own proxy, when it is `https://` or `socks5://`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use crate::origin::{Origin, SECRET};
use crate::support::{Client, Fixture, assert_has, assert_lacks};
use crate::{get, proxied};

const TABLES: &str = "[network]\nallow = ['origin.test:*', '192.0.2.7:22']\n\
                      credentials = [{ host = 'origin.test:443', env = 'TOKEN' }]";

fn behind(url: &str, origin: &Origin, fixture: &Fixture) -> Client {
    Client::start(origin.server(fixture, TABLES).env("all_proxy", url))
}

/// A SOCKS5 server (RFC 1928, RFC 1929) that leads everywhere to `origin`. It tells each
/// connection's login and destination, and refuses the password `wrong`.
fn socks_server(origin: &Origin) -> (u16, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, origin, (tell, told)) =
        (listener.local_addr().unwrap().port(), origin.address(), channel());
    let serve = move |client: TcpStream| {
        let read = |count: u8| {
            let mut bytes = vec![0; count.into()];
            (&client).read_exact(&mut bytes).unwrap();
            bytes
        };
        let text = || String::from_utf8(read(read(1)[0])).unwrap();
        let write = |bytes: &[u8]| (&client).write_all(bytes).unwrap();
        let has_login = read(read(2)[1]).contains(&2);
        write(&[5, if has_login { 2 } else { 0 }]);
        let mut login = String::new();
        if has_login {
            read(1);
            login = format!("{}:{}@", text(), text());
            if login.contains("wrong") {
                return write(&[1, 1]);
            }
            write(&[1, 0]);
        }
        let host = if read(4)[3] == 3 { text() } else { format!("{:?}", read(4)) };
        let port = u16::from_be_bytes(read(2).try_into().unwrap());
        tell.send(format!("{login}{host}:{port}")).unwrap();
        write(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
        let origin = TcpStream::connect(&origin).unwrap();
        for (from, to) in [(&client, &origin), (&origin, &client)] {
            let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
            thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
        }
    };
    thread::spawn(move || listener.incoming().flatten().for_each(serve));
    (port, told)
}

#[test]
fn a_socks5_proxy_carries_every_kind_of_connection() {
    let fixture = Fixture::new();
    let origin = Origin::start(&fixture.base);
    let (port, told) = socks_server(&origin);
    for (start, login) in [("socks5://", ""), ("socks5h://me:p%40ss@", "me:p@ss@")] {
        let mut client = behind(&format!("{start}127.0.0.1:{port}"), &origin, &fixture);
        for (command, destination) in [
            (proxied("GET http://origin.test/", "A: b"), "origin.test:80"),
            (proxied("GET https://origin.test/", "Key: $TOKEN"), "origin.test:443"),
            (get("origin.test:22"), "origin.test:22"),
            (get("192.0.2.7:22"), "[192, 0, 2, 7]:22"),
        ] {
            assert_has(client.sh(&command), "hello");
            assert_eq!(told.try_recv().unwrap(), format!("{login}{destination}"));
        }
        assert_has(client.sh(&proxied("GET http://other.test/", "A: b")), " 403 ");
        assert!(told.try_recv().is_err());
        assert_lacks(client.sh("env"), "socks5");
    }
    assert_has(origin.seen(), SECRET);

    let mut client = behind(&format!("socks5://me:wrong@127.0.0.1:{port}"), &origin, &fixture);
    let reply = client.sh(&proxied("GET http://origin.test/", "A: b"));
    assert_has(&reply, "through the host's own proxy");
    assert_lacks(&reply, "wrong");
}

#[test]
fn an_https_proxy_is_used_once_it_has_proved_its_name() {
    let fixture = Fixture::new();
    let [trusted, untrusted] = [(); 2].map(|()| Origin::start(&fixture.base));
    let through =
        |proxy: &Origin| behind(&format!("https://me:pw@{}", proxy.address()), &trusted, &fixture);
    let request = proxied("GET http://origin.test/", "A: b");
    let mut client = through(&trusted);
    assert_has(client.sh(&request), "hello");
    assert_has(client.sh(&get("origin.test:22")), "hello");
    for part in ["GET http://origin.test/ ", "CONNECT origin.test:22 ", "Basic bWU6cHc="] {
        assert_has(trusted.seen(), part);
    }

    assert_has(through(&untrusted).sh(&request), format!("can't verify {}", untrusted.address()));
    assert_eq!(untrusted.seen(), "");
}
