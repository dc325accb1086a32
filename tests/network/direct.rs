//! Programs that ignore the proxy variables, here bash's `/dev/tcp`. The origin is the host's own
//! proxy, so no name is looked up and no address but its own is dialled.

use serde_json::{Value, json};

use crate::origin::{NAME, Origin, PLACEHOLDER, SECRET};
use crate::support::{Client, Fixture, assert_has, assert_lacks};
use crate::{get, http, proxied};

fn start(fixture: &Fixture, tables: &str) -> (Origin, Client) {
    let origin = Origin::start(&fixture.base);
    let client = Client::start(&mut origin.chained_server(fixture, tables));
    (origin, client)
}

/// The records of one kind, without the fields that differ between any two.
fn records(fixture: &Fixture, event: &str) -> Vec<Value> {
    let mut show = fixture.command();
    let log = show.args(["audit", "show", "--json", "--event", event]).output().unwrap().stdout;
    let read = |line: &str| {
        let mut record: Value = serde_json::from_str(line).unwrap();
        let fields = record.as_object_mut().unwrap();
        fields.retain(|name, _| !["seq", "time", "prev", "hash"].contains(&name.as_str()));
        record
    };
    String::from_utf8(log).unwrap().lines().map(read).collect()
}

/// The error, and the notes, of a request that must fail.
#[track_caller]
fn refused(client: &mut Client, address: &str) -> (String, String) {
    let result = client.exec(&get(address));
    assert_ne!(result["exit_code"], 0, "{result}");
    (result["stderr"].to_string(), result["notes"].to_string().replace('\\', ""))
}

#[test]
fn any_program_reaches_an_allowed_host_on_any_allowed_port() {
    for fixture in Fixture::for_each_user() {
        let tables =
            "network.allow = ['origin.test:22', '*.many.test:*', 'short', '192.0.2.7:5432']";
        let (origin, mut client) = start(&fixture, tables);
        for address in [
            "origin.test:22",
            "A.b.Many.test.:1",
            "c.many.test:65535",
            "short:443",
            "192.0.2.7:5432",
        ] {
            assert_has(client.sh(&get(address)), "hello");
            let canonical = address.to_lowercase().replace(".:", ":");
            assert_has(origin.seen(), format!("CONNECT {canonical} "));
        }
        assert_has(client.sh(&get("short:80")), "hello");
        assert_has(origin.seen(), "GET http://short/ ");
        assert_has(client.sh("grep CapEff /proc/self/status"), "0000000000000000");
        let devices = client.sh("tail -n +3 /proc/net/dev | cut -d: -f1");
        assert_eq!(devices.trim(), "lo");
    }
}

#[test]
fn an_allowed_ipv6_address_is_reached_too() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return crate::support::cannot_run("this host has no IPv6");
    }
    let fixture = Fixture::ordinary();
    let (origin, mut client) = start(&fixture, "network.allow = ['[2001:db8::7]:22']");
    let ask = |ip| {
        format!(
            "(exec 3<>/dev/tcp/{ip}/22; printf 'GET / HTTP/1.1\\r\\nConnection: close\\r\\n\\r\\n' >&3; cat <&3)"
        )
    };
    assert_has(client.sh(&ask("2001:db8::7")), "hello");
    assert_has(client.exec(&ask("2001:db8::8"))["notes"].to_string(), "[2001:db8::8]:22 is not in");
    assert_lacks(origin.seen(), "db8::8");
    // `ahosts` asks only for the families that seem to be configured.
    assert_has(client.sh("getent ahosts ip6-localhost"), "::1 ");
}

#[test]
fn a_direct_connection_is_refused_with_its_rule_and_the_way_forward() {
    let fixture = Fixture::ordinary();
    let (origin, mut client) = start(&fixture, "network.allow = ['origin.test']");
    let (error, notes) = refused(&mut client, "denied.test:443");
    assert_has(error, "not known");
    assert_has(&notes, "denied.test is not in the policy's network.allow");
    assert_has(&notes, "add \"denied.test\" there");
    for address in ["origin.test:22", "192.0.2.7:443", "198.18.9.9:443"] {
        let (_, notes) = refused(&mut client, address);
        assert_has(&notes, format!("{address} is not in the policy's network.allow"));
        assert_has(&notes, format!("add \"{address}\" there"));
    }
    assert_eq!(origin.seen(), "");
    assert_has(client.sh(&get("origin.test:443")), "hello");

    let refusals = records(&fixture, "refusal");
    let subjects: Vec<_> = refusals.iter().map(|it| it["subject"].as_str().unwrap()).collect();
    assert_eq!(subjects, ["denied.test", "origin.test:22", "192.0.2.7:443", "198.18.9.9:443"]);
    assert!(refusals.iter().all(|record| record["reason"] == "host_not_allowed"));
}

