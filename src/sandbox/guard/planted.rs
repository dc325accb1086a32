//! Takes out protected files that a session may have made, and loses none of their bytes.
//!
//! First the file gets a name that no tool reads. A rename is atomic, and whoever is still writing
//! writes on. Once nobody is, its bytes go into a request, and only then is the file removed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cap_std::fs::MetadataExt;
use rustix::fs::{Mode, OFlags, openat};

use super::covered::Covered;
use super::findings::Findings;
use super::scan::{MAX_MATCHES, RuleMatch, has_gone, open_parent_unlocking};
use super::unlocked::{TO_RENAME, Unlocked, is_ours};
use crate::approval::{Change, Content, Request, Status};
use crate::audit::redact;
use crate::root::{BypassPolicy, Folder};
use crate::sandbox::lease::{self, Lease};
use crate::sandbox::protocol::Moment;
use crate::sandbox::system::{SharedMounts, cover};
use crate::sandbox::{Plan, SandboxError, Step};

/// Time for the rest of one save: the `chmod` after a write, or the rename of a temporary file.
const DELAY: Duration = Duration::from_millis(50);
/// Between two tries at a file that is still being written.
const RETRY: Duration = Duration::from_millis(250);
/// A folder with more files than this is moved aside whole, and stays in one piece.
const MAX_IN_A_FOLDER: usize = 64;
/// The queue takes no more than this.
const MAX_MOVED: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Disposal {
    Request,
    /// It only gets another name, as a git redirect does.
    MoveAside,
}

#[derive(Default)]
pub(super) struct Planted {
    /// Still under their protected names.
    in_place: BTreeMap<PathBuf, PlantedFile>,
    /// By their new paths, until each is a request.
    moved: BTreeMap<PathBuf, PlantedFile>,
    /// Folders that files were taken from. They go once nothing runs, if they are empty.
    emptied: BTreeSet<PathBuf>,
    /// New names that a pattern such as `folder/*` matches too, and that must not be taken out again.
    ruled_asides: BTreeSet<PathBuf>,
}

struct PlantedFile {
    found: RuleMatch,
    disposal: Disposal,
    command: String,
    /// When to try the next step. Absent if it has failed, and only the provider's checks retry it.
    due: Option<Instant>,
    /// A note has said that it is still being written.
    is_announced: bool,
}

impl Planted {
    pub(super) fn holds(&self, path: &Path) -> bool {
        self.in_place.contains_key(path) || self.ruled_asides.contains(path)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.in_place.is_empty() && self.moved.is_empty() && self.emptied.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.in_place.values().chain(self.moved.values()).filter_map(|it| it.due).min()
    }

    /// `found` is anything but a folder.
    pub(super) fn add(
        &mut self,
        plan: &Plan,
        findings: &mut Findings,
        found: &RuleMatch,
        disposal: Disposal,
        command: &str,
    ) {
        let (due, command) = (Some(Instant::now() + DELAY), command.to_owned());
        let file =
            PlantedFile { found: found.clone(), disposal, command, due, is_announced: false };
        if self.in_place.len() < MAX_MATCHES {
            self.in_place.insert(found.path.clone(), file);
        } else {
            // In a flood there is no room to wait. If this fails, the next full scan finds it again.
            let _ = self.move_aside(plan, findings, file);
        }
    }

