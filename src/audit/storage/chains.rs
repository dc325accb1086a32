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
}

impl Chain {
    fn relative_path(&self) -> PathBuf {
        match &self.owner {
            Owner::Operator => "audit".into(),
            Owner::Gateway => "gateway/audit".into(),
            Owner::Tenant(name) => Path::new(TENANTS).join(name).join("state/audit"),
        }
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
    let mut owners = vec![Owner::Operator, Owner::Gateway];
    match ambient::open_dir(&state.join(TENANTS)).and_then(|dir| dir.entries()) {
        Ok(tenants) => {
            for entry in tenants {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    owners.extend(entry.file_name().into_string().map(Owner::Tenant));
                }
            }
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    owners.sort();
    let chains = owners.into_iter().map(|owner| Chain { owner, state: state.to_owned() });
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
