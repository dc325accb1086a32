//! Other servers and jobs on the same files: nothing that was acknowledged is lost.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use serde_json::json;

use super::operator::{Operator, omissions};
use crate::support::{Client, assert_has, eventually};

/// A server with a state, a policy and a root of its own. The root is the folder `inner`.
fn stranger(operator: &Operator, inner: &str) -> Client {
    let mut command = operator.command();
    command.env("PLAYGROUND_STATE", operator.base.join("other-state"));
    Client::start(command.args(["mcp", "--policy", "strict"]).arg(operator.root.join(inner)))
}

fn edit(client: &mut Client, path: &str, old: &str, new: &str) -> u64 {
    client
        .begin("edit_file", json!({ "path": path, "edits": [{ "oldText": old, "newText": new }] }))
}

fn names(operator: &Operator, folder: &str) -> BTreeSet<String> {
    let entries = fs::read_dir(operator.root.join(folder)).into_iter().flatten();
    entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn edits_of_two_servers_both_land() {
    let operator = Operator::new();
    operator.write("d/f", "");
    let (mut one, mut other) = (operator.serve(), stranger(&operator, "d"));
    for round in 0..300 {
        operator.write("d/f", "a\nb\n");
        let ids = (edit(&mut one, "d/f", "a", "A"), edit(&mut other, "f", "b", "B"));
        one.answer(ids.0).ok();
        other.answer(ids.1).ok();
        assert_eq!(operator.read("d/f"), "A\nB\n", "round {round}");
    }
    assert_eq!(names(&operator, "d"), BTreeSet::from(["f".into()]));
}

/// Every line in the root, and in every checkpoint of the first state.
fn surviving_lines(operator: &Operator) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    let mut gather =
        || lines.extend(operator.sh("find . -type f -exec cat {} +").lines().map(String::from));
    gather();
    for id in operator.ids() {
        operator.sh("rm -rf d");
        operator.run(&["restore", &id]);
        gather();
    }
    lines
}

/// Each writer adds lines that occur once. The others move, copy, delete and restore their files.
#[test]
fn no_acknowledged_line_is_lost_among_three_servers_and_a_job() {
    let tables = "[checkpoints]\nkeep = 1000";
    let operator = &Operator::under(tables);
    (0..3).for_each(|file| _ = operator.write(format!("d/f{file}"), "top\n"));
    let mut servers = [operator.serve_with(tables), operator.serve_with(tables)];
    let mut others = [stranger(operator, "."), operator.serve_with(tables)];
    servers[0].call("create_checkpoint", json!({ "label": "start" })).ok();
    let done = &AtomicBool::new(false);

    let add = |client: &mut Client, rng: &mut Rng, line: &str| {
        let path = format!("d/f{}", rng.u8(..3));
        let id = match rng.u8(..8) {
            0..3 => {
                client.begin("append_file", json!({ "path": path, "content": format!("{line}\n") }))
            }
            3..7 => edit(client, &path, "top\n", &format!("top\n{line}\n")),
            _ => client.begin(
                "write_file",
                json!({ "path": format!("d/{line}"), "content": format!("{line}\n") }),
            ),
        };
        !client.answer(id).is_error()
    };
    let disturb = |client: &mut Client, rng: &mut Rng, unique: &str| {
        let (path, fresh) = (format!("d/f{}", rng.u8(..3)), format!("d/{unique}"));
        let (tool, arguments) = match rng.u8(..8) {
            0 => ("move_file", json!({ "source": path, "destination": fresh })),
            1 => ("copy_file", json!({ "source": path, "destination": fresh })),
            2 => ("delete_path", json!({ "path": path })),
            3 => ("delete_path", json!({ "path": "d", "recursive": true })),
            4 => ("create_checkpoint", json!({})),
            _ => ("restore_checkpoint", json!({ "checkpoint": "start" })),
        };
        client.call(tool, arguments);
        client.call("create_directory", json!({ "path": "d" })).is_error()
    };

    let [stranger, shell] = &mut others;
    let mut acknowledged = Vec::new();
    std::thread::scope(|scope| {
        let job = scope.spawn(move || {
            let script = "for i in {1..150}; do echo job-$i >>d/f$((i % 3)) && echo job-$i; sleep 0.005; done 2>/dev/null; true";
            shell.sh(script).lines().map(String::from).collect::<Vec<_>>()
        });
        let writer = scope.spawn(move || {
            let rng = &mut Rng::with_seed(1);
            let lines =
                (0..3000).take_while(|_| !done.load(Relaxed)).map(|it| format!("stranger-{it}"));
            lines.filter(|line| add(stranger, rng, line)).collect::<Vec<_>>()
        });
        let mixed = servers.iter_mut().zip(2..).map(|(client, seed)| {
            scope.spawn(move || {
                let rng = &mut Rng::with_seed(seed);
                let rounds = (0..120).map(|round| (round, format!("server-{seed}-{round}")));
                let added = rounds.filter(|(round, line)| {
                    if round % 8 == 7 {
                        disturb(client, rng, line);
                        return false;
                    }
                    add(client, rng, line)
                });
                added.map(|(_, line)| line).collect::<Vec<_>>()
            })
        });
        for thread in mixed.chain([job]).collect::<Vec<_>>() {
            acknowledged.extend(thread.join().unwrap());
        }
        done.store(true, Relaxed);
        acknowledged.extend(writer.join().unwrap());
    });

    for writer in ["job-", "stranger-", "server-2", "server-3"] {
        assert!(acknowledged.iter().any(|it| it.starts_with(writer)), "nothing from {writer}");
    }
    let surviving = surviving_lines(operator);
    acknowledged.retain(|line| !surviving.contains(line));
    assert_eq!(acknowledged, [""; 0]);
}

