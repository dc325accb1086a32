//! `audit show` and `audit verify`, on a stored log of version 1.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::support::{Fixture, assert_has};
use crate::{audit, column, first_segment};

const SAMPLE: &str = include_str!("v1.jsonl");

fn with_log(lines: &[&str]) -> Fixture {
    let fixture = Fixture::new();
    fs::create_dir_all(fixture.state.join("audit")).unwrap();
    fs::write(first_segment(&fixture), lines.join("\n") + "\n").unwrap();
    fixture
}

fn sample() -> Vec<&'static str> {
    SAMPLE.lines().collect()
}

fn hash_of(line: &str) -> String {
    serde_json::from_str::<Value>(line).unwrap()["hash"].as_str().unwrap().to_owned()
}

/// `line` with another tool in it, and a hash that fits.
fn forged(line: &str) -> String {
    let body = line.split_once(",\"hash\"").unwrap().0.replace("read_text_file", "list_directory");
    format!("{body},\"hash\":\"{}\"}}", blake3::hash(body.as_bytes()))
}

#[test]
fn the_stored_sample_verifies_and_a_provider_continues_it() {
    let fixture = with_log(&sample());
    let head = hash_of(sample()[7]);
    assert_has(audit(&fixture, &["verify"]).1, format!("records 1 to 8 are intact; head {head}"));
    drop(fixture.serve());
    let (ok, text) = audit(&fixture, &["verify", "--head", &head]);
    assert!(ok);
    assert_has(text, "records 1 to 9 are intact");
}

#[test]
fn show_filters() {
    let fixture = with_log(&sample());
    for (filter, expected) in [
        ("--event command,exit", &[4, 5][..]),
        ("--tool read_text_file", &[3]),
        ("--reason outside_playground", &[2]),
        ("--session s1 --last 1", &[5]),
        ("--grep ../key", &[2, 3]),
        ("--since 2020-01-06 --until 2020-01-07T12:00:00Z", &[6, 7]),
        ("--since 1h", &[]),
        ("--tenant ada", &[7]),
    ] {
        assert_eq!(
            column(&fixture, "seq", &filter.split(' ').collect::<Vec<_>>()),
            expected,
            "{filter}"
        );
    }
    let line =
        "2020-01-04T08:00:00.000000Z #4 command pid=7 session=s1 job=j1 command=\"make test\"\n";
    assert_eq!(audit(&fixture, &["show", "--event", "command"]).1, line);
}

#[test]
fn verify_names_the_first_altered_record() {
    let lines = sample();
    let (edited, forged) = (lines[2].replace("false", "true"), forged(lines[2]));
    for (altered, record) in [
        ([&lines[..2], &[&edited], &lines[3..]].concat(), 3),
        ([&lines[..2], &["", "junk"], &lines[2..]].concat(), 3),
        ([&lines[..2], &[&forged], &lines[3..]].concat(), 4),
        (lines[1..].to_vec(), 1),
        ([&lines[..4], &lines[5..]].concat(), 5),
        ([&lines[..5], &lines[4..]].concat(), 6),
        ([&lines[..6], &[lines[7], lines[6]]].concat(), 7),
    ] {
        let fixture = with_log(&altered);
        let (ok, text) = audit(&fixture, &["verify"]);
        assert!(!ok);
        assert_has(
            text,
            format!(
                "record {record} was altered, at {}:{record}:",
                first_segment(&fixture).display()
            ),
        );
        assert!(column(&fixture, "seq", &[]).len() >= 7, "what is left can be read");
    }
}

#[test]
fn a_kept_head_shows_a_rewrite_or_a_cut() {
    let lines = sample();
    let head = hash_of(lines[2]);
    assert!(audit(&with_log(&lines), &["verify", "--head", &head]).0);
    for rewritten in [&[lines[0], lines[1], &forged(lines[2])][..], &lines[..2]] {
        let fixture = with_log(rewritten);
        assert!(audit(&fixture, &["verify"]).0);
        assert!(!audit(&fixture, &["verify", "--head", &head]).0);
    }
}

#[test]
fn a_tenants_own_log_is_read_but_not_trusted() {
    let fixture = with_log(&sample());
    let [bob, eve] =
        ["bob", "eve"].map(|name| fixture.state.join("hosting/tenants").join(name).join("state"));
    fs::create_dir_all(bob.join("audit")).unwrap();
    fs::write(bob.join("audit/000000000001.jsonl"), SAMPLE).unwrap();
    assert_eq!(column(&fixture, "tenant", &["--tenant", "bob"]), ["bob"; 8]);
    let (ok, text) = audit(&fixture, &["verify"]);
    assert!(ok);
    assert_has(text, "tenant bob: records 1 to 8");

    fs::create_dir_all(&eve).unwrap();
    symlink(bob.join("audit"), eve.join("audit")).unwrap();
    assert_eq!(audit(&fixture, &["show", "--tenant", "eve"]), (false, String::new()));
    assert_has(audit(&fixture, &["verify"]).1, "tenant eve: can't read");
}
