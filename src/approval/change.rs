//! A change to one file, with all of its bytes.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use cap_std::fs::MetadataExt;
use serde::{Deserialize, Serialize};

use crate::root::Folder;

pub(crate) const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Change {
    /// Absolute, and free of symlinks.
    #[serde(with = "as_bytes::path")]
    pub(crate) path: PathBuf,
    pub(crate) before: Option<Content>,
    pub(crate) after: Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Content {
    File {
        #[serde(with = "as_bytes")]
        bytes: Vec<u8>,
        executable: bool,
    },
    Symlink {
        #[serde(with = "as_bytes")]
        target: Vec<u8>,
    },
}

impl Content {
    /// What `name` is now, if anything. Of a file that is too large, one byte past the bound is read.
    pub(crate) fn read(folder: &Folder, name: &OsStr) -> io::Result<Option<Self>> {
        match folder.metadata(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Ok(found) if found.is_symlink() => Ok(Some(Self::Symlink {
                target: folder.read_link(name)?.into_os_string().into_vec(),
            })),
            _ => {
                let ((file, found), mut bytes) = (folder.open_file(name)?, Vec::new());
                file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
                Ok(Some(Self::File { bytes, executable: found.mode() & 0o100 != 0 }))
            }
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::File { bytes, .. } | Self::Symlink { target: bytes } => bytes,
        }
    }

    fn description(&self) -> &'static str {
        match self {
            Self::File { executable: false, .. } => "file",
            Self::File { executable: true, .. } => "executable file",
            Self::Symlink { .. } => "symlink",
        }
    }

    /// Bytes that aren't UTF-8 are spelled out, so that the user is shown every one.
    fn text(&self, backslash: &str) -> String {
        let spelled = |it: std::str::Utf8Chunk| {
            format!("{}{}", it.valid().replace('\\', backslash), it.invalid().escape_ascii())
        };
        self.bytes().utf8_chunks().map(spelled).collect()
    }
}

impl Change {
    pub(super) fn contents(&self) -> impl Iterator<Item = &Content> {
        self.before.iter().chain([&self.after])
    }

    /// A unified diff. It holds the agent's text, so escape it for a terminal.
    pub(crate) fn diff(&self) -> String {
        let before = self.before.as_ref();
        // Or a byte and its spelling would be the same line, and their exchange would not show.
        let is_text = self.contents().all(|it| str::from_utf8(it.bytes()).is_ok());
        let text = |it: &Content| it.text(if is_text { "\\" } else { "\\\\" });
        let (old, new) = (before.map(text).unwrap_or_default(), text(&self.after));
        let diff =
            similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new);
        let (from, to) = (before.map_or("nothing", Content::description), self.after.description());
        format!("--- {from}\n+++ {to}\n{}", diff.unified_diff())
    }
}

/// JSON has no spelling for bytes, and neither a file nor its name need be UTF-8.
pub(super) mod as_bytes {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub(crate) fn deserialize<'d, D: Deserializer<'d>>(from: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(from)?).map_err(de::Error::custom)
    }

    pub(crate) mod path {
        use std::ffi::OsString;
        use std::os::unix::ffi::OsStringExt;
        use std::path::{Path, PathBuf};

        use serde::{Deserializer, Serializer};

        pub(crate) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
            super::serialize(path.as_os_str().as_encoded_bytes(), to)
        }

        pub(crate) fn deserialize<'d, D: Deserializer<'d>>(from: D) -> Result<PathBuf, D::Error> {
            super::deserialize(from).map(|bytes| OsString::from_vec(bytes).into())
        }
    }
}
