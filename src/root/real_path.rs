//! Follows a host path one name at a time, to learn which links lie on the way.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

/// Linux's own bound.
const MAX_LINKS: usize = 40;

pub(crate) struct Trail {
    /// Where the path leads, whether or not that exists.
    pub(crate) real: PathBuf,
    /// Each link on the way, with its contents.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
    /// Why the path can't be opened, if it can't.
    pub(crate) obstacle: Option<io::Error>,
}

/// Remembers which paths are no links, as many that are granted together share their folders.
#[derive(Default)]
pub(crate) struct Tracker(HashSet<OsString>);

impl Tracker {
    pub(crate) fn follow(&mut self, path: &Path) -> Trail {
        let mut trail = Trail { real: "/".into(), links: Vec::new(), obstacle: None };
        let mut pending = std::path::absolute(path).unwrap_or_else(|error| {
            trail.obstacle = Some(error);
            path.to_owned()
        });
        while let Some(rest) = self.up_to_a_link(&mut trail, &pending) {
            pending = rest;
        }
        trail
    }

    /// Gives what is left to follow after the first link, if there is one.
    fn up_to_a_link(&mut self, trail: &mut Trail, path: &Path) -> Option<PathBuf> {
        let mut names = path.components();
        loop {
            match names.next()? {
                Component::CurDir => continue,
                Component::ParentDir => _ = trail.real.pop(),
                name => trail.real.push(name),
            }
            if self.0.contains(trail.real.as_os_str()) {
                continue;
            }
            match trail.real.read_link() {
                Ok(target) if trail.links.len() < MAX_LINKS => {
                    let rest = target.join(names.as_path());
                    trail.links.push((trail.real.clone(), target));
                    trail.real.pop();
                    return Some(rest);
                }
                Ok(_) => _ = trail.obstacle.get_or_insert(Errno::LOOP.into()),
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                    self.0.insert(trail.real.clone().into());
                }
                Err(error) => _ = trail.obstacle.get_or_insert(error),
            }
        }
    }
}

impl Trail {
    pub(crate) fn of(path: &Path) -> Self {
        Tracker::default().follow(path)
    }

    /// The first link on the way for which `is_writable` holds. Whoever can change it chooses
    /// where the path ends.
    pub(crate) fn link_that(&self, is_writable: impl Fn(&Path) -> bool) -> Option<&Path> {
        self.links.iter().map(|(link, _)| link.as_path()).find(|link| is_writable(link))
    }
}
