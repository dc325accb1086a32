//! Kills, a full disk, and two providers at once.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use super::operator::{Operator, complaint_of, output_of, settle, text};
use super::tree::{self, Tree, random_bytes};
use crate::support::{assert_has, cannot_run, eventually};

const KILLS: usize = 200;

/// Kills commands at random moments, before or after their first commit.
struct Killer<'a> {
    operator: &'a Operator,
    rng: Rng,
    /// How long each half takes lately, whatever the machine's load.
    spans: HashMap<(String, bool), Duration>,
    kills: HashMap<(String, bool), usize>,
}

impl Killer<'_> {
    fn total(&self) -> usize {
        self.kills.values().sum()
    }

    /// The command's result, if it was acknowledged.
    fn run(&mut self, arguments: &[&str]) -> Option<Value> {
        let catalog = self.operator.store().join("catalog.json");
        let version = || fs::metadata(&catalog).map(|it| (it.ino(), it.ctime_nsec())).unwrap();
        let (before, after_commit) = (version(), self.rng.bool());
        let mut child = self
            .operator
            .checkpoint(arguments)
            .arg("--json")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut wait_while = |condition: &dyn Fn() -> bool| {
            while condition() && child.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_micros(100));
            }
        };
        wait_while(&|| after_commit && version() == before);
        let span = self
            .spans
            .entry((arguments[0].into(), after_commit))
            .or_insert(Duration::from_millis(10));
        let deadline = Instant::now() + span.mul_f64(self.rng.f64());
        wait_while(&|| Instant::now() < deadline);
        child.kill().unwrap();

        let output = child.wait_with_output().unwrap();
        assert!(output.status.code().is_none_or(|code| code == 0), "{arguments:?} failed");
        // This settles where about one in six runs gets to its end.
        *span = span.mul_f64(if output.status.success() { 0.6 } else { 1.1 });
        if !output.status.success() {
            *self.kills.entry((arguments[0].into(), version() != before)).or_default() += 1;
        }
        serde_json::from_slice(&output.stdout).ok()
    }
}

#[test]
fn two_hundred_kills_lose_no_acknowledged_checkpoint() {
    // The budget holds about four of these trees, so a sweep follows every few commits.
    let operator = Operator::under("[checkpoints]\nkeep = 6\nbudget = \"1536KiB\"");
    let rng = &mut Rng::with_seed(7);
    let mut killer = Killer {
        operator: &operator,
        rng: rng.fork(),
        spans: HashMap::new(),
        kills: HashMap::new(),
    };
    let mut acknowledged = HashMap::from([(operator.create(), operator.tree())]);
    let mut half_restored = 0;
    let restores = |id: &str, expected: &Tree| {
        operator.run(&["restore", id]);
        assert_eq!(&operator.tree(), expected, "{id}");
    };
    // Both commands must have been killed on both sides of their commit.
    while killer.total() < KILLS || killer.kills.len() < 4 || half_restored == 0 {
        assert!(killer.total() < 10 * KILLS, "{:?}, {half_restored}", killer.kills);
        let shake = |rng: &mut Rng| {
            (0..6).for_each(|_| tree::change(rng, &operator.root));
            // Just one large file, so that two checkpoints always fit in the budget.
            operator.sh("find . -type f -size +20k -delete");
            operator.write("churn/large", random_bytes(rng, 140_000));
            (0..20).for_each(|number| {
                _ = operator.write(format!("churn/{number}"), random_bytes(rng, 6000))
            });
        };
        shake(rng);
        let (id, expected) = match killer.run(&["create"]) {
            Some(created) => (text(&created["checkpoint"]), operator.tree()),
            None => (operator.create(), operator.tree()),
        };
        acknowledged.insert(id.clone(), expected.clone());
        shake(rng);
        killer.run(&["create"]);

        let shaken = operator.tree();
        killer.run(&["restore", &id]);
        half_restored += usize::from(![&shaken, &expected].contains(&&operator.tree()));
        restores(&id, &expected);

        // The oldest that retention has spared has been through the most sweeps.
        let oldest = operator.ids().into_iter().find(|id| acknowledged.contains_key(id)).unwrap();
        restores(&oldest, &acknowledged[&oldest]);
    }
}

/// A small filesystem, mounted in a namespace of its own.
struct SmallDisk {
    holder: Child,
    /// Its top, from outside the namespace.
    top: PathBuf,
}

