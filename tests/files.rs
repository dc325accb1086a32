//! The file tools, through the built binary. The race suite is in `src/files/race_tests.rs`.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod support;

mod files {
    pub mod editing;
    pub mod encodings;
    pub mod faults;
    pub mod filesystems;
    pub mod folding;
    pub mod listing;
    pub mod names;
    pub mod outside;
    pub mod reading;
    pub mod roots;
    pub mod rules;
    pub mod scale;
    pub mod searching;
    pub mod writing;
}

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};
use support::{Answer, Client, Fixture};

/// The default of `limits.reply`.
const REPLY: usize = 256 << 10;
const SMALL_REPLY: &str = "[limits]\nreply = '2KiB'";

/// The tools in few words, for calls with their usual arguments.
impl Client {
    fn on(&mut self, tool: &str, path: &str) -> Answer {
        self.call(tool, json!({ "path": path }))
    }

    fn read(&mut self, path: &str) -> Answer {
        self.on("read_text_file", path)
    }

    fn write(&mut self, path: &str, content: &str) -> Answer {
        self.call("write_file", json!({ "path": path, "content": content }))
    }

    fn append(&mut self, path: &str, content: &str) -> Answer {
        self.call("append_file", json!({ "path": path, "content": content }))
    }

    fn edit(&mut self, path: &str, old: &str, new: &str) -> Answer {
        self.call("edit_file", one_edit(path, old, new))
    }

    fn rename(&mut self, source: &str, destination: &str) -> Answer {
        self.call("move_file", json!({ "source": source, "destination": destination }))
    }

    fn copy(&mut self, source: &str, destination: &str) -> Answer {
        self.call("copy_file", json!({ "source": source, "destination": destination }))
    }

    fn delete(&mut self, path: &str) -> Answer {
        self.call("delete_path", json!({ "path": path, "recursive": true, "permanent": true }))
    }
}

impl Fixture {
    fn link(&self, path: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.root.join(path)).unwrap();
    }

    fn bytes(&self, path: &str) -> Vec<u8> {
        fs::read(self.root.join(path)).unwrap()
    }

    fn mode(&self, path: &str) -> u32 {
        fs::metadata(self.root.join(path)).unwrap().permissions().mode() & 0o7777
    }

    fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.root.join(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// The sorted names at the top of the root.
    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.root).unwrap().map(Result::unwrap);
        let mut names: Vec<_> = entries.map(|it| it.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// A file of 4 GiB that takes no room: some lines, a hole, and a last line.
    fn sparse(&self, path: &str) {
        use std::os::unix::fs::FileExt;
        let path = self.write(path, "first line\n".repeat(1000));
        let file = fs::File::options().write(true).open(path).unwrap();
        file.write_all_at(b"\nlast line\n", (4 << 30) - 11).unwrap();
    }

    /// `playground mcp ROOT`, started by `sh` after `prelude`, under the programs of `wrapper`.
    fn serve_after(&self, wrapper: &[&str], prelude: &str) -> Client {
        let mut command = self.program("env");
        command.args(wrapper).args(["sh", "-c", &format!("{prelude} && exec \"$0\" mcp \"$1\"")]);
        Client::start(command.arg(self.binary()).arg(&self.root))
    }
}

fn one_edit(path: &str, old: &str, new: &str) -> Value {
    json!({ "path": path, "edits": [{ "oldText": old, "newText": new }] })
}

/// A cut reply's text, and the JSON value that its notice says to pass as `argument`.
fn continuation<'a>(reply: &'a str, argument: &str) -> (&'a str, Option<Value>) {
    let Some((text, notice)) = reply.rsplit_once("[Cut: ") else { return (reply, None) };
    let (_, value) = notice.rsplit_once(&format!("{argument}: ")).unwrap();
    (text, Some(serde_json::from_str(value.strip_suffix(']').unwrap()).unwrap()))
}

/// Begins a call, and returns once it has reported progress.
fn begin_long_call(client: &mut Client, tool: &str, arguments: Value) -> u64 {
    let call = json!({ "name": tool, "arguments": arguments, "_meta": { "progressToken": "p" } });
    let id = client.send("tools/call", call);
    let message = client.next_message().unwrap();
    assert_eq!(message["method"], "notifications/progress", "{message}");
    id
}
