//! Servers on loopback for sessions to reach: a web origin, and a stand-in for the host's proxy.
#![allow(dead_code, reason = "each suite uses a part")]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::Fixture;

pub const SECRET: &str = "s3cr3t-51d0c7e9";
pub const PLACEHOLDER: &str = "playground-TOKEN-placeholder";
/// A reserved name, which only the stand-in proxy knows.
pub const NAME: &str = "origin.test";

/// Serves a folder's files, or else `hello`, with or without TLS, and keeps each request's head.
/// It also takes CONNECT and absolute URLs, and answers them itself: so, as the host's proxy, it
/// gives sessions a named host with no resolver and no network.
#[derive(Clone)]
pub struct Origin {
    pub port: u16,
    /// The certificate of the authority that vouches for it.
    pub authority: PathBuf,
    pub folder: PathBuf,
    heads: Arc<Mutex<Vec<String>>>,
    tls: Arc<ServerConfig>,
}

impl Origin {
    pub fn start(base: &Path) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (pem, tls) = certify();
        let (authority, folder) =
            (base.join(format!("{port}.pem")), base.join(format!("www-{port}")));
        fs::write(&authority, pem).unwrap();
        fs::create_dir(&folder).unwrap();
        let origin = Self { port, authority, folder, heads: Arc::default(), tls: Arc::new(tls) };
        let server = origin.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.serve(client));
            }
        });
        origin
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// `playground mcp` under `tables`, trusting this origin, and with [`SECRET`] as `TOKEN`.
    pub fn server(&self, fixture: &Fixture, tables: &str) -> Command {
        let policy = fixture.policy(tables);
        let mut command = fixture.command();
        command.arg("mcp").arg("--policy").arg(policy).arg(&fixture.root);
        command.env("SSL_CERT_FILE", &self.authority).env("TOKEN", SECRET);
        // The C library then asks no name server at all.
        command.env("RES_OPTIONS", "attempts:0");
        command
    }

    /// The same, with this origin as the host's own proxy.
    pub fn chained_server(&self, fixture: &Fixture, tables: &str) -> Command {
        let mut command = self.server(fixture, tables);
        let url = format!("http://{}", self.address());
        command.env("http_proxy", &url).env("https_proxy", &url);
        command
    }

    /// Every request's head so far.
    pub fn seen(&self) -> String {
        self.heads.lock().unwrap().concat()
    }

    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        loop {
            let mut first = [0];
            client.peek(&mut first)?;
            if first == [0x16] {
                let session = ServerConnection::new(self.tls.clone()).unwrap();
                let mut stream = StreamOwned::new(session, client);
                while self.answer(&mut stream)? {}
                return Ok(());
            }
            if !self.answer(&mut client)? {
                return Ok(());
            }
        }
    }

    /// Says whether the connection stays open.
    fn answer(&self, stream: &mut (impl Read + Write)) -> io::Result<bool> {
        let (mut reader, mut head) = (BufReader::new(&mut *stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let lower = head.to_lowercase();
        let length = lower.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body)?;
        self.heads.lock().unwrap().push(head.clone());

        let path = head.split([' ', '?']).nth(1).unwrap();
        let file = self.folder.join(path.trim_start_matches('/'));
        let (status, body) = match path {
            _ if head.starts_with("CONNECT") => {
                return stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").map(|()| true);
            }
            _ if head.starts_with("POST") => ("200 OK", body),
            _ if path == "/" || path.starts_with("http://") => ("200 OK", b"hello\n".to_vec()),
            _ => fs::read(file).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body)),
        };
        let kind = if path.ends_with(".html") { "text/html" } else { "application/octet-stream" };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), &body].concat())?;
        stream.flush().map(|()| !lower.contains("connection: close"))
    }
}

#[expect(deprecated, reason = "the same provider as the product's")]
pub fn certify() -> (String, ServerConfig) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "test authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let names = [NAME, "other.test", "localhost", "127.0.0.1"].map(String::from);
    let leaf = CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap();
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(
        vec![leaf.der().clone()],
        PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
    );
    (authority.pem(), config.unwrap())
}
