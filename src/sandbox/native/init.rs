//! A session's init. It is as confined as any command. It starts processes for the provider,
//! remembers which job each belongs to, and ends them.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use rustix::fs::{CWD, FileType, MemfdFlags, Mode, OFlags, memfd_create, mknodat};
use rustix::process::{Pid, Signal, kill_process, kill_process_group, setsid};
use serde_json::Value;

use super::door::Door;
use super::keeper::{self, Kept};
use super::processes::{self, Known};
use crate::sandbox::link;
use crate::sandbox::link::Answer;
use crate::sandbox::protocol::ToInit;
use crate::sandbox::{
    INTERRUPT, Launch, Plan, Program, SandboxError, Step, Surroundings, control_file, posix,
};

const MAX_STATE: u64 = 16 << 20;

/// What the system's part has built for init to work in.
pub(crate) struct World {
    pub(crate) control: PathBuf,
    pub(crate) environment: BTreeMap<OsString, OsString>,
    pub(crate) door: Option<Door>,
    /// Where to ask for terminals, if the session has none of its own.
    pub(crate) terminals: Option<OwnedFd>,
}

struct Init<'a> {
    plan: &'a Plan,
    world: &'a World,
    shell: Option<Kept>,
    /// The job of whatever the shell starts now.
    current_job: u64,
    /// Processes that earlier commands left running, with their jobs.
    leftovers: HashMap<Known, u64>,
    /// Jobs that run apart from the shell.
    apart: BTreeMap<u64, Kept>,
}

pub(crate) fn serve_or_explain(
    plan: &Plan,
    channel: BorrowedFd,
    world: Result<World, SandboxError>,
) -> u8 {
    match world {
        Ok(world) => serve(plan, &world, channel),
        Err(error) => {
            let _ = link::answer_one(channel, |_: ToInit| Err(error));
            1
        }
    }
}

fn serve(plan: &Plan, world: &World, channel: BorrowedFd) -> u8 {
    let _ = setsid();
    // The kernel then reaps children and orphans by itself.
    posix::ignore_signals(&[Signal::CHILD]);
    let (leftovers, apart) = Default::default();
    let mut init = Init { plan, world, shell: None, current_job: 0, leftovers, apart };
    loop {
        if let Some(door) = &world.door {
            door.attend_until_readable(channel);
        }
        if link::answer_one(channel, |request| init.handle(request)).is_err() {
            // The provider may have been killed before it could ask for this.
            init.kill_all();
            return 0;
        }
    }
}

