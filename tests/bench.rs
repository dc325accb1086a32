//! The benchmark: `cargo test --release --test bench -- --help`. docs/performance.md has the method.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod bench {
    pub mod asking;
    pub mod bench;
    pub mod chart;
    pub mod checkpoints;
    pub mod drafts;
    pub mod files;
    pub mod hosting;
    pub mod peers;
    pub mod processes;
    pub mod report;
    pub mod row;
    pub mod sandboxes;
    pub mod server;
    pub mod shell;
    pub mod soak;
    pub mod task;
    pub mod trees;
}
mod harness;
mod support;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;

use crate::bench::bench::Bench;
use crate::bench::report::Results;
use crate::bench::row::Row;

type Measure = fn(&Bench) -> Vec<Row>;

/// Each group's name, and whether it has a size to multiply.
const GROUPS: &[(&str, bool, Measure)] = &[
    ("start", true, bench::files::start),
    ("read", true, bench::files::read),
    ("write", true, bench::files::write),
    ("list", true, bench::files::list),
    ("search", true, bench::files::search),
    ("run", true, bench::shell::run),
    ("exec", true, bench::shell::exec),
    ("guard", false, bench::shell::guard),
    ("build", true, bench::shell::build),
    ("repository", true, bench::shell::repository),
    ("checkpoint", true, bench::checkpoints::measure),
    ("asking", false, bench::asking::measure),
    ("draft", true, bench::drafts::measure),
    ("hosting", false, bench::hosting::measure),
    ("sandboxes", false, bench::sandboxes::measure),
    ("task", false, bench::task::measure),
    ("soak", false, bench::soak::measure),
];

/// Measures playground beside its peers, and checks every answer
#[derive(Parser)]
struct Options {
    /// The groups of rows to measure [default: all]
    #[arg(value_parser = Vec::from_iter(GROUPS.iter().map(|group| group.0)))]
    groups: Vec<String>,
    /// The binary to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_playground"))]
    binary: PathBuf,
    /// Where the peers, the generated trees and the latest results are kept between runs
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/bench"))]
    cache: PathBuf,
    /// Leave out the ten-times sizes
    #[arg(long)]
    quick: bool,
    /// Measure nothing, and write each group's latest results, with their chart, into docs/
    #[arg(long, conflicts_with = "groups")]
    publish: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    std::fs::create_dir_all(&options.cache).unwrap();
    let [cache, binary] = [&options.cache, &options.binary].map(|it| it.canonicalize().unwrap());
    let latest = cache.join("results.json");
    if options.publish {
        Results::load(&latest).publish(&Path::new(env!("CARGO_MANIFEST_DIR")).join("docs"));
        return ExitCode::SUCCESS;
    }
    let (mut results, mut failed) = (Results::default(), Vec::new());
    for &(name, has_size, measure) in GROUPS {
        if !options.groups.is_empty() && !options.groups.iter().any(|it| it == name) {
            continue;
        }
        let scales: &[usize] = if has_size && !options.quick { &[1, 10] } else { &[1] };
        for &scale in scales {
            eprintln!("measuring {name}, at {scale}×");
            match catch_unwind(AssertUnwindSafe(|| measure(&Bench::new(&binary, &cache, scale)))) {
                Ok(rows) => results.add(name, scale, &rows),
                Err(_) => failed.push(format!("{name} at {scale}×")),
            }
        }
    }
    println!("{}", results.tables());
    results.merge_into(&latest, GROUPS.iter().map(|group| group.0));
    if !failed.is_empty() {
        eprintln!("not measured, because of the errors above: {}", failed.join(", "));
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
