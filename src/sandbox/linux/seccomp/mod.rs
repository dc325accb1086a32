//! Seccomp filters. The rules are data, in `server`, `roles` and `session`; seccompiler compiles them.

mod program;
mod roles;
mod server;
mod session;
#[cfg(test)]
mod tests;

use std::ffi::c_long;

use seccompiler::{BackendError, BpfProgram, SeccompAction};

use self::program::{answer_above, compile};
use crate::sandbox::{Fix, Role, SandboxError, Step};

/// A rule matches a call among `calls` if all of `when` hold.
struct Rule {
    calls: &'static [c_long],
    when: &'static [Argument],
    #[expect(dead_code, reason = "it is for readers")]
    reason: &'static str,
}

/// A test of the low 32 bits of an argument, by its position. The kernel ignores the rest of an
/// `int`, so a test of all 64 could be dodged.
#[derive(Clone, Copy)]
enum Argument {
    Is(u8, u32),
    IsNot(u8, u32),
    Has(u8, u32),
    Lacks(u8, u32),
    /// Position, mask, value.
    Masked(u8, u32, u32),
}

/// Which rules a session needs, beyond those that all do.
#[derive(Clone, Copy)]
pub(crate) struct Circumstances {
    pub(crate) started_by_root: bool,
    pub(crate) shares_host_namespaces: bool,
    pub(crate) landlock_abi: u32,
}

pub(crate) fn allow_only_what_servers_need(role: &Role) -> Result<(), SandboxError> {
    let tables = [
        (server::ALWAYS, true),
        (roles::METADATA, role.sets_metadata),
        (server::DIALING, role.dials),
    ];
    let rules = tables.into_iter().filter(|(_, applies)| *applies).flat_map(|(rules, _)| rules);
    install(allow_only(rules))
}

/// For a program of the host's that only reads. The caller installs it.
pub(super) fn for_a_reader() -> Result<BpfProgram, SandboxError> {
    allow_only(server::ALWAYS.iter().chain(roles::LOADING)).step("compile a seccomp filter")
}

/// A session runs any program, so its filters name what is refused. There are two, as each of
/// seccompiler's gives one error.
pub(crate) fn restrict_session(circumstances: Circumstances) -> Result<(), SandboxError> {
    // This also stops the x32 ABI, whose numbers have bit 30 set and would pass every rule.
    let unreviewed = answer_above(session::LAST_REVIEWED, errno(libc::ENOSYS));
    let absent = compile(session::ABSENT, errno(libc::ENOSYS), SeccompAction::Allow);
    install(absent.map(|absent| [unreviewed, absent].concat()))?;
    install(compile(session::refused(circumstances), errno(libc::EPERM), SeccompAction::Allow))
}

/// Any other call fails with ENOSYS, which libraries take for an older kernel.
fn allow_only<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Result<BpfProgram, BackendError> {
    compile(rules, SeccompAction::Allow, errno(libc::ENOSYS))
}

fn errno(number: i32) -> SeccompAction {
    SeccompAction::Errno(number.cast_unsigned())
}

fn install(program: Result<BpfProgram, BackendError>) -> Result<(), SandboxError> {
    let program = program.step("compile a seccomp filter")?;
    seccompiler::apply_filter(&program).step_or("install a seccomp filter", Fix::EnableSeccomp)
}
