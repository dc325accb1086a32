#!/usr/bin/env bash
# Branches, remotes, stashes and tags, with the user's own settings.

prepare() {
    new_repository
    git push -q origin trunk:refs/heads/shared
    write .git/hooks/commit-msg '#!/bin/sh' 'echo checked by the hook'
    chmod +x .git/hooks/commit-msg
}

work() {
    step aliases
    git subjects
    git st
    step shell alias
    git top
    step identity
    git config user.email
    step global ignore and attributes
    touch notes.swp
    git status --short
    git check-attr binary a.dat
    rm notes.swp
    step line endings
    git hash-object --stdin --path a.txt <<<$'a\r'
    step commit
    git switch -qc topic
    commit a.txt 'add a' 2>&1
    step rename a folder
    git mv src lib 2>&1 || { mv src lib && git add -A src lib; }
    step amend
    git commit -qam 'move src'
    git commit -q --amend -m 'rename src'
    step signature
    git cat-file commit HEAD | awk '/^gpgsig/ { n++ } END { print n ? "signed" : "no signature" }'
    step push
    git push -q
    git rev-parse --abbrev-ref '@{upstream}'
    step track
    git switch -qc mine --track origin/shared
    git branch -m mine ours
    git rev-parse --abbrev-ref '@{upstream}'
    step stash
    echo more >>README
    git stash -q
    git switch -q trunk
    git stash pop -q
    git diff --stat
    git restore README
    step merge and tag
    git merge -q --no-ff -m 'merge topic' topic
    git tag -am release v1
    git describe
    step bisect and blame
    quietly git bisect start HEAD origin/trunk
    quietly git bisect run test ! -e a.txt
    git log -1 --format=%s refs/bisect/bad
    quietly git bisect reset
    git blame --porcelain a.txt | grep '^summary'
    step configure
    git remote add upstream "$PWD/.remotes/origin.git"
    git config diff.renames copies
    git config --global alias.last 'log -1 --format=%s'
    step new repositories
    git init -q fresh
    git -C fresh branch --show-current
    git clone -q . copy
}

resume() {
    step settings last
    git fetch -q upstream
    git config diff.renames
    git last
    step remove repositories
    rm -rf fresh copy
}

afterwards() {
    check_repository
    step remotes outside
    git remote | xargs | sed 's/.*/remotes: &./'
    git push -q origin trunk
    step once allowed
    allow_requests
    git fetch -q upstream
    git config diff.renames
}