#[test]
fn a_deletion_beside_a_job_takes_only_what_it_saved_and_names_the_rest() {
    let operator = Operator::new();
    (0..1000).for_each(|number| _ = operator.write(format!("d/old-{number}"), "old"));
    let mut log = fs::File::create(operator.root.join("d/zz-log")).unwrap();
    let (mut client, done) = (operator.serve(), AtomicBool::new(false));
    let (deleted, made) = std::thread::scope(|scope| {
        let job = scope.spawn(|| {
            let numbers = (0..20_000).take_while(|_| !done.load(Relaxed));
            let add = |number: &usize| {
                fs::write(operator.root.join(format!("d/new-{number}")), number.to_string())
                    .unwrap();
                log.write_all(b".").unwrap();
                std::thread::sleep(std::time::Duration::from_millis(2));
            };
            numbers.inspect(add).count()
        });
        eventually("the job runs", || operator.root.join("d/new-1").exists());
        let deleted = client.call("delete_path", json!({ "path": "d", "recursive": true }));
        done.store(true, Relaxed);
        (deleted, job.join().unwrap())
    });
    drop(log);
    assert_has(deleted.ok(), "Deleted only a part of d");
    let kept = omissions(&deleted.data()["kept"]);
    assert!(kept.iter().any(|it| it.ends_with("(newer than the checkpoint)")), "{kept:?}");
    assert!(names(&operator, "d").iter().all(|it| !it.starts_with("old")));

    client.call("restore_checkpoint", json!({ "checkpoint": deleted.data()["checkpoint"] })).ok();
    assert_eq!(names(&operator, "d").len(), 1001 + made);
    assert_eq!(operator.read("d/zz-log").len(), made);
    for number in 0..made {
        assert_eq!(operator.read(format!("d/new-{number}")), number.to_string());
    }
}

#[test]
fn a_restore_leaves_a_change_that_came_after_its_undo_even_with_the_old_size_and_mtime() {
    let operator = Operator::new();
    operator.write("f", "first");
    operator.create();
    operator.sh("echo -n saved | tee f new; touch -d 2001-01-01 f new; ln -s saved link");
    // The lock holds the restore between its undo checkpoint and its first change.
    let lock = fs::File::open(&operator.root).unwrap();
    lock.lock().unwrap();
    let mut client = operator.serve();
    let restore = client.begin("restore_checkpoint", json!({ "checkpoint": "cp-1" }));
    let catalog = operator.store().join("catalog.json");
    eventually("the undo is saved", || {
        fs::read_to_string(&catalog).unwrap().contains("before restoring")
    });
    operator.sh("ln -sfn later link; echo -n later | tee f new; touch -d 2001-01-01 f new");
    lock.unlock().unwrap();
    assert_eq!(client.answer(restore).data()["skipped_count"], 3);
    assert_eq!(operator.sh("cat f new; readlink link"), "laterlaterlater\n");
}

#[test]
fn a_lock_that_is_never_released_only_delays_a_change() {
    let operator = Operator::new();
    let locks =
        [operator.write("d/f", "a"), operator.root.join("d")].map(|it| fs::File::open(it).unwrap());
    locks.iter().for_each(|lock| lock.lock().unwrap());
    let mut client = operator.serve();
    let waiting = edit(&mut client, "d/f", "a", "b");
    client.call("list_directory", json!({ "path": "d" })).ok();
    client.answer(waiting).ok();
    assert_eq!(operator.read("d/f"), "b");
}

#[test]
#[cfg(target_os = "linux")]
fn an_edit_tells_of_a_program_that_keeps_the_old_file_open() {
    let operator = Operator::new();
    let writer = fs::File::options().append(true).open(operator.write("f", "a")).unwrap();
    let mut client = operator.serve();
    let id = edit(&mut client, "f", "a", "b");
    assert_has(client.answer(id).ok(), "A program has the old file open");
    drop(writer);
    let id = edit(&mut client, "f", "b", "c");
    crate::support::assert_lacks(client.answer(id).ok(), "old file open");
}
