//! The toolchains on the server's PATH, read-only and without their credentials.
//!
//! Only the folders of an installation that hold code are granted. Tokens sit beside those, as
//! `~/.cargo/credentials.toml` does beside `~/.cargo/bin`, and so are simply absent.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::grants::GrantSet;
use crate::sandbox::ambient::{self, search_path};

/// Names that make a folder's parent an installation.
const PROGRAM_FOLDERS: [&str; 4] = ["bin", "sbin", "shims", "condabin"];

#[rustfmt::skip]
const CODE: &[&str] = &[
    "bin", "sbin", "condabin", "lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg",
    // Version managers: pyenv and its kin, asdf, mise, Volta.
    "shims", "versions", "version", "plugins", "pyenv.d", "rbenv.d", "installs", "tools",
    "layout.v3", "layout.v4",
    // Homebrew.
    "Cellar", "opt",
    // Java and its build tools.
    "conf", "jmods", "release", "boot",
    // Conda's compilers.
    "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu",
];
/// In Go's own installation. Elsewhere such folders hold the user's work.
const GO_CODE: [&str; 5] = ["go.env", "VERSION", "src", "pkg", "api"];
/// Rustup won't start without the last.
const RUSTUP_CODE: [&str; 3] = ["toolchains", "settings.toml", "update-hashes"];

/// Credentials that lie inside a folder of code, or inside a version that a manager keeps.
#[rustfmt::skip]
const CREDENTIALS: &[&str] = &[
    "etc/npmrc", "etc/pip.conf", "pip.conf", ".condarc", ".npmrc", "conf/settings.xml",
    // The variables that a conda environment sets.
    "conda-meta/state", "etc/conda/activate.d/env_vars.sh",
];

/// Passed on if they name something that the session can see.
const LOCATIONS: [&str; 10] = [
    "MAMBA_ROOT_PREFIX",
    "JAVA_HOME",
    "GOROOT",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "ASDF_DATA_DIR",
    "MISE_DATA_DIR",
    "VOLTA_HOME",
    "CONDA_PREFIX",
    "VIRTUAL_ENV",
];
const CHOICES: [&str; 4] =
    ["CONDA_DEFAULT_ENV", "RUSTUP_TOOLCHAIN", "PYENV_VERSION", "RBENV_VERSION"];

const MAX_LINKS_FOLLOWED: usize = 2000;

struct Search<'a> {
    grants: &'a mut GrantSet,
    installations: BTreeSet<PathBuf>,
}

/// Gives the variables that the toolchains need.
pub(super) fn offer(grants: &mut GrantSet, folders: &[PathBuf]) -> Vec<(OsString, OsString)> {
    let mut search = Search { grants, installations: BTreeSet::new() };
    let folders: BTreeSet<_> = folders.iter().collect();
    folders.iter().for_each(|folder| search.offer_folder(folder));

    let mut variables = Vec::new();
    if let Some(home) = rustup_home(search.grants).and_then(|home| search.grants.trusted(&home)) {
        RUSTUP_CODE.iter().for_each(|part| drop(search.grants.offer(&home.join(part))));
        variables.push(("RUSTUP_HOME".into(), home.into()));
    }
    let set = |name: &&str| Some((OsString::from(name), std::env::var_os(name)?));
    let is_visible = |(_, value): &(_, OsString)| {
        let home = Path::new(value);
        ["bin", "shims", "envs"].iter().any(|programs| search.grants.reaches(&home.join(programs)))
    };
    variables.extend(LOCATIONS.iter().filter_map(set).filter(is_visible));
    variables.extend(CHOICES.iter().filter_map(set));
    variables
}

/// Grants the folders of code beside `programs`, if that is an installation's folder of programs.
pub(super) fn offer_installation(grants: &mut GrantSet, programs: &Path) {
    Search { grants, installations: BTreeSet::new() }.offer_installation_of(programs);
}

