//! A process that waits in a call: what it asks for, and whether its view has that.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, ResolveFlags, StatVfsMountFlags, StatxAttributes, StatxFlags,
    fstat, fstatvfs, openat2, statx,
};
use rustix::io::Errno;

use super::calls::{Need, PathArgument, paths_of};
use crate::egress::environment::DNS_SERVER;

const MAX_PATH: usize = 4096;
/// As much of a script's first line as the kernel reads.
const MAX_FIRST_LINE: usize = 256;
/// Of a file in /proc whose size the command chooses.
const MAX_READ: u64 = 64 << 10;

/// Something that the session wanted, and lacks.
pub(crate) enum Attempt {
    /// With its port.
    Host(String),
    Path {
        path: PathBuf,
        need: Need,
        program: String,
    },
}

pub(super) struct Caller {
    /// Its folder in /proc.
    folder: PathBuf,
    memory: File,
    view: File,
}

impl Caller {
    #[expect(clippy::disallowed_methods, reason = "it reads /proc")]
    pub(super) fn open(pid: u32) -> io::Result<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let (memory, view) = (File::open(folder.join("mem"))?, File::open(folder.join("root"))?);
        Ok(Self { folder, memory, view })
    }

    pub(super) fn attempts(&self, call: &libc::seccomp_data) -> Vec<Attempt> {
        if libc::c_long::from(call.nr) == libc::SYS_connect {
            let missed = self
                .loopback_at(call.args[1])
                .filter(|to| *to != SocketAddr::from(DNS_SERVER))
                .filter(|to| listens(Path::new("/proc/self"), *to) && !listens(&self.folder, *to));
            return missed.map(|to| Attempt::Host(to.to_string())).into_iter().collect();
        }
        let mut lacked = Vec::new();
        for argument in paths_of(call) {
            let (Some(path), need) = (self.path_of(&argument), argument.need) else { continue };
            if self.lacks(&path, need, argument.follows) {
                // `mkdir -p` stops at the first folder that it can't make.
                let deeper = (need == Need::Folder).then(|| self.arguments_below(&path));
                lacked.extend(deeper.into_iter().flatten().chain([path]).map(|it| (it, need)));
            } else if need == Need::Run {
                let missing = self.interpreter(&path).filter(|it| self.lacks(it, need, true));
                lacked.extend(missing.map(|it| (it, need)));
            }
        }
        let program = || String::from_utf8_lossy(&self.read("comm")).trim_end().to_owned();
        lacked
            .into_iter()
            .map(|(path, need)| Attempt::Path { path, need, program: program() })
            .collect()
    }

    #[expect(clippy::disallowed_methods, reason = "it reads /proc")]
    fn path_of(&self, argument: &PathArgument) -> Option<PathBuf> {
        let mut bytes = [0; MAX_PATH];
        let length = self.memory.read_at(&mut bytes, argument.address).ok()?;
        let end = bytes[..length].iter().position(|it| *it == 0).filter(|end| *end > 0)?;
        let path = Path::new(OsStr::from_bytes(&bytes[..end]));
        let start = match argument.folder {
            _ if path.is_absolute() => return Some(path.to_owned()),
            libc::AT_FDCWD => "cwd".to_owned(),
            descriptor => format!("fd/{descriptor}"),
        };
        Some(fs::read_link(self.folder.join(start)).ok()?.join(path)).filter(|it| it.is_absolute())
    }

    fn find(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        openat2(&self.view, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::IN_ROOT)
    }

    fn lacks(&self, path: &Path, need: Need, follows: bool) -> bool {
        let flags = if follows { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW };
        let folder_is_closed = || match self.find(path.parent().unwrap_or(path), OFlags::PATH) {
            Ok(folder) => is_closed(&folder),
            Err(error) => error == Errno::NOENT,
        };
        match (self.find(path, flags), need) {
            (Ok(found), Need::Change | Need::Create) => is_closed(&found),
            // A link may be there, and lead to nothing.
            (Err(Errno::NOENT), Need::Create) => {
                folder_is_closed() || self.find(path, OFlags::PATH | OFlags::NOFOLLOW).is_ok()
            }
            // A grant is a mount, which keeps its name even in the session's own /tmp.
            (Ok(found), Need::Entry | Need::Remove) => is_a_mount(&found) || folder_is_closed(),
            (Err(Errno::NOENT), Need::Folder | Need::Entry) => folder_is_closed(),
            (found, _) => found.err() == Some(Errno::NOENT),
        }
    }

    /// The kernel opens this itself, with no call to see.
    #[expect(clippy::disallowed_methods, reason = "it reopens a descriptor")]
    fn interpreter(&self, script: &Path) -> Option<PathBuf> {
        // This process may be root, for which opening a device or reading /proc/kmsg has effects.
        let found = self.find(script, OFlags::PATH).ok()?;
        let mode = fstat(&found).ok()?.st_mode;
        (FileType::from_raw_mode(mode).is_file() && mode & 0o111 != 0).then_some(())?;
        let mut start = [0; MAX_FIRST_LINE];
        let script = File::open(format!("/proc/self/fd/{}", found.as_raw_fd())).ok()?;
        let length = script.read_at(&mut start, 0).ok()?;
        let line = start[..length].strip_prefix(b"#!")?.trim_ascii_start();
        let path = Path::new(OsStr::from_bytes(line.split(u8::is_ascii_whitespace).next()?));
        path.is_absolute().then(|| path.to_owned())
    }

    fn arguments_below(&self, folder: &Path) -> Vec<PathBuf> {
        let line = self.read("cmdline");
        let arguments = line.split(|it| *it == 0).map(|it| PathBuf::from(OsStr::from_bytes(it)));
        arguments.filter(|it| it.starts_with(folder)).collect()
    }

    /// Reads a `sockaddr_in` or a `sockaddr_in6`.
    fn loopback_at(&self, address: u64) -> Option<SocketAddr> {
        let mut bytes = [0; 24];
        self.memory.read_at(&mut bytes, address).ok()?;
        let ip: IpAddr = match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
            libc::AF_INET => Ipv4Addr::from(*bytes[4..].first_chunk::<4>()?).into(),
            libc::AF_INET6 => Ipv6Addr::from(*bytes.last_chunk::<16>()?).to_canonical(),
            _ => return None,
        };
        ip.is_loopback().then(|| (ip, u16::from_be_bytes([bytes[2], bytes[3]])).into())
    }

    #[expect(clippy::disallowed_methods, reason = "it reads /proc")]
    fn read(&self, name: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = File::open(self.folder.join(name))
            .and_then(|file| file.take(MAX_READ).read_to_end(&mut bytes));
        bytes
    }
}

