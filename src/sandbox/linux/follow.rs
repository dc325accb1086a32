//! Keeps the view in step with the host, on which editors save by rename and tools update themselves.
//!
//! A new session gets the host as it is. A running one has its mounts replaced, as far as its
//! Landlock rules, which can't be widened, allow. The agent is told of the rest.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::readlinkat;
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Pid, WaitOptions, fchdir, waitpid};
use rustix::thread::move_into_link_name_space;

use super::grant_mounts::{Entry, GrantMounts};
use super::host_watcher::HostWatcher;
use super::shared_mounts::SharedMounts;
use super::{mounts, view};
use crate::sandbox::protocol::Probe;
use crate::sandbox::{Access, FileId, HostView, Layer, Plan, SandboxError, ambient, channel, fork};

/// How long a session that is still being built may hold up the others.
const BUILD_TIMEOUT: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const MAX_NOTES: usize = 8;
const ADVICE: &str = "A new session has it as it is now: use `destroy_session` or `open_session`, \
                      or start `playground run` again.";
/// `playground run` gets a watcher only once its command has lasted so long: closing one takes 10 ms.
const SHORT_COMMAND: Duration = Duration::from_millis(100);
/// During a command, from a change to following it. An editor's save is over by then.
const SETTLING: Duration = Duration::from_millis(20);
/// During a command, how often the view is worked out again if no watcher can be relied on.
const BLIND_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Follower {
    pub(super) grants: GrantMounts,
    /// Without one, the view is worked out again for each command.
    watcher: Option<HostWatcher>,
    is_watcher_deferred: bool,
    /// When to follow during a command, and whether that is for a change that the watcher has seen.
    due: Option<(Instant, bool)>,
    sessions: HashMap<Pid, SessionView>,
    notes: BTreeSet<String>,
}

struct SessionView {
    /// The session sends its mount namespace here. /proc won't give it, as init is not dumpable.
    channel: Option<OwnedFd>,
    namespace: Option<OwnedFd>,
    /// Its mount points and Landlock rules were made for this one.
    first: Rc<HostView>,
    last: Rc<HostView>,
    /// What has been mounted since, by path.
    mounted: BTreeMap<PathBuf, FileId>,
}

impl Follower {
    pub(super) fn new(plan: &Plan, shared: Option<&SharedMounts>) -> Result<Self, SandboxError> {
        let is_watcher_deferred = !plan.command.is_empty();
        let watcher = (!is_watcher_deferred).then(HostWatcher::new).and_then(Result::ok);
        let (grants, due, sessions, notes) = Default::default();
        let mut follower = Self { grants, watcher, is_watcher_deferred, due, sessions, notes };
        follower.mount_and_watch(plan, shared)?.pop().map_or(Ok(follower), Err)
    }

    pub(super) fn add_session(&mut self, plan: &Plan, pid: Pid, channel: OwnedFd) {
        let channel = Some(channel);
        let (first, last, (namespace, mounted)) = (plan.view(), plan.view(), Default::default());
        self.sessions.insert(pid, SessionView { channel, namespace, first, last, mounted });
    }

    pub(super) fn remove_session(&mut self, pid: Pid) {
        self.sessions.remove(&pid);
    }

    /// While this isn't readable, [`Self::follow`] only makes the layers forget their lookups.
    pub(super) fn events(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.as_ref()?.events()
    }

