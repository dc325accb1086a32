//! A cgroup for the sessions, made only beneath this process's own, and removed again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::process::{Pid, getpid, getppid, test_kill_process};

use crate::policy::Limits;
use crate::sandbox::posix::processes;
use crate::sandbox::protocol::read_short;

const MOUNT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "playground-";
const CPU_PERIOD_MICROS: f64 = 100_000.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Controller {
    Memory,
    Pids,
    Cpu,
}

/// This process's cgroup in the hierarchy that has a controller.
pub(crate) struct OwnCgroup {
    pub(crate) path: PathBuf,
    pub(crate) is_v2: bool,
}

#[derive(Default)]
pub(super) struct Cgroup {
    /// Each controller in force, with the file that counts its refusals.
    held: Vec<(Controller, Option<File>)>,
    /// The folders made, with the file through which a process joins each.
    made: Vec<(PathBuf, File)>,
    /// Our own v2 cgroup, if we had to leave it.
    vacated: Option<PathBuf>,
}

impl Controller {
    pub(crate) const ALL: [Self; 3] = [Self::Memory, Self::Pids, Self::Cpu];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpu => "cpu",
        }
    }

    /// `membership` is the text of /proc/self/cgroup.
    pub(crate) fn own(self, membership: &str) -> Option<OwnCgroup> {
        let lines = || membership.lines().filter_map(|it| it.split_once(':')?.1.split_once(":/"));
        if let Some((_, path)) =
            lines().find(|(names, _)| names.split(',').any(|it| it == self.name()))
        {
            return Some(OwnCgroup {
                path: Path::new(MOUNT).join(self.name()).join(path),
                is_v2: false,
            });
        }
        let path = Path::new(MOUNT).join(lines().find(|(names, _)| names.is_empty())?.1);
        self.is_listed_in(&path.join("cgroup.controllers"))
            .then_some(OwnCgroup { path, is_v2: true })
    }

    #[expect(clippy::disallowed_methods, reason = "cgroups are files")]
    fn is_listed_in(self, file: &Path) -> bool {
        fs::read_to_string(file).is_ok_and(|it| it.split_whitespace().any(|it| it == self.name()))
    }

    /// Sets the limit, and gives the name of the file that counts refusals.
    fn limit(self, group: &Path, is_v2: bool, limits: &Limits) -> io::Result<Option<&'static str>> {
        let set = |file: &str, value: u64| write(&group.join(file), &value.to_string());
        let quota = (limits.cpus.unwrap_or_default() * CPU_PERIOD_MICROS).max(1000.0) as u64;
        // The swap files exist only where the kernel accounts for swap.
        match (self, is_v2) {
            (Self::Memory, true) => {
                set("memory.max", limits.memory)?;
                let _ = set("memory.swap.max", 0);
                Ok(Some("memory.events"))
            }
            (Self::Memory, false) => {
                set("memory.limit_in_bytes", limits.memory)?;
                let _ = set("memory.memsw.limit_in_bytes", limits.memory);
                Ok(Some("memory.oom_control"))
            }
            (Self::Pids, _) => {
                set("pids.max", limits.processes as u64).map(|()| Some("pids.events"))
            }
            (Self::Cpu, true) => set("cpu.max", quota).map(|()| None),
            (Self::Cpu, false) => set("cpu.cfs_quota_us", quota).map(|()| None),
        }
    }
}

impl Cgroup {
    /// Takes what controllers it can get. Most desktop users get none.
    #[expect(clippy::disallowed_methods, reason = "cgroups are files")]
    pub(super) fn create(limits: &Limits) -> Self {
        let mut cgroup = Self::default();
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let wanted = Controller::ALL
            .into_iter()
            .filter(|it| *it != Controller::Cpu || limits.cpus.is_some());
        for controller in wanted {
            if let Some(own) = controller.own(&membership)
                && let Ok(counter) = cgroup.add(controller, &own, limits)
            {
                cgroup.held.push((controller, counter));
            }
        }
        cgroup
    }

    #[expect(clippy::disallowed_methods, reason = "cgroups are files")]
    fn add(
        &mut self,
        controller: Controller,
        own: &OwnCgroup,
        limits: &Limits,
    ) -> io::Result<Option<File>> {
        let subtree_control = own.path.join("cgroup.subtree_control");
        if own.is_v2 && !controller.is_listed_in(&subtree_control) {
            self.vacate(&own.path)?;
            write(&subtree_control, &format!("+{}", controller.name()))?;
        }
        let group = own.path.join(format!("{PREFIX}{}", getpid()));
        if self.made.iter().all(|(made, _)| *made != group) {
            remove_abandoned(&own.path);
            fs::create_dir(&group)?;
            // Moving one thread through `tasks` skips a global lock that costs milliseconds.
            let file = group.join(if own.is_v2 { "cgroup.procs" } else { "tasks" });
            let file = File::options().write(true).open(file);
            self.made.push((group.clone(), file.inspect_err(|_| drop(fs::remove_dir(&group)))?));
        }
        controller
            .limit(&group, own.is_v2, limits)?
            .map(|it| File::open(group.join(it)))
            .transpose()
    }

