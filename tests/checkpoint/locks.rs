//! Checkpoints beside a program that holds a folder's `flock`.

use std::fs;

use serde_json::json;

use super::operator::Operator;
use crate::support::{assert_has, eventually};

#[test]
fn a_held_lock_delays_all_moves_together_and_they_can_be_cancelled() {
    // At two seconds each, these would outlast the client's wait for a reply.
    const REPOSITORIES: usize = 50;
    let operator = Operator::new();
    for number in 0..REPOSITORIES {
        operator.write(format!("a{number}/.git/config"), format!("# {number}"));
    }
    let (id, before) = (operator.create(), operator.tree());
    operator.sh("for a in a*; do mv $a b$a; done");
    let lock = fs::File::open(&operator.root).unwrap();
    lock.lock().unwrap();

    let mut client = operator.serve();
    let call = client.begin("restore_checkpoint", json!({ "checkpoint": id }));
    eventually("the first is moved back", || operator.root.join("a0").exists());
    client.notify("notifications/cancelled", json!({ "requestId": call }));
    // This waits for the restore to end.
    client.call("create_checkpoint", json!({})).ok();
    assert!(operator.root.join("ba9").exists());

    client.call("restore_checkpoint", json!({ "checkpoint": id })).ok();
    assert_eq!(operator.tree(), before);
}

#[cfg(target_os = "linux")]
#[test]
fn the_temporary_file_of_a_server_without_the_lock_is_removed_only_when_old() {
    use std::mem::MaybeUninit;
    use std::time::{SystemTime, UNIX_EPOCH};

    use rustix::fs::inotify;

    let operator = Operator::new();
    operator.write("f", "old");
    let events = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
    inotify::add_watch(&events, &operator.root, inotify::WatchFlags::MOVED_TO).unwrap();
    let lock = fs::File::open(&operator.root).unwrap();
    lock.lock().unwrap();
    let edit = json!({ "path": "f", "edits": [{ "oldText": "old", "newText": "new" }] });
    operator.serve().call("edit_file", edit).ok();
    drop(lock);
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(&events, &mut buffer);
    let live = events.next().unwrap().file_name().unwrap().to_str().unwrap().to_owned();
    assert_has(&live, ".playground-");

    let two_hours_ago = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() - 7200;
    let number = two_hours_ago << 32;
    let checksum = blake3::hash(&number.to_le_bytes()).to_hex();
    let old = format!(".playground-{number:016x}{}", &checksum[..8]);
    let [live, old] = [live, old].map(|name| operator.write(name, "on its way"));
    assert_eq!(operator.run(&["create"])["files"], 1);
    assert!(live.exists() && !old.exists());
}
