//! What the model gets from the real Claude Code and Codex.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::agent::{Agent, CLAUDE_CODE, CODEX, CODEX_WITH_DIRECT_CALLS};
use crate::support::{Fixture, assert_has, assert_lacks};

/// 128 by 128 pixels of noise, so that its base64 is more than either client shows of a text.
const PICTURE: &[u8] = include_bytes!("noise.png");

#[test]
fn claude_code_gives_the_model_the_text_the_picture_and_the_exit_code() {
    read_view_and_build(CLAUDE_CODE);
}

#[test]
fn codex_gives_the_model_the_text_the_picture_and_the_exit_code() {
    read_view_and_build(CODEX);
}

#[test]
fn codex_does_so_with_direct_calls_too() {
    read_view_and_build(CODEX_WITH_DIRECT_CALLS);
}

/// The control: the clients do lose what is too large, and these tests would see it.
#[test]
fn replies_of_the_size_that_other_clients_get_do_not_arrive_whole() {
    for (agent, loss) in [(CLAUDE_CODE, "saved to"), (CODEX, "truncated")] {
        let fixture = Fixture::new();
        fixture.write("large.txt", lines(1..=20_000));
        let policy = fixture.policy("limits.reply = '256KiB'");
        let calls = json!([["read_text_file", { "path": "large.txt" }]]);
        let read = &agent.run(&fixture, &["--policy", policy.to_str().unwrap()], &calls)[0];
        assert_has(&read.text, loss);
        assert_lacks(&read.text, lines(1..=2000));
    }
}

fn lines(numbers: std::ops::RangeInclusive<usize>) -> String {
    numbers.map(|number| format!("\t\"line\" {number} \\ né\n")).collect()
}

fn read_view_and_build(agent: Agent) {
    let fixture = Fixture::new();
    fixture.write("large.txt", lines(1..=20_000));
    fixture.write("shot.png", PICTURE);
    let warnings = (0..3000).map(|number| format!("#warning \"noise {number}\"\n"));
    fixture.write("main.c", String::from_iter(warnings) + "#error \"the real cause\"\n");
    fixture.write("Makefile", "main:\n\tcc -o main main.c\n");
    let calls = json!([
        ["read_text_file", { "path": "large.txt" }],
        ["read_media_file", { "path": "shot.png" }],
        ["exec", { "command": "make", "wait_ms": 25_000 }],
    ]);
    let [read, view, build] = &agent.run(&fixture, &[], &calls)[..] else { unreachable!() };

    let next = read.text.split_once("and offset: ").expect(&read.text).1;
    let next: usize = next.split(|it: char| !it.is_ascii_digit()).next().unwrap().parse().unwrap();
    assert!(next > 1000, "{next}");
    assert_has(&read.text, lines(1..=next - 1));

    assert_eq!(view.images, [format!("data:image/png;base64,{}", BASE64_STANDARD.encode(PICTURE))]);
    assert!(view.text.len() < 1000, "{}", view.text);

    for part in [
        "#warning \"noise 0\"\n",
        "#error \"the real cause\"\n",
        "[exit code 2; ",
        "read_job with cursor",
    ] {
        assert_has(&build.text, part);
    }
    assert_lacks(&build.text, "truncated");
}
