//! Takes commits from a folder of objects that an agent wrote into the user's repository.
//!
//! Git always runs on the user's own git folder, and never sees another configuration, hook, ref or
//! list of alternates. Only the first step reads the agent's objects, and it is confined:
//!
//! 1. `pack-objects` packs what the new refs lead to.
//! 2. `index-pack --strict` computes each id anew and checks each object, into a scratch folder.
//! 3. `rev-list` checks that nothing is missing. Every later question is about these objects.
//! 4. When the user applies the draft, the same pack is checked into the repository.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, MetadataExt};

use super::ambient::{Confine, Invocation};
use super::repository::Repository;
use crate::root::{BypassPolicy, Folder, Kind};

const UNCHECKED: &str = "unchecked";
const CHECKED: &str = "checked";
const PACK: &str = "pack";
const MAX_PACK_BYTES: u64 = 16 << 30;
/// A few small trees can spell out a billion paths.
const MAX_ANSWER_BYTES: u64 = 64 << 20;

pub(crate) struct Transfer {
    repository: Repository,
    scratch: Folder,
}

/// A path that differs. `None` is no entry, and an entry is its mode and id.
pub(crate) struct Difference {
    /// Absolute.
    pub(crate) path: PathBuf,
    pub(crate) new: Option<(u32, String)>,
}

impl Transfer {
    /// `scratch` is an empty folder, on the filesystem of `objects`.
    pub(crate) fn receive(
        repository: Repository,
        scratch: Folder,
        objects: Option<&Folder>,
        tips: &[&str],
        known: &[&str],
        confine: Confine,
    ) -> io::Result<Self> {
        let transfer = Self { repository, scratch };
        let dir = transfer.scratch.dir();
        let users = transfer.repository.common.path().join("objects");
        for name in [UNCHECKED, CHECKED] {
            dir.create_dir_all(format!("{name}/info"))?;
            dir.create_dir(format!("{name}/pack"))?;
            dir.write(format!("{name}/info/alternates"), users.as_os_str().as_bytes())?;
        }
        if let Some(objects) = objects {
            link_objects(objects, &dir.open_dir(UNCHECKED)?)?;
        }

        let excluded = known.iter().map(|id| format!("^{id}\n"));
        let revisions: String = tips.iter().map(|id| format!("{id}\n")).chain(excluded).collect();
        let pack = "pack-objects --revs --stdout -q --threads=1 --window=0 --no-use-bitmap-index";
        let mut packer = transfer.git(Some(UNCHECKED), pack, &[]);
        packer.confine = Some(confine);
        packer.require(revisions.as_bytes(), &mut dir.create(PACK)?, MAX_PACK_BYTES)?;

        transfer.index_pack(transfer.git(Some(CHECKED), "index-pack --strict --stdin", &[]))?;
        transfer.ask("rev-list --objects --quiet --stdin", &[], revisions.as_bytes())?;
        Ok(transfer)
    }

    pub(crate) fn repository(&self) -> &Repository {
        &self.repository
    }

    /// The commit that `id` is, or that it leads to as a tag.
    pub(crate) fn commit_of(&self, id: &str) -> io::Result<Option<String>> {
        let asked = format!("{id}^{{commit}}\n");
        let answer = self.ask("cat-file --batch-check", &[], asked.as_bytes())?;
        Ok(String::from_utf8_lossy(&answer).split_once(" commit ").map(|(id, _)| id.to_owned()))
    }

    pub(crate) fn is_ancestor(&self, older: &str, newer: &str) -> io::Result<bool> {
        let git = self.git(Some(CHECKED), "merge-base --is-ancestor", &[older, newer]);
        Ok(older == newer || git.run(io::empty(), &mut io::sink(), MAX_ANSWER_BYTES)?)
    }

    /// The id and subject of each commit of `tip` that `base` lacks, or else that every ref of the
    /// user's lacks. The newest is first.
    pub(crate) fn commits(
        &self,
        tip: &str,
        base: Option<&str>,
    ) -> io::Result<Vec<(String, String)>> {
        let range = [tip, "--not", base.unwrap_or("--all"), "--"];
        let answer = self.ask("rev-list --topo-order --pretty=oneline", &range, b"")?;
        let answer = String::from_utf8_lossy(&answer);
        let lines = answer.split_terminator('\n').map(|it| it.split_once(' ').unwrap_or((it, "")));
        Ok(lines.map(|(id, subject)| (id.into(), subject.into())).collect())
    }

