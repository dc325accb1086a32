//! `backup` and `restore`.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::harness::{Hosting, NEW};
use crate::support::{CANARY, Fixture, assert_has, assert_lacks, eventually};

/// Made by `backup` as an ordinary user. Never edit it; add one for the next format.
const SAMPLE: &[u8] = include_bytes!("samples/backup-1.tar");

/// What a tenant can do to make a back-up lose files, swell, hang or read the host's.
const AWKWARD: &str = r#"
    mkdir -p closed/in; echo secret > closed/in/file; ln closed/in/file twin; chmod 0 closed/in closed
    echo x > $'new\nline\xff'; echo x > setuid; mkfifo fifo; ln -s $OUT out
    truncate -s 1G sparse; echo middle | dd of=sparse bs=1M seek=500 conv=notrunc status=none
    (for _ in 1 2 3; do deep=$(printf 'deeper/%.0s' {1..250}); mkdir -p $deep; cd -P $deep; done; echo bottom > end)
    touch -d '2001-02-03 04:05:06.789' old; echo home > ~/note"#;
const DESCRIBE: &str = r#"
    find . ~ -path ./closed -prune -o ! -name setuid ! -name . ! -path ~ -printf '%p %y %m %U %n %T@ %l\n' | sort | cksum
    stat -c %a closed; cat twin ~/note $PILE $PILE_KEY; find deeper -name end -execdir cat {} +
    dd if=sparse bs=1M skip=500 count=1 status=none | head -1; stat -c %s sparse"#;

fn path(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// A copy of the archive that the other operator can read.
fn give(hosting: &Hosting, archive: &[u8]) -> String {
    let file = hosting.fixture.base.join("given.tar");
    fs::write(&file, archive).unwrap();
    path(&file).to_owned()
}

#[test]
fn a_restore_gives_back_all_that_a_busy_and_awkward_tenant_had() {
    for (hosting, restored) in Hosting::for_each_user().zip(Hosting::for_each_user()) {
        let (token, busy) = (hosting.tenant("a"), hosting.tenant("busy"));
        let reader = hosting.run(&["user", "token", "add", "a", "--label", "r", "--read-only"]);
        let gateway = hosting.serve(&[]);
        let (caller, busy_caller) = (gateway.caller(&token, NEW), gateway.caller(&busy, NEW));
        caller.sh("echo saved > file");
        caller.call("create_checkpoint", json!({ "label": "early" })).ok();
        caller.call("append_file", json!({ "path": "/pile/self.pile", "content": "piled" })).ok();
        caller.sh(&format!("set -e; OUT={}; {AWKWARD}; set +e", hosting.fixture.out.display()));
        // No session can set this bit, but a provider that was subverted could.
        let setuid = hosting.root_of("a").join("setuid");
        fs::set_permissions(setuid, fs::Permissions::from_mode(0o4755)).unwrap();
        let before = caller.sh(DESCRIBE);
        let archive = hosting.fixture.base.join("backup.tar");
        // The harness gives all files to the operator before each command, by their whole paths.
        let mut backup = hosting.fixture.command();

        let is_over = AtomicBool::new(false);
        let output = std::thread::scope(|scope| {
            scope.spawn(|| {
                for round in (0..500).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                    busy_caller.sh(&format!("rm -rf d; mkdir -p d/e; echo {round} > count"));
                    busy_caller.call("create_checkpoint", json!({})).ok();
                    std::thread::sleep(std::time::Duration::from_millis(10));
                }
            });
            eventually("it is busy", || {
                fs::read(hosting.root_of("busy").join("count")).is_ok_and(|it| it > b"1".to_vec())
            });
            let output = backup.arg("backup").arg(&archive).output();
            is_over.store(true, Ordering::Relaxed);
            output.unwrap()
        });
        assert!(output.status.success(), "{output:?}");
        assert_eq!(archive.metadata().unwrap().mode() & 0o777, 0o600);
        let bytes = fs::read(&archive).unwrap();
        assert!(
            bytes.len() < 20 << 20
                && !bytes.windows(CANARY.len()).any(|it| it == CANARY.as_bytes())
        );
        assert_eq!(caller.sh(DESCRIBE), before);

        let summary = restored.json(&["restore", &give(&restored, &bytes)]);
        assert_eq!(summary["tenants"], json!(["a", "busy"]));
        let logs = restored.json(&["audit", "verify"]);
        assert_eq!((&logs["ok"], logs["logs"].as_array().unwrap().len()), (&json!(true), 4));
        let owner = |it: &Hosting| it.root_of("a").join("file").metadata().unwrap().uid();
        assert_eq!(owner(&restored), owner(&hosting));

        let gateway = restored.serve(&[]);
        let (caller, busy_caller) = (gateway.caller(&token, NEW), gateway.caller(&busy, NEW));
        assert_eq!(caller.sh(DESCRIBE), before);
        assert_eq!(
            caller.sh("stat -c %a setuid; chmod -R u+rx closed; cat closed/in/file"),
            "755\nsecret\n"
        );
        assert_has(gateway.caller(&reader, NEW).call("exec", json!({})).error(), "read-only");
        caller.sh("echo changed > file");
        caller.call("restore_checkpoint", json!({ "checkpoint": "early", "paths": ["file"] })).ok();
        assert_eq!(caller.sh("cat file"), "saved\n");
        busy_caller.call("restore_checkpoint", json!({ "checkpoint": "cp-1" })).ok();
        assert_eq!(busy_caller.sh("cat count"), "0\n");

        assert_has(restored.refuses(&["restore", &give(&restored, &bytes)]), "not empty");
        hosting.fixture.assert_canary_intact();
    }
}

