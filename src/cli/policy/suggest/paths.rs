//! From the paths that a session lacked to the fewest and narrowest grants.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Component, Path, PathBuf};

use super::credentials::{Credentials, is_dotted};
use super::text::{DEVICES, READ, Suggestion, WRITE, quoted};
use crate::cli::ambient;
use crate::git::layout::DOT_GIT;
use crate::policy::{DevicePattern, Policy};
use crate::root::{RealPath, Root};
use crate::sandbox::linux::observer::Need;
use crate::sandbox::{Device, PROGRAMS};

/// With the first program that tried each.
pub(super) type Tried = BTreeMap<(PathBuf, Need), String>;

const MAX_GRANTS: usize = 512;

/// A session has its own, or libraries look there unasked and do without.
#[rustfmt::skip]
const NOISE: &[&str] = &[
    "/proc", "/sys", "/run/playground", "/dev/shm", "/dev/pts", "/dev/log", "/run/systemd",
    "/run/nscd", "/run/utmp", "/etc/selinux", "/etc/gai.conf", "/etc/host.conf", "/etc/resolv.conf",
    "/etc/ld.so.preload", "/etc/machine-id", "/etc/gnutls", "/etc/gcrypt", "/etc/mtab",
];
const HOMES: [&str; 3] = ["/home", "/Users", "/var/home"];
/// Every program keeps its data in these, below a home.
const AS_WIDE_AS_A_HOME: [&str; 3] = [".config", ".local/share", ".local/state"];
/// Settings name programs: a shell's start-up files, an editor's, the desktop's.
const STARTED: [&str; 6] =
    [".config", ".local/bin", ".local/lib", ".local/share/applications", ".vim", ".emacs.d"];
/// Of the entries in each of those that are searched for links, the nearest first.
const MAX_STARTED: usize = 20_000;

struct Grant<'a> {
    path: PathBuf,
    real: PathBuf,
    need: Need,
    program: &'a str,
}

impl Grant<'_> {
    fn writes(&self) -> bool {
        self.need >= Need::Change
    }
}

/// Whether no grant would help: a search along `PATH` or for a library mostly ends here.
pub(super) fn is_noise(path: &Path, need: Need) -> bool {
    let RealPath { real, links, obstacle } = RealPath::of(path);
    let mut way = links.iter().map(|it| it.0.as_path()).chain([path, &real]);
    way.any(|it| NOISE.iter().any(|noise| it.starts_with(noise)))
        // Python tries this beside each module, and a grant would let it change the module.
        || path.iter().any(|name| name == "__pycache__")
        || (obstacle.is_some() && !matches!(need, Need::Create | Need::Folder | Need::Entry))
}

pub(super) fn suggest(
    tried: &Tried,
    policy: &Policy,
    root: &Root,
    state: &Path,
    suggestion: &mut Suggestion,
) -> anyhow::Result<()> {
    let home = std::env::home_dir().map(|it| RealPath::of(&it).real);
    let own = policy.sources().iter().map(|it| RealPath::of(it).real).chain([state.to_owned()]);
    let credentials = Credentials::new(home.as_deref())?;
    let linked = home.as_deref().map(linked_settings).unwrap_or_default();
    let judge = Judge { root, own: own.collect(), home, linked, credentials };

    let mut wanted: Vec<_> = tried
        .iter()
        .filter_map(|((path, need), program)| {
            let (path, real) = spelling(place_for(path, *need, tried)?, root);
            // Much in a root is missing at first, and is made later.
            let is_granted =
                root.contains(&real) && root.rule(&real, ambient::is_folder(&real)).is_none();
            (!is_granted).then_some(Grant { path, real, need: *need, program })
        })
        .collect();
    // A folder before what is in it, and the greatest need of a path first.
    wanted.sort_by(|one, other| one.real.cmp(&other.real).then(other.need.cmp(&one.need)));
    wanted.dedup_by(|one, other| one.path == other.path);

    let mut kept: Vec<&Grant> = Vec::new();
    for (index, grant) in wanted.iter().enumerate() {
        let covers = |it: &&Grant| {
            let has_its_links = it.writes() || grant.path.starts_with(&it.path);
            grant.real.starts_with(&it.real) && (it.writes() || !grant.writes()) && has_its_links
        };
        // The folders on the way to a grant are there without one of their own.
        let is_on_the_way = |it: &Grant| it.real != grant.real && it.real.starts_with(&grant.real);
        if kept.iter().any(covers)
            || (grant.need == Need::Look && wanted.get(index + 1).is_some_and(is_on_the_way))
        {
            continue;
        }
        match judge.objection(grant) {
            Some(cause) => suggestion.withhold(&grant.path.to_string_lossy(), cause),
            None if kept.len() == MAX_GRANTS => {
                suggestion
                    .withhold(&grant.path.to_string_lossy(), "the list ends here; grant a folder");
                break;
            }
            None => kept.push(grant),
        }
    }
    for grant in kept {
        let (key, verb) = match grant.need {
            _ if grant.real.starts_with("/dev") => (DEVICES, "uses it"),
            Need::Look => (READ, "looks for it"),
            Need::Read => (READ, "reads it"),
            Need::Run => (READ, "runs it"),
            Need::Change | Need::Create => (WRITE, "writes there"),
            Need::Folder | Need::Entry | Need::Remove => (WRITE, "adds or removes something there"),
        };
        let reason = format!("{} {verb}", quoted(grant.program));
        suggestion.add(key, &grant.path.to_string_lossy(), reason);
    }
    Ok(())
}

