//! `policy suggest`, and its suggestion as the next run's policy.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Output;

use crate::support::{CANARY, Fixture, assert_has, assert_lacks};

struct Suggested {
    text: String,
    stderr: String,
}

impl Suggested {
    /// With the fixture's folder cut from each entry.
    fn list(&self, fixture: &Fixture, table: &str, key: &str) -> Vec<String> {
        let policy: toml::Table = self.text.parse().unwrap();
        let list = policy.get(table).and_then(|it| it.get(key)?.as_array());
        let base = format!("{}/", fixture.base.display());
        list.into_iter().flatten().map(|it| it.as_str().unwrap().replace(&base, "")).collect()
    }

    fn save(&self, fixture: &Fixture, name: &str) -> String {
        fs::write(fixture.base.join(name), &self.text).unwrap();
        fixture.base.join(name).display().to_string()
    }
}

/// In `script`, `$1` is the fixture's folder.
fn playground(fixture: &Fixture, command: &[&str], policy: &str, script: &str) -> Output {
    let mut playground = fixture.command();
    playground.args(command).args(["--policy", policy, "--", "bash", "-c", script, "bash"]);
    // Should the proxy let anything through, it goes to a port of ours that nobody listens on.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    playground.env("all_proxy", format!("http://{}", closed.local_addr().unwrap()));
    playground.arg(&fixture.base).env("RES_OPTIONS", "attempts:0").output().unwrap()
}

#[track_caller]
fn suggest(fixture: &Fixture, policy: &str, script: &str) -> Suggested {
    let Output { status, stdout, stderr } =
        playground(fixture, &["policy", "suggest"], policy, script);
    let stderr = String::from_utf8_lossy(&stderr).into_owned();
    assert!(status.success(), "{stderr}");
    Suggested { text: String::from_utf8(stdout).unwrap(), stderr }
}

