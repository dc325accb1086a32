//! What `--from` names: a folder, an archive, or an image in a registry.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::Path;

use cap_std::fs::{Dir, OpenOptions};

use super::compression::{Compression, decompress, first_bytes};
use super::error::TemplateError;
use super::image::Settings;
use super::local::LocalImage;
use super::reference::Reference;
use super::registry;
use super::tree::Tree;
use super::unpack::{apply_layer, copy_folder};
use crate::hosting::ambient;
use crate::policy::hosts::HostPattern;

const ARCHIVE_ENDINGS: [&str; 4] = [".tar", ".gz", ".tgz", ".zst"];

pub(super) enum Source {
    Folder(Dir),
    Archive(File),
    /// With the private addresses that the operator lets it lead to.
    Registry(Box<Reference>, Vec<HostPattern>),
}

impl Source {
    pub(super) fn open(
        text: &str,
        state: &Path,
        allowed: &[HostPattern],
    ) -> Result<Self, TemplateError> {
        let path = Path::new(text);
        let opened = match ambient::open_dir(path) {
            Ok(_) if ambient::contains(path, state) => {
                return Err(TemplateError::HoldsState(path.to_owned()));
            }
            Ok(folder) => Ok(Self::Folder(folder)),
            Err(error) if error.kind() == ErrorKind::NotADirectory => {
                ambient::open_archive(path).map(Self::Archive)
            }
            // A mistyped path must not fetch a stranger's image of that name.
            Err(error) if error.kind() == ErrorKind::NotFound && !is_meant_as_path(text) => {
                return Ok(Self::Registry(Box::new(text.parse()?), allowed.to_vec()));
            }
            Err(error) => Err(error),
        };
        opened.map_err(|cause| TemplateError::Source { path: path.to_owned(), cause })
    }

    /// `scratch` takes a temporary file.
    pub(super) fn unpack(self, tree: &mut Tree, scratch: &Dir) -> Result<Settings, TemplateError> {
        match self {
            Self::Registry(reference, allowed) => registry::pull(tree, *reference, &allowed),
            Self::Folder(top) => match LocalImage::Folder(&top).unpack(tree)? {
                Some(settings) => Ok(settings),
                None => copy_folder(tree, &top).map(|()| Settings::default()),
            },
            Self::Archive(file) => {
                let mut file = seekable(file, tree, scratch)?;
                if let Some(settings) = LocalImage::in_archive(&file)?.unpack(tree)? {
                    return Ok(settings);
                }
                file.rewind()?;
                apply_layer(tree, file).map(|()| Settings::default())
            }
        }
    }
}

fn is_meant_as_path(text: &str) -> bool {
    let first = text.split_once('/').map(|(first, _)| Path::new(first));
    text.starts_with(['/', '.', '~'])
        || ARCHIVE_ENDINGS.iter().any(|it| text.ends_with(it))
        || first.is_some_and(|it| ambient::open_dir(it).is_ok())
}

/// An image's parts are in no order, so a pipe or a compressed archive is first copied.
fn seekable(mut file: File, tree: &mut Tree, scratch: &Dir) -> io::Result<File> {
    const NAME: &str = "archive";
    if file.metadata()?.is_file() {
        let is_plain = Compression::of(&first_bytes(&file)?).is_none();
        file.rewind()?;
        if is_plain {
            return Ok(file);
        }
    }
    let mut copy =
        scratch.open_with(NAME, OpenOptions::new().read(true).write(true).create_new(true))?;
    scratch.remove_file(NAME)?;
    let size = io::copy(&mut decompress(file)?.take(tree.room().saturating_add(1)), &mut copy)?;
    if size > tree.room() {
        tree.charge(size)?;
    }
    Ok(copy.into_std())
}