    /// Frees the protected names whose time has come, which at a command's end is all of them.
    pub(super) fn take_out_due(
        &mut self,
        plan: &Plan,
        mounts: &SharedMounts,
        covered: &mut Covered,
        findings: &mut Findings,
        moment: Option<Moment>,
    ) -> Result<(), SandboxError> {
        let (mut outcome, now) = (Ok(()), Instant::now());
        let due = self.in_place.iter().filter(|(_, it)| it.is_due(now, moment));
        for path in due.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            // It is absent if its whole folder has been moved.
            let Some(file) = self.in_place.remove(&path) else { continue };
            if file.disposal == Disposal::Request && is_allowed(plan, &path) {
                // A mount stops no descriptor or hard link that a session got before it. So the
                // file is compared once more under the mount, where no new one can be had.
                let held = cover::apply(plan, mounts, &path, &file.found.rule);
                if held.is_ok() && is_allowed(plan, &path) {
                    covered.add(&file.found);
                    continue;
                }
                outcome = outcome.and(cover::remove(mounts, &path).step("take a mount off"));
            }
            let what = match file.disposal {
                Disposal::Request => "is protected",
                Disposal::MoveAside => "redirects git outside the sandbox",
            };
            let moved = self.move_aside(plan, findings, file);
            outcome = outcome.and(moved.step(format_args!("move aside {path:?}, which {what}")));
        }
        outcome
    }

    fn move_aside(
        &mut self,
        plan: &Plan,
        findings: &mut Findings,
        mut file: PlantedFile,
    ) -> io::Result<()> {
        let RuleMatch { path, rule, watched_folder, .. } = &file.found;
        if let Some(top) = watched_folder {
            let inside = self.in_place.range(top.clone()..).take_while(|it| it.0.starts_with(top));
            if inside.take(MAX_IN_A_FOLDER).count() == MAX_IN_A_FOLDER
                && let Ok(Some(aside)) = rename_aside(plan, top, top)
            {
                self.in_place.retain(|path, _| !path.starts_with(top));
                let cause = format_args!("it has over {MAX_IN_A_FOLDER} files");
                report_kept(
                    plan,
                    findings,
                    &RuleMatch { path: top.clone(), ..file.found.clone() },
                    &aside,
                    cause,
                );
                return Ok(());
            }
        }
        // Out of the protected folder, as a tool may read every file in that.
        let aside = match rename_aside(plan, path, watched_folder.as_ref().unwrap_or(path)) {
            Ok(Some(aside)) => aside,
            Ok(None) => return Ok(()),
            Err(error) => {
                if self.in_place.len() < MAX_MATCHES {
                    file.due = None;
                    self.in_place.insert(file.found.path.clone(), file);
                }
                return Err(error);
            }
        };
        if plan.root.rule(&aside, true).is_some() && self.ruled_asides.len() < MAX_MATCHES {
            self.ruled_asides.insert(aside.clone());
        }
        if let Some(top) = watched_folder.as_ref().filter(|_| self.emptied.len() < MAX_MATCHES) {
            let folders = path.ancestors().skip(1).take_while(|it| it.starts_with(top));
            self.emptied.extend(folders.map(Path::to_owned));
        }
        if file.disposal == Disposal::MoveAside {
            let name = aside.file_name().unwrap_or_default().display();
            let text = format_args!(
                "would redirect git outside the sandbox, and was moved aside as {name} ({rule})."
            );
            findings.add(plan, path, rule, Some("redirect_moved_aside"), text);
        } else if self.moved.len() >= MAX_MOVED {
            report_kept(plan, findings, &file.found, &aside, "too many came at once");
        } else {
            file.due = Some(Instant::now());
            self.moved.insert(aside, file);
        }
        Ok(())
    }

    /// Each takes an fsync. Unless the provider waits, one is made, so that no mask is held up.
    pub(super) fn make_requests(
        &mut self,
        plan: &Plan,
        findings: &mut Findings,
        moment: Option<Moment>,
    ) {
        let (now, is_last_chance) = (Instant::now(), moment == Some(Moment::BeforeIdle));
        let due = self.moved.iter().filter(|(_, it)| it.is_due(now, moment)).map(|it| it.0.clone());
        for aside in due.take(moment.map_or(1, |_| MAX_MOVED)).collect::<Vec<_>>() {
            let Some(mut file) = self.moved.remove(&aside) else { continue };
            let RuleMatch { path, rule, .. } = &file.found;
            match ask(plan, &aside, &file, is_last_chance) {
                Ok(Some(request)) => findings.request(plan, path, rule, request),
                Ok(None) if is_last_chance => {
                    report_kept(plan, findings, &file.found, &aside, "it is still open for writing")
                }
                Ok(None) => {
                    if !std::mem::replace(&mut file.is_announced, true) {
                        let text = format_args!(
                            "is protected ({rule}), so it was moved aside as {}. It becomes a \
                             request for the user once nothing writes to it.",
                            plan.root.shorten(&aside).display()
                        );
                        findings.add(plan, path, rule, None, text);
                    }
                    file.due = Some(now + RETRY);
                    self.moved.insert(aside, file);
                }
                Err(cause) => report_kept(plan, findings, &file.found, &aside, cause),
            }
        }
        if is_last_chance {
            for folder in std::mem::take(&mut self.emptied).iter().rev() {
                let opened = open_parent_unlocking(plan, folder, &mut Unlocked::default());
                let _ = opened.and_then(|(parent, name)| parent.dir().remove_dir(name));
            }
        }
    }
}

impl PlantedFile {
    fn is_due(&self, now: Instant, moment: Option<Moment>) -> bool {
        let has_waited = self.due.map_or(moment.is_some(), |due| due <= now);
        has_waited || matches!(moment, Some(Moment::AfterCommand | Moment::BeforeIdle))
    }
}

