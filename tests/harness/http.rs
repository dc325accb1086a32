//! HTTP/1.1 by hand, so that a test can send exactly the bytes that it means.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use crate::support::PATIENCE;

#[derive(Clone)]
pub struct Request {
    line: String,
    headers: Vec<(String, String)>,
    body: String,
}

/// A response, or a request as a stand-in server receives it.
#[derive(Debug, Clone)]
pub struct Message {
    pub first_line: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

pub struct Connection(pub BufReader<TcpStream>);

impl Request {
    pub fn new(method: &str, target: &str) -> Self {
        let line = format!("{method} {target} HTTP/1.1");
        Self { line, headers: Vec::new(), body: String::new() }.with("host", "localhost")
    }

    pub fn form(target: &str, pairs: &[(&str, &str)]) -> Self {
        let body =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        Self::new("POST", target)
            .with("content-type", "application/x-www-form-urlencoded")
            .body(body)
    }

    pub fn json(target: &str, body: &Value) -> Self {
        Self::new("POST", target).with("content-type", "application/json").body(body.to_string())
    }

    pub fn with(self, name: &str, value: &str) -> Self {
        self.without(name).also(name, value)
    }

    pub fn also(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self
    }

    pub fn body(self, body: String) -> Self {
        Self { body: body.clone(), ..self.with("content-length", &body.len().to_string()) }
    }

    pub fn chunked(self) -> Self {
        let body = format!("{:x}\r\n{}\r\n0\r\n\r\n", self.body.len(), self.body);
        Self { body, ..self.without("content-length").with("transfer-encoding", "chunked") }
    }

    /// The head, which asks the server to say when it wants the body, and that body.
    pub fn held_back(mut self) -> (Self, String) {
        let body = std::mem::take(&mut self.body);
        (self.with("expect", "100-continue"), body)
    }

    /// On a connection of its own.
    #[track_caller]
    pub fn send(&self, address: SocketAddr) -> Message {
        self.try_send(address).unwrap()
    }

    pub fn try_send(&self, address: SocketAddr) -> io::Result<Message> {
        Connection::open(address)?.exchange(self)
    }
}

impl Connection {
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn write(&mut self, Request { line, headers, body }: &Request) -> io::Result<()> {
        let headers: String =
            headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        self.0.get_mut().write_all(format!("{line}\r\n{headers}\r\n{body}").as_bytes())
    }

    pub fn read(&mut self) -> io::Result<Message> {
        Message::read(&mut self.0)
    }

    pub fn exchange(&mut self, request: &Request) -> io::Result<Message> {
        self.write(request)?;
        self.read()
    }
}

impl Message {
    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut message =
            Self { first_line: line(input)?, headers: Vec::new(), body: String::new() };
        while let Some((name, value)) = line(input)?.split_once(": ") {
            message.headers.push((name.to_ascii_lowercase(), value.into()));
        }
        let mut body =
            bytes(input, message.header("content-length").map_or(0, |it| it.parse().unwrap()))?;
        while message.header("transfer-encoding").is_some() {
            let length = usize::from_str_radix(&line(input)?, 16).unwrap();
            body.extend(bytes(input, length)?);
            line(input)?;
            if length == 0 {
                break;
            }
        }
        Ok(Self { body: String::from_utf8(body).unwrap(), ..message })
    }

    pub fn status(&self) -> u16 {
        self.first_line.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// The body, or the last event of a stream.
    #[track_caller]
    pub fn json(&self) -> Value {
        let whole = || serde_json::from_str(&self.body).ok();
        self.events().pop().or_else(whole).unwrap_or_else(|| panic!("not JSON: {self:?}"))
    }

    pub fn events(&self) -> Vec<Value> {
        let data = self.body.lines().filter_map(|line| line.strip_prefix("data:"));
        data.filter_map(|data| serde_json::from_str(data).ok()).collect()
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, reason: &str) {
        assert_eq!(
            (self.status(), self.json()["error"].as_str()),
            (status, Some(reason)),
            "{self:?}"
        );
    }
}

fn line(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    input.read_line(&mut line)?;
    line.strip_suffix("\r\n").map(String::from).ok_or(io::ErrorKind::UnexpectedEof.into())
}

fn bytes(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    input.read_exact(&mut bytes).map(|()| bytes)
}
