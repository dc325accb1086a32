//! Images that aim at the host.

use std::os::unix::fs::MetadataExt;

use serde_json::json;
use tar::EntryType;

use super::images::{Image, Layer, digest, gzip, names, read};
use crate::harness::Hosting;
use crate::support::{assert_has, assert_lacks};

#[test]
fn no_entry_link_or_whiteout_of_an_image_reaches_the_host() {
    for hosting in Hosting::for_each_user() {
        let out = hosting.fixture.out.to_str().unwrap();
        let (climb, canary) = (format!("{}{out}", "../".repeat(12)), format!("{out}/canary"));
        // These are taken, and stay in the image.
        let first = Layer::new()
            .symlink("absolute", out)
            .symlink("relative", &climb)
            .symlink("to-canary", &canary)
            .symlink("to-folder", out)
            .symlink("etc", out)
            .symlink("home", out)
            .symlink("run", out)
            .file("absolute/one", "1")
            .file("relative/two", "2")
            .file(&format!("{out}/three"), "3");
        let second = Layer::new()
            .file("absolute/.wh.canary", "")
            .hard_link("second-name", "to-canary")
            .file("to-canary", "replaced")
            .entry(EntryType::Directory, 0o777, "to-folder", &[]);
        let image =
            Image::new(&[first.tar(), second.tar()], json!({ "WorkingDir": "/relative/work" }));
        let before = hosting.fixture.out.metadata().unwrap().mode();
        let root = hosting.add("inside", &image.archive());
        assert_eq!(Vec::from_iter(names(&root.join(&out[1..]))), ["one", "three", "two", "work"]);
        assert_eq!(read(&root, "to-canary"), "replaced");
        assert!(root.join("second-name").is_symlink() && !root.join("etc").is_symlink());
        hosting.add("opaque", &Layer::new().symlink("l", out).file("l/.wh..wh..opq", "").tar());

        for (layer, complaint) in [
            (Layer::new().file(&format!("{climb}/new"), "x"), "`..`"),
            (Layer::new().file(&format!("{climb}/.wh.canary"), ""), "`..`"),
            (Layer::new().hard_link("h", format!("{climb}/canary")), "`..`"),
            (Layer::new().hard_link("h", &canary), "No such file"),
            (Layer::new().symlink("l", out).hard_link("h", "l/canary"), "No such file"),
            (Layer::new().file(".wh...", ""), "names no file"),
            (Layer::new().file("a/.wh.", ""), "names no file"),
            (Layer::new().symlink(".", out), "is a directory"),
            (Layer::new().symlink("loop", "loop").file("loop/x", ""), "too many links"),
        ] {
            assert_has(hosting.try_add("refused", &layer.tar(), &[]).unwrap_err(), complaint);
        }
        hosting.fixture.assert_canary_intact();
        assert_eq!(Vec::from_iter(names(&hosting.fixture.out)), ["canary"]);
        assert_eq!(hosting.fixture.out.metadata().unwrap().mode(), before);
    }
}

#[test]
fn setuid_bits_devices_and_attributes_are_dropped() {
    let hosting = Hosting::new();
    let layer = Layer::new()
        .entry(EntryType::XHeader, 0, "x", b"30 SCHILY.xattr.user.note=abc\n")
        .entry(EntryType::Regular, 0o6755, "odd/su", b"x")
        .entry(EntryType::Char, 0o666, "odd/char", &[])
        .entry(EntryType::Block, 0o666, "odd/block", &[])
        .entry(EntryType::Fifo, 0o666, "odd/fifo", &[]);
    let odd = hosting.add("t", &layer.tar()).join("odd");
    assert_eq!(Vec::from_iter(names(&odd)), ["su"]);
    assert_eq!(odd.join("su").metadata().unwrap().mode() & 0o7777, 0o755);
    assert!(rustix::fs::getxattr(odd.join("su"), "user.note", &mut [0_u8; 8][..]).is_err());
    assert_has(hosting.run(&["template", "list", "--json"]), "\"dropped\": 3");
}

#[test]
fn sizes_depth_and_headers_are_bounded() {
    let hosting = Hosting::new();
    let zeros = || Layer::new().entry(EntryType::Regular, 0o644, "zeros", &vec![0; 2 << 20]).tar();
    let (bomb, small) =
        (Image::new(&[gzip(&zeros())], json!({})).archive(), ["--max-size", "1MiB"]);
    for archive in [&bomb, &gzip(&zeros())] {
        assert_has(hosting.try_add("t", archive, &small).unwrap_err(), "--max-size");
    }
    hosting.try_add("control", &bomb, &["--max-size", "3MiB"]).unwrap();

    let claiming =
        |kind, size| Layer::new().raw((kind, 0o644), ["x", ""], size, &vec![b'a'; 2 << 20]);
    for (layer, complaint) in [
        (claiming(EntryType::Regular, 1 << 40), "--max-size"),
        (claiming(EntryType::Directory, 1 << 40), "--max-size"),
        (claiming(EntryType::Regular, 3 << 20), "cut short"),
        (claiming(EntryType::GNULongName, 1 << 40), "headers are too long"),
        (claiming(EntryType::XHeader, 1 << 40), "headers are too long"),
        (Layer::new().file(&"d/".repeat(200), ""), "too deep"),
    ] {
        let image = Image::new(&[layer.tar()], json!({}));
        assert_has(hosting.try_add("t", &image.archive(), &[]).unwrap_err(), complaint);
    }
}

#[test]
fn an_altered_or_unfit_image_is_refused_and_cannot_drive_the_terminal() {
    let hosting = Hosting::new();
    let layer = Layer::new().file("a", "honest").tar();
    let with = |settings| Image::new(std::slice::from_ref(&layer), settings);
    let refusal = |image: Image| hosting.try_add("t", &image.archive(), &[]).unwrap_err();

    let mut altered = with(json!({}));
    altered.blobs.insert(digest(&layer), Layer::new().file("a", "forged").tar());
    assert_has(refusal(altered), "doesn't match its digest");
    let mut climbing = with(json!({}));
    climbing.index["manifests"][1]["digest"] = json!("sha256:../../../out/canary");
    assert_has(refusal(climbing), "64 hex digits");
    let mut foreign = with(json!({}));
    foreign.index["manifests"][1]["platform"]["os"] = json!("windows");
    assert_has(refusal(foreign), "is not for linux/");
    assert_has(refusal(with(json!({ "WorkingDir": "/proc/self" }))), "WORKDIR");
    assert_has(refusal(with(json!({ "Env": ["A=\0"] }))), "its ENV has");
    assert_has(refusal(with(json!({ "Env": [format!("A={}", "x".repeat(70_000))] }))), "64 KiB");

    let coloured = Layer::new().file("\x1b[31m/../x", "").tar();
    assert_lacks(hosting.try_add("t", &coloured, &[]).unwrap_err(), "\x1b");
    assert_lacks(hosting.try_add("t", &[0x1b; 1024], &[]).unwrap_err(), "\x1b");
    hosting.add("t", &with(json!({ "WorkingDir": "/\x1b[31m" })).archive());
    assert_lacks(hosting.run(&["template", "list"]), "\x1b");
}