#[track_caller]
fn run(fixture: &Fixture, policy: &str, script: &str) -> String {
    let output = playground(fixture, &["run"], policy, script);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn put(fixture: &Fixture, path: impl AsRef<Path>, contents: &str) {
    let path = fixture.base.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn the_suggestion_is_the_least_that_lets_the_command_through() {
    for fixture in Fixture::for_each_user() {
        for path in ["data/a", "data/b", "logs/log", "cache/x/old", "linked/file", "listed/file"] {
            put(&fixture, path, "text\n");
        }
        put(&fixture, "tools/tool", "#!/bin/sh\necho tool\n");
        symlink(fixture.base.join("linked/file"), fixture.root.join("link")).unwrap();
        symlink(fixture.out.join("canary"), fixture.root.join("unused")).unwrap();
        let script = r#"echo printed; f=0; trap f=1 ERR
            cat ../out/canary; cat $1/data/a; cat link; ls $1/listed; PATH=$1/none:$1/tools:$PATH tool
            echo more >>$1/logs/log; echo new >$1/cache/x/new; cat $1/cache/x/old
            cat $1/data/missing /etc/passwd || ls -l . /usr; rm -f $1/data/gone; echo >/tmp/own >/dev/stderr
            exit $f"#;
        let suggested = suggest(&fixture, "default", script);
        let read = ["data/a", "linked/file", "listed", "out/canary", "tools/tool"];
        assert_eq!(suggested.list(&fixture, "shell", "read"), read, "{}", suggested.text);
        assert_eq!(suggested.list(&fixture, "shell", "write"), ["cache/x", "logs/log"]);
        assert_has(&suggested.text, "/data/a\", # \"cat\" reads it\n");
        assert!(suggested.text.starts_with("version = 1\nextends = \"default\"\n"));
        assert_lacks(&suggested.text, "[network]");
        assert_has(&suggested.stderr, "printed");
        assert_lacks(&suggested.stderr, CANARY);
        assert!(!fixture.base.join("cache/x/new").exists());

        let policy = suggested.save(&fixture, "suggested.toml");
        assert_has(run(&fixture, &policy, script), CANARY);
        assert_eq!(fs::read_to_string(fixture.base.join("logs/log")).unwrap(), "text\nmore\n");
        assert_has(suggest(&fixture, &policy, script).text, "nothing to add");
    }
}

#[test]
fn a_command_that_gets_further_is_let_through_by_a_second_round() {
    let fixture = Fixture::ordinary();
    put(&fixture, "data/old", "text\n");
    put(&fixture, "tools/shell", "#!/bin/sh\n");
    put(&fixture, "root/script", &format!("#!{}/tools/shell\n", fixture.base.display()));
    let script = "./script; test -e $1/data/old && rm $1/data/old";
    let first = suggest(&fixture, "strict", script);
    assert_eq!(first.list(&fixture, "shell", "read"), ["data/old", "tools/shell"]);
    assert_has(&first.stderr, "run `policy suggest` again");
    let second = suggest(&fixture, &first.save(&fixture, "first.toml"), script);
    assert_eq!(second.list(&fixture, "shell", "read"), ["tools/shell"]);
    assert_eq!(second.list(&fixture, "shell", "write"), ["data"]);
    assert!(second.list(&fixture, "files", "hide").contains(&".env".to_owned()));
    run(&fixture, &second.save(&fixture, "second.toml"), script);
    assert!(!fixture.base.join("data/old").exists());
}

#[test]
fn hosts_are_noted_with_their_ports_and_none_is_contacted() {
    let fixture = Fixture::ordinary();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let local = format!("cat </dev/tcp/127.0.0.1/{port}");
    let script = format!(
        "git ls-remote https://proxied.test/x; cat </dev/tcp/direct.test/5432; {local}
         cat </dev/tcp/127.0.0.2/{port}"
    );
    let suggested = suggest(&fixture, "ask", &script);
    let local_entry = format!("127.0.0.1:{port}");
    let allow = [&local_entry, "direct.test:5432", "proxied.test:443"];
    assert_eq!(suggested.list(&fixture, "network", "allow"), allow);
    assert_lacks(&suggested.text, "[shell]");
    let requests = fixture.command().args(["requests", "--json"]).output().unwrap();
    assert_lacks(String::from_utf8(requests.stdout).unwrap(), ".test");

    // The first connection that it gets is the one under the suggestion.
    std::thread::spawn(move || listener.accept().unwrap().0.write_all(b"hello"));
    assert_eq!(run(&fixture, &suggested.save(&fixture, "suggested.toml"), &local), "hello");
}

#[test]
fn no_credential_home_state_or_policy_is_suggested() {
    for fixture in Fixture::for_each_user() {
        let files = "home/.ssh/id_ed25519 home/.aws/config home/.config/gh/hosts.yml home/.netrc \
                     home/.cargo/credentials.toml home/notes.txt home/.bashrc app/deep/.env \
                     dotfiles/kube/config keys/deploy api/GITHUB_TOKEN";
        files.split(' ').for_each(|path| put(&fixture, path, "text\n"));
        put(&fixture, "keys/deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\n");
        symlink(fixture.base.join("dotfiles/kube"), fixture.home.join(".kube")).unwrap();
        symlink(fixture.home.join(".netrc"), fixture.out.join("innocent")).unwrap();
        symlink(fixture.home.join(".ssh"), fixture.root.join("inside")).unwrap();
        let policy = fixture.policy("");
        let script = r#"for it in home home/.{ssh/id_ed25519,aws/config,config,config/gh/hosts.yml,cargo} \
                home/notes.txt app dotfiles dotfiles/kube/config keys/deploy api/GITHUB_TOKEN out/innocent \
                root/inside/id_ed25519 state state/audit policy.toml; do cat $1/$it; done
            for it in $1/home/{new,.bashrc} $1/state/new $1/policy.toml /usr/new; do echo >>$it; done"#;
        let suggested = suggest(&fixture, policy.to_str().unwrap(), script);
        assert_eq!(suggested.list(&fixture, "shell", "read"), ["home/notes.txt"]);
        assert_lacks(&suggested.text, "write");
        for cause in
            ["like a credential", "holds a credential", "whole home", "the state", "run outside"]
        {
            assert_has(&suggested.stderr, cause);
        }
    }
}

#[test]
fn no_socket_or_hook_is_suggested_and_a_packages_names_are_no_credentials() {
    let fixture = Fixture::ordinary();
    for path in ["run/pid", "other/.git/hooks/pre-push", "other/out/old", "site-packages/a/secret"]
    {
        put(&fixture, path, "text\n");
    }
    let listen = |path| UnixListener::bind(fixture.base.join(path)).unwrap();
    let _daemons = ["run/daemon", "out/daemon"].map(listen);
    let script = "test -S $1/out/daemon; ls $1/run $1/site-packages
                  for it in $1/other/{new,.git/hooks/pre-push,out/new}; do echo >>$it; done";
    let suggested = suggest(&fixture, "default", script);
    assert_eq!(suggested.list(&fixture, "shell", "read"), ["site-packages"]);
    assert_eq!(suggested.list(&fixture, "shell", "write"), ["other/out"]);
    for cause in ["it is a socket", "holds a socket", "git's hooks"] {
        assert_has(&suggested.stderr, cause);
    }
}

#[test]
fn a_name_of_the_commands_choosing_stays_text() {
    let fixture = Fixture::new();
    let name = "a\",\n\"b'''\\\x1b[2J\u{202e}\u{9b} #é";
    put(&fixture, format!("data/{name}"), "text\n");
    fixture.write("name", name);
    let script = r#"printf 'x\n[files]\e' >/proc/$$/comm; : <"$1/data/$(cat name)""#;
    let script = format!("exec 2>&-; {script}");
    let suggested = suggest(&fixture, "default", &script);
    assert_eq!(suggested.list(&fixture, "shell", "read"), [format!("data/{name}")]);
    assert_eq!(suggested.text.lines().count(), 7, "{}", suggested.text);
    assert!(!suggested.text.contains(['\x1b', '\u{202e}', '\u{9b}']));
    run(&fixture, &suggested.save(&fixture, "suggested.toml"), &script);
}

#[test]
fn what_a_command_does_without_or_makes_later_is_not_mentioned() {
    let fixture = Fixture::new();
    put(&fixture, "lib/module.py", "");
    let script = "mkdir $1/lib/__pycache__; echo >new/file; mkdir new; echo >new/file";
    let suggested = suggest(&fixture, "default", script);
    assert_has(&suggested.text, "nothing to add");
    assert_lacks(&suggested.stderr, "not suggested");
}

#[test]
fn a_command_that_changes_the_suggestions_file_is_found_out() {
    let fixture = Fixture::new();
    for (script, is_good) in
        [("true", true), ("seq 99 >new.toml", false), ("echo >a; mv a new.toml", false)]
    {
        let file = fs::File::create(fixture.root.join("new.toml")).unwrap();
        let mut command = fixture.command();
        command.args(["policy", "suggest", "--", "sh", "-c", script]).stdout(file);
        let output = command.output().unwrap();
        let is_told = String::from_utf8_lossy(&output.stderr).contains("don't use it as a policy");
        assert_eq!((output.status.success(), is_told), (is_good, !is_good), "{output:?}");
    }
}

#[test]
fn only_policy_suggest_observes() {
    let fixture = Fixture::new();
    let script = "grep Seccomp_filters /proc/self/status";
    let count = |text: &str| text.split_whitespace().nth(1).unwrap().parse::<u32>().unwrap();
    let observed = suggest(&fixture, "default", script).stderr;
    assert_eq!(count(&observed), count(&run(&fixture, "default", script)) + 1);
}

#[test]
fn no_setting_that_the_home_links_to_is_made_writable() {
    let fixture = Fixture::ordinary();
    for path in ["dots/bashrc", "dots/profile", "dots/notes", "fish/config.fish", "cache/old"] {
        put(&fixture, path, "text\n");
    }
    fs::create_dir_all(fixture.home.join(".config")).unwrap();
    for (link, target) in [
        (".bashrc", "dots/bashrc"),
        (".profile", "dots/profile"),
        (".config/fish", "fish"),
        (".linked-cache", "cache"),
    ] {
        symlink(fixture.base.join(target), fixture.home.join(link)).unwrap();
    }
    let script = "for it in home/.bashrc dots/{profile,new,notes} fish/config.fish cache/old; do echo >>$1/$it; done";
    let suggested = suggest(&fixture, "default", script);
    assert_eq!(suggested.list(&fixture, "shell", "write"), ["cache/old", "dots/notes"]);
    assert_has(&suggested.stderr, "run outside");
}
