//! Why an edit can't be made. Edits are numbered from 1.

pub(super) const MAX_MATCHES: usize = 1_000_000;

/// An edit holds the file in memory, a few times over.
pub(super) const MAX_FILE_BYTES: usize = 16 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum EditError {
    #[error("It is, or would become, larger than the {} MiB that edit_file takes", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error(
        "Its encoding is UTF-16 or UTF-32, and edit_file splices UTF-8. Convert it first, or use write_file"
    )]
    Utf16,
    #[error("Edit {0}: oldText is empty. Quote the text to insert next to, or use append_file")]
    Empty(usize),
    #[error(
        "Edit {edit}: oldText matches more than once, at lines {lines}. \
         Quote more of its surroundings, or pass replaceAll: true"
    )]
    Ambiguous { edit: usize, lines: String },
    #[error("Edit {0}: oldText matches more than {MAX_MATCHES} times")]
    TooManyMatches(usize),
    #[error("Edit {edit}: could not find oldText{nearest}")]
    NoMatch { edit: usize, nearest: String },
    #[error(
        "Edit {0}: oldText has U+FFFD where the file has bytes that are not UTF-8. \
         Quote only the text beside them"
    )]
    Undecodable(usize),
    #[error(
        "Edit {0}: the file's encoding is not UTF-8, and oldText matches only bytes that may be part \
         of a character in it (Shift-JIS, GBK, Big5 or the like). Quote ASCII that stands alone, or \
         convert the file first, as with iconv"
    )]
    InsideCharacter(usize),
    #[error(
        "Edit {0}: the file is not UTF-8, so newText's non-ASCII characters would be garbled in it. \
         Convert the file first"
    )]
    MixedEncodings(usize),
    #[error("The call was cancelled")]
    Cancelled,
}
