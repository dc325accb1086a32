//! `limits.disk`, once it is passed.

use serde_json::json;

use crate::support::{Fixture, assert_has, assert_lacks, eventually};
use crate::{Sleeper, notes};

const POLICY: &str = "[limits]\ndisk = '2MiB'";

fn fill(name: &str) -> String {
    format!("head -c 8M /dev/urandom >{name}")
}

fn size(fixture: &Fixture, name: &str) -> u64 {
    fixture.root.join(name).metadata().map_or(0, |it| it.len())
}

#[test]
fn once_over_the_disk_limit_nothing_grows_and_deleting_works() {
    for fixture in Fixture::for_each_user() {
        let mut client = fixture.serve_with(POLICY);
        assert_has(notes(&client.exec(&fill("a"))), "limits.disk");
        for command in [fill("b"), fill("~/c"), "echo x >>a".into(), "fallocate -l 8M d".into()] {
            for pty in [false, true] {
                let result = client.call("exec", json!({ "command": command, "pty": pty })).data();
                assert_eq!(result["exit_code"], 1, "{result}");
                assert_has(notes(&result), "limits.disk is 2 MiB");
                assert_lacks(notes(&result), "limits.file_size");
            }
        }
        let write = json!({ "path": "e", "content": "x" });
        assert_has(client.call("write_file", write.clone()).error(), "limits.disk");
        assert_eq!(["a", "b", "d", "e"].map(|it| size(&fixture, it)), [8 << 20, 0, 0, 0]);

        // The shell's state is saved in a file, which must still be written.
        client.exec("A=kept; exit");
        assert_eq!(notes(&client.exec("rm a")), "null");
        assert_eq!(client.sh("echo $A >b; cat b ~/c"), "kept\n");

        client.sh(&fill("a"));
        assert_has(client.call("write_file", write.clone()).error(), "limits.disk");
        client.call("delete_path", json!({ "path": "a" })).ok();
        client.call("write_file", write).ok();
        client.sh("echo x >>b");
    }
}

#[test]
fn what_a_command_left_running_is_ended_when_it_fills_the_disk() {
    let (fixture, sleeper) = (Fixture::new(), Sleeper::new());
    let mut client = fixture.serve_with(POLICY);
    let script = format!("{sleeper} & (until [ -e go ]; do sleep 0.05; done; {}) &", fill("a"));
    let job = client.exec(&script)["job"].clone();
    sleeper.wait_for_start();
    fixture.write("go", "");
    eventually("the job was ended", || !sleeper.is_running());
    assert_has(notes(&client.call("read_job", json!({ "job": job })).data()), "limits.disk");
}

#[test]
fn over_the_disk_limit_run_can_delete_and_not_write() {
    let fixture = Fixture::new();
    let policy = fixture.policy(POLICY);
    let run = |script: &str| {
        let mut run = fixture.command();
        run.arg("run").arg("--policy").arg(&policy).args(["--", "sh", "-c", script]);
        run.output().unwrap()
    };
    assert!(run(&fill("a")).status.success());
    assert_has(String::from_utf8(run(&fill("b")).stderr).unwrap(), "limits.disk");
    assert_eq!(size(&fixture, "b"), 0);
    assert!(run("rm a").status.success() && run("echo x >b").status.success());
}
