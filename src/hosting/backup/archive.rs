//! The format: a POSIX tar, which `tar` can list and unpack.
//!
//! ```text
//! backup.json     the version
//! state/...       each folder before its entries
//! backup.blake3   the hash of every byte before this file's contents
//! ```
//!
//! Each entry has an extended header with its path and time. A file with holes is in GNU's sparse
//! format 1.0. The `tar` crate encodes the headers; its reader would hold an extended header of any
//! size in memory, and give a hole as that many zeros.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};

use super::error::BackupError;
use crate::hosting::tenants::copying::{Attributes, MOST_EXTENTS};

pub(super) const TOP: &str = "state";
const VERSION: u32 = 1;
const MANIFEST: &str = "backup.json";
const CHECKSUM: &str = "backup.blake3";
const BLOCK: usize = 512;
const BUFFER: usize = 256 << 10;
const LONGEST_HEADER: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    version: u32,
    /// Only root's tenants have uids of their own.
    #[serde(default)]
    pub(super) by_root: bool,
}

/// An entry, without a file's contents.
#[derive(Default)]
pub(super) struct Member {
    pub(super) path: PathBuf,
    pub(super) kind: Kind,
    pub(super) mode: u32,
    pub(super) owner: (u32, u32),
    /// Seconds and nanoseconds.
    pub(super) modified: (i64, u32),
    pub(super) attributes: Attributes,
}

#[derive(Default)]
pub(super) enum Kind {
    #[default]
    Folder,
    /// Its length, and the offset and length of each part that is no hole.
    File(u64, Vec<(u64, u64)>),
    Symlink(PathBuf),
    /// To an earlier member.
    HardLink(PathBuf),
    Fifo,
    Whiteout,
}

impl Kind {
    /// Whether its list of parts is full, so that the last may span holes of any size.
    pub(super) fn has_too_many_holes(&self) -> bool {
        matches!(self, Self::File(_, extents) if extents.len() >= MOST_EXTENTS)
    }
}

struct Hashed<T> {
    stream: T,
    hasher: blake3::Hasher,
    bytes: u64,
}

impl<T> Hashed<T> {
    fn new(stream: T) -> Self {
        Self { stream, hasher: blake3::Hasher::new(), bytes: 0 }
    }

    fn count(&mut self, bytes: &[u8]) -> usize {
        self.hasher.update(bytes);
        self.bytes += bytes.len() as u64;
        bytes.len()
    }

    fn padding(&self) -> usize {
        (self.bytes.next_multiple_of(BLOCK as u64) - self.bytes) as usize
    }
}

impl<T: Write> Write for Hashed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.stream.write(bytes)?;
        Ok(self.count(&bytes[..length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

impl<T: Read> Read for Hashed<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        Ok(self.count(&buffer[..length]))
    }
}

pub(super) struct Writer<'a>(Hashed<BufWriter<&'a File>>);

impl<'a> Writer<'a> {
    pub(super) fn new(output: &'a File, by_root: bool) -> io::Result<Self> {
        let mut writer = Self(Hashed::new(BufWriter::with_capacity(BUFFER, output)));
        let manifest = serde_json::to_vec(&Manifest { version: VERSION, by_root })?;
        writer.plain_header(EntryType::Regular, MANIFEST, manifest.len())?;
        writer.padded(&manifest).map(|()| writer)
    }

    /// Says whether `contents` had all the bytes that the member promises. Zeros replace the rest.
    pub(super) fn add(&mut self, member: &Member, contents: Option<&File>) -> io::Result<bool> {
        let (mut extended, mut map, mut size) = (Vec::new(), String::new(), 0);
        let mut set = |key: &[u8], value: &[u8]| extended.extend(record(key, value));
        let (mut path_key, mut extents) = (&b"path"[..], &[][..]);
        let kind = match &member.kind {
            Kind::Folder => EntryType::Directory,
            Kind::Fifo => EntryType::Fifo,
            Kind::Whiteout => EntryType::Char,
            Kind::Symlink(target) | Kind::HardLink(target) => {
                set(b"linkpath", target.as_os_str().as_bytes());
                if matches!(member.kind, Kind::Symlink(_)) {
                    EntryType::Symlink
                } else {
                    EntryType::Link
                }
            }
            Kind::File(length, parts) => {
                (extents, size) = (parts, parts.iter().map(|(_, length)| length).sum());
                if size != *length {
                    set(b"GNU.sparse.major", b"1");
                    set(b"GNU.sparse.minor", b"0");
                    set(b"GNU.sparse.realsize", length.to_string().as_bytes());
                    path_key = b"GNU.sparse.name";
                    let lines: String =
                        parts.iter().map(|(at, length)| format!("{at}\n{length}\n")).collect();
                    map = format!("{}\n{lines}{length}\n0\n", parts.len() + 1);
                }
                EntryType::Regular
            }
        };
        set(path_key, member.path.as_os_str().as_bytes());
        set(b"mtime", format!("{}.{:09}", member.modified.0, member.modified.1).as_bytes());
        for (name, value) in &member.attributes {
            set(&[b"SCHILY.xattr.", &name[..]].concat(), value);
        }
        self.plain_header(EntryType::XHeader, "extended", extended.len())?;
        self.padded(&extended)?;

        let mut header = header(kind, "entry", size + map.len().next_multiple_of(BLOCK) as u64)?;
        header.set_mode(member.mode);
        header.set_uid(member.owner.0.into());
        header.set_gid(member.owner.1.into());
        if matches!(member.kind, Kind::Symlink(_) | Kind::HardLink(_)) {
            header.set_link_name("target")?;
        }
        header.set_cksum();
        self.0.write_all(header.as_bytes())?;
        self.padded(map.as_bytes())?;
        let mut is_whole = true;
        for (mut file, &(offset, length)) in extents.iter().filter_map(|it| Some((contents?, it))) {
            file.seek(SeekFrom::Start(offset))?;
            let missing = length - io::copy(&mut file.take(length), &mut self.0)?;
            io::copy(&mut io::repeat(0).take(missing), &mut self.0)?;
            is_whole &= missing == 0;
        }
        self.padded(&[]).map(|()| is_whole)
    }

