//! An image on this machine: an OCI layout, or what `docker save` writes, as a folder or an archive.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Dir;
use serde::Deserialize;

use super::error::TemplateError;
use super::image::{self, Blobs, Digest, Part, Settings, read_document};
use super::tree::Tree;
use super::unpack::{LONGEST_HEADERS, Metered, apply_layer};
use crate::hosting::tenants::walk::{open_below, open_regular};

/// An image's own archive has few and short names. One of a whole system needs no table.
const MOST_MEMBERS: usize = 10_000;
const LONGEST_MEMBER: usize = 256;

pub(super) enum LocalImage<'a> {
    Folder(&'a Dir),
    Archive(&'a File, HashMap<PathBuf, Member>),
}

pub(super) enum Member {
    File {
        offset: u64,
        size: u64,
    },
    /// `docker save` has a link for a layer that comes twice.
    Link(PathBuf),
}

/// An entry of the `manifest.json` of Docker before version 25.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SavedImage {
    config: PathBuf,
    layers: Vec<PathBuf>,
}

impl<'a> LocalImage<'a> {
    /// `file` is not compressed.
    pub(super) fn in_archive(mut file: &'a File) -> Result<Self, TemplateError> {
        file.rewind()?;
        let allowance = &Cell::new(LONGEST_HEADERS);
        let mut archive = tar::Archive::new(Metered { stream: file, allowance });
        let mut members = HashMap::new();
        for entry in archive.entries_with_seek()?.take(MOST_MEMBERS) {
            let entry = entry.map_err(TemplateError::image)?;
            allowance.set(LONGEST_HEADERS);
            let path = plain(&entry.path()?);
            let member = match entry.link_name()?.filter(|it| is_short(it)) {
                Some(target) if entry.header().entry_type().is_symlink() => {
                    Member::Link(plain(&path.with_file_name(&*target)))
                }
                Some(target) => Member::Link(plain(&target)),
                None => Member::File { offset: entry.raw_file_position(), size: entry.size() },
            };
            members.extend(is_short(&path).then_some((path, member)));
        }
        Ok(Self::Archive(file, members))
    }

    /// `None` if it is no image, and so is a system's files as they are.
    pub(super) fn unpack(mut self, tree: &mut Tree) -> Result<Option<Settings>, TemplateError> {
        if self.file("oci-layout".as_ref()).is_ok() {
            let index = read_document(self.file("index.json".as_ref())?)?;
            return image::unpack(tree, &mut self, &index).map(Some);
        }
        let saved = self.file("manifest.json".as_ref()).and_then(read_document);
        let Ok(saved) = saved.and_then(|json| image::parse::<Vec<SavedImage>>(&json)) else {
            return Ok(None);
        };
        let [SavedImage { config, layers }] = &saved[..] else {
            return Err(image::several_images());
        };
        let settings = Settings::parse(&read_document(self.file(config)?)?)?;
        image::check_layer_count(layers.len())?;
        layers.iter().try_for_each(|layer| apply_layer(tree, self.file(layer)?))?;
        Ok(Some(settings))
    }

    fn file(&self, path: &Path) -> Result<Box<dyn Read + '_>, TemplateError> {
        let path = &plain(path);
        let open = || -> io::Result<Box<dyn Read>> {
            match self {
                Self::Folder(top) => {
                    let (folder, name) =
                        path.parent().zip(path.file_name()).ok_or(ErrorKind::NotFound)?;
                    Ok(Box::new(open_regular(&open_below(top, folder)?, name)?))
                }
                &Self::Archive(mut file, ref members) => {
                    let member = match members.get(path) {
                        Some(Member::Link(target)) => members.get(target),
                        member => member,
                    };
                    let Some(&Member::File { offset, size }) = member else {
                        return Err(ErrorKind::NotFound.into());
                    };
                    file.seek(SeekFrom::Start(offset))?;
                    Ok(Box::new(file.take(size)))
                }
            }
        };
        open().map_err(|cause| TemplateError::image(format_args!("its {path:?}: {cause}")))
    }
}

impl Blobs for LocalImage<'_> {
    fn open(&mut self, digest: &Digest, _: Part) -> Result<Box<dyn Read + '_>, TemplateError> {
        self.file(&Path::new("blobs/sha256").join(&digest.0))
    }
}

fn is_short(path: &Path) -> bool {
    path.as_os_str().len() <= LONGEST_MEMBER
}

/// Relative, and of plain names alone.
fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => _ = plain.pop(),
            _ => {}
        }
    }
    plain
}
