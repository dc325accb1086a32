//! Which control files are the user's and which a session's, and what is mounted on each.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::copy::SessionCopy;
use super::record::{FolderId, Records};
use super::{check, files};
use crate::git::config::{Config, Key, Settings};
use crate::git::layout::ControlFile;
use crate::root::{BypassPolicy, Folder, Root};

/// Where sessions see their copies.
pub(crate) const COPIES: &str = "/run/playground/git";
/// Among the copies. The sessions' system configuration includes it.
const INCLUDES: &str = "includes";

/// Past this many, a session can make no more.
const MAX_FOLDERS: usize = 10_000;

/// What the sandbox does for [`PrivateConfig`].
pub(crate) trait Enforcer {
    /// Has [`PrivateConfig::touch`] called with `id` when `name`, or any name, changes in `folder`.
    fn watch(&mut self, id: &FolderId, folder: &Folder, name: Option<&OsStr>);
    /// Moves a file out of the root, into a request. False if it stays, as the user has allowed it
    /// or no session can have put it there.
    fn take_out(&mut self, path: &Path, by_session: bool) -> bool;
    /// Makes a request to change a file, and gives its id. `news` names its keys, if the agent
    /// hasn't been told of these.
    fn ask(
        &mut self,
        path: &Path,
        before: &[u8],
        after: &[u8],
        news: Option<String>,
    ) -> Option<String>;
    /// Whether a request was allowed, once it is answered.
    fn answer(&self, request: &str) -> Option<bool>;
    fn withdraw(&mut self, request: &str);
    /// Tells the agent why its changes to a file weren't kept.
    fn trouble(&mut self, path: &Path, cause: &io::Error);
}

/// What to mount on a control file.
pub(crate) enum Mount {
    None,
    ReadOnly,
    /// A symlink with this target.
    Symlink(PathBuf),
    /// It can't be watched, so it mustn't stay.
    Refused,
}

/// A folder that holds control files.
#[derive(Default)]
pub(super) struct TrackedFolder {
    pub(super) path: PathBuf,
    pub(super) users: BTreeSet<ControlFile>,
    pub(super) made: BTreeSet<ControlFile>,
    /// The copy of a file which a session made has only what was taken out.
    pub(super) copies: BTreeMap<ControlFile, SessionCopy>,
    pub(super) missing_since: Option<Instant>,
}

pub(crate) struct PrivateConfig {
    pub(super) records: Records,
    /// Behind [`COPIES`]. Sessions can write anything here.
    pub(super) copies: Folder,
    /// For [`FolderId::of`]. Empty outside a draft.
    pub(super) layers: Vec<Folder>,
    pub(super) folders: BTreeMap<FolderId, TrackedFolder>,
    /// The folders to look at, and whether a session may have caused that.
    pub(super) changed: BTreeMap<FolderId, bool>,
    /// For each folder that needs them, its lines of [`INCLUDES`].
    includes: BTreeMap<FolderId, Vec<u8>>,
}

impl PrivateConfig {
    pub(crate) fn new(state: Folder, copies: Folder, layers: Vec<Folder>) -> Self {
        let (folders, changed, includes) = Default::default();
        Self { records: Records::new(state), copies, layers, folders, changed, includes }
    }

    /// Takes charge of a protected control file that has appeared, moved or been replaced.
    /// `by_session`: a session may have done that.
    pub(crate) fn claim(&mut self, folder: &Folder, file: ControlFile, by_session: bool) -> Mount {
        let Ok(id) = FolderId::of(folder, &self.layers) else { return Mount::ReadOnly };
        let Ok(record) = self.records.load(&id) else { return Mount::ReadOnly };
        if by_session && self.folders.len() >= MAX_FOLDERS && !self.folders.contains_key(&id) {
            return Mount::Refused;
        }
        let tracked = self.folders.entry(id.clone()).or_default();
        (tracked.path, tracked.missing_since) = (folder.path().to_owned(), None);
        *self.changed.entry(id.clone()).or_default() |= by_session;

        let is_made = by_session || tracked.made.contains(&file) || record.made.contains(&file);
        if is_made && !tracked.users.contains(&file) {
            tracked.made.insert(file);
            return Mount::None;
        }
        tracked.users.insert(file);
        if !file.is_config() || !folder.metadata(file.name()).is_ok_and(|it| it.is_file()) {
            tracked.copies.remove(&file);
            return Mount::ReadOnly;
        }
        if let std::collections::btree_map::Entry::Vacant(vacant) = tracked.copies.entry(file) {
            let copy = Config::read(folder, file.name()).and_then(|host| {
                let mut changes = record.changes(file);
                changes.follow(&host);
                let (copies, mut copy) =
                    (files::subfolder(&self.copies, id.as_str())?, SessionCopy::default());
                // It may be left from when the file was a session's.
                let _ = copies.dir().remove_file(file.name());
                // If that has to wait, the next sync writes it.
                copy.write(&copies, file, &host, &changes).map(|_| copy)
            });
            let Ok(copy) = copy else { return Mount::ReadOnly };
            vacant.insert(copy);
        }
        Mount::Symlink(copy_path(&id, file))
    }

