//! What is particular to the local backend: its processes, uids and folders.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::{Hosting, NEW};
use crate::support::{Fixture, assert_has, assert_lacks, cannot_run, eventually, is_root};

fn proc_file(pid: Pid, name: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap()
}

fn kill_provider(hosting: &Hosting, name: &str) {
    kill_process(hosting.provider_of(name).unwrap(), Signal::KILL).unwrap();
    eventually("the provider is dead", || hosting.provider_of(name).is_none());
}

#[test]
fn a_crashed_provider_takes_its_jobs_along_and_the_next_call_starts_another() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.tenant("a"), hosting.serve(&[]));
    let caller = gateway.caller(&token, NEW);
    caller.sh("exec 3>held; flock 3; setsid sleep 300 & exec 3>&-");
    let is_held = || fs::File::open(hosting.root_of("a").join("held")).unwrap().try_lock().is_err();
    assert!(is_held());

    kill_provider(&hosting, "a");
    eventually("the job is gone", || !is_held());
    eventually("the gateway has noticed", || gateway.metric("links") == 0);
    assert_eq!(caller.sh("ls"), "held\n");
}

#[test]
fn under_root_each_tenant_has_a_uid_of_its_own_and_no_provider_keeps_root() {
    if !is_root() {
        return eprintln!("only root has uids to give");
    }
    let hosting = Hosting::new();
    let gateway = crate::harness::Gateway::start(hosting.command(&[]).env("KEY", "dummy-secret"));
    let uid_of_new = |name: &str| {
        let caller = gateway.caller(&hosting.tenant(name), NEW);
        caller.call("write_file", json!({ "path": "by-tool", "content": "" })).ok();
        caller.sh("touch by-shell");
        let uid = hosting.listed(name)["uid"].as_u64().unwrap();
        for file in ["by-tool", "by-shell"] {
            assert_eq!(u64::from(hosting.root_of(name).join(file).metadata().unwrap().uid()), uid);
        }
        let status = proc_file(hosting.provider_of(name).unwrap(), "status");
        let environment = proc_file(hosting.provider_of(name).unwrap(), "environ");
        assert_has(&environment, "PATH=");
        assert_lacks(&environment, "dummy-secret");
        for ids in ["Uid", "Gid"] {
            assert_has(&status, format!("{ids}:\t{uid}\t{uid}\t{uid}\t{uid}\n"));
        }
        for line in ["CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
            assert_has(&status, line);
        }
        uid
    };
    let (a, b) = (uid_of_new("a"), uid_of_new("b"));
    hosting.run(&["user", "destroy", "b", "--yes"]);
    let successor = uid_of_new("b");
    assert!(0 < a && a < b && b < successor);
}

#[test]
fn a_grant_above_the_state_shows_no_tenant_and_no_database() {
    for hosting in Hosting::for_each_user() {
        let Fixture { base, state, out, .. } = &hosting.fixture;
        hosting.tenant("other");
        hosting.create("a", &format!("shell.read = [{base:?}]"));
        let seen = hosting.inside("a", &format!("find {base:?}; cat {base:?}/a.toml; true"));
        assert_has(&seen, out.join("canary").to_str().unwrap());
        assert_lacks(&seen, state.join("hosting").to_str().unwrap());
        assert_lacks(&seen, "extends");
    }
}

#[test]
fn a_tenant_has_none_of_the_operators_stores_or_settings() {
    for hosting in Hosting::for_each_user() {
        let home = &hosting.fixture.home;
        fs::create_dir_all(home.join(".m2/repository")).unwrap();
        fs::write(home.join(".m2/repository/package"), "operator").unwrap();
        fs::write(home.join(".gitconfig"), "[alias]\nwho = operator\n").unwrap();
        let look = format!("cat {{~,{home:?}}}/.m2/repository/package; git config alias.who; true");
        assert_eq!(hosting.fixture.serve().sh(&look), "operatoroperatoroperator\n");
        hosting.create("a", "shell.toolchains = true");
        assert_lacks(hosting.inside("a", &format!("bash -c '{look}' 2>/dev/null")), "operator");
    }
}

#[test]
fn destroy_removes_whatever_the_tenant_built_and_follows_no_link() {
    for hosting in Hosting::for_each_user() {
        hosting.tenant("a");
        let out = &hosting.fixture.out;
        let deep = "mkdir -p $(printf 'd/%.0s' $(seq 1500))";
        let closed = "mkdir -p shut/in ~/cache/in; chmod 0 shut; chmod 500 ~/cache";
        hosting.inside("a", &format!("set -e; ln -s {out:?} link; {deep}; {closed}"));
        let mode = out.metadata().unwrap().mode();

        hosting.run(&["user", "destroy", "a", "--yes"]);
        assert!(!hosting.root_of("a").parent().unwrap().exists());
        hosting.fixture.assert_canary_intact();
        assert_eq!(out.metadata().unwrap().mode(), mode);
    }
}