impl SmallDisk {
    fn mount(at: &Path) -> Option<Self> {
        let script = "mount -t tmpfs -o size=2m,mode=700 small \"$0\" && echo mounted && exec cat";
        let mut command = Command::new("unshare");
        command
            .args(["-rm", "sh", "-c", script])
            .arg(at)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut holder = command.spawn().ok()?;
        let said = BufReader::new(holder.stdout.take()?).lines().next();
        let disk =
            Self { top: format!("/proc/{}/root{}", holder.id(), at.display()).into(), holder };
        if said.is_none() {
            cannot_run("a small disk needs user namespaces");
        }
        said.map(|_| disk)
    }

    fn checkpoint(&self, operator: &Operator, arguments: &[&str]) -> Command {
        let inner = operator.checkpoint(arguments);
        let mut command = operator.program("nsenter");
        command.args([
            "--user",
            "--mount",
            "--preserve-credentials",
            "-t",
            &self.holder.id().to_string(),
        ]);
        command.arg(inner.get_program()).args(inner.get_args());
        command.env("PLAYGROUND_POLICY", operator.base.join("policy.toml"));
        command
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        self.holder.wait().unwrap();
    }
}

#[test]
fn a_full_state_disk_fails_cleanly_and_loses_nothing() {
    let (operator, rng) = (Operator::new(), &mut Rng::with_seed(1));
    fs::create_dir(&operator.state).unwrap();
    let Some(disk) = SmallDisk::mount(&operator.state) else { return };
    let checkpoint = |arguments: &[&str]| disk.checkpoint(&operator, arguments);
    operator.write("f", random_bytes(rng, 500_000));
    output_of(&mut checkpoint(&["create"]));
    let first = operator.tree();
    operator.write("f", random_bytes(rng, 300_000));
    operator.write("small", random_bytes(rng, 50_000));
    let second = operator.tree();

    // From no room at all upwards, so that the disk fills at each write in turn.
    let filler = disk.top.join("filler");
    fs::write(&filler, vec![1; 2 << 20]).unwrap_err();
    let filler = fs::File::options().write(true).open(filler).unwrap();
    let full = filler.metadata().unwrap().len();
    for spare in [0, 4096, 100_000, 300_000, 340_000] {
        filler.set_len(full - spare).unwrap();
        for action in [&["create"][..], &["restore", "cp-1"]] {
            assert_has(complaint_of(&mut checkpoint(action)), "No space left on device");
            assert_eq!(operator.tree(), second);
        }
    }
    filler.set_len(full - 400_000).unwrap();
    assert_has(output_of(&mut checkpoint(&["restore", "cp-1"])), "restore cp-2");
    assert_eq!(operator.tree(), first);
    output_of(&mut checkpoint(&["restore", "cp-2"]));
    assert_eq!(operator.tree(), second);
}

#[test]
fn a_restore_that_fills_the_root_finishes_when_run_again_even_inside_a_git_folder() {
    let operator = Operator::new();
    let Some(disk) = SmallDisk::mount(&operator.root) else { return };
    let checkpoint = |arguments: &[&str]| disk.checkpoint(&operator, arguments);
    fs::create_dir(disk.top.join(".git")).unwrap();
    for name in [".git/a", ".git/b", "z"] {
        fs::write(disk.top.join(name), name.repeat(100_000)).unwrap();
    }
    output_of(&mut checkpoint(&["create"]));
    let before = tree::read(&disk.top);
    fs::remove_dir_all(disk.top.join(".git")).unwrap();
    // It takes up room for as long as it is open, and a restore can't remove it.
    let filler = tempfile::tempfile_in(&disk.top).unwrap();
    rustix::fs::fallocate(&filler, rustix::fs::FallocateFlags::empty(), 0, 1 << 20).unwrap();

    let complaint = complaint_of(&mut checkpoint(&["restore", "cp-1"]));
    assert_has(complaint, "stopped at \".git/b\": No space left on device");
    assert_eq!(
        Vec::from_iter(tree::read(&disk.top).into_keys()),
        [".git", ".git/a", "z"].map(PathBuf::from)
    );
    drop(filler);
    output_of(&mut checkpoint(&["restore", "cp-1"]));
    assert_eq!(tree::read(&disk.top), before);
}

