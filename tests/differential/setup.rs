//! The scripts and the listed differences. Both are read as the test runs.

use std::fs;
use std::path::{Path, PathBuf};

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn names() -> Vec<String> {
    let scripts = fs::read_dir(in_repository("tests/differential/setups")).unwrap();
    let mut names: Vec<String> = scripts
        .map(|script| script.unwrap().path().file_stem().unwrap().to_string_lossy().into())
        .collect();
    names.sort();
    names
}

pub struct Setup {
    /// `common.sh`, then the set-up's own script.
    pub script: String,
}

impl Setup {
    pub fn read(name: &str) -> Self {
        let text = |path: &str| fs::read_to_string(in_repository(path)).unwrap();
        let own = text(&format!("tests/differential/setups/{name}.sh"));
        Self { script: text("tests/differential/common.sh") + &own }
    }

    /// The words of the line `# FIELD: WORD...`.
    pub fn field(&self, field: &str) -> impl Iterator<Item = &str> {
        let start = format!("# {field}:");
        let line = self.script.lines().find_map(|line| line.strip_prefix(&start));
        line.unwrap_or_default().split_whitespace()
    }
}

#[derive(Debug)]
pub struct Difference {
    pub setup: String,
    pub step: String,
    /// Text that the step prints after work inside, and doesn't after work outside.
    pub text: String,
}

/// The work inside is done in a draft, which the user then applies.
pub fn is_in_draft() -> bool {
    std::env::var_os("DIFFERENTIAL_DRAFT").is_some()
}

pub const DIFFERENCES: &str = "Differences";
pub const IN_A_DRAFT: &str = "Differences in a draft";

/// The rows under a heading of the manual, so that the page can't fall out of date.
pub fn listed_differences(heading: &str) -> Vec<Difference> {
    let page = fs::read_to_string(in_repository("docs/compatibility.md")).unwrap();
    let (_, table) = page.split_once(&format!("\n## {heading}\n")).unwrap();
    let rows = table.lines().take_while(|line| !line.starts_with('#'));
    rows.filter(|line| line.starts_with("| `"))
        .map(|row| {
            let cells: Vec<_> = row.split('|').map(|it| it.trim().trim_matches('`')).collect();
            let ["", setup, step, text, reason, ""] = cells[..] else { panic!("bad row: {row}") };
            assert!(!text.is_empty() && !reason.is_empty(), "unexplained: {row}");
            Difference { setup: setup.into(), step: step.into(), text: text.into() }
        })
        .collect()
}
