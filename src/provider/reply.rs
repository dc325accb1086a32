//! What a handler answers.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Map, Value};

use super::clients::ClientProfile;
use crate::policy::Limits;

pub(crate) type Outcome = Result<Reply, ToolError>;

pub(crate) struct Reply {
    content: Vec<ContentBlock>,
    structured: Value,
}

/// A result with `isError`.
#[derive(Debug)]
pub(crate) struct ToolError {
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

    /// Adds something that isn't the tool's own answer, to both halves.
    pub(super) fn with_warning(mut self, warning: &str) -> Self {
        self.content.push(ContentBlock::text(format!("[{warning}]")));
        if let Value::Object(fields) = &mut self.structured {
            fields.insert("warning".to_owned(), warning.into());
        }
        self
    }
}

impl ToolError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }

    pub(super) fn followed_by(self, advice: &str) -> Self {
        Self::new(format!("{}. {advice}.", self.message.trim_end_matches('.')))
    }
}

impl<E: std::error::Error> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self::new(error.to_string())
    }
}

pub(super) fn into_result(
    outcome: Outcome,
    client: &ClientProfile,
    limits: &Limits,
) -> CallToolResult {
    let mut result = match outcome {
        Ok(reply) => {
            let mut result = CallToolResult::success(reply.content);
            result.structured_content = client.structured.then_some(reply.structured);
            result
        }
        Err(failure) => CallToolResult::error(vec![ContentBlock::text(failure.message)]),
    };
    if let Some(most) = client.shown_bytes(limits) {
        for block in &mut result.content {
            if let ContentBlock::Text(block) = block {
                cut_middle(&mut block.text, most);
            }
        }
    }
    result
}

/// Tools bound their own output, but a path or an argument that they repeat comes on top. The end
/// is kept, since it has the exit code and says how to go on.
fn cut_middle(text: &mut String, most: usize) {
    const NOTICE: &str = "\n[Cut: the middle of this reply is more than the client shows]\n";
    if text.len() > most {
        let kept = most.saturating_sub(NOTICE.len()) / 2;
        let middle = text.floor_char_boundary(kept)..text.ceil_char_boundary(text.len() - kept);
        text.replace_range(middle, NOTICE);
    }
}
