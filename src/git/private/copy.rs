//! The sessions' copy of one file of configuration.

use std::io::{self, ErrorKind};
use std::time::Duration;

use super::files::{self, GitLock};
use crate::git::changes::Changes;
use crate::git::config::{Config, Settings};
use crate::git::layout::ControlFile;
use crate::root::{BypassPolicy, Folder};

/// Git keeps this line when it edits the copy. But if the host replaces its file, and so detaches
/// the mount, just after a session's git has locked the copy, that git reads the host's file and
/// writes it over the copy. The missing line shows that the missing settings weren't removed.
const FIRST_LINE: &[u8] = b"# The sandbox's own copy.\n";

/// Git holds a lock for microseconds. One on a copy that is this old was left by a killed git, in a
/// place where the agent wouldn't look for it.
const STALE_LOCK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct SessionCopy {
    last_seen: Config,
    /// The host's file, as it was at the last write.
    host: Config,
    /// Seen, and not yet taken.
    edits: Changes,
}

impl SessionCopy {
    pub(super) fn settings(&self) -> &Settings {
        self.last_seen.settings()
    }

    /// Notes what sessions have done to it since it was last seen.
    pub(super) fn read(&mut self, folder: &Folder, file: ControlFile) -> io::Result<()> {
        let now = match Config::read(folder, file.name()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Config::default(),
            read => read?,
        };
        if now.text().starts_with(FIRST_LINE) {
            self.edits.add_edits(&self.last_seen, &now);
        } else {
            for (key, values) in now.settings() {
                if values != self.last_seen.get(key) && values != self.host.get(key) {
                    self.edits.set(key, self.host.get(key), values);
                }
            }
        }
        self.last_seen = now;
        Ok(())
    }

    pub(super) fn take_edits(&mut self) -> Changes {
        std::mem::take(&mut self.edits)
    }

    /// Makes it `host` with `changes`. False if a session is editing it, and it has to be read again.
    pub(super) fn write(
        &mut self,
        folder: &Folder,
        file: ControlFile,
        host: &Config,
        changes: &Changes,
    ) -> io::Result<bool> {
        let (name, new) = (file.name(), host.edited(&changes.wanted())?);
        self.host = host.clone();
        if let Ok(lock) = folder.metadata(&GitLock::name_for(name)) {
            if lock.modified()?.into_std().elapsed().is_ok_and(|age| age < STALE_LOCK) {
                return Ok(false);
            }
            folder.dir().remove_file(GitLock::name_for(name))?;
        }
        if new.settings() != self.settings() || !self.last_seen.text().starts_with(FIRST_LINE) {
            let Ok(_lock) = GitLock::take(folder, name) else { return Ok(false) };
            if Config::read(folder, name).is_ok_and(|now| now.text() != self.last_seen.text()) {
                return Ok(false);
            }
            let text = new.text().strip_prefix(b"\xef\xbb\xbf").unwrap_or(new.text());
            let marked = Config::parse(&[FIRST_LINE, text].concat())?;
            files::replace(folder, name, marked.text())?;
            self.last_seen = marked;
        }
        Ok(true)
    }
}
