//! Brings one git folder, the sessions' copies of its files and its record into agreement.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cap_std::fs::MetadataExt;

use super::check;
use super::copy::SessionCopy;
use super::files::{self, GitLock};
use super::record::{Asked, FolderId, Record, Unapplied};
use super::tracking::{Enforcer, PrivateConfig, TrackedFolder, copy_path, open_tracked};
use crate::git::changes::Changes;
use crate::git::config::{Config, Key, Settings};
use crate::git::inert;
use crate::git::layout::{self, ControlFile};
use crate::root::{BypassPolicy, Folder, Root};

/// A folder that is being moved is missing for a moment, and must keep its record.
const FORGET_AFTER: Duration = Duration::from_secs(10);
const MAX_KEYS_NAMED: usize = 6;
const MAX_KEY_SHOWN: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Done,
    /// The user has put something that isn't inert in a file that a session made, which makes it theirs.
    Adopted,
    /// Git holds a lock.
    Again,
}

impl PrivateConfig {
    /// Brings the host's files, the copies, the records and the requests into agreement. Unless it
    /// is `urgent`, a file that git has locked waits for the next call.
    ///
    /// Gives the files that have become the user's, which must be covered.
    pub(crate) fn sync(
        &mut self,
        root: &Root,
        urgent: bool,
        enforcer: &mut dyn Enforcer,
    ) -> Vec<PathBuf> {
        let _lock = self.records.lock();
        let mut adopted = Vec::new();
        for (id, by_session) in std::mem::take(&mut self.changed) {
            let Some(mut tracked) = self.folders.remove(&id) else { continue };
            let (all, enforcer) = (&mut *self, &mut *enforcer);
            let sync = FolderSync {
                all,
                root,
                id: &id,
                by_session,
                urgent,
                enforcer,
                adopted: &mut adopted,
            };
            if sync.run(&mut tracked) == Progress::Again {
                self.changed.insert(id.clone(), by_session);
            }
            self.write_includes(&id, &tracked);
            self.folders.insert(id, tracked);
        }
        // The user's are never forgotten: one that came back would seem to be a session's.
        self.folders.retain(|id, it| {
            let is_gone = it.missing_since.is_some_and(|since| since.elapsed() > FORGET_AFTER);
            let stays = !is_gone || !it.users.is_empty();
            if !stays {
                self.records.remove(id);
                let _ = self.copies.dir().remove_dir_all(id.as_str());
            }
            stays
        });
        adopted
    }

    /// Drops the records of folders that were removed while no server ran. Call it once all that
    /// exist have been claimed.
    pub(crate) fn prune(&self, root: &Root, enforcer: &mut dyn Enforcer) {
        let _lock = self.records.lock();
        for id in self.records.ids().iter().filter(|id| !self.folders.contains_key(id)) {
            if let Ok(record) = self.records.load(id)
                && open_tracked(root, &self.layers, &record.path, id).is_ok_and(|it| it.is_none())
            {
                record.requests().for_each(|request| enforcer.withdraw(request));
                self.records.remove(id);
            }
        }
    }
}

struct FolderSync<'a, 'e> {
    all: &'a mut PrivateConfig,
    root: &'a Root,
    id: &'a FolderId,
    by_session: bool,
    urgent: bool,
    enforcer: &'a mut (dyn Enforcer + 'e),
    adopted: &'a mut Vec<PathBuf>,
}

impl FolderSync<'_, '_> {
    fn run(mut self, tracked: &mut TrackedFolder) -> Progress {
        self.enforcer.watch(self.id, self.all.records.folder(), Some(self.id.as_str().as_ref()));
        let stored = self.all.records.load(self.id);
        let mut record = stored.as_ref().cloned().unwrap_or_default();
        let progress = match open_tracked(self.root, &self.all.layers, &tracked.path, self.id) {
            Ok(Some(folder)) => self.sync_files(&folder, tracked, &mut record),
            Ok(None) => {
                tracked.missing_since.get_or_insert_with(Instant::now);
                record.requests().for_each(|request| self.enforcer.withdraw(request));
                record.unapplied.values_mut().for_each(|it| it.request = None);
                Progress::Done
            }
            // What can't be read can't be shown to be safe.
            Err(_) => {
                for file in &tracked.made {
                    self.take_out(&tracked.path.join(file.name()));
                }
                Progress::Done
            }
        };
        record.path = tracked.path.to_string_lossy().into_owned().into();
        // Another server may know as made what this one took for the user's.
        record.made.extend(&tracked.made);
        if let Err(cause) = stored.and_then(|stored| match stored == record {
            true => Ok(()),
            false => self.all.records.save(self.id, &record),
        }) {
            self.enforcer.trouble(&tracked.path.join(ControlFile::Config.name()), &cause);
        }
        progress
    }

