//! The host changes while the server runs.

use std::process::Stdio;

use serde_json::json;

use crate::support::{assert_has, eventually};
use crate::{User, assert_no_secret, in_a_new_session};

#[test]
fn a_granted_file_that_is_replaced_is_followed_and_no_append_is_lost() {
    for user in User::each() {
        user.outside("put read 0; put log 0; put beside $SECRET");
        let mut client = user.serve("read = ['~/read']\nwrite = ['~/log']");
        client.sh("kept=yes");
        for round in 1..4 {
            user.outside(&format!("put read {round}; put log \"$(cat log)\\nhost\""));
            let result = client.exec("cat $H/read; echo $kept >>$H/log");
            assert_eq!(result["stdout"], format!("{round}\n"), "{result}");
            assert!(result["notes"].is_null(), "{result}");
            let read = in_a_new_session(&mut client, "cat $H/read; echo new >>$H/log");
            assert_eq!(read, format!("{round}\n"));
        }
        assert_eq!(user.outside("cat log"), format!("0\n{}", "host\nyes\nnew\n".repeat(3)));
        assert_has(client.sh_fails("echo >$H/read"), "Read-only file system");
        assert_no_secret(&mut client);
    }
}

#[test]
fn a_writable_file_in_a_readable_folder_stays_writable_each_time_it_is_replaced() {
    for user in User::each() {
        user.outside("put folder/log 0; put folder/beside 0");
        let mut client = user.serve("read = ['~/folder']\nwrite = ['~/folder/log']");
        client.sh("true");
        for round in 1..4 {
            user.outside(&format!("put folder/log {round}"));
            client.sh("echo session >>$H/folder/log");
            assert_eq!(user.outside("cat folder/log"), format!("{round}\nsession\n"));
        }
        assert_has(client.sh_fails("echo >$H/folder/beside"), "Read-only file system");
    }
}

#[test]
fn writable_files_that_are_rotated_are_each_followed() {
    for user in User::each() {
        user.outside("put folder/a 0; put folder/b 0");
        let mut client = user.serve("read = ['~/folder']\nwrite = ['~/folder/a', '~/folder/b']");
        client.sh("true");
        for round in 1..4 {
            user.outside(&format!("mv folder/a folder/b; put folder/a {round}"));
            client.sh("echo a >>$H/folder/a; echo b >$H/folder/b");
            assert_eq!(user.outside("cat folder/a folder/b"), format!("{round}\na\nb\n"));
        }
    }
}

#[test]
fn a_writable_file_that_is_moved_away_after_a_replacement_is_out_of_reach() {
    for user in User::each() {
        user.outside("put log 0");
        let mut client = user.serve("write = ['~/log']");
        client.sh("true");
        user.outside("put log 1");
        client.sh("spare=$(readlink $H/log); echo granted >>$spare");
        user.outside("mv log moved");
        client.sh_fails("echo late >>$spare");
        assert_eq!(user.outside("cat moved"), "1\ngranted\n");
    }
}

#[test]
fn a_granted_folder_that_is_remade_is_followed_or_named() {
    for user in User::each() {
        user.outside("put read/file old; put write/file old");
        let mut client = user.serve("read = ['~/read']\nwrite = ['~/write']");
        assert_eq!(client.sh("cat $H/read/file $H/write/file"), "old\nold\n");

        user.outside("mv read read.old; mv write write.old");
        let result = client.exec("cat $H/read/file $H/write/file");
        assert_eq!(result["stdout"], "", "{result}");
        assert_has(result["notes"].to_string(), "/read\\\" was removed");
        in_a_new_session(&mut client, "test ! -e $H/read");

        user.outside("put read/file new; put write/file new");
        let result = client.exec("cat $H/read/file; echo lost >$H/write/file");
        assert_eq!(result["stdout"], "new\n", "{result}");
        assert_has(result["notes"].to_string(), "/write\\\" has appeared");
        assert_has(result["notes"].to_string(), "destroy_session");
        in_a_new_session(&mut client, "echo more >>$H/write/file");
        assert_eq!(user.outside("cat write/file write.old/file"), "new\nmore\nold\n");
    }
}

#[test]
fn a_grant_that_is_missing_at_the_first_command_refuses_only_until_it_is_back() {
    for user in User::each() {
        let mut client = user.serve("read = ['~/late']");
        assert_has(client.call("exec", json!({ "command": "true" })).error(), "late");
        user.outside("put late here");
        assert_eq!(client.sh("cat $H/late"), "here\n");
    }
}

#[test]
fn a_grant_that_comes_to_lead_through_the_root_is_not_followed() {
    for user in User::each() {
        user.outside("put read/file old; put private/file $SECRET");
        let mut client = user.serve("read = ['~/read']");
        client.sh("cat $H/read/file && ln -s $H/private link");
        user.outside("rm -r read; ln -s $ROOT/link read");
        assert_has(client.exec("true")["notes"].to_string(), "agent can change");
        assert_no_secret(&mut client);
        in_a_new_session(&mut client, "test ! -e $H/read/file && test ! -e $H/private");
    }
}

