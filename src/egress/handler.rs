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
use tokio::sync::Mutex;

use super::forward::{Forwarder, Origin};
use super::guard::{Carrying, explain, known_addresses};
use super::network::{Stream, tunnel, within};
use super::proxy::{Proxy, Purpose};
use super::refusal::{Failure, Refusal};
use super::report::Reporter;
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
enum Sequel {
    Tunnel(Stream),
    Intercept(Target),
    WebSocket(OnUpgrade),
}

/// What lasts from one request on a stream to the next.
#[derive(Default)]
struct Conversation {
    forwarder: Forwarder,
    sequel: Option<(OnUpgrade, Sequel)>,
}

pub(super) struct Exchange {
    pub(super) proxy: Arc<Proxy>,
    pub(super) reporter: Arc<Reporter>,
}

impl Exchange {
    pub(super) async fn serve(&self, purpose: Purpose, client: Stream) -> io::Result<()> {
        let rest = match purpose {
            Purpose::Proxy => self.converse(client, Addressing::Proxy).await?,
            Purpose::Loopback(address) => self.relay(client, address).await?,
        };
        let rest = match rest {
            Some((client, Sequel::Intercept(target))) => self.intercept(client, &[target]).await?,
            other => other,
        };
        match rest {
            Some((client, Sequel::Tunnel(origin))) => tunnel(client, origin).await,
            Some((client, Sequel::WebSocket(origin))) => {
                tunnel(client, upgraded(origin).await?).await
            }
            Some((_, Sequel::Intercept(_))) | None => {}
        }
        Ok(())
    }

    /// A listed port of the host's loopback carries any protocol, unless it has a credential.
    async fn relay(
        &self,
        client: Stream,
        address: SocketAddr,
    ) -> io::Result<Option<(Stream, Sequel)>> {
        let target = Target::from(address);
        let localhost = Target { host: Host::Name("localhost".into()), port: address.port() };
        let mut names = vec![target.clone()];
        if known_addresses(&localhost).is_some_and(|known| known.contains(&address)) {
            names.push(localhost);
        }
        if names.iter().any(|name| self.proxy.has_secret_for(name)) {
            return self.intercept(client, &names).await;
        }
        let origin = self.open_tunnel(&target).await;
        let origin = origin.inspect_err(|failure| self.reporter.failed(Some(&target), failure));
        Ok(origin.ok().map(|origin| (client, Sequel::Tunnel(origin))))
    }

    /// Stands in for a credential's host, with or without TLS as the client begins.
    async fn intercept(
        &self,
        client: Stream,
        names: &[Target],
    ) -> io::Result<Option<(Stream, Sequel)>> {
        let mut client = BufReader::new(client);
        let tls = within(HEAD_TIME, client.fill_buf()).await?.first() == Some(&TLS_HANDSHAKE);
        let mut client: Stream = Box::new(client);
        if tls {
            client = self.proxy.authority.accept(client, names).await?;
        }
        self.converse(client, Addressing::Fixed { names, tls }).await
    }

    /// Answers requests until the client leaves, or one of them takes the stream over.
    async fn converse(
        &self,
        client: Stream,
        addressing: Addressing<'_>,
    ) -> io::Result<Option<(Stream, Sequel)>> {
        let conversation = Mutex::new(Conversation::default());
        let service = service_fn(|request| async {
            let conversation = &mut *conversation.lock().await;
            Ok::<_, Infallible>(self.answer(request, &addressing, conversation).await)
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
        match conversation.into_inner().sequel {
            Some((client, sequel)) => Ok(Some((upgraded(client).await?, sequel))),
            None => Ok(None),
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        addressing: &Addressing<'_>,
        conversation: &mut Conversation,
    ) -> Reply {
        let origin = match addressing {
            Addressing::Proxy => origin_by_url(&request),
            Addressing::Fixed { names, tls } => origin_by_name(&request, names, *tls),
        };
        let (target, answered) = match origin {
            Ok(origin) => {
                let answered = self.carry_out(request, &origin, addressing, conversation).await;
                (Some(origin.target), answered)
            }
            Err(refusal) => (None, Err(refusal.into())),
        };
        answered.unwrap_or_else(|failure| {
            self.reporter.failed(target.as_ref(), &failure);
            explanation(&failure)
        })
    }

    async fn carry_out(
        &self,
        mut request: Request<Incoming>,
        origin: &Origin,
        addressing: &Addressing<'_>,
        conversation: &mut Conversation,
    ) -> Result<Reply, Failure> {
        let target = &origin.target;
        if let Addressing::Proxy = addressing {
            // Before any look-up: a query for a name would itself carry data out.
            explain(&self.proxy.allow, target)?;
        }
        let client = hyper::upgrade::on(&mut request);
        if request.method() == Method::CONNECT {
            let sequel = if self.proxy.has_secret_for(target) {
                Sequel::Intercept(target.clone())
            } else {
                Sequel::Tunnel(self.open_tunnel(target).await?)
            };
            conversation.sequel = Some((client, sequel));
            return Ok(Response::new(Either::Right(Full::default())));
        }
        let mut response = conversation.forwarder.send(self, origin, request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            conversation.sequel =
                Some((client, Sequel::WebSocket(hyper::upgrade::on(&mut response))));
        }
        Ok(response.map(Either::Left))
    }

    async fn open_tunnel(&self, target: &Target) -> Result<Stream, Failure> {
        let connection = self.proxy.guard.connect(target, Carrying::Bytes).await?;
        self.reporter.connected(target, connection.address, &[]);
        Ok(connection.stream)
    }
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
fn explanation(failure: &Failure) -> Reply {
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
