//! Which request leads where, and the record that each leaves.

use std::rc::Rc;
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::stream::{self, StreamExt};
use http::request::Parts;
use http::{Method, Request, header};
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::call::Call;
use super::commands::Commands;
use super::error::{ApiError, Code};
use super::watch::Watchers;
use super::wire::{self, Messages, Reply, SINGLE, STREAMED, Timing, read_single};
use super::{entries, transfer};
use crate::sandbox::posix::session_files::SessionPath;
use crate::sandbox::protocol::CallNote;

const START: &str = "/process.Process/Start";
const POLL_WATCHER: &str = "/filesystem.Filesystem/GetWatcherEvents";
const HEALTH: &str = "/health";
const LONGEST_NAME: usize = 64;

#[derive(Default)]
pub(super) struct Routes {
    commands: Commands,
    watchers: Watchers,
}

impl Routes {
    pub(super) async fn answer(&self, call: &Rc<Call>, request: Request<Incoming>) -> Reply {
        let (started, (head, body)) = (Instant::now(), request.into_parts());
        let (route, kind) = (head.uri.path(), content_type(&head));
        let is_stream = kind == STREAMED && route != "/files";
        let outcome = match (require_the_user(&head), &head.method, route) {
            (Err(refusal), ..) => Err(refusal),
            (_, &Method::GET, HEALTH) => Ok(wire::single(&json!({}))),
            (_, &Method::GET | &Method::HEAD, "/files") => {
                transfer::download(call, parameter(&head, "path").as_deref())
            }
            (_, &Method::POST, "/files") => {
                let path = parameter(&head, "path");
                let written = transfer::upload(call, path.as_deref(), &head.headers, body).await;
                written.map(|files| wire::single(&files))
            }
            (_, &Method::POST, _) if is_stream => self.stream(call, &head, body).await,
            (_, &Method::POST, _) if kind == SINGLE => self.single(call, route, body).await,
            _ => Err(not_served()),
        };
        // A command has records of its own, and polling would fill the log.
        if outcome.is_err() || ![START, POLL_WATCHER, HEALTH].contains(&route) {
            let (name, paths, ok) = (name_of(&head), call.take_paths(), outcome.is_ok());
            let micros = u64::try_from(started.elapsed().as_micros()).unwrap_or(u64::MAX);
            let _ = call.note(&CallNote::Call { name, paths, ok, micros }).await;
        }
        outcome.unwrap_or_else(|error| match is_stream {
            true => wire::short_stream(Err(error)),
            false => wire::single_error(&error),
        })
    }

    async fn stream(
        &self,
        call: &Rc<Call>,
        head: &Parts,
        body: Incoming,
    ) -> Result<Reply, ApiError> {
        let (messages, timing) = (Messages::new(body), Timing::of(&head.headers));
        let in_event = json!({ "event": { "keepalive": {} } });
        let (events, keepalive) = match head.uri.path() {
            START => (self.commands.start(call, messages.only().await?, timing).await?, in_event),
            "/process.Process/Connect" => {
                (self.commands.connect(&messages.only().await?)?, in_event)
            }
            "/process.Process/StreamInput" => {
                self.commands.stream_input(messages).await?;
                return Ok(wire::short_stream(Ok(json!({}))));
            }
            "/filesystem.Filesystem/WatchDir" => {
                (self.watchers.stream(call, &messages.only().await?)?, json!({ "keepalive": {} }))
            }
            _ => return Err(not_served()),
        };
        Ok(wire::long_stream(events, timing, &keepalive))
    }

    async fn single(&self, call: &Call, route: &str, body: Incoming) -> Result<Reply, ApiError> {
        let (Self { commands, watchers }, done) = (self, |()| json!({}));
        let request = read_single::<Value>(body).await?;
        let answer = match route {
            "/process.Process/List" => Ok(commands.list()),
            "/process.Process/SendInput" => commands.send_input(parse(request)?).await.map(done),
            "/process.Process/CloseStdin" => commands.close_input(parse(request)?).await.map(done),
            "/process.Process/SendSignal" => commands.signal(&parse(request)?).map(done),
            "/process.Process/Update" => commands.update(&parse(request)?).map(done),
            "/filesystem.Filesystem/Stat" => entries::stat(call, &parse(request)?),
            "/filesystem.Filesystem/MakeDir" => entries::make_folder(call, &parse(request)?),
            "/filesystem.Filesystem/Move" => entries::rename(call, &parse(request)?),
            "/filesystem.Filesystem/Remove" => entries::remove(call, &parse(request)?).map(done),
            "/filesystem.Filesystem/ListDir" => {
                return entries::list(call, &parse(request)?).map(listing);
            }
            "/filesystem.Filesystem/CreateWatcher" => watchers.create(call, &parse(request)?),
            "/filesystem.Filesystem/RemoveWatcher" => watchers.remove(&parse(request)?).map(done),
            POLL_WATCHER => watchers.poll(&parse(request)?),
            _ => Err(not_served()),
        };
        answer.map(|message| wire::single(&message))
    }
}

fn parse<T: serde::de::DeserializeOwned>(request: Value) -> Result<T, ApiError> {
    T::deserialize(request).map_err(|cause| ApiError::invalid(format!("a bad request: {cause}")))
}

/// Each entry is described as it is sent, since all of them together would take much memory.
fn listing(paths: Vec<SessionPath>) -> Reply {
    let entries = paths.into_iter().filter_map(|path| entries::describe(&path).ok()).enumerate();
    let entries = entries.map(|(at, entry)| format!("{}{entry}", if at == 0 { "" } else { "," }));
    let texts = ["{\"entries\":[".to_owned()].into_iter().chain(entries).chain(["]}".to_owned()]);
    wire::reply(SINGLE, None, stream::iter(texts).map(|text| Ok(text.into())))
}

/// No process of a sandbox has a capability, or can change its user.
fn require_the_user(head: &Parts) -> Result<(), ApiError> {
    let basic = head.headers.get(header::AUTHORIZATION).map(|it| it.as_bytes());
    let basic = basic.and_then(|it| BASE64_STANDARD.decode(it.strip_prefix(b"Basic ")?).ok());
    let basic = basic.map(|it| String::from_utf8_lossy(&it).trim_end_matches(':').to_owned());
    match basic.into_iter().chain(parameter(head, "username")).find(|it| it != entries::USER) {
        Some(other) => Err(ApiError::invalid(format!(
            "the user {other:?} is refused: a sandbox has only the user \"user\", and no process \
             in it gains privileges. Leave `user` out"
        ))),
        None => Ok(()),
    }
}

/// An empty one counts as absent.
fn parameter(head: &Parts, name: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(head.uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|it| it.1.into_owned()).filter(|it| !it.is_empty())
}

fn content_type(head: &Parts) -> &str {
    let whole = head.headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
    whole.and_then(|it| it.split(';').next()).unwrap_or_default().trim()
}

/// For the audit log.
fn name_of(head: &Parts) -> String {
    let route = head.uri.path().trim_start_matches('/');
    match (&head.method, route) {
        (&Method::POST, "files") => "files/write".to_owned(),
        (_, "files") => "files/read".to_owned(),
        _ => route[..route.floor_char_boundary(LONGEST_NAME)].to_owned(),
    }
}

fn not_served() -> ApiError {
    let message = "a sandbox serves /files, and the Connect services process.Process and \
        filesystem.Filesystem as JSON; this request is for none of them";
    ApiError::new(Code::Unimplemented, message)
}
