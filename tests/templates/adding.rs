//! `template add`, `list` and `remove`, with honest images.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use serde_json::{Value, json};
use tar::EntryType;

use super::images::{Image, Layer, MODIFIED, gzip, names, read, zstd};
use super::sandbox::Api;
use crate::harness::Hosting;
use crate::support::assert_has;

fn list(hosting: &Hosting) -> Vec<Value> {
    serde_json::from_str(&hosting.run(&["template", "list", "--json"])).unwrap()
}

fn refusal(hosting: &Hosting, arguments: &[&str]) -> String {
    hosting
        .finish_adding("", hosting.fixture.command().arg("template").args(arguments))
        .unwrap_err()
}

#[test]
fn later_layers_replace_and_white_out_what_earlier_ones_have() {
    let first = Layer::new()
        .file("usr/lib/kept", "1")
        .symlink("lib", "/usr/lib")
        .file("a/gone", "1")
        .file("a/tree/deep/file", "1")
        .file("a/becomes-folder", "1")
        .file("a/becomes-file/file", "1")
        .file("opaque/old", "1")
        .file("opaque/sub/old", "1")
        .file("a/first", "linked")
        .hard_link("a/second", "a/first")
        .entry(EntryType::Directory, 0o555, "closed", &[]);
    let second = Layer::new()
        .file("lib/through-link", "2")
        .file("a/.wh.gone", "")
        .file("a/.wh.tree", "")
        .file("a/.wh.never-was", "")
        .entry(EntryType::Directory, 0o755, "a/becomes-folder/", &[])
        .file("a/becomes-file", "2")
        // A whiteout hides only earlier layers, wherever it stands in its own.
        .file("opaque/sub/new", "2")
        .file("opaque/.wh..wh..opq", "")
        .file("opaque/later", "2")
        .file("closed/file", "2");
    let third = Layer::new().file("a/first", "3");
    let image = Image::new(&[first.tar(), gzip(&second.tar()), zstd(&third.tar())], json!(null));
    for hosting in Hosting::for_each_user() {
        let root = hosting.add("t", &image.archive());
        let listed = |path| Vec::from_iter(names(&root.join(path))).join(" ");
        assert_eq!(listed("a"), "becomes-file becomes-folder first second");
        assert_eq!([listed("opaque"), listed("opaque/sub")], ["later sub", "new"]);
        assert_eq!(listed("usr/lib"), "kept through-link");
        assert_eq!([read(&root, "a/first"), read(&root, "a/second")], ["3", "linked"]);
        assert!(root.join("a/becomes-folder").is_dir() && root.join("closed/file").is_file());
        assert_eq!(root.join("a/first").metadata().unwrap().mtime() as u64, MODIFIED);
    }
}

#[test]
fn every_local_form_of_an_image_is_read() {
    let hosting = Hosting::new();
    let (layer, settings) = (
        Layer::new().file("marker", "here").tar(),
        json!({ "Env": ["A=b=c"], "WorkingDir": "/app" }),
    );
    let image = Image::new(&[gzip(&layer)], settings.clone());
    let saved = Layer::new()
        .entry(EntryType::Regular, 0o644, "1/layer.tar", &layer)
        .symlink("2/layer.tar", "../1/layer.tar")
        .file("c.json", &json!({ "config": settings }).to_string())
        .file("manifest.json", r#"[{"Config":"c.json","Layers":["1/layer.tar","2/layer.tar"]}]"#);
    let mut roots = vec![
        hosting.add("archive", &image.archive()),
        hosting.add("compressed", &gzip(&image.archive())),
        hosting.add("docker", &saved.tar()),
        hosting.add("system-tar", &gzip(&layer)),
    ];
    let [layout, system] = ["layout", "system"].map(|it| hosting.fixture.base.join(it));
    image.write_layout(&layout);
    fs::create_dir_all(system.join("proc")).unwrap();
    fs::write(system.join("proc/mounted"), "").unwrap();
    fs::write(system.join("marker"), "here").unwrap();
    fs::hard_link(system.join("marker"), system.join("twin")).unwrap();
    symlink(&hosting.fixture.out, system.join("link")).unwrap();
    for (name, folder) in [("layout", &layout), ("system", &system)] {
        let mut add = hosting.fixture.command();
        roots.push(
            hosting
                .finish_adding(name, add.args(["template", "add", name, "--from"]).arg(folder))
                .unwrap(),
        );
    }
    roots.iter().for_each(|root| assert_eq!(read(root, "marker"), "here"));
    // It is a copy, with links as links.
    fs::write(system.join("marker"), "changed").unwrap();
    assert_eq!(read(&roots[5], "twin"), "here");
    assert_eq!(roots[5].join("twin").metadata().unwrap().nlink(), 2);
    assert!(roots[5].join("link").is_symlink() && names(&roots[5].join("proc")).is_empty());

    let listed = list(&hosting);
    assert_eq!((listed.len(), &listed[0]["name"]), (7, &json!("base")));
    for row in &listed[1..5] {
        assert_eq!(
            (&row["env"], &row["workdir"]),
            (&json!({ "A": "b=c" }), &json!("/app")),
            "{row}"
        );
    }
    assert_has(hosting.run(&["template", "list"]), "system-tar");
}

#[test]
fn a_template_is_not_replaced_and_is_removed_only_when_nothing_uses_it() {
    for hosting in Hosting::for_each_user() {
        let archive = Layer::new().with_system().tar();
        hosting.add("t", &archive);
        assert_has(hosting.try_add("t", &archive, &[]).unwrap_err(), "exists already");
        assert_has(hosting.try_add("base", &archive, &[]).unwrap_err(), "host's own system");
        assert_has(refusal(&hosting, &["remove", "base"]), "host's own system");

        let api = Api::new(&hosting, "");
        let sandbox = api.create("t");
        let snapshot = api.key.snapshot(&sandbox.id, None);
        assert_eq!(list(&hosting)[1]["sandboxes"], 2);
        api.key.kill(&sandbox.id).expect(204);
        assert_has(refusal(&hosting, &["remove", "t"]), &snapshot);
        api.key.send("DELETE", &format!("/templates/{snapshot}"), Value::Null).expect(204);

        // What a killed `add` has left goes too.
        fs::create_dir(hosting.fixture.state.join("hosting/templates/.partial-0")).unwrap();
        hosting.run(&["template", "remove", "t"]);
        assert!(hosting.template_dirs().is_empty());
        assert_has(refusal(&hosting, &["remove", "t"]), "no template `t`");
        api.key.try_create(json!({ "templateID": "t" })).complaint(404);
        assert_has(hosting.audit(&[]), "template_removed");
    }
}

#[test]
fn a_missing_path_is_not_looked_for_in_a_registry_and_the_state_is_no_source() {
    let hosting = Hosting::new();
    assert_has(refusal(&hosting, &["add", "t", "--from", "./missing"]), "can't read ./missing");
    let above = hosting.fixture.base.to_str().unwrap();
    assert_has(refusal(&hosting, &["add", "t", "--from", above]), "holds the state directory");
}

#[test]
fn a_record_of_version_1_is_read_and_a_later_one_is_refused() {
    let hosting = Hosting::new();
    let record = hosting.add("t", &Layer::new().tar()).with_file_name("template.json");
    let sample = include_str!("template-1.json");
    fs::write(&record, sample).unwrap();
    assert_eq!(list(&hosting)[1]["workdir"], "/app");
    fs::write(&record, sample.replace("\"version\": 1", "\"version\": 2")).unwrap();
    assert_has(refusal(&hosting, &["list"]), "later version");
}
