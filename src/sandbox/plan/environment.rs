//! A session's variables. Nothing of the server's is passed on unless it is named.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::data::{Environment, HOME, Plan};
use super::grants::GrantSet;
use crate::git::settings;
use crate::sandbox::ambient;

const SYSTEM_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
/// Where `pip install --user`, `cargo install` and `go install` put programs, in a home.
const INSTALLED: [&str; 3] = [".local/bin", ".cargo/bin", "go/bin"];
const LOCALE: [&str; 4] = ["LANG", "LC_ALL", "LC_CTYPE", "TZ"];

pub(super) fn base(grants: &mut GrantSet) -> Environment {
    // TZ may name the zone's file.
    let zone = std::env::var("TZ").unwrap_or_default();
    let file = Path::new(zone.trim_start_matches(':'));
    if file.is_absolute() && ambient::metadata(file).is_some_and(|it| it.is_file()) {
        grants.offer(file);
    }
    let fixed = [
        ("HOME", HOME),
        ("LANG", "C.UTF-8"),
        ("TERM", "dumb"),
        ("GIT_CONFIG_SYSTEM", settings::CONFIG),
    ];
    let fixed = fixed.into_iter().map(|(name, value)| (name.into(), value.into()));
    fixed.chain(passed(LOCALE)).collect()
}

/// Adds what depends on the grants, and then the policy's own, which win.
pub(super) fn complete(
    environment: &mut Environment,
    grants: &GrantSet,
    plan: &Plan,
    search_path: Vec<PathBuf>,
    program_folders: Vec<PathBuf>,
    user_name: &str,
) {
    let mut path: Vec<PathBuf> = Vec::new();
    for folder in
        search_path.into_iter().chain(SYSTEM_PATH.map(PathBuf::from)).chain(program_folders.clone())
    {
        // Of a folder of `shell.programs`, a session may have the one program alone.
        let is_there =
            plan.image().is_some() || program_folders.contains(&folder) || grants.reaches(&folder);
        if !path.contains(&folder) && is_there {
            path.push(folder);
        }
    }
    // What a session installs comes before the user's copy and the system's, as it would outside.
    for installed in INSTALLED {
        let is_later = |it: &PathBuf| {
            it.ends_with(installed) || SYSTEM_PATH.iter().any(|system| it == Path::new(system))
        };
        let place = path.iter().position(is_later).unwrap_or(path.len());
        path.insert(place, plan.home_inside().join(installed));
    }
    let shell = &plan.policy.shell;
    environment.insert("PATH".into(), std::env::join_paths(path).unwrap_or_default());
    environment.insert("SHELL".into(), plan.shell.clone().into());
    environment.extend(["USER", "LOGNAME"].map(|name| (name.into(), user_name.into())));
    environment.extend(passed(&shell.pass_env));
    environment.extend(shell.env.iter().map(|(name, value)| (name.into(), value.into())));
}

fn passed(
    names: impl IntoIterator<Item = impl AsRef<str>>,
) -> impl Iterator<Item = (OsString, OsString)> {
    names
        .into_iter()
        .filter_map(|name| Some((name.as_ref().into(), std::env::var_os(name.as_ref())?)))
}
