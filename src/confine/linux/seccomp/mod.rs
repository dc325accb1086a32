//! Seccomp filters. The rules are data, in `server` and `session`; this file compiles them.

mod server;
mod session;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::c_long;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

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
    install(&compile(rules, SeccompAction::Allow, errno(libc::ENOSYS))?)
}

/// A session runs any program, so its filter names what is refused.
pub(crate) fn restrict_session(circumstances: Circumstances) -> Result<(), ConfineError> {
    let absent = compile(session::ABSENT, errno(libc::ENOSYS), SeccompAction::Allow)?;
    install(&[&unreviewed_calls_are_absent()[..], &absent].concat())?;
    install(&compile(session::refused(circumstances), errno(libc::EPERM), SeccompAction::Allow)?)
}

/// Also stops the x32 ABI, whose numbers have bit 30 set and would pass every other rule.
fn unreviewed_calls_are_absent() -> [sock_filter; 3] {
    let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGT | libc::BPF_K, session::LAST_REVIEWED, 1),
        instruction(libc::BPF_RET | libc::BPF_K, errno(libc::ENOSYS).into(), 0),
    ]
}

fn errno(number: i32) -> SeccompAction {
    SeccompAction::Errno(number.cast_unsigned())
}

fn compile<'a>(
    rules: impl IntoIterator<Item = &'a Rule>,
    on_match: SeccompAction,
    otherwise: SeccompAction,
) -> Result<BpfProgram, ConfineError> {
    let mut cases: BTreeMap<i64, Vec<&[Argument]>> = BTreeMap::new();
    for rule in rules {
        rule.calls.iter().for_each(|call| cases.entry(*call).or_default().push(rule.when));
    }
    let build = || {
        let cases = cases.into_iter().map(|(call, cases)| Ok((call, alternatives(&cases)?)));
        let cases = cases.collect::<Result<_, seccompiler::BackendError>>()?;
        SeccompFilter::new(cases, otherwise, on_match, std::env::consts::ARCH.try_into()?)?
            .try_into()
    };
    build().step("compile a seccomp filter")
}

/// seccompiler spells "whatever the arguments" as no alternative at all.
fn alternatives(cases: &[&[Argument]]) -> Result<Vec<SeccompRule>, seccompiler::BackendError> {
    if cases.iter().any(|when| when.is_empty()) {
        return Ok(Vec::new());
    }
    let conditions =
        |when: &[Argument]| when.iter().map(Argument::condition).collect::<Result<_, _>>();
    cases.iter().map(|when| SeccompRule::new(conditions(when)?)).collect()
}

impl Argument {
    fn condition(&self) -> Result<SeccompCondition, seccompiler::BackendError> {
        let (position, test, value) = match *self {
            Self::Is(position, value) => (position, SeccompCmpOp::Eq, value),
            Self::IsNot(position, value) => (position, SeccompCmpOp::Ne, value),
            Self::Has(position, bits) => (position, SeccompCmpOp::MaskedEq(bits.into()), bits),
            Self::Lacks(position, bits) => (position, SeccompCmpOp::MaskedEq(bits.into()), 0),
            Self::Masked(position, mask, value) => {
                (position, SeccompCmpOp::MaskedEq(mask.into()), value)
            }
        };
        SeccompCondition::new(position, SeccompCmpArgLen::Dword, test, value.into())
    }
}

fn install(program: &[sock_filter]) -> Result<(), ConfineError> {
    seccompiler::apply_filter(program).step_or("install a seccomp filter", Fix::EnableSeccomp)
}
