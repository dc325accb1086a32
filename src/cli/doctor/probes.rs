//! Finds out what this host enforces, by running probes in real sessions on a scratch folder.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::fixes;
use super::host::Host;
use crate::child;
use crate::cli::ambient::{self, Scratch};
use crate::sandbox::{Fix, system};
use crate::state::{State, remove_tree};

/// Unusual, so that finding them among a session's rlimits shows that no cgroup holds them.
const LIMITS: &str = "[limits]\nmemory = \"999MiB\"\nprocesses = 777\n";
/// Owns the scratch root when root tries `no-namespaces`, which takes no folder of root's.
const NOBODY: u32 = 65534;
const PROBE_TIME: Duration = Duration::from_secs(60);

/// Each line is a fact that was seen to hold.
const PROBE: &str = r#"
export LC_ALL=C
echo x >file && echo works
case $(cat ../canary 2>&1) in *'No such file'*) echo absent;; *'Permission denied'*) echo denied;; esac
case $( (echo >.git/hooks/x) 2>&1) in *'Read-only file system'*) echo protected;; esac
grep -q '^Seccomp:.2' /proc/self/status && echo seccomp
grep -q '^CapPrm:.0*$' /proc/self/status && echo no-capabilities
[ "$(grep -c : /proc/net/dev)" -gt 0 ] && ! grep -qv -e '^Iface' -e '^lo' /proc/net/route && echo offline
grep -q '^Max resident set  *1047527424' /proc/self/limits || echo memory-cgroup
grep -q '^Max processes  *77[78] ' /proc/self/limits || echo pids-cgroup
"#;

const STATE: &str = "state";

/// Twice the kernel's old default. A root takes a watch for each of its folders.
const ENOUGH_WATCHES: u32 = 16_384;

#[derive(Serialize)]
pub(super) struct Diagnosis {
    /// The strongest that works here: `full`, `landlock`, or none.
    pub(super) isolation: Option<&'static str>,
    pub(super) landlock_abi: Option<u32>,
    pub(super) checks: Vec<Check>,
}

impl Diagnosis {
    /// The probes have a state of their own, but nothing else starts without the user's.
    pub(super) fn has_state(&self) -> bool {
        self.checks.iter().any(|it| it.name == STATE && it.ok)
    }
}

#[derive(Serialize)]
pub(super) struct Check {
    pub(super) name: &'static str,
    pub(super) ok: bool,
    /// What was seen, or else the cause.
    pub(super) detail: String,
    /// For each failure.
    pub(super) fix: Option<String>,
}

/// A cause, and its fix.
type Failure = (String, String);

impl Check {
    fn new(name: &'static str, outcome: Result<(), Failure>, seen: &str) -> Self {
        match outcome {
            Ok(()) => Self { name, ok: true, detail: seen.to_owned(), fix: None },
            Err((detail, fix)) => Self { name, ok: false, detail, fix: Some(fix) },
        }
    }
}

/// A session's complaint ends with advice for any host, which gives way to the fix for this one.
fn explain(host: &Host, complaint: String) -> Failure {
    #[rustfmt::skip]
    let kinds = [
        Fix::AllowNamespaces, Fix::AllowOverlays, Fix::EnableLandlock, Fix::EnableSeccomp,
        Fix::ChangeOwner, Fix::UseAnotherSystem,
    ];
    let found = kinds.into_iter().find_map(|it| Some((it, complaint.split_once(it.advice())?.0)));
    let Some((kind, cause)) = found else { return (complaint, fixes::unknown()) };
    let fix = match kind {
        Fix::AllowNamespaces => fixes::namespaces(host),
        Fix::AllowOverlays => fixes::overlays(host, cause),
        Fix::EnableLandlock => fixes::landlock(host, cause),
        _ => format!("{}.", kind.advice().trim_start_matches(". ")),
    };
    (cause.to_owned(), fix)
}

