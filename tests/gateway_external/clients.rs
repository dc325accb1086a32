//! The official clients, and a browser.

use serde_json::Value;
use url::Url;

use super::programs::{in_project, output, reachable_gateway, script};
use crate::harness::{Application, Hosting, NEW, OLD};
use crate::support::{assert_has, cannot_run};

fn completes_both_flows(program: &str, client: &str) {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.tenant("a"), reachable_gateway(&hosting));
    let url = format!("http://{}/mcp", gateway.address);
    for (mode, version) in [("legacy", OLD), ("auto", NEW)] {
        for (kind, secret) in [("token", token.clone()), ("invite", hosting.invite("a"))] {
            let report =
                output(script(&hosting, program, client).args([&url, mode, kind, &secret]));
            let report: Value = serde_json::from_str(&report).unwrap();
            assert_eq!(report["version"], version);
            assert_eq!(report["result"]["stdout"], format!("{kind} é"));
        }
    }
    assert_eq!(hosting.run(&["user", "token", "list", "a"]).matches("oauth").count(), 2);
}

#[test]
fn the_python_client_completes_the_bearer_and_oauth_flows() {
    completes_both_flows("python", "tests/gateway_external/client.py");
}

#[test]
fn the_typescript_client_completes_the_bearer_and_oauth_flows() {
    completes_both_flows("node", "tests/gateway_external/client.ts");
}

/// Leaves a picture of the page in `target/consent.png`.
#[test]
fn the_consent_page_works_in_chromium_and_shows_a_hostile_name_as_text() {
    let path = std::env::var_os("PATH").unwrap();
    let Some(chromium) =
        std::env::split_paths(&path).map(|it| it.join("chromium")).find(|it| it.exists())
    else {
        return cannot_run("chromium is not on PATH");
    };
    let hosting = Hosting::new();
    hosting.tenant("a");
    let gateway = reachable_gateway(&hosting);
    let name = "Notes \"><img src=x onerror=alert(1)><script>alert(2)</script> &amp; é";
    let application = Application::register(gateway.address, name, "http://127.0.0.1/callback");
    let page = format!("http://{}{}", gateway.address, application.authorization(&[]));

    let mut browser = script(&hosting, "node", "tests/gateway_external/browser.ts");
    browser
        .arg(chromium)
        .args([&page, name, &hosting.invite("a")])
        .arg(in_project("target/consent.png"));
    let back = Url::parse(&output(&mut browser)).unwrap();
    let code = back.query_pairs().find(|(key, _)| key == "code").unwrap().1;
    let tokens =
        application.redemption(&code, &[("redirect_uri", "")]).send(gateway.address).tokens();
    assert_has(gateway.caller(&tokens.access, NEW).sh("pwd"), "/playground");
}
