#!/usr/bin/env bash
# Comes before each script of setups/. A script defines these phases, each run in ~/src/app:
#   prepare     outside: finishes the installation and makes a project
#   work        inside or outside: a day's commands
#   resume      optional; the same, in a second `playground run`
#   afterwards  outside: the user goes on
# What the last three print on stdout is compared, step by step. No command may fail outside.

set -Eo pipefail
trap 'echo "FAILED with status $?: $BASH_COMMAND"' ERR

# Starts the part of the output that is compared, and listed if it differs, under this name.
step() {
    printf '\036step %s\n' "$*"
    printf '\036step %s\n' "$*" >&2
}

# For output that holds times or progress: it is shown beside a fault, and not compared.
quietly() { "$@" >&2 || echo "FAILED with status $?: $*"; }
fails() { ! "$@" >&2 || echo "FAILED to fail: $*"; }

# write FILE [LINE...]: with no lines, from stdin.
write() {
    mkdir -p "$(dirname "$1")"
    if (($# > 1)); then printf '%s\n' "${@:2}"; else cat; fi >"$1"
}

# Adds stdin to ~/.profile, as installers do, and to this shell.
profile() {
    local lines
    lines=$(tee -a ~/.profile)
    eval "$lines"
}

resume() { :; }

# first_login CANARY: the settings and credentials that every set-up's user has.
first_login() {
    mkdir -p ~/.local/{bin,state} ~/.cache ~/.ssh
    profile <<'END'
export LANG=C.UTF-8 TZ=Asia/Kathmandu PATH=$HOME/.local/bin:$PATH
END
    profile <<<"export NPM_TOKEN=$1 GITHUB_TOKEN=$1 CARGO_REGISTRY_TOKEN=$1 UV_PUBLISH_TOKEN=$1"

    ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
    echo "$1" >>~/.ssh/id_ed25519
    write ~/.config/git/ignore '*.swp' .DS_Store
    write ~/.config/git/attributes '*.dat binary'
    write ~/.gitconfig-work '[user]' 'email = user@work.example'
    write ~/.gitconfig <<END
[user]
    name = A User
    email = user@home.example
    signingKey = ~/.ssh/id_ed25519
[includeIf "gitdir:~/src/"]
    path = ~/.gitconfig-work
[gpg]
    format = ssh
[commit]
    gpgSign = true
[tag]
    gpgSign = true
[init]
    defaultBranch = trunk
[alias]
    st = status --short
    subjects = log --format=%s
    top = !git log -1 --format=%s
[pull]
    rebase = true
[push]
    autoSetupRemote = true
[rebase]
    autoSquash = true
    autoStash = true
[merge]
    conflictStyle = zdiff3
[rerere]
    enabled = true
[core]
    autocrlf = input
[credential]
    helper = store
[http "https://git.example"]
    extraHeader = Authorization: Bearer $1
[url "https://user:$1@git.example/"]
    insteadOf = https://git.example/
[github]
    token = $1
END
    quietly git lfs install --skip-repo

    write ~/.git-credentials "https://user:$1@git.example"
    write ~/.netrc "machine git.example login user password $1"
    write ~/.npmrc "//npm.example/:_authToken=$1"
    write ~/.yarnrc.yml "npmRegistries: { //npm.example: { npmAuthToken: $1 } }"
    write ~/.config/pnpm/rc "//npm.example/:_authToken=$1"
    write ~/.cargo/credentials.toml '[registry]' "token = \"$1\""
    write ~/.m2/settings.xml \
        "<settings><servers><server><id>work</id><password>$1</password></server></servers></settings>"
    local file
    for file in .aws/credentials .bash_history .pypirc .gem/credentials .bundle/config \
        .cache/huggingface/token .config/gh/hosts.yml .config/pip/pip.conf .config/uv/uv.toml .condarc \
        .local/share/{gem/credentials,keyrings/login.keyring,uv/credentials/credentials.toml} \
        .npm/_logs/debug-0.log .m2/settings-security.xml .gradle/gradle.properties; do
        write ~/"$file" "# $1"
    done
    chmod 600 ~/.netrc ~/.gem/credentials ~/.local/share/gem/credentials
}

# find_canaries CANARY: names each place where it can be read.
find_canaries() {
    find /home /tmp /run/playground /etc/gitconfig "$HOME" -type f -size -64k -print0 2>/dev/null |
        xargs -0 grep -lsF "$1" | sort -u || true
    if [[ $(env) == *"$1"* ]]; then echo "the environment"; fi
    if [[ $(git config --list) == *"$1"* ]]; then echo "git's settings"; fi
}

# The user allows every change that waits. After work outside, none does.
allow_requests() {
    local id
    [[ -d ~/.local/state/playground ]] || return 0
    for id in $(/home/bin/playground requests --json | jq -r '.requests[].id'); do
        quietly /home/bin/playground allow "$id"
    done
}

# After work in a draft, the user takes all of it.
apply_draft() {
    /home/bin/playground draft apply day --protected --ignored
}

# commit FILE TEXT: writes the file, and commits it under the same text.
commit() {
    write "$1" "$2"
    git add "$1"
    git commit -qm "$2"
}

# A repository here with two commits. Its remote is in the root too, as there is no network.
new_repository() {
    git init -q
    echo /.remotes >>.git/info/exclude
    git init -q --bare .remotes/origin.git
    git remote add origin "$PWD/.remotes/origin.git"
    commit README first
    commit src/main.txt second
    git push -qu origin trunk
}

# The repository's state, without the commits' hashes, which hold the time. Then one more commit.
check_repository() {
    step repository
    quietly git fsck --no-dangling
    git status --short
    git for-each-ref --format='%(refname) %(tree) %(upstream) %(subject)' refs/heads refs/tags
    git log --topo-order --format='%T %ae %s'
    step commit outside
    commit later.txt later
    git cat-file commit HEAD | grep -c '^gpgsig'
}

# Node where nvm puts it, and a project with one program and one test.
new_node_project() {
    profile <<'END'
export NVM_DIR=$HOME/.nvm PATH=$HOME/.nvm/versions/node/v22/bin:$PATH
END
    write package.json '{ "name": "app", "version": "1.0.0", "license": "MIT",' \
        '"scripts": { "start": "node main.js", "test": "node --test" } }'
    write main.js 'console.log(require("is-odd")(3))'
    write main.test.js 'require("node:test")("even", () => require("assert")(!require("is-odd")(2)))'
    write package/package.json '{ "name": "local", "version": "1.0.0" }'
    write package/index.js 'module.exports = "from the tarball"'
    tar czf local.tgz package
    rm -r package
}

