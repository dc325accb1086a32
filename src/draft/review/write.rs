//! Changes the real folder, one name in an open folder at a time. No step follows a link, and a file
//! is replaced or removed only if it still holds the bytes that the checkpoint saved.

use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::fchown;

use cap_std::fs::{
    File, FileExt, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt,
};
use rustix::fs::{Gid, Mode, Uid};

use super::change::Change;
use super::entry::{Entry, Found, changed_meanwhile, matches, split};
use super::layers::Layers;
use crate::checkpoint::patch::MAX_COMPARED_BYTES;
use crate::files::{FolderLock, OldFile, Progress, prepare_to_replace};
use crate::policy::RuleKind;
use crate::root::{BypassPolicy, Folder, Kind, Root, Writable};
use crate::sandbox::attributes;
use crate::sandbox::rename::rename_new;

pub(super) struct Writer<'a> {
    pub(super) root: &'a Root,
    pub(super) layers: &'a Layers,
    pub(super) progress: Progress<'a>,
    /// `files.sync`.
    pub(super) syncs: bool,
}

impl Writer<'_> {
    pub(super) fn remove(&self, change: &Change, real: &Entry) -> io::Result<()> {
        let place = self.place(change, real.kind())?;
        if real.kind() == Kind::Folder {
            place.remove(Kind::Folder)?;
        } else {
            let lock = FolderLock::take(place.parent(), &self.progress)?;
            self.open_old(&place, &lock, real)?.remove()?;
        }
        self.sync(place.parent())
    }

    /// Gives the draft's entry, with its digest. Whatever had another type here is gone already.
    pub(super) fn put(&self, change: &Change, draft: &Entry) -> io::Result<Entry> {
        let old =
            change.real.as_ref().filter(|_| !change.makes_folder() && !change.removes_folder());
        if draft.kind() == Kind::Folder {
            return self.put_folder(change, draft, old.is_none()).map(|()| draft.clone());
        }
        self.layers.in_draft(&change.path, draft, |source| {
            match old.filter(|_| change.has_rule(RuleKind::AppendOnly)) {
                Some(old) => self.append(change, source, old)?,
                None => self.replace(change, source, old)?,
            }
            source.digest()?;
            Ok(source.entry.clone())
        })
    }

    fn put_folder(&self, change: &Change, draft: &Entry, is_new: bool) -> io::Result<()> {
        let place = self.place(change, Kind::Folder)?;
        if is_new {
            rustix::fs::mkdirat(place.parent_dir(), place.name(), Mode::RWXU)?;
        }
        let folder = place.open_as_folder()?;
        if is_new {
            let parent = place.parent().own_metadata()?;
            give_to(&folder, parent.uid(), parent.gid(), true);
        }
        // The set-id and sticky bits stay as the user has them, or as the parent hands them down.
        let kept = folder.metadata()?.mode() & 0o7000;
        folder.set_permissions(Permissions::from_mode(kept | draft.permissions()))?;
        self.sync(place.parent())
    }

    fn replace(&self, change: &Change, source: &mut Found, old: Option<&Entry>) -> io::Result<()> {
        let place = self.place(change, source.entry.kind())?;
        let lock = FolderLock::take(place.parent(), &self.progress)?;
        let (dir, interim) = (place.parent_dir(), &lock.interim_name()?);
        let discard = |_: &io::Error| _ = dir.remove_file(interim);
        self.stage(&place, interim, source, old.is_some()).inspect_err(discard)?;
        match old {
            Some(old) => {
                self.open_old(&place, &lock, old).inspect_err(discard)?.replace_with(interim)?
            }
            None => rename_new(dir, interim.as_ref(), dir, place.name()).inspect_err(discard)?,
        }
        self.sync(place.parent())
    }

    /// Only the bytes and the permissions cross: no owner, attribute or hard link.
    fn stage(
        &self,
        place: &Writable,
        name: &str,
        source: &mut Found,
        replaces: bool,
    ) -> io::Result<()> {
        let owner = place.metadata().cloned().map_or_else(|| place.parent().own_metadata(), Ok)?;
        if source.entry.kind() == Kind::Symlink {
            let owner =
                (Uid::from_raw_unchecked(owner.uid()), Gid::from_raw_unchecked(owner.gid()));
            let target = source.target()?;
            return attributes::symlink_for(
                owner,
                target.as_os_str(),
                place.parent_dir(),
                name.as_ref(),
            );
        }
        let mut options = OpenOptions::new();
        let file =
            place.parent_dir().open_with(name, options.write(true).create_new(true).mode(0o600))?;
        if replaces {
            prepare_to_replace(&file);
            if let Ok((old, _)) = place.open_with(OpenOptions::new().read(true)) {
                attributes::copy(&old, &file)?;
            }
        }
        source.entry.digest =
            Some(source.blocks(|offset, block| file.write_all_at(block, offset))?);
        file.set_len(source.entry.size)?;
        give_to(&file, owner.uid(), owner.gid(), !replaces);
        file.set_permissions(Permissions::from_mode(source.entry.permissions()))?;
        if self.syncs { file.sync_all() } else { Ok(()) }
    }

    /// In place, as others may be appending too. The comparison has seen that nothing else differs.
    fn append(&self, change: &Change, source: &Found, old: &Entry) -> io::Result<()> {
        let (mut file, found) =
            self.place(change, Kind::File)?.open_with(OpenOptions::new().append(true))?;
        if !Entry::of(&found).is_untouched(old) {
            return Err(changed_meanwhile());
        }
        if source.entry.size <= MAX_COMPARED_BYTES {
            // Whole, so that these are checked to be the bytes of the patch.
            file.write_all(source.bytes()?.get(old.size as usize..).unwrap_or_default())?;
        } else {
            let (from, mut block) = (source.open()?, vec![0; 64 << 10]);
            for offset in (old.size..source.entry.size).step_by(block.len()) {
                let length = (source.entry.size - offset).min(block.len() as u64) as usize;
                from.read_exact_at(&mut block[..length], offset)?;
                file.write_all(&block[..length])?;
            }
        }
        if self.syncs { file.sync_all() } else { Ok(()) }
    }

    fn open_old<'p>(
        &self,
        place: &'p Writable,
        lock: &'p FolderLock,
        saved: &Entry,
    ) -> io::Result<OldFile<'p>> {
        let old = OldFile::open(place, lock, &self.progress)?;
        let mut found =
            Found { folder: place.parent(), name: place.name(), entry: Entry::of(old.metadata()) };
        // By its contents: two writes within one tick of the clock can leave the same ctime.
        let is_saved = matches(Some(&mut found), Some(saved))?
            && Some(found.digest()?) == saved.digest.as_deref();
        if is_saved { Ok(old) } else { Err(changed_meanwhile()) }
    }

    /// Only the user's flag, or a pure append, lets a change with a rule come this far.
    fn place(&self, change: &Change, kind: Kind) -> io::Result<Writable> {
        let (folder, name) = split(&change.path);
        let parent = self.layers.folder(folder)?.real.ok_or(ErrorKind::NotFound)?;
        let rule = self.root.rule_for(&change.path, kind).map(|rule| rule.kind);
        if change.rule.is_some() || (change.makes_folder() && rule == Some(RuleKind::AppendOnly)) {
            return Ok(parent.writable(name));
        }
        self.root.writable_in(&parent, name, kind, name.as_ref()).map_err(io::Error::other)
    }

    fn sync(&self, folder: &Folder) -> io::Result<()> {
        if self.syncs { folder.sync() } else { Ok(()) }
    }
}

/// Root gives what it makes to the owner of the old file, or else of the folder. Others can keep an
/// old file's group. A filesystem without owners refuses, and the contents matter more.
pub(super) fn give_to(file: &File, uid: u32, gid: u32, is_new: bool) {
    let is_root = rustix::process::geteuid().is_root();
    if is_root || !is_new {
        _ = fchown(file, is_root.then_some(uid), Some(gid));
    }
}
