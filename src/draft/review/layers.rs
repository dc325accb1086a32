//! Reads a draft without mounting it: each real folder, beside overlayfs's upper folder for it.
//!
//! The agent chose all that is in an upper folder. It is opened one name at a time, and no link
//! is followed.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, chmodat};

use super::entry::{Entry, Found, split};
use crate::draft::record::LayerKind;
use crate::draft::store::Draft;
use crate::git::files::GitFiles;
use crate::git::repository::Repository;
use crate::root::{BypassPolicy, Folder, Kind, Root, beneath};
use crate::sandbox::UPPER;
use crate::state::{StateError, StateFolder};

/// Bounds the stack and the descriptors. A checkpoint goes no deeper either.
pub(super) const MAX_DEPTH: usize = 128;
/// In one folder, and in all of a draft's changes.
pub(super) const MAX_ENTRIES: usize = 1_000_000;

pub(super) struct Layers(Vec<Layer>);

pub(super) struct Layer {
    pub(super) real: Folder,
    pub(super) upper: Folder,
    pub(super) kind: LayerKind,
}

/// One folder's path on both sides. `None` where no folder is there.
#[derive(Clone, Default)]
pub(super) struct Sides {
    pub(super) real: Option<Folder>,
    pub(super) upper: Option<Folder>,
    /// The draft has removed or replaced this folder, or one above it, and sees nothing of the real one.
    pub(super) is_covered: bool,
}

impl Layers {
    /// A layer over a folder that is missing now is left out.
    pub(super) fn open(draft: &Draft, root: &Root) -> Result<Self, StateError> {
        let mut layers = Vec::new();
        for layer in draft.layers() {
            let mut repositories =
                root.dirs().iter().filter_map(Repository::of).map(|it| it.common);
            let real = match layer.kind {
                LayerKind::Root => root.dirs().iter().find(|it| it.path() == layer.path).cloned(),
                LayerKind::Repository => repositories.find(|it| it.path() == layer.path),
            };
            if let Some(real) = real {
                // The agent may have taken every permission off it. Each start sets them anew.
                let StateFolder { dir, path } = draft.upper(layer).or_else(|_| {
                    _ = chmodat(
                        &draft.layer_folder(layer)?.dir,
                        UPPER,
                        Mode::RWXU,
                        AtFlags::empty(),
                    );
                    draft.upper(layer)
                })?;
                layers.push(Layer { real, upper: Folder::new(dir, path), kind: layer.kind });
            }
        }
        Ok(Self(layers))
    }

    pub(super) fn roots(&self) -> impl Iterator<Item = &Layer> {
        self.0.iter().filter(|it| it.kind == LayerKind::Root)
    }

    /// The layer that holds a true path, and the rest of the path.
    pub(super) fn holding<'p>(&self, path: &'p Path) -> Option<(&Layer, &'p Path)> {
        self.0.iter().find_map(|layer| Some((layer, beneath(path, layer.real.path())?)))
    }

    pub(super) fn folder(&self, path: &Path) -> io::Result<Sides> {
        let Some((layer, names)) = self.holding(path) else { return Ok(Sides::default()) };
        names.iter().try_fold(layer.sides(), |sides, name| sides.enter(name))
    }

    /// Runs `work` on an entry that was seen in the draft.
    pub(super) fn in_draft<T>(
        &self,
        path: &Path,
        entry: &Entry,
        work: impl FnOnce(&mut Found) -> io::Result<T>,
    ) -> io::Result<T> {
        revisit(self.folder(split(path).0)?.upper, path, entry, work)
    }

    /// Runs `work` on an entry that was seen in the real folder.
    pub(super) fn in_real<T>(
        &self,
        path: &Path,
        entry: &Entry,
        work: impl FnOnce(&mut Found) -> io::Result<T>,
    ) -> io::Result<T> {
        revisit(self.folder(split(path).0)?.real, path, entry, work)
    }
}

