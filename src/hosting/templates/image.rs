//! An OCI image: from its index to its layers and settings, each checked against its digest.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest as _, Sha256};

use super::error::TemplateError;
use super::tree::Tree;
use super::unpack::apply_layer;

/// What registries have to accept of a manifest.
const LARGEST_DOCUMENT: u64 = 4 << 20;
const MOST_INDEXES: usize = 4;
const MOST_LAYERS: usize = 512;
/// Of all variables together. They go into every command's `execve`.
const MOST_VARIABLE_BYTES: usize = 64 << 10;

/// Where the parts of an image are kept.
pub(super) trait Blobs {
    fn open(&mut self, digest: &Digest, part: Part) -> Result<Box<dyn Read + '_>, TemplateError>;
}

#[derive(Clone, Copy)]
pub(super) enum Part {
    Manifest,
    Blob,
}

/// The hex of a SHA-256 hash, which is safe in a path and a URL.
#[derive(Clone, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub(super) struct Digest(pub(super) String);

/// What a sandbox takes of an image's configuration.
#[derive(Default)]
pub(super) struct Settings {
    pub(super) environment: BTreeMap<String, String>,
    pub(super) working_directory: String,
}

/// An index, or a manifest.
#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: Digest,
    size: u64,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Platform {
    os: Option<String>,
    architecture: Option<String>,
}

#[derive(Deserialize)]
struct Configuration {
    os: Option<String>,
    architecture: Option<String>,
    config: Option<RunConfiguration>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RunConfiguration {
    env: Option<Vec<String>>,
    working_dir: Option<String>,
}

/// Unpacks the image for this machine that the index or manifest `top` leads to.
pub(super) fn unpack(
    tree: &mut Tree,
    blobs: &mut impl Blobs,
    top: &[u8],
) -> Result<Settings, TemplateError> {
    let mut document: Document = parse(top)?;
    for _ in 0..MOST_INDEXES {
        let Some(listed) = document.manifests.take() else { break };
        document = parse(&read_checked(blobs, &choose(listed)?, Part::Manifest)?)?;
    }
    let configuration =
        document.config.ok_or_else(|| TemplateError::image("it has no manifest"))?;
    let settings = Settings::parse(&read_checked(blobs, &configuration, Part::Blob)?)?;
    let layers = document.layers.unwrap_or_default();
    check_layer_count(layers.len())?;
    // No layer is smaller unpacked than packed, but by a few bytes, so this spares the download.
    let packed = layers.iter().fold(0_u64, |sum, it| sum.saturating_add(it.size));
    if packed > tree.room() {
        tree.charge(packed)?;
    }
    for layer in layers {
        let stream = blobs.open(&layer.digest, Part::Blob)?.take(layer.size);
        let mut hashed = Hashed { stream, hasher: Sha256::new() };
        apply_layer(tree, &mut hashed)?;
        io::copy(&mut hashed, &mut io::sink())?;
        layer.digest.check(hashed.hasher)?;
    }
    Ok(settings)
}

pub(super) fn check_layer_count(count: usize) -> Result<(), TemplateError> {
    let too_many = || TemplateError::image(format_args!("it has over {MOST_LAYERS} layers"));
    if count > MOST_LAYERS { Err(too_many()) } else { Ok(()) }
}

pub(super) fn read_document(stream: impl Read) -> Result<Vec<u8>, TemplateError> {
    let mut bytes = Vec::new();
    if stream.take(LARGEST_DOCUMENT + 1).read_to_end(&mut bytes)? as u64 > LARGEST_DOCUMENT {
        return Err(TemplateError::image("one of its JSON documents is larger than 4 MiB"));
    }
    Ok(bytes)
}

pub(super) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, TemplateError> {
    serde_json::from_slice(json).map_err(TemplateError::image)
}

fn read_checked(
    blobs: &mut impl Blobs,
    Descriptor { digest, .. }: &Descriptor,
    part: Part,
) -> Result<Vec<u8>, TemplateError> {
    let bytes = read_document(blobs.open(digest, part)?)?;
    digest.check(Sha256::new_with_prefix(&bytes)).map(|()| bytes)
}

fn choose(mut listed: Vec<Descriptor>) -> Result<Descriptor, TemplateError> {
    listed.retain(|it| it.platform.as_ref().is_none_or(Platform::is_ours));
    let is_tagged = |it: &&Descriptor| {
        it.annotations
            .as_ref()
            .is_some_and(|it| it.contains_key("org.opencontainers.image.ref.name"))
    };
    let tagged: BTreeSet<_> = listed.iter().filter(is_tagged).map(|it| &it.digest.0).collect();
    if tagged.len() > 1 {
        return Err(several_images());
    }
    listed.into_iter().next().ok_or_else(for_another_machine)
}

pub(super) fn several_images() -> TemplateError {
    TemplateError::image("it holds several images; export one alone")
}

fn for_another_machine() -> TemplateError {
    TemplateError::image(format_args!("it is not for linux/{}", architecture()))
}

/// This machine's, by Go's name for it.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        same => same,
    }
}

impl Platform {
    fn is_ours(&self) -> bool {
        let is = |given: &Option<String>, ours| given.as_ref().is_none_or(|it| it == ours);
        is(&self.os, "linux") && is(&self.architecture, architecture())
    }
}

impl Settings {
    pub(super) fn parse(json: &[u8]) -> Result<Self, TemplateError> {
        let Configuration { os, architecture, config } = parse(json)?;
        if !(Platform { os, architecture }).is_ours() {
            return Err(for_another_machine());
        }
        let RunConfiguration { env, working_dir } = config.unwrap_or_default();
        let lines = env.unwrap_or_default();
        if lines.iter().map(|it| it.len() + 1).sum::<usize>() > MOST_VARIABLE_BYTES {
            return Err(TemplateError::image("its ENV is larger than 64 KiB"));
        }
        let variable = |line: &String| {
            let pair = line.split_once('=').filter(|it| !it.0.is_empty() && !line.contains('\0'));
            let malformed = || TemplateError::image(format_args!("its ENV has {line:?}"));
            pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or_else(malformed)
        };
        let environment = lines.iter().map(variable).collect::<Result<_, _>>()?;
        Ok(Self { environment, working_directory: working_dir.unwrap_or_default() })
    }
}

impl Digest {
    pub(super) fn check(&self, hasher: Sha256) -> Result<(), TemplateError> {
        let found: String = hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        let altered =
            || TemplateError::image(format_args!("sha256:{} doesn't match its digest", self.0));
        if found == self.0 { Ok(()) } else { Err(altered()) }
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let hex =
            text.strip_prefix("sha256:").filter(|it| it.len() == 64 && it.bytes().all(is_hex));
        hex.map(|it| Self(it.to_owned())).ok_or("a digest must be `sha256:` and 64 hex digits")
    }
}

struct Hashed<R> {
    stream: R,
    hasher: Sha256,
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
