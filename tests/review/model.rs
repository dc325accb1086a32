//! Seeded random histories of both sides, against a model that knows nothing of layers or times.
//!
//! `REVIEW_HISTORIES=300 cargo test --test review model` is the longer campaign. `REVIEW_SEED` is its first.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use fastrand::Rng;

use super::project::{Node, Project, names};
use crate::support::Fixture;

const FOLDERS: [&str; 3] = ["", "x/", "x/y/"];
const NAMES: [&str; 3] = ["a", "b", "c"];

/// Each file or link, as `describe` prints it. Folders are implied.
type Files = BTreeMap<String, String>;

/// One side's random work, as a script. No two writes have the same contents.
fn work(rng: &mut Rng, steps: usize) -> String {
    let mut script = String::new();
    for _ in 0..rng.usize(..=steps) {
        let mut path = || format!("{}{}", FOLDERS[rng.usize(..3)], NAMES[rng.usize(..3)]);
        let (path, other) = (path(), path());
        let (text, folder) = (rng.u64(..), ["x", "x/y"][rng.usize(..2)]);
        let make = format!("mkdir -p $(dirname {path})");
        script += &match rng.usize(..10) {
            0 | 1 => format!("{make}; echo {text} > tmp; mv -f tmp {path}"),
            2 | 3 => format!("{make}; [ -L {path} ] || echo {text} >> {path}"),
            4 => format!("rm -f {path}"),
            5 => format!("{make}; ln -sfn /nowhere/{text} {path}"),
            6 => format!("if [ -f {path} ]; then echo {text} >> {path}; chmod +x {path}; fi"),
            7 => format!(
                "{make}; if [ -f {other} ]; then echo {text} >> {other}; mv -f {other} tmp; mv -f tmp {path}; fi"
            ),
            8 => format!("rm -rf {folder}"),
            _ => format!("rm -rf {folder}; mkdir -p {folder}; echo {text} > {folder}/a"),
        };
        script.push('\n');
    }
    script
}

const DESCRIBE: &str = r#"for it in $(find . ! -type d | cut -c3-); do
    if [ -L $it ]; then echo $it $(readlink $it); else echo $it $(stat -c %a $it) $(cat $it); fi; done"#;

fn parse(described: &str) -> Files {
    described
        .lines()
        .map(|it| it.split_once(' ').unwrap())
        .map(|(a, b)| (a.into(), b.into()))
        .collect()
}

fn real(project: &Project) -> Files {
    let describe = |(path, node): (std::path::PathBuf, Node)| {
        let text = match node {
            Node::File(mode, text) => format!("{mode:o} {}", text.trim().replace('\n', " ")),
            Node::Link(target) => target.display().to_string(),
            Node::Folder(_) => return None,
        };
        Some((path.display().to_string(), text))
    };
    project.tree().into_iter().filter_map(describe).collect()
}

fn differing(one: &Files, other: &Files) -> BTreeSet<String> {
    one.keys().chain(other.keys()).filter(|it| one.get(*it) != other.get(*it)).cloned().collect()
}

fn set(files: &mut Files, path: &str, value: Option<&String>) {
    files.remove(path);
    files.extend(value.map(|it| (path.to_owned(), it.clone())));
}

fn history(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let fixture = if seed.is_multiple_of(2) { Fixture::ordinary() } else { Fixture::new() };
    let project = Project::of(fixture, &work(rng, 12));
    // For each path that the agent has changed: what it started from, and what it made of that.
    let mut pending = BTreeMap::<String, (Option<String>, Option<String>)>::new();
    let mut replaced = Vec::new();
    for round in 0..4 {
        let script = format!("{DESCRIBE}\necho =\n{}{DESCRIBE}", work(rng, 4));
        let removed = script.lines().filter_map(|it| it.strip_prefix("rm -rf ")?.split(';').next());
        replaced.extend(removed.map(str::to_owned));
        let output = project.agent(&script);
        let (seen, made) = output.split_once("=\n").map(|(a, b)| (parse(a), parse(b))).unwrap();
        for path in differing(&seen, &made) {
            pending.entry(path.clone()).or_insert((seen.get(&path).cloned(), None)).1 =
                made.get(&path).cloned();
        }
        // To remove what only the draft still had is no change.
        let between = real(&project);
        pending.retain(|path, (_, drafted)| drafted.is_some() || between.contains_key(path));
        project.user(&work(rng, 2));

        let before = real(&project);
        pending.retain(|path, (base, drafted)| {
            base != drafted && before.get(path) != drafted.as_ref()
        });
        let conflicts =
            pending.iter().filter(|(path, (base, _))| before.get(*path) != base.as_ref());
        let conflicts: BTreeSet<_> = conflicts.map(|(path, _)| path.clone()).collect();
        let context = format!("seed {seed}, round {round}: {pending:?}\n{before:?}");

        let diff = project.diff();
        let listed = |key: &str| -> BTreeSet<String> {
            names(&diff[key])
                .split_whitespace()
                .filter(|it| !it.ends_with('/'))
                .map(str::to_owned)
                .collect()
        };
        let named = listed("conflicts");
        // Both removed it, the agent with its folder, and so the agent's file there is a new one.
        let is_new = |it: &String| {
            !before.contains_key(it)
                && replaced.iter().any(|folder| Path::new(it).starts_with(folder))
        };
        assert!(conflicts.difference(&named).all(is_new), "{context}\n{diff:#}");
        // The only others: a file of the user's in a folder that the draft has removed or replaced.
        let others: Vec<_> = named.difference(&conflicts).collect();
        assert!(
            others.iter().all(|it| it.starts_with("x/") && before.get(*it) != made.get(*it)),
            "{context}\n{diff:#}"
        );
        let shown: BTreeSet<_> =
            ["added", "changed", "removed"].into_iter().flat_map(listed).collect();
        assert_eq!(
            shown,
            &pending.keys().cloned().collect::<BTreeSet<_>>() | &named,
            "{context}\n{diff:#}"
        );

        if !named.is_empty() {
            project.refused(&[]);
        }
        let part = ["x", ".", "."][rng.usize(..3)];
        if rng.usize(..4) == 0
            || !shown.iter().any(|it| part == "." || Path::new(it).starts_with(part))
        {
            continue;
        }
        let applied = project.apply(&[part, "--skip-conflicts"]);
        let crossing = pending
            .keys()
            .filter(|it| !named.contains(*it) && (part == "." || it.starts_with("x/")));
        let (crossing, mut expected) = (crossing.cloned().collect::<Vec<_>>(), before.clone());
        crossing.iter().for_each(|path| set(&mut expected, path, pending[path].1.as_ref()));
        assert_eq!(real(&project), expected, "{context}\n{applied:#}");
        if !crossing.is_empty() && rng.usize(..4) == 0 {
            project.undo(&applied);
            assert_eq!(real(&project), before, "{context}");
        } else {
            pending.retain(|path, _| !crossing.contains(path));
        }
    }
}

#[test]
fn diff_and_apply_agree_with_a_model_over_random_histories() {
    let count = std::env::var("REVIEW_HISTORIES").map_or(4, |it| it.parse().unwrap());
    let first = std::env::var("REVIEW_SEED").map_or(0, |it| it.parse().unwrap());
    let failed: Vec<_> = (first..first + count)
        .filter(|seed| std::panic::catch_unwind(|| history(*seed)).is_err())
        .collect();
    assert!(failed.is_empty(), "seeds {failed:?}");
}
