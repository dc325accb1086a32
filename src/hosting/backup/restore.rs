//! Restores a back-up into an empty state: all of it, or nothing.
//!
//! It is unpacked into a folder that nobody else can enter, checked there, and only then moved up.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, Uid};

use super::archive::{Kind, Member, Reader, TOP};
use super::create::{Summary, note};
use super::error::BackupError;
use super::layout;
use crate::hosting::ambient;
use crate::hosting::backends::backend_of;
use crate::hosting::tenants::copying;
use crate::hosting::tenants::walk::{Cursor, LONGEST_PATH, open_below, open_folder, walk};
use crate::hosting::tenants::{GATEWAY_UID, HostingDir, HostingError, TenantDir, Tenants};
use crate::sandbox::hosting::{is_root, override_own_modes};
use crate::state::{State, remove_tree};

const STAGE: &str = ".restoring";

/// `None` is stdin. Call it before the second thread.
pub(crate) fn restore(state: Option<&Path>, file: Option<&Path>) -> Result<Summary, BackupError> {
    let name = file.unwrap_or("-".as_ref());
    let stdin = || io::stdin().as_fd().try_clone_to_owned().map(File::from);
    let input = file.map_or_else(stdin, ambient::open_archive);
    let input = input.map_err(|cause| BackupError::Read { path: name.into(), cause })?;
    let (archive, manifest) = Reader::new(input, name)?;
    if manifest.by_root != is_root() {
        return Err(BackupError::OtherOperator(if is_root() {
            "an ordinary user"
        } else {
            "root"
        }));
    }
    // For a hard link into a folder that its tenant has closed.
    let _ = override_own_modes();

    let path = State::open(state)?.path().to_owned();
    let (stage, failed) = (path.join(STAGE), at(&path));
    let state =
        ambient::open_dir(&path).and_then(|it| open_folder(&it, ".".as_ref())).map_err(&failed)?;
    // Another restore would take this one's stage for a leftover.
    fs::flock(&state, fs::FlockOperation::LockExclusive)
        .map_err(io::Error::from)
        .map_err(&failed)?;
    remove_tree(&stage).map_err(&failed)?;
    require_empty(&state, &path)?;

    let restore = || {
        fs::mkdirat(&state, STAGE, Mode::RWXU).map_err(io::Error::from).map_err(&failed)?;
        let top = open_folder(&state, STAGE.as_ref()).map_err(&failed)?;
        let (entries, left_out) = unpack(archive, &top)?;
        let summary = Summary { entries, left_out, ..check(&stage)? };
        require_empty(&state, &path)?;
        move_up(&top, &state, &path).map_err(&failed).map(|()| summary)
    };
    let restored = restore();
    let removed = remove_tree(&stage).map_err(&failed);
    restored.and_then(|summary| removed.map(|()| summary))
}

fn at(path: &Path) -> impl Fn(io::Error) -> BackupError + use<> {
    let path = shortened(path);
    move |cause| BackupError::Restore { path: path.clone(), cause }
}

fn shortened(path: &Path) -> PathBuf {
    let bytes = path.as_os_str().as_bytes();
    OsStr::from_bytes(&bytes[..bytes.len().min(300)]).into()
}

/// What a command such as `user list` leaves in a new state counts as nothing.
fn require_empty(state: &Dir, path: &Path) -> Result<(), BackupError> {
    let mut found = None;
    let walked = walk(state, Path::new(""), |path, entry| {
        let metadata = entry?.metadata;
        let is_nothing = metadata.is_dir()
            || layout::is_of_database(path)
            || (metadata.len() == 0 && path == Path::new("audit/lock"));
        if !is_nothing {
            found.get_or_insert_with(|| path.to_owned());
        }
        Ok(found.is_none() && path != Path::new(STAGE))
    });
    walked.map_err(at(path))?;
    if found.is_none() && state.exists(layout::DATABASE) {
        let tenants =
            HostingDir::open(path, None)?.store()?.tenants().map_err(HostingError::from)?;
        found = tenants.first().map(|_| layout::DATABASE.into());
    }
    found.map_or(Ok(()), |found| Err(BackupError::NotEmpty(path.join(found))))
}

/// Gives the number of entries, and those that were left out.
fn unpack(mut archive: Reader, top: &Dir) -> Result<(u64, Vec<String>), BackupError> {
    let mut left_out = Vec::new();
    let mut cursor = Cursor::new(top, TOP.as_ref()).map_err(at(TOP.as_ref()))?;
    // A folder gets its mode and time once it is full.
    let (mut open_folders, mut entries) = (Vec::<Member>::new(), 0);
    loop {
        let member = archive.next()?;
        let place = member.as_ref().map(place_of).transpose()?;
        while place.is_none_or(|(parent, _)| parent != cursor.path().as_os_str())
            && let Some(folder) = open_folders.pop()
        {
            let failed = at(cursor.path());
            let left = cursor.leave().ok_or(io::ErrorKind::NotFound.into());
            left.and_then(|left| set_metadata(&left, &folder)).map_err(failed)?;
        }
        let Some((member, (parent, name))) = member.as_ref().zip(place) else {
            return Ok((entries, left_out));
        };
        if parent != cursor.path().as_os_str() {
            return Err(refuse(member, "is not in the folder before it"));
        }
        match create(&mut archive, &cursor, top, member, name) {
            // One tenant's links must not cost all the others their restore.
            Err(error)
                if error.kind() == io::ErrorKind::TooManyLinks
                    && matches!(member.kind, Kind::HardLink(_)) =>
            {
                note(&mut left_out, &member.path, "its file has more names than fit here");
                continue;
            }
            created => created.map_err(at(&member.path))?,
        }
        if let Kind::Folder = member.kind {
            cursor.enter(name).map_err(at(&member.path))?;
            let Member { mode, owner, modified, .. } = *member;
            open_folders.push(Member { mode, owner, modified, ..Member::default() });
            copying::set_attributes(cursor.here().map_err(at(&member.path))?, &member.attributes);
        }
        entries += 1;
    }
}

