//! Ordinary work with the real programs, under the default policy.
//! Needs cargo, python3 with venv, npm, cc, make, java, git-lfs and pygit2.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod support;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use serde_json::json;
use support::{Client, Fixture, assert_has};

/// As root and as an ordinary user, the command's output must be `expected`.
fn works(files: &[(&str, &str)], command: &str, expected: &str) {
    for fixture in Fixture::for_each_user() {
        files.iter().for_each(|(path, contents)| drop(fixture.write(path, contents)));
        assert_eq!(fixture.serve().sh(command), expected);
    }
}

#[test]
fn cargo_tests_a_library() {
    // As whoever runs the tests, whose toolchain another user may be unable to reach.
    let fixture = Fixture::new();
    fixture.write(
        "Cargo.toml",
        "[package]\nname = \"sum\"\nedition = \"2024\"\n[dependencies]\nitoa = \"1\"",
    );
    fixture.write(
        "src/lib.rs",
        "/// ```\n/// sum::f();\n/// ```\npub fn f() { itoa::Buffer::new(); }\n#[test]\nfn t() {}",
    );
    let mut server = fixture.command();
    server.arg("mcp").envs(
        std::env::vars().filter(|(name, _)| ["CARGO_HOME", "RUSTUP_HOME"].contains(&name.as_str())),
    );
    let output = Client::start(&mut server).sh("cargo test");
    assert_eq!(output.matches("ok. 1 passed").count(), 2, "{output}");
}

#[test]
fn python_makes_a_venv() {
    works(
        &[],
        "python3 -m venv env && . env/bin/activate && python -m pip --version | cut -c-3",
        "pip\n",
    );
}

#[test]
fn python_runs_processes_threads_terminals_and_renames() {
    let program = "
import asyncio, multiprocessing, os
if __name__ == '__main__':
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
    assert asyncio.run(asyncio.to_thread(abs, -3)) == 3
    assert os.isatty(os.openpty()[1])
    os.rename('a/file', '.git/file')
    print('ok')
";
    works(&[("main.py", program), ("a/file", ""), (".git/config", "")], "python3 main.py", "ok\n");
}