#[test]
fn a_toolchain_that_updates_itself_is_followed_or_named() {
    for user in User::each() {
        let install = |version: u32| {
            user.outside(&format!(
                "rm -rf bin; put bin/remade '#!/bin/sh\\necho {version}'
                 put tool/{version}/bin/linked '#!/bin/sh\\necho {version}'
                 ln -s ~/tool/{version}/bin/linked bin/linked"
            ))
        };
        install(1);
        let mut client = user.serve("");
        assert_eq!(client.sh("remade; linked"), "1\n1\n");
        install(2);
        user.outside("rm -r tool/1");
        let result = client.exec("remade; linked");
        assert_eq!(result["stdout"], "2\n", "{result}");
        assert_has(result["notes"].to_string(), "tool/2/bin\\\" has appeared");
        assert_eq!(in_a_new_session(&mut client, "remade; linked"), "2\n2\n");
    }
}

#[test]
fn a_credential_that_is_saved_again_is_masked_again() {
    for user in User::each() {
        let save = "put conf/settings.xml $SECRET; put .nvm/versions/node/v1/a a";
        user.outside(&format!("put conf/public public; {save}; mkdir maven; put maven/bin/mvn ''; mv conf maven; put bin/x x; ln -s ~/maven/bin/mvn bin"));
        let mut client = user.serve("");
        client.sh("cat $H/maven/conf/public; test -e ~/.nvm/versions/node/v1/a");
        assert_no_secret(&mut client);
        user.outside(&format!(
            "{}; put .nvm/versions/node/v2/etc/npmrc $SECRET",
            save.replace("conf/", "maven/conf/")
        ));
        assert_no_secret(&mut client);
        client.sh("test -e ~/.nvm/versions/node/v2/etc/npmrc");
    }
}

#[test]
fn a_store_that_the_host_changes_is_not_read_stale() {
    for user in User::each() {
        let deep = format!(".m2/repository/{}file", "a/".repeat(20));
        user.outside(&format!("put .m2/repository/replaced old; put {deep} old"));
        let mut client = user.serve("");
        let look = "cat ~/.m2/repository/{replaced,added} 2>/dev/null; true";
        assert_eq!(client.sh(look), "old\n");
        user.outside("put .m2/repository/replaced new; put .m2/repository/added added");
        assert_eq!(client.sh(look), "new\nadded\n");

        assert_eq!(client.sh(&format!("cat ~/{deep}")), "old\n");
        user.outside(&format!("put {deep} new"));
        eventually("the deep file is new", || client.sh(&format!("cat ~/{deep}")) == "new\n");
        // After a pause, at the first try, whether a command or a file tool has looked before.
        let pause = || std::thread::sleep(std::time::Duration::from_millis(150));
        for (text, by_tool) in [("1", false), ("2", true), ("3", false)] {
            pause();
            if by_tool {
                client
                    .call("read_text_file", serde_json::json!({ "path": user.home.join(&deep) }))
                    .ok();
            } else {
                client.sh(&format!("cat ~/{deep}"));
            }
            user.outside(&format!("put {deep} {text}"));
            pause();
            assert_eq!(client.sh(&format!("cat ~/{deep}")).trim(), text);
        }

        client.sh("echo ours >~/.m2/repository/ours");
        user.outside("rm -r .m2; put .m2/repository/remade remade");
        assert_has(client.exec("true")["notes"].to_string(), "repository\\\" was replaced");
        assert_eq!(in_a_new_session(&mut client, "ls ~/.m2/repository"), "ours\nremade\n");
    }
}

#[test]
fn a_command_of_run_follows_the_host_while_it_runs_or_is_told_what_it_has_missed() {
    for user in User::each() {
        user.outside("put read 0; put log 0; put write/file old; put bin/tool 'echo 0'");
        let shell = "read = ['~/read']\nwrite = ['~/log', '~/write']";
        let policy = user.fixture.policy(&format!("[shell]\nenv.H = {:?}\n{shell}", user.home));
        let script = "for round in 1 2; do
                          touch round$round
                          until [ \"$(cat $H/read 2>&-)$(tail -1 $H/log 2>&-)$(tool)\" = ${round}host$round ]
                          do sleep 0.02; done
                          echo inside >>$H/log
                      done; touch round3; read -r; echo lost >$H/write/file";
        let mut run = user.with_home(user.fixture.command());
        run.arg("run")
            .arg("--policy")
            .arg(policy)
            .args(["--", "timeout", "60", "bash", "-c", script]);
        let notes = user.fixture.base.join("notes");
        run.stdin(Stdio::piped()).stderr(std::fs::File::create(&notes).unwrap());
        let mut run = run.spawn().unwrap();
        let reach = |round| {
            eventually("the next round", || {
                user.fixture.root.join(format!("round{round}")).exists()
            });
        };
        for round in 1..3 {
            reach(round);
            user.outside(&format!(
                "put read {round}; put log \"$(cat log)\\nhost\"; put bin/tool 'echo {round}'"
            ));
        }
        reach(3);
        assert_eq!(user.outside("cat log"), "0\nhost\ninside\nhost\ninside\n");

        user.outside("put next/file new; mv write old; mv next write");
        let said = || std::fs::read_to_string(&notes).unwrap();
        eventually("the user is told", || said().contains("start `playground run` again"));
        assert!(!run.wait().unwrap().success());
        assert_has(said(), "/write\" ");
        assert_eq!(user.outside("cat write/file old/file"), "new\nold\n");
    }
}
