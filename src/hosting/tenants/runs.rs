//! What is noted of a tenant's providers and workers: what each started with, and how the last one
//! ended. The notes only inform the operator, so one that is lost or damaged counts as absent.

use std::path::PathBuf;

use rustix::process::{Pid, getpid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::inspection::Ending;
use super::state_path::private_file;
use super::tenant_dir::TenantDir;
use crate::hosting::ambient::{self, FileStamp};
use crate::sandbox::paths::own_program;

const ENDING: &str = "ended.json";

#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pid: i32,
    pub(super) policy_digest: String,
    program: PathBuf,
    stamp: FileStamp,
}

impl Start {
    /// Whether its file has been replaced since, or is another build than this process's.
    pub(super) fn has_old_binary(&self) -> bool {
        let own = own_program().ok().and_then(|own| ambient::stamp(&own));
        ambient::stamp(&self.program) != Some(self.stamp)
            || own.is_some_and(|own| own.size != self.stamp.size)
    }
}

impl TenantDir {
    /// For the process that holds the lock of this kind.
    pub(crate) fn note_start(&self, kind: &str, policy_digest: String) {
        self.forget_ending();
        let stamp = own_program().ok().and_then(|own| ambient::stamp(&own));
        if let (Ok(program), Some(stamp)) = (std::env::current_exe(), stamp) {
            let start = Start { pid: getpid().as_raw_pid(), policy_digest, program, stamp };
            self.write_note(&format!("{kind}.json"), &start);
        }
    }

    /// A process of the first release has left none.
    pub(super) fn start_of(&self, kind: &str, pid: Pid) -> Option<Start> {
        self.read_note(&format!("{kind}.json")).filter(|it: &Start| it.pid == pid.as_raw_pid())
    }

    pub(crate) fn ending(&self) -> Option<Ending> {
        self.read_note(ENDING)
    }

    pub(crate) fn note_ending(&self, ending: &Ending) {
        self.write_note(ENDING, ending);
    }

    /// Says whether it was a crash: what the operator has stopped also seems to end by itself.
    pub(crate) fn note_crash(&self, cause: String) -> bool {
        let is_crash = self.ending() != Some(Ending::Stopped);
        if is_crash {
            self.note_ending(&Ending::Crashed(cause));
        }
        is_crash
    }

    pub(crate) fn forget_ending(&self) {
        let _ = self.path.join(ENDING).remove_file();
    }

    fn write_note(&self, name: &str, note: &impl Serialize) {
        let written = self.path.join(name).if_present("write", |dir, path| {
            let mut file = dir.open_with(path, private_file().truncate(true))?;
            std::io::Write::write_all(&mut file, &serde_json::to_vec(note)?)
        });
        if let Err(error) = written {
            tracing::warn!("{error}");
        }
    }

    fn read_note<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&self.path.join(name).read().ok()??).ok()
    }
}
