//! A git host on loopback: `git http-backend` behind TLS and a login. It takes CONNECT too, so as
//! the host's proxy it has a name.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::origin::{SECRET, certify};
use crate::support::{Client, Fixture};

#[derive(Clone)]
pub struct Forge {
    pub port: u16,
    folder: PathBuf,
    heads: Arc<Mutex<String>>,
    tls: Arc<ServerConfig>,
}

impl Forge {
    /// It has the empty repositories `acme/app.git` and `acme/other.git`.
    pub fn start(fixture: &Fixture, object_format: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, (pem, tls)) = (listener.local_addr().unwrap().port(), certify());
        let folder = fixture.base.join("forge");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("ca.pem"), pem).unwrap();
        let forge = Self { port, folder, heads: Arc::default(), tls: Arc::new(tls) };
        for name in ["acme/app.git", "acme/other.git"] {
            let init = ["init", "-q", "--bare", "-b", "main", "--object-format", object_format];
            assert!(forge.git().args(init).arg(name).status().unwrap().success());
        }
        let settings = "[safe]\ndirectory = *\n[receive]\nadvertisePushOptions\nshallowUpdate\n";
        fs::write(forge.folder.join(".gitconfig"), settings).unwrap();
        let server = forge.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.serve(client));
            }
        });
        forge
    }

    /// A server under `tables`, which has the forge's token as `TOKEN`.
    pub fn client(&self, fixture: &Fixture, tables: &str) -> Client {
        let policy = fixture.policy(tables);
        let mut command = fixture.command();
        command.arg("mcp").arg("--policy").arg(policy).arg(&fixture.root);
        command.env("SSL_CERT_FILE", self.folder.join("ca.pem")).env("TOKEN", SECRET);
        command.env("https_proxy", format!("http://127.0.0.1:{}", self.port));
        Client::start(command.env("RES_OPTIONS", "attempts:0"))
    }

    /// The names of a repository's refs, with spaces between.
    pub fn refs(&self, repository: &str) -> String {
        let list = ["-C", repository, "for-each-ref", "--format=%(refname)"];
        let listed = self.git().args(list).output().unwrap().stdout;
        String::from_utf8(listed).unwrap().trim().replace('\n', " ")
    }

    pub fn seen(&self) -> String {
        self.heads.lock().unwrap().to_lowercase()
    }

    pub fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &self.folder);
        git.current_dir(&self.folder);
        git
    }

    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        let mut first = [0];
        client.peek(&mut first)?;
        if first == *b"C" {
            read_head(&mut BufReader::new(&client))?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        }
        let session = ServerConnection::new(self.tls.clone()).unwrap();
        let mut stream = BufReader::new(StreamOwned::new(session, client));
        loop {
            let head = read_head(&mut stream)?;
            let body = read_body(&head, &mut stream)?;
            self.heads.lock().unwrap().push_str(&head);
            let (status, headers, body) = self.answer(&head, &body)?;
            let length = body.len();
            let head = format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {length}\r\n\r\n");
            stream.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
            stream.get_mut().flush()?;
        }
    }

    fn answer(&self, head: &str, body: &[u8]) -> io::Result<(String, String, Vec<u8>)> {
        let login = header(head, "authorization").trim_start_matches("Basic ");
        if !BASE64_STANDARD.decode(login).unwrap().ends_with(format!(":{SECRET}").as_bytes()) {
            return Ok(("401 Who".into(), "WWW-Authenticate: Basic\r\n".into(), Vec::new()));
        }
        let line: Vec<_> = head.split(' ').collect();
        let (path, query) = line[1].split_once('?').unwrap_or((line[1], ""));
        let mut backend = self.git();
        backend.arg("http-backend").env("GIT_PROJECT_ROOT", &self.folder).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "agent"),
            ("REQUEST_METHOD", line[0]),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", header(head, "content-type")),
            ("HTTP_CONTENT_ENCODING", header(head, "content-encoding")),
            ("GIT_PROTOCOL", header(head, "git-protocol")),
        ]);
        let mut backend = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let _ = backend.stdin.take().unwrap().write_all(body);
        let output = backend.wait_with_output()?.stdout;
        let headers = read_head(&mut &output[..])?;
        let status = Some(header(&headers, "status")).filter(|it| !it.is_empty());
        let (status, body) = (status.unwrap_or("200 OK").into(), output[headers.len()..].to_vec());
        Ok((status, headers[..headers.len() - 2].into(), body))
    }
}

fn header<'a>(head: &'a str, name: &str) -> &'a str {
    let mut headers = head.lines().filter_map(|line| line.split_once(": "));
    headers.find(|it| it.0.eq_ignore_ascii_case(name)).map_or("", |it| it.1)
}

fn read_head(stream: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

fn read_body(head: &str, stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut body = vec![0; header(head, "content-length").parse().unwrap_or(0)];
    stream.read_exact(&mut body)?;
    while header(head, "transfer-encoding") == "chunked" {
        let mut line = String::new();
        stream.read_line(&mut line)?;
        let length = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
        stream.by_ref().take(length).read_to_end(&mut body)?;
        stream.read_line(&mut line)?;
        if length == 0 {
            break;
        }
    }
    Ok(body)
}