/// The path of its folder and its own name, once it is known to be allowed there.
fn place_of(member: &Member) -> Result<(&OsStr, &OsStr), BackupError> {
    let bytes = member.path.as_os_str().as_bytes();
    let (parent, name) = bytes.split_at(memchr::memrchr(b'/', bytes).unwrap_or(0));
    let name = name.strip_prefix(b"/").unwrap_or_default();
    if matches!(name, b"" | b"." | b"..") || bytes.len() > LONGEST_PATH + TOP.len() + 1 {
        return Err(refuse(member, "is no plain path in the state"));
    }
    let untrusted = |path: &Path| layout::untrusted_folder(path.strip_prefix(TOP).ok()?);
    match &member.kind {
        Kind::Folder | Kind::File(..) => {}
        _ if untrusted(&member.path).is_none() => {
            return Err(refuse(member, "must be a file or a folder"));
        }
        Kind::HardLink(target)
            if untrusted(target) != untrusted(&member.path)
                || target.iter().any(|it| it == "..") =>
        {
            return Err(refuse(member, "is a link to another's file"));
        }
        _ => {}
    }
    Ok((OsStr::from_bytes(parent), OsStr::from_bytes(name)))
}

fn refuse(member: &Member, fault: &'static str) -> BackupError {
    BackupError::Refused { path: shortened(&member.path), fault }
}

/// Each call here fails if the name is taken, so nothing is written through an earlier link.
fn create(
    archive: &mut Reader,
    cursor: &Cursor,
    top: &Dir,
    member: &Member,
    name: &OsStr,
) -> io::Result<()> {
    let parent = cursor.here()?;
    match &member.kind {
        Kind::Folder => return Ok(fs::mkdirat(parent, name, Mode::RWXU)?),
        Kind::File(length, extents) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = File::from(fs::openat(parent, name, flags, Mode::RUSR | Mode::WUSR)?);
            archive.fill(&file, *length, extents)?;
            copying::set_attributes(&file, &member.attributes);
            return set_metadata(&file, member);
        }
        Kind::HardLink(target) => {
            let (folder, first) =
                target.parent().zip(target.file_name()).ok_or(io::ErrorKind::InvalidData)?;
            let folder = open_below(top, folder.iter().skip(1))?;
            return Ok(fs::linkat(&folder, first, parent, name, AtFlags::empty())?);
        }
        Kind::Symlink(target) => fs::symlinkat(target, parent, name)?,
        Kind::Fifo | Kind::Whiteout => {
            copying::make_node(parent, name, matches!(member.kind, Kind::Fifo))?;
            fs::chmodat(parent, name, mode(member.mode & 0o777), AtFlags::empty())?;
        }
    }
    let (user, group) = owner(member);
    fs::chownat(parent, name, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(fs::utimensat(parent, name, &times(member), AtFlags::SYMLINK_NOFOLLOW)?)
}

fn set_metadata(file: impl AsFd, member: &Member) -> io::Result<()> {
    let (user, group) = owner(member);
    // On a folder, the setgid bit runs nothing.
    let allowed = if let Kind::Folder = member.kind { 0o3777 } else { 0o777 };
    fs::fchown(&file, user, group)?;
    fs::fchmod(&file, mode(member.mode & allowed))?;
    Ok(fs::futimens(&file, &times(member))?)
}

fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits as fs::RawMode)
}

/// An ordinary user's files are all its own.
fn owner(Member { owner: (uid, gid), .. }: &Member) -> (Option<Uid>, Option<Gid>) {
    is_root().then(|| (Uid::from_raw(*uid), Gid::from_raw(*gid))).unzip()
}

fn times(Member { modified: (seconds, nanoseconds), .. }: &Member) -> Timestamps {
    let time = Timespec { tv_sec: *seconds, tv_nsec: (*nanoseconds).into() };
    Timestamps { last_access: time, last_modification: time }
}

/// Opens the unpacked state as any command would, which also migrates it.
fn check(stage: &Path) -> Result<Summary, BackupError> {
    let tenants = Tenants::open(HostingDir::open(stage, None)?, backend_of)?;
    let summary = Summary::of(&tenants)?;
    for name in &summary.tenants {
        let uid = TenantDir::new(&tenants.hosting, name).record()?.and_then(|record| record.uid);
        if uid.is_some_and(|uid| uid <= GATEWAY_UID || uid > i32::MAX as u32) {
            return Err(BackupError::ForeignUid(name.clone()));
        }
    }
    Ok(summary)
}

/// `hosting` goes last: until it is there, no tenant exists.
fn move_up(top: &Dir, state: &Dir, path: &Path) -> io::Result<()> {
    copying::sync_filesystem(top)?;
    let mut names = top.entries()?.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| name != STAGE);
    names.sort_by_key(|name| name == "hosting");
    for name in names {
        remove_tree(&path.join(&name))?;
        top.rename(&name, state, &name)?;
    }
    Ok(fs::fsync(state)?)
}
