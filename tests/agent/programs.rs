//! `shell.programs`, on stand-ins in the layouts that the installers make.

use crate::support::{Fixture, assert_has, assert_lacks};

const SECRET: &str = "canary-88c1f0";

/// `put FILE TEXT` makes an executable file. `package DIR` makes the agent's package there, which
/// takes an interpreter from the PATH and a package beside it.
const HELPERS: &str = r##"
put() { mkdir -p "$(dirname "$1")"; printf '%b\n' "$2" >"$1"; chmod 755 "$1"; }
link() { mkdir -p "$(dirname "$2")"; ln -s "$1" "$2"; }
enter() { mkdir -p "$1"; cd "$1"; }
package() {
    put $1/@a/claude/cli.js '#!/usr/bin/env node\n. "$(dirname "$(realpath "$0")")/../claude-x64/code"'
    put $1/@a/claude-x64/code 'echo it runs'
}
put node/real/bin/node '#!/bin/sh\nexec sh "$@"'; link ../real/bin/node node/links/node
for secret in .claude/.credentials.json .claude/plugins/x .claude/projects/x .claude.json .npmrc \
    .claude/local/.npmrc .local/share/other/token Downloads/claude-notes; do put $secret $SECRET; done
for script in Downloads/claude-work keys.sh; do put $script "#!/bin/sh\nKEY=$SECRET"; done
"##;

/// Each with the folder that the user's PATH has for it.
const LAYOUTS: [(&str, &str); 12] = [
    (
        "npm/bin",
        "package npm/lib/node_modules; link ../lib/node_modules/@a/claude/cli.js npm/bin/claude",
    ),
    (
        ".nvm/versions/node/v22/bin",
        "enter .nvm/versions/node/v22; package lib/node_modules; link ../lib/node_modules/@a/claude/cli.js bin/claude",
    ),
    (
        ".bun/bin",
        "package .bun/install/global/node_modules
         link ../install/global/node_modules/@a/claude/cli.js .bun/bin/claude",
    ),
    (
        ".local/share/pnpm",
        r#"enter .local/share/pnpm; package global/5/node_modules/.pnpm/c@1/node_modules
           link ../.pnpm/c@1/node_modules/@a/claude global/5/node_modules/@a/claude
           put claude '#!/bin/sh\nbasedir=$(dirname "$0")\nexec node  "$basedir/global/5/node_modules/@a/claude/cli.js" "$@"'"#,
    ),
    (
        "nowhere",
        "put .local/share/claude/versions/2.1 '#!/bin/sh\\necho it runs'
         link $PWD/.local/share/claude/versions/2.1 .local/bin/claude",
    ),
    (
        "nowhere",
        r##"package .claude/local/node_modules; link ../@a/claude/cli.js .claude/local/node_modules/.bin/claude
           put .claude/local/claude "#!/bin/bash\nexec \"$PWD/.claude/local/node_modules/.bin/claude\" --settings $PWD/.claude.json""##,
    ),
    (
        "brew/bin",
        "package brew/Cellar/c/1/libexec/lib/node_modules
         link ../libexec/lib/node_modules/@a/claude/cli.js brew/Cellar/c/1/bin/claude
         link Cellar/c/1 brew/current; link ../current/bin/claude brew/bin/claude",
    ),
    (
        ".claude/bin",
        r#"put .claude/packages/1/claude-resources/code 'echo it runs'
           put .claude/packages/1/bin/claude '#!/bin/sh\n. "$(dirname "$(realpath "$0")")/../claude-resources/code"'
           link ../packages/1/bin/claude .claude/bin/claude"#,
    ),
    (
        ".local/bin",
        "put .local/bin/claude '#!/bin/sh\\necho it runs'; put .local/claude-work/login $SECRET",
    ),
    (
        "tools/bin",
        "put tools/bin/claude '#!/bin/sh\\necho it runs'; put tools/claude-key.txt $SECRET",
    ),
    ("bin", "put Downloads/claude '#!/bin/sh\\necho it runs'; link ../Downloads/claude bin/claude"),
    (
        "bin",
        r##"put 'my tools/real' '#!/bin/sh\necho it runs'; put bin/claude "#!/bin/sh\n[ -e $PWD/keys.sh ] && . $PWD/keys.sh\nexec '$PWD/my tools/real'""##,
    ),
];

