//! The tools that change files.

use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;

use super::super::call::Call;
use super::super::reply::{Outcome, Reply, ToolError};
use super::reading::OnePath;
use super::{FileRunner, protected};
use crate::files::{Edit, Proposal};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Contents {
    path: PathBuf,
    content: String,
    #[serde(default)]
    encoding: Encoding,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct WholeFile {
    #[serde(flatten)]
    contents: Contents,
    /// Make missing directories
    #[serde(default)]
    parents: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    #[serde(alias = "utf-8")]
    Utf8,
    Base64,
}

impl Contents {
    fn decode(self) -> Result<(PathBuf, Vec<u8>), ToolError> {
        let mut bytes = self.content.into_bytes();
        if matches!(self.encoding, Encoding::Base64) {
            // The base64 program wraps its lines.
            bytes.retain(|byte| !byte.is_ascii_whitespace());
            let invalid = |cause| ToolError::new(format!("content is not valid base64: {cause}"));
            bytes = BASE64_STANDARD.decode(bytes).map_err(invalid)?;
        }
        Ok((self.path, bytes))
    }
}

pub(super) async fn write(runner: Arc<FileRunner>, call: Call, asked: WholeFile) -> Outcome {
    let (parents, (path, bytes)) = (asked.parents, asked.contents.decode()?);
    if let Some(outcome) =
        protected::ask(&runner, &call, &path, || Proposal::Write(bytes.clone())).await
    {
        return outcome;
    }
    let written = runner.change(&call, [path], move |files, [path], it| {
        if parents {
            files.create_parents(path, it)?;
        }
        files.write(path, &bytes, it)
    });
    written.await.map(Reply::text)
}

pub(super) async fn append(runner: Arc<FileRunner>, call: Call, asked: Contents) -> Outcome {
    let (path, bytes) = asked.decode()?;
    if let Some(outcome) =
        protected::ask(&runner, &call, &path, || Proposal::Append(bytes.clone())).await
    {
        return outcome;
    }
    let written =
        runner.change(&call, [path], move |files, [path], it| files.append(path, &bytes, it));
    written.await.map(Reply::text)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Edits {
    path: PathBuf,
    edits: Vec<Edit>,
    /// Only show the diff
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn edit(runner: Arc<FileRunner>, call: Call, asked: Edits) -> Outcome {
    let Edits { path, edits, dry_run } = asked;
    if !dry_run
        && let Some(outcome) =
            protected::ask(&runner, &call, &path, || Proposal::Edit(edits.clone())).await
    {
        return outcome;
    }
    let edited = runner
        .change(&call, [path], move |files, [path], it| files.edit(path, &edits, dry_run, it));
    edited.await.map(Reply::text)
}

pub(super) async fn create_directory(
    runner: Arc<FileRunner>,
    call: Call,
    asked: OnePath,
) -> Outcome {
    let advice = "write_file asks the user for a file in it, and makes its folders too";
    let advise = protected::advising(&runner, &call, &asked.path, advice);
    let made =
        runner.change(&call, [asked.path], |files, [path], it| files.create_directory(path, it));
    made.await.map(Reply::text).map_err(advise)
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct TwoPaths {
    source: PathBuf,
    destination: PathBuf,
}

pub(super) async fn rename(runner: Arc<FileRunner>, call: Call, asked: TwoPaths) -> Outcome {
    let TwoPaths { source, destination } = asked;
    let advice = "copy_file or write_file asks the user for a file there";
    let advise = protected::advising(&runner, &call, &destination, advice);
    let moved = runner.rearrange(&call, move |files, it| files.rename(&source, &destination, it));
    moved.await.map(Reply::text).map_err(advise)
}

pub(super) async fn copy(runner: Arc<FileRunner>, call: Call, asked: TwoPaths) -> Outcome {
    let proposal = || Proposal::CopyOf(asked.source.clone());
    if let Some(outcome) = protected::ask(&runner, &call, &asked.destination, proposal).await {
        return outcome;
    }
    let paths = [asked.source, asked.destination];
    runner
        .change(&call, paths, |files, [from, to], it| files.copy(from, to, it))
        .await
        .map(Reply::text)
}