#[test]
fn clean_mends_what_kills_left_and_spares_what_is_in_use() {
    let hosting = Hosting::new();
    let gateway = hosting.serve(&[]);
    let [live, ..] = ["live", "killed", "doomed"].map(|name| {
        let caller = gateway.caller(&hosting.tenant(name), NEW);
        caller.sh("kept=yes");
        caller
    });
    kill_provider(&hosting, "killed");
    // As `destroy` leaves it when it is killed after its first step.
    let record = hosting.root_of("doomed").with_file_name("record.json");
    fs::write(&record, fs::read_to_string(&record).unwrap().replace("serving", "purging")).unwrap();

    let cleaned = hosting.json(&["clean"]);
    assert_eq!(
        [&cleaned["destroyed"], &cleaned["tidied"]],
        [&json!(["doomed"]), &json!(["killed"])]
    );
    assert!(!record.exists() && hosting.listed("doomed").is_null());
    assert_eq!(live.sh("echo $kept"), "yes\n");
    assert_lacks(hosting.run(&["clean"]), "killed");
}

#[test]
fn destroy_revokes_before_it_waits_for_its_turn() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.tenant("a"), hosting.serve(&[]));
    assert_eq!(gateway.status_for(&token), 200);
    // As another command holds it while a remote host is slow.
    let turn = fs::File::open(hosting.fixture.state.join("hosting/tenants")).unwrap();
    turn.lock().unwrap();

    let mut destroy = hosting.fixture.command();
    let mut destroy = destroy.args(["user", "destroy", "a", "--yes", "--purge"]).spawn().unwrap();
    eventually("the token is revoked", || gateway.status_for(&token) == 401);
    assert!(destroy.try_wait().unwrap().is_none() && hosting.root_of("a").exists());

    turn.unlock().unwrap();
    assert!(destroy.wait().unwrap().success() && !hosting.root_of("a").exists());
}

#[test]
fn a_lost_database_loses_no_files() {
    let hosting = Hosting::new();
    hosting.create("a", "");
    hosting.inside("a", "echo precious > file");
    fs::remove_file(hosting.fixture.state.join("hosting/tenants.db")).unwrap();
    assert_eq!(hosting.json(&["clean"])["unlisted"], json!(["a"]));
    hosting.tenant("a");
    assert_eq!(hosting.inside("a", "cat file"), "precious");
}

#[test]
fn a_row_in_the_database_starts_nothing() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.tenant("a"), hosting.serve(&[]));
    let database = rusqlite::Connection::open(hosting.fixture.state.join("hosting/tenants.db"));
    let rename =
        |name: &str| database.as_ref().unwrap().execute("UPDATE tenants SET name = ?", [name]);
    let caller = gateway.caller(&token, NEW);
    for forged in ["../../../out", "unmade"] {
        rename(forged).unwrap();
        let response = caller.tool("list_allowed_directories", json!({})).send(gateway.address);
        assert_lacks(&response.body, "/playground");
    }
    assert_eq!(fs::read_dir(hosting.fixture.state.join("hosting/tenants")).unwrap().count(), 1);
    hosting.fixture.assert_canary_intact();

    rename("a").unwrap();
    let gateway = hosting.serve(&[]);
    assert_eq!(gateway.caller(&token, NEW).sh("pwd"), "/playground\n");
}

#[test]
fn a_hosting_folder_that_others_can_reach_is_refused() {
    let hosting = Hosting::new();
    hosting.tenant("a");
    let folder = hosting.fixture.state.join("hosting");
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o770)).unwrap();
    assert_has(hosting.refuses(&["user", "attach", "a"]), "mode 0700");
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn a_long_state_path_with_spaces_and_accents_works() {
    let mut fixture = Fixture::new();
    fixture.state = fixture.base.join(format!("état civil {}", "long".repeat(40)));
    let hosting = Hosting { fixture };
    let (token, gateway) = (hosting.tenant("a"), hosting.serve(&[]));
    assert_eq!(gateway.caller(&token, NEW).sh("pwd"), "/playground\n");
}

#[test]
fn the_shell_appends_only_where_the_kernel_has_the_flag() {
    let ordinary = Hosting { fixture: Fixture::ordinary() };
    ordinary.create("a", "");
    let append = ["user", "attach", "a", "--", "sh", "-c", "echo line >> $PILE"];
    assert_has(ordinary.refuses(&append), "Read-only file system");

    if !is_root() {
        return eprintln!("only root can set the flag");
    }
    let root = Hosting::new();
    root.create("a", "");
    let pile = std::fs::File::open(root.fixture.state.join("hosting/piles/a.pile")).unwrap();
    if !rustix::fs::ioctl_getflags(pile).is_ok_and(|it| it.contains(rustix::fs::IFlags::APPEND)) {
        return cannot_run("the temporary folder's filesystem takes no append flag");
    }
    root.run(&append);
    assert_eq!(root.inside("a", "cat $PILE"), "line");
}

#[test]
fn attach_starts_beside_a_provider_that_has_the_published_port() {
    let hosting = Hosting::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let token = hosting.create("a", &format!("network.publish = [{port}]"));
    let gateway = hosting.serve(&[]);
    gateway.caller(&token, NEW).sh("echo inside >file");
    let output = hosting.output(&["user", "attach", "a", "--", "cat", "file"]);
    assert_eq!(output.stdout, b"inside\n", "{output:?}");
    let said = String::from_utf8(output.stderr).unwrap();
    assert_has(said, format!("port {port} of network.publish is taken by another playground"));
}
