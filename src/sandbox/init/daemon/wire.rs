//! The Connect protocol, in its JSON form, which is all that the SDKs speak.
//!
//! A single message is the whole body. In a stream each has a byte of flags and four of length
//! before it, and the last one says how the stream ended.

use std::io;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::stream::{self, LocalBoxStream, Stream, StreamExt};
use http::{HeaderMap, HeaderValue, Response, header};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::error::{ApiError, Code};

const MAX_MESSAGE: usize = 16 << 20;
const PREFIX: usize = 5;
const END_OF_STREAM: u8 = 2;
const KEEPALIVE_SECONDS: u64 = 50;

pub(super) const SINGLE: &str = "application/json";
pub(super) const STREAMED: &str = "application/connect+json";

pub(super) type Reply = Response<StreamBody<LocalBoxStream<'static, io::Result<Frame<Bytes>>>>>;

/// A stream's messages. It ends with an error, or when the last sender has gone.
pub(super) type Events = mpsc::Receiver<Result<Value, ApiError>>;
pub(super) type EventSender = mpsc::Sender<Result<Value, ApiError>>;

/// How long a client wants a stream to last, and how long it may be silent.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    deadline: Option<Instant>,
    keepalive: Duration,
}

impl Timing {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let number = |name| headers.get(name)?.to_str().ok()?.parse().ok().filter(|it| *it > 0);
        let timeout = number("connect-timeout-ms").map(Duration::from_millis);
        let seconds = number("keepalive-ping-interval").unwrap_or(KEEPALIVE_SECONDS);
        Self {
            deadline: timeout.and_then(|it| Instant::now().checked_add(it)),
            keepalive: Duration::from_secs(seconds.min(KEEPALIVE_SECONDS)),
        }
    }

    pub(super) async fn until_deadline(self) -> ApiError {
        match self.deadline {
            Some(deadline) => sleep_until(deadline).await,
            None => std::future::pending().await,
        }
        ApiError::new(Code::DeadlineExceeded, "the call's time is up")
    }
}

pub(super) async fn read_single<T: DeserializeOwned>(body: Incoming) -> Result<T, ApiError> {
    let body = Limited::new(body, MAX_MESSAGE).collect().await.map_err(unreadable)?;
    serde_json::from_slice(&body.to_bytes()).map_err(unreadable)
}

/// A request that is a stream.
pub(super) struct Messages {
    body: Incoming,
    buffer: BytesMut,
}

impl Messages {
    pub(super) fn new(body: Incoming) -> Self {
        Self { body, buffer: BytesMut::new() }
    }

    pub(super) async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, ApiError> {
        loop {
            if let Some(&[flags, a, b, c, d]) = self.buffer.first_chunk() {
                let length = u32::from_be_bytes([a, b, c, d]) as usize;
                if flags != 0 || length > MAX_MESSAGE {
                    return Err(unreadable("a message is compressed, or larger than 16 MiB"));
                }
                if self.buffer.len() >= PREFIX + length {
                    self.buffer.advance(PREFIX);
                    let message = self.buffer.split_to(length);
                    return serde_json::from_slice(&message).map(Some).map_err(unreadable);
                }
            }
            match next_chunk(&mut self.body).await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(unreadable("it ends within a message")),
            }
        }
    }

    pub(super) async fn only<T: DeserializeOwned>(mut self) -> Result<T, ApiError> {
        match (self.next().await?, self.next::<Value>().await?) {
            (Some(message), None) => Ok(message),
            _ => Err(unreadable("it must have one message")),
        }
    }
}

pub(super) async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, ApiError> {
    let frame = body.frame().await.transpose().map_err(unreadable)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

fn unreadable(cause: impl std::fmt::Display) -> ApiError {
    ApiError::invalid(format!("can't read the request: {cause}"))
}

pub(super) fn reply(
    content_type: &'static str,
    length: Option<u64>,
    chunks: impl Stream<Item = io::Result<Bytes>> + 'static,
) -> Reply {
    let frames = chunks.map(|chunk| chunk.map(Frame::data));
    let mut reply = Response::new(StreamBody::new(frames.boxed_local()));
    let headers = reply.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.extend(length.map(|length| (header::CONTENT_LENGTH, length.into())));
    reply
}

pub(super) fn single(message: &Value) -> Reply {
    let text = message.to_string();
    reply(SINGLE, Some(text.len() as u64), stream::iter([Ok(text.into())]))
}

pub(super) fn single_error(error: &ApiError) -> Reply {
    let mut reply = single(&error.to_json());
    *reply.status_mut() = error.status();
    reply
}

/// A stream of one message, or of none and an error.
pub(super) fn short_stream(outcome: Result<Value, ApiError>) -> Reply {
    let frames = match outcome {
        Ok(message) => vec![frame(0, &message), last_frame(None)],
        Err(error) => vec![last_frame(Some(error))],
    };
    reply(STREAMED, None, stream::iter(frames).map(Ok))
}

/// `keepalive` is the message that fills a silence.
pub(super) fn long_stream(events: Events, timing: Timing, keepalive: &Value) -> Reply {
    let keepalive = frame(0, keepalive);
    let frames = stream::unfold(Some(events), move |events| {
        let keepalive = keepalive.clone();
        async move {
            let mut events = events?;
            let error = tokio::select! {
                biased;
                late = timing.until_deadline() => Some(late),
                event = events.recv() => match event {
                    Some(Ok(message)) => return Some((frame(0, &message), Some(events))),
                    ending => ending.and_then(Result::err),
                },
                () = sleep(timing.keepalive) => return Some((keepalive, Some(events))),
            };
            Some((last_frame(error), None))
        }
    });
    reply(STREAMED, None, frames.map(Ok))
}

fn last_frame(error: Option<ApiError>) -> Bytes {
    frame(END_OF_STREAM, &error.map_or(json!({}), |it| json!({ "error": it.to_json() })))
}

fn frame(flags: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    let mut frame = BytesMut::with_capacity(PREFIX + text.len());
    frame.put_u8(flags);
    frame.put_u32(text.len() as u32);
    frame.put_slice(text.as_bytes());
    frame.freeze()
}

/// Bytes, which JSON has as base64.
pub(super) struct Binary(pub(super) Vec<u8>);

impl<'de> Deserialize<'de> for Binary {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        BASE64_STANDARD.decode(text).map(Self).map_err(serde::de::Error::custom)
    }
}

pub(super) fn binary(bytes: &[u8]) -> Value {
    BASE64_STANDARD.encode(bytes).into()
}
