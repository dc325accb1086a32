//! The toolchains on the server's PATH, read-only and without their credentials.
//!
//! Only the folders of an installation that hold code are granted. Tokens sit beside those, as
//! `~/.cargo/credentials.toml` does beside `~/.cargo/bin`, and so are simply absent.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::exposure::Exposure;
use super::{link_in_home, search_path};
use crate::sandbox::User;

/// Names that make a folder's parent an installation.
const PROGRAM_FOLDERS: [&str; 4] = ["bin", "sbin", "shims", "condabin"];

#[rustfmt::skip]
const CODE: &[&str] = &[
    "bin", "sbin", "condabin", "lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg",
    // Version managers: pyenv and its kin, asdf, mise, Volta.
    "shims", "versions", "version", "plugins", "pyenv.d", "rbenv.d", "installs", "tools",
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
const CREDENTIALS: [&str; 6] =
    ["etc/npmrc", "etc/pip.conf", "pip.conf", ".condarc", ".npmrc", "conf/settings.xml"];

/// Passed on if they name something that the session can see.
const LOCATIONS: [&str; 9] = [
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
const CHOICES: [&str; 3] = ["RUSTUP_TOOLCHAIN", "PYENV_VERSION", "RBENV_VERSION"];

const MAX_LINKS_FOLLOWED: usize = 2000;

struct Search<'a> {
    exposure: &'a mut Exposure,
    installations: BTreeSet<PathBuf>,
}

/// Gives the variables that the toolchains need.
pub(super) fn offer(exposure: &mut Exposure) -> Vec<(OsString, OsString)> {
    let mut search = Search { exposure, installations: BTreeSet::new() };
    let folders: BTreeSet<PathBuf> = search_path().into_iter().collect();
    folders.iter().for_each(|folder| search.offer_folder(folder));

    let mut variables = Vec::new();
    if let Some(home) = rustup_home(search.exposure).and_then(|home| search.exposure.trusted(&home))
    {
        RUSTUP_CODE.iter().for_each(|part| drop(search.exposure.offer(&home.join(part))));
        variables.push(("RUSTUP_HOME".into(), home.into()));
    }
    let set = |name: &&str| Some((OsString::from(name), std::env::var_os(name)?));
    let is_visible = |(_, value): &(_, OsString)| {
        let home = Path::new(value);
        ["bin", "shims"].iter().any(|programs| search.exposure.reaches(&home.join(programs)))
    };
    variables.extend(LOCATIONS.iter().filter_map(set).filter(is_visible));
    variables.extend(CHOICES.iter().filter_map(set));
    variables
}

impl Search<'_> {
    fn offer_folder(&mut self, folder: &Path) {
        let Some(real) = self.exposure.trusted(folder) else { return };
        if self.exposure.is_too_broad(&real) || self.exposure.offer(folder).is_none() {
            return;
        }
        self.offer_installation_of(&real);
        // The distribution's own thousands of links lead nowhere new.
        if !["/usr/bin", "/usr/sbin"].map(Path::new).contains(&real.as_path()) {
            let entries = std::fs::read_dir(&real).into_iter().flatten().flatten();
            let links = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_symlink()));
            links.take(MAX_LINKS_FOLLOWED).for_each(|link| self.offer_program(&link.path()));
        }
    }

    /// pipx, uv and many installers put only a link on the PATH.
    fn offer_program(&mut self, link: &Path) {
        use std::os::unix::fs::MetadataExt;
        if link.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0)
            && let Some(program) = self.exposure.offer(link)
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
            || self.exposure.shows(prefix)
            || self.exposure.is_too_broad(prefix)
            || prefix.ends_with(".local")
        {
            return;
        }
        let is_go = prefix.join("go.env").exists();
        let is_code = |name: &str| CODE.contains(&name) || (is_go && GO_CODE.contains(&name));
        for entry in std::fs::read_dir(prefix).into_iter().flatten().flatten() {
            let path = entry.path();
            // A link could lead to anything, the home directory included.
            let stays_inside = || {
                self.exposure
                    .trusted(&path)
                    .is_some_and(|it| it.starts_with(prefix) && it != prefix)
            };
            if entry.file_name().to_str().is_some_and(is_code) && stays_inside() {
                self.exposure.offer(&path);
            }
        }
        withhold_credentials(self.exposure, prefix);
        // This hook of pyenv's rewrites its shims after `pip install`, and fails the install if it can't.
        self.exposure.withhold(&prefix.join("pyenv.d/exec/pip-rehash"));
        for version in std::fs::read_dir(prefix.join("versions")).into_iter().flatten().flatten() {
            withhold_credentials(self.exposure, &version.path());
        }
        // A virtual environment's interpreter is a link to the installation that made it.
        if prefix.join("pyvenv.cfg").exists() {
            self.offer_program(&programs.join("python"));
        }
    }
}

pub(super) fn withhold_credentials(exposure: &mut Exposure, prefix: &Path) {
    let files = CREDENTIALS.iter().map(|file| prefix.join(file));
    files.filter(|file| file.exists()).for_each(|file| exposure.withhold(&file));
}

/// The folder on the PATH that holds `program`, unless the agent could have put it there.
fn folder_of(exposure: &Exposure, program: &str) -> Option<PathBuf> {
    search_path().into_iter().find(|folder| exposure.trusted(&folder.join(program)).is_some())
}

fn rustup_home(exposure: &Exposure) -> Option<PathBuf> {
    let programs = folder_of(exposure, "rustup")?;
    let has_toolchains = |home: &PathBuf| home.join("toolchains").is_dir();
    // No other is tried, or an agent that can empty this one could choose the next.
    if let Some(chosen) = std::env::var_os("RUSTUP_HOME").filter(|it| !it.is_empty()) {
        return Some(chosen.into()).filter(has_toolchains);
    }
    let in_home = std::env::home_dir().map(|home| home.join(".rustup"));
    let beside_cargo = programs.ancestors().nth(2).map(|home| home.join(".rustup"));
    [in_home, beside_cargo].into_iter().flatten().find(has_toolchains)
}

/// With no network, a Rust project builds only from crates that the user has fetched already.
pub(super) fn lend_cargo_cache(
    exposure: &mut Exposure,
    home: &cap_std::fs::Dir,
    user: User,
) -> Option<(OsString, OsString)> {
    folder_of(exposure, "cargo")?;
    let cargo_home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(std::env::home_dir()?.join(".cargo")))?;
    let registry = exposure.offer(&cargo_home.join("registry"))?;
    link_in_home(home, user, (".cargo", "registry"), &registry).ok()?;
    Some(("CARGO_NET_OFFLINE".into(), "true".into()))
}
