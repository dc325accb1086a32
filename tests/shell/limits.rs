//! Limits, by cgroup as root and by supervision as an ordinary user. Every flood has a fixed size.

use serde_json::json;

use crate::notes;
use crate::support::{Fixture, assert_has};

/// Holds this many MiB in one process.
fn hold(mebibytes: u32) -> String {
    format!("dd if=/dev/zero bs={mebibytes}M count=1 status=none")
}

/// Keeps it until some process has been killed. One that ends by itself can slip between two samples.
fn hold_until_a_kill(mebibytes: u32) -> String {
    let holder = format!("({}; [ $? = 137 ] && touch killed)", hold(mebibytes));
    format!("{holder} | until [ -e killed ]; do sleep 0.1; done")
}

#[test]
fn memory_is_limited_and_the_rest_carries_on() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve_with("[limits]\nmemory = \"128MiB\"");
        client.call("open_session", json!({ "name": "other", "env": { "A": "kept" } })).ok();
        client.sh(&format!("{} >/dev/null", hold(20)));
        assert_has(notes(&client.exec(&hold_until_a_kill(400))), "limits.memory is 128 MiB");
        client.sh("rm killed");

        // Each fits alone.
        let part = hold_until_a_kill(70) + " &";
        assert_has(notes(&client.exec(&format!("{part} {part} {part} wait"))), "limits.memory");
        let other = client.call("exec", json!({ "session": "other", "command": "echo $A" }));
        assert_eq!(other.data()["stdout"], "kept\n");
    }
}

#[test]
fn a_job_is_not_charged_for_playgrounds_own_code() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve_with("[limits]\nmemory = \"128MiB\"");
        let start = json!({ "command": "sleep 100", "background": true });
        let jobs = [(); 20].map(|()| client.call("exec", start.clone()).data()["job"].clone());
        // The kill shows that memory was measured while all the jobs ran.
        assert_has(notes(&client.exec(&hold_until_a_kill(400))), "limits.memory");
        for job in jobs {
            let state = client.call("read_job", json!({ "job": job, "wait_ms": 0 })).data();
            assert_eq!(state["running"], true, "{state}");
        }
    }
}

#[test]
fn processes_are_limited_across_sessions() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve_with("[limits]\nprocesses = 40");
        client.call("open_session", json!({ "name": "other" })).ok();
        // A plain sh gives up at the first refused fork, where bash waits and tries again.
        let start = "sh -c 'for n in $(seq 20); do sleep 100 & done'";
        let first = client.exec(start);
        assert_eq!((&first["exit_code"], notes(&first).as_str()), (&json!(0), "null"));
        let second = client.call("exec", json!({ "session": "other", "command": start })).data();
        assert_has(notes(&second), "limits.processes is 40");
        client.call("kill_job", json!({ "job": second["job"] })).ok();
        assert_eq!(client.sh("/bin/echo room"), "room\n");
    }
}

#[test]
fn processor_time_is_limited() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve_with("[limits]\ncpus = 0.1");
        // Spins until it has had 0.6 s of processor time, which at this share takes about 6 s.
        let spin = "TIMEFORMAT=%0R; time (until read -ra stat </proc/self/stat && ((stat[13] + stat[14] >= 60)); do :; done)";
        let seconds: u32 = client.exec(spin)["stderr"].as_str().unwrap().trim().parse().unwrap();
        assert!(seconds >= 3, "it took only {seconds} s");
    }
}

#[test]
fn file_size_is_limited() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve_with("[limits]\nfile_size = \"1MiB\"");
        client.sh("head -c 1M /dev/zero >fits");
        assert_has(client.sh_fails("ulimit -f unlimited"), "Operation not permitted");
        assert_has(notes(&client.exec("head -c 2M /dev/zero >large")), "limits.file_size is 1 MiB");
        assert_eq!(std::fs::metadata(fixture.root.join("large")).unwrap().len(), 1 << 20);
    }
}

#[test]
fn a_job_that_goes_on_filling_the_disk_is_ended_and_room_can_be_made() {
    let fixture = Fixture::new();
    let mut client = fixture.serve_with("[limits]\ndisk = \"2MiB\"");
    let filling =
        client.exec("for n in {1..400}; do head -c 200K /dev/zero >>file; sleep 0.1; done");
    assert_ne!(filling["exit_code"], 0);
    assert_has(notes(&filling), "limits.disk");
    assert_eq!(notes(&client.exec("rm file")), "null");
}