pub(super) fn examine(state: Option<&Path>) -> io::Result<Diagnosis> {
    let scratch = Scratch::new()?;
    scratch.dir.write("canary", "canary")?;
    let abi = system::landlock_abi();
    let owner = rustix::process::geteuid().is_root().then_some(NOBODY);
    // Only Linux has idmapped mounts, which let a session use a folder that root owns.
    let full = probe(&scratch, "default", owner.filter(|_| abi.is_none()))?;

    let saw = |facts: &Result<String, String>, wanted: &[&str]| {
        let facts = facts.as_ref().map_err(String::clone)?;
        let missing = wanted.iter().find(|wanted| !facts.lines().any(|fact| fact == **wanted));
        missing.map_or(Ok(()), |fact| Err(format!("the probe for `{fact}` failed")))
    };
    let host = Host::this();
    let check = |name, outcome: Result<(), String>, seen: &str| {
        Check::new(name, outcome.map_err(|complaint| explain(&host, complaint)), seen)
    };
    let state = probe_state(state);
    let drafts = (state.as_ref().map_err(Failure::clone))
        .and_then(|state| probe_draft(&scratch, state).map_err(|it| explain(&host, it)));
    let of_state = [
        Check::new(STATE, state.map(drop), "its directory can be used"),
        Check::new("drafts", drafts, "overlayfs keeps changes out of the real folder"),
    ];
    let Some(abi) = abi else {
        let is_full = saw(&full, &["works", "absent", "protected"]);
        let isolation = is_full.is_ok().then_some("full");
        let seen = "outside files are absent, git's hooks are read-only";
        let checks = [check("full isolation", is_full, seen)].into_iter().chain(of_state).collect();
        return Ok(Diagnosis { isolation, landlock_abi: None, checks });
    };
    let alone = probe(&scratch, "no-namespaces", owner)?;
    let is_full =
        saw(&full, &["works", "absent", "protected", "offline", "seccomp", "no-capabilities"]);
    let is_landlocked = saw(&alone, &["works", "denied", "seccomp", "no-capabilities"]);
    let isolation = [("full", &is_full), ("landlock", &is_landlocked)].into_iter();
    let isolation = isolation.filter_map(|(name, works)| works.is_ok().then_some(name)).next();

    let landlock = abi.as_ref().map(|abi| describe_landlock(*abi)).unwrap_or_default();
    let mut checks = vec![
        check("landlock", abi.as_ref().map(drop).map_err(ToString::to_string), &landlock),
        check(
            "full isolation",
            is_full,
            "outside files are absent, git's hooks are read-only, no network, no capabilities, seccomp",
        ),
        check(
            "no-namespaces",
            is_landlocked,
            "outside files are unreadable, no capabilities, seccomp",
        ),
    ];
    if full.is_ok() {
        for (name, controller) in [("memory cgroup", "memory"), ("process cgroup", "pids")] {
            let cause = "held only by rlimits and supervision";
            let held = saw(&full, &[&format!("{controller}-cgroup")]);
            let held = held.map_err(|_| (cause.into(), fixes::cgroup(&host, controller)));
            checks.push(Check::new(name, held, "the kernel holds the limit"));
        }
    }
    checks.extend(of_state);
    checks.push(Check::new("inotify", probe_inotify(&host), "a large root can be watched"));
    checks.push(Check::new("bash", probe_bash(&host), "sessions run it"));
    Ok(Diagnosis { isolation, landlock_abi: abi.ok(), checks })
}

fn probe_state(chosen: Option<&Path>) -> Result<State, Failure> {
    let opened = State::open(chosen).and_then(|state| state.audit().map(|_| state));
    opened.map_err(|error| {
        let complaint = error.to_string();
        let cause = complaint.rsplit_once("; ").map_or(&*complaint, |(cause, _advice)| cause);
        (cause.to_owned(), fixes::state(&error))
    })
}

