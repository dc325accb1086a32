//! Keeps the files of `shell.login_files` the same in every HOME of one policy.
//!
//! They are copied, to and from a folder that no session sees: programs replace such a file by
//! rename and delete it, which a mount would refuse, and keep their settings in the folder around
//! it. A record in HOME says what each file was when the two last agreed, and so which side has
//! changed since. The agent can write that record, and gains nothing: it can write the login itself.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::data::Plan;
use super::home_file::{HomeFile, Stamp};
use crate::state::StateFolder;

const RECORD: &str = ".playground-logins.json";
const VERSION: u32 = 1;
const MAX_LOGIN: u64 = 1 << 20;
/// A file of which only some keys are shared has a program's other state too.
const MAX_JSON: u64 = 4 << 20;
/// How often the files are looked at while anything runs.
const INTERVAL: Duration = Duration::from_millis(100);
/// A change is copied once it has stood for one interval, so that no half-written file is. A file
/// that never stands still is copied after this many.
const MAX_LOOKS: u32 = 5;
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    version: u32,
    /// The name of the folder that this HOME agreed with.
    shared: String,
    /// The hash of each file that was there.
    files: BTreeMap<PathBuf, String>,
}

pub(in crate::sandbox) struct Logins<'p> {
    plan: &'p Plan,
    shared: &'p StateFolder,
    /// Of every file on both sides: at the last look, and before the last copying.
    seen: Vec<Stamp>,
    copied: Option<Vec<Stamp>>,
    looks_since_change: u32,
    next_look: Instant,
    /// Each is told once.
    problems: BTreeSet<String>,
    notes: Vec<String>,
}

impl<'p> Logins<'p> {
    /// Brings HOME up to date, before the first session. `None` if nothing is shared.
    pub(in crate::sandbox) fn start(plan: &'p Plan) -> Option<Self> {
        let (shared, next_look) = (plan.logins.as_ref()?, Instant::now());
        let (seen, copied, looks_since_change, problems, notes) = Default::default();
        let mut logins =
            Self { plan, shared, seen, copied, looks_since_change, next_look, problems, notes };
        logins.copy();
        Some(logins)
    }

    /// For between commands, and for the end. Gives the notes since the last call.
    pub(in crate::sandbox) fn update(&mut self) -> Vec<String> {
        if self.copied != Some(self.stamps()) {
            self.copy();
        }
        std::mem::take(&mut self.notes)
    }

    /// For while anything runs. Says when to call it again.
    pub(in crate::sandbox) fn look(&mut self) -> Instant {
        if self.next_look <= Instant::now() {
            let before = self.stamps();
            let before = std::mem::replace(&mut self.seen, before);
            if self.copied.as_ref() != Some(&self.seen) {
                self.looks_since_change += 1;
                if before == self.seen || self.looks_since_change >= MAX_LOOKS {
                    self.copy();
                }
            }
            self.next_look = Instant::now() + INTERVAL;
        }
        self.next_look
    }

    fn stamps(&self) -> Vec<Stamp> {
        let files = self.plan.policy.shell.login_files.iter();
        files.flat_map(|it| self.sides(&it.path).map(HomeFile::stamp)).collect()
    }

