//! What the launcher holds on FreeBSD: root, the sessions' view and limits, and a jail for each.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{fstat, stat};
use rustix::process::Pid;

use super::plan::jail::{limits, master_passwd, refuse_what_cannot_be_held};
use super::plan::layout::{Layout, SessionPaths};
use super::sys::jail::add_limit;
use super::view::View;
use super::{cleanup, mounts, session, sys};
use crate::root::BypassPolicy;
use crate::root::Folder;
use crate::sandbox::{Fix, Plan, Report, SandboxError, Step};

const PASSWD: &str = "/etc/passwd";

pub(crate) struct Resources {
    mounts: SharedMounts,
    /// The name of each session's jail, by its reaper.
    jails: HashMap<Pid, String>,
    last_jail: u64,
}

/// Mounts don't propagate on FreeBSD. With one view, the guard's mounts are in every session.
pub(crate) struct SharedMounts {
    pub(super) view: View,
    /// Whether anything of the agent's may be running in the view.
    pub(super) has_sessions: bool,
}

impl Resources {
    /// One that fails leaves nothing behind.
    pub(crate) const SET_UP_CAN_BE_REPEATED: bool = true;

    /// The launcher's set-up.
    pub(crate) fn set_up(plan: &Plan) -> Result<Self, SandboxError> {
        refuse_what_cannot_be_held(&plan.policy, &plan.root)?;
        // A tenant's launcher has made its plan as the tenant, and takes root back here.
        sys::set_user(0, 0)
            .or(Err("only root can make a jail. Start playground as root"))
            .step("confine a shell")?;
        if let Some(first) = plan.root.dirs().first()
            && fstat(first.dir()).step("examine a root")?.st_uid != plan.user.uid
        {
            let step = format!("work in {}", first.path().display());
            let cause = "it is root's, and a session never is. Give it to another user with chown";
            return Err(SandboxError::new(step, cause, Fix::None));
        }

        // nullfs shows one filesystem, so the layout needs the host's mounts inside the roots.
        let host = plan.view();
        let paths = SessionPaths {
            trees: plan.trees().map(Folder::path).collect(),
            tree_access: plan.tree_access(),
            grants: &host.grants,
            covered: &host.covered,
            home: &plan.home,
            memory: plan.policy.limits.memory,
        };
        let table = mounts::table().step("list the mounts")?;
        let mount_points: Vec<PathBuf> =
            table.into_iter().filter(|it| !it.is_ignored).map(|it| it.at).collect();
        let layout = Layout::for_sessions(&paths, &mount_points)?;
        let view = View::build(layout, |view| add_files(view, plan))?;
        let shared = SharedMounts { view, has_sessions: false };
        plan.trees().try_for_each(|tree| shared.verify(tree))?;

        // Before the first session, which joins the login class that the rules name.
        for rule in limits(shared.view.creator, &plan.policy) {
            add_limit(&rule).map_err(explain).step("set the limits with rctl")?;
        }
        Ok(Self { mounts: shared, jails: HashMap::new(), last_jail: 0 })
    }

    pub(crate) fn mounts(&self) -> Option<&SharedMounts> {
        Some(&self.mounts)
    }

    /// Gives the child of ours whose end is the session's.
    pub(crate) fn start_session(
        &mut self,
        plan: &Plan,
        channel: BorrowedFd,
    ) -> Result<Pid, SandboxError> {
        self.last_jail += 1;
        let reaper = session::start(plan, &self.mounts.view, self.last_jail, channel)?;
        self.jails.insert(reaper, self.mounts.view.creator.jail(self.last_jail));
        self.mounts.has_sessions = true;
        Ok(reaper)
    }

    /// The launcher then waits for the reaper, which outlasts every process of the session.
    /// The view is made once, for all sessions, and stays as the host was then.
    pub(crate) fn follow_host(&mut self, _: &Plan) {}

    pub(crate) fn next_follow(&mut self) -> Option<std::time::Instant> {
        None
    }

    pub(crate) fn host_changes(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    pub(crate) fn follow_during_command(&mut self, _: &Plan) -> bool {
        false
    }

    pub(crate) fn host_notes(&mut self) -> Vec<String> {
        Vec::new()
    }

    pub(crate) fn host_events(&self) -> Option<Vec<BorrowedFd<'_>>> {
        Some(Vec::new())
    }

    pub(crate) fn end_session(&mut self, session: Pid) {
        if let Some(jail) = self.jails.remove(&session) {
            cleanup::remove_jails(|name| name == jail);
        }
        self.mounts.has_sessions = !self.jails.is_empty();
    }

    /// Never: the kernel holds every limit.
    pub(crate) fn supervise(&mut self, _: &[Pid], _is_live: bool) -> Option<Duration> {
        None
    }

    /// rctl keeps no count of its refusals.
    pub(crate) fn report_limits(&self, report: &mut Report) {
        report.uncounted = true;
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        std::iter::empty()
    }
}

impl SharedMounts {
    /// Nullfs can't put a symlink over a file, so git's configuration stays read-only.
    pub(crate) fn git_copies(&self) -> Option<&Folder> {
        None
    }

    /// A mount takes a path, which may no longer lead to the root that was opened.
    #[expect(clippy::disallowed_methods, reason = "nmount(2) takes paths")]
    fn verify(&self, tree: &Folder) -> Result<(), SandboxError> {
        let step = format!("mount {}", tree.path().display());
        let opened = fstat(tree.dir()).step(&step)?;
        let named = stat(tree.path()).step(&step)?;
        let shown = stat(self.view.at(tree.path())).step(&step)?;
        if (named.st_dev, named.st_ino, shown.st_ino)
            != (opened.st_dev, opened.st_ino, opened.st_ino)
        {
            return Err(SandboxError::new(
                step,
                "it was replaced after it was opened",
                Fix::Restart,
            ));
        }
        Ok(())
    }
}

/// Forks never drop it, as they leave through `_exit`.
impl Drop for SharedMounts {
    fn drop(&mut self) {
        // What stays is removed once this process has gone.
        let _ = cleanup::remove_all_of(self.view.creator);
    }
}

fn add_files(view: &View, plan: &Plan) -> Result<(), SandboxError> {
    let host = plan.view();
    for (path, contents) in &host.files {
        view.write(path, contents).step(format_args!("make {}", path.display()))?;
        if path == Path::new(PASSWD) {
            list_users(view, contents).step("make the sessions' list of users")?;
        }
    }
    let mut links = host.links.iter();
    links.try_for_each(|(link, target)| view.link(link, target)).step("make the sessions' links")
}

#[expect(clippy::disallowed_methods, reason = "nmount(2) takes paths")]
fn list_users(view: &View, passwd: &[u8]) -> io::Result<()> {
    // A granted /etc has the host's own database, which must stay as it is.
    let Some(master) = view.make_parents(Path::new("/etc/master.passwd"))? else { return Ok(()) };
    fs::write(&master, master_passwd(&String::from_utf8_lossy(passwd)))?;
    sys::run("/usr/sbin/pwd_mkdb", &[&"-d", &view.at("/etc"), &master])
}

fn explain(error: io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ENOSYS) => {
            "it is off. Add kern.racct.enable=1 to /boot/loader.conf, and reboot".into()
        }
        _ => error.to_string(),
    }
}
