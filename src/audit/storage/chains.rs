//! Finds the logs of a state directory. Each user who writes one has a chain of their own.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;

use super::reader::Lines;
use crate::audit::{Record, ambient};

const TENANTS: &str = "hosting/tenants";
/// Holds `NAME.TIME` for each tenant that was destroyed with `--keep-audit`.
const KEPT: &str = "hosting/kept-audit";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Operator,
    Gateway,
    Tenant(String),
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator => f.write_str("main"),
            Self::Gateway => f.write_str("gateway"),
            Self::Tenant(name) => write!(f, "tenant {}", name.escape_debug()),
        }
    }
}

pub(crate) struct Chain {
    pub(crate) owner: Owner,
    state: PathBuf,
    /// Its folder in [`KEPT`], if its tenant has been destroyed.
    kept_as: Option<String>,
}

/// Whether the tenant's provider keeps its log on this machine. `None` if there is no such tenant.
pub(crate) fn is_tenant_here(state: &Path, name: &str) -> Option<bool> {
    let tenants = ambient::open_dir(&state.join(TENANTS)).ok()?;
    folders(&tenants).ok()?.iter().find(|it| *it == name)?;
    Some(tenants.exists(Path::new(name).join("state")))
}

/// The tenants whose providers keep their logs on other machines.
pub(crate) fn tenants_elsewhere(state: &Path) -> io::Result<Vec<String>> {
    let mut names = folders_in(state, TENANTS)?;
    names.retain(|name| is_tenant_here(state, name) == Some(false));
    Ok(names)
}

fn folders_in(state: &Path, parent: &str) -> io::Result<Vec<String>> {
    match ambient::open_dir(&state.join(parent)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        parent => folders(&parent?),
    }
}

fn folders(parent: &Dir) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in parent.entries()? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            names.extend(entry.file_name().into_string());
        }
    }
    names.sort();
    Ok(names)
}

impl Chain {
    fn relative_path(&self) -> PathBuf {
        if let Some(folder) = &self.kept_as {
            return Path::new(KEPT).join(folder);
        }
        match &self.owner {
            Owner::Operator => "audit".into(),
            Owner::Gateway => "gateway/audit".into(),
            Owner::Tenant(name) => Path::new(TENANTS).join(name).join("state/audit"),
        }
    }

    /// Its owner, and whether that has been destroyed.
    pub(crate) fn name(&self) -> String {
        let destroyed = if self.kept_as.is_some() { " (destroyed)" } else { "" };
        format!("{}{destroyed}", self.owner)
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.state.join(self.relative_path())
    }

    /// Whether it is known to have no line at all.
    pub(crate) fn is_empty(&self) -> bool {
        self.open().and_then(|dir| Lines::open(&dir)).is_ok_and(|mut lines| lines.next().is_none())
    }

    /// Follows no link, since a tenant's provider owns the end of the path.
    pub(crate) fn open(&self) -> io::Result<Dir> {
        let state = ambient::open_dir(&self.state)?;
        self.relative_path().iter().try_fold(state, |dir, name| dir.open_dir_nofollow(name))
    }
}

/// The chains that exist in the state directory `state`.
pub(crate) fn chains(state: &Path) -> io::Result<Vec<Chain>> {
    let tenants = folders_in(state, TENANTS)?.into_iter().map(Owner::Tenant);
    let present = [Owner::Operator, Owner::Gateway].into_iter().chain(tenants).map(|it| (it, None));
    let kept = folders_in(state, KEPT)?.into_iter().filter_map(|folder| {
        Some((Owner::Tenant(folder.split_once('.')?.0.to_owned()), Some(folder)))
    });
    let chain = |(owner, kept_as)| Chain { owner, state: state.to_owned(), kept_as };
    let chains = present.chain(kept).map(chain);
    let is_absent =
        |chain: &Chain| chain.open().is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
    Ok(chains.filter(|chain| !is_absent(chain)).collect())
}

/// The records of several chains, by time. A line that is no record is passed over with a warning.
///
/// Of those before `since`, only each `start` is given. The others aren't even parsed.
pub(crate) fn merge(
    chains: &[Chain],
    since: Option<SystemTime>,
) -> io::Result<impl Iterator<Item = io::Result<Record>>> {
    let mut sources = Vec::new();
    for chain in chains {
        sources.push(records(chain, since)?.peekable());
    }
    Ok(std::iter::from_fn(move || {
        let time = |next: &io::Result<Record>| -> Option<SystemTime> { next.as_ref().ok()?.time() };
        let waiting = sources.iter_mut().filter_map(|source| Some((time(source.peek()?), source)));
        waiting.min_by_key(|(time, _)| *time)?.1.next()
    }))
}

fn records(
    chain: &Chain,
    since: Option<SystemTime>,
) -> io::Result<impl Iterator<Item = io::Result<Record>>> {
    let parse = move |line: super::reader::Line| {
        if since.is_some_and(|since| is_before(&line.bytes, since)) {
            return None;
        }
        let Some(mut record) = Record::parse(&line.bytes) else {
            let location = chain.path().join(line.location());
            tracing::warn!("{} is no record; run `playground audit verify`", location.display());
            return None;
        };
        if let Owner::Tenant(name) = &chain.owner {
            record.attribute_to(name);
        }
        Some(record)
    };
    Ok(Lines::open(&chain.open()?)?.filter_map(move |line| line.map(parse).transpose()))
}

/// A quote inside a field is escaped, so no field's text can pass for these keys.
fn is_before(line: &[u8], since: SystemTime) -> bool {
    const KEY: &[u8] = b"\"time\":\"";
    let time = || {
        let rest = &line[memchr::memmem::find(line, KEY)? + KEY.len()..];
        humantime::parse_rfc3339(str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()?).ok()
    };
    time().is_some_and(|time| time < since)
        && memchr::memmem::find(line, b"\"event\":\"start\"").is_none()
}
