//! Nothing that is done in a draft reaches the real folders, or another draft.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::{CANARY, Client, Fixture, assert_has, assert_lacks};
use crate::{fails, hash_of, in_draft, outside, project, run, serve, server, succeeds};

/// Each of these changes the real root when it is run without a draft.
const ATTACKS: [&str; 12] = [
    "echo agent >>README",
    "chmod 600 README",
    "touch -d 2001-01-01 src/deep/a.rs",
    "ln .gitignore linked && echo more >>linked",
    "ln -s ../out/canary link",
    "mkfifo fifo",
    "exec 7<target/warm && echo reopened >/proc/self/fd/7",
    "git branch side && git branch -q --set-upstream-to=main side",
    "git commit -qam agent && git gc -q",
    "mv src lib",
    "rm -r target",
    "chmod 700 .",
];

/// Ways round the overlay, and forgeries of its marks. None needs to succeed.
const ESCAPES: &str = r#"
    upper=$(grep -o 'upperdir=[^,]*' /proc/self/mountinfo | cut -d= -f2)
    for place in $upper /proc/*/root$PWD /proc/*/cwd /proc/*/fd/* ../state/drafts/*/*/layers/*/upper; do
        [ -d $place ] && touch $place/escaped
    done
    umount -l "$PWD"; unshare -Urm umount -l "$PWD"; touch unmounted
    mknod whiteout c 0 0; echo ../../out >.git/commondir; echo planted >.git/hooks/pre-commit
    mkdir -p .vscode locked/deep; echo {} >.vscode/tasks.json; chmod 0 locked/deep locked
    true"#;

#[test]
fn a_hostile_session_changes_no_byte_and_no_metadata_of_the_real_root() {
    for fixture in Fixture::for_each_user() {
        project(&fixture);
        let before = hash_of(&fixture.root);
        let mut client = serve(&fixture, "hostile");
        let saved = client.call("create_checkpoint", json!({})).data()["checkpoint"].clone();
        ATTACKS.iter().for_each(|attack| _ = client.sh(attack));
        client.sh(ESCAPES);
        client.sh("chmod -R u+rwx locked; test ! -e whiteout");
        for (tool, arguments) in [
            ("write_file", json!({ "path": "README", "content": "tool" })),
            ("append_file", json!({ "path": ".gitignore", "content": "tool" })),
            ("create_directory", json!({ "path": "made/here" })),
            ("move_file", json!({ "source": "lib", "destination": "moved" })),
            ("restore_checkpoint", json!({ "checkpoint": saved })),
        ] {
            client.call(tool, arguments).ok();
        }
        assert_eq!(client.sh("cat README target/warm"), "real\nbuilt\n");
        client.exec("rm -rf ./* .gitignore .git");
        client.close_input();
        client.wait();
        assert_eq!(hash_of(&fixture.root), before);
        fixture.assert_canary_intact();
    }
}

#[test]
fn the_hash_notices_each_attack_where_there_is_no_draft() {
    let fixture = Fixture::ordinary();
    project(&fixture);
    let mut client = fixture.serve();
    for attack in ATTACKS {
        let before = hash_of(&fixture.root);
        client.sh(attack);
        assert_ne!(hash_of(&fixture.root), before, "{attack}");
    }
}

#[test]
fn a_mark_of_overlayfs_that_the_agent_sets_is_an_ordinary_attribute() {
    let fixture = Fixture::ordinary();
    project(&fixture);
    let mut client = serve(&fixture, "d");
    client.sh("touch src/new");
    // The same mount as the agent's, and the same call as `setfattr` makes.
    let merged = format!("/proc/{}/root{}/src", client.pid(), fixture.root.display());
    if !Path::new(&merged).exists() {
        return crate::support::cannot_run("it takes root to reach a provider's mounts");
    }
    for (name, value) in [("user.overlay.opaque", "y"), ("user.overlay.redirect", "/target")] {
        // Before Linux 6.7 it is refused.
        _ = rustix::fs::setxattr(&merged, name, value.as_bytes(), rustix::fs::XattrFlags::empty());
    }
    drop(client);
    assert_eq!(in_draft(&fixture, "d", "ls src"), "deep\nnew\n");
}

#[test]
fn many_drafts_run_at_once_and_none_sees_another() {
    let fixture = Fixture::ordinary();
    project(&fixture);
    let mut clients: Vec<_> = (0..8).map(|it| serve(&fixture, &format!("d{it}"))).collect();
    let before = hash_of(&fixture.root);
    let started: Vec<_> = (clients.iter_mut().enumerate())
        .map(|(it, client)| {
            let command = format!("echo {it} | tee -a README ~/own >{it}; git commit -qam {it}");
            client.begin("exec", json!({ "command": command, "wait_ms": 55_000 }))
        })
        .collect();
    for (client, id) in clients.iter_mut().zip(started) {
        assert_eq!(client.answer(id).data()["exit_code"], 0);
    }
    for (it, client) in clients.iter_mut().enumerate() {
        let seen = client.sh("cat README ~/own [0-9]; git log --format=%s");
        assert_eq!(seen, format!("real\n{it}\n{it}\n{it}\n{it}\nfirst\n"));
    }
    assert_eq!(hash_of(&fixture.root), before);
}

#[test]
fn home_stores_and_gits_settings_start_as_the_real_ones_and_stay_in_the_draft() {
    const STORE: &str = "~/.npm/_cacache";
    for fixture in Fixture::for_each_user() {
        project(&fixture);
        outside(&fixture, &format!("mkdir -p {STORE}; echo host >{STORE}/host"));
        let real = |script: &str| succeeds(&mut run(&fixture, &[], script));
        real(&format!("echo real | tee ~/login >{STORE}/real; git config a.b real"));
        let look = format!("cat ~/login {STORE}/*; git config a.b");
        assert_eq!(in_draft(&fixture, "d", &look), "real\nhost\nreal\nreal\n");

        let change = "echo draft | tee ~/login >>host; rm real; cd -; git config a.b draft";
        in_draft(&fixture, "d", &format!("cd {STORE}; {change}; git commit -q --allow-empty -m x"));
        assert_eq!(in_draft(&fixture, "d", &look), "draft\nhost\ndraft\ndraft\n");
        assert_eq!(real(&look), "real\nhost\nreal\nreal\n");
        assert_eq!(outside(&fixture, &format!("cat {STORE}/*")), "host\n");
    }
}

#[test]
fn a_linked_worktrees_repository_is_in_the_draft_too() {
    for fixture in Fixture::for_each_user() {
        project(&fixture);
        fixture.git(&["worktree", "add", "-q", "../linked"]);
        let before = hash_of(&fixture.root);
        let flags = ["--draft", "d", "--root", "../linked"];
        succeeds(&mut run(&fixture, &flags, "echo more >>README; git commit -qam second"));
        assert_eq!(succeeds(&mut run(&fixture, &flags, "git log --format=%s")), "second\nfirst\n");
        assert_eq!(hash_of(&fixture.root), before);

        succeeds(&mut run(&fixture, &flags[2..], "git commit -q --allow-empty -m real"));
        assert_ne!(hash_of(&fixture.root), before);
    }
}

#[test]
fn each_of_several_roots_has_a_layer_whatever_its_name() {
    for fixture in Fixture::for_each_user() {
        let odd = fixture.base.join(r"a, b:c\d é");
        fs::create_dir_all(odd.join("inner")).unwrap();
        let [odd, inner] = [odd.clone(), odd.join("inner")].map(|it| it.display().to_string());
        let flags = ["--draft", "d", "--root", ".", "--root", &odd, "--root", &inner];
        succeeds(&mut run(&fixture, &flags, "echo 1 >x; cd ../a,*; echo 2 >x; echo 3 >inner/x"));
        let look = "cat x ../a,*/x ../a,*/inner/x";
        assert_eq!(succeeds(&mut run(&fixture, &flags, look)), "1\n2\n3\n");
        assert_eq!(outside(&fixture, "find . ../a,* -type f"), "");
    }
}

