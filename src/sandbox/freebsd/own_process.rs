//! Confines one of our own long-running processes to its role, with Capsicum.

use rustix::process;

use super::sys::{self, capsicum};
use crate::sandbox::posix;
use crate::sandbox::{Fix, Role, SandboxError, Step};

#[rustfmt::skip]
const READ: &[u64] = &[
    libc::CAP_LOOKUP, libc::CAP_READ, libc::CAP_SEEK, libc::CAP_FSTAT, libc::CAP_FSTATFS,
    libc::CAP_FCNTL, libc::CAP_FLOCK, libc::CAP_FPATHCONF, libc::CAP_EVENT,
];
/// Neither list runs a program, makes a device or changes a file's flags.
#[rustfmt::skip]
const WRITE: &[u64] = &[
    libc::CAP_WRITE, libc::CAP_CREATE, libc::CAP_FTRUNCATE, libc::CAP_FSYNC, libc::CAP_FCHMOD,
    libc::CAP_FUTIMES, libc::CAP_MKDIRAT, libc::CAP_SYMLINKAT, libc::CAP_UNLINKAT,
    libc::CAP_LINKAT_SOURCE, libc::CAP_LINKAT_TARGET,
    libc::CAP_RENAMEAT_SOURCE, libc::CAP_RENAMEAT_TARGET,
];

/// A role that dials can't be held, which is the error [`Fix::UseAnotherSystem`].
pub(crate) fn confine_self(role: &Role) -> Result<(), SandboxError> {
    // A tenant's process has kept the way back to root until now, for its launcher.
    let uid = process::geteuid().as_raw();
    sys::set_user(uid, uid).step("give up root")?;
    sys::forbid_tracing().step("forbid tracing")?;
    process::set_no_new_privs(None).step("forbid new privileges")?;
    posix::raise_descriptor_limit();

    if role.dials {
        return Err("Capsicum allows no new connection")
            .step_or("confine a process that uses the network", Fix::UseAnotherSystem);
    }
    let for_owners: &[u64] = if role.acts_for_owners { &[libc::CAP_FCHOWN] } else { &[] };
    let all = [READ, WRITE, for_owners].concat();
    let mut limited =
        role.read.iter().map(|fd| (fd, READ)).chain(role.write.iter().map(|fd| (fd, &*all)));
    limited.try_for_each(|(fd, rights)| capsicum::limit(*fd, rights)).step("limit a descriptor")?;
    capsicum::enter().step("enter capability mode")
}

pub(crate) fn landlock_abi() -> Option<Result<u32, SandboxError>> {
    None
}
