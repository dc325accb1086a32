//! The parts of the operating system that a session sees, and its minimal /etc.

use std::path::{Path, PathBuf};

use super::grants::GrantSet;
use super::layered::Layered;
use crate::egress::environment::SESSION_FILES;
use crate::policy::{Isolation, Policy};
use crate::root::RealPath;
use crate::sandbox::{PROGRAMS, User, ambient};

/// What programs need from /etc, and what holds no secret. A last `*` stands for any ending.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "alternatives", "ld.so.cache", "ld-musl-*", "os-release", "debian_version", "localtime",
    "protocols", "services", "mime.types", "terminfo", "inputrc", "fonts",
    "ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies",
    "pki/ca-trust", "pki/java", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf",
    "java*", "maven/m2.conf", "maven/logging", "python3*", "perl", "R", "texmf",
    "timezone", "shells", "lsb-release", "man_db.conf", "manpath.config", "man.conf", "groff",
    "papersize", "ImageMagick-*", "ghostscript", "xml", "sgml",
];

/// What packages keep outside /usr.
const PACKAGE_DATA: [&str; 5] =
    ["/var/lib/dpkg", "/var/lib/gems", "/var/lib/texmf", "/var/cache/man", "/var/cache/fontconfig"];

/// Without a mount namespace a session can't be given the made-up ones, so it reads the host's.
const USER_LISTS: [&str; 3] = ["/etc/passwd", "/etc/group", "/etc/nsswitch.conf"];

/// All that a sandbox with an image has of the host's system. Runtimes count the processors here.
pub(super) const PROCESSORS: &str = "/sys/devices/system/cpu";

impl Layered {
    /// Where sessions have something else than the sandbox's own files.
    pub(crate) fn mounted_over(&self, policy: &Policy) -> Vec<PathBuf> {
        let system = PROGRAMS.iter().chain(&PACKAGE_DATA).filter(|_| self.has_host_system);
        let network = SESSION_FILES.iter().filter(|_| !policy.network.is_closed());
        let mut paths: Vec<PathBuf> = system.chain(network).map(PathBuf::from).collect();
        paths.extend(self.own_folders(policy).into_iter().map(PathBuf::from));
        paths.extend(policy.shell.files.in_etc().map(|(path, _)| path.into()));
        let granted = policy.shell.read.iter().chain(&policy.shell.write);
        paths.extend(granted.map(|it| RealPath::of(it).real));
        paths
    }
}

pub(super) fn offer(grants: &mut GrantSet, isolation: Isolation) {
    let (families, single): (Vec<&str>, Vec<&str>) =
        SETTINGS.iter().partition(|it| it.ends_with('*'));
    let entries = grants.entries("/etc".as_ref());
    let in_a_family = entries.filter(|entry| {
        let name = entry.file_name();
        families
            .iter()
            .any(|it| name.as_encoded_bytes().starts_with(it.trim_end_matches('*').as_bytes()))
    });
    let user_lists = USER_LISTS.iter().filter(|_| isolation == Isolation::Landlock);
    let paths = PROGRAMS.iter().chain(&PACKAGE_DATA).chain(user_lists).map(PathBuf::from);
    let paths = paths.chain(single.iter().map(|it| Path::new("/etc").join(it)));
    for path in paths.chain(in_a_family.map(|entry| entry.path())) {
        grants.offer(&path);
    }
    for prefix in ["/usr", "/usr/local"] {
        super::toolchains::cover_credentials(grants, Path::new(prefix));
    }
}

pub(super) fn shell() -> Result<PathBuf, &'static str> {
    let usual = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh"];
    usual
        .iter()
        .map(PathBuf::from)
        .find(|it| ambient::metadata(it).is_some_and(|it| it.is_file()))
        .ok_or("there is no bash and no /bin/sh")
}

/// Made-up files for /etc. The host's would list its other users, and its network.
pub(super) fn files(user: User, name: &str, home: &Path, shell: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let User { uid, gid, .. } = user;
    let passwd = format!(
        "root:x:0:0:root:/root:/bin/false\n\
         {name}:x:{uid}:{gid}:{name}:{}:{}\n\
         nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
        home.display(),
        shell.display()
    );
    let files = [
        ("/etc/passwd", passwd),
        ("/etc/group", format!("root:x:0:\n{name}:x:{gid}:\nnogroup:x:65534:\n")),
        ("/etc/hostname", Layered::HOSTNAME.into()),
        ("/etc/hosts", Layered::HOSTS.into()),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n".into()),
    ];
    files.into_iter().map(|(path, contents)| (path.into(), contents.into_bytes())).collect()
}