    fn sync_files(
        &mut self,
        folder: &Folder,
        tracked: &mut TrackedFolder,
        record: &mut Record,
    ) -> Progress {
        let mut progress = Progress::Done;
        for file in &tracked.users | &tracked.made {
            self.enforcer.watch(self.id, folder, Some(file.name()));
            let mut unapplied = record.unapplied.remove(&file).unwrap_or_default();
            let path = folder.path().join(file.name());
            let outcome = if check::is_present(folder, file) {
                match tracked.copies.get_mut(&file) {
                    _ if tracked.made.contains(&file) => {
                        Ok(self.sync_made(folder, file, tracked, &mut unapplied))
                    }
                    Some(copy) => self.sync_users(folder, file, copy, &mut unapplied),
                    None => Ok(Progress::Done),
                }
            } else if file == ControlFile::Config && tracked.users.contains(&file) {
                // An editor may have renamed it away for a moment as it saves.
                Ok(Progress::Done)
            } else {
                for files in [&mut tracked.users, &mut tracked.made, &mut record.made] {
                    files.remove(&file);
                }
                tracked.copies.remove(&file);
                unapplied.changes = Changes::default();
                self.ask(&path, &Config::default(), &mut unapplied).map(|()| Progress::Done)
            };
            match outcome {
                Ok(Progress::Done) => {}
                Ok(Progress::Again) => progress = Progress::Again,
                Ok(Progress::Adopted) => {
                    tracked.made.remove(&file);
                    record.made.remove(&file);
                    tracked.copies.remove(&file);
                    tracked.users.insert(file);
                    self.adopted.push(path);
                }
                Err(cause) => self.enforcer.trouble(&path, &cause),
            }
            if !unapplied.changes.is_empty() {
                record.unapplied.insert(file, unapplied);
            }
        }
        progress
    }

    /// A file of the user's: the sessions' edits come in, the inert ones go back to the host, the
    /// host's own go to the copy, and the rest is asked for.
    fn sync_users(
        &mut self,
        folder: &Folder,
        file: ControlFile,
        copy: &mut SessionCopy,
        unapplied: &mut Unapplied,
    ) -> io::Result<Progress> {
        let (name, changes) = (file.name(), &mut unapplied.changes);
        let copies = self.read_copy(file, copy, changes)?;
        let mut host = Config::read(folder, name)?;
        let has_inert = !self.inert_part(folder, &host, changes)?.is_empty();
        if has_inert || GitLock::is_a_servers(folder, name) {
            // If git holds the lock, its release brings another sync.
            self.enforcer.watch(self.id, folder, Some(&GitLock::name_for(name)));
            if let Ok(_lock) = GitLock::take(folder, name) {
                host = Config::read(folder, name)?;
                let new = host.edited(&self.inert_part(folder, &host, changes)?)?;
                if new.text() != host.text() && files::overwrite(folder, name, new.text()).is_ok() {
                    host = new;
                    changes.follow(&host);
                }
            }
        }
        let is_written = copy.write(&copies, file, &host, changes)?;
        let progress = if is_written { Progress::Done } else { Progress::Again };
        self.ask(&folder.path().join(name), &host, unapplied).map(|()| progress)
    }

    /// Has `changes` follow `host`, and gives those that may go back to it.
    fn inert_part(
        &mut self,
        folder: &Folder,
        host: &Config,
        changes: &mut Changes,
    ) -> io::Result<Settings> {
        changes.follow(host);
        let mut wanted = changes.wanted();
        let sessions = host.edited(&wanted)?;
        let watch = &mut |it: &Folder, name: Option<&OsStr>| self.enforcer.watch(self.id, it, name);
        wanted.retain(|key, values| {
            let is_for_worktrees = *key == Key::new("extensions", None, "worktreeconfig")
                && *values == [Some(b"true".to_vec())];
            inert::may_copy_back(key, values, host, &sessions)
                || (is_for_worktrees && check::only_makes_sparse(self.root, folder, host, watch))
        });
        Ok(wanted)
    }

