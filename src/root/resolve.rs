//! From a path that an agent typed to an open folder and a name in it.
//!
//! Links and `..` are expanded here, one component at a time, and never by the kernel. So each step
//! has a true path to check the rules against, and a name that is swapped for a link after its
//! check fails to open. Nothing outside the roots is looked at: there the walk is purely lexical.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Metadata;
use rustix::io::Errno;
use unicode_normalization::UnicodeNormalization;

use super::real_path::MAX_LINKS;
use super::{Folder, Kind, PathError, Readable, Root, listed, unescape};

/// Linux's own bound on a path.
pub(crate) const MAX_PATH_BYTES: usize = 4096;

/// `..` starts again from the top, so that one descriptor suffices. This bounds the repeated work.
const MAX_STEPS: usize = 16_384;

/// What the last name of a path stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lookup {
    /// What a link there leads to.
    Target,
    /// The entry itself, even if it is a link.
    Entry,
    /// As `Entry`, for a name that is about to be made: no look-alike stands in for it.
    NewName,
    /// As `Target`, for a path that is taken byte for byte: no look-alikes, and no `\xE9` escapes.
    Exact,
}

impl Root {
    /// The absolute, symlink-free path inside the playground that `path` names.
    ///
    /// A relative `path` starts at `current_dir`, and a relative `current_dir` at the playground
    /// root. The path need not exist. The answer is for display: by the time that it is opened by
    /// name, it may lead elsewhere.
    ///
    /// # Errors
    ///
    /// [`PathError::OutsidePlayground`] for an absolute path elsewhere, and for `..` or a symlink
    /// that leads out. [`PathError::Hidden`] for a path that the policy hides.
    pub fn validate_path(
        &self,
        path: impl AsRef<Path>,
        current_dir: impl AsRef<Path>,
    ) -> Result<PathBuf, PathError> {
        let (place, below) =
            self.resolve_from(current_dir.as_ref(), path.as_ref(), Lookup::Exact)?;
        let mut path = place.path;
        path.extend(below);
        Ok(path)
    }

    /// Resolves a path for reading. Its last name alone may be missing.
    pub(crate) fn resolve(&self, path: &Path, lookup: Lookup) -> Result<Readable, PathError> {
        match self.resolve_from(Path::new(""), path, lookup)? {
            (place, below) if below.is_empty() => Ok(place),
            (place, _) => Err(place.error(Errno::NOENT)),
        }
    }

    /// Resolves as far as the first missing name, and gives the names that would lie below it.
    pub(crate) fn resolve_from(
        &self,
        current_dir: &Path,
        asked: &Path,
        lookup: Lookup,
    ) -> Result<(Readable, Vec<OsString>), PathError> {
        let bytes = asked.as_os_str().as_bytes();
        if bytes.len() > MAX_PATH_BYTES {
            let start = Path::new(OsStr::from_bytes(&bytes[..80]));
            return Err(PathError::io(&start.join("..."), Errno::NAMETOOLONG));
        }
        if bytes.contains(&0) {
            let shown = bytes.escape_ascii().to_string();
            let cause = io::Error::other("A path can't contain a NUL byte");
            return Err(PathError::io(Path::new(&shown), cause));
        }
        let mut resolver = Resolver {
            root: self,
            asked,
            lookup,
            at: Position::Above(PathBuf::new()),
            pending: Vec::new(),
            folder_only: false,
            links: 0,
        };
        let path = if lookup == Lookup::Exact { asked.as_os_str().into() } else { unescape(asked) };
        let path = Path::new(&path);
        let path = match (path.strip_prefix("~"), &self.home) {
            (Ok(below), Some(home)) => home.join(below),
            _ => current_dir.join(path),
        };
        // A sandbox's command may remove its first root and make it again, within the last.
        let is_found_again = self.is_layered && self.contains("/".as_ref());
        let path = if is_found_again { self.playground_root().join(path) } else { path };
        if path.is_relative() {
            resolver.at = Position::Inside(self.open_dir(self.playground_root(), asked)?.clone());
        }
        resolver.push(&path);
        resolver.folder_only = names_folder(asked);
        resolver.run()
    }

