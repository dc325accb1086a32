use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::*;
use crate::root::PathError;

/// A folder that holds `home`, `home/project`, `work`, `work2` and `other`, with `work` current.
struct RootsFixture {
    _temp: TempDir,
    top: PathBuf,
    environment: Environment,
}

impl RootsFixture {
    fn new() -> Self {
        let temp = TempDir::new().unwrap();
        let top = temp.path().canonicalize().unwrap();
        for dir in ["home/project", "work/src", "work2", "other"] {
            fs::create_dir_all(top.join(dir)).unwrap();
        }
        let environment = Environment {
            variables: [None, None],
            home: Some(top.join("home")),
            current_dir: top.join("work"),
        };
        Self { _temp: temp, top, environment }
    }

    fn with_variables(mut self, first: Option<&str>, second: Option<&str>) -> Self {
        self.environment.variables = [first, second].map(|value| value.map(OsString::from));
        self
    }

    fn open(&self, arguments: &[&str], from_policy: Option<&str>) -> Result<Root, RootError> {
        let arguments: Vec<_> = arguments.iter().map(PathBuf::from).collect();
        let from_policy = from_policy.map(Path::new);
        let dirs = self.environment.select(&arguments, from_policy)?;
        self.environment.open(&dirs, &Policy::default())
    }

    /// The chosen root, from the top of the fixture, as exact text.
    fn chosen(&self, arguments: &[&str], from_policy: Option<&str>) -> String {
        let root = self.open(arguments, from_policy).unwrap();
        let path = root.playground_root().to_str().unwrap();
        path.strip_prefix(self.top.to_str().unwrap()).unwrap().into()
    }
}

#[test]
fn arguments_come_first() {
    let fixture = RootsFixture::new().with_variables(Some("../work2"), Some("../work2"));
    assert_eq!(fixture.chosen(&["../other"], Some("~/project")), "/other");
}

#[test]
fn playground_root_comes_before_the_truman_variable() {
    let fixture = RootsFixture::new().with_variables(Some("../work2"), Some("../other"));
    assert_eq!(fixture.chosen(&[], None), "/work2");
    let fixture = fixture.with_variables(None, Some("../other"));
    assert_eq!(fixture.chosen(&[], None), "/other");
}

#[test]
fn the_policy_comes_before_the_current_directory() {
    assert_eq!(RootsFixture::new().chosen(&[], Some("../other")), "/other");
    assert_eq!(RootsFixture::new().chosen(&[], None), "/work");
}

#[test]
fn a_variable_must_agree_with_the_policy() {
    for (first, second, name) in [
        (Some("../other"), None, "PLAYGROUND_ROOT"),
        (None, Some("../other"), "TRUMAN_PLAYGROUND_ROOT"),
    ] {
        let fixture = RootsFixture::new().with_variables(first, second);
        let error = fixture.open(&[], Some("~/project")).unwrap_err();
        assert!(matches!(error, RootError::Disagreement { variable, .. } if variable == name));
        assert_eq!(fixture.chosen(&[], Some("~/../other/")), "/other");
    }
}

#[test]
fn an_empty_value_is_not_set() {
    let fixture = RootsFixture::new().with_variables(Some(""), Some("../other"));
    assert_eq!(fixture.chosen(&[""], Some("")), "/other");
    let fixture = fixture.with_variables(Some(""), Some(""));
    assert_eq!(fixture.chosen(&[""], Some("")), "/work");
}

#[test]
fn tildes_dots_and_trailing_slashes_are_resolved() {
    let fixture = RootsFixture::new();
    for (given, chosen) in [
        ("~", "/home"),
        ("~/project", "/home/project"),
        (".", "/work"),
        ("src", "/work/src"),
        ("./src//", "/work/src"),
    ] {
        assert_eq!(fixture.chosen(&[given], None), chosen, "{given}");
    }
}

#[test]
fn variables_in_a_root_are_never_expanded() {
    let fixture = RootsFixture::new();
    let message = fixture.open(&["$HOME/project"], None).unwrap_err().to_string();
    assert!(message.contains("$HOME/project: No such file"), "{message}");
    fs::create_dir(fixture.top.join("work/$HOME")).unwrap();
    assert_eq!(fixture.chosen(&["$HOME"], None), "/work/$HOME");
}

