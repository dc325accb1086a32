//! An image's layers, unpacked beside canaries, with the kernel to say where a path in them leads.
//!
//! An input with a NUL is one layer as it is, with its checksums mended. In any other, a line is
//! `layer`, `workdir PATH`, or an entry: its type flag, its path, and its contents or its link's
//! target. `/out` in a target is the folder of canaries.
//!
//! An image names paths such as `/etc`, so Landlock keeps even a broken unpacker in the temporary folder.
#![no_main]
#![allow(clippy::disallowed_methods, reason = "the oracle is the ambient filesystem")]

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, panic, thread};

use cap_std::fs::Dir;
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
    path_beneath_rules,
};
use playground::fuzzing::unpack_image;
use playground_fuzz::mutate::{Random, by_words, replace};
use playground_fuzz::{ARENA, names, walk};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use tar::{EntryType, Header};

const MOST_BYTES: u64 = 1 << 20;
const DEEPEST: usize = 129;
const BLOCK: usize = 512;
const CONFINED: &str = "confined";

const WORDS: &str = "0 1 2 5 . .. / /out /out/f .wh. .wh..wh..opq etc run dev";
const PLACES: &str = "a b a/a a/b a/f b/a etc .wh.a a/.wh.f a/.wh..wh..opq";
const TARGETS: &str = "a b a/b a/f . .. / /out /out/f ../out ../out/f";

// Links that lead to one another reach no new code. So one mutation in eight draws a whole image of
// a few names.
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut random = Random(u64::from(!seed));
    if random.below(8) != 0 {
        return by_words(data, size, most, seed, WORDS);
    }
    let lines = 2 + random.below(6);
    let mut any = |words: &'static str| &words[random.part(words.as_bytes(), b" ")];
    let line = |_| format!("{} {} {}\n", any("0 1 2 2 5 layer"), any(PLACES), any(TARGETS));
    replace(data, size, most, 0..size, (0..lines).map(line).collect::<String>().as_bytes())
});

libfuzzer_sys::fuzz_target!(init: let_the_confined_thread_unwind(), |input: &[u8]| {
    ARENA.with(|arena| {
        arena.reset();
        let (work, temp) = (&arena.work, arena.temp.path());
        let image = match input.contains(&0) {
            true => Image { layers: vec![with_checksums(input)], ..Image::default() },
            false => Image::of(&String::from_utf8_lossy(input), &arena.base),
        };
        let top = Dir::open_ambient_dir(work, cap_std::ambient_authority()).unwrap();
        let unpack = || {
            confine_to(temp);
            let (copy, look) = (top.try_clone().unwrap(), || image.assert_last_entry(&top));
            unpack_image(copy, MOST_BYTES, &image.layers, &image.working, look)
        };
        let confined = thread::Builder::new().name(CONFINED.into());
        let outcome = thread::scope(|it| confined.spawn_scoped(it, unpack).unwrap().join().unwrap());

        arena.assert_nothing_outside_was_touched();
        let mut files = std::collections::HashMap::new();
        for (path, it) in walk(work) {
            assert!(it.is_dir() || it.is_file() || it.is_symlink(), "{path:?} is special");
            assert_eq!(it.mode() & 0o6000, 0, "{path:?} has a set-id bit");
            assert!(path.strip_prefix(work).unwrap().iter().count() <= DEEPEST);
            let size = if it.is_dir() { 4096 } else { it.len() * u64::from(it.is_file()) };
            let (_, other_names) = files.entry(it.ino()).or_insert((size, it.nlink()));
            *other_names = if it.is_dir() { 0 } else { *other_names - 1 };
        }
        assert!(files.values().all(|it| it.1 == 0), "a hard link leads outside");
        assert!(files.values().map(|it| it.0).sum::<u64>() <= MOST_BYTES, "it is too large");
        let Ok(working) = outcome else { return };
        // The sandbox mounts on these, so no link may lead to them.
        let working = working.unwrap_or("/".into());
        let mounted = ["/dev", "/proc", "/sys", "/run/playground"].map(Path::new);
        for path in mounted.into_iter().chain([&*working, "/etc".as_ref(), "/tmp".as_ref()]) {
            let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
            let opened = openat2(&top, path, OFlags::DIRECTORY, Mode::empty(), how);
            assert!(opened.is_ok(), "{path:?} is no real folder");
        }
        assert!(mounted.iter().all(|it| names(&work.join(it.strip_prefix("/").unwrap())) == 0));
    });
});

#[derive(Default)]
struct Image {
    layers: Vec<Vec<u8>>,
    working: String,
    /// A path, and the contents that it must have or that it must be gone.
    last_entry: Option<(String, Option<String>)>,
}

