use std::path::{Path, PathBuf};

use fastrand::Rng;
use ignore::gitignore::GitignoreBuilder;

use super::load;
use crate::policy::{RuleKind, Rules};

const NAMES: [&str; 9] = ["a", "b", "ab", "aab", ".a", "a.b", "a b", "*", "é"];
const PARTS: [&str; 16] = [
    "a", "b", "ab", ".a", "a b", "é", "*", "**", "**", "a*", "*.b", "a*b", "?", "[!a]*", "*a*",
    "\\*",
];

fn joined(rng: &mut Rng, parts: &[&str], most: usize) -> String {
    let chosen: Vec<_> =
        (0..rng.usize(1..=most)).map(|_| parts[rng.usize(..parts.len())]).collect();
    chosen.join("/")
}

fn pattern(rng: &mut Rng) -> String {
    let [lead, trail] = [(); 2].map(|()| if rng.u8(..4) == 0 { "/" } else { "" });
    format!("{lead}{}{trail}", joined(rng, &PARTS, 3))
}

fn hiding(pattern: &str) -> Rules {
    load(&format!("files.hide = ['{pattern}']")).unwrap().files.rules
}

#[test]
fn patterns_match_as_in_the_ignore_crate() {
    let (mut rng, mut matches) = (Rng::with_seed(1), 0);
    for _ in 0..500 {
        let pattern = pattern(&mut rng);
        let rules = hiding(&pattern);
        let oracle = GitignoreBuilder::new("").add_line(None, &pattern).unwrap().build().unwrap();
        for _ in 0..40 {
            let (path, is_dir) = (PathBuf::from(joined(&mut rng, &NAMES, 4)), rng.bool());
            let case = format!("{pattern} on {path:?}, folder: {is_dir}");
            let itself = oracle.matched(&path, is_dir).is_ignore();
            let mut above = path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty());
            let covered = itself || above.any(|folder| oracle.matched(folder, true).is_ignore());
            assert_eq!(rules.decide(&path, is_dir).is_some(), covered, "{case}");
            assert_eq!(rules.hiding(&path, is_dir).is_some(), itself, "{case}");
            assert!(!itself || rules.could_match_name(path.file_name().unwrap()), "{case}");
            matches += usize::from(covered);
        }
    }
    assert!((2_000..18_000).contains(&matches), "{matches} of 20,000 match");
}

#[test]
fn renaming_an_unpinned_folder_frees_nothing_beneath_it() {
    let (mut rng, mut unpinned, mut alike) = (Rng::with_seed(2), 0, 0);
    for _ in 0..500 {
        let pattern = pattern(&mut rng);
        let rules = hiding(&pattern);
        for _ in 0..40 {
            let [from, to, below] = [(); 3].map(|()| PathBuf::from(joined(&mut rng, &NAMES, 2)));
            let is_hidden = |path: &Path, is_dir| rules.decide(path, is_dir).is_some();
            if is_hidden(&from, true) || is_hidden(&to, true) {
                continue;
            }
            let [before, after] = [&from, &to].map(|folder| is_hidden(&folder.join(&below), false));
            let case = format!("{pattern}: {from:?} to {to:?}, with {below:?}");
            if before && !rules.pins(&from) {
                assert!(after, "{case}");
                unpinned += 1;
            }
            if rules.same_beneath(&from, &to) {
                assert_eq!(before, after, "{case}");
                alike += usize::from(before);
            }
        }
    }
    assert!(unpinned > 100 && alike > 100, "{unpinned}, {alike}");
}

#[test]
fn only_folders_that_a_pattern_spells_are_pinned() {
    let rules = load("files.hide = ['conf/key', '**/.git/hooks', '.env']").unwrap().files.rules;
    let pinned = ["conf", "x/conf", ".git", "x/.git", "x", ""].map(|it| rules.pins(Path::new(it)));
    assert_eq!(pinned, [true, false, true, true, false, false]);
}

#[test]
fn the_strictest_rule_wins_wherever_it_stands() {
    let policy = load("[files]\nappend_only = ['a/']\nprotect = ['b']\nhide = ['c']").unwrap();
    let kind = |path| policy.files.rules.decide(Path::new(path), false).unwrap().kind;
    assert_eq!(kind("a/x"), RuleKind::AppendOnly);
    assert_eq!([kind("a/b"), kind("b/a/x")], [RuleKind::Protect; 2]);
    assert_eq!([kind("a/b/c"), kind("c/b")], [RuleKind::Hide; 2]);
}

#[test]
fn an_accent_matches_however_it_is_composed() {
    let spellings = ["cl\u{e9}", "cle\u{301}"];
    for pattern in spellings {
        for name in spellings {
            assert!(hiding(pattern).decide(Path::new(name), false).is_some());
        }
    }
}
