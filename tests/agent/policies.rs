//! Optional credentials, base URLs and given files, as the shipped policies use them.

use std::process::Command;

use crate::origin::{Origin, SECRET};
use crate::support::{Fixture, assert_has, assert_lacks};

const AGENTS: [(&str, &str, &str); 3] = [
    ("claude", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    ("codex", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    ("gemini", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
];

/// Both streams.
fn run(mut playground: Command, policy: &str, script: &str) -> String {
    let output = playground.args(["run", "--policy", policy, "--", "bash", "-c", script]).output();
    let output = output.unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn with(fixture: &Fixture, variables: &[(&str, &str)]) -> Command {
    let mut playground = fixture.command();
    playground.envs(variables.iter().copied());
    playground
}

#[test]
fn a_key_is_a_placeholder_if_it_is_set_and_absent_if_not() {
    let fixture = Fixture::ordinary();
    for (policy, key, _) in AGENTS {
        let show = format!("echo ${{{key}-unset}}");
        let placeholder = format!("playground-{key}-placeholder\n");
        assert_eq!(run(with(&fixture, &[(key, SECRET)]), policy, &show), placeholder);
        assert_eq!(run(with(&fixture, &[(key, " ")]), policy, &show), "unset\n");
        assert_eq!(run(fixture.command(), policy, &show), "unset\n");
    }
    let required =
        "network = { allow = ['a.test'], credentials = [{ host = 'a.test', env = 'K' }] }";
    assert_has(run(fixture.command(), fixture.policy(required).to_str().unwrap(), ""), "needs K");
}

#[test]
fn a_base_url_is_opened_and_passed_on_and_gets_the_key() {
    let fixture = Fixture::ordinary();
    for ((policy, key, url_env), host) in
        AGENTS.into_iter().zip(["127.0.0.1", "localhost", "127.0.0.1"])
    {
        let origin = Origin::start(&fixture.base);
        let (port, url) = (origin.port, format!("http://{host}:{}/v1", origin.port));
        let script = format!(
            "echo ${url_env}; exec 3<>/dev/tcp/127.0.0.1/{port} &&
             printf '%s\\r\\n' 'GET / HTTP/1.1' 'Host: {host}:{port}' \"Key: ${key}\" 'Connection: close' '' >&3 && cat <&3"
        );
        assert_has(run(with(&fixture, &[(key, SECRET)]), policy, &script), "Connection refused");
        let said = run(with(&fixture, &[(key, SECRET), (url_env, &url)]), policy, &script);
        assert!(said.starts_with(&url) && said.ends_with("hello\n"), "{said}");
        assert_has(origin.seen(), SECRET);
    }
}

#[test]
fn a_gateways_key_goes_nowhere_else_and_a_url_that_can_not_be_used_is_refused() {
    let fixture = Fixture::ordinary();
    let explain = |url: &str, host: &str| {
        let mut playground =
            with(&fixture, &[("ANTHROPIC_API_KEY", SECRET), ("ANTHROPIC_BASE_URL", url)]);
        let output =
            playground.args(["policy", "explain", "--policy", "claude", host]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_has(explain("", "api.anthropic.com:443"), "ANTHROPIC_API_KEY");
    assert_has(explain("https://gateway.test/a", "gateway.test:443"), "ANTHROPIC_API_KEY");
    assert_lacks(explain("https://gateway.test/a", "api.anthropic.com:443"), "ANTHROPIC_API_KEY");
    for url in
        ["gateway.test", "ftp://gateway.test", "https://me:word@gateway.test", "https://*.test"]
    {
        assert_has(explain(url, "a.test:443"), "ANTHROPIC_BASE_URL must be an http or https URL");
    }
}

#[test]
fn a_given_file_is_read_only_in_etc_and_a_first_version_in_home() {
    for fixture in Fixture::for_each_user() {
        let policy =
            fixture.policy("shell.files = { '/etc/app/rc' = 'etc ', '~/.app/rc' = 'home ' }");
        let script = "cat /etc/app/rc ~/.app/rc; printf 'mine ' >~/.app/rc; echo >/etc/app/rc";
        for expected in ["etc home ", "etc mine "] {
            let said = run(fixture.command(), policy.to_str().unwrap(), script);
            assert!(said.starts_with(expected) && said.contains("Read-only file system"), "{said}");
        }
    }
}

#[test]
fn a_path_that_leaves_its_place_is_an_error() {
    let fixture = Fixture::new();
    for (key, value) in [
        ("login_files", "['../x']"),
        ("login_files", "['/x']"),
        ("login_files", "['~/x']"),
        ("login_files", "['']"),
        ("login_files", "[{ path = 'x', keys = [] }]"),
        ("files", "{ '/usr/x' = '' }"),
        ("files", "{ '/etc/../x' = '' }"),
        ("programs", "['bin/x']"),
    ] {
        let policy = fixture.policy(&format!("shell.{key} = {value}"));
        let said = run(fixture.command(), policy.to_str().unwrap(), "");
        assert_has(said, format!("policy.toml:3: `shell.{key}` must be"));
    }
}
