//! Turns rules into a classic BPF program.
//!
//! The kernel runs a new filter once for every call that there is, and each start pays for that.
//! So this one finds a call by halving, where seccompiler's go through them one by one.

use std::collections::BTreeMap;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use seccompiler::{SeccompAction, sock_filter};

use super::{Argument, Rule};

/// Offsets in `struct seccomp_data`. An argument's low half comes first on these architectures.
const CALL: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;
/// So many calls are tried in turn.
const FEW: usize = 8;

/// From linux/audit.h.
const OURS: u32 = cfg_select! {
    target_arch = "x86_64" => 0xc000_003e,
    all(target_arch = "aarch64", target_endian = "little") => 0xc000_00b7,
    target_arch = "riscv64" => 0xc000_00f3,
    _ => 0,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum ProgramError {
    #[error("none is written for {}", std::env::consts::ARCH)]
    Architecture,
    #[error("the rules on one call are too long to jump over")]
    LongRule,
}

type Code = Vec<sock_filter>;

/// For each call that a rule names, the code of those rules, in order.
#[derive(Default)]
pub(super) struct Program(BTreeMap<u32, Code>);

impl Program {
    /// The first rule that matches a call decides.
    pub(super) fn matching<'a>(
        mut self,
        rules: impl IntoIterator<Item = &'a Rule>,
        action: &SeccompAction,
    ) -> Result<Self, ProgramError> {
        for rule in rules {
            let code = answer_if(rule.when, action)?;
            for call in rule.calls {
                self.0.entry(*call as u32).or_default().extend_from_slice(&code);
            }
        }
        Ok(self)
    }

    /// Calls with a number above `last_call` get `above`, and those that match no rule `otherwise`.
    pub(super) fn finish(
        self,
        (last_call, above): (u32, &SeccompAction),
        otherwise: &SeccompAction,
    ) -> Result<Code, ProgramError> {
        if OURS == 0 {
            return Err(ProgramError::Architecture);
        }
        let opening = vec![
            // Another architecture's calls, such as `int 0x80` makes, have other numbers.
            load(ARCHITECTURE),
            jump(BPF_JEQ, OURS, 1, 0),
            answer(&SeccompAction::KillProcess),
            load(CALL),
            jump(BPF_JGT, last_call, 0, 1),
            answer(above),
        ];
        Ok([opening, search(&Vec::from_iter(self.0), otherwise)?].concat())
    }
}

/// Starts with the call's number in the register, and always ends in an answer.
fn search(calls: &[(u32, Code)], otherwise: &SeccompAction) -> Result<Code, ProgramError> {
    if calls.len() > FEW {
        let (lower, upper) = calls.split_at(calls.len() / 2);
        let (highest, lower) = (lower[lower.len() - 1].0, search(lower, otherwise)?);
        let to_upper = statement(BPF_JMP | BPF_JA, lower.len() as u32);
        let fork = vec![jump(BPF_JGT, highest, 0, 1), to_upper];
        return Ok([fork, lower, search(upper, otherwise)?].concat());
    }
    let mut code = Code::new();
    for (call, rules) in calls {
        // A test of an argument overwrites the number, so there is no going on to the next call.
        let tests_arguments = rules.len() > 1;
        code.push(jump(BPF_JEQ, *call, 0, distance(rules.len() + usize::from(tests_arguments))?));
        code.extend_from_slice(rules);
        code.extend(tests_arguments.then(|| answer(otherwise)));
    }
    code.push(answer(otherwise));
    Ok(code)
}

/// Answers if all tests hold, and else goes on with what follows it.
fn answer_if(tests: &[Argument], action: &SeccompAction) -> Result<Code, ProgramError> {
    let mut code = vec![answer(action)];
    for test in tests.iter().rev() {
        let (position, mask, value, must_equal) = test.comparison();
        let fail = distance(code.len())?;
        let (if_equal, if_not) = if must_equal { (0, fail) } else { (fail, 0) };
        let test = [
            load(ARGUMENTS + 8 * u32::from(position)),
            statement(BPF_ALU | BPF_AND, mask),
            jump(BPF_JEQ, value, if_equal, if_not),
        ];
        code.splice(..0, test);
    }
    Ok(code)
}

fn distance(instructions: usize) -> Result<u8, ProgramError> {
    instructions.try_into().or(Err(ProgramError::LongRule))
}

impl Argument {
    /// Position, mask, value, and whether the masked argument has to equal the value or differ.
    fn comparison(self) -> (u8, u32, u32, bool) {
        match self {
            Self::Is(position, value) => (position, u32::MAX, value, true),
            Self::IsNot(position, value) => (position, u32::MAX, value, false),
            Self::Has(position, bits) => (position, bits, bits, true),
            Self::Lacks(position, bits) => (position, bits, 0, true),
            Self::Masked(position, mask, value) => (position, mask, value, true),
        }
    }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn answer(action: &SeccompAction) -> sock_filter {
    statement(BPF_RET, action.clone().into())
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// `jt` and `jf` are how many instructions to skip if the test holds, and if it doesn't.
fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { jt, jf, ..statement(BPF_JMP | test, k) }
}
