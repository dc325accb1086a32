//! A session uses a secret that it never holds.

use crate::http;
use crate::origin::{NAME, Origin, PLACEHOLDER, SECRET};
use crate::support::{Client, Fixture, assert_has, assert_lacks};

const GIT: &str = "git -c \"http.extraHeader=Authorization: Bearer $TOKEN\" ls-remote";

fn tables(host: &str, other: &str) -> String {
    format!(
        "[network]\nallow = ['{host}', '{other}']\ncredentials = [{{ host = '{host}', env = 'TOKEN' }}]"
    )
}

#[test]
fn the_secret_reaches_its_host_and_is_nowhere_in_the_session_or_the_log() {
    for fixture in Fixture::for_each_user() {
        let [api, other] = [(); 2].map(|()| Origin::start(&fixture.base));
        let mut client =
            Client::start(&mut api.server(&fixture, &tables(&api.address(), &other.address())));
        for origin in [&api, &other] {
            assert_has(client.sh(&http(&origin.address(), "GET /", "X-Key: $TOKEN")), "hello");
        }
        assert_has(api.seen(), format!("X-Key: {SECRET}\r\n"));
        assert_has(other.seen(), format!("X-Key: {PLACEHOLDER}\r\n"));

        let all = client
            .sh("env; cat /proc/[0-9]*/{environ,cmdline} /etc/playground/*.pem | tr '\\0' '\\n'");
        assert_has(&all, PLACEHOLDER);
        assert_has(&all, "BEGIN CERTIFICATE");
        assert_lacks(&all, SECRET);
        assert_lacks(&all, "PRIVATE KEY");
        let log = fixture.command().args(["audit", "show", "--json"]).output().unwrap();
        let log = String::from_utf8(log.stdout).unwrap();
        assert_has(&log, "\"TOKEN\"");
        assert_lacks(&log, SECRET);
    }
}

#[test]
fn the_secret_goes_over_tls_to_its_host_alone() {
    let fixture = Fixture::new();
    let origin = Origin::start(&fixture.base);
    let mut client =
        Client::start(&mut origin.chained_server(&fixture, &tables(NAME, "other.test")));
    assert_has(client.sh_fails(&format!("{GIT} https://other.test/none")), "not found");
    assert_has(origin.seen(), format!("Bearer {PLACEHOLDER}"));
    assert_lacks(origin.seen(), SECRET);
    assert_has(client.sh_fails(&format!("{GIT} https://{NAME}/none")), "not found");
    assert_has(origin.seen(), format!("Bearer {SECRET}"));
}

#[test]
fn an_origin_that_cannot_prove_its_name_gets_nothing() {
    let fixture = Fixture::new();
    let [trusted, impostor] = [(); 2].map(|()| Origin::start(&fixture.base));
    let tables = tables(&impostor.address(), NAME);
    let command = format!("{GIT} https://{}/none", impostor.address());
    let mut client = Client::start(&mut trusted.server(&fixture, &tables));
    assert_has(client.sh_fails(&command), "can't verify");
    assert_eq!(impostor.seen(), "");

    Client::start(&mut impostor.server(&fixture, &tables)).sh_fails(&command);
    assert_has(impostor.seen(), SECRET);
}

#[test]
fn a_credential_that_is_not_set_stops_the_start() {
    let fixture = Fixture::new();
    let origin = Origin::start(&fixture.base);
    let output =
        origin.server(&fixture, &tables(NAME, "other.test")).env_remove("TOKEN").output().unwrap();
    assert!(!output.status.success());
    assert_has(String::from_utf8_lossy(&output.stderr), "needs TOKEN");
}
