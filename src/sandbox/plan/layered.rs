//! A sandbox of the API: its `/` is a template's files under a layer of its own, and is writable.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::policy::Policy;
use crate::sandbox::User;

/// What the plan has to know of such a sandbox.
#[derive(Clone)]
pub(crate) struct Layered {
    /// The template is `base`: the host's system is mounted on it, as any session has it.
    pub(crate) has_host_system: bool,
    /// The image's `ENV`.
    pub(crate) environment: BTreeMap<String, String>,
    /// The image's. `base` has the host's.
    pub(crate) shell: Option<PathBuf>,
}

/// The host's folders that an overlay is made of.
#[cfg_attr(target_os = "freebsd", expect(dead_code, reason = "only Linux has overlayfs"))]
pub(crate) struct LayerFolders {
    pub(crate) template: PathBuf,
    pub(crate) upper: PathBuf,
    /// The overlay's own. It is also where the overlay is mounted.
    pub(crate) work: PathBuf,
}

impl Layered {
    /// Where the provider and the launcher have the sandbox's `/`. Their own stays the host's, so
    /// that they load no library or setting of an image's.
    pub(crate) const PLACE: &str = "/playground";
    pub(crate) const USER_NAME: &str = "user";
    /// As sessions see it. On the host it is the tenant's uid.
    pub(crate) const USER: User = User { uid: 1000, gid: 1000, from_root: false };
    pub(crate) const HOME: &str = "/home/user";
    pub(crate) const HOSTNAME: &str = "playground\n";
    pub(crate) const HOSTS: &str = "127.0.0.1 localhost playground\n::1 localhost ip6-localhost\n";
    /// Every session has its own of these, on top of the sandbox's files.
    pub(crate) const OWN_FOLDERS: [&str; 4] = ["/dev", "/proc", "/sys", "/run/playground"];

    /// The folders that a session takes whole from the view that any session would have.
    pub(crate) fn own_folders(&self, policy: &Policy) -> Vec<&'static Path> {
        let temporary = ["/tmp", "/var/tmp"].into_iter().filter(|_| policy.files.read_only);
        let all = Self::OWN_FOLDERS.into_iter().chain(self.has_host_system.then_some("/etc"));
        all.chain(temporary).map(Path::new).collect()
    }

    /// Puts the image's variables over the usual ones. The user and its home are not the image's to
    /// choose: `ENV HOME=/root` is for a root that the sandbox doesn't have.
    pub(super) fn add_variables(&self, environment: &mut BTreeMap<OsString, OsString>) {
        if !self.has_host_system {
            // An image need not have the operator's locale.
            environment.retain(|name, _| !name.as_encoded_bytes().starts_with(b"LC_"));
            environment.insert("LANG".into(), "C.UTF-8".into());
        }
        environment
            .extend(self.environment.iter().map(|(name, value)| (name.into(), value.into())));
        environment.insert("HOME".into(), Self::HOME.into());
    }

    pub(super) fn search_path(&self) -> Vec<PathBuf> {
        self.environment.get("PATH").into_iter().flat_map(std::env::split_paths).collect()
    }
}
