//! A session's jail, the limits on all sessions, and the rules that no jail can hold.

use std::path::Path;

use super::names::Creator;
use super::{Parameter, Value, text};
use crate::policy::{Isolation, Policy, RuleKind};
use crate::root::Root;
use crate::sandbox::{Fix, SandboxError};

/// JAIL_SYS_DISABLE and JAIL_SYS_NEW.
const NONE: Value = Value::Number(0);
const ITS_OWN: Value = Value::Number(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Network {
    /// A stack of its own, with only a loopback. It takes a kernel with VIMAGE.
    Loopback,
    None,
}

/// What is left out is denied: mounts, raw sockets, file flags, and jails inside.
pub(crate) fn parameters(name: &str, view: &Path, network: Network) -> Vec<Parameter> {
    let mut parameters = vec![
        ("name", text(name)),
        ("path", text(view)),
        // It is made before its first process.
        ("persist", Value::Set),
        ("host.hostname", text("playground")),
        ("allow.noset_hostname", Value::Set),
        // The host's mount table is absent.
        ("enforce_statfs", Value::Number(2)),
        ("securelevel", Value::Number(3)),
        ("sysvmsg", ITS_OWN),
        ("sysvsem", ITS_OWN),
        ("sysvshm", ITS_OWN),
    ];
    parameters.extend(match network {
        Network::Loopback => vec![("vnet", ITS_OWN)],
        Network::None => vec![("ip4", NONE), ("ip6", NONE)],
    });
    parameters
}

/// The limits are on all sessions together. A rule on a jail counts that jail alone, even if it
/// has jails inside, so these are on a login class that the sessions share.
pub(crate) fn limits(launcher: Creator, policy: &Policy) -> Vec<String> {
    let limits = &policy.limits;
    let percent = |cpus: f64| format!("pcpu:deny={}", (cpus * 100.0).ceil());
    let rules = [
        // `deny` would only page the processes out.
        format!("memoryuse:sigkill={}", limits.memory),
        format!("maxproc:deny={}", limits.processes),
        format!("nthr:deny={}", limits.processes),
    ];
    let rules = rules.into_iter().chain(limits.cpus.map(percent));
    rules.map(|rule| format!("{}:{rule}", all_limits(launcher))).collect()
}

/// The filter that matches a launcher's rules, and no other.
pub(crate) fn all_limits(launcher: Creator) -> String {
    format!("loginclass:{}", launcher.login_class())
}

pub(crate) fn refuse_what_cannot_be_held(policy: &Policy, root: &Root) -> Result<(), SandboxError> {
    // A nullfs mount shows none of the mounts below its source. So each folder that is protected
    // or pinned while sessions run would, for a moment, lay bare what is masked inside it.
    const NO_MASKS: &str = "FreeBSD can't keep a path in a root masked";
    let concealed = root.literals().iter().find(|it| it.rule.kind == RuleKind::Hide);
    if policy.shell.isolation == Isolation::Landlock {
        let cause = "FreeBSD has no Landlock. Choose a policy whose isolation is \"full\"";
        Err(SandboxError::new("hold shell.isolation", cause, Fix::None))
    } else if policy.files.rules.has(RuleKind::Hide) {
        Err(SandboxError::new("hold files.hide in the shell", NO_MASKS, Fix::UseAnotherSystem))
    } else if let Some(concealed) = concealed {
        let step = format!("keep {} from the shell", concealed.path.display());
        Err(SandboxError::new(step, format!("{NO_MASKS}. Move it out of the root"), Fix::None))
    } else {
        Ok(())
    }
}

/// FreeBSD looks users up in a database, which is made from lines that have three more fields.
pub(crate) fn master_passwd(passwd: &str) -> String {
    let widen = |line: &str| match line.splitn(5, ':').collect::<Vec<_>>()[..] {
        [name, _, uid, gid, rest] => Some(format!("{name}:*:{uid}:{gid}::0:0:{rest}\n")),
        _ => None,
    };
    passwd.lines().filter_map(widen).collect()
}