    /// Gives the archive's length.
    pub(super) fn finish(mut self) -> io::Result<u64> {
        self.plain_header(EntryType::Regular, CHECKSUM, 2 * blake3::OUT_LEN)?;
        let ending = ending(&self.0.hasher);
        self.0.write_all(&ending)?;
        self.0.flush().map(|()| self.0.bytes)
    }

    fn plain_header(&mut self, kind: EntryType, name: &str, size: usize) -> io::Result<()> {
        self.0.write_all(header(kind, name, size as u64)?.as_bytes())
    }

    fn padded(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)?;
        self.0.write_all(&[0; BLOCK][..self.0.padding()])
    }
}

fn header(kind: EntryType, name: &str, size: u64) -> io::Result<Header> {
    let mut header = Header::new_ustar();
    header.set_path(name)?;
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_device_major(0)?;
    header.set_device_minor(0)?;
    header.set_cksum();
    Ok(header)
}

/// `LENGTH KEY=VALUE\n`, where the length counts its own digits too.
fn record(key: &[u8], value: &[u8]) -> Vec<u8> {
    let rest = key.len() + value.len() + 3;
    let digits = |number: usize| number.to_string().len();
    let length = rest + digits(rest + digits(rest));
    [format!("{length} ").as_bytes(), key, b"=", value, b"\n"].concat()
}

/// The checksum's block, and the two empty ones that end a tar.
fn ending(hasher: &blake3::Hasher) -> Vec<u8> {
    let mut ending = hasher.finalize().to_hex().as_bytes().to_vec();
    ending.resize(3 * BLOCK, 0);
    ending
}

pub(super) struct Reader {
    input: Hashed<BufReader<File>>,
    /// For messages.
    path: PathBuf,
}

impl Reader {
    pub(super) fn new(input: File, path: &Path) -> Result<(Self, Manifest), BackupError> {
        let input = Hashed::new(BufReader::with_capacity(BUFFER, input));
        let mut reader = Self { input, path: path.to_owned() };
        let header = reader.header()?;
        if *header.path_bytes() != *MANIFEST.as_bytes() {
            return Err(BackupError::Damaged("it doesn't start with backup.json"));
        }
        let manifest: Manifest = serde_json::from_slice(&reader.small_contents(&header)?)
            .map_err(|_| BackupError::Damaged("its backup.json can't be read"))?;
        if manifest.version == VERSION {
            Ok((reader, manifest))
        } else {
            Err(BackupError::TooNew(manifest.version))
        }
    }

