//! Seccomp filters. The rules are data, in `server` and `session`; `program` compiles them.

mod program;
mod server;
mod session;
#[cfg(test)]
mod tests;

use std::ffi::c_long;

use seccompiler::{SeccompAction, sock_filter};

use self::program::{Program, ProgramError};
use crate::confine::{ConfineError, Fix, Role, Step};

/// A rule matches a call among `calls` if all of `when` hold.
struct Rule {
    calls: &'static [c_long],
    when: &'static [Argument],
    #[cfg_attr(
        not(test),
        expect(dead_code, reason = "it is for readers, and names a failed test")
    )]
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

/// Any other call fails with ENOSYS, which libraries take for an older kernel.
pub(crate) fn allow_only_what_servers_need(role: &Role) -> Result<(), ConfineError> {
    let rules = server::ALWAYS.iter().chain(if role.dials { server::DIALING } else { &[] });
    install(allow_only(rules, libc::ENOSYS))
}

/// A session runs any program, so its filter names what is refused.
pub(crate) fn restrict_session(circumstances: Circumstances) -> Result<(), ConfineError> {
    install(for_session(circumstances))
}

fn allow_only<'a>(
    rules: impl IntoIterator<Item = &'a Rule>,
    error: i32,
) -> Result<Vec<sock_filter>, ProgramError> {
    let program = Program::default().matching(rules, &SeccompAction::Allow)?;
    program.finish((u32::MAX, &errno(error)), &errno(error))
}

fn for_session(circumstances: Circumstances) -> Result<Vec<sock_filter>, ProgramError> {
    // This also stops the x32 ABI, whose numbers have bit 30 set and would pass every rule.
    let unreviewed = (session::LAST_REVIEWED, &errno(libc::ENOSYS));
    Program::default()
        .matching(session::ABSENT, &errno(libc::ENOSYS))?
        .matching(session::refused(circumstances), &errno(libc::EPERM))?
        .finish(unreviewed, &SeccompAction::Allow)
}

fn errno(number: i32) -> SeccompAction {
    SeccompAction::Errno(number.cast_unsigned())
}

fn install(program: Result<Vec<sock_filter>, ProgramError>) -> Result<(), ConfineError> {
    let program = program.step("compile a seccomp filter")?;
    seccompiler::apply_filter(&program).step_or("install a seccomp filter", Fix::EnableSeccomp)
}
