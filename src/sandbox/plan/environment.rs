//! A session's variables. Nothing of the server's is passed on unless it is named.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::data::HOME;
use super::grants::GrantSet;
use crate::git::settings;
use crate::policy::Policy;
use crate::sandbox::ambient::search_path;

type Environment = BTreeMap<OsString, OsString>;

const SYSTEM_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
const LOCALE: [&str; 3] = ["LANG", "LC_ALL", "LC_CTYPE"];

pub(super) fn base() -> Environment {
    let fixed = [
        ("HOME", HOME),
        ("LANG", "C.UTF-8"),
        ("TERM", "dumb"),
        ("GIT_CONFIG_SYSTEM", settings::CONFIG),
    ];
    fixed
        .into_iter()
        .map(|(name, value)| (name.into(), value.into()))
        .chain(passed(LOCALE))
        .collect()
}

/// Adds what depends on the grants, and then the policy's own, which win.
pub(super) fn complete(
    environment: &mut Environment,
    grants: &GrantSet,
    policy: &Policy,
    shell: &Path,
    user_name: &str,
) {
    let mut path: Vec<PathBuf> = Vec::new();
    for folder in search_path().into_iter().chain(SYSTEM_PATH.map(PathBuf::from)) {
        if !path.contains(&folder) && grants.reaches(&folder) {
            path.push(folder);
        }
    }
    environment.insert("PATH".into(), std::env::join_paths(path).unwrap_or_default());
    environment.insert("SHELL".into(), shell.into());
    environment.extend(["USER", "LOGNAME"].map(|name| (name.into(), user_name.into())));
    environment.extend(passed(&policy.shell.pass_env));
    environment.extend(policy.shell.env.iter().map(|(name, value)| (name.into(), value.into())));
}

fn passed(
    names: impl IntoIterator<Item = impl AsRef<str>>,
) -> impl Iterator<Item = (OsString, OsString)> {
    names
        .into_iter()
        .filter_map(|name| Some((name.as_ref().into(), std::env::var_os(name.as_ref())?)))
}
