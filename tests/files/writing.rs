use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use serde_json::json;

use crate::support::{CANARY, Fixture, ORDINARY_USER, assert_has, cannot_run, is_root};

#[test]
fn modes_stay_but_for_setuid_and_setgid() {
    for fixture in Fixture::for_each_user() {
        fixture.write("f", "a");
        let mut client = fixture.serve();
        for (before, after) in [(0o755, 0o755), (0o600, 0o600), (0o666, 0o666), (0o6755, 0o755)] {
            for change in 0..3 {
                fixture.chmod("f", before);
                match change {
                    0 => client.write("f", "a").ok(),
                    1 => client.edit("f", "a", "b").ok(),
                    _ => client.append("f", "c").ok(),
                };
                assert_eq!(fixture.mode("f"), after, "{before:o}, change {change}");
            }
            fixture.chmod("f", before);
            let copy = format!("copy{before:o}");
            client.copy("f", &copy).ok();
            assert_eq!((fixture.mode(&copy), fixture.read(&copy)), (after, "bc".into()));
        }
    }
}

#[test]
fn root_leaves_files_with_their_owner_or_their_folders() {
    if !is_root() {
        return cannot_run("only root can own files for others");
    }
    let fixture = Fixture::new();
    chown(fixture.write("old", "a"), Some(77), Some(78)).unwrap();
    chown(&fixture.root, Some(ORDINARY_USER), Some(ORDINARY_USER)).unwrap();
    let mut client = fixture.serve();
    client.edit("old", "a", "b").ok();
    client.on("create_directory", "a/b").ok();
    client.write("a/b/written", "").ok();
    client.append("appended", "").ok();
    client.copy("old", "copied").ok();
    let owner =
        |path| fs::metadata(fixture.root.join(path)).map(|it| (it.uid(), it.gid())).unwrap();
    assert_eq!(owner("old"), (77, 78));
    for path in ["a", "a/b", "a/b/written", "appended", "copied"] {
        assert_eq!(owner(path), (ORDINARY_USER, ORDINARY_USER), "{path}");
    }
}

#[test]
fn a_file_whose_owner_can_not_be_kept_is_left_alone() {
    if !is_root() {
        return cannot_run("only root can own files for others");
    }
    let fixture = Fixture::ordinary();
    let mut client = fixture.serve();
    fixture.write("shared", "a");
    fixture.chmod("shared", 0o666);
    assert_has(client.edit("shared", "a", "b").error(), "would lose its owner");
    client.append("shared", "b").ok();
    assert_eq!((fixture.read("shared"), fixture.names()), ("ab".into(), vec!["shared".into()]));
}

#[test]
fn an_access_list_and_user_attributes_stay() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};

    // Version 2; then owner rw, user 77 rw, group none, mask rw, others none.
    let entries = [(1_u16, 6_u16, !0), (2, 6, 77_u32), (4, 0, !0), (16, 6, !0), (32, 0, !0)];
    let mut list = 2_u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        list.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    let attributes = [("system.posix_acl_access", &list[..]), ("user.origin", b"here")];
    for fixture in Fixture::for_each_user() {
        let path = fixture.write("f", "a");
        if attributes
            .iter()
            .any(|(name, it)| setxattr(&path, *name, it, XattrFlags::empty()).is_err())
        {
            return cannot_run("the temporary folder's filesystem has no extended attributes");
        }
        fixture.serve().edit("f", "a", "b").ok();
        for (name, expected) in attributes {
            let mut value = [0; 100];
            let length = getxattr(&path, name, &mut value[..]).unwrap();
            assert_eq!(&value[..length], expected);
        }
    }
}

#[test]
fn a_hard_link_outside_keeps_its_contents() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    for name in ["edited", "written", "appended"] {
        fs::hard_link(fixture.out.join("canary"), fixture.root.join(name)).unwrap();
    }
    for answer in [
        client.edit("edited", "canary", "new"),
        client.write("written", "new"),
        client.append("appended", "new"),
    ] {
        assert_has(answer.ok(), "other hard links, which keep the old contents");
    }
    assert_eq!(fixture.read("appended"), format!("{CANARY}new"));
    assert_eq!(fixture.read("edited"), CANARY.replace("canary", "new"));
    fixture.assert_canary_intact();
}

