use std::path::{Path, PathBuf};

use super::jail::{self, Network};
use super::layout::{Layout, SessionPaths, Source};
use super::names::{self, Creator, Datasets};
use super::overlap::{self, Alias};
use super::{Value, sources, text};
use crate::policy::{Policy, RuleKind};
use crate::root::Root;
use crate::sandbox::{Access, Grant, SandboxError};

fn grant(path: &str, access: Access) -> Grant {
    Grant { path: path.into(), access }
}

fn sessions(root: &str, access: Access, mounted: &[&str]) -> Result<Layout, SandboxError> {
    let wanted = SessionPaths {
        trees: vec![Path::new(root)],
        tree_access: access,
        grants: &[grant("/usr/local", Access::Read), grant("/cache", Access::Write)],
        covered: &["/usr/local/pip.conf".into()],
        home: Path::new("/state/home"),
        memory: 800,
    };
    Layout::for_sessions(&wanted, &mounted.iter().map(PathBuf::from).collect::<Vec<_>>())
}

/// Each mount as `nmount` gets it.
fn calls(layout: &Layout) -> Vec<String> {
    let spell = |(name, value): (&str, Value)| match value {
        Value::Text(text) if name.starts_with("fs") => text.display().to_string(),
        Value::Text(text) => format!("{name}={}", text.display()),
        _ => name.to_owned(),
    };
    let call = |(at, source): &(PathBuf, Source)| {
        source.parameters(at).into_iter().rev().map(spell).collect::<Vec<_>>().join(" ")
    };
    layout.0.iter().map(call).collect()
}

#[test]
fn a_view_holds_the_grants_and_nothing_else_of_the_hosts() {
    let mounted = ["/", "/work", "/work/data", "/workshop", "/usr/local/jails/www"];
    assert_eq!(
        calls(&sessions("/work", Access::Write, &mounted).unwrap()),
        [
            "nosuid / tmpfs size=16777216",
            "nosuid /cache nullfs rw target=/cache",
            "nosuid /dev devfs ruleset=4",
            "nosuid /dev/fd fdescfs",
            "nosuid /run/playground/home nullfs rw target=/state/home",
            "nosuid /run/playground/shell tmpfs size=16777216 mode=755",
            "nosuid /tmp tmpfs size=400 mode=1777",
            "nosuid /usr/local nullfs ro target=/usr/local",
            "nosuid /usr/local/etc tmpfs size=16777216 mode=755",
            "nosuid /usr/local/pip.conf tmpfs ro mode=0",
            "nosuid /var/tmp tmpfs size=100 mode=1777",
            "nosuid /work nullfs rw target=/work",
            "nosuid /work/data nullfs rw target=/work/data",
        ]
    );
}

/// The options of `tmpfs_updateopts` and `global_opts`, in FreeBSD 14's source, that we use.
#[test]
fn a_views_root_has_only_options_that_a_remount_takes() {
    let (at, top) = sessions("/work", Access::Write, &[]).unwrap().0.remove(0);
    assert_eq!(at, Path::new("/"));
    for (name, _) in top.parameters(&at) {
        assert!(["size", "fstype", "fspath", "nosuid"].contains(&name), "{name}");
    }
}

#[test]
fn no_mount_covers_a_view_of_its_own_source() {
    use Access::{Read, Write};
    let layout = sessions("/usr/local/www", Write, &[]).unwrap();
    let mounts = |path: &str, access, is_dir| {
        layout.mounts_for((path.as_ref(), "/view/f".as_ref()), (path.as_ref(), access), is_dir)
    };
    let host = |path: &str, access| Source::Host(path.into(), access);
    assert_eq!(mounts("/cache", Write, true).unwrap(), [host("/cache", Write)]);
    assert_eq!(mounts("/etc/f", Read, false).unwrap(), [host("/etc/f", Read)]);
    for (inner, access) in [("/usr/local/www", Write), ("/usr/local/go", Read), ("/cache/a", Read)]
    {
        let mounts = mounts(inner, access, true).unwrap();
        assert!(matches!(&mounts[..], [Source::Memory { .. }, top] if *top == host(inner, access)));
    }
    assert_eq!(mounts("/usr/local/f", Read, false).unwrap(), []);
    assert_eq!(mounts("/cache/f", Read, false).unwrap(), [host("/view/f", Read)]);
    let refusal = mounts("/usr/local/f", Write, false).unwrap_err().to_string();
    assert!(refusal.ends_with("Grant its folder"), "{refusal}");
}

#[test]
fn of_two_mounts_on_one_path_only_the_later_is_made() {
    for (root, last) in [
        ("/usr/local", "nosuid /usr/local nullfs rw target=/usr/local"),
        ("/usr/local/pip.conf", "nosuid /usr/local/pip.conf tmpfs ro mode=0"),
    ] {
        let mut calls = calls(&sessions(root, Access::Write, &[]).unwrap());
        calls.retain(|call| call.starts_with(&format!("nosuid {root} ")));
        assert_eq!(calls, [last]);
    }
}

