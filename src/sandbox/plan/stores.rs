//! The user's package stores, each at its host path, with writes going to a private layer.
//!
//! The private layer over `~/X` is the folder `X` of the sessions' HOME, and a session sees the two
//! merged at both paths. So a tool that looks in `$HOME` needs no setting, and what the agent had
//! installed there is still in place.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::data::{Environment, HOME, Layer, Plan};
use super::grants::GrantSet;
use super::{toolchains, user};
use crate::policy::Isolation;
use crate::sandbox::ambient;

#[derive(Clone, Copy)]
enum Kind {
    /// Of no use unless it can be written, so it is left out where there can be no layer.
    Cache,
    /// Projects and programs record its path, and a tool that misses it may delete and remake them.
    /// So it is there even without a layer, read-only, and these variables name it.
    Recorded(&'static [&'static str]),
}
use Kind::{Cache, Recorded};

/// By their usual paths in the home. Only folders of packages: tokens lie beside them, as
/// `~/.m2/settings.xml` does beside `~/.m2/repository`.
const STORES: &[(&str, Kind)] = &[
    // `pip install --user`, and whatever else was installed with the prefix ~/.local.
    (".local/lib", Recorded(&[])),
    (".local/share/uv/python", Recorded(&["UV_PYTHON_INSTALL_DIR"])),
    (".cache/uv", Cache),
    (".cache/pip/wheels", Cache),
    (".conda/envs", Recorded(&[])),
    ("micromamba/envs", Recorded(&[])),
    ("micromamba/pkgs", Cache),
    (".nvm/versions/node", Recorded(&[])),
    (".npm/_cacache", Cache),
    (".local/share/pnpm/store", Recorded(&["npm_config_store_dir", "pnpm_config_store_dir"])),
    (".cache/pnpm", Cache),
    (".yarn/berry", Recorded(&["YARN_GLOBAL_FOLDER"])),
    (".local/share/yarn/berry", Recorded(&["YARN_GLOBAL_FOLDER"])),
    (".cache/yarn", Cache),
    (".cache/node/corepack", Cache),
    (".bun/install/cache", Cache),
    (".cache/ms-playwright", Cache),
    (".cache/puppeteer", Cache),
    ("go/pkg/mod", Cache),
    (".m2/repository", Cache),
    (".m2/wrapper", Cache),
    (".gradle/caches/modules-2", Cache),
    (".gradle/wrapper", Cache),
    (".gem/ruby", Recorded(&[])),
    (".local/share/gem/ruby", Recorded(&[])),
    (".nuget/packages", Cache),
];

/// What the user's variables move elsewhere. The first that applies to a path wins.
const MOVED_BY: &[(&str, &str)] = &[
    (".cargo", "CARGO_HOME"),
    (".local/lib", "PYTHONUSERBASE/lib"),
    (".local/share/uv/python", "UV_PYTHON_INSTALL_DIR"),
    (".cache/uv", "UV_CACHE_DIR"),
    (".cache/pip", "PIP_CACHE_DIR"),
    ("micromamba", "MAMBA_ROOT_PREFIX"),
    (".nvm", "NVM_DIR"),
    (".npm", "npm_config_cache"),
    (".local/share/pnpm/store", "npm_config_store_dir"),
    (".local/share/pnpm", "PNPM_HOME"),
    (".yarn/berry", "YARN_GLOBAL_FOLDER"),
    (".cache/ms-playwright", "PLAYWRIGHT_BROWSERS_PATH"),
    ("go/pkg/mod", "GOMODCACHE"),
    ("go", "GOPATH"),
    (".gradle", "GRADLE_USER_HOME"),
    (".cache", "XDG_CACHE_HOME"),
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
];

/// Read-only, as nothing that runs in a session needs to write there.
const BESIDE_THE_PROGRAMS: [&str; 2] = [".local/include", ".local/share/man"];

/// What cargo writes at the top of its home.
const CARGO_FILES: [&str; 4] =
    [".package-cache", ".package-cache-mutate", ".global-cache", "config.toml"];

/// Where this user has what is usually at `~/usual`.
pub(super) fn locate(usual: &str) -> Option<PathBuf> {
    let moved = MOVED_BY.iter().find_map(|(folder, by)| {
        let rest = Path::new(usual).strip_prefix(folder).ok()?;
        let (variable, below) = by.split_once('/').unwrap_or((by, ""));
        let first = std::env::split_paths(&std::env::var_os(variable)?).next()?;
        first.is_absolute().then(|| first.join(below).join(rest).components().collect())
    });
    moved.or_else(|| Some(std::env::home_dir()?.join(usual))).filter(|it| it.is_absolute())
}

