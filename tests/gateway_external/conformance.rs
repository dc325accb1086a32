//! The official conformance scenarios that don't need a server built for them.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use url::{Position, Url};

use super::programs::{Background, free_port, reachable_gateway, script};
use crate::harness::{Application, Hosting, NEW, OLD, Request};
use crate::support::eventually;

const SCENARIOS: [(&str, &[&str]); 8] = [
    ("server-initialize", &[OLD]),
    ("server-session-lifecycle", &[OLD]),
    ("ping", &[OLD]),
    ("tools-list", &[OLD, NEW]),
    ("server-sse-multiple-streams", &[OLD, NEW]),
    ("dns-rebinding-protection", &[OLD, NEW]),
    ("http-header-validation", &[NEW]),
    ("server-stateless", &[NEW]),
];

/// These call tools that only the suite's own example server has.
const NOT_APPLICABLE: [&str; 4] = [
    "sep-2575-http-server-no-independent-requests-on-stream",
    "sep-2575-missing-capability-http-400",
    "sep-2575-server-no-log-without-loglevel",
    "sep-2575-server-rejects-undeclared-capability",
];

fn runner(hosting: &Hosting, results: &Path, arguments: &[&str]) -> Command {
    let mut runner = script(hosting, "node", "target/tools/bin/conformance");
    runner.args(arguments).arg("--output-dir").arg(results);
    runner
}

/// The ids of the checks that passed, and of those that failed or warned.
fn verdicts(results: &Path) -> [BTreeSet<String>; 2] {
    let files = ignore::Walk::new(results).flatten().filter(|it| it.file_name() == "checks.json");
    let read =
        |path: &Path| serde_json::from_slice::<Vec<Value>>(&std::fs::read(path).unwrap()).unwrap();
    let checks: Vec<Value> = files.flat_map(|file| read(file.path())).collect();
    [&["SUCCESS"][..], &["FAILURE", "WARNING"]].map(|statuses| {
        let matching =
            checks.iter().filter(|check| statuses.iter().any(|it| check["status"] == *it));
        let matching = matching.inspect(|check| {
            println!("{} {} {}", check["status"], check["id"], check["errorMessage"])
        });
        matching.map(|check| check["id"].as_str().unwrap().to_owned()).collect()
    })
}

#[test]
fn the_server_scenarios_pass() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.tenant("a"), hosting.serve(&[]));
    let mut proxy = script(&hosting, "node", "tests/gateway_external/proxy.ts");
    let (_proxy, port) =
        Background::listening(proxy.args([gateway.address.port().to_string(), token]));
    let url = format!("http://127.0.0.1:{port}/mcp");

    let mut failures = BTreeSet::new();
    for (scenario, versions) in SCENARIOS {
        for version in versions {
            let results = hosting.fixture.base.join(format!("{scenario}-{version}"));
            let arguments =
                ["server", "--url", &url, "--scenario", scenario, "--spec-version", version];
            let output = runner(&hosting, &results, &arguments).output().unwrap();
            let [passed, failed] = verdicts(&results);
            assert!(!passed.is_empty(), "{scenario} on {version}: {output:?}");
            failures.extend(failed);
        }
    }
    assert_eq!(failures, NOT_APPLICABLE.map(String::from).into());
}

#[test]
fn the_authorization_scenarios_pass() {
    let hosting = Hosting::new();
    hosting.tenant("a");
    let gateway = reachable_gateway(&hosting);
    let client = Application::register(gateway.address, "Runner", "http://127.0.0.1/callback").id;
    let (issuer, port) = (format!("http://{}", gateway.address), free_port());
    let (resource, results) = (format!("{issuer}/mcp"), hosting.fixture.base.join("results"));
    let arguments = [
        "authorization",
        "--url",
        &issuer,
        "--client-id",
        &client,
        "--resource",
        &resource,
        "--port",
        &port.to_string(),
    ];
    let mut runner =
        Background(runner(&hosting, &results, &arguments).stdout(Stdio::piped()).spawn().unwrap());

    let target = |url: &str| Url::parse(url).unwrap()[Position::BeforePath..].to_owned();
    let page = runner.line(|line| line.contains("/oauth/authorize?"));
    let allowed =
        Request::form(&target(&page), &[("invite", &hosting.invite("a"))]).send(gateway.address);
    let callback = Request::new("GET", &target(allowed.header("location").unwrap()));
    // The runner prints the page's address before it listens.
    eventually("it listens", || callback.try_send(([127, 0, 0, 1], port).into()).is_ok());

    assert!(runner.0.wait().unwrap().success());
    let [passed, failed] = verdicts(&results);
    assert!(passed.contains("authorization-code-grant") && passed.len() >= 2 && failed.is_empty());
}
