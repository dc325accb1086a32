use std::fs;
use std::path::PathBuf;

use super::*;
use crate::policy::Policy;
use crate::state::State;
use crate::state::directory::key;

fn own(settings: &str) -> Policy {
    Policy::from_toml(&format!("version = 1\n{settings}")).unwrap()
}

fn roots() -> [PathBuf; 1] {
    ["/tmp/project".into()]
}

/// Each name is that of the folder which the binary of 0.1.0 made for these roots.
#[test]
fn homes_of_the_first_release_are_found_whatever_is_shipped_now() {
    let more = "shell.read = ['/opt']\nshell.env = { B = '2', A = '1' }\nlimits.jobs = 2";
    let mut cases = Vec::new();
    for (name, plain, extended) in [
        ("default", "bd3b2a57506eddc856fcbdbfe94ae8ee", "8c487e6799e335a103dd0732d9fbd2a9"),
        ("read-only", "65d430f35146d878b4d18cf8a89aa0a5", "18e483a5b4b0765eb55a6f78f4723518"),
        ("strict", "a26805f9d09e779f5d675f7ead591127", "525e766f4ea92cc4f7febbe9b26f97be"),
        ("no-namespaces", "57ffadcc82efca691580f13141d2659f", "fb71f8b93f77c62dbea2526b5d63451a"),
        ("tenant", "37e624429b22d7eda69efa37421093d1", "009f9f4083ff967f3a7718909bf51102"),
    ] {
        cases.push((crate::policy::ambient::load(Some(name.as_ref())).unwrap(), plain));
        cases.push((own(&format!("extends = '{name}'\nlimits.jobs = 2")), plain));
        cases.push((own(&format!("extends = '{name}'\n{more}")), extended));
    }
    let edited = [
        (
            "extends = 'default'\nfiles.protect = ['/.lefthook.yaml', '/Makefile', '/.idea']",
            "9c06819c3f6ffcde6491fc5a2e6ec00e",
        ),
        (
            "extends = 'strict'\nfiles.unprotect = ['/.vscode']\n\
             files.hide = ['/.idea', 'cl\u{e9}']\nfiles.append_only = ['log']",
            "1a43584f48ee545224e545f4615933e5",
        ),
        (
            "extends = 'default'\nnetwork.allow = ['*.example.com']\nnetwork.publish = [8080]\n\
             audit.enabled = false\nfiles.sync = true",
            "8ec64ace783dd6d47844130aa9a64793",
        ),
        ("files.hide = ['k']", "77aa690248bdb20e876a68bcddce56aa"),
    ];
    cases.extend(edited.map(|(settings, id)| (own(settings), id)));
    for (policy, id) in cases {
        let top = tempfile::tempdir().unwrap();
        let state = State::open(Some(top.path())).unwrap();
        state.folder("homes").unwrap().child(id).unwrap().dir.write("login", id).unwrap();
        for _ in ["without a record", "with one"] {
            let chosen = choose(&state, &roots(), &policy).unwrap();
            assert_eq!(chosen.folder.dir.read_to_string("login").ok().as_deref(), Some(id));
            assert_eq!(chosen.notice, None);
        }
    }
}

#[test]
fn a_record_of_version_1_opens_and_a_later_one_is_left_alone() {
    let top = tempfile::tempdir().unwrap();
    let state = State::open(Some(top.path())).unwrap();
    let file = state.folder("homes").unwrap().path.join(key(&roots(), "") + ".json");
    for settings in ["files.hide = ['k']\nshell.read = ['/opt']", "files.hide = ['k']"] {
        fs::write(&file, include_str!("v1.json")).unwrap();
        let chosen = choose(&state, &roots(), &own(settings)).unwrap();
        assert!(chosen.folder.path.ends_with("0123456789abcdef0123456789abcdef"));
    }
    fs::write(&file, r#"{"version": 2}"#).unwrap();
    let refusal = choose(&state, &roots(), &own("")).err().unwrap().to_string();
    assert!(refusal.contains("a later release"), "{refusal}");
    assert_eq!(fs::read_to_string(file).unwrap(), r#"{"version": 2}"#);
}