fn report_kept(
    plan: &Plan,
    findings: &mut Findings,
    found: &RuleMatch,
    aside: &Path,
    cause: impl Display,
) {
    let text = format_args!(
        "is protected ({}), so it was moved aside as {}. It is no request: {cause}. The user can \
         rename it back while no command runs.",
        found.rule,
        plan.root.shorten(aside).display()
    );
    findings.add(plan, &found.path, &found.rule, Some("protected_path_moved_aside"), text);
}

/// Whether `playground allow` has just written this file, and nothing can write to it unseen.
fn is_allowed(plan: &Plan, path: &Path) -> bool {
    let check = || {
        let (parent, name) = open_parent_unlocking(plan, path, &mut Unlocked::default())?;
        let (file, lease) = take_lease(&parent, name)?;
        let after = Content::read(&parent, name)?.ok_or(ErrorKind::NotFound)?;
        let is_alone = lease != Lease::OpenForWriting && parent.metadata(name)?.nlink() == 1;
        let change = Change { path: path.to_owned(), before: None, after };
        io::Result::Ok(is_alone && plan.requests.is_allowed(&change)? && !is_broken(&file, lease))
    };
    check().unwrap_or(false)
}

/// Turns the file at `aside` into a request. `None` if it may still be written to.
fn ask(
    plan: &Plan,
    aside: &Path,
    planted: &PlantedFile,
    is_idle: bool,
) -> io::Result<Option<Request>> {
    let mut unlocked = Unlocked::default();
    let (parent, name) = open_parent_unlocking(plan, aside, &mut unlocked)?;
    let (file, lease) = take_lease(&parent, name)?;
    if lease == Lease::OpenForWriting || (lease == Lease::Unavailable && !is_idle) {
        return Ok(None);
    }
    let after = Content::read(&parent, name)?.ok_or(ErrorKind::NotFound)?;
    let change = Change { path: planted.found.path.clone(), before: None, after };
    let request =
        plan.requests.ask(&change, &redact(&planted.command)).map_err(io::Error::other)?;
    if request.status == Status::Allowed {
        return Err(io::Error::other("it was allowed, but was then linked or opened for writing"));
    }
    if is_broken(&file, lease) {
        return Ok(None);
    }
    unlocked.add(plan, &parent, TO_RENAME);
    parent.dir().remove_file(name)?;
    Ok(Some(request))
}

/// A symlink has no writers, and so needs none.
fn take_lease(parent: &Folder, name: &OsStr) -> io::Result<(Option<OwnedFd>, Lease)> {
    if parent.metadata(name)?.is_symlink() {
        return Ok((None, Lease::Taken));
    }
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = openat(parent.dir(), name, OFlags::RDONLY | flags, Mode::empty())?;
    let lease = lease::take(&file);
    Ok((Some(file), lease))
}

fn is_broken(file: &Option<OwnedFd>, lease: Lease) -> bool {
    lease == Lease::Taken && file.as_ref().is_some_and(lease::is_broken)
}

/// Moves `path` into the folder that holds `beside`, and gives its new path. The name is random, so
/// that nothing can be put in its way beforehand.
///
/// `None` if it has gone, or is where no session could have put it.
fn rename_aside(plan: &Plan, path: &Path, beside: &Path) -> io::Result<Option<PathBuf>> {
    const LONGEST_NAME: usize = 255;
    let mut unlocked = Unlocked::default();
    let (parent, name) = match open_parent_unlocking(plan, path, &mut unlocked) {
        Err(_) if has_gone(plan, path) => return Ok(None),
        opened => opened?,
    };
    let target = open_parent_unlocking(plan, beside, &mut unlocked)?.0;
    let suffix = format!("moved-aside-{:08x}", getrandom::u32().map_err(io::Error::other)?);
    // A pattern such as `.env*` would match the longer name too.
    let aside = Some(format!("{}.{suffix}", name.display()))
        .filter(|it| {
            it.len() <= LONGEST_NAME && plan.root.rule(&target.path().join(it), true).is_none()
        })
        .unwrap_or(suffix);
    unlocked.add(plan, &parent, TO_RENAME);
    unlocked.add(plan, &target, TO_RENAME);
    #[cfg(target_os = "freebsd")]
    crate::sandbox::system::flags::unlock(parent.dir(), name);
    match parent.dir().rename(name, target.dir(), &aside) {
        Ok(()) => Ok(Some(target.path().join(aside))),
        Err(error) => match error.kind() {
            // A busy one has our own mount on it, from before its folder was renamed.
            ErrorKind::NotFound | ErrorKind::ReadOnlyFilesystem | ErrorKind::ResourceBusy => {
                Ok(None)
            }
            _ if error.raw_os_error() == Some(libc::EACCES) && !is_ours(&parent) => Ok(None),
            _ => Err(error),
        },
    }
}
