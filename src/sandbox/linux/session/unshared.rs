//! A session in namespaces of its own, where what was not granted is absent.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{Pid, Signal, set_parent_process_death_signal};
use rustix::thread::UnshareFlags;

use super::super::landlock::Allow;
use super::super::limits::Limits;
use super::super::stage::Stage;
use super::super::{identity, sys};
use super::{World, lock_down, ruleset, serve_or_explain, view};
use crate::sandbox::native::door::Door;
use crate::sandbox::{Fix, HOME, Plan, SandboxError, Step};

pub(super) fn start(
    plan: &Plan,
    stage: &Stage,
    limits: &Limits,
    channel: BorrowedFd,
) -> Result<Pid, SandboxError> {
    let namespaces = UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS;
    let for_set_up: Vec<_> = limits
        .descriptors()
        .chain(stage.user_namespace.as_ref().map(AsFd::as_fd))
        .chain(plan.egress.as_ref().map(|egress| egress.link.as_fd()))
        .collect();
    sys::fork_into(namespaces, &[&for_set_up[..], &[channel]].concat(), || {
        let world = enter(plan, stage, limits);
        let door = world.iter().flat_map(|world| &world.door).flat_map(Door::descriptors);
        let keep: Vec<_> = door.chain([channel]).collect();
        let closed = sys::close_inherited(&keep).step("close the set-up's descriptors");
        serve_or_explain(plan, channel, closed.and(world))
    })
    .step_or("make a session's namespaces", Fix::AllowNamespaces)
}

fn enter(plan: &Plan, stage: &Stage, limits: &Limits) -> Result<World, SandboxError> {
    sys::erase_start_strings().step("erase the server's environment")?;
    limits.join().step("join the limits")?;
    // After joining, so that /proc shows no cgroup path of the host's.
    sys::unshare(UnshareFlags::NEWCGROUP)
        .step_or("make a cgroup namespace", Fix::AllowNamespaces)?;
    rustix::system::sethostname(b"playground").step_or("name the host", Fix::AllowNamespaces)?;
    let any_socket = socket(AddressFamily::INET, SocketType::DGRAM, None).step("make a socket")?;
    sys::raise_loopback(any_socket.as_fd()).step_or("raise loopback", Fix::AllowNamespaces)?;
    let door = plan.egress.as_ref().map(Door::open).transpose()?;
    #[cfg(test)]
    let leak = leak::copy();
    view::enter(plan, stage)?;

    let own = [
        ("/", Allow::List),
        ("/etc", Allow::Read),
        ("/dev", Allow::Use),
        ("/proc", Allow::Use),
        ("/dev/shm", Allow::Work),
        ("/tmp", Allow::Work),
        ("/var/tmp", Allow::Work),
        (view::CONTROL, Allow::Work),
        (HOME, Allow::Work),
    ];
    let ruleset = ruleset(plan, &own.map(|(path, allow)| (Path::new(path), allow)))?;
    #[cfg(test)]
    leak::attach(leak);
    if let Some(namespace) = &stage.user_namespace {
        identity::become_user(plan.user, Some(namespace)).step("leave root")?;
    }
    // After the change of user, which clears it. Init also ends when its channel closes.
    set_parent_process_death_signal(Some(Signal::KILL)).step("follow the launcher")?;
    lock_down(plan, ruleset)?;
    Ok(World {
        control: view::CONTROL.into(),
        environment: plan.environment.clone(),
        door,
        terminals: None,
    })
}

/// A fault in the view, for the test of the kernel's policy alone.
#[cfg(test)]
mod leak {
    use std::os::fd::OwnedFd;

    use crate::sandbox::linux::mounts;
    use crate::sandbox::linux::mounts::locate;
    use crate::sandbox::plan::LEAK;

    pub(super) fn copy() -> Option<OwnedFd> {
        LEAK.with(|leak| leak.get().map(|path| mounts::copy(locate(path).unwrap()).unwrap()))
    }

    pub(super) fn attach(copy: Option<OwnedFd>) {
        if let Some(copy) = copy {
            mounts::attach(copy, locate("/var".as_ref()).unwrap()).unwrap();
        }
    }
}
