//! Puts a draft in the place of the roots and of HOME, for this process and all that it starts.

use std::path::PathBuf;
use std::sync::Arc;

use super::review::Recording;
use super::store::Lock;
use super::{Draft, DraftError, DraftName, Drafts, Layer, LayerKind};
use crate::git::{private, worktree};
use crate::policy::{Isolation, Policy};
use crate::root::{Folder, RealPath, Root};
use crate::sandbox::{Drafted, Overlay, UPPER, overlay};
use crate::state::{State, StateFolder};

/// A draft that is mounted. Nobody else can open it while this exists.
pub(crate) struct OpenDraft {
    pub(crate) stored: Draft,
    pub(crate) mounted: Drafted,
    pub(crate) recording: Arc<Recording>,
    /// The changes to HOME.
    home: StateFolder,
    /// It counts as in use while it is open.
    _real_home: Folder,
    _lock: Lock,
}

/// Makes the draft if it is new. `real` and `home` stay what they are: open the roots again.
///
/// Call it before the first thread.
pub(crate) fn enter(
    state: &State,
    name: &DraftName,
    policy: &Policy,
    real: &Root,
    home: StateFolder,
) -> Result<OpenDraft, DraftError> {
    if policy.shell.enabled && policy.shell.isolation != Isolation::Full {
        return Err(DraftError::NoNamespaces);
    }
    let roots: Vec<PathBuf> = real.granted().map(ToOwned::to_owned).collect();
    let (mut draft, lock) = Drafts::of(state, &roots)?.take(name)?;
    let before = draft.record.clone();

    let mut trees = Vec::new();
    for folder in as_the_shell_has_them(state, policy, real).outermost() {
        let is_root = real.contains(folder.path());
        let kind = if is_root { LayerKind::Root } else { LayerKind::Repository };
        let layer = Layer { path: folder.path().to_owned(), kind };
        trees.push(Overlay { real: folder.clone(), folder: draft.layer_folder(&layer)? });
        if !draft.record.layers.contains(&layer) {
            draft.record.layers.push(layer);
        }
    }
    let id = home.path.file_name().unwrap_or_default().to_string_lossy();
    let folder = draft.folder.child("homes")?.child(&id)?;
    let home = Overlay { real: Folder::new(home.dir, home.path), folder };
    if before.layers.is_empty() {
        let (from, to) = (state.for_roots(&roots)?.child("git")?, draft.provider_folder()?);
        private::copy_records(&from.dir, &to.child("git")?.dir).map_err(|it| draft.unusable(it))?;
    }

    let checkpoints = state.for_roots(&roots)?.child("checkpoints")?;
    let recording = Arc::new(Recording::start(&draft, real, &checkpoints.dir)?);
    let shared = lock.of_sessions.try_clone().map_err(|it| draft.unusable(it))?;
    let mounted = overlay::mount(real, &trees, &home, state.path(), shared)?;
    // Only now, so that a start that is refused leaves no draft.
    if draft.record != before {
        draft.record.write(&draft.folder.dir).map_err(|it| draft.unusable(it))?;
    }
    Ok(OpenDraft {
        stored: draft,
        mounted,
        recording,
        home: home.folder,
        _real_home: home.real,
        _lock: lock,
    })
}

impl OpenDraft {
    /// Fails unless every root, as it was opened again, lies in the draft.
    pub(crate) fn require_covered(&self, real: &Root, root: &Root) -> Result<(), DraftError> {
        let is_covered = real.granted().eq(root.granted())
            && root.dirs().iter().all(|it| self.mounted.covers(it));
        is_covered.then_some(()).ok_or_else(|| DraftError::RootsChanged(self.stored.name().clone()))
    }

    /// What the draft has written to HOME and to the package stores.
    pub(crate) fn changes_to_home(&self) -> Result<StateFolder, DraftError> {
        Ok(self.home.child(UPPER)?)
    }
}

/// With each linked worktree's repository as one more.
fn as_the_shell_has_them(state: &State, policy: &Policy, root: &Root) -> Root {
    let real = |path: &PathBuf| RealPath::of(path).real;
    let own: Vec<_> = policy.sources().iter().map(real).chain([state.path().to_owned()]).collect();
    let writable: Vec<_> = policy.shell.write.iter().map(real).collect();
    worktree::with_its_repository(root, policy, &own, &writable)
}
