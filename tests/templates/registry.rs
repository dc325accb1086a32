//! Pulling from a registry of the test's own, on loopback.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::images::{Image, Layer, digest, gzip, read};
use crate::harness::{Hosting, Message};
use crate::support::{assert_has, assert_lacks};

/// A status, more headers, and a body.
type Reply = (u16, String, Vec<u8>);

struct Server {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<Message>>>,
}

impl Server {
    /// `answer` gets the request, and its target.
    fn start(answer: impl Fn(&Message, &str) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = Message::read(&mut BufReader::new(&stream)).unwrap();
                let (status, headers, body) =
                    answer(&request, request.first_line.split(' ').nth(1).unwrap());
                requests.lock().unwrap().push(request);
                let head = format!(
                    "HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        server
    }

    fn pull(
        &self,
        hosting: &Hosting,
        name: &str,
        flags: &[&str],
        login: &str,
    ) -> Result<PathBuf, String> {
        let (ending, flags) = flags.split_first().unwrap();
        let mut add = hosting.fixture.command();
        add.args([
            "template",
            "add",
            name,
            "--from",
            &format!("{}/team/app{ending}", self.address),
        ]);
        hosting.finish_adding(name, add.args(flags).env("PLAYGROUND_REGISTRY_LOGIN", login))
    }
}

fn image() -> Image {
    Image::new(&[gzip(&Layer::new().file("marker", "pulled").tar())], json!({}))
}

fn serve(image: &Image, target: &str) -> Reply {
    let (name, index) = (target.rsplit('/').next().unwrap(), image.index.to_string().into_bytes());
    let is_index = target == "/v2/team/app/manifests/v1" || name == digest(&index);
    match if is_index { Some(&index) } else { image.blobs.get(name) } {
        Some(blob) => (200, String::new(), blob.clone()),
        None => (404, String::new(), Vec::new()),
    }
}

#[test]
fn an_image_is_pulled_by_tag_or_digest_and_one_that_differs_is_refused() {
    let (hosting, pinned) =
        (Hosting::new(), format!("@{}", digest(image().index.to_string().as_bytes())));
    let registry = Server::start(|_, target| serve(&image(), target));
    for (name, ending) in [("tag", ":v1"), ("digest", &pinned)] {
        assert_eq!(
            read(&registry.pull(&hosting, name, &[ending], "").unwrap(), "marker"),
            "pulled"
        );
    }
    assert_has(registry.pull(&hosting, "t", &[":v2"], "").unwrap_err(), "404");

    for altered in ["/manifests/", "/blobs/"] {
        let lying = Server::start(move |_, target| {
            let (status, headers, mut body) = serve(&image(), target);
            body.extend(target.contains(altered).then_some(b' '));
            (status, headers, body)
        });
        assert_has(
            lying.pull(&hosting, "t", &[&pinned], "").unwrap_err(),
            "doesn't match its digest",
        );
    }
    let endless = Server::start(|_, _| (200, String::new(), vec![b' '; 5 << 20]));
    assert_has(endless.pull(&hosting, "t", &[":v1"], "").unwrap_err(), "larger than 4 MiB");
    let circling = Server::start(|_, target| (307, format!("location: {target}\r\n"), Vec::new()));
    assert_has(circling.pull(&hosting, "t", &[":v1"], "").unwrap_err(), "redirects too often");
}

#[test]
fn a_registry_leads_to_no_other_private_address_and_its_token_goes_nowhere_else() {
    let hosting = Hosting::new();
    let storage = Server::start(|_, target| serve(&image(), target.split('?').next().unwrap()));
    let elsewhere = storage.address;
    let registry = Server::start(move |request, target| {
        let realm = format!("http://{}/token", request.header("host").unwrap());
        match (target, request.header("authorization")) {
            // `me:secret`
            (
                "/token?service=test&scope=repository%3Ateam%2Fapp%3Apull",
                Some("Basic bWU6c2VjcmV0"),
            ) => (200, String::new(), br#"{"token":"granted"}"#.into()),
            (_, Some("Bearer granted")) if target.contains("/blobs/") => (
                307,
                format!("location: http://{elsewhere}{target}?signature=s3cr3t\r\n"),
                Vec::new(),
            ),
            (_, Some("Bearer granted")) => serve(&image(), target),
            _ => (
                401,
                format!("www-authenticate: Bearer realm=\"{realm}\",service=\"test\"\r\n"),
                Vec::new(),
            ),
        }
    });
    let allowed = [":v1", "--allow-address", &elsewhere.to_string()];
    assert_has(
        registry.pull(&hosting, "t", &allowed, "").unwrap_err(),
        "PLAYGROUND_REGISTRY_LOGIN",
    );
    let complaint = registry.pull(&hosting, "t", &[":v1"], "me:secret").unwrap_err();
    assert_has(&complaint, "--allow-address");
    assert_lacks(&complaint, "s3cr3t");
    assert!(storage.requests.lock().unwrap().is_empty());

    assert_eq!(
        read(&registry.pull(&hosting, "t", &allowed, "me:secret").unwrap(), "marker"),
        "pulled"
    );
    let requests = storage.requests.lock().unwrap();
    assert!(requests.len() == 2 && requests.iter().all(|it| it.header("authorization").is_none()));
}
