//! What a terminal job, and a progress bar on a pipe, look like to each kind of client.

use serde_json::{Value, json};

use crate::support::{Client, Fixture, assert_has, assert_lacks};
use crate::{job_of, known_client, notes};

fn rendered(client: &mut Client, command: &str) -> Value {
    let arguments = json!({ "command": command, "pty": true, "raw": false, "until": "exit" });
    client.call("exec", arguments).data()
}

#[test]
fn a_terminal_job_gives_what_a_person_would_see() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let numbers: String = (1..=300).map(|n| format!("{n}\n")).collect();
    for (command, seen) in [
        (r"printf '\e[1;31mred\e[0m \e]0;title\a\e[?25lplain\n'", "red plain\n"),
        (r"for n in {1..900}; do printf '\r\e[K%d%%' $n; done; printf '\ndone\n'", "900%\ndone\n"),
        (r"printf 'a 1\nb 1\n\e[2Aa 2\nb 2\n'", "a 2\nb 2\n"),
        ("seq 300", &numbers),
        (r"printf 'é漢%.0s' {1..3000}; echo; echo end", &("é漢".repeat(3000) + "\nend\n")),
        (r"printf '%0120d\n\nx\n' 0", &("0".repeat(120) + "\n\nx\n")),
        (r"printf 'before\n\e[?1049hgone\e[?1049lafter\n'", "before\nafter\n"),
        (r"printf 'a\377b'", "a\u{FFFD}b"),
    ] {
        assert_eq!(rendered(&mut client, command)["stdout"], seen, "{command}");
    }
}

#[test]
fn only_known_clients_get_it_unasked_and_the_raw_bytes_stay() {
    let fixture = Fixture::new();
    let run = json!({ "command": r"printf '\e[1mone\rtwo\n'", "pty": true });
    assert_eq!(fixture.serve().call("exec", run.clone()).data()["stdout"], "\x1b[1mone\rtwo\r\n");

    let mut client = known_client(&fixture);
    let text = client.call("exec", run).ok();
    assert!(text.starts_with("two\n[exit code 0"), "{text:?}");
    let again = json!({ "job": job_of(&text), "cursor": 0, "raw": true });
    assert_has(client.call("read_job", again).ok(), "\x1b[1mone\rtwo\r\n");
}

#[test]
fn each_read_gives_what_is_new_and_a_full_screen_whole() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let command = r"stty -echo; printf 'one\n10%%'; read; printf '\r90%%'; read; printf ' ok\n'
        printf '\e[?1049h\e[Htitle\e[3;3Hfirst'; read; printf '\e[3;3Hlater'; read; read
        printf '\e[?1049lbye\n'";
    let first =
        client.call("exec", json!({ "command": command, "pty": true, "raw": false })).data();
    assert_eq!(first["stdout"], "one\n10%");
    let enter = json!({ "job": first["job"], "stdin": "\n", "wait_ms": 50_000 });
    let replies = [(); 5].map(|()| client.call("write_job", enter.clone()).data());
    let expected = ["90%", " ok\ntitle\n\n  first", "title\n\n  later", "", "bye\n"];
    assert_eq!(replies.each_ref().map(|it| it["stdout"].as_str().unwrap()), expected);
    assert_has(notes(&replies[2]), "row 3, column 8");

    let repeated = json!({ "job": first["job"], "cursor": replies[3]["cursor"] });
    assert_eq!(client.call("read_job", repeated).data()["stdout"], "bye\n");
}

#[test]
fn long_rendered_output_keeps_both_ends_and_can_be_paged_whole() {
    let fixture = Fixture::new();
    let mut client = fixture.serve_with("[limits]\nreply = \"16KiB\"");
    let result = rendered(&mut client, "seq 5000");
    let summary = result["stdout"].as_str().unwrap();
    assert!(summary.starts_with("1\n2\n") && summary.ends_with("4999\n5000\n"), "{summary}");
    assert!(summary.len() < 8 << 10 && result["truncated"] == true);

    let (mut whole, mut cursor) = (String::new(), json!(0));
    while cursor != result["cursor"] {
        let page =
            client.call("read_job", json!({ "job": result["job"], "cursor": cursor })).data();
        whole += page["stdout"].as_str().unwrap();
        cursor = page["cursor"].clone();
    }
    assert_eq!(whole, (1..=5000).map(|n| format!("{n}\n")).collect::<String>());
}

#[test]
fn hostile_output_is_bounded() {
    let fixture = Fixture::new();
    let mut random = fastrand::Rng::with_seed(17);
    let pieces = "\x1b[ \x1b \x1b] ; ? 0 1 119 120 1049 6 @ A B H J K L M P S T X h l r c 8 \r \n \t \x08 漢 \u{301} \u{fe0f} ❤ x";
    let pieces: Vec<&str> = pieces.split(' ').collect();
    fixture
        .write("noise", (0..30_000).map(|_| *random.choice(&pieces).unwrap()).collect::<String>());
    let mut client = fixture.serve_with("[limits]\nreply = \"64KiB\"");
    for command in [
        "cat noise",
        r"printf x; printf '\e[65535b%.0s' {1..3}",
        r"printf '\e[2J%.0s' {1..20000}",
        r"printf '\e]0;%0200000d' 0",
    ] {
        let result = rendered(&mut client, &format!(r"{command}; printf '\030\ecthe end'"));
        let text = result["stdout"].as_str().unwrap();
        assert!(text.len() < 33 << 10, "{command}: {}", text.len());
        assert!(text.ends_with("the end") || result["truncated"] == true, "{command}: {text}");
        assert_lacks(text, "\x1b");
    }
    let result = rendered(&mut client, r"printf 'x\e[65535b the end'");
    assert!(result["stdout"].as_str().unwrap().ends_with("the end") && result["truncated"] == true);
}

#[test]
fn a_progress_bar_on_a_pipe_is_given_once_and_data_is_left_alone() {
    let fixture = Fixture::new();
    let command = r"echo start; for n in {1..1000}; do printf '\r\e[K%50d' $n; done >&2; echo >&2
        printf 'a\tb\r\nc\rd\n\e[31me\r\e[m\n'";
    assert_eq!(fixture.serve().exec(command)["stderr"].as_str().unwrap().len(), 54_001);

    let text = known_client(&fixture).call("exec", json!({ "command": command })).ok();
    let expected =
        format!("start\na\tb\r\nc\rd\n\x1b[31me\r\x1b[m\n[stderr]\n{:50}\n[exit code 0", 1000);
    assert!(text.starts_with(&expected) && text.len() < 400, "{text:?}");
    assert_has(text, "`raw` keeps them");
}
