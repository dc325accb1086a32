//! The devices that `shell.devices` names, and what a GPU's driver needs beside them.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::data::Plan;
use super::grants::GrantSet;
use crate::policy::{DevicePattern, Isolation};
use crate::root::RealPath;
use crate::sandbox::{Fix, SandboxError, ambient};

const MAX_DEVICES: usize = 256;

/// A session has its own of these. Anybody can put a link into the first two.
const OWN: [&str; 4] = ["/dev/shm", "/dev/mqueue", "/dev/pts", "/dev/ptmx"];

/// Each would undo the sandbox. By the start of a path, as many have no fixed number.
#[rustfmt::skip]
const NEVER: [(&str, &[&str]); 6] = [
    ("it is a terminal", &["tty", "console", "vcs", "hvc", "pty"]),
    ("it reads or types the host's keys", &["input/", "uinput", "uhid"]),
    ("it resets the machine, or changes its firmware's settings", &["watchdog", "nvram", "ipmi"]),
    ("it gives the kernel's memory or log", &["mem", "kmem", "port", "kmsg", "snapshot", "cpu/"]),
    ("it leads to a disk", &["nvme", "ng", "bsg/", "mtd", "dax", "ubi", "mapper/", "loop", "btrfs", "zfs", "ublk", "raw/", "mmcblk"]),
    ("it gives what seccomp refuses", &["userfaultfd"]),
];
/// By Linux's major number, whatever the name: terminals, screens and SCSI.
const NEVER_MAJORS: [u64; 14] = [2, 3, 4, 5, 7, 21, 136, 137, 138, 139, 140, 141, 142, 143];
/// Serial adapters are terminals too, so a pattern has to mean them.
const SERIAL: [&str; 3] = ["/dev/ttyUSB", "/dev/ttyACM", "/dev/serial/"];

const GPUS: [&str; 5] = ["/dev/nvidia", "/dev/dri/", "/dev/kfd", "/dev/dxg", "/dev/accel/"];
/// Most drivers' libraries are in /usr, and their entries in /proc are in every session's.
#[rustfmt::skip]
const FOR_GPUS: &[&str] = &[
    "/etc/OpenCL", "/etc/vulkan", "/etc/glvnd", "/etc/egl", "/etc/drirc", "/run/opengl-driver",
    "/opt/rocm", "/opt/amdgpu", "/opt/cuda", "/sys/module/nvidia", "/sys/module/nvidia_uvm",
    "/sys/module/amdgpu", "/sys/bus/pci/drivers/nvidia", "/sys/class/kfd/kfd",
    "/sys/devices/system/node", "/sys/devices/system/memory/block_size_bytes",
];

pub(crate) struct Device {
    /// In the session.
    #[cfg_attr(target_os = "freebsd", expect(dead_code, reason = "jails get no named device"))]
    pub(crate) path: PathBuf,
    /// On the host, free of symlinks.
    pub(crate) real: PathBuf,
    pub(crate) found: Metadata,
}

impl Device {
    /// Why the path is no device for a session, unless it is one.
    fn at(path: &Path, pattern: &DevicePattern) -> Result<Self, &'static str> {
        let RealPath { real, links, .. } = RealPath::of(path);
        let is_astray =
            |it: &PathBuf| !it.starts_with("/dev") || OWN.iter().any(|own| it.starts_with(own));
        if links.iter().map(|(link, _)| link).chain([&real]).any(is_astray) {
            return Err("it leads out of /dev, or to what a session has of its own");
        }
        let found = ambient::metadata(&real).ok_or("this host has no such device")?;
        if !found.file_type().is_char_device() {
            return Err("it is a disk, or no device at all");
        }
        let name = real.strip_prefix("/dev").unwrap_or(&real);
        let is_serial =
            starts_with_any(pattern.as_str().as_ref(), &SERIAL) && starts_with_any(&real, &SERIAL);
        if let Some((cause, _)) = NEVER.iter().find(|it| !is_serial && starts_with_any(name, it.1))
        {
            return Err(cause);
        }
        let device = Self { path: path.to_owned(), real, found };
        let (major, minor) = device.number();
        if NEVER_MAJORS.contains(&major) || (major == 1 && ![3, 5, 7, 8, 9].contains(&minor)) {
            return Err("it is a terminal, a disk or the kernel's memory");
        }
        Ok(device)
    }

    /// What a wildcard or a folder brings that is no device for a session is left out. So is what
    /// the host keeps for root, which a root server would otherwise pass unasked.
    pub(crate) fn find(pattern: &DevicePattern) -> Result<Vec<Self>, &'static str> {
        let spelled = Path::new(pattern.as_str());
        if !pattern.has_wildcard() && !ambient::is_folder(spelled) {
            return Ok(vec![Self::at(spelled, pattern)?]);
        }
        let within = |folder: &PathBuf| ambient::entries(folder).map(|entry| entry.path());
        let mut paths = vec![PathBuf::from("/dev")];
        for name in pattern.names() {
            let fits = |path: &PathBuf| path.file_name().is_some_and(|it| name.is_match(it));
            paths = paths.iter().flat_map(within).filter(fits).take(MAX_DEVICES).collect();
        }
        let all = paths.iter().flat_map(within).chain(paths.iter().cloned());
        let devices = all.filter_map(|path| Self::at(&path, pattern).ok());
        Ok(devices.filter(|it| !it.is_for_root_alone()).take(MAX_DEVICES).collect())
    }

    /// In an ordinary user's namespace, root's files have no owner to tell them by.
    fn is_for_root_alone(&self) -> bool {
        self.found.mode() & 0o066 == 0 && (self.found.uid() == 0 || !ambient::can_read(&self.real))
    }

    pub(crate) fn is_open_to_all(&self) -> bool {
        self.found.mode() & 0o006 == 0o006
    }

    /// Linux's major and minor number.
    fn number(&self) -> (u64, u64) {
        let both = self.found.rdev();
        ((both >> 8) & 0xfff, (both & 0xff) | ((both >> 12) & 0xf_ff00))
    }
}

