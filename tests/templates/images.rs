//! Builds layers and images, with whatever names and headers a test wants.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::harness::Hosting;

pub const MODIFIED: u64 = 1_600_000_000;
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

pub struct Layer(Builder<Vec<u8>>);

impl Layer {
    pub fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    /// Nothing is checked, and `size` need not be that of `data`.
    pub fn raw(
        mut self,
        (kind, mode): (EntryType, u32),
        names: [&str; 2],
        size: u64,
        data: &[u8],
    ) -> Self {
        let mut header = Header::new_gnu();
        let [path, target] = names.map(str::as_bytes);
        if path.len() > 100 {
            self = self.raw((EntryType::GNULongName, 0), ["@", ""], path.len() as u64, path);
        }
        let fields = header.as_old_mut();
        fields.name.iter_mut().zip(path).for_each(|(place, byte)| *place = *byte);
        fields.linkname[..target.len()].copy_from_slice(target);
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_mtime(MODIFIED);
        header.set_cksum();
        self.0.append(&header, data).unwrap();
        self
    }

    pub fn entry(self, kind: EntryType, mode: u32, path: &str, data: &[u8]) -> Self {
        self.raw((kind, mode), [path, ""], data.len() as u64, data)
    }

    pub fn file(self, path: &str, text: &str) -> Self {
        self.entry(EntryType::Regular, 0o644, path, text.as_bytes())
    }

    pub fn symlink(self, path: &str, target: impl AsRef<Path>) -> Self {
        self.raw((EntryType::Symlink, 0o777), [path, target.as_ref().to_str().unwrap()], 0, &[])
    }

    pub fn hard_link(self, path: &str, target: impl AsRef<Path>) -> Self {
        self.raw((EntryType::Link, 0o644), [path, target.as_ref().to_str().unwrap()], 0, &[])
    }

    /// Adds the host's bash, a few commands, and their libraries.
    pub fn with_system(self) -> Self {
        let programs = "bash cat chmod head id ln ls mkdir mkfifo mv rm stat truncate";
        let programs = Vec::from_iter(programs.split(' ').map(|it| format!("/bin/{it}")));
        let listed = Command::new("ldd").args(&programs).output().unwrap().stdout;
        let listed = String::from_utf8(listed).unwrap();
        let words = listed.split_whitespace().map(|it| it.trim_end_matches(':'));
        let files = BTreeSet::from_iter(words.filter(|it| it.starts_with('/')));
        files.into_iter().fold(self, |layer, path| {
            layer.entry(EntryType::Regular, 0o755, &path[1..], &fs::read(path).unwrap())
        })
    }

    pub fn tar(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// In two frames, with one to skip between them, as `zstd:chunked` has it.
pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};
    let (first, second) = bytes.split_at(700);
    let [first, second] = [first, second].map(|it| compress_to_vec(it, CompressionLevel::Fastest));
    [&first[..], b"\x50\x2a\x4d\x18\x02\0\0\0no", &second].concat()
}

pub fn digest(bytes: &[u8]) -> String {
    let hex: String = Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256:{hex}")
}

#[derive(Clone, Default)]
pub struct Image {
    pub blobs: BTreeMap<String, Vec<u8>>,
    /// It lists a manifest for another machine first.
    pub index: Value,
}

impl Image {
    /// `settings` has Docker's keys, such as `Env`.
    pub fn new(layers: &[Vec<u8>], settings: Value) -> Self {
        let mut image = Self::default();
        let layers = Vec::from_iter(layers.iter().map(|layer| image.add(layer.clone())));
        let config = json!({ "os": "linux", "architecture": ARCHITECTURE, "config": settings });
        let config = image.add(config.to_string().into());
        let manifest = json!({ "schemaVersion": 2, "config": config, "layers": layers });
        let (mut ours, mut other) =
            (image.add(manifest.to_string().into()), image.add(b"{}".into()));
        ours["platform"] = json!({ "os": "linux", "architecture": ARCHITECTURE });
        other["platform"] = json!({ "os": "linux", "architecture": "s390x" });
        Self { index: json!({ "schemaVersion": 2, "manifests": [other, ours] }), ..image }
    }

    fn add(&mut self, blob: Vec<u8>) -> Value {
        let descriptor = json!({ "digest": digest(&blob), "size": blob.len() });
        self.blobs.insert(digest(&blob), blob);
        descriptor
    }

    fn files(&self) -> Vec<(String, Vec<u8>)> {
        let mut files = vec![
            ("oci-layout".into(), br#"{"imageLayoutVersion":"1.0.0"}"#.into()),
            ("index.json".into(), self.index.to_string().into()),
        ];
        let path = |digest: &str| format!("blobs/{}", digest.replace(':', "/"));
        files.extend(self.blobs.iter().map(|(digest, blob)| (path(digest), blob.clone())));
        files
    }

    pub fn archive(&self) -> Vec<u8> {
        let add = |all: Layer, (path, bytes): (String, Vec<u8>)| {
            all.entry(EntryType::Regular, 0o644, &format!("./{path}"), &bytes)
        };
        self.files().into_iter().fold(Layer::new(), add).tar()
    }

    pub fn write_layout(&self, folder: &Path) {
        fs::create_dir_all(folder.join("blobs/sha256")).unwrap();
        self.files()
            .into_iter()
            .for_each(|(path, bytes)| fs::write(folder.join(path), bytes).unwrap());
    }
}

impl Hosting {
    pub fn for_each_user() -> impl Iterator<Item = Self> {
        crate::support::Fixture::for_each_user().into_iter().map(|fixture| Self { fixture })
    }

    /// Gives the complaint, if the archive is refused.
    pub fn try_add(&self, name: &str, archive: &[u8], flags: &[&str]) -> Result<PathBuf, String> {
        let file = self.fixture.base.join("image");
        fs::write(&file, archive).unwrap();
        let mut command = self.fixture.command();
        self.finish_adding(
            name,
            command.args(["template", "add", name, "--from"]).arg(file).args(flags),
        )
    }

    /// Gives the template's files, as the host has them. A refusal must have left nothing.
    pub fn finish_adding(&self, name: &str, command: &mut Command) -> Result<PathBuf, String> {
        let before = self.template_dirs();
        let output = command.output().unwrap();
        if output.status.success() {
            return Ok(self.fixture.state.join("hosting/templates").join(name).join("root"));
        }
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), self.template_dirs()), (Some(1), before), "{complaint}");
        Err(complaint)
    }

    #[track_caller]
    pub fn add(&self, name: &str, archive: &[u8]) -> PathBuf {
        self.try_add(name, archive, &[]).unwrap()
    }

    pub fn template_dirs(&self) -> BTreeSet<String> {
        names(&self.fixture.state.join("hosting/templates"))
    }
}

pub fn names(folder: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

pub fn read(root: &Path, path: &str) -> String {
    fs::read_to_string(root.join(path)).unwrap()
}
