//! The layers that drafts have over a HOME: `drafts/HASH/NAME/homes/ID`.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

/// Each layer over the HOME `id`, relative to `drafts`, with its draft's name.
pub(super) fn over(drafts: &Dir, id: &str) -> Vec<(String, PathBuf)> {
    let inside = |folder: PathBuf| {
        let entries = drafts.read_dir(&folder).into_iter().flatten().flatten();
        entries.map(move |entry| folder.join(entry.file_name()))
    };
    let with_name = |draft: PathBuf| {
        let name = draft.file_name()?.to_str().filter(|it| !it.starts_with('.'))?.to_owned();
        Some((name, draft.join("homes").join(id))).filter(|(_, layer)| drafts.is_dir(layer))
    };
    let mut layers: Vec<_> = inside(".".into()).flat_map(inside).filter_map(with_name).collect();
    layers.sort();
    layers
}

/// Moves them into the HOME, so that they are removed with it. They may hold copies of its files.
pub(super) fn move_into_home(drafts: &Dir, homes: &Dir, id: &str) -> io::Result<()> {
    over(drafts, id).into_iter().try_for_each(|(_, layer)| {
        let name = format!("draft-{:016x}", getrandom::u64().map_err(io::Error::other)?);
        drafts.rename(layer, homes, Path::new(id).join(name))
    })
}