#[test]
fn a_direct_connection_has_the_same_address_checks_and_records() {
    let fixture = Fixture::ordinary();
    let (origin, mut client) = start(&fixture, "network.allow = ['*:*']");
    assert_has(refused(&mut client, "192.0.2.7:22").1, "reserved address 192.0.2.7:22");
    assert_has(client.sh(&proxied("GET http://192.0.2.7:22/", "A: b")), " 403 ");
    assert_has(refused(&mut client, &origin.address()).0, "Connection refused");
    assert_eq!(origin.seen(), "");
    client.sh(&get("origin.test:8080"));
    client.sh(&proxied("GET http://origin.test:8080/", "A: b"));
    for event in ["refusal", "connection"] {
        let [direct, through_proxy] = records(&fixture, event).try_into().unwrap();
        assert_eq!(direct, through_proxy);
    }
}

#[test]
fn a_direct_connection_gets_its_hosts_secret_and_no_other_does() {
    let fixture = Fixture::ordinary();
    let tables = "[network]\nallow = ['*.test:8080']\n\
                  credentials = [{ host = 'origin.test:8080', env = 'TOKEN' }]";
    let (origin, mut client) = start(&fixture, tables);
    let ask = |host: &str| http(&format!("{host}:8080"), "GET /", "Authorization: Bearer $TOKEN");
    client.sh(&ask("other.test"));
    assert_has(origin.seen(), PLACEHOLDER);
    let foreign = ask(NAME).replace("Host: $to", "Host: other.test:8080");
    assert_has(client.sh(&foreign), " 403 ");
    assert_lacks(origin.seen(), SECRET);
    assert_has(client.sh(&ask(NAME)), "hello");
    assert_has(origin.seen(), format!("Bearer {SECRET}"));
    assert_eq!(records(&fixture, "connection").pop().unwrap()["credential"], "TOKEN");
}

#[test]
fn an_address_means_one_name_in_one_session() {
    let fixture = Fixture::ordinary();
    let (origin, mut client) = start(&fixture, "network.allow = ['*.test']");
    let first = client.sh("getent ahostsv4 first.test | head -n1 | cut -d' ' -f1");
    let first = format!("{}:443", first.trim());
    assert_has(client.sh(&get(&first)), "hello");
    assert_has(origin.seen(), "CONNECT first.test:443 ");
    let other = client.call("open_session", json!({})).data()["session"].clone();
    let elsewhere = client.call("exec", json!({ "session": other, "command": get(&first) }));
    assert_has(elsewhere.text(), format!("{first} is not in"));

    // More names than are remembered: the oldest address is refused, not given to another.
    client.sh("getent ahostsv4 n{1..4100}.test >/dev/null");
    assert_has(refused(&mut client, &first).1, format!("{first} is not in"));
    for name in ["first.test", "n1.test", "n4100.test"] {
        client.sh(&get(&format!("{name}:443")));
        assert!(origin.seen().rsplit("CONNECT ").next().unwrap().starts_with(name));
    }
}

#[test]
fn a_malformed_query_is_dropped_and_the_resolver_goes_on() {
    let fixture = Fixture::ordinary();
    let (_origin, mut client) = start(&fixture, "network.allow = ['origin.test']");
    let header = r"ab\1\0\0\1\0\0\0\0\0\0";
    // Cut short in the header, in a label and in the type; a pointer to itself; too long.
    for query in ["ab", r"@\6ori", r"@\4test\0\0", r"@\300\14\0\1\0\1", "@%600s"] {
        let query = query.replace('@', header);
        client.sh(&format!("printf '{query}' >/dev/udp/127.0.0.1/53"));
    }
    assert_has(client.sh(&get("origin.test:443")), "hello");
    assert_eq!(records(&fixture, "refusal"), [] as [Value; 0]);
}
