//! The calls that some of our own processes may make, beyond those that all may.

use libc::*;

use super::Argument::Is;
use super::Rule;

#[rustfmt::skip]
pub(super) const METADATA: &[Rule] = &[
    Rule {
        reason: "keep a file's mode, owner and attributes when it is replaced or restored",
        calls: &[SYS_fchmod, SYS_fchown, SYS_fsetxattr],
        when: &[],
    },
    Rule { reason: "make a symlink as its owner", calls: &[SYS_setfsuid, SYS_setfsgid], when: &[] },
];

/// For a program of the host's that only reads, which still can't start a process.
#[rustfmt::skip]
pub(super) const LOADING: &[Rule] = &[
    Rule {
        reason: "load the program and its libraries, and find the way about",
        calls: &[SYS_execve, SYS_mmap, SYS_mprotect, SYS_set_tid_address, SYS_chdir, SYS_fchdir],
        when: &[],
    },
    #[cfg(target_arch = "x86_64")]
    Rule { reason: "set up thread-local storage", calls: &[SYS_arch_prctl], when: &[] },
    Rule { reason: "read its own limits", calls: &[SYS_prlimit64], when: &[Is(0, 0)] },
];