fn is_a_mount(found: &OwnedFd) -> bool {
    statx(found, "", AtFlags::EMPTY_PATH, StatxFlags::empty())
        .is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Whether a session can't write to it. A session is never root.
fn is_closed(found: &OwnedFd) -> bool {
    let (Ok(file), Ok(mount)) = (fstat(found), fstatvfs(found)) else { return false };
    matches!(FileType::from_raw_mode(file.st_mode), FileType::RegularFile | FileType::Directory)
        && (mount.f_flag.contains(StatVfsMountFlags::RDONLY)
            || (file.st_uid == 0 && file.st_mode & 0o002 == 0))
}

/// Whether that port is open in a process's network, by the kernel's tables. Nothing is dialled.
#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
fn listens(process: &Path, address: SocketAddr) -> bool {
    const LISTENING: &str = "0A";
    // The tables print an address as words in the machine's own byte order.
    let spell = |octets: &[u8]| {
        let words =
            octets.as_chunks().0.iter().map(|it| format!("{:08X}", u32::from_ne_bytes(*it)));
        format!("{}:{:04X}", words.collect::<String>(), address.port())
    };
    let mut answering = vec![spell(&[0; 4]), spell(&[0; 16])];
    match address.ip() {
        IpAddr::V4(ip) => {
            answering.extend([spell(&ip.octets()), spell(&ip.to_ipv6_mapped().octets())])
        }
        IpAddr::V6(ip) => answering.push(spell(&ip.octets())),
    }
    let tables = ["net/tcp6"].into_iter().chain(address.is_ipv4().then_some("net/tcp"));
    let text: String = tables.flat_map(|it| fs::read_to_string(process.join(it))).collect();
    text.lines().any(|line| {
        let mut fields = line.split_whitespace();
        fields.nth(1).is_some_and(|it| answering.iter().any(|own| own == it))
            && fields.nth(1) == Some(LISTENING)
    })
}