    pub(super) fn changes(&self) -> Option<BorrowedFd<'_>> {
        self.watcher
            .as_ref()
            .filter(|_| !matches!(self.due, Some((_, true))))
            .map(HostWatcher::changes)
    }

    pub(super) fn next_follow(&mut self) -> Option<Instant> {
        if self.changes().is_some_and(|it| Probe::Readable.has_changed(it)) {
            self.due = Some((Instant::now() + SETTLING, true));
        } else if self.due.is_none() && self.events().is_none() {
            let pause = if self.is_watcher_deferred { SHORT_COMMAND } else { BLIND_INTERVAL };
            self.due = Some((Instant::now() + pause, false));
        }
        self.due.map(|(time, _)| time)
    }

    /// Gives whether there are notes.
    pub(super) fn follow_during_command(
        &mut self,
        plan: &Plan,
        shared: Option<&SharedMounts>,
    ) -> bool {
        self.due = None;
        if std::mem::take(&mut self.is_watcher_deferred) {
            self.watcher = HostWatcher::new().ok();
            self.renew(plan, shared);
        } else {
            self.follow(plan, shared);
        }
        !self.notes.is_empty()
    }

    pub(super) fn take_notes(&mut self) -> Vec<String> {
        let more = self.notes.len().saturating_sub(MAX_NOTES);
        let more = (more > 0).then(|| format!("{more} more paths have changed on the host."));
        std::mem::take(&mut self.notes).into_iter().take(MAX_NOTES).chain(more).collect()
    }

    /// It never fails, so that no change on the host stops sessions from starting.
    pub(super) fn follow(&mut self, plan: &Plan, shared: Option<&SharedMounts>) {
        let before = plan.view();
        if !self.watcher.as_mut().map_or(!self.is_watcher_deferred, |it| it.is_outdated(&before)) {
            return self.grants.forget_lookups(&before);
        }
        self.renew(plan, shared);
    }

    fn renew(&mut self, plan: &Plan, shared: Option<&SharedMounts>) {
        let before = plan.view();
        let renewed = plan.renew_view(&self.grants.without_layer);
        let failures = renewed.and_then(|()| self.mount_and_watch(plan, shared));
        let view = plan.view();
        let refused = view.refused.iter().filter(|it| !before.refused.contains(it));
        let failures = failures.unwrap_or_else(|error| vec![error]);
        self.notes.extend(refused.chain(&failures).map(ToString::to_string));
        for session in self.sessions.values_mut() {
            self.notes.extend(session.update(plan, &mut self.grants, &view));
        }
    }

    fn mount_and_watch(
        &mut self,
        plan: &Plan,
        shared: Option<&SharedMounts>,
    ) -> Result<Vec<SandboxError>, SandboxError> {
        loop {
            let (view, failed_layers) = (plan.view(), self.grants.without_layer.len());
            let failures = shared.map(|it| self.grants.update(plan, &view, it)).unwrap_or_default();
            if self.grants.without_layer.len() == failed_layers {
                self.watcher.iter_mut().for_each(|it| it.watch(plan, &view));
                return Ok(failures);
            }
            plan.renew_view(&self.grants.without_layer)?;
        }
    }
}

impl SessionView {
    /// Gives a note for each change that the session doesn't have.
    fn update(
        &mut self,
        plan: &Plan,
        grants: &mut GrantMounts,
        view: &Rc<HostView>,
    ) -> Vec<String> {
        let last = std::mem::replace(&mut self.last, Rc::clone(view));
        let mut missed: Vec<(&Path, &str)> = Vec::new();
        let paths: BTreeSet<_> = last.ids.keys().chain(view.ids.keys()).collect();
        for path in paths.into_iter().filter(|it| last.ids.get(*it) != view.ids.get(*it)) {
            let now = ambient::file_id(path);
            if view.covered.contains(path) {
                // A rename over a masked file takes the mask off.
                let is_folder = now.is_some_and(|it| it.is_folder);
                let _ = grants.closed(plan, is_folder).and_then(|mask| self.replace(path, mask));
            } else if last.covered.contains(path) || now.as_ref() == last.ids.get(path) {
                // No longer needed, as a tool's earlier version is. It does no harm to keep it.
            } else if self.replace_grant(plan, grants, view, path).is_err() || now.is_none() {
                let what = match (last.ids.get(path), now) {
                    (_, None) => "was removed",
                    (None, _) => "has appeared",
                    _ => "was replaced",
                };
                missed.push((path, what));
            }
        }
        let links =
            view.links.iter().filter(|(link, target)| last.links.get(*link) != Some(target));
        missed.extend(links.map(|(link, _)| (link.as_path(), "has a new target")));
        let same = |it: &&Layer| view.ids.get(&it.path) == last.ids.get(&it.path);
        let lost = last.layers.iter().filter(same).filter(|it| view.layer(&it.path).is_none());
        missed.extend(lost.map(|it| (it.path.as_path(), "has changed")));
        for (path, contents) in view.files.iter().filter(|it| !last.files.contains(it)) {
            let mount = grants.mount_of(plan, Entry::File(0o644, contents));
            if mount.and_then(|mount| self.replace(path, mount)).is_err() {
                missed.push((path, "comes from settings that have changed"));
            }
        }
        let note = |(path, what)| match what {
            "was removed" => format!("{path:?} was removed on the host."),
            _ => format!(
                "{path:?} {what} on the host, and running sessions don't have that. {ADVICE}"
            ),
        };
        missed.into_iter().map(note).collect()
    }

