//! Reading bytes: a picture or a sound whole, anything else in pieces.

use std::path::{Path, PathBuf};

use cap_std::fs::FileExt;

use super::{FileError, Files, Progress};
use crate::root::Lookup;

/// Part of a picture is of no use, and most screenshots are larger than a reply of text.
const WHOLE_MEDIA_FACTOR: u64 = 16;

pub(crate) struct Media {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Vec<u8>,
    /// The type of a whole picture or sound. Anything else is just bytes.
    pub(crate) mime_type: Option<&'static str>,
    /// Where the next piece starts, unless this one reaches the end.
    pub(crate) next_offset: Option<u64>,
    pub(crate) file_size: u64,
}

impl Files {
    pub(crate) fn read_media(
        &self,
        path: &Path,
        offset: Option<u64>,
        progress: &Progress,
    ) -> Result<Media, FileError> {
        let place = self.root.resolve(path, Lookup::Target)?;
        let (file, metadata) = place.open_file()?;
        let file_size = metadata.len();
        // Base64 takes four bytes for three. Whole groups let a client join the pieces as text.
        let piece = self.room as u64 / 4 * 3;
        let is_whole = offset.is_none() && file_size <= piece.saturating_mul(WHOLE_MEDIA_FACTOR);
        let mime_type = media_type(place.path()).filter(|_| is_whole);
        let start = offset.unwrap_or(0).min(file_size);
        let length = if mime_type.is_some() { file_size } else { piece.min(file_size - start) };
        progress.advance_bytes(length as usize)?;
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, start).map_err(|error| place.error(error))?;
        let next_offset = Some(start + length).filter(|end| *end < file_size);
        Ok(Media { path: place.path().to_owned(), bytes, mime_type, next_offset, file_size })
    }
}

/// The pictures and sounds that clients can show a model.
fn media_type(path: &Path) -> Option<&'static str> {
    Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "png" => "image/png",
        "jpg" | "jpeg" => "image/jpeg",
        "gif" => "image/gif",
        "webp" => "image/webp",
        "bmp" => "image/bmp",
        "svg" => "image/svg+xml",
        "avif" => "image/avif",
        "heic" => "image/heic",
        "tif" | "tiff" => "image/tiff",
        "mp3" => "audio/mpeg",
        "wav" => "audio/wav",
        "ogg" | "opus" => "audio/ogg",
        "flac" => "audio/flac",
        "aac" => "audio/aac",
        "m4a" => "audio/mp4",
        _ => return None,
    })
}
