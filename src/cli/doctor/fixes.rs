//! The fix for each failure, on the host at hand. An indented line is for pasting into a shell.

use super::host::{Container, Host};
use crate::cli::roots::quoted;
use crate::state::StateError;

const OLDEST_KERNEL: (u32, u32) = (5, 19);
const PROFILE_FILE: &str = "/etc/apparmor.d/playground";
/// The paths that the shipped profile names.
const USUAL_PATHS: &str = "/usr/{,local/}bin/playground";

pub(super) fn namespaces(host: &Host) -> String {
    let mut fixes = Vec::new();
    if !host.has("/proc/self/uid_map") {
        fixes.push("Boot a kernel that was built with CONFIG_USER_NS=y.".to_owned());
    }
    if host.sysctl("user.max_user_namespaces") == "0" {
        fixes.push(sysctl(host, "Allow user namespaces", "user.max_user_namespaces", 15_000));
    }
    if host.sysctl("kernel.unprivileged_userns_clone") == "0" {
        let purpose = "Allow ordinary users their own namespaces";
        fixes.push(sysctl(host, purpose, "kernel.unprivileged_userns_clone", 1));
    }
    let needs_profile = host.sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1";
    match host.container() {
        Some(container) => fixes.push(container_options(container, needs_profile)),
        None if needs_profile => fixes.push(apparmor_profile(host)),
        None => {}
    }
    if fixes.is_empty() { what_started_it(host) } else { fixes.join("\n") }
}

fn what_started_it(host: &Host) -> String {
    if let Some(profile) = host.profile() {
        format!(
            "The AppArmor profile `{profile}` confines playground. Start it outside that profile, \
             or add this rule to it: {} pux,",
            host.binary.display()
        )
    } else if host.is_filtered() {
        "What started playground put a seccomp filter on it. Start it outside that sandbox. In a \
         systemd unit, remove RestrictNamespaces= and SystemCallFilter=."
            .to_owned()
    } else if host.text("/sys/fs/selinux/enforce") == "1" {
        let steps = ["ausearch -m avc -ts recent -c playground"];
        commands(host, "See which SELinux rule refused it", steps)
    } else {
        unknown()
    }
}

fn container_options(container: Container, needs_profile: bool) -> String {
    let profile = if needs_profile { "playground" } else { "unconfined" };
    let options = format!("--security-opt seccomp=unconfined --security-opt apparmor={profile}");
    let fix = match container {
        Container::Docker => {
            format!("Add to `docker run`:\n  {options} --security-opt systempaths=unconfined")
        }
        Container::Podman => format!("Add to `podman run`:\n  {options} --security-opt unmask=ALL"),
        Container::Pod => format!(
            "Give the pod `hostUsers: false`, and add to the container's securityContext:\n  \
             procMount: Unmasked\n  seccompProfile: {{type: Unconfined}}\n  appArmorProfile: {}",
            match needs_profile {
                true => "{type: Localhost, localhostProfile: playground}",
                false => "{type: Unconfined}",
            }
        ),
    };
    match needs_profile {
        true => format!("Install playground's .deb on the host, for its AppArmor profile.\n{fix}"),
        false => fix,
    }
}

/// Whoever can write the file that a profile names can give its rights to any program. So a binary
/// that isn't root's alone is copied first.
fn apparmor_profile(host: &Host) -> String {
    let path = host.binary.to_string_lossy();
    let is_usual = ["/usr/bin/playground", "/usr/local/bin/playground"].contains(&&*path);
    let is_plain = path.chars().all(|it| it.is_ascii_alphanumeric() || "/._-".contains(it));
    let can_stay = is_usual || (host.binary_is_roots && is_plain);
    let (name, file, attached) = match can_stay && !is_usual {
        true => ("playground-local", format!("{PROFILE_FILE}-local"), &*path),
        false => ("playground", PROFILE_FILE.to_owned(), USUAL_PATHS),
    };
    let profile =
        format!("abi <abi/4.0>, profile {name} {attached} flags=(unconfined) {{ userns, }}");
    let steps = [
        (!can_stay).then(|| format!("install {} /usr/local/bin/playground", quoted(&path))),
        (attached != USUAL_PATHS || !host.has(&file))
            .then(|| format!("echo '{profile}' | tee {file}")),
        Some(format!("apparmor_parser --replace {file}")),
    ];
    let purpose = "AppArmor gives user namespaces only to programs with a profile. Load one";
    let fix = commands(host, purpose, steps.into_iter().flatten());
    if can_stay { fix } else { format!("{fix}\nThen run /usr/local/bin/playground, not {path}.") }
}