fn revisit<T>(
    folder: Option<Folder>,
    path: &Path,
    entry: &Entry,
    work: impl FnOnce(&mut Found) -> io::Result<T>,
) -> io::Result<T> {
    let folder = &folder.ok_or(ErrorKind::NotFound)?;
    work(&mut Found { folder, name: split(path).1, entry: entry.clone() })
}

impl Layer {
    pub(super) fn sides(&self) -> Sides {
        Sides { real: Some(self.real.clone()), upper: Some(self.upper.clone()), is_covered: false }
    }
}

impl Sides {
    /// A real folder as it is, with no draft over it.
    pub(super) fn only(real: &Folder) -> Self {
        Self { real: Some(real.clone()), ..Self::default() }
    }

    pub(super) fn enter(&self, name: &OsStr) -> io::Result<Self> {
        let kind_in = |folder: &Option<Folder>| match folder.as_ref().map(|it| it.metadata(name)) {
            Some(Err(error)) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.transpose().map(|it| it.as_ref().map(Kind::of)),
        };
        let open = |folder: &Option<Folder>, kind: Option<Kind>| {
            let parent = folder.as_ref().filter(|_| kind == Some(Kind::Folder));
            parent.map(|it| it.open_folder(name)).transpose()
        };
        let drafted = kind_in(&self.upper)?;
        let (real, upper) = (open(&self.real, kind_in(&self.real)?)?, open(&self.upper, drafted)?);
        let is_covered =
            self.is_covered || upper.as_ref().map_or(Ok(drafted.is_some()), is_opaque)?;
        Ok(Self { real, upper, is_covered })
    }

    /// Whether the draft shows the real folder's entries among its own.
    pub(super) fn is_merged(&self) -> bool {
        self.real.is_some() && self.upper.is_some() && !self.is_covered
    }

    /// The names at which the draft can differ from the real folder.
    pub(super) fn touched_names(&self) -> io::Result<BTreeSet<OsString>> {
        names_in(self.upper.iter().chain(self.real.iter().filter(|_| self.is_covered)))
    }

    /// The real folder, if the draft sees it.
    fn showing(&self) -> Option<&Folder> {
        self.real.as_ref().filter(|_| !self.is_covered)
    }
}

/// As a program in the draft sees them.
impl GitFiles for Sides {
    fn folder(&self, name: &OsStr) -> Option<Self> {
        self.enter(name).ok().filter(|it| it.upper.is_some() || it.showing().is_some())
    }

    fn file(&self, name: &OsStr, limit: u64) -> Option<Vec<u8>> {
        let folder = self.upper.iter().chain(self.showing()).find(|it| it.metadata(name).is_ok());
        let found = Found::at(folder, name).ok()??;
        (found.entry.kind() == Kind::File && found.entry.size <= limit)
            .then(|| found.bytes().ok())?
    }

    fn names(&self) -> Vec<OsString> {
        names_in(self.upper.iter().chain(self.showing())).into_iter().flatten().collect()
    }
}

fn names_in<'a>(folders: impl Iterator<Item = &'a Folder>) -> io::Result<BTreeSet<OsString>> {
    let mut names = BTreeSet::new();
    for folder in folders {
        for entry in folder.entries()? {
            names.insert(entry?.0);
            if names.len() > MAX_ENTRIES {
                return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries")));
            }
        }
    }
    Ok(names)
}

/// Overlayfs marks a folder that was made in the place of another. A program in the draft can't
/// set the mark itself: the kernel stores such an attribute under another name.
#[cfg(target_os = "linux")]
fn is_opaque(upper: &Folder) -> io::Result<bool> {
    use rustix::io::Errno;

    let mut value = [0_u8; 1];
    match rustix::fs::fgetxattr(upper.dir().open(".")?, "user.overlay.opaque", &mut value[..]) {
        Ok(_) => Ok(value == *b"y"),
        Err(Errno::NODATA | Errno::RANGE | Errno::NOTSUP) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

#[cfg(not(target_os = "linux"))]
fn is_opaque(upper: &Folder) -> io::Result<bool> {
    upper.dir().open(".").and(Err(ErrorKind::Unsupported.into()))
}
