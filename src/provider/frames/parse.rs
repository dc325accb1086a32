//! Turns a line into a message, or into the error that answers it.

use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use serde::Deserialize;
use serde_json::Value;

pub(super) const MAX_FRAME: usize = 16 << 20;

pub(super) type ErrorReply = Box<ServerJsonRpcMessage>;

pub(super) fn error_reply(error: ErrorData, id: Option<RequestId>) -> ErrorReply {
    Box::new(JsonRpcMessage::error(error, id))
}

pub(super) fn parse(line: &[u8]) -> Result<ClientJsonRpcMessage, ErrorReply> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let mut frame: Value = serde_json::from_slice(line).map_err(|cause| {
        let message = format!("Not JSON: {cause}. Send one JSON-RPC message a line.");
        error_reply(ErrorData::parse_error(message, None), id_near_an_end(line))
    })?;
    let id = frame.get("id").and_then(|id| RequestId::deserialize(id).ok());
    if frame["method"] == "tools/call"
        && let Some(id) = id.clone()
    {
        return tool_call(frame["params"].take())
            .map(|request| JsonRpcMessage::request(request, id.clone()))
            .map_err(|cause| {
                let message =
                    format!("tools/call takes a `name` and an `arguments` object: {cause}");
                error_reply(ErrorData::invalid_params(message, None), Some(id))
            });
    }
    serde_json::from_value(frame).map_err(|_| {
        let message = "Not a JSON-RPC 2.0 request, notification or response.";
        error_reply(ErrorData::invalid_request(message, None), id)
    })
}

/// Read apart from other requests, for which rmcp tries each kind in turn: that is slow, and
/// ends in "method not found" for a call that is merely malformed.
fn tool_call(mut params: Value) -> Result<ClientRequest, &'static str> {
    let arguments = match params.as_object_mut().and_then(|it| it.remove("arguments")) {
        None | Some(Value::Null) => None,
        Some(Value::Object(arguments)) => Some(arguments),
        Some(_) => return Err("`arguments` is not an object"),
    };
    let mut request = serde_json::json!({ "method": "tools/call" });
    request["params"] = params;
    let mut request: rmcp::model::CallToolRequest =
        serde_json::from_value(request).map_err(|_| "`name` or `_meta` is missing or malformed")?;
    request.params.arguments = arguments;
    Ok(request.into())
}

pub(super) fn too_large(line: &[u8]) -> ErrorReply {
    let message = format!(
        "The message is larger than {} MiB. Send a large file in pieces, with append_file.",
        MAX_FRAME >> 20
    );
    error_reply(ErrorData::invalid_request(message, None), id_near_an_end(line))
}

pub(super) const ID_WINDOW: usize = 256;

/// The id of a frame that can't be parsed, without which its client would wait for ever.
/// Clients write it before `params` or after; inside a string its quotes would be escaped.
pub(super) fn id_near_an_end(line: &[u8]) -> Option<RequestId> {
    const KEY: &[u8] = b"\"id\":";
    let head = &line[..line.len().min(ID_WINDOW)];
    let head = &head[..memchr::memmem::find(head, b"\"params\"").unwrap_or(head.len())];
    let tail = &line[line.len().saturating_sub(ID_WINDOW)..];
    let after_key = match memchr::memmem::find(head, KEY) {
        Some(at) => &head[at + KEY.len()..],
        None => &tail[memchr::memmem::rfind(tail, KEY)? + KEY.len()..],
    };
    RequestId::deserialize(&mut serde_json::Deserializer::from_slice(after_key)).ok()
}