    /// The one visible name in `folder` that looks like the absent `name`.
    ///
    /// macOS writes accents decomposed and puts U+202F in the names of screenshots. A model that is
    /// shown such a name types it back in its ordinary form. It also types `\n` where a listing
    /// has that for a line feed, and `\xE9` where `ls` shows a name that really has those letters.
    fn look_alike(&self, folder: &Folder, name: &OsStr) -> Option<OsString> {
        let typed = listed(name);
        if typed.is_ascii() && !typed.contains([' ', '\\']) {
            return None;
        }
        let mut alike = folder.entries().ok()?.flatten().filter(|(other, kind)| {
            (plain(&listed(other)).eq(plain(&typed)) || *other == *typed)
                && self.hiding(&folder.path().join(other), kind.matches_as_folder()).is_none()
        });
        let (first, _) = alike.next()?;
        alike.next().is_none().then_some(first)
    }
}

enum Position {
    /// On the way down to a root, at a path that is known without asking the filesystem.
    Above(PathBuf),
    Inside(Folder),
}

enum PathStep {
    Top,
    Up,
    Down(OsString),
}

struct Resolver<'a> {
    root: &'a Root,
    asked: &'a Path,
    lookup: Lookup,
    at: Position,
    /// The steps still to take, the next one last.
    pending: Vec<PathStep>,
    folder_only: bool,
    links: usize,
}

