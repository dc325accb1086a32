//! The tools that change nothing.

use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{ContentBlock, ResourceContents};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::super::arguments::NoArguments;
use super::super::call::Call;
use super::super::reply::{Outcome, Reply, ToolError};
use super::FileRunner;
use crate::files::{LineRange, Media, Order, Query};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ReadText {
    path: PathBuf,
    /// Only the first N lines
    head: Option<u64>,
    /// Only the last N lines
    tail: Option<u64>,
    /// First line, from 1
    offset: Option<u64>,
    /// Number of lines from offset
    limit: Option<u64>,
    #[serde(default)]
    line_numbers: bool,
}

pub(super) async fn text(runner: Arc<FileRunner>, call: Call, asked: ReadText) -> Outcome {
    // Zero means "not given" to the reference server, and so to its clients.
    let given = [asked.head, asked.tail, asked.offset, asked.limit].map(|it| it.filter(|n| *n > 0));
    let lines = match given {
        [None, None, first, count] => LineRange::Range { first: first.unwrap_or(1), count },
        [Some(count), None, None, None] => LineRange::Head(count),
        [None, Some(count), None, None] => LineRange::Tail(count),
        _ => return Err(ToolError::new("Give only one of head, tail, or offset with limit")),
    };
    let read = runner
        .quick(&call, move |files, it| files.read_text(&asked.path, lines, asked.line_numbers, it));
    read.await.map(Reply::text)
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ReadMedia {
    path: PathBuf,
    /// First byte of a piece. Omit it to see an image
    offset: Option<u64>,
}

pub(super) async fn media(runner: Arc<FileRunner>, call: Call, asked: ReadMedia) -> Outcome {
    let read =
        runner.quick(&call, move |files, it| files.read_media(&asked.path, asked.offset, it));
    let Media { path, bytes, mime_type, next_offset, file_size } = read.await?;
    let data = BASE64_STANDARD.encode(bytes);
    let mut blocks = vec![match mime_type {
        Some(mime) if mime.starts_with("image/") => ContentBlock::image(data, mime),
        Some(mime) => ContentBlock::audio(data, mime),
        None => {
            let uri = url::Url::from_file_path(path).map(String::from).unwrap_or_default();
            let blob = ResourceContents::blob(data, uri);
            ContentBlock::resource(blob.with_mime_type("application/octet-stream"))
        }
    }];
    blocks.extend(next_offset.map(|offset| {
        ContentBlock::text(format!(
            "[Cut: the file's {file_size} bytes don't fit in a reply (limits.reply). \
             Go on with offset: {offset}]"
        ))
    }));
    let mut structured = json!({ "content": blocks });
    if let Some(offset) = next_offset {
        structured["nextOffset"] = offset.into();
    }
    Ok(Reply::blocks(blocks, structured))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ReadMany {
    paths: Vec<PathBuf>,
    #[serde(default)]
    line_numbers: bool,
}

pub(super) async fn many(runner: Arc<FileRunner>, call: Call, asked: ReadMany) -> Outcome {
    if asked.paths.is_empty() {
        return Err(ToolError::new("paths is empty. Name at least one file"));
    }
    let read =
        runner.quick(&call, move |files, it| files.read_many(&asked.paths, asked.line_numbers, it));
    let (text, failures) = read.await?;
    failures.iter().for_each(|failure| failure.record(&runner.audit));
    Ok(Reply::text(text))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ListDirectory {
    path: PathBuf,
    /// Continue after this name
    after: Option<String>,
}

pub(super) async fn list(runner: Arc<FileRunner>, call: Call, asked: ListDirectory) -> Outcome {
    let list =
        runner.quick(&call, move |files, it| files.list(&asked.path, asked.after.as_deref(), it));
    list.await.map(Reply::text)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Sizes {
    path: PathBuf,
    #[serde(default)]
    sort_by: Order,
    /// Continue after this name
    after: Option<String>,
}

pub(super) async fn list_with_sizes(runner: Arc<FileRunner>, call: Call, asked: Sizes) -> Outcome {
    let list = runner.quick(&call, move |files, progress| {
        files.list_with_sizes(&asked.path, asked.sort_by, asked.after.as_deref(), progress)
    });
    list.await.map(Reply::text)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct DirectoryTree {
    path: PathBuf,
    /// Globs to leave out
    #[serde(default)]
    exclude_patterns: Vec<String>,
    /// false: only count what is in git-ignored directories
    include_ignored: Option<bool>,
}

pub(super) async fn tree(runner: Arc<FileRunner>, call: Call, asked: DirectoryTree) -> Outcome {
    let folds = call.client().folds_ignored(asked.include_ignored);
    let tree = runner
        .long(&call, move |files, it| files.tree(&asked.path, &asked.exclude_patterns, folds, it));
    tree.await.map(Reply::text)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct SearchNames {
    path: PathBuf,
    pattern: String,
    /// Globs to leave out
    #[serde(default)]
    exclude_patterns: Vec<String>,
    /// false: only count what is in git-ignored directories
    include_ignored: Option<bool>,
}

pub(super) async fn search_names(
    runner: Arc<FileRunner>,
    call: Call,
    asked: SearchNames,
) -> Outcome {
    let folds = call.client().folds_ignored(asked.include_ignored);
    let search = runner.long(&call, move |files, progress| {
        files.search_names(&asked.path, &asked.pattern, &asked.exclude_patterns, folds, progress)
    });
    search.await.map(Reply::text)
}

pub(super) async fn search_text(runner: Arc<FileRunner>, call: Call, query: Query) -> Outcome {
    runner.long(&call, move |files, it| files.search_text(&query, it)).await.map(Reply::text)
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct OnePath {
    pub(super) path: PathBuf,
}

pub(super) async fn info(runner: Arc<FileRunner>, call: Call, asked: OnePath) -> Outcome {
    runner.quick(&call, move |files, it| files.info(&asked.path, it)).await.map(Reply::text)
}

pub(super) async fn allowed_directories(
    runner: Arc<FileRunner>,
    _: Call,
    _: NoArguments,
) -> Outcome {
    Ok(Reply::text(runner.files.allowed_directories()))
}
