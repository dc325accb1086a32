//! State that earlier versions wrote must still serve. Never edit a sample; add one.

use std::fs;
use std::os::unix::fs::DirBuilderExt;

use rusqlite::Connection;

use crate::harness::{Hosting, NEW};
use crate::support::{Fixture, assert_has};

/// Its hash is in the sample.
const TOKEN: &str = "pg_sample";

fn from_samples(database: &str, record: &str) -> Hosting {
    let fixture = Fixture::ordinary();
    let hosting = fixture.state.join("hosting");
    for own in ["root", "state"] {
        let path = hosting.join("tenants/sample").join(own);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).unwrap();
    }
    fs::write(hosting.join("tenants/sample/record.json"), record).unwrap();
    Connection::open(hosting.join("tenants.db")).unwrap().execute_batch(database).unwrap();
    Hosting { fixture }
}

const DATABASE_1: &str = include_str!("samples/tenants-1.sql");
const RECORD_1: &str = include_str!("samples/record-1.json");

#[test]
fn version_1_still_serves() {
    let hosting = from_samples(DATABASE_1, RECORD_1);
    assert_eq!(
        hosting.run(&["user", "token", "list"]),
        "TENANT  KIND    CREATED               EXPIRES               CLIENT\n\
         sample  token   2027-01-15T08:00:00Z  -                     -\n\
         sample  invite  2027-01-15T08:00:00Z  2096-10-02T07:06:40Z  -\n\
         sample  oauth   2027-01-15T08:00:00Z  2099-12-03T16:53:20Z  Loud\\u{1b}[2J"
    );
    assert_eq!(hosting.listed("sample")["policy"], "tenant");
    let gateway = hosting.serve(&[]);
    assert_eq!(gateway.caller(TOKEN, NEW).sh("echo $PLAYGROUND_TENANT"), "sample\n");
}

/// Its ssh configuration can't be read, so nothing is dialled.
#[test]
fn version_1_of_a_far_tenant_keeps_its_host_and_its_id() {
    let hosting = from_samples(DATABASE_1, include_str!("samples/record-1-ssh.json"));
    assert_has(hosting.refuses(&["user", "destroy", "sample", "--yes"]), "reach playground on far");
    let rewritten = fs::read_to_string(hosting.root_of("sample").with_file_name("record.json"));
    let expected = include_str!("samples/record-1-ssh.json").replace("serving", "destroying");
    assert_eq!(rewritten.unwrap(), expected);
}

#[test]
fn a_newer_format_is_refused_with_the_fix() {
    let database = format!("{DATABASE_1} PRAGMA user_version = 99;");
    for (database, record) in [(&*database, RECORD_1), (DATABASE_1, r#"{ "version": 99 }"#)] {
        let complaint = from_samples(database, record).refuses(&["user", "list"]);
        assert_has(&complaint, "format 99");
        assert_has(&complaint, "upgrade");
    }
}
