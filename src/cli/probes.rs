//! Finds out what this host enforces, by running probes in real sessions on a scratch folder.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::Serialize;

use crate::hosting::tenants::Program;
use crate::sandbox::system;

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
case $( (echo >.git/config) 2>&1) in *'Read-only file system'*) echo protected;; esac
grep -q '^Seccomp:.2' /proc/self/status && echo seccomp
grep -q '^CapPrm:.0*$' /proc/self/status && echo powerless
[ "$(grep -c : /proc/net/dev)" -gt 0 ] && ! grep -qv -e '^Iface' -e '^lo' /proc/net/route && echo offline
grep -q '^Max data size  *1047527424' /proc/self/limits || echo memory-cgroup
grep -q '^Max processes  *77[78] ' /proc/self/limits || echo pids-cgroup
"#;

const DELEGATE: &str = "held by rlimits and supervision. For a cgroup, start playground under \
    `systemd-run --user --scope -p Delegate=yes`";

#[derive(Serialize)]
pub(crate) struct Diagnosis {
    /// The strongest that works here: `full`, `landlock`, or none.
    pub(crate) isolation: Option<&'static str>,
    pub(crate) landlock_abi: Option<u32>,
    pub(crate) checks: Vec<Check>,
}

#[derive(Serialize)]
pub(crate) struct Check {
    pub(crate) name: &'static str,
    pub(crate) ok: bool,
    /// What was seen, or else the cause and the fix.
    pub(crate) detail: String,
}

struct Scratch(PathBuf);

pub(crate) fn examine() -> io::Result<Diagnosis> {
    let scratch = Scratch::new()?;
    let abi = system::landlock_abi();
    let stranger = rustix::process::geteuid().is_root().then_some(NOBODY);
    // Only Linux can show root's folder as another user's.
    let full = scratch.probe("default", stranger.filter(|_| abi.is_none()))?;

    let saw = |facts: &Result<String, String>, wanted: &[&str]| {
        let facts = facts.as_ref().map_err(String::clone)?;
        let missing = wanted.iter().find(|wanted| !facts.lines().any(|fact| fact == **wanted));
        missing.map_or(Ok(()), |fact| Err(format!("the probe for `{fact}` failed")))
    };
    let check = |name, outcome: Result<(), String>, seen: &str| Check {
        name,
        ok: outcome.is_ok(),
        detail: outcome.err().unwrap_or_else(|| seen.to_owned()),
    };
    let Some(abi) = abi else {
        let is_full = saw(&full, &["works", "absent", "protected"]);
        let isolation = is_full.is_ok().then_some("full");
        let seen = "outside files are absent, git's config is read-only";
        let checks = vec![check("full isolation", is_full, seen)];
        return Ok(Diagnosis { isolation, landlock_abi: None, checks });
    };
    let alone = scratch.probe("no-namespaces", stranger)?;
    let is_full = saw(&full, &["works", "absent", "protected", "offline", "seccomp", "powerless"]);
    let is_landlocked = saw(&alone, &["works", "denied", "seccomp", "powerless"]);
    let isolation = [("full", &is_full), ("landlock", &is_landlocked)].into_iter();
    let isolation = isolation.filter_map(|(name, works)| works.is_ok().then_some(name)).next();

    let landlock = abi.as_ref().map(|abi| describe_landlock(*abi)).unwrap_or_default();
    let mut checks = vec![
        check("landlock", abi.as_ref().map(drop).map_err(ToString::to_string), &landlock),
        check(
            "full isolation",
            is_full,
            "outside files are absent, git's config is read-only, no network, no capabilities, seccomp",
        ),
        check(
            "no-namespaces",
            is_landlocked,
            "outside files are unreadable, no capabilities, seccomp",
        ),
    ];
    if full.is_ok() {
        for (name, fact) in [("memory cgroup", "memory-cgroup"), ("process cgroup", "pids-cgroup")]
        {
            checks.push(check(
                name,
                saw(&full, &[fact]).map_err(|_| DELEGATE.into()),
                "the kernel holds the limit",
            ));
        }
    }
    Ok(Diagnosis { isolation, landlock_abi: abi.ok(), checks })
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

impl Scratch {
    fn new() -> io::Result<Self> {
        let name =
            format!("playground-doctor-{:016x}", getrandom::u64().map_err(io::Error::other)?);
        let path = std::env::temp_dir().join(name);
        fs::create_dir(&path)?;
        let scratch = Self(path);
        fs::set_permissions(&scratch.0, fs::Permissions::from_mode(0o755))?;
        fs::write(scratch.0.join("canary"), "canary")?;
        Ok(scratch)
    }

    /// The probe's output, or else why no session could be had.
    fn probe(&self, extends: &str, owner: Option<u32>) -> io::Result<Result<String, String>> {
        let (root, policy) = (self.0.join(extends), self.0.join(format!("{extends}.toml")));
        fs::create_dir_all(root.join(".git"))?;
        fs::write(root.join(".git/config"), "")?;
        // In a container that maps no such user, the session's refusal says what to do.
        let _ = chown(&root, owner, owner);
        fs::write(&policy, format!("version = 1\nextends = \"{extends}\"\n{LIMITS}"))?;
        let output = Program::new(std::env::current_exe()?)
            .args([Path::new("run"), Path::new("--root"), &root, Path::new("--policy"), &policy])
            .args([Path::new("--state"), &self.0.join("state")])
            .args(["--", "/bin/sh", "-c", PROBE])
            .finish(Stdio::null(), PROBE_TIME);
        let output = match output {
            Ok(output) => output,
            Err(error) => return Ok(Err(format!("the probe failed: {error}"))),
        };
        let (facts, complaint) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        let complaint = complaint.trim().trim_start_matches("playground: ");
        Ok(if facts.is_empty() { Err(complaint.to_owned()) } else { Ok(facts.into_owned()) })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
