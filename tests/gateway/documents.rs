//! Clients known by a metadata document, which a TLS server of the test's own serves on loopback.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use crate::harness::{Application, Gateway, Hosting, Message, PUBLIC_URL, REDIRECT};
use crate::support::assert_has;

struct Publisher {
    address: SocketAddr,
    certificate: String,
    connections: Arc<AtomicUsize>,
}

fn answer(address: SocketAddr, path: &str) -> String {
    let mut document = json!({
        "client_id": format!("https://{address}{path}"),
        "client_name": "Published",
        "redirect_uris": [REDIRECT],
    });
    let mut status = "200 OK";
    match path {
        "/impostor" => document["client_id"] = format!("https://{address}/good").into(),
        "/large" => document["padding"] = "x".repeat(9000).into(),
        "/secret" => document["token_endpoint_auth_method"] = "client_secret_basic".into(),
        "/either" | "/signed" => {
            let other = if path == "/either" { "none" } else { "tls_client_auth" };
            document["token_endpoint_auth_method"] = "private_key_jwt".into();
            document["token_endpoint_auth_methods_supported"] = json!([other, "private_key_jwt"]);
        }
        "/moved" => status = "302 Found\r\nlocation: /good",
        _ => {}
    }
    format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{document}", document.to_string().len())
}

impl Publisher {
    fn start() -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "the one provider that is built in")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth();
        let config =
            Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, connections) =
            (listener.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
        let counter = Arc::clone(&connections);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                counter.fetch_add(1, Ordering::SeqCst);
                let mut tls =
                    StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), stream);
                if let Ok(request) = Message::read(&mut BufReader::new(&mut tls)) {
                    let _ = tls.write_all(
                        answer(address, request.first_line.split(' ').nth(1).unwrap()).as_bytes(),
                    );
                }
            }
        });
        Self { address, certificate: identity.cert.pem(), connections }
    }

    fn trusted_by(&self, hosting: &Hosting, flags: &[&str]) -> Gateway {
        let authorities = hosting.fixture.base.join("authorities.pem");
        std::fs::write(&authorities, &self.certificate).unwrap();
        let mut command = hosting.command(&["--public-url", PUBLIC_URL]);
        Gateway::start(command.args(flags).env("SSL_CERT_FILE", authorities))
    }

    fn application(&self, gateway: &Gateway, path: &str) -> Application {
        Application { address: gateway.address, id: format!("https://{}{path}", self.address) }
    }
}

#[test]
fn a_document_stands_in_for_registration_if_it_is_sound() {
    let (hosting, publisher) = (Hosting::new(), Publisher::start());
    hosting.tenant("a");
    let gateway =
        publisher.trusted_by(&hosting, &["--allow-client-address", &publisher.address.to_string()]);
    let good = publisher.application(&gateway, "/good");
    assert_has(good.page(&[]).body, format!("Published by {}", publisher.address));
    assert_eq!(good.page(&[("redirect_uri", "https://other.test/")]).status(), 400);
    let tokens = good.refresh(&good.connect(&hosting.invite("a")).refresh).tokens();
    assert_eq!(gateway.status_for(&tokens.access), 200);
    assert_eq!(publisher.connections.load(Ordering::SeqCst), 1);

    let either = publisher.application(&gateway, "/either");
    let tokens = either.refresh(&either.connect(&hosting.invite("a")).refresh).tokens();
    assert_eq!(gateway.status_for(&tokens.access), 200);

    for (path, complaint) in [
        ("/signed", "must be `none`"),
        ("/impostor", "not its own URL"),
        ("/secret", "must be `none`"),
        ("/large", "be fetched"),
        ("/moved", "be fetched"),
        ("/", "with a path"),
        ("/x/../good", "with a path"),
    ] {
        assert_has(publisher.application(&gateway, path).page(&[]).body, complaint);
    }
}

#[test]
fn a_private_address_is_never_dialled_unless_listed() {
    let (hosting, publisher) = (Hosting::new(), Publisher::start());
    let gateway = publisher.trusted_by(&hosting, &[]);
    for host in ["127.0.0.1", "localhost"] {
        let id = format!("https://{host}:{}/good", publisher.address.port());
        assert_has(Application { address: gateway.address, id }.page(&[]).body, "be fetched");
    }
    assert_eq!(publisher.connections.load(Ordering::SeqCst), 0);
}