pub(super) fn landlock(host: &Host, cause: &str) -> String {
    let modules = host.text("/sys/kernel/security/lsm");
    let is_off = cause.contains(&format!("(os error {})", libc::EOPNOTSUPP));
    if host.kernel().is_some_and(|it| it < OLDEST_KERNEL) {
        newer_kernel(host)
    } else if is_off {
        // A container doesn't see the list. The kernel passes over the names that it lacks.
        let usual = "lockdown,yama,integrity,apparmor,selinux,bpf";
        let others = if modules.is_empty() { usual } else { &modules };
        kernel_option(host, "Turn Landlock on", &format!("lsm=landlock,{others}"))
    } else if host.is_filtered() && host.container().is_some() {
        "The container's seccomp profile refuses Landlock. Upgrade its runtime, or allow \
         landlock_create_ruleset, landlock_add_rule and landlock_restrict_self in the profile."
            .to_owned()
    } else if host.is_filtered() {
        what_started_it(host)
    } else {
        "Boot a kernel that was built with CONFIG_SECURITY_LANDLOCK=y.".to_owned()
    }
}

fn newer_kernel(host: &Host) -> String {
    let release = host.sysctl("kernel.osrelease");
    let purpose = format!("Linux {release} is too old. Boot 5.19 or later");
    if release.contains("microsoft") {
        format!("{purpose}. In Windows:\n  wsl --update\n  wsl --shutdown")
    } else if host.container().is_some() {
        format!("{purpose} on the container's host.")
    } else if host.release("UBUNTU_CODENAME") == "jammy" {
        commands(host, &purpose, ["apt install linux-generic-hwe-22.04", "reboot"])
    } else if host.release("VERSION_CODENAME") == "bullseye" {
        commands(
            host,
            &purpose,
            ["apt install linux-image-6.1-$(dpkg --print-architecture)", "reboot"],
        )
    } else {
        format!("{purpose}, which may take a newer release of this system.")
    }
}

pub(super) fn cgroup(host: &Host, controller: &str) -> String {
    let binary = quoted(&host.binary.to_string_lossy());
    let controllers = (host.read)("/sys/fs/cgroup/cgroup.controllers");
    match (host.container(), controllers) {
        (Some(Container::Pod), _) => {
            "Limit the whole pod, with `resources.limits` and the kubelet's podPidsLimit."
                .to_owned()
        }
        (Some(_), _) => "Limit the whole container, with options such as:\n  \
                         --memory 4g --pids-limit 1024"
            .to_owned(),
        (None, None) => {
            kernel_option(host, "Change to cgroup v2", "systemd.unified_cgroup_hierarchy=1")
        }
        (None, Some(all)) if !all.split_whitespace().any(|it| it == controller) => {
            kernel_option(host, "Turn the controller on", &format!("cgroup_enable={controller}"))
        }
        _ if host.text("/proc/1/comm") == "systemd" => format!(
            "Start playground in a cgroup of its own, as in:\n  \
             systemd-run {}--scope --quiet -p Delegate=yes {binary} doctor",
            if host.is_root { "" } else { "--user " }
        ),
        _ => {
            let steps = [
                "echo +memory +pids | tee /sys/fs/cgroup/cgroup.subtree_control",
                "mkdir /sys/fs/cgroup/playground",
                "chown -R \"$(id -u)\" /sys/fs/cgroup/playground",
                "echo $$ | tee /sys/fs/cgroup/playground/cgroup.procs",
            ];
            let purpose = "Start playground in a cgroup of its own, from a new shell";
            format!("{}\n  exec {binary} doctor", commands(host, purpose, steps))
        }
    }
}

