//! Where git keeps the files that decide which programs it runs.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::root::{Folder, MAX_PATH_BYTES};

pub(crate) const DOT_GIT: &str = ".git";

/// A file or folder that git runs, or that tells it what to run or where to look for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ControlFile {
    Config,
    WorktreeConfig,
    Hooks,
    /// Names the git folder that has the `config` and `hooks` of this one.
    Commondir,
    /// A `.git` that is a file, and names the git folder of a submodule or a linked worktree.
    Pointer,
}

impl ControlFile {
    pub(crate) const IN_GIT_FOLDER: [Self; 4] =
        [Self::Config, Self::WorktreeConfig, Self::Hooks, Self::Commondir];

    /// Goes by the path alone, so a `.git` folder is a `Pointer` too.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let (folder, name) = path.parent().zip(path.file_name())?;
        let inner = Self::IN_GIT_FOLDER.into_iter().find(|it| it.name() == name);
        inner.filter(|_| is_git_folder(folder)).or((name == DOT_GIT).then_some(Self::Pointer))
    }

    pub(crate) fn is_config(self) -> bool {
        matches!(self, Self::Config | Self::WorktreeConfig)
    }

    pub(crate) fn name(self) -> &'static OsStr {
        OsStr::new(match self {
            Self::Config => "config",
            Self::WorktreeConfig => "config.worktree",
            Self::Hooks => "hooks",
            Self::Commondir => "commondir",
            Self::Pointer => DOT_GIT,
        })
    }
}

/// Whether git could keep a repository, a submodule or a linked worktree's record at this path.
pub(crate) fn is_git_folder(path: &Path) -> bool {
    let holds_git_folders = |it: &Path| it.ends_with("modules") || it.ends_with("worktrees");
    let mut above = path.ancestors().filter(|it| holds_git_folders(it)).filter_map(Path::parent);
    has_repository_name(path) || above.any(has_repository_name)
}

/// Submodules and their branches are kept under their own names, which may be `config` or `hooks`.
pub(crate) fn may_be_namesake(path: &Path) -> bool {
    matches!(ControlFile::of(path), Some(ControlFile::Config | ControlFile::Hooks))
        && !path.parent().is_some_and(has_repository_name)
}

/// `.git`, or a usual name for a bare repository.
pub(super) fn has_repository_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().ends_with(b".git") || name == ".bare")
}

/// The repository, if `record` is where it keeps the record of a linked worktree.
pub(super) fn repository_of_record(record: &Path) -> Option<&Path> {
    record.parent().filter(|it| it.ends_with("worktrees"))?.parent()
}

/// The path in a `.git` file.
pub(crate) fn pointer_target(folder: &Folder) -> io::Result<PathBuf> {
    read_path(folder, DOT_GIT.as_ref(), "gitdir: ")
}

/// Reads a file that holds one path after `prefix`. Like git, it drops only the line ends.
pub(super) fn read_path(folder: &Folder, name: &OsStr, prefix: &str) -> io::Result<PathBuf> {
    let mut text = Vec::new();
    folder.open_file(name)?.0.take(MAX_PATH_BYTES as u64).read_to_end(&mut text)?;
    Ok(parse_path(text, prefix).ok_or(io::ErrorKind::InvalidData)?)
}

pub(super) fn parse_path(mut text: Vec<u8>, prefix: &str) -> Option<PathBuf> {
    let is_whole = text.len() < MAX_PATH_BYTES && !text.contains(&0);
    while text.pop_if(|last| b"\r\n".contains(last)).is_some() {}
    Some(OsStr::from_bytes(text.strip_prefix(prefix.as_bytes()).filter(|_| is_whole)?).into())
}

/// Whether the `commondir` in `folder` is a linked worktree's, and names the repository that it
/// lies in. Git writes the relative path, and libgit2 the absolute one.
pub(crate) fn has_own_commondir(folder: &Folder) -> bool {
    let named = read_path(folder, ControlFile::Commondir.name(), "").ok();
    let own = repository_of_record(folder.path());
    named.zip(own).is_some_and(|(named, own)| named == Path::new("../..") || named == own)
}

/// Whether this is a `commondir` where git itself never makes one.
pub(crate) fn is_stray_commondir(path: &Path) -> bool {
    path.ends_with(ControlFile::Commondir.name())
        && path.parent().and_then(repository_of_record).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_files_are_known_in_every_kind_of_git_folder_and_nowhere_else() {
        for (path, file) in [
            ("/r/.git/config", Some(ControlFile::Config)),
            ("/r/.git/modules/a/b/hooks", Some(ControlFile::Hooks)),
            ("/r/.git/worktrees/w/modules/a/config.worktree", Some(ControlFile::WorktreeConfig)),
            ("/r/x.git/worktrees/w/commondir", Some(ControlFile::Commondir)),
            ("/r/sub/.git", Some(ControlFile::Pointer)),
            ("/r/config", None),
            ("/r/modules/a/config", None),
            ("/r/.git/refs/heads/config", None),
            ("/r/.git/index", None),
        ] {
            assert_eq!(ControlFile::of(Path::new(path)), file, "{path}");
        }
    }
}
