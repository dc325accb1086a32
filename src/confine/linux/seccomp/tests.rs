//! Every rule, on the real kernel. A filter beneath ours answers each call with a marker error,
//! so that nothing is ever carried out, and a call that we let through shows as that error.

use rustix::process::{WaitOptions, waitpid};

use super::super::sys;
use super::*;

const LET_THROUGH: i32 = libc::EXDEV;
const STRICTEST: Circumstances =
    Circumstances { started_by_root: true, shares_host_namespaces: true, landlock_abi: 2 };
const USUAL: Circumstances =
    Circumstances { started_by_root: false, shares_host_namespaces: false, landlock_abi: 9 };

const NEEDED: Rule = Rule {
    reason: "install the filter under test, and report",
    calls: &[
        libc::SYS_prctl,
        libc::SYS_seccomp,
        libc::SYS_brk,
        libc::SYS_mmap,
        libc::SYS_munmap,
        libc::SYS_mprotect,
        libc::SYS_exit_group,
    ],
    when: &[],
};

/// Arguments that meet every test, with upper halves that must make no difference.
fn matching(when: &[Argument]) -> [u64; 6] {
    let mut arguments = [0xdead_u64 << 32; 6];
    for test in when {
        match *test {
            Argument::Is(at, value) | Argument::Has(at, value) | Argument::Masked(at, _, value) => {
                arguments[usize::from(at)] |= u64::from(value);
            }
            Argument::IsNot(at, _) => arguments[usize::from(at)] |= 40,
            Argument::Lacks(..) => {}
        }
    }
    arguments
}

fn error_under(
    filter: impl FnOnce() -> Result<(), ConfineError>,
    call: c_long,
    arguments: [u64; 6],
) -> i32 {
    assert!(!NEEDED.calls.contains(&call));
    let child = sys::fork(&[], || {
        install(allow_only([&NEEDED], LET_THROUGH)).unwrap();
        filter().unwrap();
        sys::refused_call(call, arguments).unwrap() as u8
    });
    waitpid(child.ok(), WaitOptions::empty()).unwrap().unwrap().1.exit_status().unwrap()
}

#[test]
fn every_session_rule_refuses_its_calls() {
    let refused = session::refused(STRICTEST).map(|rule| (rule, libc::EPERM));
    for (rule, expected) in refused.chain(session::ABSENT.iter().map(|rule| (rule, libc::ENOSYS))) {
        for &call in rule.calls {
            let error = error_under(|| restrict_session(STRICTEST), call, matching(rule.when));
            assert_eq!(error, expected, "call {call}: {}", rule.reason);
        }
    }
}

#[test]
fn ordinary_uses_of_the_same_calls_go_through() {
    let ordinary = [
        (libc::SYS_socket, [libc::AF_INET as u64, libc::SOCK_STREAM as u64, 0, 0, 0, 0]),
        (libc::SYS_socket, [libc::AF_NETLINK as u64, libc::SOCK_RAW as u64, 0, 0, 0, 0]),
        (libc::SYS_clone, [libc::SIGCHLD as u64, 0, 0, 0, 0, 0]),
        (libc::SYS_fchmod, [3, 0o2775, 0, 0, 0, 0]),
        (libc::SYS_openat, [0, 0, libc::O_RDONLY as u64, 0o7777, 0, 0]),
        (libc::SYS_ioctl, [0, libc::TIOCGWINSZ, 0, 0, 0, 0]),
    ];
    for (call, arguments) in ordinary {
        assert_eq!(error_under(|| restrict_session(USUAL), call, arguments), LET_THROUGH, "{call}");
    }
}

#[test]
fn x32_and_unreviewed_calls_are_absent() {
    for call in [libc::SYS_unshare | 0x4000_0000, c_long::from(session::LAST_REVIEWED) + 1] {
        assert_eq!(error_under(|| Ok(()), call, [0; 6]), LET_THROUGH);
        assert_eq!(error_under(|| restrict_session(USUAL), call, [0; 6]), libc::ENOSYS);
    }
}