    fn replace_grant(
        &mut self,
        plan: &Plan,
        grants: &mut GrantMounts,
        view: &HostView,
        path: &Path,
    ) -> io::Result<()> {
        let cannot = || io::Error::from(io::ErrorKind::Unsupported);
        let first = Rc::clone(&self.first);
        let (access, was) = first.access(path).zip(first.ids.get(path)).ok_or_else(cannot)?;
        // What is mounted below it would be lost, masks included.
        let mut below =
            first.ids.keys().chain(&view.covered).map(PathBuf::as_path).chain(plan.root.paths());
        if first.layer(path).is_some() || below.any(|it| it != path && it.starts_with(path)) {
            return Err(cannot());
        }
        let is_granted = view.access(path) == Some(access)
            && view.ids.get(path).is_some_and(|it| it.is_folder == was.is_folder);
        let spare = view::spare_place(path);
        match (access, grants.place_of(path)) {
            (Access::Read, _) if is_granted && view::readable_parent(path).is_some() => {
                self.replace(path, mounts::copy_to_read(plan, mounts::locate(path)?)?)
            }
            // A Landlock rule names the old inode, and one on the parent would make its other
            // entries writable. So the new file goes where a rule is ready, and a symlink leads there.
            (Access::Write, Some(place)) if is_granted && !was.is_folder => {
                self.replace(&spare, mounts::copy(mounts::locate(place)?)?)?;
                // Mounting it again would refuse a write that comes just then. But inside another
                // grant, the host's rename takes the symlink off.
                let find_link = || {
                    let target = readlinkat(mounts::locate(path)?, "", [])?;
                    let is_ours = target.as_bytes() == spare.as_os_str().as_encoded_bytes();
                    is_ours.then_some(()).ok_or(io::ErrorKind::NotFound.into())
                };
                self.in_namespace(&[], find_link)
                    .or_else(|_| self.replace(path, grants.mount_of(plan, Entry::Symlink(&spare))?))
            }
            // Better out of reach than read stale, or written where nobody will look.
            _ => {
                if self.mounted.contains_key(&spare) {
                    self.replace(&spare, grants.closed(plan, false)?)?;
                }
                self.replace(path, grants.closed(plan, was.is_folder)?)?;
                Err(cannot())
            }
        }
    }

    /// The old mount goes first, as the kernel mounts nothing on a file that has been unlinked.
    fn replace(&mut self, path: &Path, mount: OwnedFd) -> io::Result<()> {
        let old = self.mounted.get(path).or(self.first.ids.get(path)).copied();
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
        self.in_namespace(&[mount.as_fd()], || {
            // Under /tmp the agent can rename the folders on the way, and so put a mask at this
            // path. A mount point can't be renamed, so the one that is compared is the one removed.
            fchdir(mounts::locate(parent)?)?;
            if Some(FileId::of(mounts::locate(name.as_ref())?)?) == old {
                let _ = unmount(name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
            }
            mounts::attach(&mount, mounts::locate(name.as_ref())?)
        })?;
        self.mounted.insert(path.to_owned(), FileId::of(&mount)?);
        Ok(())
    }

    /// Runs `work` in a child that has joined the session's mount namespace, and no other of its.
    fn in_namespace(
        &mut self,
        keep: &[BorrowedFd],
        work: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some(channel) = self.channel.take()
            && poll(&mut [PollFd::new(&channel, PollFlags::IN)], Some(&BUILD_TIMEOUT))? > 0
        {
            self.namespace = channel::receive::<()>(&channel)?.1.pop();
        }
        let namespace = self.namespace.as_ref().ok_or(io::ErrorKind::Unsupported)?.as_fd();
        let joined = || move_into_link_name_space(namespace, None).is_ok();
        let child =
            fork(&[keep, &[namespace]].concat(), || u8::from(!joined() || work().is_err()))?;
        let ended = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))?;
        match ended.and_then(|(_, status)| status.exit_status()) {
            Some(0) => Ok(()),
            _ => Err(io::Error::other("the mount failed")),
        }
    }
}