impl Resolver<'_> {
    fn run(mut self) -> Result<(Readable, Vec<OsString>), PathError> {
        for _ in 0..MAX_STEPS {
            match (self.pending.pop(), &self.at) {
                (Some(PathStep::Top), _) => self.arrive_above(PathBuf::from("/"))?,
                (Some(PathStep::Up), _) => self.go_up()?,
                (Some(PathStep::Down(name)), Position::Above(path)) => {
                    self.arrive_above(path.join(name))?;
                }
                (Some(PathStep::Down(name)), Position::Inside(folder)) => {
                    if let Some(place) = self.go_down(folder.clone(), name)? {
                        let below = self.names_below(&place)?;
                        return Ok((place, below));
                    }
                }
                (None, Position::Above(_)) => return Err(self.outside()),
                (None, Position::Inside(root)) => {
                    let metadata = root.own_metadata().map_err(|it| self.error(it))?;
                    let path = root.path().to_owned();
                    let place = self.place(root.clone(), ".".into(), path, Some(metadata));
                    return Ok((place, Vec::new()));
                }
            }
        }
        Err(self.error(Errno::NAMETOOLONG))
    }

    fn push(&mut self, path: &Path) {
        let steps = path.components().rev().filter_map(|part| match part {
            Component::RootDir => Some(PathStep::Top),
            Component::ParentDir => Some(PathStep::Up),
            Component::Normal(name) => Some(PathStep::Down(name.to_owned())),
            Component::CurDir | Component::Prefix(_) => None,
        });
        self.pending.extend(steps);
    }

    fn arrive_above(&mut self, path: PathBuf) -> Result<(), PathError> {
        let aliases = &self.root.aliases;
        if self.root.granted().any(|root| root == path) {
            self.at = Position::Inside(self.root.open_dir(&path, self.asked)?.clone());
        } else if let Some(alias) = aliases.iter().find(|alias| alias.given == path) {
            self.push(&alias.canonical);
        } else if self.is_above_root(&path) || aliases.iter().any(|it| it.given.starts_with(&path))
        {
            self.at = Position::Above(path);
        } else {
            return Err(self.outside());
        }
        Ok(())
    }

    fn go_up(&mut self) -> Result<(), PathError> {
        let here = match &self.at {
            Position::Inside(folder) => folder.path(),
            Position::Above(path) if self.is_above_root(path) => path,
            // Part of an alias, which may be a link whose parent is anywhere.
            Position::Above(_) => return Err(self.outside()),
        };
        let parent = here.parent().unwrap_or(here).to_owned();
        self.push(&parent);
        Ok(())
    }

    /// Takes one step inside a root. Gives the place if the path ends here, or nothing is here.
    fn go_down(
        &mut self,
        folder: Folder,
        mut name: OsString,
    ) -> Result<Option<Readable>, PathError> {
        let is_last = self.pending.is_empty();
        let is_here = |it: &PathBuf| it.ends_with(&name) && it.parent() == Some(folder.path());
        if self.root.mounted_over.iter().any(is_here) {
            return Err(self.outside());
        }
        if !is_last {
            self.refuse_hidden(&folder.path().join(&name), true)?;
            if let Ok(inner) = folder.open_folder(&name) {
                self.at = Position::Inside(inner);
                return Ok(None);
            }
        }
        let metadata = self.look_up(&folder, &mut name, is_last)?;
        let kind = metadata.as_ref().map(Kind::of);
        let path = folder.path().join(&name);
        // A missing name counts as a folder too, or being able to create it would give away that
        // no hidden folder has it.
        self.refuse_hidden(&path, kind.is_none_or(Kind::matches_as_folder))?;

        let follows = !is_last || matches!(self.lookup, Lookup::Target | Lookup::Exact);
        match kind {
            Some(Kind::Symlink) if follows => self.follow(&folder, &name, is_last)?,
            Some(Kind::Folder) if !is_last => {
                let inner = folder.open_folder(&name).map_err(|it| self.error(it))?;
                self.at = Position::Inside(inner);
            }
            Some(Kind::File | Kind::Special) if !is_last || self.folder_only => {
                return Err(self.error(Errno::NOTDIR));
            }
            _ => return Ok(Some(self.place(folder, name, path, metadata))),
        }
        Ok(None)
    }

    /// What `name` stands for. If it is absent, its one look-alike may take its place.
    fn look_up(
        &self,
        folder: &Folder,
        name: &mut OsString,
        is_last: bool,
    ) -> Result<Option<Metadata>, PathError> {
        match folder.metadata(name) {
            Ok(metadata) => return Ok(Some(metadata)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(self.error(error)),
        }
        let exact = self.lookup == Lookup::Exact || (is_last && self.lookup == Lookup::NewName);
        if !exact && let Some(alike) = self.root.look_alike(folder, name) {
            *name = alike;
            return folder.metadata(name).map(Some).map_err(|it| self.error(it));
        }
        Ok(None)
    }

    fn follow(&mut self, folder: &Folder, name: &OsStr, is_last: bool) -> Result<(), PathError> {
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(self.error(Errno::LOOP));
        }
        let target = folder.read_link(name).map_err(|it| self.error(it))?;
        self.folder_only |= is_last && names_folder(&target);
        if is_last && target.components().all(|part| part == Component::CurDir) {
            // The path ends at this folder, and a place names a folder from its parent.
            self.push(folder.path());
        } else {
            self.push(&target);
        }
        Ok(())
    }

    /// What is left of the path after its first missing name.
    fn names_below(&mut self, missing: &Readable) -> Result<Vec<OsString>, PathError> {
        let mut names = Vec::new();
        while let Some(step) = self.pending.pop() {
            let PathStep::Down(name) = step else {
                return Err(self.climbs_from_missing(missing, names.len()));
            };
            names.push(name);
            let path = missing.path.join(names.iter().collect::<PathBuf>());
            self.refuse_hidden(&path, true)?;
        }
        Ok(names)
    }

    /// `missing/..` names nothing, but the operator should hear if it was aimed outside.
    fn climbs_from_missing(&self, missing: &Readable, below: usize) -> PathError {
        let mut path = missing.path.clone();
        path.extend(std::iter::repeat_n("_", below));
        for step in [&PathStep::Up].into_iter().chain(self.pending.iter().rev()) {
            match step {
                PathStep::Down(name) => path.push(name),
                PathStep::Up | PathStep::Top => _ = path.pop(),
            }
        }
        if self.root.contains(&path) { self.error(Errno::NOENT) } else { self.outside() }
    }

    fn refuse_hidden(&self, path: &Path, is_dir: bool) -> Result<(), PathError> {
        match self.root.hiding(path, is_dir) {
            Some(rule) => Err(PathError::ruled(self.asked, &rule)),
            None => Ok(()),
        }
    }

    fn is_above_root(&self, path: &Path) -> bool {
        self.root.granted().any(|root| root.starts_with(path))
    }

    fn place(
        &self,
        parent: Folder,
        name: OsString,
        path: PathBuf,
        metadata: Option<Metadata>,
    ) -> Readable {
        Readable {
            parent,
            name,
            path,
            asked: self.asked.to_owned(),
            metadata,
            folder_only: self.folder_only,
        }
    }

    fn outside(&self) -> PathError {
        let path = self.asked.to_owned();
        PathError::OutsidePlayground { path }
    }

    fn error(&self, source: impl Into<io::Error>) -> PathError {
        PathError::io(self.asked, source)
    }
}

fn names_folder(path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    bytes.ends_with(b"/") || bytes.ends_with(b"/.")
}

fn plain(name: &str) -> impl Iterator<Item = char> {
    name.nfc().map(|letter| match letter {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ' ',
        other => other,
    })
}
