//! What `kill -9` leaves: whole sandboxes, or none.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::host::{runs, serve};
use crate::harness::{Gateway, Hosting, Key};
use crate::support::eventually;

fn children(pid: Pid) -> Vec<Pid> {
    let tasks = fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid())).into_iter().flatten();
    let lists =
        tasks.flatten().filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    let lists = lists.collect::<String>();
    lists.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
}

/// The gateway at depth 0, then its supervisor, providers and launchers.
fn kill_at(depth: usize, gateway: &Gateway) {
    let top = vec![Pid::from_child(&gateway.child)];
    for victim in (0..depth).fold(top, |level, _| level.into_iter().flat_map(children).collect()) {
        let _ = kill_process(victim, Signal::KILL);
    }
}

/// The sandboxes that are left, once rows, directories and the API's list agree.
fn settled(hosting: &Hosting, key: &Key) -> BTreeSet<String> {
    let listed = || BTreeSet::from_iter(key.list("/v2/sandboxes"));
    eventually("all agree", || {
        listed() == hosting.sandbox_dirs() && listed() == BTreeSet::from_iter(hosting.rows())
    });
    listed()
}

/// `KILL_ROUNDS=400 cargo test --test sandbox_api a_kill_of_any` tries more moments.
#[test]
fn a_kill_of_any_process_during_a_create_leaves_a_whole_sandbox_or_none() {
    let rounds = std::env::var("KILL_ROUNDS").map_or(8, |it| it.parse().unwrap());
    let (hosting, mut gateway, mut key) = serve(&[]);
    for round in 0..rounds {
        let (answer, seen) = thread::scope(|scope| {
            let request = key.request("POST", "/v2/sandboxes", json!({}));
            let create = scope.spawn(move || request.try_send(key.address));
            while hosting.sandbox_dirs().is_empty() && !create.is_finished() {
                thread::sleep(Duration::from_micros(200));
            }
            let seen = hosting.sandbox_dirs();
            thread::sleep(Duration::from_micros(fastrand::u64(..300 << fastrand::u8(..9))));
            kill_at(round % 4, &gateway);
            (create.join().unwrap(), seen)
        });
        drop(gateway);
        gateway = hosting.serve(&[]);
        key = key.at(&gateway);

        let whole = settled(&hosting, &key);
        match answer.map(|it| (it.status(), it.json())) {
            Ok((201, made)) => assert!(whole.contains(made["sandboxID"].as_str().unwrap())),
            Ok((status, body)) => assert!(status == 503 && whole.is_empty(), "{body}"),
            Err(_) => {}
        }
        for id in whole {
            // A resume starts its provider, which tries a session.
            key.act(&id, "pause", Value::Null).expect(204);
            key.act(&id, "connect", json!({})).expect(201);
            key.kill(&id).expect(204);
        }
        for id in seen {
            eventually("its processes have ended", || !runs(&id));
            hosting.await_no_trace(&id);
        }
    }
}

#[test]
fn the_next_gateway_finishes_whatever_was_left_half_done() {
    let (hosting, gateway, key) = serve(&[]);
    let [starting, ending, rowless, recordless, pausing, whole] =
        [(); 6].map(|()| key.create(json!({})));
    key.act(&recordless, "pause", Value::Null).expect(204);
    // Only its record says that a tenant is a sandbox.
    let lookalike = "sbxaaaaaaaaaaaaaaaaaaaa";
    let token = hosting.tenant(lookalike);
    drop(gateway);
    hosting.set_row(&starting, "state = 'starting'");
    hosting.set_row(&ending, "state = 'ending'");
    hosting.set_row(&pausing, "state = 'paused', deadline = NULL");
    hosting.sql(&format!("DELETE FROM tenants WHERE name = '{rowless}'"));
    fs::write(hosting.root_of(&recordless).with_file_name("record.json"), "").unwrap();

    let gateway = hosting.serve(&[]);
    for id in [starting, ending, rowless, recordless] {
        hosting.await_no_trace(&id);
    }
    eventually("the pause is finished", || !runs(&pausing));
    assert_eq!(key.at(&gateway).list("/v2/sandboxes"), [&*whole, &pausing]);
    assert!(runs(&whole) && hosting.root_of(lookalike).exists());
    assert_eq!(gateway.status_for(&token), 200);
}

#[test]
fn a_kill_through_the_api_wins_every_race() {
    let (hosting, _gateway, key) = serve(&[]);
    for action in ["pause", "fork", "snapshots", "connect"] {
        let id = key.create(json!({}));
        if action == "connect" {
            key.act(&id, "pause", Value::Null).expect(204);
        }
        thread::scope(|scope| {
            scope.spawn(|| key.act(&id, action, json!({})));
            thread::sleep(Duration::from_micros(fastrand::u64(..5000)));
            key.kill(&id).expect(204);
        });
        hosting.assert_no_trace(&id);
    }
    let listed = [key.list("/v2/sandboxes"), key.list("/snapshots")].concat();
    assert_eq!(BTreeSet::from_iter(listed), hosting.sandbox_dirs());
}
