//! Package stores, and the private layers over them.

use std::os::unix::fs::symlink;

use crate::support::{Client, assert_has, assert_lacks};
use crate::{User, assert_no_secret, in_a_new_session, sessions_home};

#[test]
fn an_environment_made_outside_finds_the_python_that_uv_manages() {
    for user in User::each() {
        user.outside(
            "python=~/.local/share/uv/python/cpython-3.13/bin/python
             put $python '#!/bin/sh\\necho Python 3.13'
             mkdir -p $ROOT/.venv/bin; ln -s $python $ROOT/.venv/bin/python
             put .local/share/uv/credentials/credentials.toml $SECRET
             put .local/share/uv/python/cpython-3.13/pip.conf $SECRET",
        );
        let mut client = user.serve("");
        assert_eq!(client.sh(".venv/bin/python"), "Python 3.13\n");
        client.sh("test $UV_PYTHON_INSTALL_DIR = $H/.local/share/uv/python");
        let settings = "$UV_PYTHON_INSTALL_DIR/cpython-3.13/pip.conf";
        assert_has(client.sh_fails(&format!("cat {settings}")), "Permission denied");
        assert_no_secret(&mut client);
    }
}

#[test]
fn a_store_is_at_its_host_path_and_changes_go_to_a_layer_that_lasts() {
    for user in User::each() {
        user.outside(
            "cd $(mkdir -p .local/share/pnpm/store/v10; echo .local/share/pnpm/store/v10)
             put changed old; put removed old; put files/kept old; put ~/.config/pnpm/rc $SECRET",
        );
        let look = "cd ~/.local/share/pnpm/store/v10; grep -r . | sort";
        let before = user.outside(look);
        let mut client = user.serve("");
        client.sh("test $npm_config_store_dir = $H/.local/share/pnpm/store");
        client.sh(
            "cd $npm_config_store_dir/v10; echo new >>changed; rm removed; echo new >files/added",
        );
        let changed = "changed:new\nchanged:old\nfiles/added:new\nfiles/kept:old\n";
        assert_eq!(in_a_new_session(&mut client, look), changed);
        assert_no_secret(&mut client);
        drop(client);
        assert_eq!(user.serve("").sh(look), changed);
        assert_eq!(user.outside(look), before);
    }
}

#[test]
fn tools_installed_for_the_user_run_whichever_side_installed_them() {
    for user in User::each() {
        // As a script of pip's does, each finds its code through HOME. ~/.local/bin isn't on PATH.
        let script = |name| format!("#!/bin/sh\\ncat ~/.local/lib/python3/site-packages/{name}");
        user.outside(&format!(
            "put .local/lib/python3/site-packages/theirs theirs; chmod 700 .local/lib/python3
             put .local/bin/theirs '{}'; put .local/share/keyrings/login $SECRET",
            script("theirs")
        ));
        let mut client = user.serve("");
        client.sh(&format!(
            "echo ours >~/.local/lib/python3/site-packages/ours; mkdir -p ~/.local/bin
             printf '{}' >~/.local/bin/ours; chmod +x ~/.local/bin/ours",
            script("ours")
        ));
        assert_eq!(client.sh("theirs; ours"), "theirs\nours\n");
        assert_no_secret(&mut client);
        drop(client);
        assert_eq!(user.serve("").sh("theirs; ours"), "theirs\nours\n");
        assert_eq!(user.outside("ls .local/bin .local/lib/*/* | grep -c ours || true"), "0\n");
    }
}

#[test]
fn nothing_left_in_home_takes_the_mask_off_a_credential() {
    for user in User::each() {
        // In a layer, this would hide the credential while the masks are mounted.
        user.serve("").sh("mkdir -p ~/.nvm/versions/node; touch ~/.nvm/versions/node/v1");
        user.outside(
            "cd $(mkdir -p .nvm/versions/node; echo $_); put v1/etc/npmrc $SECRET; put v1/a a",
        );
        let mut client = user.serve("");
        client.sh("true");
        std::fs::remove_file(sessions_home(&user).join(".nvm/versions/node/v1")).unwrap();
        assert_eq!(client.sh("cat $H/.nvm/versions/node/v1/a"), "a\n");
        assert_has(client.sh_fails("cat $H/.nvm/versions/node/v1/etc/npmrc"), "Permission denied");
        assert_no_secret(&mut client);
    }
}

