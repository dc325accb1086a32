//! Random changes and restores, against trees that the test reads for itself.

use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::operator::{Operator, text};
use super::tree::{self, Tree};

fn shake(rng: &mut Rng, operator: &Operator, most: usize) {
    for _ in 0..rng.usize(1..most) {
        tree::change(rng, &operator.root);
    }
}

/// The files and links of `tree` that `other` lacks, or with `both`, has in another form.
fn leaves(tree: &Tree, other: &Tree, both: bool) -> Vec<String> {
    let is_leaf = |entry: &&String| !entry.starts_with('4');
    let differs = |(path, entry): &(&PathBuf, &String)| match other.get(*path).filter(is_leaf) {
        Some(other) => both && other != *entry,
        None => !both,
    };
    let paths = tree.iter().filter(|(_, entry)| is_leaf(entry)).filter(differs);
    // The one byte of these names that isn't UTF-8 is 0xff.
    let spelled = |path: &std::path::Path| path.display().to_string().replace('\u{fffd}', r"\xFF");
    let mut paths: Vec<_> = paths.map(|(path, _)| spelled(path)).collect();
    paths.sort();
    paths
}

#[test]
fn any_checkpoint_restores_the_tree_that_it_saw_and_the_diff_foretells_it() {
    for seed in 0..4 {
        let (rng, operator) = (&mut Rng::with_seed(seed), Operator::new());
        let mut saved: Vec<(String, Tree)> = Vec::new();
        for _ in 0..12 {
            shake(rng, &operator, 40);
            saved.push((operator.create(), operator.tree()));
            shake(rng, &operator, 20);

            let (id, then) = saved[rng.usize(..saved.len())].clone();
            let now = operator.tree();
            let diff = operator.run(&["diff", &id]);
            let listed = |key: &str| -> Vec<_> {
                diff[key]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(text)
                    .filter(|it| !it.ends_with('/'))
                    .collect()
            };
            assert_eq!(listed("added"), leaves(&now, &then, false), "seed {seed}");
            assert_eq!(listed("removed"), leaves(&then, &now, false), "seed {seed}");
            assert_eq!(listed("changed"), leaves(&now, &then, true), "seed {seed}");

            let restored = operator.run(&["restore", &id]);
            assert_eq!(operator.tree(), then, "seed {seed}, {id}");
            assert_eq!(restored["skipped_count"], 0);
            saved.push((text(&restored["undo"]), now));
        }
    }
}

#[test]
fn restoring_one_path_changes_it_alone_and_can_be_undone() {
    let (rng, operator) = (&mut Rng::with_seed(9), Operator::new());
    for round in 0..20 {
        shake(rng, &operator, 40);
        let (id, then) = (operator.create(), operator.tree());
        shake(rng, &operator, 30);
        let now = operator.tree();
        let name = ["a", "b", "c"][round % 3];
        if !then.contains_key(Path::new(name)) && !now.contains_key(Path::new(name)) {
            continue;
        }
        let undo = text(&operator.run(&["restore", &id, name])["undo"]);
        let mut expected = now.clone();
        expected.retain(|path, _| !path.starts_with(name));
        expected.extend(then.into_iter().filter(|(path, _)| path.starts_with(name)));
        assert_eq!(operator.tree(), expected, "round {round}");
        operator.run(&["restore", &undo]);
        assert_eq!(operator.tree(), now, "round {round}");
    }
}
