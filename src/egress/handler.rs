//! One connection from a session: what it asks for, and whether it may.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use super::address::known_addresses;
use super::connector::{Admission, admission};
use super::error::{ProxyError, Refusal};
use super::forward::{Forwarder, Origin};
use super::proxy::Proxy;
use super::report::Reporter;
use super::rules::{RuleRefusal, governs};
use super::transport::{Stream, tunnel, undelayed, within};
use super::upstream::Traffic;
use crate::policy::hosts::{Host, Target};

/// For a request's head, and so for an idle connection between requests.
const HEAD_TIME: Duration = Duration::from_secs(120);
const MAX_HEAD: usize = 64 << 10;
/// The first byte of every TLS handshake, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// How the requests on a stream name their origin.
enum Addressing<'a> {
    /// Each by its URL, or by CONNECT.
    Proxy,
    /// The stream already leads to one host, which has these names.
    Fixed { names: &'a [Target], tls: bool },
}

/// What becomes of a stream once HTTP has finished with it.
enum Upgrade {
    Tunnel(Stream),
    Intercept(Target),
    WebSocket(OnUpgrade),
}

/// What lasts from one request on a stream to the next.
#[derive(Default)]
struct HttpState {
    forwarder: Forwarder,
    upgrade: Option<(OnUpgrade, Upgrade)>,
}

pub(super) struct Handler {
    pub(super) proxy: Arc<Proxy>,
    pub(super) reporter: Arc<Reporter>,
    /// The host that the connection is for now, if only the user's answer opens it.
    by_answer: parking_lot::Mutex<Option<Target>>,
}

impl Handler {
    pub(super) fn new(proxy: Arc<Proxy>, reporter: Arc<Reporter>) -> Self {
        Self { proxy, reporter, by_answer: Default::default() }
    }

    /// It may wait for the user. Call it before any look-up.
    async fn admit(&self, target: &Target) -> Result<(), ProxyError> {
        *self.by_answer.lock() = None;
        if !self.proxy.connector.narrowing.lock().may_look_up(&target.host) {
            return Err(Refusal::Narrowed(target.clone()).into());
        }
        let asked = self.proxy.asked();
        if let Admission::Asked(_) = admission(&self.proxy.allow, &asked.ceiling, target)? {
            // No answer opens a port that the host's rules close.
            governs(&self.proxy.rules, target)?;
            asked.admit(target).await?;
            *self.by_answer.lock() = Some(target.clone());
        }
        Ok(())
    }

    /// Runs `serving`, unless the user takes back the answer that its connection rests on.
    pub(super) async fn unless_revoked(
        &self,
        serving: impl Future<Output = io::Result<()>>,
    ) -> io::Result<()> {
        tokio::select! {
            biased;
            served = serving => served,
            () = self.proxy.asked().until_revoked(|| self.by_answer.lock().clone()) => Ok(()),
        }
    }

    /// Serves a client of the port that the proxy variables name.
    pub(super) async fn serve_proxy(&self, client: Stream) -> io::Result<()> {
        match self.serve_http(client, Addressing::Proxy).await? {
            Some((client, Upgrade::Intercept(target))) => {
                finish(self.intercept(client, &[target]).await?).await
            }
            rest => finish(rest).await,
        }
    }

    /// Serves a client that has dialled `target` itself, as if it had sent CONNECT for it.
    pub(super) async fn serve_direct(&self, client: TcpStream, target: Target) -> io::Result<()> {
        if let Err(refusal) = self.admit(&target).await {
            return self.reset(client, &target, &refusal);
        }
        let mut names = vec![target.clone()];
        let localhost = Target { host: Host::Name("localhost".into()), port: target.port };
        let is_target = |address: &SocketAddr| Target::from(*address) == target;
        if known_addresses(&localhost).is_some_and(|known| known.iter().any(is_target)) {
            names.push(localhost);
        }
        if names.iter().any(|name| self.proxy.reads(name)) {
            return finish(self.intercept(undelayed(client)?, &names).await?).await;
        }
        // HTTP proxies commonly refuse CONNECT to port 80, and expect the requests themselves.
        if target.port == 80 && self.proxy.connector.chains_plain_http(&target) {
            let addressing = Addressing::Fixed { names: &names, tls: false };
            return finish(self.serve_http(undelayed(client)?, addressing).await?).await;
        }
        match self.open_tunnel(&target).await {
            Ok(Upgrade::Intercept(_)) => {
                finish(self.intercept(undelayed(client)?, &names).await?).await
            }
            Ok(tunnel) => finish(Some((undelayed(client)?, tunnel))).await,
            Err(failure) => self.reset(client, &target, &failure),
        }
    }

    /// The client's `connect` has succeeded, and a plain close would pass for an empty answer.
    pub(super) fn reset(
        &self,
        client: TcpStream,
        target: &Target,
        failure: &ProxyError,
    ) -> io::Result<()> {
        self.reporter.failed(target, failure);
        client.set_zero_linger()
    }

    /// Answers in the name of a host whose requests are read: over TLS, if the client begins a handshake.
    async fn intercept(
        &self,
        client: Stream,
        names: &[Target],
    ) -> io::Result<Option<(Stream, Upgrade)>> {
        let mut client = BufReader::new(client);
        let tls = within(HEAD_TIME, client.fill_buf()).await?.first() == Some(&TLS_HANDSHAKE);
        let mut client: Stream = Box::new(client);
        if tls {
            client = self.proxy.authority.accept(client, names).await?;
        }
        self.serve_http(client, Addressing::Fixed { names, tls }).await
    }