#[test]
fn a_read_only_root_is_so_in_its_inner_filesystems_too() {
    let calls = calls(&sessions("/work", Access::Read, &["/work/data"]).unwrap());
    let in_root: Vec<_> = calls.iter().filter(|call| call.contains("/work")).collect();
    assert!(in_root.len() == 2 && in_root.iter().all(|call| call.contains(" ro ")), "{calls:?}");
}

#[test]
fn a_filesystem_deep_in_a_root_is_refused() {
    let refusal = sessions("/work", Access::Write, &["/work/a/b"]).unwrap_err().to_string();
    assert!(refusal.starts_with("can't show /work/a/b to the shell"), "{refusal}");
}

#[test]
fn nothing_is_made_in_a_grant() {
    let layout = sessions("/tmp/work", Access::Write, &[]).unwrap();
    for own in ["/etc/passwd", "/tmp/work", "/usr/local", "/usr/local/etc/nginx"] {
        assert!(layout.may_make(Path::new(own)), "{own}");
    }
    for foreign in ["/", "/tmp/work/link", "/usr/local/etc", "/cache/a/b", "/dev/fd"] {
        assert!(!layout.may_make(Path::new(foreign)), "{foreign}");
    }
}

#[test]
fn a_tenant_sees_its_own_folder_and_none_of_the_state() {
    let own = [(PathBuf::from("/state/a/root"), Path::new("/playground"))];
    let shown =
        [grant("/db", Access::Read), grant("/db/x", Access::Read), grant("/db/y", Access::Write)];
    let refusal = Layout::for_tenant(&own, &shown, Path::new("/db/state")).unwrap_err().to_string();
    assert!(refusal.starts_with("can't show /db to a tenant"), "{refusal}");
    assert_eq!(
        calls(&Layout::for_tenant(&own, &shown, Path::new("/state")).unwrap()),
        [
            "nosuid / tmpfs size=16777216",
            "nosuid /db nullfs ro target=/db",
            "nosuid /db/y nullfs rw target=/db/y",
            "nosuid /dev devfs ruleset=4",
            "nosuid /playground nullfs rw target=/state/a/root",
            "nosuid /var/run/playground tmpfs size=1048576 mode=700",
        ]
    );
}

#[test]
fn a_jail_never_shares_the_hosts_network_and_is_allowed_nothing() {
    let (creator, inherit) = (Creator(7), Value::Number(2));
    for (network, cut) in [(Network::Loopback, &["vnet"][..]), (Network::None, &["ip4", "ip6"])] {
        let parameters = jail::parameters(&creator.jail(1), &creator.view(), network);
        assert!(parameters.contains(&("name", text("playground-7-1"))));
        assert!(parameters.contains(&("path", text("/var/run/playground/7"))));
        for name in cut {
            assert!(parameters.iter().any(|it| it.0 == *name && it.1 != inherit), "{name}");
        }
        let mut allowances = parameters.iter().filter_map(|it| it.0.strip_prefix("allow."));
        assert!(allowances.all(|it| it.starts_with("no")));
    }
}

#[test]
fn limits_become_rules_on_one_login_class() {
    let mut policy = Policy::default();
    (policy.limits.memory, policy.limits.processes, policy.limits.cpus) = (4096, 64, Some(0.255));
    assert_eq!(
        jail::limits(Creator(7), &policy),
        [
            "loginclass:playground-7:memoryuse:sigkill=4096",
            "loginclass:playground-7:maxproc:deny=64",
            "loginclass:playground-7:nthr:deny=64",
            "loginclass:playground-7:pcpu:deny=26",
        ]
    );
    const MAXLOGNAME: usize = 33;
    assert!(Creator(u32::MAX).login_class().len() < MAXLOGNAME);
}

#[test]
fn rules_that_no_jail_can_hold_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |policy: &str, concealed: Option<&str>| {
        let policy = crate::policy::ambient::load(Some(policy.as_ref())).unwrap();
        let mut root = Root::open(&[folder.path()], &policy).unwrap();
        if let Some(name) = concealed {
            root.restrict(root.dirs()[0].path().join(name), RuleKind::Hide, "(the state)");
        }
        jail::refuse_what_cannot_be_held(&policy, &root).err().map(|it| it.to_string())
    };
    for held in ["default", "read-only", "tenant"] {
        assert_eq!(refusal(held, None), None);
    }
    assert!(refusal("strict", None).unwrap().contains("files.hide"));
    assert!(refusal("no-namespaces", None).unwrap().contains("shell.isolation"));
    assert!(refusal("default", Some("state")).unwrap().contains("state from the shell"));
}