    /// This HOME's copy, and the shared one.
    fn sides<'a>(&'a self, path: &'a Path) -> [HomeFile<'a>; 2] {
        [&self.plan.home_dir, &self.shared.dir].map(|home| HomeFile { home, path })
    }

    fn copy(&mut self) {
        self.looks_since_change = 0;
        let failures = self.copy_all().unwrap_or_else(|cause| {
            vec![format!("The login can't be shared with other projects: {cause}.")]
        });
        self.notes.extend(failures.into_iter().filter(|it| self.problems.insert(it.clone())));
    }

    /// Gives a note for each file that can't be copied.
    fn copy_all(&mut self) -> io::Result<Vec<String>> {
        let _lock = self.lock()?;
        self.copied = Some(self.stamps());
        let shared = self.shared.path.file_name().unwrap_or_default().to_string_lossy().into();
        let blank = Record { version: VERSION, shared, files: BTreeMap::new() };
        let [record_file, _] = self.sides(RECORD.as_ref());
        let stored = record_file.read(MAX_LOGIN).ok().flatten();
        let stored = stored.and_then(|it| serde_json::from_slice::<Record>(&it).ok());
        let before = stored.filter(|it| it.version == VERSION && it.shared == blank.shared);
        let before = before.unwrap_or(blank);

        let (mut record, mut failures) = (before.clone(), Vec::new());
        for file in &self.plan.policy.shell.login_files {
            match self.copy_one(&file.path, &file.keys, before.files.get(&file.path)) {
                Ok(Some(hash)) => drop(record.files.insert(file.path.clone(), hash)),
                Ok(None) => drop(record.files.remove(&file.path)),
                Err(cause) => failures.push(format!(
                    "~/{} is not shared with other projects: {cause}.",
                    file.path.display()
                )),
            }
        }
        if record != before {
            record_file.write(self.plan.user, Some(&serde_json::to_vec(&record)?))?;
        }
        Ok(failures)
    }

    /// `agreed` is the hash from when the two sides last agreed. Gives the one to record now.
    fn copy_one(
        &self,
        path: &Path,
        keys: &[String],
        agreed: Option<&String>,
    ) -> io::Result<Option<String>> {
        let ([own, shared], user) = (self.sides(path), self.plan.user);
        let hash =
            |it: &Option<Vec<u8>>| it.as_ref().map(|it| blake3::hash(it).to_hex().to_string());
        let theirs = shared.read(MAX_LOGIN)?;
        let has_news = hash(&theirs).as_ref() != agreed;
        let (mut document, read_at) = (json!({}), own.stamp());
        let ours = match keys.is_empty() {
            // What can't be read is no logout. A newer login replaces it.
            true => own
                .read(MAX_LOGIN)
                .or_else(|it| if has_news { Ok(Some(vec![])) } else { Err(it) })?,
            false => {
                if let Some(bytes) = own.read(MAX_JSON)? {
                    document = parse(&bytes)?;
                }
                let part = with_keys(json!({}), &document, keys);
                (part != json!({})).then(|| part.to_string().into_bytes())
            }
        };
        if ours == theirs {
            Ok(hash(&ours))
        } else if !has_news && self.plan.draft.is_some() {
            // Nothing leaves a draft.
            Ok(agreed.cloned())
        } else if !has_news {
            if ours.as_ref().is_some_and(|it| it.len() as u64 > MAX_LOGIN) {
                return Err(io::Error::other("its shared keys are larger than 1 MiB"));
            }
            shared.write(user, ours.as_deref()).map(|()| hash(&ours))
        } else if keys.is_empty() {
            // Also if both have changed: a refresh has spent the token that this side started from.
            own.write(user, theirs.as_deref()).map(|()| hash(&theirs))
        } else {
            let merged =
                with_keys(document, &theirs.as_deref().map_or(Ok(json!({})), parse)?, keys);
            // A program takes an empty file for a damaged login, and a missing one for none.
            let merged = (merged != json!({})).then(|| format!("{merged:#}").into_bytes());
            if own.stamp() != read_at {
                // The program has saved its other keys meanwhile. The next look tries again.
                return Ok(agreed.cloned());
            }
            own.write(user, merged.as_deref()).map(|()| hash(&theirs))
        }
    }

    /// Held until it is dropped. It is on a folder, so that a store with no login holds no file.
    fn lock(&self) -> io::Result<StateFolder> {
        let lock = self.shared.child(".playground-lock").map_err(io::Error::other)?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while flock(&lock.dir, FlockOperation::NonBlockingLockExclusive).is_err() {
            if Instant::now() > deadline {
                return Err(io::Error::other("another server holds its lock"));
            }
            std::thread::sleep(LOCK_TIMEOUT / 200);
        }
        Ok(lock)
    }
}

fn parse(bytes: &[u8]) -> io::Result<Value> {
    let document = serde_json::from_slice(bytes).ok().filter(Value::is_object);
    document.ok_or_else(|| io::Error::other("it is no JSON object"))
}

/// `document`, with each of `keys` as `source` has it, or without it if `source` lacks it.
fn with_keys(mut document: Value, source: &Value, keys: &[String]) -> Value {
    for key in keys {
        let (parents, last) = key.rsplit_once('.').unwrap_or(("", key));
        let mut parents = parents.split_terminator('.');
        match key.split('.').try_fold(source, |object, name| object.get(name)) {
            Some(value) => {
                let object = parents.fold(&mut document, |object, name| {
                    if !object[name].is_object() {
                        object[name] = json!({});
                    }
                    &mut object[name]
                });
                object[last] = value.clone();
            }
            None => {
                let object = parents.try_fold(&mut document, |object, name| object.get_mut(name));
                object.and_then(|it| it.as_object_mut()?.shift_remove(last));
            }
        }
    }
    document
}