    /// Answers requests until the client leaves, or one of them takes the stream over.
    async fn serve_http(
        &self,
        client: Stream,
        addressing: Addressing<'_>,
    ) -> io::Result<Option<(Stream, Upgrade)>> {
        let state = Mutex::new(HttpState::default());
        let service = service_fn(|request| async {
            let state = &mut *state.lock().await;
            Ok::<_, Infallible>(self.answer(request, &addressing, state).await)
        });
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME)
            .max_header_size(MAX_HEAD)
            .preserve_header_case(true)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(client), service)
            .with_upgrades()
            .await
            .map_err(io::Error::other)?;
        match state.into_inner().upgrade {
            Some((client, upgrade)) => Ok(Some((upgraded(client).await?, upgrade))),
            None => Ok(None),
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        addressing: &Addressing<'_>,
        state: &mut HttpState,
    ) -> Reply {
        let origin = match addressing {
            Addressing::Proxy => origin_by_url(&request),
            Addressing::Fixed { names, tls } => origin_by_name(&request, names, *tls),
        };
        let (target, answered) = match origin {
            Ok(origin) => {
                let answered = self.execute(request, &origin, addressing, state).await;
                (origin.target.to_string(), answered)
            }
            Err(refusal) => (String::new(), Err(refusal.into())),
        };
        answered.unwrap_or_else(|failure| {
            self.reporter.failed(target, &failure);
            explanation(&failure)
        })
    }

    async fn execute(
        &self,
        mut request: Request<Incoming>,
        origin: &Origin,
        addressing: &Addressing<'_>,
        state: &mut HttpState,
    ) -> Result<Reply, ProxyError> {
        let target = &origin.target;
        if let Addressing::Proxy = addressing {
            // Before any look-up: a DNS query can itself carry data out, in the name.
            self.admit(target).await?;
        }
        let client = hyper::upgrade::on(&mut request);
        if request.method() == Method::CONNECT {
            state.upgrade = Some((client, self.open_tunnel(target).await?));
            return Ok(Response::new(Either::Right(Full::default())));
        }
        let mut response =
            state.forwarder.send(&self.proxy, &self.reporter, origin, request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            state.upgrade = Some((client, Upgrade::WebSocket(hyper::upgrade::on(&mut response))));
        }
        Ok(response.map(Either::Left))
    }

    /// Or says that the stream has to be read instead.
    async fn open_tunnel(&self, target: &Target) -> Result<Upgrade, ProxyError> {
        if !self.proxy.reads(target)
            && let (connection, false) = self.proxy.connect(target, Traffic::Tunnel).await?
        {
            self.reporter.connected(target, connection.address, &[]);
            return Ok(Upgrade::Tunnel(connection.stream));
        }
        Ok(Upgrade::Intercept(target.clone()))
    }
}

/// Carries the bytes of a stream that HTTP has finished with, if there is one.
async fn finish(rest: Option<(Stream, Upgrade)>) -> io::Result<()> {
    match rest {
        Some((client, Upgrade::Tunnel(origin))) => tunnel(client, origin).await,
        Some((client, Upgrade::WebSocket(origin))) => tunnel(client, upgraded(origin).await?).await,
        Some((_, Upgrade::Intercept(_))) | None => {}
    }
    Ok(())
}

fn origin_by_url(request: &Request<Incoming>) -> Result<Origin, Refusal> {
    let tls = match request.uri().scheme_str() {
        None if request.method() == Method::CONNECT => true,
        Some("https") => true,
        Some("http") => false,
        _ => return Err(Refusal::NotForAProxy),
    };
    let authority = request.uri().authority().ok_or(Refusal::NotForAProxy)?;
    Origin::parse(authority.as_str(), tls)
}

/// One address often serves many sites, and `Host` picks among them: a secret for one of them
/// must not be steered to another.
fn origin_by_name(
    request: &Request<Incoming>,
    names: &[Target],
    tls: bool,
) -> Result<Origin, Refusal> {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok());
    let origin = Origin::parse(host.unwrap_or_default(), tls)?;
    match names.iter().find(|name| name.host == origin.target.host) {
        Some(target) if request.method() != Method::CONNECT => {
            Ok(Origin { target: target.clone(), tls })
        }
        _ => Err(Refusal::ForeignHost(origin.target)),
    }
}

/// The cause goes into the status line too, which is all that most clients show of a CONNECT.
fn explanation(failure: &ProxyError) -> Reply {
    if let ProxyError::Rule(RuleRefusal::Push { report: Some(report), .. }) = failure {
        // Git shows neither of a push, but it does show a refusal in its own protocol.
        let mut reply = Response::new(Either::Right(Full::from(report.clone())));
        let result = HeaderValue::from_static("application/x-git-receive-pack-result");
        reply.headers_mut().insert(CONTENT_TYPE, result);
        return reply;
    }
    let text = format!("playground: {failure}");
    let mut reply = Response::new(Either::Right(Full::from(format!("{text}\n"))));
    *reply.status_mut() = failure.status();
    let plain = HeaderValue::from_static("text/plain; charset=utf-8");
    reply.headers_mut().insert(CONTENT_TYPE, plain);
    if let Ok(phrase) = ReasonPhrase::try_from(text) {
        reply.extensions_mut().insert(phrase);
    }
    reply
}

async fn upgraded(pending: OnUpgrade) -> io::Result<Stream> {
    Ok(Box::new(TokioIo::new(pending.await.map_err(io::Error::other)?)))
}