#[test]
fn a_server_can_not_run_fork_signal_or_listen() {
    let as_provider = || allow_only_what_servers_need(&Role::default());
    let fcntl =
        |command: i32| error_under(as_provider, libc::SYS_fcntl, [0, command as u64, 0, 0, 0, 0]);
    assert_eq!((fcntl(libc::F_GETFL), fcntl(libc::F_SETOWN)), (LET_THROUGH, libc::ENOSYS));
    use libc::{
        SYS_bind, SYS_clone, SYS_connect, SYS_execve, SYS_execveat, SYS_kill, SYS_listen,
        SYS_ptrace, SYS_socket,
    };
    let inet = [libc::AF_INET as u64, 0, 0, 0, 0, 0];
    for call in [
        SYS_execve,
        SYS_execveat,
        SYS_clone,
        SYS_kill,
        SYS_ptrace,
        SYS_socket,
        SYS_connect,
        SYS_bind,
        SYS_listen,
    ] {
        assert_eq!(error_under(as_provider, call, inet), libc::ENOSYS, "{call}");
    }
}

/// What a rule says, read straight from its data.
fn applies(rule: &Rule, call: c_long, arguments: [u64; 6]) -> bool {
    let low = |position: u8| arguments[usize::from(position)] as u32;
    let holds = |test: &Argument| match *test {
        Argument::Is(at, value) => low(at) == value,
        Argument::IsNot(at, value) => low(at) != value,
        Argument::Has(at, bits) => low(at) & bits == bits,
        Argument::Lacks(at, bits) => low(at) & bits == 0,
        Argument::Masked(at, mask, value) => low(at) & mask == value,
    };
    rule.calls.contains(&call) && rule.when.iter().all(holds)
}

/// Arguments that meet the rule, and for each of its tests some that just miss.
fn near(rule: &Rule) -> Vec<[u64; 6]> {
    let miss = |test: &Argument| {
        let mut arguments = matching(rule.when);
        match *test {
            Argument::IsNot(at, value) => arguments[usize::from(at)] = value.into(),
            Argument::Is(at, _) => arguments[usize::from(at)] ^= 1,
            Argument::Has(at, bits) | Argument::Lacks(at, bits) | Argument::Masked(at, bits, _) => {
                arguments[usize::from(at)] ^= 1 << bits.trailing_zeros();
            }
        }
        arguments
    };
    rule.when.iter().map(miss).chain([matching(rule.when)]).collect()
}

#[test]
fn the_compiled_filters_decide_as_their_rules_read() {
    let for_session: Vec<_> = session::refused(STRICTEST).collect();
    for rule in &for_session {
        for (&call, arguments) in cases(rule) {
            let is_refused = for_session.iter().any(|it| applies(it, call, arguments));
            let error = error_under(|| restrict_session(STRICTEST), call, arguments);
            let expected = if is_refused { libc::EPERM } else { LET_THROUGH };
            assert_eq!(error, expected, "call {call}, {arguments:x?}: {}", rule.reason);
        }
    }
    let as_provider = || allow_only_what_servers_need(&Role::default());
    for rule in server::ALWAYS.iter().chain(server::DIALING) {
        for (&call, arguments) in cases(rule).filter(|(call, _)| !NEEDED.calls.contains(call)) {
            let is_allowed = server::ALWAYS.iter().any(|it| applies(it, call, arguments));
            let expected = if is_allowed { LET_THROUGH } else { libc::ENOSYS };
            let error = error_under(as_provider, call, arguments);
            assert_eq!(error, expected, "call {call}, {arguments:x?}: {}", rule.reason);
        }
    }
}

fn cases(rule: &Rule) -> impl Iterator<Item = (&c_long, [u64; 6])> {
    rule.calls.iter().flat_map(|call| near(rule).into_iter().map(move |it| (call, it)))
}

#[test]
fn a_call_that_no_rule_names_gets_the_default() {
    // The kernel never shows uretprobe and uprobe to a filter.
    let numbers = (0..=c_long::from(session::LAST_REVIEWED)).filter(|it| !(335..=336).contains(it));
    let as_provider = || allow_only_what_servers_need(&Role::default());
    for call in numbers.filter(|call| !NEEDED.calls.contains(call)) {
        let names_it = |rule: &Rule| rule.calls.contains(&call);
        if !session::refused(STRICTEST).chain(session::ABSENT).any(names_it) {
            let error = error_under(|| restrict_session(STRICTEST), call, [0; 6]);
            assert_eq!(error, LET_THROUGH, "{call}");
        }
        if !server::ALWAYS.iter().any(names_it) {
            assert_eq!(error_under(as_provider, call, [0; 6]), libc::ENOSYS, "{call}");
        }
    }
}