#[test]
fn a_link_that_stays_inside_is_written_through_and_moved_itself() {
    let fixture = Fixture::new();
    fixture.link("l", fixture.write("f", "a"));
    fixture.link("dangling", "new");
    let mut client = fixture.serve();
    assert_eq!(client.read("l").ok(), "a");
    client.edit("l", "a", "b").ok();
    client.write("dangling", "made").ok();
    client.rename("l", "m").ok();
    assert!(fixture.root.join("m").is_symlink());
    client.delete("m").ok();
    assert_eq!(fixture.names(), ["dangling", "f", "new"]);
    assert_eq!(fixture.read("f"), "b");
}

#[test]
fn move_and_copy_never_replace() {
    let fixture = Fixture::new();
    fixture.write("a", "a");
    fixture.write("d/b", "b");
    fixture.link("dangling", "nothing");
    let mut client = fixture.serve();
    for taken in ["d/b", "d", "dangling", "a"] {
        assert_has(client.rename("a", taken).error(), "Destination already exists");
        assert_has(client.copy("a", taken).error(), "Destination already exists");
    }
    assert_has(client.rename("d", "d/inner").error(), "into itself");
    assert_has(client.copy("d", "e").error(), "Is a directory");
    assert_eq!(client.rename("d", "e/").ok(), "Successfully moved d to e/");
    assert_eq!((fixture.read("a"), fixture.read("e/b")), ("a".into(), "b".into()));
    assert_eq!(fixture.names(), ["a", "dangling", "e"]);
}

#[test]
fn folders_are_made_with_their_parents_and_deleted_with_consent() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    for _ in 0..2 {
        assert_eq!(
            client.on("create_directory", "a/b/").ok(),
            "Successfully created directory a/b/"
        );
    }
    assert_eq!(client.write("a/b/f", "x").ok(), "Successfully wrote to a/b/f");
    assert_has(client.on("create_directory", "a/b/f").error(), "File exists");
    assert_has(client.write("a", "x").error(), "Is a directory");
    assert_has(client.write("new/", "x").error(), "Is a directory");
    assert_has(client.on("delete_path", "a").error(), "Pass recursive: true");
    for root in [".", "a/..", fixture.root.to_str().unwrap()] {
        assert_has(client.delete(root).error(), "playground root");
        assert_has(client.rename(root, "a/x").error(), "playground root");
    }
    fixture.link("a/b/out", &fixture.out);
    client.delete("a").ok();
    assert!(fixture.names().is_empty());
    fixture.assert_canary_intact();
}

/// That the data reaches the disk is not shown: only that the provider may make each call.
#[test]
fn every_change_works_with_sync() {
    let fixture = Fixture::new();
    let mut client = fixture.serve_with("[files]\nsync = true");
    client.on("create_directory", "d").ok();
    client.write("d/f", "a").ok();
    client.append("d/f", "b").ok();
    client.edit("d/f", "a", "c").ok();
    client.copy("d/f", "g").ok();
    client.rename("g", "h").ok();
    client.call("delete_path", json!({ "path": "d/f" })).ok();
    assert_eq!(fixture.read("h"), "cb");
}

#[test]
fn writes_in_flight_follow_their_folders() {
    let fixture = Fixture::new();
    // Each change then runs on a thread of its own.
    let mut client = fixture.serve_with("[files]\nsync = true");
    let rounds = 0..20;
    let calls = rounds.clone().flat_map(|round| {
        let append =
            |content: String| ("append_file", json!({ "path": "d/f", "content": content }));
        [
            ("create_directory", json!({ "path": "d" })),
            append("round ".into()),
            append(round.to_string()),
            ("move_file", json!({ "source": "d", "destination": round.to_string() })),
        ]
    });
    for id in Vec::from_iter(calls.map(|(tool, arguments)| client.begin(tool, arguments))) {
        client.answer(id).ok();
    }
    for round in rounds {
        assert_eq!(fixture.read(format!("{round}/f")), format!("round {round}"));
    }
}
