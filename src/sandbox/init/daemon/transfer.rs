//! `/files`: a file's bytes in either direction, a chunk at a time.

use std::fs::File;
use std::io::{self, Read, Write};

use flate2::write::MultiGzDecoder;
use futures_util::stream;
use http::{HeaderMap, header};
use hyper::body::Incoming;
use rustix::fs::{XattrFlags, fremovexattr, fsetxattr};
use serde_json::{Map, Value, json};

use super::call::Call;
use super::entries::{METADATA_PREFIX, file_name};
use super::error::ApiError;
use super::multipart::{Multipart, Piece};
use super::wire::{self, Reply, next_chunk};
use crate::sandbox::posix::session_files::SessionPath;

const CHUNK: u64 = 128 << 10;
const MAX_FILES: usize = 10_000;
const METADATA_HEADER: &str = "x-metadata-";

/// The length is the file's at the start. If it shrinks, the client sees a broken answer.
pub(super) fn download(call: &Call, path: Option<&str>) -> Result<Reply, ApiError> {
    let path = call.path(path.ok_or_else(no_path)?);
    let file = path.open().map_err(ApiError::at("read", &path))?;
    let length = file.metadata().map_err(ApiError::at("read", &path))?.len();
    let mut rest = file.take(length);
    let chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::with_capacity(CHUNK.min(rest.limit()) as usize);
        match rest.by_ref().take(CHUNK).read_to_end(&mut chunk) {
            Ok(0) => None,
            read => Some(read.map(|_| chunk.into())),
        }
    });
    Ok(wire::reply("application/octet-stream", Some(length), stream::iter(chunks)))
}

/// Files are written in place, as a shell's `>` would, and their folders are made.
pub(super) async fn upload(
    call: &Call,
    path: Option<&str>,
    headers: &HeaderMap,
    body: Incoming,
) -> Result<Value, ApiError> {
    call.require_room()?;
    let text = |name| headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let metadata = headers.iter().filter_map(|(name, value)| {
        Some((name.as_str().strip_prefix(METADATA_HEADER)?.to_owned(), value.to_str().ok()?.into()))
    });
    let mut upload = Upload { call, body, metadata: metadata.collect(), written: Vec::new() };
    match (Multipart::for_type(text(header::CONTENT_TYPE)), text(header::CONTENT_ENCODING)) {
        (Some(form), "" | "identity") => upload.form(form, path).await?,
        (None, encoding @ ("" | "identity" | "gzip")) => {
            upload.whole(path.ok_or_else(no_path)?, encoding == "gzip").await?;
        }
        _ => {
            return Err(ApiError::invalid(
                "only gzip is read, and only for a body that is no form",
            ));
        }
    }
    Ok(upload.written.into())
}

struct Upload<'a> {
    call: &'a Call,
    body: Incoming,
    metadata: Map<String, Value>,
    written: Vec<Value>,
}

impl Upload<'_> {
    async fn whole(&mut self, named: &str, is_gzip: bool) -> Result<(), ApiError> {
        let (path, file) = self.create(named)?;
        if is_gzip {
            let mut decoder = MultiGzDecoder::new(file);
            self.copy_to(&mut decoder, &path).await?;
            return decoder.try_finish().map_err(ApiError::at("write", &path));
        }
        self.copy_to(file, &path).await
    }

    async fn copy_to(&mut self, mut file: impl Write, path: &SessionPath) -> Result<(), ApiError> {
        while let Some(chunk) = self.next_chunk().await? {
            file.write_all(&chunk).map_err(ApiError::at("write", path))?;
        }
        Ok(())
    }

    /// With a `path`, no name in the form counts: a signed URL stands for that one file.
    async fn form(&mut self, mut form: Multipart, path: Option<&str>) -> Result<(), ApiError> {
        let mut open: Option<(SessionPath, File)> = None;
        while let Some(chunk) = self.next_chunk().await? {
            form.feed(&chunk);
            while let Some(piece) = form.next()? {
                match (piece, &mut open) {
                    (Piece::Data(data), Some((path, file))) => {
                        file.write_all(&data).map_err(ApiError::at("write", path))?;
                    }
                    (Piece::Data(_), None) => {}
                    (Piece::Part { file_name: None }, _) => open = None,
                    (Piece::Part { .. }, _) if path.is_some() && !self.written.is_empty() => {
                        return Err(ApiError::invalid("with a path, the form may have one file"));
                    }
                    (Piece::Part { file_name: Some(name) }, _) => {
                        open = Some(self.create(path.unwrap_or(&name))?);
                    }
                }
            }
        }
        if !form.is_complete() || self.written.is_empty() {
            return Err(ApiError::invalid("the form is cut short, or has no part with a filename"));
        }
        Ok(())
    }

    async fn next_chunk(&mut self) -> Result<Option<bytes::Bytes>, ApiError> {
        tokio::select! {
            biased;
            full = self.call.until_disk_is_full() => Err(full),
            chunk = next_chunk(&mut self.body) => chunk,
        }
    }

    fn create(&mut self, named: &str) -> Result<(SessionPath, File), ApiError> {
        if self.written.len() == MAX_FILES {
            return Err(ApiError::invalid(format!("a form may have {MAX_FILES} files at most")));
        }
        let path = self.call.path(named);
        path.make_parents().map_err(ApiError::at("make the folder of", &path))?;
        let file = path.create().map_err(ApiError::at("write", &path))?;
        self.replace_metadata(&path, &file).map_err(ApiError::at("keep metadata on", &path))?;
        self.written.push(json!({
            "name": file_name(&path),
            "type": "file",
            "path": path.0.to_string_lossy(),
            "metadata": self.metadata,
        }));
        Ok((path, file))
    }

    fn replace_metadata(&self, path: &SessionPath, file: &File) -> io::Result<()> {
        for (key, _) in path.attributes(METADATA_PREFIX) {
            fremovexattr(file, format!("{METADATA_PREFIX}{key}"))?;
        }
        for (key, value) in &self.metadata {
            let value = value.as_str().unwrap_or_default().as_bytes();
            fsetxattr(file, format!("{METADATA_PREFIX}{key}"), value, XattrFlags::empty())?;
        }
        Ok(())
    }
}

fn no_path() -> ApiError {
    ApiError::invalid("the query names no path")
}