    /// Every path that one of these commits changes, even if a later one changes it back.
    pub(crate) fn touched_by<'a>(
        &self,
        commits: impl Iterator<Item = &'a str>,
    ) -> io::Result<Vec<PathBuf>> {
        let ids: String = commits.map(|id| format!("{id}\n")).collect();
        let list =
            "diff-tree --stdin -r -c -z --root --name-only --no-commit-id --ignore-submodules=none";
        let answer = self.ask(list, &[], ids.as_bytes())?;
        let names = answer.split(|byte| *byte == 0).filter(|name| !name.is_empty());
        Ok(names.map(|name| self.absolute(name)).collect())
    }

    /// The first parent, if it has one.
    pub(crate) fn parent(&self, commit: &str) -> io::Result<Option<String>> {
        let answer = self.ask("rev-list --parents --max-count=1", &[commit, "--"], b"")?;
        Ok(String::from_utf8_lossy(&answer).split_whitespace().nth(1).map(str::to_owned))
    }

    /// `None` stands for no commit, and so for no files.
    pub(crate) fn differences(&self, old: Option<&str>, new: &str) -> io::Result<Vec<Difference>> {
        self.raw_diff("diff-tree -r -z --ignore-submodules=none", &[&self.or_empty(old), new, "--"])
    }

    /// What the user's index has that `commit` hasn't. A path that isn't merged has no entry.
    pub(crate) fn staged(&self, commit: Option<&str>) -> io::Result<Vec<Difference>> {
        self.raw_diff(
            "diff-index --cached -z --ignore-submodules=none",
            &[&self.or_empty(commit), "--"],
        )
    }

    pub(crate) fn patch(
        &self,
        old: Option<&str>,
        new: &str,
        paths: &[&Path],
    ) -> io::Result<Vec<u8>> {
        let diff =
            "diff-tree -r -p --no-ext-diff --no-textconv --no-color --ignore-submodules=none";
        let mut git = self.git(Some(CHECKED), diff, &[&self.or_empty(old), new, "--"]);
        git.arguments.extend(paths.iter().map(|path| self.relative(path).to_owned()));
        let mut patch = Vec::new();
        git.require(io::empty(), &mut patch, MAX_ANSWER_BYTES).map(|()| patch)
    }

    /// Puts the objects into the user's repository. Nothing leads to them yet.
    pub(crate) fn store_objects(&self) -> io::Result<()> {
        self.index_pack(self.writer("index-pack --strict --stdin", &[])?)
    }

    /// Brings the index from one commit to the other, and keeps what is staged, except at `replaced`.
    /// No file of the work tree is written.
    pub(crate) fn advance_index(
        &self,
        old: Option<&str>,
        new: &str,
        replaced: &[Difference],
    ) -> io::Result<()> {
        let no_entry = (0, "0".repeat(new.len()));
        let mut entries = Vec::new();
        for Difference { path, new } in replaced {
            let (mode, id) = new.as_ref().unwrap_or(&no_entry);
            write!(entries, "{mode:o} {id}\t")?;
            entries.extend(self.relative(path).as_bytes().iter().chain(b"\0"));
        }
        if !entries.is_empty() {
            let git = self.writer("update-index -z --index-info", &[])?;
            git.require(&entries[..], &mut io::sink(), MAX_ANSWER_BYTES)?;
        }
        let merge = "read-tree -m -i --no-recurse-submodules";
        let git = self.writer(merge, &[&self.or_empty(old), new])?;
        git.require(io::empty(), &mut io::sink(), MAX_ANSWER_BYTES)
    }

    /// Fails unless the ref still holds `old`.
    pub(crate) fn set_ref(
        &self,
        name: &str,
        old: Option<&str>,
        new: &str,
        why: &str,
    ) -> io::Result<()> {
        let git = self.writer("update-ref -m", &[why, name, new, old.unwrap_or_default()])?;
        git.require(io::empty(), &mut io::sink(), MAX_ANSWER_BYTES)
    }

    fn index_pack(&self, git: Invocation) -> io::Result<()> {
        let mut pack = self.scratch.dir().open(PACK)?;
        let mut header = [0; 12];
        pack.read_exact(&mut header)?;
        if header.ends_with(&[0; 4]) {
            return Ok(());
        }
        git.require(header.as_slice().chain(pack), &mut io::sink(), MAX_ANSWER_BYTES)
    }

    fn raw_diff(&self, command: &str, values: &[&str]) -> io::Result<Vec<Difference>> {
        let answer = self.ask(command, values, b"")?;
        let (mut fields, mut found) = (answer.split(|byte| *byte == 0), Vec::new());
        // `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`, and then the path.
        while let (Some(summary), Some(path)) = (fields.next(), fields.next()) {
            let summary = String::from_utf8_lossy(summary);
            let parts: Vec<_> = summary.split(' ').collect();
            let mode = parts.get(1).and_then(|it| u32::from_str_radix(it, 8).ok());
            let new = mode.filter(|mode| *mode != 0).zip(parts.get(3).map(|id| (*id).to_owned()));
            found.push(Difference { path: self.absolute(path), new });
        }
        Ok(found)
    }

    fn ask(&self, command: &str, values: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        let mut answer = Vec::new();
        self.git(Some(CHECKED), command, values).require(input, &mut answer, MAX_ANSWER_BYTES)?;
        Ok(answer)
    }

    /// `objects` is the scratch folder that git has beside the user's objects, and writes to.
    fn git(&self, objects: Option<&str>, command: &str, values: &[&str]) -> Invocation {
        let Repository { work_tree, own, .. } = &self.repository;
        let mut git = Invocation::new(work_tree, command.split(' ').chain(values.iter().copied()));
        git.set("GIT_DIR", own.path());
        git.set("GIT_WORK_TREE", work_tree);
        git.set("GIT_NO_REPLACE_OBJECTS", "1");
        git.set("GIT_LITERAL_PATHSPECS", "1");
        if let Some(name) = objects {
            git.set("GIT_OBJECT_DIRECTORY", self.scratch.path().join(name));
        }
        git
    }

    /// Changes the user's repository, as its owner, and runs none of the user's programs: writing
    /// the index can run a filter, and the draft's `.gitattributes` would choose which.
    fn writer(&self, command: &str, values: &[&str]) -> io::Result<Invocation> {
        let mut keys = Vec::new();
        let list = self.git(None, "config -z --name-only --get-regexp", &["^(filter|hook)\\."]);
        list.run(io::empty(), &mut keys, MAX_ANSWER_BYTES)?;
        let mut settings = vec![(OsString::from("core.hooksPath"), "/dev/null")];
        for key in keys.split(|byte| *byte == 0) {
            let Some(dot) = memchr::memrchr(b'.', key) else { continue };
            let off: &[_] = match key.starts_with(b"hook.") {
                true => &[("enabled", "false")],
                false => &[("clean", ""), ("smudge", ""), ("process", ""), ("required", "false")],
            };
            for (name, value) in off {
                let key = [&key[..=dot], name.as_bytes()].concat();
                settings.push((OsStr::from_bytes(&key).to_owned(), value));
            }
        }
        let mut git = self.git(None, command, values);
        git.set("GIT_CONFIG_COUNT", settings.len().to_string());
        for (position, (key, value)) in settings.into_iter().enumerate() {
            git.set(&format!("GIT_CONFIG_KEY_{position}"), key);
            git.set(&format!("GIT_CONFIG_VALUE_{position}"), value);
        }
        let owner = self.repository.own.own_metadata()?;
        let is_anothers = rustix::process::geteuid().is_root() && owner.uid() != 0;
        git.user = is_anothers.then(|| (owner.uid(), owner.gid()));
        Ok(git)
    }

    fn or_empty(&self, commit: Option<&str>) -> String {
        commit.map_or_else(|| self.repository.format().id("tree", b""), str::to_owned)
    }

    fn absolute(&self, name: &[u8]) -> PathBuf {
        self.repository.work_tree.join(OsStr::from_bytes(name))
    }

    fn relative<'p>(&self, path: &'p Path) -> &'p OsStr {
        path.strip_prefix(&self.repository.work_tree).unwrap_or(path).as_os_str()
    }
}

/// Gives `to` a hard link to each loose object and pack. All else stays behind: alternates, commit
/// graphs and bitmaps, and links and FIFOs under any name.
fn link_objects(objects: &Folder, to: &Dir) -> io::Result<()> {
    let is_hex = |name: &OsStr| name.as_bytes().iter().all(u8::is_ascii_hexdigit);
    for entry in objects.entries()? {
        let (name, kind) = entry?;
        if kind != Kind::Folder || !(name == "pack" || (name.len() == 2 && is_hex(&name))) {
            continue;
        }
        to.create_dir_all(&name)?;
        let (from, to) = (objects.open_folder(&name)?, to.open_dir(&name)?);
        for entry in from.entries()? {
            let (name, kind) = entry?;
            let is_pack =
                Path::new(&name).extension().is_some_and(|it| it == "pack" || it == "idx");
            if kind == Kind::File && (is_pack || is_hex(&name)) {
                rustix::fs::linkat(from.dir(), &name, &to, &name, rustix::fs::AtFlags::empty())?;
                // A running draft could have swapped it since it was listed.
                if !to.symlink_metadata(&name)?.is_file() {
                    to.remove_file(&name)?;
                }
            }
        }
    }
    Ok(())
}