    /// `None` only at the end of an archive that is whole. After a file, call [`Self::fill`].
    pub(super) fn next(&mut self) -> Result<Option<Member>, BackupError> {
        let malformed = || BackupError::Damaged("an entry's header is malformed");
        let first = self.header()?;
        if first.entry_type() != EntryType::XHeader {
            return self.check_ending(&first).map(|()| None);
        }
        let extended = self.small_contents(&first)?;
        let (header, mut member) = (self.header()?, Member::default());
        let (mut target, mut real_size) = (PathBuf::new(), None);
        let mut rest = &extended[..];
        while !rest.is_empty() {
            let (key, value) = next_record(&mut rest).ok_or_else(malformed)?;
            match key {
                b"path" | b"GNU.sparse.name" => {
                    member.path = OsString::from_vec(value.into()).into()
                }
                b"linkpath" => target = OsString::from_vec(value.into()).into(),
                b"mtime" => member.modified = time(value).ok_or_else(malformed)?,
                b"GNU.sparse.realsize" => real_size = Some(number(value).ok_or_else(malformed)?),
                _ => member.attributes.extend(
                    key.strip_prefix(b"SCHILY.xattr.").map(|name| (name.into(), value.into())),
                ),
            }
        }
        let id = |id: io::Result<u64>| u32::try_from(id.ok()?).ok().filter(|id| *id != u32::MAX);
        member.owner = id(header.uid()).zip(id(header.gid())).ok_or_else(malformed)?;
        member.mode = header.mode().map_err(|_| malformed())?;
        let size = header.entry_size().map_err(|_| malformed())?;
        let device = [header.device_major(), header.device_minor()].map(|it| it.ok().flatten());
        member.kind = match (header.entry_type(), size, real_size) {
            (EntryType::Regular, _, Some(length)) => Kind::File(length, self.extents()?),
            (EntryType::Regular, _, None) => Kind::File(size, vec![(0, size)]),
            (EntryType::Directory, 0, _) => Kind::Folder,
            (EntryType::Symlink, 0, _) => Kind::Symlink(target),
            (EntryType::Link, 0, _) => Kind::HardLink(target),
            (EntryType::Fifo, 0, _) => Kind::Fifo,
            (EntryType::Char, 0, _) if device == [Some(0); 2] => Kind::Whiteout,
            _ => {
                return Err(BackupError::Refused {
                    path: member.path,
                    fault: "is no file, folder or link",
                });
            }
        };
        Ok(Some(member))
    }

    /// Writes the contents of the file that [`Self::next`] gave. An archive that ends in them is
    /// found out by the next call.
    pub(super) fn fill(
        &mut self,
        mut file: &File,
        length: u64,
        extents: &[(u64, u64)],
    ) -> io::Result<()> {
        for &(offset, length) in extents {
            file.seek(SeekFrom::Start(offset))?;
            if io::copy(&mut (&mut self.input).take(length), &mut file)? < length {
                return Ok(());
            }
        }
        file.set_len(length)
    }

    fn extents(&mut self) -> Result<Vec<(u64, u64)>, BackupError> {
        let malformed = || BackupError::Damaged("a sparse file's map is malformed");
        let mut next = || -> Result<u64, BackupError> {
            let mut digits = Vec::new();
            while digits.last() != Some(&b'\n') && digits.len() <= 20 {
                digits.extend(self.bytes(1)?);
            }
            digits.strip_suffix(b"\n").and_then(number).ok_or_else(malformed)
        };
        let count = next()?;
        if count > MOST_EXTENTS as u64 + 1 {
            return Err(malformed());
        }
        let extents =
            (0..count).map(|_| Ok((next()?, next()?))).collect::<Result<_, BackupError>>()?;
        self.bytes(self.input.padding()).map(|_| extents)
    }

    fn check_ending(&mut self, header: &Header) -> Result<(), BackupError> {
        let expected = ending(&self.input.hasher);
        if *header.path_bytes() != *CHECKSUM.as_bytes() {
            return Err(BackupError::Damaged("an entry is not in its format"));
        } else if self.bytes(expected.len())? != expected {
            return Err(BackupError::Damaged("its checksum doesn't match"));
        }
        match self.input.stream.fill_buf() {
            Ok([]) => Ok(()),
            _ => Err(BackupError::Damaged("something follows its end")),
        }
    }

    fn header(&mut self) -> Result<Header, BackupError> {
        self.bytes(self.input.padding())?;
        Ok(Header::from_byte_slice(&self.bytes(BLOCK)?).clone())
    }

    fn small_contents(&mut self, header: &Header) -> Result<Vec<u8>, BackupError> {
        let size = header.entry_size().ok().filter(|size| *size <= LONGEST_HEADER);
        self.bytes(size.ok_or(BackupError::Damaged("a header is too long"))? as usize)
    }

    fn bytes(&mut self, length: usize) -> Result<Vec<u8>, BackupError> {
        let mut bytes = vec![0; length];
        match self.input.read_exact(&mut bytes) {
            Ok(()) => Ok(bytes),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                Err(BackupError::Truncated)
            }
            Err(cause) => Err(BackupError::Read { path: self.path.clone(), cause }),
        }
    }
}

fn next_record<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let space = memchr::memchr(b' ', rest)?;
    let (record, after) = rest.split_at_checked(number(&rest[..space])?)?;
    *rest = after;
    let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
    let equals = memchr::memchr(b'=', pair)?;
    Some((&pair[..equals], &pair[equals + 1..]))
}

fn time(text: &[u8]) -> Option<(i64, u32)> {
    let point = memchr::memchr(b'.', text)?;
    number(&text[..point]).zip(number(&text[point + 1..]).filter(|it| *it < 1_000_000_000))
}

fn number<T: FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}