/// Where this user's stores would be. It looks at no file.
pub(crate) fn store_paths() -> impl Iterator<Item = PathBuf> {
    STORES.iter().map(|it| it.0).chain([".cargo/registry", ".cargo/git"]).filter_map(locate)
}

pub(super) struct Stores<'a> {
    pub(super) plan: &'a Plan,
    pub(super) grants: &'a mut GrantSet,
    pub(super) environment: &'a mut Environment,
    /// The stores over which the launcher has failed to mount a layer.
    pub(super) without_layer: &'a BTreeSet<PathBuf>,
    pub(super) layers: &'a mut Vec<Layer>,
}

impl Stores<'_> {
    pub(super) fn offer_all(&mut self) {
        for (usual, kind) in STORES {
            self.offer(usual, *kind);
        }
        for path in BESIDE_THE_PROGRAMS.into_iter().filter_map(locate) {
            if self.grants.can_be_a_store(&path).is_some() {
                self.grants.offer(&path);
            }
        }
        if toolchains::folder_of(self.grants, "cargo").is_some() {
            self.offer_cargo();
        }
    }

    /// Gives whether the store got a layer.
    fn offer(&mut self, usual: &'static str, kind: Kind) -> bool {
        let Some(path) = locate(usual) else { return false };
        let Some(real) = self.grants.can_be_a_store(&path) else { return false };
        let has_mounts = self.plan.policy.shell.isolation == Isolation::Full;
        let mut has_layer = cfg!(target_os = "linux")
            && has_mounts
            && !self.without_layer.contains(&real)
            && !self.layers.iter().any(|it| real.starts_with(&it.path));
        if let Recorded(variables) = kind {
            // Each entry may be an installation, with settings of its own.
            let entries = self.grants.entries(&real);
            let folders = entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
            let found = folders.map(|it| toolchains::cover_credentials(self.grants, &it.path()));
            let has_credentials = found.sum::<usize>() > 0;
            if has_credentials && !has_mounts {
                return false;
            }
            // No mask holds in a layer. The agent can write its upper folder, and so hide a file
            // with a whiteout while the masks are mounted, and take the whiteout away afterwards.
            has_layer &= !has_credentials;
            self.environment.extend(variables.iter().map(|it| (it.into(), path.clone().into())));
        } else if !has_layer {
            return false;
        }
        let has_layer = self.grants.offer_store(&path).is_some() && has_layer;
        self.layers.extend(has_layer.then_some(Layer { path: real, in_home: usual }));
        has_layer
    }

    /// Cargo rebuilds every dependency whose path differs from the last build's, so `CARGO_HOME`
    /// has to be the host's path. Only the stores are mounted there: the rest leads into HOME.
    fn offer_cargo(&mut self) {
        let Some(path) = locate(".cargo") else { return };
        let in_home = Path::new(HOME).join(".cargo");
        let has_layer = self.offer(".cargo/registry", Cache);
        let has_git = self.offer(".cargo/git", Cache);
        let is_offline = self.plan.policy.network.is_closed();
        let has_crates =
            has_layer || (is_offline && self.link_registry(&path.join("registry")).is_some());
        if is_offline && has_crates {
            self.environment.insert("CARGO_NET_OFFLINE".into(), "true".into());
        }
        let real = self.grants.trusted(&path).filter(|real| !self.grants.shows(real));
        let Some(real) = real.filter(|_| has_layer) else { return };
        let git = (!has_git && self.plan.folder_in_home(".cargo/git").is_ok()).then_some("git");
        let logins = self.plan.home_dir.exists(".cargo/credentials.toml");
        for name in CARGO_FILES.into_iter().chain(git).chain(logins.then_some("credentials.toml")) {
            self.grants.add_link(real.join(name), in_home.join(name));
        }
        self.environment.insert("CARGO_HOME".into(), path.into());
        self.environment.insert("CARGO_INSTALL_ROOT".into(), in_home.into());
    }

    /// With no network and no layer, cargo can still build from the crates that are unpacked.
    fn link_registry(&mut self, registry: &Path) -> Option<()> {
        let real = self.grants.offer_store(registry).filter(|it| ambient::is_folder(it))?;
        match self.plan.folder_in_home(".cargo").ok()?.symlink_contents(real, "registry") {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => None,
            _ => Some(()),
        }
    }
}

impl Plan {
    fn folder_in_home(&self, path: &str) -> io::Result<cap_std::fs::Dir> {
        user::make_folders(self.user, &self.home_dir, path.as_ref())
    }
}
