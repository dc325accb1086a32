//! Edits of files that aren't UTF-8.

use encoding_rs::{BIG5, EUC_JP, EUC_KR, GB18030, GBK, ISO_2022_JP, SHIFT_JIS};
use serde_json::json;

use crate::support::{Fixture, assert_has};

#[test]
fn an_edit_of_part_of_a_character_is_refused_for_its_encoding() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let cases: [(&[u8], &str); 13] = [
        (b"\x83\x41", "A"),
        (b"\x83\x83\x83\x41=1\n", "A=1"),
        // Shift-JIS after a half-width katakana, and in a file that was cut off.
        (b"\xb1\x95\x5c\n", "\\"),
        (b"\x83\x41 \x83", "A"),
        (b"\xa5\x5c\xaf\xe0\n", "\\"),
        (b"\x81\x30\x89\x38\n", "8"),
        // Two characters of GBK, with the bytes of an `é` across them.
        (b"\xba\xc3\xa9\xa4\n", "é"),
        (b"\xc3\xa9\xc3\xa9 \x83\x41\n", "A"),
        (b"\x1b$B%A\x1b(B\n", "A"),
        (b"\x1b$)C\x0e0A\x0f\n", "A"),
        // UTF-16 in both orders and UTF-32, with no BOM.
        (b"\x41\x4e\n\0", "A"),
        (b"\0A\0b", "A"),
        (b"A\0\0\0", "A"),
    ];
    for (before, old) in cases {
        fixture.write("f", before);
        assert_has(client.edit("f", old, "B").error(), "encoding");
        assert_eq!(fixture.bytes("f"), before);
    }
    fixture.write("f", GBK.encode("a 模型文件").0);
    assert_has(client.edit("f", "a", "é").error(), "the file is not UTF-8");
}

#[test]
fn ascii_that_stands_alone_is_edited_in_any_encoding() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let cases: [(&[u8], &str, &str, &[u8]); 7] = [
        (b"A\na stray NUL:\0\nthe end\n", "A", "B", b"B\na stray NUL:\0\nthe end\n"),
        (b"\x83\x41 A\n", "A", "B", b"\x83\x41 B\n"),
        (b"\x83\x41A\n", "A", "B", b"\x83\x41B\n"),
        (b"\x83\x83A\r\nx\r\n", "A\nx", "B\ny", b"\x83\x83B\r\ny\r\n"),
        (b"caf\xe9=1\n", "=1", "=2", b"caf\xe9=2\n"),
        (b"\x1b$B%A\x1b(BA\n", "A", "B", b"\x1b$B%A\x1b(BB\n"),
        (b"\xc3\xa9A \xff\n", "éA", "è", b"\xc3\xa8 \xff\n"),
    ];
    for (before, old, new, after) in cases {
        fixture.write("f", before);
        client.edit("f", old, new).ok();
        assert_eq!(fixture.bytes("f"), after);
    }
    fixture.write("f", b"\x83\x41 A\n");
    assert_has(client.edit("f", "A", "B").ok(), "it was left");
}

#[test]
fn replacing_all_of_any_ascii_byte_changes_no_other_character() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let mut rng = fastrand::Rng::with_seed(15);
    for encoding in [SHIFT_JIS, GBK, GB18030, BIG5, EUC_KR, EUC_JP, ISO_2022_JP] {
        let mut text = String::new();
        while text.len() < 3000 {
            let letter = rng.char('\u{3041}'..'\u{d7a3}').to_string();
            let (bytes, _, is_unmapped) = encoding.encode(&letter);
            if !is_unmapped && encoding.decode(&bytes).0 == letter {
                text += &letter;
            }
        }
        for old in ('0'..='9').chain('@'..='~') {
            fixture.write("f", encoding.encode(&format!("{old} {text} {old}\n")).0);
            let edit = json!({ "oldText": old, "newText": "-", "replaceAll": true });
            client.call("edit_file", json!({ "path": "f", "edits": [edit] })).ok();
            let after = fixture.bytes("f");
            assert!(encoding.decode(&after).0 == format!("- {text} -\n"), "{encoding:?} {old}");
        }
    }
}
