//! The stored format, against a store that version 1 wrote.

use std::fs;
use std::path::Path;

use super::operator::Operator;
use crate::support::assert_has;

fn with_sample() -> Operator {
    let operator = Operator::new();
    operator.run(&["list"]);
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/checkpoint/sample-v1");
    for file in fs::read_dir(sample).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), operator.store().join(file.file_name())).unwrap();
    }
    operator
}

#[test]
fn a_version_1_store_still_restores() {
    let operator = with_sample();
    let listed = operator.run(&["list"]);
    assert_eq!(listed["checkpoints"][0]["only"], "/tmp/sample/notes.txt");
    assert_eq!(listed["checkpoints"][1]["label"], "sample");

    operator.write("pipe", "was left out");
    operator.run(&["restore", "sample"]);
    assert_eq!(
        operator.sh("find . -mindepth 1 ! -name pipe -printf '%p %y %m %l\\n' | sort; cat link notes.txt pipe"),
        "./bin d 755 \n./bin/run f 755 \n./empty d 700 \n./link l 777 bin/run\n./notes.txt f 644 \n\
         exit 0\nhello\nwas left out"
    );
}

#[test]
fn a_newer_or_broken_catalog_is_refused_and_kept() {
    let operator = with_sample();
    let catalog = operator.store().join("catalog.json");
    for (contents, complaint) in
        [(r#"{"version":2}"#, "format version 2"), ("{", "catalog.json is damaged")]
    {
        fs::write(&catalog, contents).unwrap();
        assert_has(operator.fails(&["create"]), complaint);
        assert_eq!(
            (fs::read_to_string(&catalog).unwrap().as_str(), operator.packs().len()),
            (contents, 2)
        );
    }
}
