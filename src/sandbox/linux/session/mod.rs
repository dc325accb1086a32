//! Builds one session, from its first process to its confined init.

mod unshared;
mod view;
mod without_namespaces;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::process::{DumpableBehavior, Pid, set_dumpable_behavior};
use rustix::thread::CapabilitySet;

use super::landlock::{self, Allow, Closes, Ruleset};
use super::limits::Limits;
use super::seccomp::{self, Circumstances};
use super::stage::Stage;
use super::{identity, mounts};
use crate::policy::Isolation;
use crate::sandbox::native::init::{World, serve_or_explain};
use crate::sandbox::{Access, Plan, SandboxError, Step};

/// Gives the session's first process. What goes wrong in it is told to whoever asks on `channel`.
pub(super) fn start(
    plan: &Plan,
    stage: Option<&Stage>,
    limits: &Limits,
    channel: BorrowedFd,
) -> Result<Pid, SandboxError> {
    match stage {
        Some(stage) => unshared::start(plan, stage, limits, channel),
        None => without_namespaces::start(plan, limits, channel),
    }
}

/// The Landlock rules for the plan's roots and grants, and for `more`.
fn ruleset(plan: &Plan, more: &[(&Path, Allow)]) -> Result<Ruleset, SandboxError> {
    let network = plan.policy.shell.isolation == Isolation::Landlock;
    let mut ruleset = Ruleset::new(Closes { network })?;
    let allow = |access| if access == Access::Write { Allow::Work } else { Allow::ReadAndRun };
    let trees = plan.trees().map(|tree| (tree.path(), allow(plan.tree_access())));
    let grants = plan.grants.iter().map(|grant| (grant.path.as_path(), allow(grant.access)));
    for (path, allow) in trees.chain(grants).chain(more.iter().copied()) {
        let fd = mounts::locate(path).step(format_args!("open {}", path.display()))?;
        ruleset.allow(fd.as_fd(), allow)?;
    }
    Ok(ruleset)
}

/// The last step before anything of the agent's runs. It can't be undone.
fn lock_down(plan: &Plan, ruleset: Ruleset) -> Result<(), SandboxError> {
    identity::drop_capabilities(CapabilitySet::empty()).step("drop capabilities")?;
    // Commands run as the same user, and must not reach init's memory or its channel.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).step("forbid tracing")?;
    #[cfg(test)]
    if crate::sandbox::plan::KERNEL_POLICY_IS_OFF.get() {
        return Ok(());
    }
    ruleset.enforce()?;
    seccomp::restrict_session(Circumstances {
        started_by_root: plan.user.from_root,
        shares_host_namespaces: plan.policy.shell.isolation == Isolation::Landlock,
        landlock_abi: landlock::abi()?,
    })
}
