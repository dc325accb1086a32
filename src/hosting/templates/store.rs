//! The templates of a state directory.
//!
//! ```text
//! hosting/templates/
//!   NAME/template.json    its record
//!   NAME/root/            its files, which never change
//!   .partial-ID/          one that is being added or removed, and is locked meanwhile
//! ```

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use super::error::TemplateError;
use super::prepare;
use super::source::Source;
use super::tree::Tree;
use crate::hosting::ambient;
use crate::hosting::tenants::copying::sync_filesystem;
use crate::hosting::tenants::walk::open_folder;
use crate::hosting::tenants::{HostingDir, HostingError, IoContext, TenantName, now};
use crate::policy::hosts::HostPattern;

const BASE: &str = "base";
const RECORD: &str = "template.json";
const ROOT: &str = "root";
const PARTIAL: &str = ".partial-";
const VERSION: u32 = 1;

/// Holds a descriptor that leads to the whole state: drop it before confining a process.
pub(crate) struct Templates<'a> {
    hosting: &'a HostingDir,
    path: PathBuf,
    dir: Dir,
}

/// A template's record.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Template {
    version: u32,
    /// What `--from` said. `base` has none.
    pub(crate) source: Option<String>,
    pub(crate) created: Option<i64>,
    /// All that was unpacked.
    pub(crate) bytes: u64,
    /// The devices, FIFOs and sockets that were left out.
    pub(crate) dropped: u64,
    pub(crate) environment: BTreeMap<String, String>,
    /// Free of links.
    pub(crate) working_directory: Option<PathBuf>,
}

impl Template {
    pub(crate) fn is_base(&self) -> bool {
        self.source.is_none()
    }
}

/// A folder that the next `add` or `remove` deletes, unless its maker still holds the lock.
struct Partial {
    name: String,
    dir: Dir,
    _lock: File,
}

impl<'a> Templates<'a> {
    pub(crate) fn open(hosting: &'a HostingDir) -> Result<Self, HostingError> {
        let path = hosting.state().join("hosting/templates");
        Ok(Self { hosting, dir: ambient::open_private_dir(&path).context("create", &path)?, path })
    }

    /// The template is there whole, or not at all.
    pub(crate) fn add(
        &self,
        name: &TenantName,
        source: &str,
        most_bytes: u64,
        allowed: &[HostPattern],
    ) -> Result<Template, TemplateError> {
        if name.as_str() == BASE {
            return Err(TemplateError::Base);
        } else if self.dir.exists(name.as_str()) {
            return Err(TemplateError::Exists(name.clone()));
        }
        let opened = Source::open(source, self.hosting.whole_state(), allowed)?;
        self.remove_partial()?;
        self.build(name, most_bytes, |tree, folder| {
            let settings = opened.unpack(tree, folder)?;
            prepare::make_folders(tree)?;
            prepare::make_settings(tree)?;
            let working = prepare::make_working_directory(tree, &settings.working_directory)?;
            let template = Template {
                version: VERSION,
                source: Some(source.to_owned()),
                created: Some(now()),
                bytes: tree.bytes,
                dropped: tree.dropped,
                environment: settings.environment,
                working_directory: working,
            };
            folder.write(RECORD, format!("{:#}\n", serde_json::json!(template)))?;
            sync_filesystem(folder)?;
            Ok(template)
        })
    }

    /// `base` comes first.
    pub(crate) fn list(&self) -> Result<Vec<(TenantName, Template)>, HostingError> {
        let mut names = self.names().context("list", &self.path)?;
        names.retain(|it| it != BASE);
        names.sort();
        names.insert(0, BASE.to_owned());
        let names = names.iter().filter_map(|it| it.parse::<TenantName>().ok());
        names.map(|name| self.record(&name).map(|template| (name, template))).collect()
    }

    pub(crate) fn remove(&self, name: &TenantName) -> Result<(), TemplateError> {
        if name.as_str() == BASE {
            return Err(TemplateError::Base);
        }
        let lock = self.open_lock(name)?;
        lock.lock()?;
        let mut users = self.hosting.sandboxes()?;
        users.retain(|(_, origin)| origin.template == *name);
        if let Some((example, _)) = users.first() {
            let (name, example) = (name.clone(), example.clone());
            return Err(TemplateError::InUse { name, count: users.len(), example });
        }
        self.dir.rename(name.as_str(), &self.dir, partial_name()?)?;
        drop(lock);
        Ok(self.remove_partial()?)
    }