impl Plan {
    /// As the host has them now. One that is named by a link is at both paths.
    #[cfg(target_os = "linux")]
    pub(in crate::sandbox) fn devices(&self) -> Vec<Device> {
        let named = self.policy.shell.devices.iter().flat_map(Device::find).flatten();
        let at_its_own = |it: &Device| Device {
            path: it.real.clone(),
            real: it.real.clone(),
            found: it.found.clone(),
        };
        let mut devices: Vec<_> = named.flat_map(|it| [at_its_own(&it), it]).collect();
        devices.sort_by(|one, other| one.path.cmp(&other.path));
        devices.dedup_by(|one, other| one.path == other.path);
        devices
    }
}

/// Grants what GPUs need, and gives the reasons for the entries that can't be passed.
pub(super) fn offer(plan: &Plan, grants: &mut GrantSet) -> Vec<SandboxError> {
    let mut refused = Vec::new();
    for pattern in &plan.policy.shell.devices {
        match usable(plan, pattern) {
            Ok(devices) => {
                let gpus = devices.iter().filter(|it| starts_with_any(&it.real, &GPUS));
                gpus.for_each(|gpu| offer_driver(gpu, grants));
            }
            Err(cause) => {
                let step = format!("pass {} of `shell.devices` to the shell", pattern.as_str());
                refused.push(SandboxError::new(step, cause, Fix::None));
            }
        }
    }
    refused
}

fn usable(plan: &Plan, pattern: &DevicePattern) -> Result<Vec<Device>, &'static str> {
    if !cfg!(target_os = "linux") {
        return Err("only on Linux can a session be given devices. Take the entry out");
    }
    let devices = Device::find(pattern)?;
    let (can_open, fix): (fn(&Device) -> bool, _) = match plan.policy.shell.isolation {
        _ if !plan.user.from_root => {
            (|it| ambient::can_read(&it.real), "you can't open it yourself. Join its group")
        }
        Isolation::Landlock => (
            Device::is_open_to_all,
            "without namespaces, a root server can pass only a device that is open to all",
        ),
        Isolation::Full => return Ok(devices),
    };
    if devices.is_empty() || devices.iter().any(can_open) { Ok(devices) } else { Err(fix) }
}

/// Drivers find a card through /sys: by its node's number, by its class, or on its bus.
fn offer_driver(gpu: &Device, grants: &mut GrantSet) {
    FOR_GPUS.iter().for_each(|path| drop(grants.offer(path.as_ref())));
    let (major, minor) = gpu.number();
    let node = PathBuf::from(format!("/sys/dev/char/{major}:{minor}"));
    let in_class = Path::new("/sys/class/drm").join(gpu.real.file_name().unwrap_or_default());
    let nvidias = ambient::entries("/sys/bus/pci/drivers/nvidia".as_ref()).map(|it| it.path());
    let cards = nvidias.filter(|it| ambient::exists(&it.join("vendor")));
    for card in cards.chain([node.join("device")]) {
        if let Some(address) = grants.offer(&card).as_deref().and_then(Path::file_name) {
            grants.offer(&Path::new("/sys/bus/pci/devices").join(address));
        }
    }
    [node, in_class].iter().for_each(|path| drop(grants.offer(path)));
}

fn starts_with_any(path: &Path, starts: &[&str]) -> bool {
    starts.iter().any(|start| path.as_os_str().as_encoded_bytes().starts_with(start.as_bytes()))
}
