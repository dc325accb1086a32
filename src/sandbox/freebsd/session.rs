//! Builds one session: a jail, its init, and a reaper that stays outside.
//!
//! A jail has no first process whose end is the end of all. The reaper stands in: it adopts every
//! orphan, and removes the jail when init has gone, even if the launcher has gone too.

use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{Pid, Resource, WaitOptions, set_no_new_privs, wait};

use super::plan::jail::{Network, parameters};
use super::plan::layout::{CONTROL, Source};
use super::sys::jail::{Jail, join_login_class, raise_loopback};
use super::sys::mount::mount;
use super::view::View;
use super::{identity, mounts, processes, sweep, sys};
use crate::sandbox::native::door::Door;
use crate::sandbox::native::init::{World, serve_or_explain};
use crate::sandbox::native::rlimit::lower;
use crate::sandbox::posix::{close_inherited, fork};
use crate::sandbox::{Plan, SandboxError, Step};

/// Room for a command, its input and the shell's state, at the largest that a frame can carry.
const CONTROL_FILES: Source = Source::Memory { mode: 0o700, size: 64 << 20 };

struct Session<'a> {
    plan: &'a Plan,
    view: &'a View,
    name: String,
    control: PathBuf,
    network: Network,
}

/// Gives the reaper. What goes wrong in init is told to whoever asks on `channel`.
pub(super) fn start(
    plan: &Plan,
    view: &View,
    number: u64,
    channel: BorrowedFd,
) -> Result<Pid, SandboxError> {
    let has_stacks = sys::has_sysctl(c"kern.features.vimage");
    let session = Session {
        plan,
        view,
        name: view.maker.jail(number),
        control: Path::new(CONTROL).join(number.to_string()),
        network: if has_stacks { Network::Loopback } else { Network::None },
    };
    session.start(channel).inspect_err(|_| session.remove())
}

impl Session<'_> {
    fn start(&self, channel: BorrowedFd) -> Result<Pid, SandboxError> {
        self.make_control_folder().step("make a session's own folder")?;
        let parameters = parameters(&self.name, &self.view.maker.view(), self.network);
        let jail = Jail::create(&parameters).step("make a session's jail")?;
        let keep: Vec<_> =
            self.plan.egress.iter().map(|egress| egress.link.as_fd()).chain([channel]).collect();
        let init = || {
            let world = self.enter(jail);
            let door = world.iter().flat_map(|world| &world.door).flat_map(Door::descriptors);
            let closed = close_inherited(&door.chain([channel]).collect::<Vec<_>>());
            serve_or_explain(self.plan, channel, closed.step("close descriptors").and(world))
        };
        let reaper = || {
            if processes::adopt_orphans().is_ok()
                && let Ok(init) = fork(&keep, init)
                && close_inherited(&[]).is_ok()
            {
                while next_to_end().is_some_and(|ended| ended != init) {}
            }
            self.remove();
            while next_to_end().is_some() {}
            0
        };
        fork(&keep, reaper).step("start a session")
    }

    fn make_control_folder(&self) -> io::Result<()> {
        let folder = self.view.at(&self.control);
        fs::create_dir(&folder)?;
        mount(&CONTROL_FILES.parameters(&folder))?;
        chown(folder, Some(self.plan.user.uid), Some(self.plan.user.gid))
    }

    /// The last steps before anything of the agent's runs. They can't be undone.
    fn enter(&self, jail: Jail) -> Result<World, SandboxError> {
        let Self { plan, view, .. } = self;
        sys::erase_command_line();
        join_login_class(&view.maker.login_class()).step("join the limits")?;
        lower(Resource::Fsize, plan.policy.limits.file_size, true).step("limit files' size")?;
        lower(Resource::Core, 0, true).step("forbid core dumps")?;
        jail.enter().step("enter the jail")?;
        if self.network == Network::Loopback {
            let any = socket(AddressFamily::INET, SocketType::DGRAM, None).step("make a socket")?;
            raise_loopback(any.as_fd()).step("raise loopback")?;
        }
        let door = plan.egress.as_ref().map(Door::open).transpose()?;
        identity::become_user(plan.user.uid, plan.user.gid).step("leave root")?;
        set_no_new_privs(None).step("forbid new privileges")?;
        // Commands run as the same user, and must not reach init's memory or its channel.
        sys::forbid_tracing().step("forbid tracing")?;
        let (control, environment) = (self.control.clone(), plan.environment.clone());
        Ok(World { control, environment, door, terminals: None })
    }

    fn remove(&self) {
        sweep::remove_jails(|name| name == self.name);
        // What stays goes with the view.
        let _ = mounts::remove(&self.view.at(&self.control));
    }
}

fn next_to_end() -> Option<Pid> {
    Some(rustix::io::retry_on_intr(|| wait(WaitOptions::empty())).ok()??.0)
}
