//! Knows credentials, and the folders that hold one, by their names. A socket counts as one: a
//! grant to read is enough to connect, and Docker's or ssh-agent's acts for whoever does.

use std::fs::FileType;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::cli::ambient;
use crate::policy::{Policy, PolicyError, RuleKind};
use crate::root::RealPath;
use crate::sandbox::read_start;

/// What `strict` hides in a project, and what a home or the system has beside that.
const NAMES: &str = r#"
version = 1
extends = "strict"
files.hide = [
    "*credential*", "*secret", "*secrets", "*secret[-_.]*", "*secrets.json", "*secrets.y*ml",
    "*secrets.toml", "*password", "*passwords", "*password*.txt", "*token", "*tokens", "*token.json",
    "*tokens.json", "*token.txt", "*api[-_]key*", "auth.json", "*.env", "*.kdbx", "*.ovpn", "*.keytab",
    "id_*_sk", "*_history", "*cookies*.sqlite", "kubeconfig", "krb5cc_*", ".Xauthority",
    ".npmrc", "npmrc", ".yarnrc*", "pip.conf", ".condarc", ".gitconfig", ".my.cnf", ".s3cfg", ".boto",
    ".docker/", ".oci/", ".pki/", ".terraform.d/", ".terraformrc", ".password-store/", "keyrings/",
    ".mozilla/", ".thunderbird/", ".claude*", ".codex/", ".gemini/", "gradle.properties",
    "**/.m2/settings*.xml", "**/.bundle/config", "**/.nuget/NuGet",
    "**/.config/gh", "**/.config/glab-cli", "**/.config/hub", "**/.config/git", "**/.config/gcloud",
    "**/.config/rclone", "**/.config/op", "**/.config/doctl", "**/.config/sops", "**/.config/helm",
    "**/.config/github-copilot", "**/.config/google-chrome*", "**/.config/chromium",
    "/etc/*shadow*", "/etc/sudoers*", "/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private",
    "/etc/letsencrypt", "/etc/wireguard", "/etc/NetworkManager", "/etc/kubernetes",
    "/etc/apt/auth.conf*", "/run/user",
]"#;
/// What is in these was published, and has names such as `credentials.py` for other reasons.
const PACKAGES: [&str; 3] = ["site-packages", "dist-packages", "node_modules"];
const MAX_ENTRIES: usize = 200_000;
/// A key may follow a chain of certificates.
const KEY_WITHIN: u64 = 32 << 10;

pub(super) struct Credentials {
    names: Policy,
    /// Where the home's credentials really are, as many users link them from elsewhere.
    linked: Vec<PathBuf>,
}

impl Credentials {
    pub(super) fn new(home: Option<&Path>) -> Result<Self, PolicyError> {
        let named = Self { names: Policy::from_toml(NAMES)?, linked: Vec::new() };
        let near = home.into_iter().flat_map(ambient::entries).map(|(path, _)| path);
        let near: Vec<_> = near.filter(|it| is_dotted(it)).collect();
        let below = near.iter().flat_map(|it| ambient::entries(it)).map(|(path, _)| path);
        let found = below.chain(near.iter().cloned()).filter(|it| named.is_named(it, true));
        Ok(Self { linked: found.map(|it| RealPath::of(&it).real).collect(), ..named })
    }

    /// Why granting `path` could give a credential away, if it could.
    pub(super) fn objection(&self, path: &Path) -> Option<&'static str> {
        const HOLDS: &str = "it holds a credential";
        let RealPath { real, links, .. } = RealPath::of(path);
        let mut spellings = links.iter().map(|it| it.0.as_path()).chain([path, &real]);
        if spellings.any(|it| self.is_named(it, ambient::is_folder(it)))
            || self.linked.iter().any(|it| real.starts_with(it))
            || is_a_key(&real)
        {
            return Some("it looks like a credential");
        } else if ambient::file_type(&real).is_some_and(leads_to_a_process) {
            return Some("it is a socket or a FIFO, which leads to a process outside");
        } else if self.linked.iter().any(|it| it.starts_with(&real)) {
            return Some(HOLDS);
        }
        let (mut folders, mut count) = (vec![real.clone()], 0);
        while let Some(folder) = folders.pop() {
            for (entry, kind) in ambient::entries(&folder) {
                count += 1;
                if self.is_named(&entry, kind.is_dir()) {
                    return Some(HOLDS);
                } else if leads_to_a_process(kind) {
                    return Some("it holds a socket or a FIFO, which leads to a process outside");
                } else if count > MAX_ENTRIES {
                    return Some("it is too large to search for credentials");
                }
                folders.extend(kind.is_dir().then_some(entry));
            }
        }
        None
    }

    fn is_named(&self, path: &Path, is_folder: bool) -> bool {
        let packages = path.ancestors().find(|it| PACKAGES.iter().any(|name| it.ends_with(name)));
        let (path, is_folder) = packages.map_or((path, is_folder), |folder| (folder, true));
        let path = path.strip_prefix("/").unwrap_or(path);
        let lower = PathBuf::from(path.as_os_str().to_ascii_lowercase());
        let rule = |path| self.names.files.rules.decide(path, is_folder);
        [path, &lower].into_iter().filter_map(rule).any(|it| it.kind == RuleKind::Hide)
    }
}

pub(super) fn is_dotted(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_a_key(real: &Path) -> bool {
    // To open a device can be enough to set it off.
    let is_file = ambient::file_type(real).is_some_and(|it| it.is_file());
    let start = is_file.then(|| read_start(real, KEY_WITHIN)).flatten().unwrap_or_default();
    !start.starts_with(b"\x7fELF") && memchr::memmem::find(&start, b"PRIVATE KEY").is_some()
}

fn leads_to_a_process(kind: FileType) -> bool {
    kind.is_socket() || kind.is_fifo()
}
