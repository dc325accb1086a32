//! When a call returns: at a prompt, or as `until` says. Needs perl, which git brings.

use serde_json::json;

use crate::support::{Fixture, assert_has};

/// Perl for "wait until descriptor 0 can be read, or for a minute".
const SELECT: &str = r#"$in = "\1"; select($in, undef, undef, 60);"#;

#[test]
fn a_call_returns_when_the_program_waits_for_input() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve();
        for (program, pty) in [
            ("read", true),
            ("read", false),
            ("head -n1 | cat >/dev/null", true),
            ("read -s -p Password: </dev/tty", true),
            (&format!("perl -e '$| = 1; print q(> ); {SELECT} <STDIN>'"), true),
            (
                "perl -MIO::Poll -e '$p = IO::Poll->new; $p->mask(STDIN, POLLIN); $p->poll; <STDIN>'",
                false,
            ),
        ] {
            // Longer than the client's patience.
            let command = format!("{program}; sleep 0.1; echo again; read");
            let run =
                json!({ "command": command, "pty": pty, "background": !pty, "wait_ms": 100_000 });
            let first = client.call("exec", run).data();
            assert_eq!(first["waiting_for_input"], true, "{program}: {first}");
            let send = json!({ "job": first["job"], "stdin": "x\n", "wait_ms": 100_000, "until": "again" });
            assert_has(client.call("write_job", send).ok(), "again");
        }
    }
}

#[test]
fn after_input_it_waits_for_the_answer_and_the_next_prompt() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let command = "while read -p '? ' n; do sleep 0.6; echo $((n * 2)); done";
    let first =
        client.call("exec", json!({ "command": command, "pty": true, "raw": false })).data();
    let send = json!({ "job": first["job"], "stdin": "21\n", "wait_ms": 100_000 });
    let answer = client.call("write_job", send).data();
    assert_eq!(
        (&answer["stdout"], &answer["waiting_for_input"]),
        (&json!("21\n42\n? "), &json!(true))
    );
}

#[test]
fn it_does_not_return_for_a_program_that_waits_for_something_else() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let calls = [
        "printf 'Password: '; sleep 1",
        "stty raw; printf '> '; sleep 1 | cat",
        "timeout 1 sh -c 'while :; do :; done' & read -t 1 -p '> '; wait",
        "timeout --foreground 1 perl -MIO::Socket -e 'IO::Socket::INET->new(Listen => 1)->accept'; :",
        r#"perl -e '$in = "\1"; select($in, undef, undef, 1)'"#,
    ]
    .map(|command| client.begin("exec", json!({ "command": command, "pty": true })));
    for call in calls {
        let result = client.answer(call).data();
        assert_eq!(result["exit_code"], 0, "{result}");
    }
}

#[test]
fn until_waits_for_the_end_or_a_match_across_writes() {
    let fixture = Fixture::new();
    let mut client = fixture.serve();
    let command = r"printf 'on \e[1mpo'; sleep 0.4; echo noise >&2; printf 'rt\e[m 80\nready\n'
        until [ -e go ]; do sleep 0.02; done; for n in 1 2; do echo $n; sleep 0.4; done; exit 3";
    let run = json!({ "command": command, "background": true, "until": r"^on port \d+\nready$" });
    let first = client.call("exec", run).data();
    assert_eq!((&first["matched"], &first["running"]), (&json!(true), &json!(true)));

    let job = &first["job"];
    let stale =
        client.call("read_job", json!({ "job": job, "until": "ready", "wait_ms": 100 })).data();
    assert!(stale.get("matched").is_none() && stale["running"] == true);
    let earlier =
        client.call("read_job", json!({ "job": job, "until": "ready", "cursor": 0 })).data();
    assert_eq!(earlier["matched"], true);

    fixture.write("go", "");
    let last = client.call("read_job", json!({ "job": job, "until": "exit" })).data();
    assert_eq!((&last["stdout"], &last["exit_code"]), (&json!("1\n2\n"), &json!(3)));
}

#[test]
fn until_gives_the_end_of_long_output_and_refuses_a_bad_pattern() {
    let fixture = Fixture::new();
    let mut client = fixture.serve_with("[limits]\nreply = \"16KiB\"");
    let run =
        json!({ "command": "echo first; read; seq 50000", "background": true, "until": "first" });
    let job = client.call("exec", run).data()["job"].clone();
    let last =
        client.call("write_job", json!({ "job": job, "stdin": "\n", "until": "exit" })).data();
    let text = last["stdout"].as_str().unwrap();
    assert!(text.starts_with("1\n2\n") && text.ends_with("\n50000\n"), "{last}");

    for until in ["(", "x{999}{999}", &"x".repeat(2000)] {
        assert_has(
            client.call("exec", json!({ "command": "touch ran", "until": until })).error(),
            "`until`",
        );
    }
    assert_eq!(client.sh("ls"), "");
}
