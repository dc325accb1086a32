#!/usr/bin/env bash
# The root is a linked worktree of a repository beside it.
# Also granted: src/main/.git

prepare() {
    mkdir ../main
    cd ../main || return
    new_repository
    git worktree add -q ../app -b topic
    git worktree add -q ../other -b other
    commit b.txt 'on trunk'
}

work() {
    step commit and rebase
    commit a.txt 'on topic'
    git rebase -q trunk
    git log --format=%s
    step stash
    echo more >>README
    git stash -q
    git stash pop -q
    git commit -qam more
    step track
    git branch -q --set-upstream-to origin/trunk
    git status --short --branch
    step branch in use
    fails git switch other
    step list
    git worktree list --porcelain | grep -v ^HEAD
    step prune
    git worktree prune
    git gc -q
}

afterwards() {
    step other worktrees
    git -C ../other status --short --branch
    git -C ../main merge -q topic
    check_repository
}