    /// Something that was watched for this folder, or for any, has changed.
    pub(crate) fn touch(&mut self, id: Option<&FolderId>, by_session: bool) {
        for id in id.map_or_else(|| self.folders.keys().collect(), |id| vec![id]) {
            *self.changed.entry(id.clone()).or_default() |= by_session;
        }
    }

    /// Reads a folder's copies ahead of the next sync, as the next write may lose what they hold.
    pub(crate) fn read_copies(&mut self, id: &FolderId) {
        let folder = self.copies.open_folder(id.as_str().as_ref());
        if let Some((tracked, folder)) = self.folders.get_mut(id).zip(folder.ok()) {
            for (file, copy) in &mut tracked.copies {
                // The sync meets the same error, and reports it.
                let _ = copy.read(&folder, *file);
            }
        }
    }

    pub(crate) fn needs_sync(&self) -> bool {
        !self.changed.is_empty()
    }

    /// What was taken out of a session's repository still holds in sessions, through an `includeIf`.
    pub(super) fn write_includes(&mut self, id: &FolderId, tracked: &TrackedFolder) {
        let mut own = Settings::new();
        let is_held = |file: &&ControlFile| {
            tracked.copies.get(file).is_some_and(|copy| !copy.settings().is_empty())
        };
        for file in tracked.made.iter().filter(is_held).filter(|_| tracked.missing_since.is_none())
        {
            let linked = (*file == ControlFile::Config).then_some(&b"/worktrees/*"[..]);
            for suffix in [&b""[..]].into_iter().chain(linked) {
                let condition = [b"gitdir:", &as_pattern(&tracked.path)[..], suffix].concat();
                let paths = own.entry(Key::new("includeif", Some(&condition), "path"));
                paths
                    .or_default()
                    .push(Some(copy_path(id, *file).into_os_string().into_encoded_bytes()));
            }
        }
        let own = Config::of(&own).unwrap_or_default();
        let earlier = match own.text() {
            [] => self.includes.remove(id),
            lines => self.includes.insert(id.clone(), lines.to_vec()),
        };
        if earlier.unwrap_or_default() != own.text() {
            let all: Vec<u8> = self.includes.values().flatten().copied().collect();
            // If a session has filled or damaged the folder, only sessions miss these settings.
            let _ = files::replace(&self.copies, INCLUDES.as_ref(), &all);
        }
    }
}

/// For the end of the sessions' system configuration.
pub(crate) fn include() -> String {
    format!("[include]\n\tpath = {COPIES}/{INCLUDES}\n")
}

pub(super) fn copy_path(id: &FolderId, file: ControlFile) -> PathBuf {
    Path::new(COPIES).join(id.as_str()).join(file.name())
}

/// A subsection can't hold a newline, so a wildcard stands for it.
fn as_pattern(path: &Path) -> Vec<u8> {
    let escaped = |byte: &u8| match byte {
        b'\n' => vec![b'?'],
        b'\\' | b'*' | b'?' | b'[' => vec![b'\\', *byte],
        _ => vec![*byte],
    };
    path.as_os_str().as_bytes().iter().flat_map(escaped).collect()
}

/// `None` if that folder is no longer at `path`.
pub(super) fn open_tracked(
    root: &Root,
    layers: &[Folder],
    path: &Path,
    id: &FolderId,
) -> io::Result<Option<Folder>> {
    match check::open_folder(root, path, &mut |_, _| ()) {
        Ok(folder) => Ok((FolderId::of(&folder, layers)? == *id).then_some(folder)),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(error),
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => Err(error),
        Err(_) => Ok(None),
    }
}
