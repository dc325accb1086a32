//! The settings that a session may leave where the user's git reads them.
//!
//! Both lists name what is allowed, so a key that git gains later is not inert.

use super::config::{Config, Key, Value};

/// In a file of the user's: whether `key` may be given `values`, or removed if there are none.
/// These only record the state of branches and of the working tree. None names a program, a path
/// or a host. `sessions` is the file as sessions have it.
pub(super) fn may_copy_back(key: &Key, values: &[Value], host: &Config, sessions: &Config) -> bool {
    let is_hosts_remote = |name: &[u8]| is_remote_of(host, name);
    let allowed: &dyn Fn(&[u8]) -> bool = match parts(key) {
        ("branch", true, "remote" | "pushremote") => &is_hosts_remote,
        // Half of a branch's tracking would be wrong, so it goes or waits with its remote.
        ("branch", true, "merge") => &|value| {
            let remotes = sessions.get(&key.sibling("remote"));
            value.starts_with(b"refs/") && all(remotes, is_hosts_remote)
        },
        ("branch", true, "rebase") => &|value| is_switch(value) || value == b"merges",
        ("branch", true, "description" | "vscode-merge-base" | "gh-merge-base") => &|_| true,
        ("core", false, "sparsecheckout" | "sparsecheckoutcone")
        | ("index", false, "sparse")
        | ("submodule", true, "active")
        | ("lfs", false, "repositoryformatversion") => &is_switch,
        _ => return false,
    };
    // The file is rewritten in place, so a git that is reading it may see a piece of the old text
    // and a piece of the new. Without these characters, no piece of a line is a setting.
    let is_word = |text: &[u8]| is_text(text) && !text.iter().any(|it| b"=[]".contains(it));
    key.subsection.as_deref().is_none_or(is_word) && all(values, |it| is_word(it) && allowed(it))
}

/// In a file that a session made: whether `key` may stay. That is what `git init`, `git clone` and
/// `git remote add` write, and preferences that run nothing. `core.worktree` takes a look at the
/// disk, which is the caller's.
pub(super) fn may_stay(key: &Key, config: &Config) -> bool {
    let values = config.get(key);
    let allowed: fn(&[u8]) -> bool = match parts(key) {
        ("remote", true, "url" | "pushurl") | ("submodule", true, "url") => is_plain_url,
        ("remote", true, "tagopt") => |value| value == b"--no-tags" || value == b"--tags",
        // A number here is a file mode, which could let anyone write hooks.
        ("core", false, "sharedrepository") => is_switch,
        ("core", false, "repositoryformatversion" | "bare" | "filemode" | "symlinks")
        | ("core", false, "logallrefupdates" | "ignorecase" | "precomposeunicode")
        | ("core", false, "autocrlf" | "safecrlf" | "eol" | "quotepath" | "untrackedcache")
        | ("extensions", false, "objectformat" | "refstorage")
        | ("extensions", false, "worktreeconfig" | "relativeworktrees")
        | ("remote", true, "fetch" | "mirror" | "prune")
        | ("submodule", false, "active")
        | ("receive", false, "denynonfastforwards")
        | ("user", false, "name" | "email")
        | ("init", false, "defaultbranch")
        | ("fetch", false, "prune")
        | ("pull", false, "rebase" | "ff")
        | ("push", false, "default" | "autosetupremote")
        | ("merge", false, "ff" | "conflictstyle")
        | ("rebase", false, "autostash" | "autosquash")
        | ("rerere", false, "enabled")
        | ("gc", false, "auto")
        | ("advice" | "color", false, _) => |_| true,
        _ => return may_copy_back(key, values, config, config),
    };
    key.subsection.as_deref().is_none_or(is_text) && all(values, |it| is_text(it) && allowed(it))
}

fn parts(key: &Key) -> (&str, bool, &str) {
    (&key.section, key.subsection.is_some(), &key.name)
}

fn all(values: &[Value], allowed: impl Fn(&[u8]) -> bool) -> bool {
    values.iter().all(|value| allowed(value.as_deref().unwrap_or(b"true")))
}