impl Image {
    fn of(script: &str, base: &Path) -> Self {
        let mut image = Self { layers: vec![Vec::new()], ..Self::default() };
        // An entry that takes the place of a link may cut its own path. Unknown flags are headers.
        let (mut links, mut is_plain) = (Vec::new(), true);
        for line in script.lines() {
            let mut words = line.splitn(3, ' ');
            let [flag, path, rest] = [(); 3].map(|()| words.next().unwrap_or_default());
            let rest = rest.replace("/out", &format!("{}/out", base.display()));
            let layer = image.layers.last_mut().unwrap();
            match flag.as_bytes() {
                b"layer" => image.layers.push(Vec::new()),
                b"workdir" => path.clone_into(&mut image.working),
                &[flag] => {
                    is_plain &= flag.is_ascii_digit();
                    let name = Path::new(path).file_name().and_then(|it| it.to_str());
                    let name = name.filter(|it| path.ends_with(it) && is_plain);
                    image.last_entry = match name.map(|it| (it, it.strip_prefix(".wh."))) {
                        Some((name, Some(gone))) if layer.is_empty() && gone != ".wh..opq" => {
                            Some((format!("{}{gone}", &path[..path.len() - name.len()]), None))
                        }
                        Some((name, None)) if flag == b'0' && !links.contains(&Some(name)) => {
                            Some((path.to_owned(), Some(rest.clone())))
                        }
                        _ => None,
                    };
                    links.extend(
                        b"12".contains(&flag).then(|| Path::new(path).file_name()?.to_str()),
                    );
                    add_entry(layer, flag, path, &rest);
                }
                _ => {}
            }
        }
        image
    }

    fn assert_last_entry(&self, top: &Dir) {
        let Some((path, expected)) = &self.last_entry else { return };
        let opened = loop {
            match openat2(top, path, OFlags::NOFOLLOW, Mode::empty(), ResolveFlags::IN_ROOT) {
                // Some rename or mount on this machine came between.
                Err(rustix::io::Errno::AGAIN) => {}
                // We follow more links than the kernel does.
                Err(rustix::io::Errno::LOOP) => return,
                opened => break opened,
            }
        };
        let mut found = String::new();
        match opened {
            Ok(file) => _ = fs::File::from(file).read_to_string(&mut found),
            // The entry may have replaced a folder that a link on its own path leads through.
            Err(rustix::io::Errno::NOTDIR) => return,
            Err(errno) => return assert_eq!(*expected, None, "{path}: {errno}"),
        }
        assert_eq!(*expected, Some(found), "{path}");
    }
}

fn add_entry(layer: &mut Vec<u8>, flag: u8, path: &str, rest: &str) {
    let (target, contents) = match flag {
        b'1' | b'2' => (rest, String::new()),
        // A pax record, after its own length.
        b'x' | b'g' => ("", format!("{:04} {rest}\n", rest.len() + 6)),
        _ => ("", rest.to_owned()),
    };
    let mut header = Header::new_gnu();
    let fields = header.as_old_mut();
    for (field, text, long) in
        [(&mut fields.name, path, b'L'), (&mut fields.linkname, target, b'K')]
    {
        match field.get_mut(..text.len()) {
            Some(field) => field.copy_from_slice(text.as_bytes()),
            None => add_entry(layer, long, "long", text),
        }
    }
    header.set_entry_type(EntryType::new(flag));
    header.set_mode(0o7777);
    header.set_size(contents.len() as u64);
    header.set_cksum();
    layer.extend(header.as_bytes().iter().chain(contents.as_bytes()));
    layer.resize(layer.len().next_multiple_of(BLOCK), 0);
}

fn with_checksums(archive: &[u8]) -> Vec<u8> {
    let mut archive = archive.to_vec();
    for block in archive.chunks_exact_mut(BLOCK).filter(|it| it[257..].starts_with(b"ustar")) {
        let mut header = Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    archive
}

/// libFuzzer saves a failing input on the thread that aborts, and that one may not write it.
fn let_the_confined_thread_unwind() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |info| match thread::current().name() {
        Some(CONFINED) => eprintln!("{info}"),
        _ => abort(info),
    }));
}

/// For this thread alone.
fn confine_to(folder: &Path) {
    let all = AccessFs::from_all(ABI::V2);
    let ruleset = Ruleset::default().handle_access(all).unwrap().create().unwrap();
    let status = ruleset.add_rules(path_beneath_rules([folder], all)).unwrap().restrict_self();
    assert_eq!(status.unwrap().ruleset, RulesetStatus::FullyEnforced, "this target needs Landlock");
}
