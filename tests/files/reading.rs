use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Client, Fixture, assert_has};
use crate::{SMALL_REPLY, continuation};

#[test]
fn lines_are_chosen_by_head_tail_or_range() {
    let fixture = Fixture::new();
    fixture.write("f", "a\nb\r\nc\n");
    let mut client = fixture.serve();
    for (mut arguments, expected) in [
        (json!({}), "a\nb\r\nc\n"),
        (json!({ "head": 2 }), "a\nb"),
        (json!({ "head": 9, "tail": null }), "a\nb\r\nc"),
        (json!({ "tail": 1 }), "c"),
        (json!({ "tail": 9 }), "a\nb\r\nc"),
        (json!({ "offset": 2 }), "b\r\nc\n"),
        (json!({ "offset": 2, "limit": 1 }), "b\r\n"),
        (json!({ "offset": 9 }), "[The file has only 3 lines]"),
    ] {
        arguments["path"] = "f".into();
        for tool in ["read_text_file", "read_file"] {
            let answer = client.call(tool, arguments.clone());
            assert_eq!(answer.ok(), expected, "{arguments}");
            assert_eq!(answer.data(), json!({ "content": expected }));
        }
    }
    let both = client.call("read_text_file", json!({ "path": "f", "head": 1, "tail": 1 }));
    assert_has(both.error(), "only one of head, tail");
}

#[test]
fn a_cut_read_continues_to_the_whole_file() {
    let fixture = Fixture::new();
    let contents: String = (0..700).map(|line| format!("línea {line}\r\n")).collect();
    fixture.write("f", &contents);
    let mut client = fixture.serve_with(SMALL_REPLY);
    let (mut joined, mut offset) = (String::new(), Some(json!(1)));
    while let Some(first) = offset {
        let reply = client.call("read_text_file", json!({ "path": "f", "offset": first })).ok();
        assert!(reply.len() <= 2048);
        let (text, next) = continuation(&reply, "offset");
        joined += text;
        offset = next;
    }
    assert_eq!(joined, contents);

    let tail = client.call("read_text_file", json!({ "path": "f", "tail": 600 })).ok();
    assert!(tail.starts_with("línea ") && tail.len() <= 2048);
    assert_has(tail, "línea 699\n[Cut: ");
}

#[test]
fn a_line_longer_than_a_reply_is_cut_between_characters() {
    let fixture = Fixture::new();
    fixture.write("f", format!("x{}\nnext", "é".repeat(5000)));
    let reply = fixture.serve_with(SMALL_REPLY).read("f").ok();
    assert!(reply.len() <= 2048);
    assert_has(reply, "é\n[Cut: line 1 is longer than a reply");
}

#[test]
fn text_is_decoded_by_its_bom_and_other_bytes_are_named() {
    let fixture = Fixture::new();
    fixture.write("bom", "\u{feff}é\nz");
    fixture.write("utf16", b"\xff\xfe\xe9\0\n\0z\0");
    fixture.write("latin1", b"caf\xe9\n");
    fixture.write("binary", b"\x7fELF\0\0");
    fixture.write("empty", "");
    let mut client = fixture.serve();
    for path in ["bom", "utf16"] {
        assert_eq!(client.read(path).ok(), "é\nz");
        let tail = client.call("read_text_file", json!({ "path": path, "tail": 2 }));
        assert_eq!(tail.ok(), "é\nz");
    }
    assert_has(client.read("latin1").ok(), "caf\u{fffd}\n[Bytes that are not valid UTF-8");
    assert_has(client.read("binary").error(), "binary file (6 B). read_media_file");
    assert_eq!(client.read("empty").ok(), "");
}

#[test]
fn several_files_survive_one_failure_and_share_one_bound() {
    let fixture = Fixture::new();
    fixture.write("a", "one\n");
    fixture.write("big", "line\n".repeat(1000));
    let mut client = fixture.serve_with(SMALL_REPLY);
    let mut read =
        |paths: Value| client.call("read_multiple_files", json!({ "paths": paths })).ok();
    assert_eq!(
        read(json!(["a", "no", "a"])),
        "a:\none\n\n\n---\nno: Error - No such file or directory: no\n---\na:\none\n\n"
    );
    let cut = read(json!(["big", "a", "a"]));
    assert!(cut.len() <= 2048);
    assert_has(cut, "ask again for the last 2 files");
}