#[test]
fn home_and_the_top_are_granted_only_by_name() {
    let mut fixture = RootsFixture::new();
    symlink("home", fixture.top.join("link")).unwrap();
    for broad in [fixture.top.join("home"), fixture.top.join("link"), "/".into()] {
        fixture.environment.current_dir = broad;
        let defaulted = fixture.open(&[], None);
        assert!(matches!(defaulted, Err(RootError::TooBroad { .. })));
        assert!(fixture.open(&["."], None).is_ok());
    }
}

#[test]
fn the_context_has_both_keys() {
    let fixture = RootsFixture::new();
    let context = fixture.open(&[".", "../other"], None).unwrap().context();
    let work = fixture.top.join("work");
    assert_eq!(
        serde_json::to_value(context).unwrap(),
        serde_json::json!({ "playground_root": work, "sandbox_root": work })
    );
}

#[test]
fn validate_path_gives_the_true_path_inside() {
    let fixture = RootsFixture::new();
    let (top, work) = (&fixture.top, fixture.top.join("work"));
    symlink("work", top.join("alias")).unwrap();
    symlink("src", work.join("relative")).unwrap();
    symlink(work.join("src"), work.join("absolute")).unwrap();
    symlink(".", work.join("src/here")).unwrap();
    let root = fixture.open(&["../alias", "~/project"], None).unwrap();
    for (path, current_dir, expected) in [
        (work.join("src/new/f"), "/", "work/src/new/f"),
        (top.join("alias/src"), "", "work/src"),
        ("f".into(), "src", "work/src/f"),
        ("..".into(), "src", "work"),
        ("relative/../absolute/f".into(), "", "work/src/f"),
        ("src/here".into(), "", "work/src"),
        ("../work/f".into(), "", "work/f"),
        ("~/project/f".into(), "", "home/project/f"),
    ] {
        let valid = root.validate_path(&path, current_dir).unwrap();
        assert_eq!(valid, top.join(expected), "{path:?}");
    }
}

#[test]
fn validate_path_refuses_every_way_out() {
    let fixture = RootsFixture::new();
    let (top, work) = (&fixture.top, fixture.top.join("work"));
    symlink("../other", work.join("relative")).unwrap();
    symlink(top.join("other"), work.join("absolute")).unwrap();
    symlink("../nothing", work.join("dangling")).unwrap();
    let root = fixture.open(&[], None).unwrap();
    let relative = [
        "..",
        "src/../../other",
        "missing/../../other",
        "../other/../work",
        "relative/f",
        "absolute",
        "dangling",
        "~",
    ];
    let absolute = [top.join("other"), top.join("work2/x"), "/".into()];
    for path in relative.map(PathBuf::from).into_iter().chain(absolute) {
        let error = root.validate_path(&path, &work).unwrap_err();
        assert!(matches!(error, PathError::OutsidePlayground { .. }), "{error:?}");
        let expected = format!("No such file or directory: {}", path.display());
        assert_eq!(error.to_string(), expected);
    }
}

#[test]
fn a_concealed_path_is_hidden_and_links_to_it_are_protected() {
    let fixture = RootsFixture::new();
    let work = fixture.top.join("work");
    symlink("src", work.join("link")).unwrap();
    let mut root = fixture.open(&[], None).unwrap();
    conceal(&mut root, &[], &work.join("link/state"), "the state").unwrap();
    conceal(&mut root, &[], &fixture.top, "above the root").unwrap();

    let hidden = root.validate_path("src/state/audit", "");
    assert!(matches!(hidden, Err(PathError::Hidden { .. })));
    assert!(root.validate_path("src/state2", "").is_ok());
    let rule = root.rule(&work.join("link"), false).unwrap();
    assert_eq!(rule.kind, RuleKind::Protect);
    let clash = conceal(&mut root, &[], &work, "the state");
    assert!(matches!(clash, Err(RootError::Concealed { .. })));
}

#[test]
fn nested_roots_get_the_rules_of_both() {
    let fixture = RootsFixture::new();
    let text = "version = 1\nfiles.hide = ['/key', 'src/token']";
    let policy = Policy::from_toml(text).unwrap();
    for dirs in [[".", "src"], ["src", "."]] {
        let root = fixture.environment.open(&dirs, &policy).unwrap();
        let valid = |path| root.validate_path(path, fixture.top.join("work")).is_ok();
        assert!(!valid("key") && !valid("src/key") && !valid("src/token"));
        assert!(valid("token"));
    }
}