impl Init<'_> {
    fn handle(&mut self, request: ToInit) -> Answer<Value> {
        let mut descriptors = Vec::new();
        match request {
            ToInit::Describe => {
                let shell_is_bash = self.plan.shell.ends_with("bash");
                let control = self.world.control.clone();
                descriptors.extend(
                    self.world.door.as_ref().and_then(|door| door.notices.try_clone().ok()),
                );
                return link::answer(Surroundings { shell_is_bash, control }, descriptors);
            }
            ToInit::Launch(launch) => descriptors = self.launch(&launch).step("start a process")?,
            ToInit::Prepare { job, with_stdin } => {
                descriptors = self.prepare(job, with_stdin).step("prepare a command")?
            }
            ToInit::Kill { job } => self.kill(job),
            ToInit::KillAll => self.kill_all(),
            ToInit::HasProcesses { job } => {
                return link::answer(!processes::trees(self.tops_of(job)).is_empty(), descriptors);
            }
            ToInit::KillShell => self.kill_shell(),
            ToInit::Signal { job, signal } => {
                let program = self.apart.get(&job).and_then(Kept::program);
                if let (Some(program), Some(signal)) = (program, Signal::from_named_raw(signal)) {
                    let _ = kill_process_group(program, signal);
                }
            }
        }
        link::answer((), descriptors)
    }

    fn launch(&mut self, launch: &Launch) -> io::Result<Vec<OwnedFd>> {
        let scripts = match launch.program {
            Program::Job { .. } => {
                vec![self.copy_of_state()?, self.open(control_file::COMMAND)?.into()]
            }
            Program::Shell(_) | Program::Planned => Vec::new(),
        };
        let (kept, descriptors) = keeper::launch(self.plan, self.world, launch, &scripts)?;
        self.apart.retain(|_, kept| kept.keeper.exists());
        match launch.program {
            Program::Shell(_) => {
                self.note_leftovers();
                self.shell = Some(kept);
            }
            Program::Job { job, .. } => drop(self.apart.insert(job, kept)),
            Program::Planned => drop(self.apart.insert(0, kept)),
        }
        Ok(descriptors)
    }

    /// A command may have put a FIFO in the file's place, which must not make init wait.
    fn open(&self, name: &str) -> io::Result<File> {
        let path = self.world.control.join(name);
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
    }

    /// The shell may save its state again while the job is still reading it.
    fn copy_of_state(&self) -> io::Result<OwnedFd> {
        let mut copy = File::from(memfd_create("state", MemfdFlags::CLOEXEC)?);
        if let Ok(state) = self.open(control_file::STATE) {
            io::copy(&mut state.take(MAX_STATE), &mut copy)?;
        }
        // On FreeBSD, opening /dev/fd/3 shares this offset.
        copy.rewind()?;
        Ok(copy.into())
    }

    /// Each command has new files, so what an earlier one left running writes only to its own.
    fn prepare(&mut self, job: u64, with_stdin: bool) -> io::Result<Vec<OwnedFd>> {
        self.note_leftovers();
        self.current_job = job;
        let control = &self.world.control;
        if fs::set_permissions(control, fs::Permissions::from_mode(0o700)).is_err() {
            fs::create_dir(control)?;
        }
        let vacant = |name| {
            let path = control.join(name);
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
            path
        };
        let file = |name| File::create_new(vacant(name)).map(OwnedFd::from);
        let fifo = |name| -> io::Result<OwnedFd> {
            let path = vacant(name);
            mknodat(CWD, &path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
            Ok(rustix::fs::open(
                &path,
                OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
                Mode::empty(),
            )?)
        };
        use control_file::{COMMAND, STDERR, STDIN, STDOUT};
        let stdin = with_stdin.then(|| file(STDIN));
        [file(COMMAND), fifo(STDOUT), fifo(STDERR)].into_iter().chain(stdin).collect()
    }

    /// The shell and its keeper adopt all orphans, so these are the tops of all that it started.
    fn below_shell(&self) -> Vec<Known> {
        let Some(shell) = &self.shell else { return Vec::new() };
        let below = |parent: Known| {
            let mut children = processes::children(parent.pid);
            children.retain(|pid| *pid != shell.program.pid);
            // Usually there are none, and then it is no matter who has the parent's number.
            if children.is_empty() || parent.exists() { children } else { Vec::new() }
        };
        [shell.program, shell.keeper].into_iter().flat_map(below).filter_map(Known::of).collect()
    }

    fn note_leftovers(&mut self) {
        self.leftovers.retain(|process, _| process.exists());
        for process in self.below_shell() {
            self.leftovers.entry(process).or_insert(self.current_job);
        }
    }

    fn tops_of(&self, job: u64) -> Vec<Pid> {
        if let Some(kept) = self.apart.get(&job) {
            return match kept.keeper.exists() {
                true => processes::children(kept.keeper.pid),
                false => kept.program().into_iter().collect(),
            };
        }
        let left = self.leftovers.iter().filter(|(process, of)| **of == job && process.exists());
        let mut tops: Vec<Pid> = left.map(|(process, _)| process.pid).collect();
        if job == self.current_job {
            let new = self.below_shell().into_iter().filter(|it| !self.leftovers.contains_key(it));
            tops.extend(new.map(|process| process.pid));
        }
        tops
    }

    fn kill(&self, job: u64) {
        if job == self.current_job && !self.apart.contains_key(&job) {
            self.interrupt_shell();
        }
        end(|| self.tops_of(job));
    }

    /// Spares the shell, which has yet to report on its command, and is then left alone.
    fn kill_all(&mut self) {
        self.interrupt_shell();
        end(|| {
            let left = self.leftovers.keys().copied().filter(|it| it.exists());
            let apart = self.apart.keys().flat_map(|job| self.tops_of(*job));
            left.chain(self.below_shell()).map(|it| it.pid).chain(apart).collect()
        });
        self.shell = None;
    }

    /// Comes first, so that the shell doesn't go on to its next command when this one dies.
    fn interrupt_shell(&self) {
        if let Some(shell) = self.shell.as_ref().and_then(Kept::program) {
            let _ = kill_process(shell, INTERRUPT);
            let _ = kill_process(shell, Signal::CONT);
        }
    }

    fn kill_shell(&self) {
        if let Some(shell) = self.shell.as_ref().and_then(Kept::program) {
            let _ = kill_process(shell, Signal::KILL);
        }
        end(|| self.tops_of(self.current_job));
    }
}

fn end(tops: impl Fn() -> Vec<Pid>) {
    // A child that outlives its parent is adopted elsewhere, so it is remembered by name.
    let first = processes::trees(tops());
    let survivors = || first.iter().map(|it| it.process).filter(|it| it.exists());
    processes::end(|| survivors().map(|it| it.pid).chain(tops()).collect());
}
