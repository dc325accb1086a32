use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use super::load;
use crate::policy::{Policy, RuleKind, SHIPPED, keys};

const SAMPLE: &str = include_str!("../../../tests/policy/v1.toml");

fn kind(policy: &Policy, path: &str) -> Option<RuleKind> {
    policy.files.rules.decide(Path::new(path), false).map(|rule| rule.kind)
}

#[test]
fn the_stored_sample_sets_every_key_and_reads_as_written() {
    let written: Value = toml::from_str(SAMPLE).unwrap();
    let policy = Policy::from_toml(SAMPLE).unwrap();
    let shown = policy.to_json();
    for key in keys::KEYS.iter().filter(|key| key.name != "files.protect") {
        let pointer = format!("/{}", key.name.replace('.', "/"));
        assert_eq!(shown.pointer(&pointer), Some(written.pointer(&pointer).unwrap()), "{pointer}");
    }
    assert_eq!((policy.limits.memory, policy.limits.idle), (4 << 30, Duration::from_mins(30)));
    assert_eq!(kind(&policy, "deploy/run"), Some(RuleKind::Protect));
    assert_eq!(kind(&policy, ".git/hooks/x"), Some(RuleKind::Protect));
    assert_eq!([kind(&policy, ".git/config"), kind(&policy, "tree/.git")], [None; 2]);
}

#[test]
fn what_is_shown_loads_as_the_same_policy() {
    let switched_off = "version = 1\nextends = 'tenant'\nshell.enabled = false";
    let taken_over = "version = 1\nextends = 'default'\nfiles.hide = ['/.vscode']";
    for text in SHIPPED.map(|(_, text)| text).into_iter().chain([SAMPLE, switched_off, taken_over])
    {
        let policy = Policy::from_toml(text).unwrap();
        let again = Policy::from_toml(&policy.to_toml()).unwrap();
        assert_eq!(policy.to_json(), again.to_json(), "{text}");
    }
}

#[test]
fn the_schema_and_the_manual_have_every_key() {
    let (schema, manual) = (Policy::schema(), include_str!("../../../docs/policy.md"));
    for name in keys::valid_names().filter(|name| !keys::TABLES.contains(name)) {
        let pointer = format!("/properties/{}/description", name.replace('.', "/properties/"));
        assert!(schema.pointer(&pointer).is_some(), "{name}");
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn sizes_take_binary_and_decimal_units() {
    let sizes = [("'1.5 GiB'", 3 << 29), ("'2gb'", 2_000_000_000), ("4_096", 4096), ("'7B'", 7)];
    for (text, bytes) in sizes {
        assert_eq!(load(&format!("limits.memory = {text}")).unwrap().limits.memory, bytes);
    }
}

#[test]
fn default_protects_what_git_runs_and_nothing_that_a_commit_writes() {
    let policy = Policy::default();
    let protected = ".git/hooks/pre-commit a/b/.git/config .git/commondir .git/config.worktree \
        .git/modules/lib/x/hooks/post-checkout .git/modules/a/modules/b/config \
        .git/worktrees/w/commondir .git/worktrees/w/config.worktree tree/.git .vscode/tasks.json .mcp.json";
    for path in protected.split(' ') {
        assert_eq!(kind(&policy, path), Some(RuleKind::Protect), "{path}");
    }
    let free = ".git/index .git/refs/heads/config .git/config.lock .git/worktrees/w/HEAD \
        .git/modules/a/index src/hooks/x config node_modules/p/.vscode/settings.json";
    for path in free.split(' ') {
        assert_eq!(kind(&policy, path), None, "{path}");
    }
}

#[test]
fn strict_hides_secrets_but_not_templates_or_certificate_bundles() {
    let policy = load("extends = 'strict'").unwrap();
    for path in [".env", "app/.env.production", "tls/privkey.pem", "a/.ssh/config", "x.key"] {
        assert_eq!(kind(&policy, path), Some(RuleKind::Hide), "{path}");
    }
    for path in [".env.example", ".venv/lib/certifi/cacert.pem", "id_rsa.pub"] {
        assert_eq!(kind(&policy, path), None, "{path}");
    }
}

#[test]
fn a_policy_may_switch_off_what_it_inherits() {
    load("extends = 'default'\nfiles.read_only = true\nfiles.protect = []").unwrap();
    load("extends = 'default'\nfiles.hide = ['/.vscode']").unwrap();
}