#[test]
fn format_1_restores_and_tar_reads_it() {
    let hosting = Hosting { fixture: Fixture::ordinary() };
    let archive = give(&hosting, SAMPLE);
    // It leaves an empty database, which is no obstacle.
    hosting.run(&["user", "list"]);
    hosting.run(&["restore", &archive]);
    let gateway = hosting.serve(&[]);
    let seen =
        gateway.caller("pg_sample", NEW).sh("cat link twin $PILE; stat -c '%s %h' sparse file");
    assert_eq!(seen, "sample\nsample\npiled\n1000000 1\n7 2\n");
    hosting.run(&["audit", "verify"]);

    let mut tar = hosting.fixture.program("tar");
    let file = tar.args(["-xOf", &archive, "state/hosting/tenants/sample/root/file"]).output();
    assert_eq!(file.unwrap().stdout, b"sample\n");
}

#[track_caller]
fn assert_refused(hosting: &Hosting, archive: &[u8], cause: &str) {
    assert_has(hosting.refuses(&["restore", &give(hosting, archive)]), cause);
    assert_eq!(fs::read_dir(&hosting.fixture.state).map_or(0, Iterator::count), 0);
    hosting.fixture.assert_canary_intact();
}

#[test]
fn an_archive_that_is_truncated_or_altered_restores_nothing() {
    let hosting = Hosting { fixture: Fixture::ordinary() };
    let (end, mut random) = (SAMPLE.len(), fastrand::Rng::with_seed(19));
    let anywhere = std::iter::repeat_with(|| random.usize(..end)).take(8);
    for length in [0, 512, 1024, end / 1024 * 512, end - 2048, end - 1024, end - 1]
        .into_iter()
        .chain(anywhere)
    {
        assert_refused(&hosting, &SAMPLE[..length], "truncated");
    }
    for _ in 0..8 {
        let mut altered = SAMPLE.to_vec();
        altered[random.usize(1024..end)] ^= 1;
        assert_refused(&hosting, &altered, "nothing was restored");
    }
    let newer = [&SAMPLE[..512], b"{\"version\":9", &SAMPLE[524..]].concat();
    assert_refused(&hosting, &newer, "format 9");
}

/// An archive with a true checksum. Each entry is a type, a path, and a target or the contents.
fn crafted(entries: &[(u8, &str, &str)]) -> Vec<u8> {
    let header = |kind, name: &str, size: usize| {
        let mut header = tar::Header::new_ustar();
        header.set_path(name).unwrap();
        header.set_entry_type(tar::EntryType::new(kind));
        header.set_size(size as u64);
        header.set_mode(0o700);
        header.set_uid(rustix::process::geteuid().as_raw().into());
        header.set_gid(rustix::process::getegid().as_raw().into());
        header.set_device_major(1).and_then(|()| header.set_device_minor(3)).unwrap();
        header.as_bytes().to_vec()
    };
    let entry = |kind, name, contents: &str| {
        let mut entry = [&header(kind, name, contents.len()), contents.as_bytes()].concat();
        entry.resize(entry.len().next_multiple_of(512), 0);
        entry
    };
    let manifest = json!({ "version": 1, "by_root": crate::support::is_root() });
    let mut archive = entry(b'0', "backup.json", &manifest.to_string());
    let record = |pair: String| format!("{:04} {pair}\n", pair.len() + 6);
    for &(kind, path, more) in entries {
        let (target, contents) = if kind == b'0' { ("", more) } else { (more, "") };
        let extended = record(format!("path={path}")) + &record(format!("linkpath={target}"));
        archive
            .extend([entry(b'x', "extended", &extended), entry(kind, "entry", contents)].concat());
    }
    archive.extend(header(b'0', "backup.blake3", 64));
    archive.extend(blake3::hash(&archive).to_hex().as_bytes());
    archive.resize(archive.len() + 3 * 512 - 64, 0);
    archive
}