#[test]
fn npm_installs_a_tarball() {
    let files = [
        ("package/package.json", r#"{"name": "fixture", "version": "1.0.0"}"#),
        ("package/index.js", "console.log('loaded')"),
        ("package.json", "{}"),
    ];
    let command = "tar czf fixture.tgz package && npm install ./fixture.tgz >&2 && node -e 'require(\"fixture\")'";
    works(&files, command, "loaded\n");
}

#[test]
fn make_builds_with_cc() {
    let files = [
        ("hi.c", "#include <stdio.h>\nint main(void) { puts(\"hi\"); }"),
        ("Makefile", "all: hi\n\t./hi"),
    ];
    works(&files, "make -s -j2", "hi\n");
}

#[test]
fn java_compiles_and_runs() {
    let program = "class Hi { public static void main(String[] a) { System.out.println(java.util.UUID.randomUUID().version()); } }";
    works(&[("Hi.java", program)], "java Hi.java", "4\n");
}

#[test]
fn a_server_started_in_one_call_is_fetched_in_the_next() {
    for fixture in Fixture::for_each_user() {
        fixture.write("page", "served");
        let mut client = fixture.serve();
        let server = client
            .call("exec", json!({ "command": "python3 -um http.server 8000", "background": true }));
        let news =
            client.call("read_job", json!({ "job": server.data()["job"], "wait_ms": 50_000 }));
        assert_has(news.text(), "Serving HTTP");
        let fetch = "python3 -c 'import urllib.request as r; print(r.urlopen(\"http://localhost:8000/page\").read())'";
        assert_eq!(client.sh(fetch), "b'served'\n");
    }
}

#[test]
fn unix_sockets_work_inside_and_the_hosts_are_unreachable() {
    let probe = "
import socket, sys
def reach(address, serve=False):
    try:
        if serve:
            server = socket.socket(socket.AF_UNIX); server.bind(address); server.listen()
        socket.socket(socket.AF_UNIX).connect(address)
        return 'reached'
    except OSError as error:
        return type(error).__name__
print(reach('own', True), reach('\\0own' + sys.argv[1], True), reach('../socket'), reach('\\0' + sys.argv[1]))
";
    let fixture = Fixture::ordinary();
    fixture.write("probe.py", probe);
    let name = fixture.base.to_str().unwrap();
    let _by_path = UnixListener::bind(fixture.base.join("socket")).unwrap();
    let _by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    let command = format!("rm -f own; python3 probe.py {name}");
    let unconfined = fixture.program("sh").args(["-c", &command]).output().unwrap();
    assert_eq!(unconfined.stdout, b"reached reached reached reached\n");
    assert_eq!(
        fixture.serve().sh(&command),
        "reached reached FileNotFoundError ConnectionRefusedError\n"
    );
    let mut landlocked =
        Client::start(fixture.command().args(["mcp", "--policy", "no-namespaces"]));
    assert!(landlocked.sh(&command).ends_with(" PermissionError PermissionError\n"));
    landlocked.sh("python3 -c 'import asyncio; asyncio.run(asyncio.to_thread(print))'");
}

#[test]
fn memory_is_limited_in_a_process_whose_first_thread_has_ended() {
    let program = "
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
char *volatile held;
void *hold(void *unused) { sleep(1); held = memset(malloc(300 << 20), 1, 300 << 20); sleep(30); return unused; }
int main(void) { pthread_t thread; pthread_create(&thread, 0, hold, 0); pthread_exit(0); }
";
    let fixture = Fixture::ordinary();
    fixture.write("hold.c", program);
    let mut client = fixture.serve_with("[limits]\nmemory = \"200MiB\"");
    let result = client.exec("cc -pthread hold.c && ./a.out");
    assert_eq!(result["exit_code"], 137, "{result}");
    assert_has(result["notes"].to_string(), "limits.memory");
}

#[test]
fn a_sanitized_program_runs_without_a_cgroup_and_memory_stays_limited() {
    let program = r#"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
char *volatile held;
int main(int count, char **arguments) {
    size_t size = atol(arguments[1]) << 20;
    held = memset(malloc(size), 1, size);
    if (count > 2) held[size] = 1;
    sleep(size > 1 << 20 ? 30 : 0);
    puts("ran");
}
"#;
    let fixture = Fixture::ordinary();
    fixture.write("hold.c", program);
    let mut client = fixture.serve_with("[limits]\nmemory = \"200MiB\"");
    for sanitizer in ["address", "thread"] {
        let build = format!("cc -fsanitize={sanitizer} -o {sanitizer} hold.c");
        assert_eq!(client.sh(&format!("{build} && ./{sanitizer} 1")), "ran\n");
        let too_much = client.exec(&format!("./{sanitizer} 300"));
        assert_eq!(too_much["exit_code"], 137, "{too_much}");
        assert_has(too_much["notes"].to_string(), "limits.memory");
    }
    assert_has(client.sh_fails("./address 1 overflow"), "heap-buffer-overflow");
}

#[test]
fn git_lfs_installs_itself_in_the_private_configuration() {
    for fixture in Fixture::for_each_user() {
        fixture.git(&["init", "-q"]);
        fixture.write("a.bin", "large");
        fixture.serve().sh("git lfs install --local --skip-repo && git lfs track '*.bin'");
        let mut client = fixture.serve();
        assert_has(client.sh("git config --local filter.lfs.clean"), "git-lfs clean");
        assert_has(client.sh("git add a.bin && git show :a.bin"), "oid sha256:");
        assert!(!fixture.read(".git/config").contains("filter"));

        client.sh("git init -q own && cd own && git lfs install --local && git lfs track '*.bin'");
        assert_has(client.sh("cp ../a.bin . && git add a.bin && git show :a.bin"), "oid sha256:");
        assert!(!fixture.read("own/.git/config").contains("filter"));
        assert!(!fixture.root.join("own/.git/hooks/pre-push").exists());
        client.sh("cd .. && rm -rf own");
    }
}

#[test]
fn libgit2_configures_makes_and_removes_repositories() {
    let program = "import pygit2
top = pygit2.Repository('.')
top.remotes.create('up', 'https://example.com/r')
top.branches['main'].upstream = top.create_branch('base', top.head.peel())
top.add_worktree('w', 'w')
pygit2.clone_repository('.', 'own').config['alias.hi'] = 'status'";
    let read = "import pygit2; print(pygit2.Repository('.').remotes['up'].url, pygit2.Repository('own').config['alias.hi'])";
    for fixture in Fixture::for_each_user() {
        fixture.write("main.py", program);
        fixture.git(&["init", "-q", "-b", "main"]);
        fixture.git(&["commit", "-q", "--allow-empty", "-m", "first"]);
        fixture.serve().sh("/usr/bin/python3 main.py");
        let mut client = fixture.serve();
        let shown = client.sh(&format!("/usr/bin/python3 -c \"{read}\""));
        assert_eq!(shown, "https://example.com/r status\n");
        assert_eq!(fixture.git(&["config", "branch.main.merge"]), "refs/heads/base\n");
        assert_eq!(fixture.git(&["remote"]), "");
        assert!(!fixture.read("own/.git/config").contains("alias"));
        client.sh("rm -rf own && git worktree remove w");
    }
}

/// A real filesystem that ignores case, in mount and PID namespaces that end with the server.
#[test]
fn on_a_filesystem_that_ignores_case_a_rule_holds_for_every_spelling() {
    if !support::is_root() {
        return support::cannot_run("mounting NTFS through FUSE needs root");
    }
    let fixture = Fixture::new();
    let policy = fixture.policy("files.hide = ['.env', 'sécret*']");
    let prepare =
        "mkdir -p root/.git/hooks && echo s >root/.env && echo s >root/sécrets && exec \"$@\"";
    let mount = "truncate -s 8M image && mkntfs -FQq image >/dev/null 2>&1 && \
                 lowntfs-3g -o ignore_case image root </dev/null >/dev/null";
    for ignores_case in [true, false] {
        let script = if ignores_case { format!("{mount} && {prepare}") } else { prepare.into() };
        let mut server = fixture.program("unshare");
        server.current_dir(&fixture.base).args([
            "--mount",
            "--pid",
            "--kill-child",
            "--mount-proc",
        ]);
        server.args(["sh", "-c", &script, "sh"]).arg(fixture.binary());
        let mut client = Client::start(server.args(["mcp", "root", "--policy"]).arg(&policy));
        for path in [".GIT/hooks/x", ".git/HOOKS/x", ".MCP.json"] {
            client.call(
                "create_directory",
                json!({ "path": path.rsplit_once('/').map_or(".", |it| it.0) }),
            );
            let written = client.call("write_file", json!({ "path": path, "content": "s" }));
            assert_eq!(
                written.text().contains("files.protect"),
                ignores_case,
                "{}",
                written.text()
            );
            assert_eq!(written.is_error(), ignores_case, "{}", written.text());
        }
        for path in [".ENV", "SÉCRETS"] {
            assert_has(
                client.call("read_text_file", json!({ "path": path })).error(),
                "No such file",
            );
        }
        client.call("write_file", json!({ "path": "free", "content": "x" })).ok();
        assert_eq!(
            client.call("read_text_file", json!({ "path": "FREE" })).is_error(),
            !ignores_case
        );
    }
}