    fn sync_made(
        &mut self,
        folder: &Folder,
        file: ControlFile,
        tracked: &mut TrackedFolder,
        unapplied: &mut Unapplied,
    ) -> Progress {
        let (root, path) = (self.root, folder.path().join(file.name()));
        let watch = &mut |it: &Folder, name: Option<&OsStr>| self.enforcer.watch(self.id, it, name);
        let is_safe = match file {
            _ if check::is_namesake(folder, file, watch) => true,
            ControlFile::Hooks => {
                // A mount on the folder wouldn't stop a shell that is in it, so each of the user's
                // hooks gets its own.
                for hook in check::hooks(folder, watch) {
                    if self.take_out(&hook) == Progress::Adopted {
                        self.adopted.push(hook);
                    }
                }
                return Progress::Done;
            }
            ControlFile::Commondir => check::has_guarded_commondir(root, folder, folder, watch),
            ControlFile::Pointer => check::pointed_at(folder).is_some_and(|target| {
                check::is_guarded(root, folder, &target, watch)
                    || self.all.is_users_repository(root, &target)
            }),
            ControlFile::Config | ControlFile::WorktreeConfig => {
                match self.sync_made_config(folder, file, tracked, unapplied) {
                    Ok(progress) => return progress,
                    Err(error) => error.kind() == ErrorKind::NotFound,
                }
            }
        };
        let progress = if is_safe { Progress::Done } else { self.take_out(&path) };
        if progress == Progress::Adopted && !self.by_session {
            let _ = files::renew(folder, file.name());
        }
        progress
    }

    /// A file that a session made: what isn't inert moves to the copy, and is asked for. On an error
    /// the file may not be safe.
    fn sync_made_config(
        &mut self,
        folder: &Folder,
        file: ControlFile,
        tracked: &mut TrackedFolder,
        unapplied: &mut Unapplied,
    ) -> io::Result<Progress> {
        let (name, path) = (file.name(), folder.path().join(file.name()));
        let mut found = self.examine(folder, name)?;
        let mut lock = None;
        if !found.is_clean {
            let is_allowed = unapplied.request.as_ref().is_some_and(|asked| {
                asked.result == digest(&path, &found.config)
                    && self.enforcer.answer(&asked.id) == Some(true)
            });
            let is_users = is_allowed || !self.by_session;
            // A session can hold the lock for ever, so it only delays this.
            lock = GitLock::take(folder, name).ok();
            if lock.is_none() && !self.urgent {
                return Ok(Progress::Again);
            }
            let earlier = std::mem::replace(&mut found, self.examine(folder, name)?);
            if is_users && (!self.by_session || earlier.config.text() == found.config.text()) {
                // A mount stops no descriptor or hard link that a session has to the old file.
                files::replace(folder, name, found.config.text())?;
                return Ok(Progress::Adopted);
            }
        }
        let mut stays =
            found.config.edited(&found.stray.iter().map(|key| (key.clone(), vec![])).collect())?;
        if !stays.is_plain() {
            stays = Config::of(stays.settings())?;
        }

        // The copy comes first, so that a session's git never misses a setting.
        let copy = tracked.copies.entry(file).or_default();
        let copies = self.read_copy(file, copy, &mut unapplied.changes);
        for key in &found.stray {
            unapplied.changes.set(key, &[], found.config.get(key));
        }
        unapplied.changes.follow(&stays);
        let written =
            copies.and_then(|it| copy.write(&it, file, &Config::default(), &unapplied.changes));
        self.all.write_includes(self.id, tracked);
        if !found.is_clean {
            files::replace(folder, name, stays.text())?;
        }
        drop(lock);
        let _ = self.ask(&path, &stays, unapplied);
        Ok(if written.is_ok_and(|is_written| !is_written) {
            Progress::Again
        } else {
            Progress::Done
        })
    }

