//! Mounts a layout on a new folder, which nothing has as its root yet.

use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, StatVfsMountFlags, statvfs};
use rustix::process::umask;

use super::plan::layout::{Layout, Source};
use super::plan::names::{Creator, VIEWS};
use super::plan::{Value, sources, text};
use super::sys::mount::mount;
use super::{cleanup, mounts};
use crate::sandbox::ambient::write_made_file;
use crate::sandbox::{Access, SandboxError, Step};

/// The jails' ruleset also shows such devices as zfs and fuse.
const DEVICES: [&str; 11] =
    ["null", "zero", "random", "urandom", "tty", "ptmx", "pts", "fd", "stdin", "stdout", "stderr"];
const FILE_MASK: &str = "/run/playground/mask";

pub(super) struct View {
    pub(super) creator: Creator,
    layout: Layout,
}

impl View {
    /// `add_files` adds files and links, before the view's own root becomes read-only.
    pub(super) fn build(
        layout: Layout,
        add_files: impl FnOnce(&Self) -> Result<(), SandboxError>,
    ) -> Result<Self, SandboxError> {
        let is_nosuid = |path: &Path| Ok(statvfs(path)?.f_flag.contains(StatVfsMountFlags::NOSUID));
        sources::refuse_setuid(&layout, is_nosuid)?;
        cleanup::remove_abandoned();
        let view = Self { creator: Creator(std::process::id()), layout };
        let users_umask = umask(Mode::WGRP | Mode::WOTH);
        let built = view.mount_all().and_then(|()| add_files(&view)).and_then(|()| view.seal());
        umask(users_umask);
        if built.is_err() {
            let _ = cleanup::remove_all_of(view.creator);
        }
        built.map(|()| view)
    }

    /// Where a path of the view's is, for us.
    pub(super) fn at(&self, path: impl AsRef<Path>) -> PathBuf {
        self.creator.view().join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    /// Does nothing inside a grant, which brings its own files.
    pub(super) fn write(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        self.make_parents(path)?.map_or(Ok(()), |place| write_made_file(&place, contents))
    }

    /// Call it last, as we would follow the link from our root and not from the view's.
    #[expect(clippy::disallowed_methods, reason = "nmount(2) takes paths")]
    pub(super) fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        match self.make_parents(path)?.map_or(Ok(()), |place| symlink(target, place)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made,
        }
    }

    /// The place for a new file or link, unless it would be in a grant.
    #[expect(clippy::disallowed_methods, reason = "nmount(2) takes paths")]
    pub(super) fn make_parents(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        let Some(parent) = path.parent().filter(|_| self.layout.may_make(path)) else {
            return Ok(None);
        };
        fs::create_dir_all(self.at(parent)).map(|()| Some(self.at(path)))
    }

    fn mount_all(&self) -> Result<(), SandboxError> {
        self.make_folder().step(format_args!("make a folder in {VIEWS}"))?;
        for (path, source) in &self.layout.0 {
            self.mount(path, source).step(format_args!("mount {}", path.display()))?;
        }
        mounts::refuse_overlap(self.creator)?;
        self.trim_devices().step("make a minimal /dev")
    }

    #[expect(clippy::disallowed_methods, reason = "nmount(2) takes paths")]
    fn make_folder(&self) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(self.creator.view())?;
        let views = fs::symlink_metadata(VIEWS)?;
        if views.uid() != 0 || views.mode() & 0o077 != 0 {
            return Err(io::Error::other("it must belong to root, with mode 0700"));
        }
        Ok(())
    }

    #[expect(clippy::disallowed_methods, reason = "nmount(2) takes paths")]
    fn mount(&self, path: &Path, source: &Source) -> io::Result<()> {
        let place = self.at(path);
        match source {
            Source::Mask => {}
            Source::Host(from, _) if !from.metadata()?.is_dir() => self.write(path, &[])?,
            _ => self.make_parents(path)?.map_or(Ok(()), fs::create_dir_all)?,
        }
        match (source, place.symlink_metadata()) {
            // There is nothing to cover.
            (Source::Mask | Source::Memory { .. }, Err(error))
                if error.kind() == io::ErrorKind::NotFound =>
            {
                Ok(())
            }
            (_, Err(error)) => Err(error),
            (_, Ok(found)) if found.is_symlink() => Err(rustix::io::Errno::LOOP.into()),
            (Source::Mask, Ok(found)) if !found.is_dir() => {
                mount(&Source::Host(self.file_mask()?, Access::Read).parameters(&place))
            }
            (Source::Host(from, access), Ok(found)) => {
                let sources =
                    self.layout.mounts_for((path, &place), (from, *access), found.is_dir())?;
                sources.iter().try_for_each(|source| mount(&source.parameters(&place)))
            }
            (Source::Top, _) => {
                mount(&source.parameters(&place))?;
                // It has taken the mode of the folder beneath it, which only root may enter.
                fs::set_permissions(&place, fs::Permissions::from_mode(0o755))
            }
            _ => mount(&source.parameters(&place)),
        }
    }

    #[expect(clippy::disallowed_methods, reason = "nmount(2) takes paths")]
    fn file_mask(&self) -> io::Result<PathBuf> {
        let mask = self.make_parents(Path::new(FILE_MASK))?.ok_or(io::ErrorKind::AlreadyExists)?;
        fs::File::options().append(true).create(true).mode(0o0).open(&mask).map(|_| mask)
    }

    /// Removing a name from one devfs hides it there, and nowhere else.
    #[expect(clippy::disallowed_methods, reason = "nmount(2) takes paths")]
    fn trim_devices(&self) -> io::Result<()> {
        // A ruleset that was never loaded is empty, and hides nothing.
        if self.at("/dev/mem").exists() {
            return Err(io::Error::other(
                "devfs ruleset 4 shows /dev/mem. Run `service devfs restart`, with \
                 devfs_load_rulesets=YES in /etc/rc.conf",
            ));
        }
        for entry in fs::read_dir(self.at("/dev"))?.collect::<io::Result<Vec<_>>>()? {
            if !DEVICES.iter().any(|kept| entry.file_name() == *kept) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn seal(&self) -> Result<(), SandboxError> {
        let [update, read_only, no_suid] = ["update", "ro", "nosuid"].map(|it| (it, Value::Set));
        let (kind, at) = (("fstype", text("tmpfs")), ("fspath", text(self.creator.view())));
        mount(&[kind, at, update, read_only, no_suid]).step("make a view's root read-only")
    }
}