impl Search<'_> {
    fn offer_folder(&mut self, folder: &Path) {
        let Some(real) = self.grants.trusted(folder) else { return };
        if self.grants.is_too_broad(&real) || self.grants.offer(folder).is_none() {
            return;
        }
        self.offer_installation_of(&real);
        // The thousands of symlinks in these lead into /usr and /etc/alternatives, which are granted.
        if !["/usr/bin", "/usr/sbin"].map(Path::new).contains(&real.as_path()) {
            let entries = self.grants.entries(&real);
            let links = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_symlink()));
            links.take(MAX_LINKS_FOLLOWED).for_each(|link| self.offer_program(&link.path()));
        }
    }

    /// pipx, uv and many installers put only a link on the PATH.
    fn offer_program(&mut self, link: &Path) {
        use std::os::unix::fs::MetadataExt;
        if ambient::metadata(link).is_some_and(|it| it.is_file() && it.mode() & 0o111 != 0)
            && let Some(program) = self.grants.offer(link)
            && let Some(folder) = program.parent()
        {
            self.offer_installation_of(folder);
        }
    }

    fn offer_installation_of(&mut self, programs: &Path) {
        let Some(prefix) = programs.parent() else { return };
        // ~/.local/share holds every application's data.
        if !PROGRAM_FOLDERS.iter().any(|name| programs.ends_with(name))
            || !self.installations.insert(prefix.to_owned())
            || self.grants.shows(prefix)
            || self.grants.is_too_broad(prefix)
            || prefix.ends_with(".local")
        {
            return;
        }
        let is_go = ambient::exists(&prefix.join("go.env"));
        let is_code = |name: &str| CODE.contains(&name) || (is_go && GO_CODE.contains(&name));
        for entry in self.grants.entries(prefix) {
            let path = entry.path();
            // A link could lead to anything, the home directory included.
            let stays_inside = || {
                self.grants.trusted(&path).is_some_and(|it| it.starts_with(prefix) && it != prefix)
            };
            if entry.file_name().to_str().is_some_and(is_code) && stays_inside() {
                self.grants.offer(&path);
            }
        }
        cover_credentials(self.grants, prefix);
        // This hook of pyenv's rewrites its shims after `pip install`, and fails the install if it can't.
        self.grants.cover(&prefix.join("pyenv.d/exec/pip-rehash"));
        for version in self.grants.entries(&prefix.join("versions")) {
            cover_credentials(self.grants, &version.path());
        }
        // A virtual environment's interpreter is a link to the installation that made it.
        if ambient::exists(&prefix.join("pyvenv.cfg")) {
            self.offer_program(&programs.join("python"));
        }
    }
}

/// Gives how many there are.
pub(super) fn cover_credentials(grants: &mut GrantSet, prefix: &Path) -> usize {
    CREDENTIALS.iter().filter(|file| grants.cover(&prefix.join(file))).count()
}

/// The folder on the PATH that holds `program`, unless the agent could have put it there.
pub(super) fn folder_of(grants: &GrantSet, program: &str) -> Option<PathBuf> {
    search_path().into_iter().find(|folder| grants.trusted(&folder.join(program)).is_some())
}

fn rustup_home(grants: &GrantSet) -> Option<PathBuf> {
    let programs = folder_of(grants, "rustup")?;
    let has_toolchains = |home: &PathBuf| ambient::is_folder(&home.join("toolchains"));
    // No fallback: an agent that can empty this folder would choose which other one is granted.
    if let Some(chosen) = std::env::var_os("RUSTUP_HOME").filter(|it| !it.is_empty()) {
        return Some(chosen.into()).filter(has_toolchains);
    }
    let in_home = std::env::home_dir().map(|home| home.join(".rustup"));
    let beside_cargo = programs.ancestors().nth(2).map(|home| home.join(".rustup"));
    [in_home, beside_cargo].into_iter().flatten().find(has_toolchains)
}