#[test]
fn only_our_own_abandoned_views_are_swept() {
    let mount_points = [
        "/var/run/playground",
        "/var/run/playground/notes",
        "/var/run/playground/007",
        "/var/run/playground-other/1",
        "/jails/www/var/run/playground/2",
        // In use.
        "/var/run/playground/10/usr/bin",
        // An agent's folders, named to pass for a view that is dead, or alive.
        "/var/run/playground/10/work/var/run/playground/3/.git",
        "/var/run/playground/4/work/var/run/playground/10/.git",
        // A tenant whose launcher is still finishing, and one whose launcher has gone.
        "/var/run/playground/5",
        "/var/run/playground/5/var/run/playground/10",
        "/var/run/playground/6/var/run/playground/8/dev",
    ];
    let abandoned = names::abandoned(mount_points.map(Path::new), |creator| creator == Creator(10));
    assert_eq!(abandoned, [4, 6, 8].map(Creator));
}

#[test]
fn only_our_own_jails_and_datasets_are_named() {
    assert!(Creator(12).made_jail("playground-12-3"));
    for foreign in ["playground-12", "playground-123-3", "playground-12-www", "a.playground-12-3"] {
        assert!(!Creator(12).made_jail(foreign), "{foreign}");
    }
    let datasets = Datasets("pool/state".into());
    assert_eq!(datasets.snapshot(), "pool/state/template@base");
    assert_eq!(datasets.tenant("template"), "pool/state/tenant-template");
}

#[test]
fn users_get_the_fields_of_the_master_file() {
    assert_eq!(
        jail::master_passwd("agent:x:7:8:Agent:/home:/bin/sh\n"),
        "agent:*:7:8::0:0:Agent:/home:/bin/sh\n"
    );
}

#[test]
fn the_shell_writes_only_where_the_host_ignores_setuid() {
    let refusal = |access, honoured_in: &str| {
        let layout = sessions("/work", access, &["/work/data"]).unwrap();
        sources::refuse_setuid(&layout, |path| Ok(path != honoured_in)).err()
    };
    for writable in ["/work", "/work/data", "/cache"] {
        let refusal = refusal(Access::Write, writable).unwrap().to_string();
        assert!(refusal.contains(&format!("-o nosuid {writable} {writable}`")), "{refusal}");
    }
    for harmless in ["/work", "/usr/local", "/state/home"] {
        assert!(refusal(Access::Read, harmless).is_none(), "{harmless}");
    }
}

#[test]
fn a_tenants_grant_is_one_that_only_root_can_redirect() {
    let examine = |path: &Path| {
        Ok(match path.file_name().and_then(|it| it.to_str()) {
            Some("users") => (1000, 0o040_755),
            Some("groups") => (0, 0o040_775),
            Some("sticky") => (0, 0o041_777),
            Some("link") => (0, 0o120_755),
            _ => (0, 0o040_755),
        })
    };
    for fixed in ["/srv/sdk", "/srv/users", "/srv/groups", "/sticky/sdk/lib"] {
        sources::refuse_swappable(Path::new(fixed), examine).unwrap();
    }
    for (grant, cause) in [
        ("/users/sdk/lib", "what is in /users."),
        ("/srv/groups/sdk", "what is in /srv/groups."),
        ("/sticky/users", "what is in /sticky."),
        ("/srv/link/sdk", "/srv/link is a link"),
        ("/srv/link", "/srv/link is a link"),
    ] {
        let refusal = sources::refuse_swappable(Path::new(grant), examine).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn no_view_is_writable_above_a_folder_of_another() {
    use Access::{Read, Write};
    let is_refused = |(our, our_access): (&str, Access),
                      (at, from, access): (&str, &str, Access)| {
        let (our_place, at) = (Creator(1).view().join("any"), Path::new(names::VIEWS).join(at));
        let aliases = [
            Alias { at: &our_place, from: Path::new(our), access: our_access },
            Alias { at: &at, from: Path::new(from), access },
        ];
        overlap::refuse(Creator(1), &aliases, |path| path == "/work/dataset").is_err()
    };
    assert!(is_refused(("/work", Write), ("2/work/inner", "/work/inner", Read)));
    assert!(is_refused(("/work/inner", Read), ("2/work", "/work", Write)));

    assert!(!is_refused(("/work", Read), ("2/work/inner", "/work/inner", Write)));
    for (at, from) in [
        ("2/work", "/work"),
        ("2/workshop", "/workshop"),
        ("2/work/dataset", "/work/dataset"),
        ("2/work/.git", "."),
        ("2/var/run/playground/3/work/inner", "/work/inner"),
        ("1/work/inner", "/work/inner"),
    ] {
        assert!(!is_refused(("/work", Write), (at, from, Write)), "{at}");
    }
}