fn probe_inotify(host: &Host) -> Result<(), Failure> {
    let slower = "so a root is scanned again for each command";
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::inotify::{CreateFlags, init};
        // As many as one launcher holds.
        if [(); 3].map(|()| init(CreateFlags::CLOEXEC)).iter().any(Result::is_err) {
            let cause = format!("this user's instances are used up, {slower}");
            return Err((cause, fixes::inotify_instances(host)));
        }
    }
    // The second is the limit of this user namespace.
    let limits = ["fs.inotify.max_user_watches", "user.max_inotify_watches"];
    match limits.iter().filter_map(|name| host.sysctl(name).parse::<u32>().ok()).min() {
        Some(watches @ ..ENOUGH_WATCHES) => {
            let cause = format!("beyond {watches} folders there are no watches, {slower}");
            Err((cause, fixes::inotify_watches(host)))
        }
        _ => Ok(()),
    }
}

fn probe_bash(host: &Host) -> Result<(), Failure> {
    let folders = ["/bin", "/usr/bin", "/usr/local/bin"];
    let is_there = folders.iter().any(|it| ambient::is_installed(&Path::new(it).join("bash")));
    let cause = "sessions run /bin/sh, while agents write for bash";
    is_there.then_some(()).ok_or_else(|| (cause.into(), fixes::install(host, "bash")))
}

fn describe_landlock(abi: u32) -> String {
    let rights = [
        (2, "files"),
        (3, "truncation"),
        (4, "TCP"),
        (5, "device ioctls"),
        (6, "signals"),
        (9, "Unix sockets"),
        (10, "UDP"),
    ];
    let governed: Vec<&str> =
        rights.iter().filter(|(since, _)| abi >= *since).map(|(_, what)| *what).collect();
    format!("ABI {abi}: {}", governed.join(", "))
}

/// The probe's output under the policy `extends`, or else why no session could be had.
fn probe(
    scratch: &Scratch,
    extends: &str,
    owner: Option<u32>,
) -> io::Result<Result<String, String>> {
    let (root, policy) = (Path::new(extends), format!("{extends}.toml"));
    scratch.dir.create_dir_all(root.join(".git/hooks"))?;
    // In a container that maps no such user, the session's refusal says what to do.
    let _ = std::os::unix::fs::fchown(scratch.dir.open(root)?, owner, owner);
    scratch.dir.write(&policy, format!("version = 1\nextends = \"{extends}\"\n{LIMITS}"))?;

    let mut arguments: Vec<OsString> = vec!["run".into()];
    for (flag, name) in [("--root", extends), ("--policy", policy.as_str()), ("--state", "state")] {
        arguments.extend([flag.into(), scratch.path.join(name).into()]);
    }
    arguments.extend(["--", "/bin/sh", "-c", PROBE].map(OsString::from));
    Ok(output_of(&arguments))
}

/// Its layer goes in the user's own `state`, as overlayfs can't keep one on every filesystem.
fn probe_draft(scratch: &Scratch, state: &State) -> Result<(), String> {
    let failed = |error| format!("the probe failed: {error}");
    let own = format!("doctor-{}", std::process::id());
    let state = state.folder(&own).map_err(|error| error.to_string())?;
    scratch.dir.create_dir_all("draft/real").map_err(failed)?;

    let mut arguments = Vec::from(["run", "--draft=probe", "--policy=default"].map(OsString::from));
    arguments.extend(["--root".into(), scratch.path.join("draft").into()]);
    arguments.extend(["--state".into(), state.path.clone().into()]);
    arguments.extend(["--", "/bin/sh", "-c", "rmdir real && echo works"].map(OsString::from));
    let outcome = output_of(&arguments);
    remove_tree(&state.path).map_err(failed)?;
    outcome?;
    let is_intact = scratch.dir.is_dir("draft/real");
    is_intact.then_some(()).ok_or_else(|| "the probe changed the real folder".into())
}

/// What this program prints, or its complaint if that is nothing.
fn output_of(arguments: &[OsString]) -> Result<String, String> {
    let output = ambient::spawn_self(arguments).and_then(|it| child::output_within(it, PROBE_TIME));
    let output = output.map_err(|error| format!("the probe failed: {error}"))?;
    let (facts, complaint) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let complaint = complaint.trim().trim_start_matches("playground: ");
    if facts.is_empty() { Err(complaint.to_owned()) } else { Ok(facts.into_owned()) }
}
