//! SIGKILL under load. Whatever was acknowledged before a kill must be there afterwards.

use std::collections::HashSet;
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::harness::{Application, Caller, Gateway, Hosting, NEW, PUBLIC_URL, REDIRECT, Request};
use crate::support::eventually;

const KILLS: usize = 100;
const TENANTS: [&str; 2] = ["a", "b"];
const FLAGS: [&str; 4] = ["--public-url", PUBLIC_URL, "--tenant-rate", "4000"];

/// What has been acknowledged.
#[derive(Default)]
struct Ledger {
    /// Tenants, with the names of their files and the lines of their `log`.
    written: Vec<(&'static str, String)>,
    appended: Vec<(&'static str, String)>,
    issued: Vec<String>,
    revoked: Vec<String>,
}

struct Round<'a> {
    number: usize,
    hosting: &'a Hosting,
    application: Application,
    ledger: &'a Mutex<Ledger>,
    /// How many of the load's threads have had an acknowledgement.
    warm: AtomicUsize,
    over: AtomicBool,
}

fn contents(name: &str) -> String {
    name.repeat(500)
}

impl Round<'_> {
    /// Repeats `step` until a kill cuts a request short.
    fn repeat(&self, mut step: impl FnMut(usize) -> Option<()>) {
        for turn in 0..10_000 {
            if step(turn).is_none() {
                assert!(self.over.load(SeqCst), "a request failed before any kill");
                return;
            }
            self.warm.fetch_add(usize::from(turn == 0), SeqCst);
        }
    }

    fn write(&self, tenant: &'static str, token: &str) {
        let caller = Caller::new(self.application.address, token, NEW);
        let call = |tool, arguments| {
            let response = caller.tool(tool, arguments).try_send(caller.address).ok()?;
            response.json().get("result").map(|_| drop(response.answer().ok()))
        };
        self.repeat(|turn| {
            let name = format!("{}-{turn}", self.number);
            call("write_file", json!({ "path": name, "content": contents(&name) }))?;
            self.ledger.lock().unwrap().written.push((tenant, name.clone()));
            call("append_file", json!({ "path": "log", "content": format!("{name}\n") }))?;
            self.ledger.lock().unwrap().appended.push((tenant, name));
            Some(())
        });
    }

    /// Refreshes a new grant as fast as it can, and on the way revokes `doomed`.
    fn churn_tokens(&self, mut doomed: Option<String>) {
        let send = |request: Request| request.try_send(self.application.address).ok();
        let mut tokens = self.application.connect(&self.hosting.invite("a"));
        let revoke_at = self.number % 3;
        self.repeat(|turn| {
            tokens = send(self.application.renewal(&tokens.refresh))?.tokens();
            if let Some(token) = doomed.take_if(|_| turn == revoke_at) {
                assert_eq!(send(self.application.revocation(&token))?.status(), 200);
                self.ledger.lock().unwrap().revoked.push(token);
            }
            Some(())
        });
        self.ledger.lock().unwrap().issued.push(tokens.access);
    }
}

fn assert_statuses(gateway: &Gateway, tokens: &[String], expected: u16) {
    scope(|scope| {
        for some in tokens.chunks(5) {
            scope.spawn(move || {
                some.iter().for_each(|it| assert_eq!(gateway.status_for(it), expected))
            });
        }
    });
}

#[test]
fn a_hundred_kills_lose_nothing_that_was_acknowledged() {
    let (hosting, ledger) = (Hosting::new(), Mutex::<Ledger>::default());
    let tokens = TENANTS.map(|name| hosting.tenant(name));
    let mut gateway = hosting.serve(&FLAGS);
    let client = Application::register(gateway.address, "Load", REDIRECT).id;
    let mut random = fastrand::Rng::with_seed(7);

    for number in 0..KILLS {
        let application = Application { address: gateway.address, id: client.clone() };
        let (warm, over) = Default::default();
        let round = &Round { number, hosting: &hosting, application, ledger: &ledger, warm, over };
        let doomed = ledger.lock().unwrap().issued.pop_if(|_| number % 2 == 1);
        scope(|scope| {
            for (tenant, token) in TENANTS.into_iter().zip(&tokens) {
                scope.spawn(move || round.write(tenant, token));
            }
            scope.spawn(|| round.churn_tokens(doomed));
            eventually("the load runs", || round.warm.load(SeqCst) == 3);
            sleep(Duration::from_micros(random.u64(..10_000)));

            let provider = hosting.provider_of(TENANTS[number % 2]).unwrap();
            round.over.store(true, SeqCst);
            kill_process(provider, Signal::KILL).unwrap();
            // Now and then the gateway sees the provider die before it dies itself.
            sleep(Duration::from_micros(if random.bool() { random.u64(..2000) } else { 0 }));
            gateway.signal(Signal::KILL);
        });
        gateway = hosting.serve(&FLAGS);
        assert_eq!(gateway.status_for(ledger.lock().unwrap().issued.last().unwrap()), 200);
    }

    let Ledger { written, appended, issued, revoked } = ledger.into_inner().unwrap();
    assert!(appended.len() >= 2 * KILLS && revoked.len() >= KILLS / 10);
    assert_statuses(&gateway, &issued, 200);
    assert_statuses(&gateway, &revoked, 401);
    for (tenant, name) in &written {
        assert_eq!(fs::read_to_string(hosting.root_of(tenant).join(name)).unwrap(), contents(name));
    }
    for tenant in TENANTS {
        let log = fs::read_to_string(hosting.root_of(tenant).join("log")).unwrap();
        let lines: HashSet<&str> = log.lines().collect();
        assert_eq!(lines.len(), log.lines().count(), "an append ran twice");
        assert!(appended.iter().all(|(owner, line)| *owner != tenant || lines.contains(&**line)));
    }
    hosting.run(&["audit", "verify"]);
    let counts = [written.len(), appended.len(), issued.len(), revoked.len()];
    println!("writes, appends, live grants and revocations found intact: {counts:?}");
}