#[test]
fn pictures_and_sounds_come_whole() {
    let fixture = Fixture::new();
    let bytes = [b"\x89PNG\r\n\x1a\n".as_slice(), &[7; 10_000]].concat();
    fixture.write("shot.PNG", &bytes);
    fixture.write("beep.wav", &bytes[8..]);
    let mut client = fixture.serve_with(SMALL_REPLY);
    for (path, kind, mime) in
        [("shot.PNG", "image", "image/png"), ("beep.wav", "audio", "audio/wav")]
    {
        let data = BASE64_STANDARD.encode(fixture.bytes(path));
        let expected = json!([{ "type": kind, "data": data, "mimeType": mime }]);
        let answer = client.on("read_media_file", path);
        assert_eq!((&answer.0["content"], &answer.data()["content"]), (&expected, &expected));
    }
}

#[test]
fn any_bytes_go_in_and_out_in_pieces() {
    let fixture = Fixture::new();
    let mut random = fastrand::Rng::with_seed(1);
    let bytes: Vec<_> = (0..20_000).map(|_| random.u8(..)).collect();
    let mut client = fixture.serve_with(SMALL_REPLY);
    let sent = Vec::from_iter(bytes.chunks(999).enumerate().map(|(index, piece)| {
        let content = BASE64_STANDARD.encode(piece) + "\n";
        let tool = if index == 0 { "write_file" } else { "append_file" };
        client.begin(tool, json!({ "path": "blob", "content": content, "encoding": "base64" }))
    }));
    for id in sent {
        client.answer(id).ok();
    }
    assert_eq!(fixture.bytes("blob"), bytes);

    let (mut received, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let data =
            client.call("read_media_file", json!({ "path": "blob", "offset": offset })).data();
        let blob = data["content"][0]["resource"]["blob"].as_str().unwrap();
        assert!(blob.len() <= 2048);
        received.extend(BASE64_STANDARD.decode(blob).unwrap());
        offset = data["nextOffset"].clone();
    }
    assert_eq!(received, bytes);
    let bad = json!({ "path": "blob", "content": "not base64!", "encoding": "base64" });
    assert_has(client.call("write_file", bad).error(), "not valid base64");
    assert_eq!(fixture.bytes("blob"), bytes);
}

#[test]
fn the_exact_name_wins_and_else_its_one_look_alike() {
    let fixture = Fixture::new();
    fixture.write("cafe\u{301}/9.41\u{202f}AM", "screenshot");
    fixture.write("a b", "plain");
    for twin in ["a\u{202f}b", "c\u{202f}d", "c\u{a0}d"] {
        fixture.write(twin, "twin");
    }
    let mut client = fixture.serve();
    assert_eq!(client.read("caf\u{e9}/9.41 AM").ok(), "screenshot");
    assert_eq!(client.read("a b").ok(), "plain");
    assert_has(client.read("c d").error(), "No such file or directory");
    client.rename("caf\u{e9}", "caf\u{e9}").ok();
    assert_eq!(fixture.read("caf\u{e9}/9.41\u{202f}AM"), "screenshot");
}

#[test]
fn a_path_may_be_absolute_relative_or_from_home_and_a_root_may_be_a_link() {
    let fixture = Fixture::new();
    fixture.write("f", "first");
    let (alias, notes) = (fixture.base.join("alias"), fixture.home.join("notes"));
    std::os::unix::fs::symlink(&fixture.root, &alias).unwrap();
    std::fs::create_dir(&notes).unwrap();
    std::fs::write(notes.join("f"), "second").unwrap();
    let mut client = Client::start(fixture.command().arg("mcp").arg(&alias).arg("~/notes"));
    for path in [alias.join("f"), fixture.root.join("f"), "./f".into()] {
        assert_eq!(client.read(path.to_str().unwrap()).ok(), "first");
    }
    assert_eq!(client.read("~/notes/f").ok(), "second");
    assert_eq!(
        client.call("list_allowed_directories", json!({})).ok(),
        format!("Allowed directories:\n{}\n{}", fixture.root.display(), notes.display())
    );
}

#[test]
fn file_info_has_the_reference_layout() {
    let fixture = Fixture::new();
    let file = std::fs::File::open(fixture.write("f", "12345")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(951_782_401)).unwrap();
    fixture.chmod("f", 0o640);
    let info = fixture.serve().on("get_file_info", "f").ok();
    assert!(info.starts_with("size: 5\ncreated: "), "{info}");
    assert_has(
        &info,
        "\nmodified: Tue Feb 29 2000 00:00:01 GMT+0000 (Coordinated Universal Time)\n",
    );
    assert!(info.ends_with("\nisDirectory: false\nisFile: true\npermissions: 640"), "{info}");
}
