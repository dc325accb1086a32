//! A hosted tenant's requests are the operator's to answer.

use serde_json::{Value, json};

use super::dialogs::{NEWEST, WithDialog, unasked};
use super::user::{Watcher, direct, user, user_fails};
use crate::origin::Origin;
use crate::support::{Client, Fixture, assert_has, assert_lacks};

fn serve(fixture: &Fixture, tenant: &str, origin: &Origin, revision: &str) -> WithDialog {
    let (policy, address) = (fixture.base.join("tenant.toml"), origin.address());
    let tables = format!("files.ask = true\nfiles.protect = ['kept']\nnetwork.ask = ['{address}']");
    std::fs::write(&policy, format!("version = 1\nextends = 'tenant'\n{tables}\n")).unwrap();
    user(fixture, &["user", "create", tenant, "--policy", policy.to_str().unwrap()]);
    let mut command = fixture.command();
    command.args(["mcp", "--backend", "local", "--tenant", tenant]);
    WithDialog::over(Client::spawn(&mut command), revision, "tests")
}

/// Ends the tenants' providers, which outlast their clients.
struct Stop<'a>(&'a Fixture);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        for tenant in ["a", "b"] {
            let _ = self.0.command().args(["user", "stop", tenant]).output();
        }
    }
}

#[test]
fn a_tenants_client_gets_no_dialog_and_the_operator_answers_for_that_tenant_alone() {
    for fixture in Fixture::for_each_user() {
        let (origin, _stop) = (Origin::start(&fixture.base), Stop(&fixture));
        let (address, fetch) = (origin.address(), direct(&origin.address()));
        let mut a = serve(&fixture, "a", &origin, NEWEST);
        let mut b = serve(&fixture, "b", &origin, "2025-11-25");
        let list = |what: &str, tenant: &str| {
            let listed = user(&fixture, &[what, "--json", "--tenant", tenant]);
            serde_json::from_str::<Value>(&listed).unwrap()[what].as_array().unwrap().clone()
        };
        let refusal = a.exec(&fetch, unasked);
        let id = list("requests", "a")[0]["id"].as_str().unwrap().to_owned();
        assert_has(&refusal, format!("`playground allow {id} --tenant a`"));
        assert_lacks(&refusal, fixture.state.to_str().unwrap());
        assert_has(
            user(&fixture, &["requests", "--tenant", "a"]),
            format!("allow {id} --tenant a"),
        );
        assert_has(user_fails(&fixture, &["allow", &id]), "there is no request");
        assert_has(user_fails(&fixture, &["allow", &id, "--tenant", "b"]), "there is no request");
        assert_eq!(origin.seen(), "");

        user(&fixture, &["allow", &id, "--always", "--tenant", "a"]);
        assert_has(a.exec(&fetch, unasked), "hello");
        assert_has(b.exec(&fetch, unasked), "It waits as request");
        assert_eq!((list("grants", "a").len(), list("grants", "b").len()), (1, 0));
        user(&fixture, &["grants", "--revoke", &address, "--tenant", "a"]);

        let mut watcher = Watcher::start(&fixture, &["--tenant", "a"]);
        let operator = std::thread::spawn(move || {
            for shown in ["for the tenant a\n", "+bytes"] {
                watcher.shows(shown);
                watcher.type_line("y");
            }
            watcher.shows("Wrote");
        });
        assert_has(a.exec(&fetch, unasked), "hello");
        a.call("write_file", json!({ "path": "kept", "content": "bytes" }), unasked).ok();
        operator.join().unwrap();
        assert_has(a.exec("cat kept", unasked), "bytes");
        let log = user(&fixture, &["audit", "show", "--json", "--tenant", "a"]);
        assert_eq!(log.matches("request_allowed").count(), 3, "{log}");
    }
}
