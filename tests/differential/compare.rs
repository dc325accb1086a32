//! Runs one set-up on both sides, and reports all that differs.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use super::account::{Account, Output, Side, Steps};
use super::setup::{DIFFERENCES, Difference, IN_A_DRAFT, Setup, is_in_draft, listed_differences};
use crate::support::{assert_has, cannot_run, is_root};

/// Starts the line that `common.sh` prints for a command that fails.
const FAILED: &str = "FAILED";

/// Each set-up copies a whole toolchain.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

struct Results {
    steps: Steps,
    /// Where the canary could be read.
    canaries: String,
    changed_in_home: BTreeSet<String>,
}

pub fn check(name: &str) {
    if !is_root() {
        return cannot_run("it takes root to make an account");
    }
    let _lock = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let setup = Setup::read(name);

    let outside = run(&setup, Side::Outside);
    assert_none_failed(&outside.steps);
    for place in [".ssh/id_ed25519", ".gitconfig", "the environment", "git's settings"] {
        assert_has(&outside.canaries, place);
    }

    let inside = run(&setup, Side::Inside);
    let mut listed = listed_differences(DIFFERENCES);
    if is_in_draft() {
        let own = listed_differences(IN_A_DRAFT);
        listed.retain(|it| own.iter().all(|own| (&own.setup, &own.step) != (&it.setup, &it.step)));
        listed.extend(own);
    }
    listed.retain(|difference| difference.setup == name);
    let mut faults = compare(&outside.steps, &inside.steps, listed);
    if !inside.canaries.is_empty() {
        faults.push(format!("credentials can be read inside:\n{}", inside.canaries));
    }
    if !inside.changed_in_home.is_empty() {
        faults.push(format!("work inside changed the home: {:#?}", inside.changed_in_home));
    }
    assert!(faults.is_empty(), "\n### {}", faults.join("\n### "));
}

/// Only `work` and `resume` run on `side`.
fn run(setup: &Setup, side: Side) -> Results {
    let account = Account::new(setup);
    assert_none_failed(&account.run("first_login", Side::Outside));
    assert_none_failed(&account.run("prepare", Side::Outside));

    let in_draft = side == Side::Inside && is_in_draft();
    let before = account.list_home(in_draft);
    let mut steps = account.run("work", side);
    steps.extend(account.run("resume", side));
    let canaries = account.run("find_canaries", side).remove(0).1.stdout;
    let after = account.list_home(in_draft);
    let changed = before.keys().chain(after.keys()).filter(|it| before.get(*it) != after.get(*it));
    let changed_in_home = changed.map(|path| path.display().to_string()).collect();

    if in_draft {
        assert_none_failed(&account.run("apply_draft", Side::Outside));
    }
    steps.extend(account.run("afterwards", Side::Outside));
    Results { steps, canaries, changed_in_home }
}

/// Two equal failures would prove nothing.
fn assert_none_failed(steps: &Steps) {
    let failed = steps.iter().filter(|(_, output)| output.stdout.contains(FAILED));
    let report: String = failed.map(|(name, it)| format!("### {name}\n{}", show(it))).collect();
    assert!(report.is_empty(), "the script fails outside the sandbox:\n{report}");
}

fn compare(outside: &Steps, inside: &Steps, mut listed: Vec<Difference>) -> Vec<String> {
    let names = |steps: &Steps| steps.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>();
    assert_eq!(names(outside), names(inside));
    let mut faults = Vec::new();
    for ((name, outside), (_, inside)) in outside.iter().zip(inside) {
        if outside.stdout == inside.stdout {
            continue;
        }
        let (outside, inside) = (show(outside), show(inside));
        let explains = |it: &Difference| {
            it.step == *name && inside.contains(&it.text) && !outside.contains(&it.text)
        };
        match listed.iter().position(explains) {
            Some(index) => drop(listed.remove(index)),
            None => faults.push(format!("{name}\n--- outside\n{outside}--- inside\n{inside}")),
        }
    }
    faults.extend(listed.iter().map(|it| format!("listed, but did not occur: {it:?}")));
    faults
}

fn show(output: &Output) -> String {
    let complaints = output.stderr.lines().map(|line| format!("  stderr: {line}\n"));
    output.stdout.clone() + &complaints.collect::<String>()
}

#[test]
fn only_a_difference_that_is_listed_and_occurs_passes() {
    let steps = |stdout: &str| {
        vec![("build".to_owned(), Output { stdout: stdout.into(), ..Output::default() })]
    };
    let listed = |text: &str| {
        vec![Difference { setup: "a".into(), step: "build".into(), text: text.into() }]
    };
    let faults = |inside, listed| compare(&steps("built"), &steps(inside), listed).len();
    assert_eq!(faults("built", vec![]), 0);
    assert_eq!(faults("refused", listed("refused")), 0);
    assert_eq!(faults("refused", vec![]), 1);
    assert_eq!(faults("built", listed("refused")), 1);
    assert_eq!(faults("crashed", listed("refused")), 2);
}
