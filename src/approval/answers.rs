//! The user's answers about hosts, for one list of roots. Only the user's commands write them.

use std::fs::TryLockError;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::disk::{self, Durability, Paths, VERSION};
use super::{QueueError, RequestId, Status};
use crate::policy::hosts::{HostPattern, Target};
use crate::root::{BypassPolicy, Folder, ReadOnly};
use crate::state::State;

const FOLDER: &str = "answers";
const FILE: &str = "hosts.json";
const MAX_ANSWERS: usize = 1024;
const MAX_STORED: u64 = 4 << 20;
/// A provider can read the folder, and so could hold its lock for ever.
const LOCK_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Answer {
    /// Its request's, if it had one.
    pub(crate) id: RequestId,
    pub(crate) host: HostPattern,
    pub(crate) state: Status,
    /// Seconds since 1970.
    pub(crate) time: u64,
    /// Those for which it holds. `None` for a lasting answer, which holds for all.
    pub(super) providers: Option<Vec<RequestId>>,
}

/// Oldest first.
#[derive(Debug, Serialize, Deserialize)]
struct Contents {
    version: u32,
    roots: Paths,
    answers: Vec<Answer>,
}

#[derive(Clone, Debug)]
pub(crate) struct AnswerFile {
    folder: Folder,
    roots: Paths,
}

/// Keeps other commands from answering.
pub(super) struct Locked<'a> {
    file: &'a AnswerFile,
    _lock: ReadOnly,
}

/// The newest of `answers` that is about `target`. The policy's `network.ask` has to cover it too.
pub(crate) fn deciding<'a>(answers: &'a [Answer], target: &Target) -> Option<&'a Answer> {
    answers.iter().rfind(|answer| answer.host.matches(target))
}

impl Answer {
    pub(crate) fn is_lasting(&self) -> bool {
        self.providers.is_none()
    }
}

impl AnswerFile {
    /// Makes it if need be, so that the user's commands know of these roots.
    pub(crate) fn open(state: &State, roots: &[PathBuf]) -> Result<Self, QueueError> {
        let folder = disk::in_state(state, &[FOLDER, &State::name_for(roots)])?;
        let file = Self { folder, roots: Paths::new(roots) };
        if read(&file.folder)?.is_none() {
            file.lock()?.write(file.answers()?)?;
        }
        Ok(file)
    }

    /// Those of each list of roots that holds all of `dirs`.
    pub(crate) fn all(state: &State, dirs: &[PathBuf]) -> Result<Vec<Self>, QueueError> {
        let (top, mut all) = (disk::in_state(state, &[FOLDER])?, Vec::new());
        for name in disk::names(&top)? {
            let Ok(folder) = top.open_folder(name.as_ref()) else { continue };
            match read(&folder) {
                Ok(Some(Contents { roots, .. })) if roots.hold_all(dirs) => {
                    all.push(Self { folder, roots });
                }
                Ok(_) => {}
                Err(error) => tracing::warn!("{error}"),
            }
        }
        all.sort_by_key(Self::roots);
        Ok(all)
    }

    pub(crate) fn roots(&self) -> Vec<PathBuf> {
        self.roots.to_vec()
    }

    /// Oldest first.
    pub(crate) fn answers(&self) -> Result<Vec<Answer>, QueueError> {
        Ok(read(&self.folder)?.map(|contents| contents.answers).unwrap_or_default())
    }

    pub(super) fn lock(&self) -> Result<Locked<'_>, QueueError> {
        let (lock, deadline) = (self.folder.open_itself()?, Instant::now() + LOCK_TIME);
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Locked { file: self, _lock: lock }),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(_) if Instant::now() > deadline => return Err(QueueError::Busy),
                Err(_) => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }
}

impl Locked<'_> {
    pub(super) fn write(&self, answers: Vec<Answer>) -> Result<(), QueueError> {
        if answers.len() > MAX_ANSWERS {
            return Err(QueueError::TooManyAnswers(MAX_ANSWERS));
        }
        let AnswerFile { folder, roots } = self.file;
        let contents = Contents { version: VERSION, roots: roots.clone(), answers };
        disk::write(folder, FILE, &contents, Durability::Synced)?;
        Ok(folder.sync()?)
    }
}

fn read(folder: &Folder) -> Result<Option<Contents>, QueueError> {
    let parsed = match disk::read(folder, FILE, MAX_STORED) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        json => json.map_err(QueueError::from).and_then(|json| disk::parse(&json)),
    };
    let path = || folder.path().join(FILE).components().collect();
    parsed.map(Some).map_err(|cause| QueueError::Answers { path: path(), cause: cause.into() })
}

impl AsFd for AnswerFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.dir().as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_of_format_1_open_and_the_newest_decides() {
        let sample: Contents = disk::parse(include_bytes!("samples/answers-1.json")).unwrap();
        assert_eq!(sample.roots.to_vec(), [PathBuf::from("/srv/a")]);
        let about = |host| {
            let answer = deciding(&sample.answers, &Target::parse(host, 443).unwrap())?;
            Some((answer.state, answer.is_lasting()))
        };
        assert_eq!(about("www.example.org"), Some((Status::Allowed, true)));
        assert_eq!(about("ads.example.org"), Some((Status::Denied, false)));
        assert_eq!(about("www.example.org:22"), None);
    }
}