    fn examine(&mut self, folder: &Folder, name: &OsStr) -> io::Result<Examined> {
        // `cp -a` of the user's repository copies the symlink that sessions see in place of its file.
        let copied = folder.read_link(name).ok().and_then(|target| self.all.copy_at(&target));
        let has_one_name = copied.is_none() && folder.metadata(name)?.nlink() == 1;
        let config = copied.map_or_else(|| Config::read(folder, name), Ok)?;
        let watch = &mut |it: &Folder, name: Option<&OsStr>| self.enforcer.watch(self.id, it, name);
        let stray = match name == ControlFile::Config.name() {
            true => check::keys(self.root, folder, &config, watch),
            false => check::worktree_keys(&config),
        };
        Ok(Examined {
            is_clean: stray.is_empty() && config.is_plain() && has_one_name,
            config,
            stray,
        })
    }

    /// Gives `Adopted` if it is the user's, and stays.
    fn take_out(&mut self, path: &Path) -> Progress {
        if self.enforcer.take_out(path, self.by_session) {
            Progress::Done
        } else {
            Progress::Adopted
        }
    }

    /// Adds what sessions have done to the copy, and gives its folder.
    fn read_copy(
        &mut self,
        file: ControlFile,
        copy: &mut SessionCopy,
        changes: &mut Changes,
    ) -> io::Result<Folder> {
        let folder = files::subfolder(&self.all.copies, self.id.as_str())?;
        self.enforcer.watch(self.id, &folder, None);
        self.enforcer.watch(self.id, &folder, Some(file.name()));
        let read = copy.read(&folder, file);
        changes.add(copy.take_edits());
        read.map(|()| folder)
    }

    /// Keeps one request for the file: from `host` to `host` with the changes.
    fn ask(&mut self, path: &Path, host: &Config, unapplied: &mut Unapplied) -> io::Result<()> {
        let wanted = unapplied.changes.wanted();
        let after = host.edited(&wanted)?;
        let result = digest(path, &after);
        let changes = blake3::hash(&serde_json::to_vec(&unapplied.changes)?).to_string();
        let same = unapplied.request.as_ref().filter(|asked| asked.changes == changes);
        if same.is_some_and(|it| it.result == result || self.enforcer.answer(&it.id) == Some(false))
        {
            return Ok(());
        }
        let news = same.is_none().then(|| key_list(&wanted));
        if let Some(earlier) = unapplied.request.take() {
            self.enforcer.withdraw(&earlier.id);
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let asked = self.enforcer.ask(path, host.text(), after.text(), news);
        unapplied.request = asked.map(|id| Asked { id, changes, result });
        Ok(())
    }
}

struct Examined {
    config: Config,
    /// The keys that may not stay.
    stray: Vec<Key>,
    is_clean: bool,
}

impl PrivateConfig {
    /// What sessions have in the copy at this path of theirs.
    fn copy_at(&self, path: &Path) -> Option<Config> {
        let mut all =
            self.folders.iter().flat_map(|(id, it)| it.copies.iter().map(move |it| (id, it)));
        let (_, (_, copy)) = all.find(|(id, (file, _))| copy_path(id, **file) == path)?;
        Config::of(copy.settings()).ok()
    }

    /// Whether `record` is in a repository to which a `.git` file of the user's already leads, as in
    /// a bare repository with worktrees. One more opens nothing new, even if it isn't protected.
    fn is_users_repository(&self, root: &Root, record: &Path) -> bool {
        let trees = self.folders.values().filter(|it| it.users.contains(&ControlFile::Pointer));
        let trees = trees.filter_map(|it| check::open_folder(root, &it.path, &mut |_, _| ()).ok());
        let mut records = trees.filter_map(|tree| check::pointed_at(&tree));
        layout::repository_of_record(record).is_some_and(|repository| {
            root.rule(&repository.join(ControlFile::Config.name()), false).is_none()
                && records.any(|it| layout::repository_of_record(&it) == Some(repository))
        })
    }
}

fn digest(path: &Path, config: &Config) -> String {
    blake3::hash(&[path.as_os_str().as_bytes(), b"\0", config.text()].concat()).to_string()
}

fn key_list(settings: &Settings) -> String {
    let shown = |key: &Key| key.to_string().chars().take(MAX_KEY_SHOWN).collect::<String>();
    let mut names: Vec<_> = settings.keys().take(MAX_KEYS_NAMED).map(shown).collect();
    let more = settings.len() - names.len();
    names.extend((more > 0).then(|| format!("{more} more")));
    names.join(", ")
}
