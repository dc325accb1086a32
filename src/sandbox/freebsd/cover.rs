//! Puts the mounts on a path that a rule names: pins on its parents, and then a read-only copy.
//!
//! nullfs shows nothing that is mounted below its source, so parents must come first.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, StatVfsMountFlags, fstat, fstatvfs, open, openat};
use rustix::io::Errno;
use rustix::process::{WaitOptions, chroot, fchdir, waitpid};

use super::plan::layout::Source;
use super::resources::SharedMounts;
use super::sys::mount::mount;
use crate::policy::{Rule, RuleKind};
use crate::sandbox::posix::{close_inherited, fork};
use crate::sandbox::{Access, Plan, SandboxError, Step};

const AS_IT_IS: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);
const NOT_WHILE_OPEN: &str = "its folder is new, and FreeBSD can pin that only while no session \
    is open. End each with destroy_session; the next command then runs";

/// Does nothing where the mounts are still in place.
pub(crate) fn apply(
    plan: &Plan,
    shared: &SharedMounts,
    path: &Path,
    rule: &Rule,
) -> Result<(), SandboxError> {
    let Some(tree) = plan.trees().find(|it| path.starts_with(it.path())) else {
        return Ok(());
    };
    let covered = pin_parents(plan, shared, tree.path(), path)
        .and_then(|parent| cover(&parent, path.file_name().unwrap_or_default(), rule.kind));
    match covered {
        // It has been removed or renamed since the scan, and the next one will know.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        covered => covered.step(format_args!("hold {} on {:?} in the shell", rule, path)),
    }
}

pub(crate) fn with_symlink(_: &SharedMounts, _: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// `unmount` takes a path, in which a session could swap a folder for a link. So the mount stays.
pub(crate) fn remove(_: &SharedMounts, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A mount follows its file, but a rule follows the name: a renamed parent would shed it.
/// Gives the last parent, in the view.
#[expect(clippy::disallowed_methods, reason = "nmount(2) takes paths")]
fn pin_parents(
    plan: &Plan,
    shared: &SharedMounts,
    tree: &Path,
    ruled: &Path,
) -> io::Result<OwnedFd> {
    let flags = AS_IT_IS | OFlags::DIRECTORY;
    let (mut folder, mut path) =
        (open(shared.view.at(tree), flags, Mode::empty())?, tree.to_owned());
    for name in ruled.strip_prefix(tree).ok().and_then(Path::parent).into_iter().flatten() {
        path.push(name);
        let mut next = openat(&folder, name, flags, Mode::empty())?;
        let is_pinned = fstat(&next)?.st_dev != fstat(&folder)?.st_dev || is_read_only(&next)?;
        if !is_pinned && plan.needs_pin(&path) {
            // A descriptor from before the pin still leads beneath it. Through that, a folder could
            // be moved out of the pin, and `..` would then give the root without its mounts.
            if shared.has_sessions {
                return Err(io::Error::other(NOT_WHILE_OPEN));
            }
            mount_on_itself(&next, Path::new("."), Access::Write)?;
            next = openat(&folder, name, flags, Mode::empty())?;
        }
        folder = next;
    }
    Ok(folder)
}

fn cover(parent: &OwnedFd, name: &OsStr, kind: RuleKind) -> io::Result<()> {
    let unfit = || io::Error::other("FreeBSD can mount only on a folder, or a file with one name");
    let reach = || match openat(parent, name, AS_IT_IS, Mode::empty()) {
        // A symlink, and a socket.
        Err(Errno::MLINK | Errno::OPNOTSUPP) => Err(unfit()),
        opened => Ok(opened?),
    };
    let target = reach()?;
    let found = fstat(&target)?;
    match kind {
        RuleKind::Hide => return Err(io::Error::other("FreeBSD can't keep it masked")),
        // The kernel's own flag holds the rule, and lets `>>` work. Only root can clear it.
        RuleKind::AppendOnly if u64::from(found.st_flags) & libc::SF_APPEND != 0 => return Ok(()),
        RuleKind::Protect | RuleKind::AppendOnly if is_read_only(&target)? => return Ok(()),
        RuleKind::Protect | RuleKind::AppendOnly => {}
    }
    match FileType::from_raw_mode(found.st_mode) {
        FileType::Directory => mount_on_itself(&target, Path::new("."), Access::Read)?,
        FileType::RegularFile if found.st_nlink == 1 => {
            mount_on_itself(parent, Path::new(name), Access::Read)?;
        }
        _ => return Err(unfit()),
    }
    match is_read_only(&reach()?)? {
        true => Ok(()),
        false => Err(io::Error::other("it was replaced meanwhile")),
    }
}

/// `nmount` takes paths and follows links, and a session may swap `name` for one at any moment.
/// So the call is made by a process whose root is `folder`, where no link leads out.
fn mount_on_itself(folder: &OwnedFd, name: &Path, access: Access) -> io::Result<()> {
    let attempt = || -> io::Result<()> {
        fchdir(folder)?;
        close_inherited(&[])?;
        chroot(".")?;
        mount(&Source::Host(name.into(), access).parameters(name))
    };
    let error_number = |error: io::Error| error.raw_os_error().unwrap_or(libc::EINVAL) as u8;
    let child = fork(&[folder.as_fd()], || attempt().map_or_else(error_number, |()| 0))?;
    match waitpid(Some(child), WaitOptions::empty())?.and_then(|(_, it)| it.exit_status()) {
        Some(0) => Ok(()),
        number => Err(io::Error::from_raw_os_error(number.unwrap_or(libc::EINTR))),
    }
}

fn is_read_only(fd: &OwnedFd) -> io::Result<bool> {
    Ok(fstatvfs(fd)?.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// No other contents can be shown here, so the file's whole folder is made read-only instead.
pub(crate) fn with_contents(
    plan: &Plan,
    mounts: &SharedMounts,
    path: &Path,
    _: &[u8],
) -> io::Result<()> {
    let rule = Rule { kind: RuleKind::Protect, pattern: "(the record of a worktree)".into() };
    apply(plan, mounts, path.parent().unwrap_or(path), &rule).map_err(io::Error::other)
}