/// Git takes any other name for a URL. A dot is the repository itself.
fn is_remote_of(config: &Config, name: &[u8]) -> bool {
    name == b"." || !config.get(&Key::new("remote", Some(name), "url")).is_empty()
}

/// It can be written with no escape.
fn is_text(text: &[u8]) -> bool {
    !text.iter().any(|it| it.is_ascii_control() || b"\\\"".contains(it))
}

fn is_switch(value: &[u8]) -> bool {
    matches!(value, b"true" | b"false" | b"0" | b"1")
}

/// For `NAME::ADDRESS` and for a scheme that it doesn't know, git runs `git-remote-NAME`, and
/// `ext::` runs any command.
fn is_plain_url(url: &[u8]) -> bool {
    let scheme_ends = url.iter().position(|it| !it.is_ascii_alphanumeric() && !b"+-.".contains(it));
    let (scheme, rest) = url.split_at(scheme_ends.unwrap_or(url.len()));
    let is_built_in = matches!(scheme, b"https" | b"http" | b"ssh" | b"git" | b"file");
    !url.starts_with(b"-") && !rest.starts_with(b"::") && (is_built_in || !rest.starts_with(b"://"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "[remote \"origin\"]\nurl = https://example.com/r\n";

    /// Whether all of `text` may be copied back, and whether it may stay.
    fn verdicts(text: &str) -> (bool, bool) {
        let parse = |text: &str| Config::parse(text.as_bytes()).unwrap();
        let (host, new, both) = (parse(HOST), parse(text), parse(&format!("{HOST}{text}")));
        let copied: Vec<_> =
            new.settings().iter().map(|(key, it)| may_copy_back(key, it, &host, &both)).collect();
        let stay: Vec<_> = new.settings().keys().map(|key| may_stay(key, &both)).collect();
        assert!(copied.iter().all(|it| *it == copied[0]) && stay.iter().all(|it| *it == stay[0]));
        (copied[0], stay[0])
    }

    #[test]
    fn tracking_of_a_known_remote_is_inert_everywhere() {
        for text in [
            "[branch \"é/x#1\"]\nremote = origin\nmerge = refs/heads/é/x\nrebase",
            "[branch \"b\"]\nremote = .\nmerge = refs/heads/main",
            "[core]\nsparseCheckout = true",
        ] {
            assert_eq!(verdicts(text), (true, true), "{text}");
        }
    }

    #[test]
    fn what_a_clone_writes_stays_only_in_a_sessions_own_repository() {
        for text in [
            "[remote \"up\"]\nurl = git@example.com:a/b\nfetch = +refs/heads/*:refs/remotes/up/*",
            "[remote \"up\"]\nurl = /srv/a b/.\npushurl = ssh://[::1]/r",
            "[core]\nbare = false\n[extensions]\nworktreeConfig = true\n[user]\nname = A B",
            "[pull]\nrebase = true",
        ] {
            assert_eq!(verdicts(text), (false, true), "{text}");
        }
    }

    #[test]
    fn what_runs_a_program_or_reaches_out_unasked_is_inert_nowhere() {
        for text in [
            "[core]\nfsmonitor = x\nhooksPath = x\npager = x\nsshCommand = x\nworktree = /",
            "[core]\nsharedRepository = 0666\n[core \"x\"]\nbare = false",
            "[include]\npath = x\n[alias]\nst = !x\n[filter \"f\"]\nclean = x\n[unknown]\nkey",
            "[branch \"b\"]\nremote = https://example.com/other\nmerge = refs/heads/b",
            "[branch \"b\"]\nmergeOptions = -s x\nrebase = interactive\ndescription = pager=x",
            "[remote \"a\"]\nurl = ext::sh\npushurl = helper://x\nuploadpack = x\npromisor = true",
            "[remote \"a\"]\nurl = -oProxyCommand=x:y\nvcs = x\ntagopt = --upload-pack=x",
            "[remote \"a\"]\nurl = /fine\nurl = ext::sh\n[submodule \"s\"]\nupdate = !x",
            "[user]\nname = \"a\\nb\"\n[commit]\ngpgsign = false",
        ] {
            assert_eq!(verdicts(text), (false, false), "{text}");
        }
    }
}
