//! The calls of `filesystem.Filesystem` that describe, make, move and remove names.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use rustix::process::{getegid, geteuid};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::call::Call;
use super::error::{ApiError, Code};
use crate::sandbox::posix::session_files::SessionPath;

/// The one user of a sandbox, as the SDKs know it.
pub(super) const USER: &str = "user";
/// Of the extended attributes that hold a file's `metadata`.
pub(super) const METADATA_PREFIX: &str = "user.e2b.";
const MAX_ENTRIES: usize = 100_000;
/// The end of the year 9999, after which a time has no spelling.
const LATEST: i64 = 253_402_300_799;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PathRequest {
    path: String,
    depth: u32,
}

#[derive(Deserialize)]
pub(super) struct MoveRequest {
    source: String,
    destination: String,
}

pub(super) fn stat(call: &Call, request: &PathRequest) -> Result<Value, ApiError> {
    with_entry(&call.path(&request.path))
}

pub(super) fn make_folder(call: &Call, request: &PathRequest) -> Result<Value, ApiError> {
    let path = call.path(&request.path);
    if path.metadata().is_ok_and(|it| it.is_dir()) {
        let message = format!("the folder {} already exists", path.0.display());
        return Err(ApiError::new(Code::AlreadyExists, message));
    }
    call.require_room()?;
    path.make_folders().map_err(ApiError::at("make the folder", &path))?;
    with_entry(&path)
}

pub(super) fn rename(call: &Call, request: &MoveRequest) -> Result<Value, ApiError> {
    let (source, destination) = (call.path(&request.source), call.path(&request.destination));
    source.own_metadata().map_err(ApiError::at("move", &source))?;
    destination.make_parents().map_err(ApiError::at("make the folder of", &destination))?;
    source.rename(&destination).map_err(ApiError::at("move", &source))?;
    with_entry(&destination)
}

/// With all that is in it. A path that isn't there is no error.
pub(super) fn remove(call: &Call, request: &PathRequest) -> Result<(), ApiError> {
    if request.path.is_empty() {
        return Err(ApiError::invalid("the path is empty; name what to remove"));
    }
    let path = call.path(&request.path);
    match path.remove() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(ApiError::at("remove", &path)),
    }
}

/// In the order of the paths. No symlink beneath the folder is followed.
pub(super) fn list(call: &Call, request: &PathRequest) -> Result<Vec<SessionPath>, ApiError> {
    let top = call.path(&request.path);
    top.entries().map_err(ApiError::at("list", &top))?;
    let (mut found, mut pending) = (Vec::new(), vec![(top, 1)]);
    while let Some((folder, depth)) = pending.pop() {
        for entry in folder.entries().into_iter().flatten().flatten() {
            let path = SessionPath(entry.path());
            if depth < request.depth && entry.file_type().is_ok_and(|it| it.is_dir()) {
                pending.push((path.clone(), depth + 1));
            }
            found.push(path);
            if found.len() > MAX_ENTRIES {
                let message = format!("there are more than {MAX_ENTRIES} entries; list fewer");
                return Err(ApiError::invalid(message));
            }
        }
    }
    found.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(found)
}

fn with_entry(path: &SessionPath) -> Result<Value, ApiError> {
    let as_missing = |cause: io::Error| match cause.kind() {
        io::ErrorKind::NotADirectory => io::ErrorKind::NotFound.into(),
        _ => cause,
    };
    let entry = describe(path).map_err(as_missing).map_err(ApiError::at("look at", path))?;
    Ok(json!({ "entry": entry }))
}

/// A symlink has the type and the mode of what it leads to.
pub(super) fn describe(path: &SessionPath) -> io::Result<Value> {
    let own = path.own_metadata()?;
    let target = if own.is_symlink() { path.metadata().ok() } else { Some(own.clone()) };
    let kind = match &target {
        Some(target) if target.is_dir() => "FILE_TYPE_DIRECTORY",
        Some(_) => "FILE_TYPE_FILE",
        None => "FILE_TYPE_SYMLINK",
    };
    let leads_to = own.is_symlink().then(|| path.target().ok()).flatten();
    let name = |id: u32, ours: u32| match id {
        _ if id == ours => USER.to_owned(),
        0 => "root".to_owned(),
        _ => id.to_string(),
    };
    let seconds = own.mtime().clamp(0, LATEST).cast_unsigned();
    let modified = UNIX_EPOCH + Duration::new(seconds, own.mtime_nsec() as u32);
    let metadata = path.attributes(METADATA_PREFIX).into_iter();
    Ok(json!({
        "name": file_name(path),
        "type": kind,
        "path": path.0.to_string_lossy(),
        "size": own.len().to_string(),
        "mode": target.as_ref().unwrap_or(&own).mode() & 0o777,
        "permissions": permissions(&own),
        "owner": name(own.uid(), geteuid().as_raw()),
        "group": name(own.gid(), getegid().as_raw()),
        "modifiedTime": humantime::format_rfc3339_nanos(modified).to_string(),
        "isSymlink": own.is_symlink(),
        "symlinkTarget": leads_to.as_ref().map(|it| it.to_string_lossy()),
        "metadata": metadata.map(|(key, value)| (key, value.into())).collect::<Map<_, _>>(),
    }))
}

pub(super) fn file_name(path: &SessionPath) -> String {
    path.0.file_name().unwrap_or(path.0.as_os_str()).to_string_lossy().into_owned()
}

fn permissions(of: &Metadata) -> String {
    let kind = match of.file_type() {
        kind if kind.is_dir() => 'd',
        kind if kind.is_symlink() => 'L',
        _ => '-',
    };
    let letter =
        |(at, letter): (usize, char)| if of.mode() & (0o400_u32 >> at) == 0 { '-' } else { letter };
    [kind].into_iter().chain("rwxrwxrwx".char_indices().map(letter)).collect()
}
