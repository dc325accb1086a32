//! Reading bytes: a picture or a sound whole, anything else in pieces.

use std::path::{Path, PathBuf};

use super::{FileError, Files, Progress};
use crate::root::Lookup;

/// Enough to tell every format in [`picture_type`].
const SIGNATURE_BYTES: u64 = 12;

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
        let place = self.resolve(path, Lookup::Target, progress)?;
        let (file, metadata) = place.open_file()?;
        let file_size = metadata.len();
        let mut head = vec![0; file_size.min(SIGNATURE_BYTES) as usize];
        file.read_exact_at(&mut head, 0).map_err(|error| place.error(error))?;
        let is_whole = offset.is_none() && file_size <= self.max_media_size;
        let mime_type = picture_type(&head).or(sound_type(place.path())).filter(|_| is_whole);
        // Base64 takes four bytes for three. Whole groups let a client join the pieces as text.
        let piece = self.room as u64 / 4 * 3;
        let start = offset.unwrap_or(0).min(file_size);
        let length = if mime_type.is_some() { file_size } else { piece.min(file_size - start) };
        progress.advance_bytes(length as usize)?;
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, start).map_err(|error| place.error(error))?;
        let next_offset = Some(start + length).filter(|end| *end < file_size);
        Ok(Media { path: place.path().to_owned(), bytes, mime_type, next_offset, file_size })
    }
}

/// The formats that model APIs take. They reject the whole request for any other, and for one whose
/// bytes don't match its stated type, so a file's name counts for nothing.
fn picture_type(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        _ => return None,
    })
}

fn sound_type(path: &Path) -> Option<&'static str> {
    Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "mp3" => "audio/mpeg",
        "wav" => "audio/wav",
        "ogg" | "opus" => "audio/ogg",
        "flac" => "audio/flac",
        "aac" => "audio/aac",
        "m4a" => "audio/mp4",
        _ => return None,
    })
}
