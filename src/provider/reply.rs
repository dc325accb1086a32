//! What a handler answers.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Map, Value};

pub(crate) type Outcome = Result<Reply, Failure>;

pub(crate) struct Reply {
    content: Vec<ContentBlock>,
    structured: Value,
}

/// A result with `isError`.
#[derive(Debug)]
pub(crate) struct Failure {
    message: String,
}

impl Reply {
    /// One text block `T`, with `{content: T}` as its structured half.
    pub(crate) fn text(text: impl Into<String>) -> Self {
        let text = text.into();
        let structured = Map::from_iter([("content".to_owned(), text.as_str().into())]);
        Self::structured(text, structured.into())
    }

    /// Clients show one half or the other, so each must be complete.
    pub(crate) fn structured(text: impl Into<String>, structured: Value) -> Self {
        Self::blocks(vec![ContentBlock::text(text)], structured)
    }

    pub(crate) fn blocks(content: Vec<ContentBlock>, structured: Value) -> Self {
        Self { content, structured }
    }
}

impl Failure {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error.to_string())
    }
}

pub(super) fn into_result(outcome: Outcome) -> CallToolResult {
    match outcome {
        Ok(reply) => {
            let mut result = CallToolResult::success(reply.content);
            result.structured_content = Some(reply.structured);
            result
        }
        Err(failure) => CallToolResult::error(vec![ContentBlock::text(failure.message)]),
    }
}
