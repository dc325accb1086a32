//! A long life of one provider: nothing that it holds may grow.

use std::time::Duration;

use serde_json::json;

use super::bench::Bench;
use super::processes::Family;
use super::row::{Row, Unit};
use super::server::Server;
use super::trees::{NEEDLE, path_of};

const CALLS: usize = 200_000;
const SESSIONS: usize = 2000;
const CALLS_A_STEP: usize = 10;

pub fn measure(bench: &Bench) -> Vec<Row> {
    let (mut server, steps) = (bench.serve(&bench.root), CALLS / CALLS_A_STEP);
    let mut held = Vec::new();
    for step in 1..=steps {
        mixed_calls(&mut server, step);
        if step % (steps / SESSIONS) == 0 {
            session_cycle(&mut server, step);
        }
        if step % (steps / 10) == 0 {
            // Sessions end, and idle threads retire, in their own time.
            std::thread::sleep(Duration::from_millis(500));
            let family = Family::of(&[server.pid()]);
            held.push([family.pss(), family.descriptors(), family.mounts(), family.processes()]);
            eprintln!("  after {} calls: {:?}", step * CALLS_A_STEP, held[held.len() - 1]);
        }
    }
    let kinds = [
        ("memory", Unit::Bytes, 1.1),
        ("descriptors", Unit::Count, 1.0),
        ("mounts", Unit::Count, 1.0),
        ("processes", Unit::Count, 1.0),
    ];
    let row = |(position, (name, unit, target))| {
        let [early, last]: [f64; 2] = [&held[0], &held[9]].map(|it: &[f64; 4]| it[position]);
        Row::new(&format!("{name} after the soak"), unit, &[last])
            .beside("a tenth of the way in", &[early])
            .at_most(target)
    };
    kinds.into_iter().enumerate().map(row).collect()
}

fn mixed_calls(server: &mut Server, step: usize) {
    let (path, text) = (format!("scratch-{}", step % 50), format!("step {step}\n"));
    server.call("write_file", json!({ "path": path, "content": "old\n" }));
    server.call(
        "edit_file",
        json!({ "path": path, "edits": [{ "oldText": "old", "newText": "new" }] }),
    );
    server.call("append_file", json!({ "path": path, "content": text }));
    assert_eq!(
        server.call("read_text_file", json!({ "path": path })).text(),
        format!("new\n{text}")
    );
    assert_eq!(server.exec(&format!("tail -n 1 {path}")).1, text);
    server.call("get_file_info", json!({ "path": path_of(step % 100) }));
    server.call("list_directory", json!({ "path": "." }));
    assert_eq!(
        server.attempt("read_text_file", json!({ "path": "../outside" })).result["isError"],
        true
    );
    assert_eq!(server.attempt("edit_file", json!({ "path": 7 })).result["isError"], true);
    match step % 50 {
        0 => server.call("create_checkpoint", json!({})),
        1 => server.call("delete_path", json!({ "path": path })),
        2..10 => server.call("search_text", json!({ "pattern": NEEDLE })),
        _ => server.call("search_files", json!({ "path": ".", "pattern": "**/needle*" })),
    };
}

fn session_cycle(server: &mut Server, step: usize) {
    let session = server.call("open_session", json!({})).data()["session"].clone();
    let echoed =
        server.call("exec", json!({ "session": session, "command": format!("echo {step}") }));
    assert_eq!(echoed.data()["stdout"], format!("{step}\n"));
    server.call("exec", json!({ "session": session, "command": "sleep 60", "background": true }));
    server.call("destroy_session", json!({ "session": session }));
}
