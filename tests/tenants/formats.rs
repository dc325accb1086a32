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
    let listing = hosting.run(&["user", "token", "list"]);
    let released = [
        "TENANT  KIND    CREATED               EXPIRES               CLIENT",
        "sample  token   2027-01-15T08:00:00Z  -                     -",
        "sample  invite  2027-01-15T08:00:00Z  2096-10-02T07:06:40Z  -",
        "sample  oauth   2027-01-15T08:00:00Z  2099-12-03T16:53:20Z  Loud\\u{1b}[2J",
    ];
    assert_eq!(listing.lines().count(), released.len());
    assert!(
        listing.lines().zip(released).all(|(line, start)| line.starts_with(start)),
        "{listing}"
    );
    assert_eq!(hosting.listed("sample")["policy"], "tenant");
    let gateway = hosting.serve(&[]);
    assert_eq!(gateway.caller(TOKEN, NEW).sh("echo $PLAYGROUND_TENANT"), "sample\n");
}

#[test]
fn a_token_and_a_grant_of_version_1_still_share_their_shell() {
    // An access token for the sample's grant, with the hash of `pga_sample`.
    let hash = "f8c23e3ffcc9a10a4122e5fdca0057b793dc7ffe4f49bb3bc79114a726a49f84";
    let access = format!("INSERT INTO oauth_access VALUES (X'{hash}', 1, 4100000000);");
    let hosting = from_samples(&format!("{DATABASE_1}{access}"), RECORD_1);
    let gateway = hosting.serve_oauth();
    gateway.caller(TOKEN, NEW).sh("shared=yes");
    assert_eq!(gateway.caller("pga_sample", NEW).sh("echo $shared"), "yes\n");

    let grant = hosting.json(&["user", "token", "list"])[2]["id"].take();
    hosting.run(&["user", "token", "revoke", "sample", grant.as_str().unwrap()]);
    assert_eq!([TOKEN, "pga_sample"].map(|it| gateway.status_for(it)), [200, 401]);
}

#[test]
fn version_3_keeps_its_limits_and_its_suspension() {
    let suspended = include_str!("samples/record-1-suspended.json");
    let hosting = from_samples(include_str!("samples/tenants-3.sql"), suspended);
    let gateway = hosting.serve(&[]);
    assert_eq!(gateway.status_for(TOKEN), 403);
    hosting.run(&["user", "resume", "sample"]);
    assert_eq!(gateway.caller(TOKEN, NEW).sh("echo up"), "up\n");
    let command = serde_json::json!({ "command": "true" });
    assert_has(gateway.caller("pg_reader", NEW).call("exec", command).error(), "read-only");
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
