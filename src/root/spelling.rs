//! Names that look the same but differ in their bytes.
//!
//! macOS writes accents decomposed and puts U+202F in the names of screenshots. A model that is
//! shown such a name types it back in its ordinary form.

use std::ffi::{OsStr, OsString};

use unicode_normalization::UnicodeNormalization;

use super::{Folder, Root};

impl Root {
    /// The one visible name in `folder` that looks like the absent `name`.
    pub(super) fn look_alike(&self, folder: &Folder, name: &OsStr) -> Option<OsString> {
        let name = name.to_str()?;
        if name.is_ascii() && !name.contains(' ') {
            return None;
        }
        let mut alike = folder.entries().ok()?.flatten().filter(|(other, kind)| {
            other.to_str().is_some_and(|it| plain(it).eq(plain(name)))
                && self.hiding(&folder.path().join(other), kind.matches_as_folder()).is_none()
        });
        let (first, _) = alike.next()?;
        alike.next().is_none().then_some(first)
    }
}

fn plain(name: &str) -> impl Iterator<Item = char> {
    name.nfc().map(|letter| match letter {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ' ',
        other => other,
    })
}