    /// A v2 cgroup can hand out controllers only while it holds no process. If all in it are
    /// ours, as under `Delegate=yes`, they move one level down.
    #[expect(clippy::disallowed_methods, reason = "cgroups are files")]
    fn vacate(&mut self, own: &Path) -> io::Result<()> {
        if self.vacated.is_some() {
            return Ok(());
        }
        let (provider, members) = (getppid(), members(own)?);
        let parent = |pid| Pid::from_raw(processes::stat(pid)?.parent);
        let name = |pid: Pid| fs::read(format!("/proc/{pid}/comm")).ok();
        // `doctor` and `--demo` run the provider as a child of their own.
        let wrapper = provider.and_then(parent).filter(|it| name(*it) == name(getpid()));
        let is_ours =
            |pid: &Pid| [provider, wrapper].contains(&Some(*pid)) || parent(*pid) == provider;
        if !members.iter().all(is_ours) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        fs::create_dir(servers(own))?;
        self.vacated = Some(own.to_owned());
        move_all(&members, &servers(own))
    }

    pub(super) fn holds(&self, controller: Controller) -> bool {
        self.held.iter().any(|(held, _)| *held == controller)
    }

    pub(super) fn join_files(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.made.iter().map(|(_, file)| file.as_fd())
    }

    pub(super) fn counters(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.held.iter().filter_map(|(_, counter)| counter.as_ref().map(AsFd::as_fd))
    }

    pub(super) fn join(&self) -> io::Result<()> {
        self.made.iter().try_for_each(|(_, file)| (&*file).write_all(b"0"))
    }

    pub(super) fn hits(&self, controller: Controller) -> u64 {
        let key = if controller == Controller::Memory { "oom_kill " } else { "max " };
        let read = |counter: &File| {
            let text = read_short(counter).ok()?;
            text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
        };
        let counter = self.held.iter().find(|(held, _)| *held == controller);
        counter.and_then(|(_, counter)| read(counter.as_ref()?)).unwrap_or(0)
    }
}

impl Drop for Cgroup {
    #[expect(clippy::disallowed_methods, reason = "cgroups are files")]
    fn drop(&mut self) {
        for (group, _) in &self.made {
            let _ = fs::remove_dir(group);
        }
        if let Some(own) = &self.vacated {
            for controller in Controller::ALL {
                let _ =
                    write(&own.join("cgroup.subtree_control"), &format!("-{}", controller.name()));
            }
            let _ = members(&servers(own)).and_then(|members| move_all(&members, own));
            let _ = fs::remove_dir(servers(own));
        }
    }
}

fn servers(own: &Path) -> PathBuf {
    own.join(format!("{PREFIX}servers"))
}

#[expect(clippy::disallowed_methods, reason = "cgroups are files")]
fn members(group: &Path) -> io::Result<Vec<Pid>> {
    let list = fs::read_to_string(group.join("cgroup.procs"))?;
    Ok(list.lines().filter_map(|it| Pid::from_raw(it.parse().ok()?)).collect())
}

fn move_all(members: &[Pid], group: &Path) -> io::Result<()> {
    members.iter().try_for_each(|pid| write(&group.join("cgroup.procs"), &pid.to_string()))
}

/// What a launcher left when it got SIGKILL. A cgroup that is in use can't be removed.
#[expect(clippy::disallowed_methods, reason = "cgroups are files")]
fn remove_abandoned(own: &Path) {
    for entry in fs::read_dir(own).into_iter().flatten().flatten() {
        let owner =
            entry.file_name().to_str().and_then(|it| it.strip_prefix(PREFIX)?.parse::<u32>().ok());
        let is_gone =
            |pid| pid == getpid() || test_kill_process(pid) == Err(rustix::io::Errno::SRCH);
        if owner.and_then(|it| Pid::from_raw(it.try_into().ok()?)).is_some_and(is_gone) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

/// Never creates the file, so a folder that is no cgroup can't pass for one.
#[expect(clippy::disallowed_methods, reason = "cgroups are files")]
fn write(file: &Path, value: &str) -> io::Result<()> {
    File::options().write(true).open(file)?.write_all(value.as_bytes())
}
