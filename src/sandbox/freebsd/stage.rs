//! The view that a launcher's sessions share, and the limits on them all.
//!
//! Mounts don't propagate on FreeBSD. With one view, the guard's mounts are in every session.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{fstat, stat};

use super::plan::jail::{limits, master_passwd};
use super::plan::layout::{Layout, Wanted};
use super::sys::jail::add_limit;
use super::view::View;
use super::{mounts, run, sweep};
use crate::root::Folder;
use crate::sandbox::{Fix, Plan, SandboxError, Step};

const PASSWD: &str = "/etc/passwd";

pub(crate) struct Stage {
    pub(super) view: View,
    /// Whether anything of the agent's may be running in the view.
    pub(super) has_sessions: bool,
}

impl Stage {
    pub(super) fn build(plan: &Plan) -> Result<Self, SandboxError> {
        let wanted = Wanted {
            trees: plan.trees().map(Folder::path).collect(),
            tree_access: plan.tree_access(),
            grants: &plan.grants,
            covered: &plan.covered,
            home: &plan.home,
            memory: plan.policy.limits.memory,
        };
        let table = mounts::table().step("list the mounts")?;
        let mount_points: Vec<PathBuf> =
            table.into_iter().filter(|it| !it.is_ignored).map(|it| it.at).collect();
        let layout = Layout::for_sessions(&wanted, &mount_points)?;
        let view = View::build(layout, |view| furnish(view, plan))?;
        let stage = Self { view, has_sessions: false };
        plan.trees().try_for_each(|tree| stage.check(tree))?;
        for rule in limits(stage.view.maker, &plan.policy) {
            add_limit(&rule).map_err(explain).step("set the limits with rctl")?;
        }
        Ok(stage)
    }

    /// A mount takes a path, which may no longer lead to the root that was opened.
    fn check(&self, tree: &Folder) -> Result<(), SandboxError> {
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
impl Drop for Stage {
    fn drop(&mut self) {
        // What stays is swept once this process has gone.
        let _ = sweep::remove_all_of(self.view.maker);
    }
}

fn furnish(view: &View, plan: &Plan) -> Result<(), SandboxError> {
    for (path, contents) in &plan.files {
        view.write(path, contents).step(format_args!("make {}", path.display()))?;
        if path == Path::new(PASSWD) {
            list_users(view, contents).step("make the sessions' list of users")?;
        }
    }
    let mut links = plan.links.iter();
    links.try_for_each(|(link, target)| view.link(link, target)).step("make the sessions' links")
}

fn list_users(view: &View, passwd: &[u8]) -> io::Result<()> {
    // A granted /etc has the host's own database, which must stay as it is.
    let Some(master) = view.vacancy(Path::new("/etc/master.passwd"))? else { return Ok(()) };
    fs::write(&master, master_passwd(&String::from_utf8_lossy(passwd)))?;
    run(Command::new("/usr/sbin/pwd_mkdb").arg("-d").arg(view.at("/etc")).arg(master))
}

fn explain(error: io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ENOSYS) => {
            "it is off. Add kern.racct.enable=1 to /boot/loader.conf, and reboot".into()
        }
        _ => error.to_string(),
    }
}