#[test]
fn a_crafted_archive_gets_nothing_outside_and_no_link_where_one_would_be_trusted() {
    let hosting = Hosting::new();
    let (out, root) = (path(&hosting.fixture.out), "state/hosting/tenants/a/root");
    let folders = ["state/hosting", "state/hosting/tenants", "state/hosting/tenants/a", root];
    let with = |more: &[(u8, &str, &str)]| {
        crafted(&[&folders.map(|it| (b'5', it, ""))[..], more].concat())
    };
    let [link, through, canary, new] =
        ["link", "link/new", "link/canary", "new"].map(|it| format!("{root}/{it}"));
    let absolute = format!("{out}/new");
    let as_root = r#"{ "version": 1, "backend": "local", "uid": 0, "stage": "serving" }"#;
    for (entries, cause) in [
        (&[(b'0', &*absolute, "x")][..], "not in the folder before it"),
        (&[(b'0', "state/../out/new", "x")], "not in the folder before it"),
        (&[(b'5', "state/..", "")], "no plain path"),
        (&[(b'2', &link, out), (b'0', &through, "x")], "not in the folder before it"),
        (&[(b'2', &link, &absolute), (b'0', &link, "x")], "File exists"),
        (&[(b'2', &link, out), (b'1', &new, &canary)], "can't restore"),
        (&[(b'1', &new, "state/hosting/tenants.db")], "another's file"),
        (&[(b'2', "state/hosting/tenants/a/state", out)], "must be a file or a folder"),
        (&[(b'2', "state/hosting/piles", out)], "must be a file or a folder"),
        (&[(b'3', &new, "")], "no file, folder or link"),
        (&[(b'0', "state/hosting/tenants/a/record.json", as_root)], "tenant `a`"),
    ] {
        assert_refused(&hosting, &with(entries), cause);
    }
    assert_lacks(
        hosting.run(&["restore", &give(&hosting, &with(&[(b'2', &link, out)]))]),
        "nothing",
    );
    assert_eq!(fs::read_link(hosting.root_of("a").join("link")).unwrap(), hosting.fixture.out);
}

#[test]
fn a_file_is_saved_under_no_more_names_than_it_had() {
    const MARK: &[u8] = b"the file with many names";
    let (hosting, restored) = (Hosting::new(), Hosting::new());
    hosting.tenant("a");
    let folders = ["p", "q", "r", "s"].map(|it| hosting.root_of("a").join(it));
    let file = hosting.root_of("a").join("file");
    fs::write(&file, MARK).unwrap();
    for folder in &folders {
        fs::create_dir(folder).unwrap();
        fs::hard_link(&file, folder.join("name")).unwrap();
        // More than the pipe and the buffer hold, so the walk waits in each folder.
        fs::write(folder.join("filler"), vec![1; 1 << 20]).unwrap();
    }
    let mut backup = hosting.fixture.command();
    backup.args(["backup", "-"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut backup, mut archive) = (backup.spawn().unwrap(), Vec::new());
    let mut block = [0; 512];
    while !block.starts_with(MARK) {
        backup.stdout.as_mut().unwrap().read_exact(&mut block).unwrap();
        archive.extend(block);
    }
    folders.iter().for_each(|it| fs::hard_link(&file, it.join("late")).unwrap());
    let output = backup.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_has(String::from_utf8(output.stderr).unwrap(), "got this name during the back-up");

    archive.extend(output.stdout);
    restored.json(&["restore", &give(&restored, &archive)]);
    assert_eq!(restored.root_of("a").join("p/filler").metadata().unwrap().len(), 1 << 20);
}

#[test]
#[ignore = "slow, and needs a temporary folder on ext4, which allows 65,000 names"]
fn names_past_the_filesystems_limit_are_left_out_of_a_restore() {
    let hosting = Hosting::new();
    let names: Vec<_> = (0..65_000).map(|it| format!("state/home/{it}")).collect();
    let mut entries = vec![(b'5', "state/home", ""), (b'0', "state/home/first", "x")];
    entries.extend(names.iter().map(|it| (b'1', it.as_str(), "state/home/first")));
    let summary = hosting.json(&["restore", &give(&hosting, &crafted(&entries))]);
    assert_has(summary["left_out"].to_string(), "home/64999");
}
