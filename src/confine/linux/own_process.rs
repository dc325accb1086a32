//! Confines one of our own long-running processes to its role.

use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use rustix::thread::CapabilitySet;

use super::landlock::{Allow, Closes, Ruleset};
use super::{identity, seccomp};
use crate::confine::{ConfineError, Role, Step};

/// Call it before the second thread. The rest is enforced even if Landlock is missing, which is
/// the error [`crate::confine::Fix::EnableLandlock`].
pub(crate) fn confine_self(role: &Role) -> Result<(), ConfineError> {
    // Sessions may run as the same user, and must not read this process's memory or descriptors.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("forbid tracing")?;
    // Each job that is still writing holds two descriptors.
    let most = process::getrlimit(Resource::Nofile).maximum;
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    // cap-tempfile names its files through this folder, and opens it only once.
    let _ = rustix_linux_procfs::proc_self_fd();

    let for_owners = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    let keep = if role.acts_for_owners { for_owners } else { CapabilitySet::empty() };
    identity::drop_capabilities(keep).step("drop capabilities")?;
    let files = restrict_files(role);
    seccomp::allow_only_what_servers_need(role)?;
    files
}

fn restrict_files(role: &Role) -> Result<(), ConfineError> {
    let mut ruleset = Ruleset::new(Closes { network: !role.dials })?;
    role.read.iter().try_for_each(|fd| ruleset.allow(*fd, Allow::Read))?;
    role.write.iter().try_for_each(|fd| ruleset.allow(*fd, Allow::Store))?;
    ruleset.enforce()
}