pub(super) fn overlays(host: &Host, cause: &str) -> String {
    if cause.contains("namespaces of a draft") {
        namespaces(host)
    } else if !host.text("/proc/filesystems").lines().any(|it| it.ends_with("\toverlay")) {
        let steps = ["modprobe overlay", "echo overlay | tee /etc/modules-load.d/playground.conf"];
        commands(host, "Load overlayfs", steps)
    } else if host.container().is_some() {
        "Keep the state in a volume, with options such as:\n  \
         -v playground:/var/lib/playground -e PLAYGROUND_STATE=/var/lib/playground"
            .to_owned()
    } else {
        "Keep the state on ext4, XFS or Btrfs: name a folder there in PLAYGROUND_STATE or `--state`."
            .to_owned()
    }
}

pub(super) fn state(error: &StateError) -> String {
    let another = "Name a folder of your own in PLAYGROUND_STATE or `--state`.";
    let StateError::WorldWritable { path } = error else { return another.to_owned() };
    let path = quoted(&path.to_string_lossy());
    format!("{another} Or, if that one is playground's alone:\n  chmod o-w {path}")
}

pub(super) fn inotify_watches(host: &Host) -> String {
    sysctl(host, "Allow more watches", "fs.inotify.max_user_watches", 524_288)
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) fn inotify_instances(host: &Host) -> String {
    let name = "fs.inotify.max_user_instances";
    let doubled = host.sysctl(name).parse().unwrap_or(0_u32).saturating_mul(2);
    sysctl(host, "Allow more instances", name, doubled.max(1024))
}

pub(super) fn install(host: &Host, package: &str) -> String {
    let managers = [
        ("debian", "apt-get install"),
        ("fedora", "dnf install"),
        ("alpine", "apk add"),
        ("arch", "pacman -S"),
        ("suse", "zypper install"),
    ];
    match managers.into_iter().find(|(distribution, _)| host.is_like(distribution)) {
        Some((_, manager)) if host.container().is_some() => {
            format!("Add to the image:\n  {manager} {package}")
        }
        Some((_, manager)) => commands(host, "Install it", [format!("{manager} {package}")]),
        None => format!("Install {package} in /bin, /usr/bin or /usr/local/bin."),
    }
}

pub(super) fn unknown() -> String {
    "No known setting of this host explains it. Report it, with the output of:\n  \
     uname -a; PLAYGROUND_LOG=debug playground run -- true"
        .to_owned()
}

/// Sets it now, and at each boot. The file's name sorts after those that harden a system.
fn sysctl(host: &Host, purpose: &str, name: &str, value: u32) -> String {
    let file = "/etc/sysctl.d/99-zz-playground.conf";
    commands(
        host,
        purpose,
        [format!("echo {name}={value} | tee -a {file}"), format!("sysctl -p {file}")],
    )
}

fn kernel_option(host: &Host, purpose: &str, option: &str) -> String {
    let is_own_system = host.container().is_none();
    if is_own_system && host.is_like("fedora") {
        let set = format!("grubby --update-kernel=ALL --args={option}");
        commands(host, purpose, [set.as_str(), "reboot"])
    } else if is_own_system && host.is_like("debian") && host.has("/etc/default/grub") {
        let line = format!("GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX {option}\"");
        let set = format!("echo '{line}' | tee -a /etc/default/grub.d/playground.cfg");
        commands(host, purpose, ["mkdir -p /etc/default/grub.d", &set, "update-grub", "reboot"])
    } else {
        format!("{purpose}: add `{option}` to the host's kernel command line, and reboot.")
    }
}

/// Commands for root, which inside a container must be given on its host.
fn commands(
    host: &Host,
    purpose: &str,
    steps: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    let (place, sudo) = match (host.container(), host.is_root) {
        (Some(_), _) => (", on the container's host", "sudo "),
        (None, true) => ("", ""),
        (None, false) => ("", "sudo "),
    };
    let steps = steps.into_iter().map(|step| match step.as_ref().strip_prefix("echo ") {
        Some(rest) => format!("\n  echo {}", rest.replacen("| tee", &format!("| {sudo}tee"), 1)),
        None => format!("\n  {sudo}{}", step.as_ref()),
    });
    format!("{purpose}{place}:{}", steps.collect::<String>())
}