fn install(fixture: &Fixture, script: &str) {
    let mut bash = fixture.program("bash");
    bash.current_dir(&fixture.home).env("SECRET", SECRET).env("ROOT", &fixture.root);
    assert!(
        bash.arg("-ec").arg(format!("{HELPERS}\n{script}")).status().unwrap().success(),
        "{script}"
    );
}

/// Both streams of a command under `policy`, with `folder` of the home on the PATH.
fn run(fixture: &Fixture, policy: &str, folder: &str, command: &[&str]) -> String {
    let (mut run, home) = (fixture.command(), fixture.home.display());
    run.env("PATH", format!("{home}/{folder}:{home}/node/links:/usr/bin:/bin"));
    let output = run.args(["run", "--policy", policy, "--"]).args(command).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn search(fixture: &Fixture) -> String {
    format!("grep -rsh {SECRET} {}", fixture.home.display())
}

#[test]
fn the_program_runs_wherever_it_is_installed_and_nothing_private_comes_with_it() {
    for (number, (folder, script)) in LAYOUTS.into_iter().enumerate() {
        for fixture in Fixture::for_each_user() {
            install(&fixture, script);
            // With toolchains and without, which then can't be what finds it.
            let policy = fixture.base.join("bare.toml");
            std::fs::write(&policy, "version = 1\nextends = 'claude'\nshell.toolchains = false")
                .unwrap();
            for policy in ["claude", policy.to_str().unwrap()] {
                let command = format!("claude; {}", search(&fixture));
                let said = run(&fixture, policy, folder, &["sh", "-c", &command]);
                assert_eq!(said, "it runs\n", "layout {number} under {policy}");
            }
        }
    }
}

#[test]
fn a_copy_that_the_command_names_runs_and_only_under_a_policy_that_lists_it() {
    let fixture = Fixture::ordinary();
    install(&fixture, LAYOUTS[0].1);
    let program = fixture.home.join("npm/bin/claude");
    let run = |policy| run(&fixture, policy, "nowhere", &[program.to_str().unwrap()]);
    assert_eq!(run("claude"), "it runs\n");
    assert_has(run("codex"), "No such file or directory");
}

#[test]
fn nothing_that_the_agent_can_write_steers_what_comes_with_the_program() {
    let private = "put private/node_modules/x $SECRET; put private/tool \"#!/bin/sh\\n# $SECRET\"";
    let wrapper = "\"#!/bin/sh\\nexec true $PWD/private/node_modules/x $PWD/private/tool\"";
    for (script, is_steered) in [
        // The control: the same wrapper, where only the user can write it.
        (format!("put bin/claude {wrapper}"), false),
        (format!("put $ROOT/claude {wrapper}; link $ROOT/claude bin/claude"), true),
        ("link $PWD/private/tool $ROOT/claude; link $ROOT/claude bin/claude".into(), true),
        (
            "link $PWD/private $ROOT/to; put bin/claude \"#!/bin/sh\\nexec $ROOT/to/tool\"".into(),
            true,
        ),
        ("link $PWD/private/tool $ROOT/bin/claude; link $ROOT/bin bin".into(), true),
    ] {
        let fixture = Fixture::ordinary();
        install(&fixture, &format!("{private}; {script}"));
        let found = run(&fixture, "claude", "bin", &["sh", "-c", &search(&fixture)]);
        if is_steered { assert_lacks(found, SECRET) } else { assert_has(found, SECRET) }
    }
}