#[test]
fn two_providers_on_one_root_keep_the_store_whole() {
    let operator = Operator::new();
    let clients = [operator.serve(), operator.serve()];
    let made: Vec<_> = std::thread::scope(|scope| {
        let workers = ["a", "b"].into_iter().zip(clients).map(|(name, mut client)| {
            let operator = &operator;
            scope.spawn(move || {
                let round = |round| {
                    operator.write(name, format!("{name}{round}"));
                    let id =
                        text(&client.call("create_checkpoint", json!({})).data()["checkpoint"]);
                    (id, name, format!("{name}{round}"))
                };
                (0..20).map(round).collect::<Vec<_>>()
            })
        });
        workers.collect::<Vec<_>>().into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    assert_eq!(operator.ids().len(), 40);
    let mut client = operator.serve();
    for (id, name, contents) in made {
        client.call("restore_checkpoint", json!({ "checkpoint": id })).ok();
        assert_eq!(operator.read(name), contents);
    }
}

#[test]
fn what_a_killed_restore_leaves_is_not_saved_and_a_users_look_alike_is() {
    let operator = Operator::new();
    let own = [".playground-restoring", ".playground-0123456789abcdef01234567", "f"];
    own.iter().for_each(|name| _ = operator.write(name, "mine"));
    let (id, before) = (operator.create(), operator.tree());
    operator.sh("rm .playground-*");
    operator.run(&["restore", &id]);
    assert_eq!(operator.tree(), before);

    // A writer that keeps the file open holds the restore up while its replacement is staged.
    let writer = fs::File::options().append(true).open(operator.write("f", "later")).unwrap();
    let has_leftover = || fs::read_dir(&operator.root).unwrap().count() > own.len();
    eventually("a kill leaves a file behind", || {
        operator.write("f", "later");
        let mut child =
            operator.checkpoint(&["restore", &id]).stdout(Stdio::null()).spawn().unwrap();
        while !has_leftover() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        child.kill().unwrap();
        child.wait().unwrap();
        has_leftover()
    });
    drop(writer);
    assert_eq!(operator.run(&["diff", &id])["added"], json!([]));
    assert_eq!(operator.run(&["create"])["files"], own.len());
    assert!(!has_leftover());
}

fn fill(disk: &SmallDisk, name: &str) {
    fs::write(disk.top.join(name), vec![1; 2 << 20]).unwrap_err();
}

#[test]
fn on_a_full_state_disk_old_automatic_checkpoints_go_first() {
    let (operator, rng) = (Operator::new(), &mut Rng::with_seed(2));
    fs::create_dir(&operator.state).unwrap();
    let Some(disk) = SmallDisk::mount(&operator.state) else { return };
    let run = |arguments: &[&str]| output_of(&mut disk.checkpoint(&operator, arguments));
    operator.write("f", random_bytes(rng, 300_000));
    run(&["create"]);
    let first = operator.tree();
    for _ in 0..12 {
        operator.write("f", random_bytes(rng, 300_000));
        run(&["restore", "cp-1"]);
        assert_eq!(operator.tree(), first);
    }
    fill(&disk, "filler");
    operator.write("f", random_bytes(rng, 300_000));
    assert_has(run(&["create"]), "cp-14");
    let listed = run(&["list"]);
    let is_listed = |id: &str| listed.lines().any(|it| it.split(' ').next() == Some(id));
    assert_eq!(["cp-1", "cp-2", "cp-12", "cp-13"].map(is_listed), [true, false, true, true]);
    run(&["restore", "cp-1"]);
    assert_eq!(operator.tree(), first);
}

#[test]
fn checkpoints_are_removed_on_a_full_disk_even_from_a_pack_that_others_share() {
    let (operator, rng) = (Operator::new(), &mut Rng::with_seed(3));
    fs::create_dir(&operator.state).unwrap();
    let Some(disk) = SmallDisk::mount(&operator.state) else { return };
    let checkpoint = |arguments: &[&str]| disk.checkpoint(&operator, arguments);
    let run = |arguments: &[&str]| output_of(&mut checkpoint(arguments));
    let free = || rustix::fs::statvfs(&disk.top).map(|it| it.f_bavail * it.f_frsize).unwrap();
    operator.write("shared", random_bytes(rng, 700_000));
    operator.write("once", random_bytes(rng, 500_000));
    settle();
    run(&["create", "--label", "large"]);
    operator.sh("rm once");
    run(&["create"]);
    run(&["create"]);
    let saved = operator.tree();

    fill(&disk, "filler");
    assert_has(complaint_of(&mut checkpoint(&["create"])), "checkpoint remove");
    assert_has(
        complaint_of(&mut checkpoint(&["remove", "cp-3", "cp-9"])),
        "no checkpoint \"cp-9\"",
    );
    // This one has no object of its own, so there is no room even for a new catalog.
    assert_eq!(run(&["remove", "cp-3"]), "Removed cp-3.\n");
    assert_eq!(run(&["remove", "large"]), "Removed cp-1.\n");
    assert!(free() > 450_000, "{}", free());
    operator.sh("rm shared");
    assert_has(run(&["restore", "cp-2"]), "restore cp-4");
    assert_eq!(operator.tree(), saved);

    fill(&disk, "second filler");
    assert_eq!(run(&["remove", "--all"]), "Removed cp-2, cp-4.\n");
    assert!(free() > 650_000, "{}", free());
    operator.sh("rm shared");
    assert_has(run(&["create"]), "cp-5");
}
