//! An ordinary user whose home is a temporary folder, seen as `/home/user`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::setup::{Setup, in_repository, is_in_draft};
use crate::support::{CANARY, ORDINARY_USER};

/// A bound on one phase, never a measurement.
const PHASE_SECONDS: &str = "600";

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Outside,
    Inside,
}

/// What one step of a script printed.
#[derive(Default)]
pub struct Output {
    /// With a line for each command that failed. Only this is compared.
    pub stdout: String,
    pub stderr: String,
}

pub type Steps = Vec<(String, Output)>;

/// Mode, inode, size and time of change for each path.
pub type Listing = BTreeMap<PathBuf, [u64; 5]>;

pub struct Account<'a> {
    folder: tempfile::TempDir,
    setup: &'a Setup,
}

impl<'a> Account<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        let keep = std::env::var_os("DIFFERENTIAL_KEEP").is_some();
        let folder = tempfile::Builder::new().prefix("pg-").disable_cleanup(keep).tempdir();
        let account = Self { folder: folder.unwrap(), setup };
        if keep {
            println!("keeping {}", account.folder.path().display());
        }
        let home = account.home();
        fs::create_dir_all(home.join("src/app")).unwrap();
        for name in setup.field("Downloads") {
            let download = in_repository("target/tools/differential").join(name);
            assert!(download.exists(), "no {name}: run tests/differential/install.sh");
            succeed(Command::new("cp").arg("-aT").arg(download).arg(&home));
        }
        succeed(Command::new("chown").arg("-hR").arg(format!("{0}:{0}", ORDINARY_USER)).arg(&home));
        let binary = std::env::var_os("DIFFERENTIAL_BINARY")
            .unwrap_or_else(|| env!("CARGO_BIN_EXE_playground").into());
        succeed(Command::new("install").arg("-D").arg(binary).arg(home.join("../bin/playground")));
        account
    }

    fn home(&self) -> PathBuf {
        self.folder.path().join("home/user")
    }

    /// Runs the script's function `phase` in the project's folder.
    pub fn run(&self, phase: &str, side: Side) -> Steps {
        let mut command = Command::new("timeout");
        command.args(["--signal=KILL", PHASE_SECONDS]);
        command.arg(in_repository("tests/differential/login.sh")).arg(self.folder.path());
        if side == Side::Inside {
            let flags = std::env::var("DIFFERENTIAL_FLAGS").unwrap_or_default();
            command.args(["/home/bin/playground", "run"]).args(flags.split_whitespace());
            command.args(is_in_draft().then_some("--draft=day")).arg("--");
        }
        let script = format!("{}\nstep {phase}\n{phase} \"$@\"\nexit 0", self.setup.script);
        command.args(["bash", "-c", &script, phase, CANARY.trim()]);
        let output = command.stdin(Stdio::null()).output().unwrap();

        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(output.status.success(), "{phase}: {}\n{stdout}{stderr}", output.status);
        let mut complaints: BTreeMap<_, _> = split_steps(&stderr).collect();
        let steps = split_steps(&stdout).map(|(name, stdout)| {
            let stderr = complaints.remove(name).unwrap_or_default().to_owned();
            (name.to_owned(), Output { stdout: stdout.to_owned(), stderr })
        });
        steps.collect()
    }

    /// All of the home but playground's own state, and the project if that may change.
    pub fn list_home(&self, with_project: bool) -> Listing {
        let home = self.home();
        let granted = self.setup.field("Also granted").chain(["src/app"]).filter(|_| !with_project);
        let skipped: Vec<OsString> =
            granted.chain([".local/state/playground"]).map(OsString::from).collect();
        let mut listing = Listing::new();
        let mut folders = vec![home.clone()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
                let (path, it) = (entry.path(), entry.metadata().unwrap());
                let name: &Path = path.strip_prefix(&home).unwrap();
                if skipped.iter().any(|skipped| name == skipped) {
                    continue;
                }
                // A folder's size and time change with entries that are skipped.
                let [size, seconds, nanoseconds] = match it.is_dir() {
                    true => [0; 3],
                    false => [it.size(), it.mtime() as u64, it.mtime_nsec() as u64],
                };
                let facts = [it.mode().into(), it.ino(), size, seconds, nanoseconds];
                listing.insert(name.to_owned(), facts);
                folders.extend(it.is_dir().then_some(path));
            }
        }
        listing
    }
}

/// `step NAME` prints this mark and the name on both streams.
fn split_steps(stream: &str) -> impl Iterator<Item = (&str, &str)> {
    stream.split("\x1estep ").skip(1).map(|step| step.split_once('\n').unwrap())
}

fn succeed(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}
