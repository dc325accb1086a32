//! The rules on imports, each as a function that lists what breaks it.

use std::collections::{BTreeMap, BTreeSet};

use super::imports::Name;

type Imports = BTreeSet<(Name, Name)>;

/// Imports that run against `order`, and those of modules that it lacks.
pub fn against_the_order(imports: &Imports, order: &[&str]) -> Vec<String> {
    let rank = |file: &Name| order.iter().position(|module| file.first().unwrap() == module);
    let is_wrong = |(from, to): &&(Name, Name)| match (rank(from), rank(to)) {
        (Some(from), Some(to)) => from > to,
        _ => true,
    };
    let below_the_top = imports.iter().filter(|(from, to)| !from.is_empty() && !to.is_empty());
    below_the_top.filter(is_wrong).map(describe).collect()
}

/// Imports that lie on a cycle among the files and folders of one folder.
pub fn in_a_cycle(imports: &Imports) -> Vec<String> {
    // Each import counts in the deepest folder that holds both of its files.
    let entries = |(from, to): &(Name, Name)| {
        let shared = from.iter().zip(to).take_while(|(one, other)| one == other).count();
        [from, to].map(|file| file.iter().take(shared + 1).cloned().collect::<Name>())
    };
    let mut folders: BTreeMap<Name, Vec<[Name; 2]>> = BTreeMap::new();
    let folder = |[from, to]: &[Name; 2]| {
        let longer = if from.len() > to.len() { from } else { to };
        longer[..longer.len() - 1].to_vec()
    };
    for edge in imports.iter().map(entries) {
        folders.entry(folder(&edge)).or_default().push(edge);
    }
    let leads_back = |import: &&(Name, Name)| {
        let edge = entries(import);
        let (edges, [from, to]) = (&folders[&folder(&edge)], &edge);
        let (mut reached, mut pending) = (BTreeSet::new(), vec![to]);
        while let Some(next) = pending.pop() {
            if reached.insert(next) {
                pending.extend(edges.iter().filter(|[it, _]| it == next).map(|[_, it]| it));
            }
        }
        reached.contains(from)
    };
    imports.iter().filter(leads_back).map(describe).collect()
}

/// Files that lift the ban on ambient authority for more than an item, or where it may not be.
pub fn misplaced(exceptions: &[(Name, bool)]) -> Vec<String> {
    let may_have_one = |file: &Name| match &file.iter().map(String::as_str).collect::<Vec<_>>()[..]
    {
        [_, "ambient"] => true,
        ["sandbox", layer, ..] => ["posix", "linux", "freebsd", "unsupported"].contains(layer),
        _ => false,
    };
    let wrong = exceptions.iter().filter(|(file, is_narrow)| !is_narrow || !may_have_one(file));
    wrong.map(|(file, _)| file.join("/")).collect()
}

fn describe((from, to): &(Name, Name)) -> String {
    format!("{} uses {}", from.join("/"), to.join("/"))
}