#[test]
fn two_servers_share_a_layer() {
    for user in User::each() {
        user.outside("put .m2/repository/a/theirs theirs");
        let mut clients = [user.serve(""), user.serve("")];
        for round in 0..4 {
            let file = format!("~/.m2/repository/a/{round}");
            assert_has(clients[round % 2].sh_fails(&format!("cat {file}")), "No such file");
            clients[1 - round % 2].sh(&format!("echo {round} >{file}"));
            assert_eq!(clients[round % 2].sh(&format!("cat {file}")), format!("{round}\n"));
        }
    }
}

#[test]
fn a_home_from_before_the_layers_keeps_its_files_and_cargo_its_paths() {
    for user in User::each() {
        user.serve("").sh("mkdir -p ~/.cargo ~/.local/lib; echo ours >~/.local/lib/ours");
        user.outside(
            "put bin/cargo '#!/bin/sh'; put .cargo/registry/crate crate; put .local/lib/theirs theirs
             put .cargo/credentials.toml $SECRET
             put .cargo/config.toml \"[alias]\\nq = 'check'\\n[registries.b]\\nindex = 'https://example.com/open/'\\n[registries.a]\\nindex = 'https://example.com/$SECRET$SECRET/'\\ntoken = '$SECRET'\\n[env]\\nA = '$SECRET'\"",
        );
        let link = sessions_home(&user).join(".cargo/registry");
        symlink(user.home.join(".cargo/registry"), link).unwrap();
        let mut client = user.serve("");
        assert_eq!(
            client.sh("cat ~/.local/lib/* ~/.cargo/registry/crate"),
            "ours\ntheirs\ncrate\n"
        );
        client.sh("test $CARGO_HOME = $H/.cargo && cd $CARGO_HOME && touch .package-cache registry/new git/new");
        assert_has(client.sh("cat /.cargo/config.toml"), "q = \"check\"");
        assert_has(client.sh("cat /.cargo/config.toml"), "example.com/open");
        assert_no_secret(&mut client);
        assert_eq!(user.outside("ls .cargo/registry"), "crate\n");
    }
}

#[test]
fn without_a_layer_a_recorded_store_is_read_only_and_a_cache_is_left_out() {
    for user in User::each() {
        // No layer can be mounted on a link, and the agent's must not be followed.
        user.serve("")
            .sh(&format!("ln -s {0} ~/.local; ln -s {0} ~/.npm", user.fixture.out.display()));
        user.outside(
            "put .local/share/pnpm/store/package package; put .npm/_cacache/package package",
        );
        let mut client = user.serve("");
        assert_eq!(client.sh("cat $npm_config_store_dir/package"), "package\n");
        assert_has(client.sh_fails("touch $npm_config_store_dir/new"), "Read-only file system");
        assert_has(client.sh_fails("cat $H/.npm/_cacache/package"), "No such file");
        user.fixture.assert_canary_intact();
    }
}

#[test]
fn a_store_is_found_by_the_users_variables_and_never_through_a_root() {
    for user in User::each() {
        user.outside("put elsewhere/package package; ln -s ~/elsewhere $ROOT/link");
        let with = |folder| Client::start(user.server("").env("UV_CACHE_DIR", folder));
        let mut steered = with(user.fixture.root.join("link"));
        assert_has(steered.sh_fails("cat ~/.cache/uv/package"), "No such file");
        assert_has(steered.sh_fails("cat $H/elsewhere/package"), "No such file");
        assert_has(with(user.home.clone()).sh_fails("cat $H/elsewhere/package"), "No such file");
        assert_eq!(with(user.home.join("elsewhere")).sh("cat ~/.cache/uv/package"), "package\n");
    }
}

#[test]
fn the_policy_decides_over_a_store() {
    for user in User::each() {
        user.outside("put .m2/repository/package package; put .local/bin/tool '#!/bin/sh'");
        let mut without = user.serve("toolchains = false");
        assert_lacks(without.sh("find ~ $H 2>/dev/null; command -v tool; true"), ".m2");
        assert_eq!(without.exec("tool")["exit_code"], 127);
        let change = "echo new >$H/.m2/repository/package";
        assert_has(user.serve("read = ['~/.m2/repository']").sh_fails(change), "Read-only");
        user.serve("write = ['~/.m2']").sh(change);
        assert_eq!(user.outside("cat .m2/repository/package"), "new\n");
    }
}
