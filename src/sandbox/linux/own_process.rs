//! Confines one of our own long-running processes to its role.

use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet, set_capabilities_secure_bits};

use super::landlock::{Allow, Closes, Ruleset};
use super::{identity, seccomp};
use crate::sandbox::{Role, SandboxError, Step, posix};

/// The rest is enforced even if Landlock is missing, which is the error
/// [`crate::sandbox::Fix::EnableLandlock`].
pub(crate) fn confine_self(role: &Role) -> Result<(), SandboxError> {
    // Capabilities, Landlock and seccomp each bind only the calling thread and those it starts.
    posix::require_one_thread().step("confine this process")?;
    // Sessions may run as the same user, and must not read this process's memory or descriptors.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("forbid tracing")?;
    // Each job that is still writing holds two descriptors.
    let most = process::getrlimit(Resource::Nofile).maximum;
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    // cap-tempfile names its files through this folder, and opens it only once.
    let _ = rustix_linux_procfs::proc_self_fd();

    let mut keep = CapabilitySet::empty();
    if role.acts_for_owners {
        keep |= CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    }
    if role.sets_metadata {
        // Of the calls that change ids, seccomp leaves the two that `symlink_for` makes. This bit
        // keeps them from taking the other capabilities away. Only root can set it, or needs to.
        let _ = set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP);
        keep |= CapabilitySet::CHOWN | CapabilitySet::SETUID | CapabilitySet::SETGID;
    }
    identity::drop_capabilities(keep).step("drop capabilities")?;
    let files = restrict_files(role);
    seccomp::allow_only_what_servers_need(role)?;
    files
}

fn restrict_files(role: &Role) -> Result<(), SandboxError> {
    let mut ruleset = Ruleset::new(Closes { network: !role.dials })?;
    role.read.iter().try_for_each(|fd| ruleset.allow(*fd, Allow::Read))?;
    role.write.iter().try_for_each(|fd| ruleset.allow(*fd, Allow::Store))?;
    ruleset.enforce()
}
