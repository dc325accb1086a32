//! `apply` is killed, or runs out of space.
//!
//! `REVIEW_KILLS=400 cargo test --test review kill` is the longer campaign.

use std::process::Stdio;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::project::{Project, stdout_of};
use crate::support::{assert_has, cannot_run};

const START: &str =
    "mkdir -p gone/deep to-file; echo x > gone/deep/x; echo x > to-file/x; echo x > to-folder
    for it in 1 2 3 4 5 6 7 8; do echo old > file$it; done; echo base > staged";
const WORK: &str =
    "rm -r gone to-file to-folder; echo f > to-file; mkdir -p to-folder/in; echo y > to-folder/in/y
    for it in 1 2 3 4 5 6 7 8; do echo new > file$it; echo new > new$it; done; ln -s file1 link
    echo 'new*' > .gitignore; git add -A; git commit -qm second; echo loose >> file1";

#[test]
fn a_killed_apply_is_finished_by_the_next_or_undone_from_its_checkpoint() {
    let kills = std::env::var("REVIEW_KILLS").map_or(12, |it| it.parse().unwrap());
    let project = Project::committed(START);
    project.agent(WORK);
    project.user("echo user > staged; git add staged");
    let state = || (project.tree(), project.user("git rev-parse HEAD; git ls-files -s"));
    let (before, began) = (state(), Instant::now());
    let applied = project.apply(&[]);
    let (mut span, after) = (began.elapsed(), state());
    assert_eq!(project.status(), " M file1\nM  staged\n");
    project.undo(&applied);

    let (rng, mut killed, mut half_done) = (&mut Rng::with_seed(1), 0, 0);
    let newest = || project.json(&["checkpoint", "list"])["checkpoints"][0].clone();
    while killed < kills || half_done == 0 {
        assert!(killed < 20 * kills, "no kill came in the middle");
        let mut apply =
            project.playground(&["draft", "apply", "d"]).stdout(Stdio::null()).spawn().unwrap();
        // Most of the time goes by before the first change, so every other kill waits for that.
        let is_at_work = || !project.root.join("to-folder").is_file();
        let waits = rng.bool();
        while waits && !is_at_work() && apply.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(200));
        }
        std::thread::sleep(span.mul_f64(rng.f64().powi(if waits { 4 } else { 1 })));
        apply.kill().unwrap();
        let was_killed = !apply.wait().unwrap().success();
        killed += usize::from(was_killed);
        span = span.mul_f64(if was_killed { 1.05 } else { 0.8 });
        // This waits for a git that has outlived the kill.
        project.json(&["draft", "list"]);
        half_done += usize::from(![&before, &after].contains(&&state()));

        let finishes = rng.bool();
        if finishes {
            project.apply(&[]);
            assert_eq!(state(), after, "kill {killed}");
        }
        let checkpoint = newest();
        if checkpoint["label"] == "before applying the draft d" {
            let id = checkpoint["checkpoint"].as_str().unwrap();
            project.json(&["checkpoint", "restore", id, ".", ".git"]);
        }
        assert_eq!(state(), before, "kill {killed}, finished: {finishes}");
    }
    project.user("git fsck --strict");
    println!("{killed} kills, {half_done} of them half-way");
}

#[test]
fn on_a_full_disk_apply_stops_and_is_finished_or_undone() {
    let project = Project::new("true");
    if !project.program("unshare").args(["-cm", "true"]).status().is_ok_and(|it| it.success()) {
        return cannot_run("a small disk needs user namespaces");
    }
    // Once with the root on the small disk, and once with the state.
    for (small, stop) in [("root", "checkpoint restore"), ("state", "No space left")] {
        let script = format!(
            r#"cd ..; rm -rf state root; mkdir -m 700 state root; mount -t tmpfs -o size=3m,mode=700 small {small}; cd root
            pg() {{ setpriv --inh-caps=-all --ambient-caps=-all "$0" "$@"; }}
            sums() {{ find . -type f ! -name filler | sort | xargs cksum; }}
            fill() {{ cat /dev/zero > ../{small}/filler 2>/dev/null || truncate -s -$1 ../{small}/filler; }}
            for it in 1 2 3 4; do head -c 100k /dev/urandom > old$it; done; before=$(sums)
            after=$(pg run --draft d -- sh -c 'for it in new1 new2 old1 old2 old3 old4; do head -c 150k /dev/urandom > $it; done; cksum ./*')
            fill 350k; if pg draft apply d 2>&1; then exit 1; fi; rm ../{small}/filler
            if [ {small} = root ]; then [ "$(sums)" != "$before" ]; pg checkpoint restore cp-1; fi
            [ "$(sums)" = "$before" ]
            fill 350k; if pg draft apply d; then exit 1; fi; rm ../{small}/filler
            pg draft apply d; [ "$(sums)" = "$after" ]"#
        );
        let mut inside = project.program("unshare");
        inside.args(["-cm", "--keep-caps", "sh", "-ec", &script]).arg(project.binary());
        assert_has(stdout_of(&mut inside), stop);
    }
}
