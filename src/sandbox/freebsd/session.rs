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
use super::{cleanup, mounts, sys};
use crate::sandbox::init::{self, InitContext, OwnFolders, ProxySockets};
use crate::sandbox::posix::{close_inherited, fork, lower_rlimit, processes};
use crate::sandbox::{Plan, SandboxError, Step};

/// Room for a command, its input and the shell's state, at the largest that a frame can carry.
const CONTROL_FILES: Source = Source::Memory { mode: 0o700, size: 64 << 20 };

struct JailSetup<'a> {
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
    let session = JailSetup {
        plan,
        view,
        name: view.creator.jail(number),
        control: Path::new(CONTROL).join(number.to_string()),
        network: if has_stacks { Network::Loopback } else { Network::None },
    };
    session.start(channel).inspect_err(|_| session.remove())
}

impl JailSetup<'_> {
    fn start(&self, channel: BorrowedFd) -> Result<Pid, SandboxError> {
        self.make_control_folder().step("make a session's own folder")?;
        let parameters = parameters(&self.name, &self.view.creator.view(), self.network);
        let jail = Jail::create(&parameters).step("make a session's jail")?;
        let keep: Vec<_> =
            self.plan.egress.iter().map(|egress| egress.link.as_fd()).chain([channel]).collect();
        let init = || init::serve(self.plan, channel, self.set_up(jail));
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

    #[expect(clippy::disallowed_methods, reason = "nmount(2) takes paths")]
    fn make_control_folder(&self) -> io::Result<()> {
        let folder = self.view.at(&self.control);
        fs::create_dir(&folder)?;
        mount(&CONTROL_FILES.parameters(&folder))?;
        chown(folder, Some(self.plan.user.uid), Some(self.plan.user.gid))
    }

    /// A session's set-up. It runs in the process that then becomes init, and can't be undone.
    fn set_up(&self, jail: Jail) -> Result<InitContext, SandboxError> {
        let Self { plan, view, .. } = self;
        // This is a fork of the server, whose arguments `ps` would show to commands.
        sys::erase_command_line();
        // The rctl rules name this class. Only root can join one.
        join_login_class(&view.creator.login_class()).step("join the limits")?;
        lower_rlimit(Resource::Fsize, plan.policy.limits.file_size, true)
            .step("limit files' size")?;
        lower_rlimit(Resource::Core, 0, true).step("forbid core dumps")?;
        // jail_attach(2) also makes the view this process's root.
        jail.enter().step("enter the jail")?;
        if self.network == Network::Loopback {
            let any = socket(AddressFamily::INET, SocketType::DGRAM, None).step("make a socket")?;
            raise_loopback(any.as_fd()).step("raise loopback")?;
        }
        // While root can still listen on ports below 1024.
        let open = |egress| ProxySockets::open(egress, |_| Err(io::ErrorKind::Unsupported.into()));
        let proxy = plan.egress.as_ref().map(open).transpose()?;
        sys::become_user(plan.user.uid, plan.user.gid).step("leave root")?;
        set_no_new_privs(None).step("forbid new privileges")?;
        // Commands run as the same user, and must not reach init's memory or its channel.
        sys::forbid_tracing().step("forbid tracing")?;
        let (control, environment) = (self.control.clone(), plan.view().environment.clone());
        Ok(InitContext {
            control,
            own: OwnFolders::in_a_view(plan),
            environment,
            proxy,
            terminals: None,
        })
    }

    fn remove(&self) {
        cleanup::remove_jails(|name| name == self.name);
        // What stays goes with the view.
        let _ = mounts::remove(&self.view.at(&self.control));
    }
}

fn next_to_end() -> Option<Pid> {
    Some(rustix::io::retry_on_intr(|| wait(WaitOptions::empty())).ok()??.0)
}
