//! The shape that docs/architecture.md describes, checked against the source.
#![allow(clippy::disallowed_methods, clippy::unwrap_used)]

mod architecture {
    pub mod imports;
    pub mod rules;
}

use std::fs;

use architecture::imports::Source;
use architecture::rules::{against_the_order, in_a_cycle, misplaced};

/// A module may import only those after it.
#[rustfmt::skip]
const ORDER: &[&str] = &[
    "fuzzing", "cli",
    "hosting",
    "demo", "provider",
    "draft", "checkpoint", "shell", "files",
    "sandbox",
    "egress", "approval",
    "git",
    "root", "state",
    "audit", "policy", "child", "portable",
];

#[test]
fn imports_run_one_way_between_modules() {
    let wrong = against_the_order(&Source::read("src".as_ref()).imports(), ORDER);
    assert!(wrong.is_empty(), "these imports run upward:\n{}", wrong.join("\n"));
}

#[test]
fn no_files_of_one_folder_import_each_other_in_a_cycle() {
    let wrong = in_a_cycle(&Source::read("src".as_ref()).imports());
    assert!(wrong.is_empty(), "these imports lie on a cycle:\n{}", wrong.join("\n"));
}

#[test]
fn ambient_authority_is_allowed_only_on_items_of_the_ambient_files() {
    let wrong = misplaced(&Source::read("src".as_ref()).exceptions());
    assert!(wrong.is_empty(), "these lift the ban in .clippy.toml:\n{}", wrong.join("\n"));
}

/// Clippy can't tell, as the ban is already lifted wherever a folder is opened by its path.
#[test]
fn only_portable_makes_the_call_that_differs_under_musl() {
    let mut files = Source::read("src".as_ref()).files_naming(&["Dir", "open_ambient_dir"]);
    files.retain(|file| !file.contains("fuzz"));
    assert_eq!(files, ["portable/ambient"]);
}

#[test]
fn a_planted_exception_is_found() {
    let src = tempfile::tempdir().unwrap();
    let check = |source: &str| {
        fs::write(src.path().join("lib.rs"), "mod root { mod ambient; mod other; }").unwrap();
        fs::create_dir_all(src.path().join("root")).unwrap();
        for file in ["root/ambient.rs", "root/other.rs"] {
            fs::write(src.path().join(file), source).unwrap();
        }
        misplaced(&Source::read(src.path()).exceptions())
    };
    assert_eq!(check("#[expect(clippy::disallowed_methods)] fn f() {}"), ["root/other"]);
    assert_eq!(check("#![expect(clippy::disallowed_methods)]"), ["root/ambient", "root/other"]);
}

#[test]
fn a_planted_import_is_found_behind_a_re_export_and_in_a_macro() {
    let src = tempfile::tempdir().unwrap();
    let check = |low: &str, second: &str| {
        let files = [
            ("lib.rs", "mod high; mod low;"),
            ("high/mod.rs", "mod first; mod second; pub use first::First;"),
            ("high/first.rs", "use super::second; fn f() { second::g(crate::low::LOW) }"),
            ("high/second.rs", second),
            ("low.rs", low),
        ];
        fs::create_dir_all(src.path().join("high")).unwrap();
        files.iter().for_each(|(name, text)| fs::write(src.path().join(name), text).unwrap());
        let imports = Source::read(src.path()).imports();
        (against_the_order(&imports, &["high", "low"]), in_a_cycle(&imports))
    };
    assert_eq!(check("#[cfg(test)] use crate::high::First;", ""), (vec![], vec![]));
    for call in
        ["assert!(crate::high::First::new())", "cfg_select! { _ => { crate::high::First } }"]
    {
        assert_eq!(check(&format!("fn f() {{ {call} }}"), "").0, ["low uses high/first"]);
    }
    let cycle = check("", "use super::First;").1;
    assert_eq!(cycle, ["high/first uses high/second", "high/second uses high/first"]);
}