    /// For a new sandbox, whose record is written. From here on `remove` sees that record.
    pub(crate) fn require(&self, name: &TenantName) -> Result<(), HostingError> {
        if name.as_str() == BASE {
            return self.make_base(name);
        }
        let lock = self.open_lock(name)?;
        lock.lock_shared().context("lock", &self.path)?;
        self.record(name).map(drop)
    }

    pub(crate) fn record(&self, name: &TenantName) -> Result<Template, HostingError> {
        if name.as_str() == BASE {
            return Ok(Template::default());
        }
        let path = self.path.join(name.as_str()).join(RECORD);
        let json = match self.dir.read(PathBuf::from(name.as_str()).join(RECORD)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(HostingError::UnknownTemplate(name.clone()));
            }
            json => json.context("read", &path)?,
        };
        let parse = || match serde_json::from_slice::<serde_json::Value>(&json)? {
            record if record["version"] == VERSION => Ok(serde_json::from_value(record)?),
            _ => Err(io::Error::other("a later version of playground has written it")),
        };
        parse().context("read", &path)
    }

    pub(crate) fn files_of(&self, name: &TenantName) -> PathBuf {
        self.path.join(name.as_str()).join(ROOT)
    }

    /// It has only folders. The host's system is mounted on them.
    fn make_base(&self, name: &TenantName) -> Result<(), HostingError> {
        if self.dir.exists(BASE) {
            return Ok(());
        }
        match self.build(name, u64::MAX, |tree, _| prepare::make_folders(tree)) {
            Ok(()) | Err(TemplateError::Exists(_)) => Ok(()),
            Err(error) => Err(io::Error::other(error)).context("create", &self.path.join(BASE)),
        }
    }

    fn build<T>(
        &self,
        name: &TenantName,
        most_bytes: u64,
        fill: impl FnOnce(&mut Tree, &Dir) -> Result<T, TemplateError>,
    ) -> Result<T, TemplateError> {
        let partial = self.new_partial()?;
        let build = || {
            partial.dir.create_dir(ROOT)?;
            let mut tree = Tree::new(open_folder(&partial.dir, ROOT.as_ref())?, most_bytes);
            let filled = fill(&mut tree, &partial.dir)?;
            match self.dir.rename(&partial.name, &self.dir, name.as_str()) {
                Err(_) if self.dir.exists(name.as_str()) => {
                    Err(TemplateError::Exists(name.clone()))
                }
                renamed => {
                    Ok(renamed.and_then(|()| self.dir.open(".")?.sync_all()).map(|()| filled)?)
                }
            }
        };
        build().inspect_err(|_| drop(self.dir.remove_dir_all(&partial.name)))
    }

    fn new_partial(&self) -> io::Result<Partial> {
        // Shared with others that make one, so that `remove_partial` meets none before it is locked.
        let all = self.dir.open(".")?.into_std();
        all.lock_shared()?;
        let name = partial_name()?;
        self.dir.create_dir(&name)?;
        let lock = self.dir.open(&name)?.into_std();
        lock.lock()?;
        Ok(Partial { dir: open_folder(&self.dir, name.as_ref())?, name, _lock: lock })
    }

    fn remove_partial(&self) -> io::Result<()> {
        let names = {
            let all = self.dir.open(".")?.into_std();
            all.lock()?;
            self.names()?
        };
        for name in names.iter().filter(|it| it.starts_with(PARTIAL)) {
            if let Ok(lock) = self.dir.open(name).map(|it| it.into_std())
                && lock.try_lock().is_ok()
                && self.dir.exists(name)
            {
                self.dir.remove_dir_all(name)?;
            }
        }
        Ok(())
    }

    fn open_lock(&self, name: &TenantName) -> Result<File, HostingError> {
        match self.dir.open(name.as_str()) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(HostingError::UnknownTemplate(name.clone()))
            }
            opened => Ok(opened.context("open", &self.path.join(name.as_str()))?.into_std()),
        }
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let names =
            self.dir.entries()?.map(|it| Ok(it?.file_name().to_string_lossy().into_owned()));
        names.collect()
    }
}

fn partial_name() -> io::Result<String> {
    let random = getrandom::u64().map_err(|it| io::Error::other(it.to_string()))?;
    Ok(format!("{PARTIAL}{random:016x}"))
}
