//! A work tree's git folders, as they are on the host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::ambient;
use super::config::{Config, Key};
use super::layout::{self, ControlFile, DOT_GIT};
use super::settings::IGNORE;
use super::worktree::GITDIR;
use crate::root::Folder;

/// By gitrepository-layout(5), but for those in capitals.
#[rustfmt::skip]
const OWN_NAMES: &[&str] = &[
    "branches", "common", "commondir", "config", "description", "gc", "hooks", "index", "info", "lfs",
    "logs", "modules", "objects", "packed-refs", "rebase-apply", "rebase-merge", "refs", "reftable",
    "remotes", "rr-cache", "sequencer", "shallow", "sharedindex", "worktrees",
];

#[derive(Clone, Debug)]
pub(crate) struct Repository {
    /// Where none is known, as for a bare repository, the git folder itself.
    pub(crate) work_tree: PathBuf,
    /// Has this work tree's `HEAD` and index.
    pub(crate) own: Folder,
    /// Has the objects and the refs. It is `own`, unless the work tree is a linked one.
    pub(crate) common: Folder,
}

/// The hash that names a repository's objects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ObjectFormat {
    Sha1,
    Sha256,
}

impl Repository {
    /// The one whose work tree is `folder`, or holds it.
    pub(crate) fn around(folder: &Path) -> Option<Self> {
        Self::of(&ambient::open_folder(ambient::work_tree_of(folder)?)?)
    }

    pub(crate) fn of(work_tree: &Folder) -> Option<Self> {
        work_tree.metadata(DOT_GIT.as_ref()).ok()?;
        let named = layout::pointer_target(work_tree).unwrap_or(DOT_GIT.into());
        let own = ambient::open_folder(&work_tree.path().join(named))?;
        let common = match layout::read_path(&own, ControlFile::Commondir.name(), "") {
            Ok(named) => ambient::open_folder(&own.path().join(named))?,
            Err(_) => own.clone(),
        };
        common.metadata("objects".as_ref()).ok()?;
        Some(Self { work_tree: work_tree.path().to_owned(), own, common })
    }

    /// The one that keeps its `HEAD` in `own`, with the work tree that is named there.
    pub(crate) fn kept_in(own: &Folder) -> Option<Self> {
        let linked = layout::read_path(own, GITDIR.as_ref(), "").ok();
        let named = linked
            .and_then(|it| Some(it.parent()?.to_owned()))
            .or_else(|| setting(own, "core", "worktree").map(|it| OsStr::from_bytes(&it).into()));
        let found = named.and_then(|it| Self::of(&ambient::open_folder(&own.path().join(it))?));
        let alone = || Self { work_tree: own.path().into(), own: own.clone(), common: own.clone() };
        found.filter(|it| it.own.path() == own.path()).or_else(|| Self::is_in(own).then(alone))
    }

    /// Whether git would take `folder` for a git folder, whatever its name.
    pub(crate) fn is_in(folder: &Folder) -> bool {
        ["HEAD", "objects", "refs"].iter().all(|name| folder.metadata(name.as_ref()).is_ok())
    }

    /// Whether git keeps something under this name in a git folder. A bare one may also hold work trees.
    pub(crate) fn keeps(name: &OsStr) -> bool {
        let stem = name.as_bytes().split(|byte| *byte == b'.').next().unwrap_or_default();
        let has_capitals = stem.ends_with(b"HEAD")
            || (stem.contains(&b'_') && !stem.iter().any(u8::is_ascii_lowercase));
        has_capitals || OWN_NAMES.iter().any(|it| it.as_bytes() == stem)
    }

    /// Whether the `HEAD` of the common folder is checked out nowhere.
    pub(crate) fn is_bare(&self) -> bool {
        setting(&self.common, "core", "bare").is_some_and(|it| it == b"true")
    }

    pub(crate) fn has_work_tree(&self) -> bool {
        self.work_tree != self.own.path()
            && (self.own.path() != self.common.path() || !self.is_bare())
    }

    pub(crate) fn format(&self) -> ObjectFormat {
        match setting(&self.common, "extensions", "objectformat") {
            Some(name) if name == b"sha256" => ObjectFormat::Sha256,
            _ => ObjectFormat::Sha1,
        }
    }

    /// The ignore rules that reach `top`, a folder of the work tree, from outside it: the user's, the
    /// repository's, and those of the folders above. A pattern that is tied to a folder above is left out.
    pub(crate) fn ignore_rules_for(&self, top: &Path) -> Vec<u8> {
        let above = top.ancestors().skip(1).take_while(|it| it.starts_with(&self.work_tree));
        let mut files: Vec<_> = above.map(|folder| folder.join(".gitignore")).collect();
        files.push(self.common.path().join("info/exclude"));
        files.extend(self.users_ignore_file());

        let is_tied = |line: &&[u8]| {
            let inner = line.trim_ascii_end().strip_suffix(b"/").unwrap_or(line);
            top != self.work_tree && inner.contains(&b'/') && !line.starts_with(b"**/")
        };
        let mut rules = Vec::new();
        for text in files.iter().rev().filter_map(|file| ambient::read_file(file)) {
            for line in text.split(|byte| *byte == b'\n').filter(|line| !is_tied(line)) {
                rules.extend(line.iter().chain(b"\n"));
            }
        }
        rules
    }

    fn users_ignore_file(&self) -> Option<PathBuf> {
        let key = Key::new("core", None, "excludesfile");
        let files = ambient::config_files().chain([self.common.path().join("config")]);
        let configs = files.filter_map(|file| Config::parse(&ambient::read_file(&file)?).ok());
        let named = configs.filter_map(|config| config.get(&key).last().cloned().flatten()).last();
        let Some(named) = named.and_then(|it| String::from_utf8(it).ok()) else {
            return Some(ambient::user_folder()?.join(IGNORE.1));
        };
        match named.strip_prefix("~/") {
            Some(rest) => Some(std::env::home_dir()?.join(rest)),
            None => Some(self.work_tree.join(named)),
        }
    }
}

fn setting(git_folder: &Folder, section: &str, name: &str) -> Option<Vec<u8>> {
    let config = Config::read(git_folder, ControlFile::Config.name()).ok()?;
    config.get(&Key::new(section, None, name)).last()?.clone()
}

impl ObjectFormat {
    pub(super) fn bytes(self) -> usize {
        self.algorithm().output_len()
    }

    /// The id that git gives to an object of this `kind` with these contents.
    pub(crate) fn id(self, kind: &str, contents: &[u8]) -> String {
        let mut hash = ring::digest::Context::new(self.algorithm());
        hash.update(format!("{kind} {}\0", contents.len()).as_bytes());
        hash.update(contents);
        hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    fn algorithm(self) -> &'static ring::digest::Algorithm {
        match self {
            Self::Sha1 => &ring::digest::SHA1_FOR_LEGACY_USE_ONLY,
            Self::Sha256 => &ring::digest::SHA256,
        }
    }
}