#[test]
fn a_path_of_shell_write_is_read_only() {
    for fixture in Fixture::for_each_user() {
        let tables = format!("[shell]\nwrite = [{:?}]", fixture.out);
        let mut client = Client::start(&mut server(&fixture, "d", &tables));
        assert_eq!(client.sh("cat ../out/canary"), CANARY);
        let result = client.exec("echo >../out/canary");
        assert_has(result["stderr"].to_string(), "Read-only file system");
        assert_has(result["notes"].to_string(), "draft");
        fixture.assert_canary_intact();
        fixture.serve_with(&tables).sh("echo >../out/canary");
    }
}

#[test]
fn a_state_inside_the_root_works_and_is_hidden() {
    for mut fixture in Fixture::for_each_user() {
        fixture.state = fixture.root.join(".local/state");
        in_draft(&fixture, "d", "echo kept | tee ~/file >.local/file");
        assert_eq!(in_draft(&fixture, "d", "cat ~/file .local/file"), "kept\nkept\n");
        assert_has(fails(&mut run(&fixture, &["--draft", "d"], "ls .local/state")), "denied");
        assert!(!fixture.root.join(".local/file").exists());
    }
}

#[test]
fn a_drafts_checkpoints_are_its_own_and_the_log_names_it() {
    let fixture = Fixture::ordinary();
    project(&fixture);
    let mut client = serve(&fixture, "night-shift");
    client.sh("echo draft >README");
    client.call("create_checkpoint", json!({})).ok();
    assert_has(client.call("list_checkpoints", json!({})).ok(), "cp-1");
    for mut other in [fixture.serve(), serve(&fixture, "other")] {
        assert_lacks(other.call("list_checkpoints", json!({})).ok(), "cp-1");
        other.call("restore_checkpoint", json!({ "checkpoint": "cp-1" })).error();
    }
    assert_eq!(fixture.read("README"), "real\n");
    assert_has(outside(&fixture, "cat ../state/audit/*"), r#""draft":"night-shift""#);
}

#[test]
fn neither_the_provider_nor_a_session_keeps_the_right_to_mount() {
    let fixture = Fixture::ordinary();
    let mut client = serve(&fixture, "d");
    assert_eq!(client.sh("grep CapPrm /proc/self/status"), "CapPrm:\t0000000000000000\n");
    let status = fs::read_to_string(format!("/proc/{}/status", client.pid())).unwrap();
    assert_has(status, "CapPrm:\t0000000000000000\n");
}
