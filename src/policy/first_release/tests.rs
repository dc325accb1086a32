use serde_json::json;

use super::*;
use crate::policy::setting::Setting;
use crate::policy::source::NoFiles;
use crate::policy::{RuleKind, SHIPPED};

fn identity(settings: &str) -> Identity {
    Policy::from_toml(&format!("version = 1\n{settings}")).unwrap().identity().clone()
}

#[test]
fn every_shipped_policy_has_its_first_release_on_record() {
    assert_eq!(FIRST_RELEASES.map(|(name, _)| name).as_slice(), SHIPPED.map(|(name, _)| name));
}

#[test]
fn a_change_to_a_shipped_policy_changes_no_identity() {
    let under_a_later_default = |own: &str| {
        let text = "version = 1\nfiles.protect = ['/new', '/mine']\nshell.read = ['/opt']";
        let later = Source { text: text.into(), ..Source::shipped("default").unwrap() };
        super::identity(&[later, Source::inline(&format!("version = 1\n{own}"))], &NoFiles).unwrap()
    };
    for own in ["", "files.protect = ['/mine']"] {
        assert_eq!(under_a_later_default(own), identity(&format!("extends = 'default'\n{own}")));
    }
    let (plain, lifted) =
        (under_a_later_default(""), under_a_later_default("files.unprotect = ['/new']"));
    assert_eq!(lifted.grants_more_than(&plain), Some("files.unprotect"));
    assert_eq!(plain.grants_more_than(&lifted), None);
}

#[test]
fn unhide_gives_the_identity_of_a_policy_that_never_hid() {
    let source = |own: &str| Source::inline(&format!("version = 1\n{own}"));
    let of = |chain: &[Source]| super::identity(chain, &NoFiles).unwrap();
    let default = || Source::shipped("default").unwrap();
    let hiding = source("files.hide = ['/.vscode', 'cl\u{e9}']");
    let undone = [default(), hiding, source("files.unhide = ['cl\u{e9}']")];
    assert_eq!(of(&undone), identity("extends = 'default'\nfiles.hide = ['/.vscode']"));

    // Only a later release of `default` hides it.
    let (plain, lifted) = (of(&[default()]), of(&[default(), source("files.unhide = ['new']")]));
    assert_eq!(lifted.grants_more_than(&plain), Some("files.unhide"));
    assert_eq!(plain.grants_more_than(&lifted), None);
    assert!(plain.hides_more_than(&lifted) && !lifted.hides_more_than(&plain));
}

#[test]
fn each_key_grants_more_in_one_direction() {
    let credential = "network.allow = ['a.test']\n\
                      network.credentials = [{ host = 'a.test', env = 'K' }]";
    for (less, more, key) in [
        ("files.hide = ['a', 'b']", "files.hide = ['b']", "files.hide"),
        ("files.hide = ['a']", "files.protect = ['a']", "files.hide"),
        ("files.protect = ['a']", "files.append_only = ['a']", "files.protect"),
        ("files.append_only = ['a']", "", "files.append_only"),
        ("files.read_only = true", "files.protect = ['a']", "files.read_only"),
        ("extends = 'strict'", "extends = 'default'", "files.hide"),
        ("extends = 'strict'", "extends = 'strict'\nfiles.unhide = ['.env']", "files.hide"),
        ("shell.enabled = false", "", "shell.enabled"),
        ("shell.toolchains = false", "", "shell.toolchains"),
        ("", "shell.isolation = 'landlock'", "shell.isolation"),
        ("shell.read = ['/a']", "shell.read = ['/b', '/a']", "shell.read"),
        ("shell.read = ['/a']", "shell.write = ['/a']", "shell.write"),
        ("", "shell.pass_env = ['A']", "shell.pass_env"),
        ("shell.env.A = '1'", "shell.env = { A = '1', B = '1' }", "shell.env"),
        ("", "network.allow = ['a.test']", "network.allow"),
        ("", "network.ask = ['*']", "network.ask"),
        ("", "shell.programs = ['a']", "shell.programs"),
        ("", "shell.login_files = ['a']", "shell.login_files"),
        ("", "shell.files.'~/a' = ''", "shell.files"),
        ("", "files.ask = true", "files.ask"),
        ("", "network.publish = [80]", "network.publish"),
        ("network.allow = ['a.test']", credential, "network.credentials"),
        ("", "audit.enabled = false", "audit.enabled"),
    ] {
        let (less, more) = (identity(less).without_secrets(), identity(more).without_secrets());
        assert_eq!(more.grants_more_than(&less), Some(key));
        assert_eq!(less.grants_more_than(&more), None, "{key}");
    }
    let unknown = Identity([("later.key".to_owned(), json!(["a"]))].into());
    assert!(unknown.grants_more_than(&Identity::default()).is_some());
    assert!(Identity::default().grants_more_than(&unknown).is_some());
}

#[test]
fn what_default_has_come_to_protect_keeps_no_policy_from_loading() {
    let load = |own: &str| Policy::from_toml(&format!("version = 1\nextends = 'default'\n{own}"));
    let kind =
        |policy: &Policy, path: &str| Some(policy.files.rules.decide(path.as_ref(), false)?.kind);

    let appends = load("files.append_only = ['/prek.toml']").unwrap();
    assert_eq!(kind(&appends, "prek.toml"), Some(RuleKind::AppendOnly));
    assert_eq!(kind(&appends, "opencode.json"), Some(RuleKind::Protect));
    assert!(load("files.append_only = ['/.mcp.json']").is_err());
    assert!(load("files = { protect = ['/prek.toml'], append_only = ['/prek.toml'] }").is_err());

    let first = as_first_released([&Source::shipped("default").unwrap()], &NoFiles).unwrap().0;
    let all = first.files.rules.protect.show();
    let lifted = format!("shell.isolation = 'landlock'\nfiles.unprotect = {all}");
    assert!(load(&lifted).unwrap().files.rules.is_empty());
    assert!(load(&format!("{lifted}\nfiles.protect = ['/prek.toml']")).is_err());
    assert!(load("shell.isolation = 'landlock'").is_err());
}
