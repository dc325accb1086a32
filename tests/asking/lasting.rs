//! How long an answer about a host lasts, and for whom.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::user::{ASK, begin, list, logged, plain, refused, start, user, user_fails, waiting};
use crate::support::{Fixture, assert_has, eventually};

#[test]
fn an_answer_lasts_while_the_provider_that_asked_does_and_holds_for_no_other() {
    let fixture = Fixture::ordinary();
    let (_origin, mut asker) = start(&fixture, ASK);
    let (_origin, mut other) = start(&fixture, ASK);
    refused(&mut asker, &plain("a.test"));
    user(&fixture, &["allow", &waiting(&fixture, "a.test:80")]);
    asker.sh(&plain("a.test"));
    refused(&mut other, &plain("a.test"));
    assert_eq!(list(&fixture, "grants").len(), 0);

    drop((asker, other));
    let (_origin, mut next) = start(&fixture, ASK);
    // The request that the other left now goes to the provider that runs.
    let left = waiting(&fixture, "a.test:80");
    assert_eq!(next.call("request_access", json!({ "host": "b.test" })).data()["state"], "waiting");
    user(&fixture, &["allow", &left]);
    next.sh(&plain("a.test"));
    drop(next);
    refused(&mut start(&fixture, ASK).1, &plain("a.test"));
}

#[test]
fn a_lasting_answer_survives_a_kill_and_opens_nothing_beyond_the_policy() {
    for fixture in Fixture::for_each_user() {
        user(&fixture, &["deny", "b.test", "--always"]);
        let (_origin, mut client) = start(&fixture, ASK);
        refused(&mut client, &plain("a.test"));
        user(&fixture, &["allow", &waiting(&fixture, "a.test:80"), "--always"]);
        client.signal(Signal::KILL);
        client.wait();

        let (_origin, mut client) = start(&fixture, ASK);
        client.sh(&plain("a.test"));
        assert_has(refused(&mut client, &plain("b.test")), "has denied");
        let grants = list(&fixture, "grants");
        let shown: Vec<_> = grants.iter().map(|it| json!([it["subject"], it["state"]])).collect();
        assert_eq!(shown, [json!(["b.test", "denied"]), json!(["a.test:80", "allowed"])]);

        for narrower in ["network.ask = ['c.test']", "network.allow = ['c.test']"] {
            let (origin, mut client) = start(&fixture, narrower);
            assert_has(refused(&mut client, &plain("a.test")), "is not in the policy's");
            assert_eq!(origin.seen(), "");
        }
    }
}

#[test]
fn revoking_reaches_running_sessions_and_ends_their_connections() {
    let fixture = Fixture::ordinary();
    user(&fixture, &["allow", "a.test:22", "--always"]);
    let (origin, mut client) = start(&fixture, ASK);
    let open = begin(&mut client, "exec 3<>/dev/tcp/a.test/22; cat <&3; echo closed");
    eventually("the tunnel is open", || origin.seen().contains("CONNECT a.test:22"));
    user(&fixture, &["grants", "--revoke", "a.test"]);
    assert_eq!(client.answer(open).data()["stdout"], "closed\n");
    assert_has(refused(&mut client, &super::user::direct("a.test:22")), "It waits as request");
    assert_has(user_fails(&fixture, &["grants", "--revoke", "a.test"]), "no stored answer");
    assert_eq!(logged(&fixture)[..2], ["request_allowed a.test:22", "grant_revoked a.test:22"]);
}

#[test]
fn policy_explain_knows_asked_hosts_and_lasting_answers() {
    let fixture = Fixture::ordinary();
    user(&fixture, &["allow", "yes.test", "--always"]);
    user(&fixture, &["deny", "no.test", "--always"]);
    let explain = |subject: &str, policy: &str| {
        let said = user(&fixture, &["policy", "explain", subject, "--policy", policy, "--json"]);
        serde_json::from_str::<Value>(&said).unwrap()
    };
    for (host, verdict) in
        [("yes.test:443", "allowed"), ("no.test:443", "refused"), ("new.test:443", "ask")]
    {
        let said = explain(host, "ask");
        assert_eq!((&said["verdict"], &said["key"]), (&json!(verdict), &json!("network.ask")));
        assert_eq!(explain(host, "default")["verdict"], "refused");
    }
    assert_eq!(explain("10.0.0.1:443", "ask")["verdict"], "refused");
    assert_has(explain("./.mcp.json", "ask")["effect"].as_str().unwrap(), "files.ask");
}