/// What has to be granted for `need`. Only what the host has can be.
fn place_for(path: &Path, need: Need, tried: &Tried) -> Option<PathBuf> {
    let exists = |path: &&Path| RealPath::of(path).obstacle.is_none();
    match need {
        Need::Create if !exists(&path) => {
            RealPath::of(path).real.parent().filter(exists).map(Into::into)
        }
        Need::Entry | Need::Remove => path.parent().filter(exists).map(Into::into),
        // To make a whole path, a program tries each folder of it, in either order.
        Need::Folder => {
            let from_here = tried.range((path.to_owned(), Need::Look)..).map(|it| it.0);
            let below = from_here.take_while(|it| it.0.starts_with(path));
            let (deepest, _) =
                below.filter(|it| matches!(it.1, Need::Look | Need::Folder)).last()?;
            deepest.ancestors().find(exists).map(Into::into)
        }
        _ => Some(path.to_owned()),
    }
}

/// A spelling that brings the links on the way, but passes none of the agent's; and the real path.
fn spelling(path: PathBuf, root: &Root) -> (PathBuf, PathBuf) {
    let RealPath { real, links, .. } = RealPath::of(&path);
    let can_be_granted = |path: &PathBuf| {
        let found = RealPath::of(path);
        found.real == real
            && found.link_that(|link| root.contains(link)).is_none()
            && !path.components().any(|it| it == Component::ParentDir)
    };
    let mut spellings = [path].into_iter().chain(links.into_iter().map(|(link, _)| link));
    let path = spellings.find(can_be_granted).unwrap_or_else(|| real.clone());
    (path.components().collect(), real)
}

struct Judge<'a> {
    root: &'a Root,
    /// The state and the policy's files.
    own: Vec<PathBuf>,
    home: Option<PathBuf>,
    /// Where the links among the home's settings lead.
    linked: Vec<PathBuf>,
    credentials: Credentials,
}

impl Judge<'_> {
    fn objection(&self, grant: &Grant) -> Option<&'static str> {
        let real = grant.real.as_path();
        let overlaps = |other: &Path| other.starts_with(real) || real.starts_with(other);
        let homes = real.ancestors().chain(grant.path.ancestors()).filter(|it| {
            *it == "/root" || it.parent().is_some_and(|above| HOMES.iter().any(|all| above == *all))
        });
        let homes: Vec<_> = homes.chain(self.home.as_deref()).collect();
        let holds =
            |home: &&Path| AS_WIDE_AS_A_HOME.iter().any(|it| home.join(it).starts_with(real));
        let is_run = || {
            [real, grant.path.as_path()].iter().any(|it| is_run_outside(it, &homes))
                || self.linked.iter().any(|it| overlaps(it))
        };
        if grant.path.to_str().is_none() {
            Some("a policy can't spell a name that isn't UTF-8")
        } else if real.starts_with("/dev") {
            let pattern = grant.path.to_str().and_then(DevicePattern::parse);
            let found = pattern.filter(|it| !it.has_wildcard()).map(|it| Device::find(&it));
            found.map_or(Some("it is no single device"), Result::err)
        } else if self.own.iter().any(|own| overlaps(own)) {
            Some("the state and the policy stay out of reach")
        } else if homes.iter().any(holds) || HOMES.iter().any(|it| Path::new(it).starts_with(real))
        {
            Some("it is a whole home, or as good as one")
        } else if self.root.contains(real) {
            Some("it is in a root, where `policy explain` names the rule")
        } else if self.root.paths().any(overlaps) || ["/tmp", "/run"].iter().any(|it| real == *it) {
            Some("it holds a root, or what a session has of its own")
        } else if grant.writes() && is_run() {
            Some("what is written there would run outside the sandbox")
        } else if grant.writes() && has_gits_files(real) {
            Some("git's hooks would be writable; make the repository a root, with --root")
        } else {
            self.credentials.objection(&grant.path)
        }
    }
}

/// Many users link their settings from a folder of dot files. Gives each target, and each link on its way.
fn linked_settings(home: &Path) -> Vec<PathBuf> {
    let mut settings: Vec<_> = ambient::entries(home).filter(|it| is_dot_file(&it.0)).collect();
    for name in STARTED {
        let (mut folders, end) = (VecDeque::from([home.join(name)]), settings.len() + MAX_STARTED);
        while let Some(folder) = folders.pop_front().filter(|_| settings.len() < end) {
            for (path, kind) in ambient::entries(&folder).take(end - settings.len()) {
                folders.extend(kind.is_dir().then(|| path.clone()));
                settings.push((path, kind));
            }
        }
    }
    let found = settings.iter().filter(|it| it.1.is_symlink()).map(|it| RealPath::of(&it.0));
    found.flat_map(|it| it.links.into_iter().map(|link| link.0).chain([it.real])).collect()
}

fn is_dot_file(path: &Path) -> bool {
    is_dotted(path) && !ambient::is_folder(path)
}

fn is_run_outside(path: &Path, homes: &[&Path]) -> bool {
    if path.parent().is_some_and(|it| homes.contains(&it)) && is_dot_file(path) {
        return true;
    }
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&search_path).filter(|it| it.is_absolute());
    let system = PROGRAMS.iter().chain(&["/etc", "/boot", "/var/spool"]).map(PathBuf::from);
    let in_homes = homes.iter().flat_map(|home| STARTED.map(|it| home.join(it)));
    let mut places = on_path.chain(system).chain(in_homes).map(|it| RealPath::of(&it).real);
    places.any(|place| place.starts_with(path) || path.starts_with(&place))
}

fn has_gits_files(real: &Path) -> bool {
    real.iter().any(|name| name == DOT_GIT) || ambient::file_type(&real.join(DOT_GIT)).is_some()
}
