//! The server's memory under the output of many jobs.

use serde_json::json;

use crate::support::{Client, Fixture, assert_has, eventually};

fn mebibytes(client: &Client, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", client.pid())).unwrap();
    let line = status.lines().find_map(|it| it.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
}

#[test]
fn all_jobs_output_has_one_bound_and_its_memory_is_given_back() {
    let fixture = Fixture::new();
    let mut client = fixture.serve_with("[limits]\nmemory = '128MiB'\nreply = '8KiB'");
    client.sh("true");
    let at_first = mebibytes(&client, "RssAnon:");
    let command = "echo first; head -c 9M /dev/zero; echo last";
    let start = json!({ "command": command, "background": true });
    // They may all run at once, and without a cgroup each costs a debug build 4 MiB of the limit.
    let jobs = [(); 24].map(|()| client.call("exec", start.clone()).data()["job"].clone());
    for job in &jobs {
        let end = json!({ "job": job, "cursor": 1_u64 << 40 });
        let mut state = || client.call("read_job", end.clone()).data();
        eventually("it has ended", || state()["running"] == false);
        let ended = state();
        assert_eq!(ended["exit_code"], 0, "{ended}");
    }
    let held = mebibytes(&client, "RssAnon:") - at_first;
    assert!((16..48).contains(&held), "{held} MiB are held, of a bound of 32");
    for job in &jobs {
        assert_has(client.call("read_job", json!({ "job": job, "cursor": 0 })).ok(), "first");
        let tail = json!({ "job": job, "cursor": 9 << 20 });
        assert_has(client.call("read_job", tail).ok(), "last");
    }

    client.call("destroy_session", json!({ "session": "default" })).ok();
    eventually("the memory is back", || mebibytes(&client, "RssAnon:") <= at_first + 4);
}
