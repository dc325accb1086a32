//! Generated policies and trees: the file tools, the shell and `explain` must tell one story.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;

use fastrand::Rng;
use serde_json::json;

use crate::report;
use crate::support::{Client, Fixture, assert_lacks};

const ROUNDS: u64 = 16;
const FOLDERS: [&str; 3] = ["a", "b", "c d"];
const FILES: [&str; 3] = ["x", "y.k", "é"];
const FOLDER_PARTS: [&str; 5] = ["a", "b", "c d", "*", "**"];
const LAST_PARTS: [&str; 9] = ["x", "y.k", "é", "*.k", "[xy]*", "a", "b/", "c d/", "c d/**"];

/// From the strictest.
const VERDICTS: [&str; 5] = ["hidden", "read_only", "protected", "append_only", "allowed"];

fn pick<'a>(rng: &mut Rng, from: &[&'a str]) -> &'a str {
    from[rng.usize(..from.len())]
}

fn path(rng: &mut Rng, folders: &[&str], last: &[&str]) -> String {
    let above: String = (0..rng.usize(..3)).map(|_| format!("{}/", pick(rng, folders))).collect();
    above + pick(rng, last)
}

fn generate_policy(rng: &mut Rng, fixture: &Fixture) -> String {
    loop {
        let read_only = rng.u8(..8) == 0;
        let keys = if read_only { &["hide"][..] } else { &["hide", "protect", "append_only"] };
        let mut tables = format!("[files]\nread_only = {read_only}\n");
        for key in keys {
            let patterns: BTreeSet<_> = (0..rng.usize(1..3))
                .map(|_| {
                    pick(rng, &["", "", "/"]).to_owned() + &path(rng, &FOLDER_PARTS, &LAST_PARTS)
                })
                .collect();
            tables += &format!("{key} = {}\n", json!(patterns));
        }
        fixture.policy(&tables);
        // One pattern under two keys is refused.
        if crate::policy(fixture, &["show", "--policy", "../policy.toml"]).0 {
            return tables;
        }
    }
}

/// Makes files, each with contents of its own, and gives them and other ways to spell them.
fn generate_tree(rng: &mut Rng, fixture: &Fixture) -> (BTreeSet<String>, Vec<String>) {
    let files: BTreeSet<_> = (0..12).map(|_| path(rng, &FOLDERS, &FILES)).collect();
    let mut spellings = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let absolute = fixture.write(file, format!("<{file}>"));
        let link = fixture.root.join(format!("link{index}"));
        match (rng.u8(..6), file.split_once('/')) {
            (0, _) => symlink(file, link).map(|()| spellings.push(format!("link{index}"))),
            (1, _) => symlink(absolute, link).map(|()| spellings.push(format!("link{index}"))),
            (2, Some((top, rest))) => {
                symlink(top, link).map(|()| spellings.push(format!("link{index}/{rest}")))
            }
            _ => Ok(()),
        }
        .unwrap();
    }
    (files, spellings)
}

fn verdict(fixture: &Fixture, path: &str) -> &'static str {
    let answer = report(fixture, &["explain", &format!("./{path}")]);
    VERDICTS.into_iter().find(|verdict| answer["verdict"] == *verdict).expect("a known verdict")
}

/// Whether the tools can read, append and overwrite, and whether the shell can read and write.
fn abilities(client: &mut Client, path: &str) -> [bool; 5] {
    let mut tool = |name, content: &str| {
        let call = json!({ "name": name, "arguments": { "path": path, "content": content } });
        let result = client.request("tools/call", call)["result"].take();
        result["structuredContent"]["content"].as_str().map(str::to_owned)
    };
    let read = tool("read_text_file", "");
    let appends = tool("append_file", "+").is_some();
    let writes = tool("write_file", read.as_deref().unwrap_or_default()).is_some();
    let shell = client
        .sh(&format!("cat '{path}' >/dev/null && echo read; echo + >>'{path}' && echo wrote; :"));
    [read.is_some(), appends, writes, shell.contains("read"), shell.contains("wrote")]
}

/// Tries to get at `file` by another name, by way of the file itself or a folder above it.
fn disturb(rng: &mut Rng, client: &mut Client, file: &str, new_name: &str) {
    let parts: Vec<_> = file.split('/').collect();
    let source = parts[..rng.usize(1..=parts.len())].join("/");
    let arguments = json!({ "source": source, "destination": new_name });
    match pick(rng, &["move_file", "copy_file", "mv", "cp -a", "cp -al", "ln -s"]) {
        tool if tool.ends_with("_file") => {
            client.request("tools/call", json!({ "name": tool, "arguments": arguments }));
        }
        program => drop(client.exec(&format!("{program} '{source}' {new_name}"))),
    }
}

fn names_of(fixture: &Fixture, inode: u64) -> Vec<String> {
    let mut find = fixture.program("find");
    let found = find.args([".", "-inum", &inode.to_string()]).output().unwrap().stdout;
    String::from_utf8(found).unwrap().lines().map(str::to_owned).collect()
}

#[test]
fn tools_shell_and_explain_agree() {
    let mut seen = BTreeSet::new();
    for seed in 0..ROUNDS {
        let (mut rng, fixture) = (Rng::with_seed(seed), Fixture::new());
        let tables = generate_policy(&mut rng, &fixture);
        let (files, spellings) = generate_tree(&mut rng, &fixture);
        let case = format!("seed {seed}\n{tables}{files:?}");
        let mut client = fixture.serve_with(&tables);

        let mut ruled = Vec::new();
        for path in spellings.iter().chain(&files) {
            let verdict = verdict(&fixture, path);
            let expected = match verdict {
                "hidden" => [false; 5],
                "read_only" | "protected" => [true, false, false, true, false],
                "append_only" => [true, true, false, true, false],
                _ => [true; 5],
            };
            assert_eq!(abilities(&mut client, path), expected, "{path} is {verdict}; {case}");
            seen.insert(verdict);
            if verdict != "allowed" && files.contains(path) {
                let absolute: PathBuf = fixture.root.join(path);
                ruled.push((path, verdict, absolute.metadata().unwrap().ino(), fixture.read(path)));
            }
        }

        for (index, (path, ..)) in ruled.iter().chain(&ruled).enumerate() {
            disturb(&mut rng, &mut client, path, &format!("new{index}"));
        }
        // A new server has no mounts left over from before the renames.
        let scribble = "grep -R '' .; find . -type f -exec truncate -s0 {} +";
        let shown =
            [client, fixture.serve_with(&tables)].map(|mut it| it.exec(scribble).to_string());
        for (path, before, inode, contents) in ruled {
            let names = names_of(&fixture, inode);
            assert_eq!(names.len(), 1, "{path} is now {names:?}; {case}");
            assert_eq!(
                fs::read_to_string(fixture.root.join(&names[0])).unwrap(),
                contents,
                "{case}"
            );
            let rank = |verdict| VERDICTS.iter().position(|it| *it == verdict);
            assert!(
                rank(verdict(&fixture, &names[0])) <= rank(before),
                "{path} is now {names:?}; {case}"
            );
            if before == "hidden" {
                assert_lacks(shown.concat(), &contents);
            }
        }
    }
    assert_eq!(seen.len(), VERDICTS.len(), "the rounds met only {seen:?}");
}
