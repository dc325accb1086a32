#!/usr/bin/env bash
# The user has a worktree beside the root and one in it, and more are made and removed.

prepare() {
    new_repository
    echo /.trees >>.git/info/exclude
    git worktree add -q .trees/old -b old
    git worktree add -q ../side -b side
    (cd ../side && commit side.txt 'on the side')
}

work() {
    step list
    git worktree list --porcelain | grep -v ^HEAD
    step prune
    git worktree prune
    ls .git/worktrees/side
    step add
    git worktree add -q .trees/kept -b kept
    git worktree add -q .trees/brief -b brief
    (cd .trees/kept && commit kept.txt kept)
    step use the existing one
    (cd .trees/old && commit old.txt old)
    step merge
    git merge -q -m merged side kept >&2
    fails git branch -D side
}

resume() {
    step move and remove
    git worktree move .trees/brief .trees/moved
    git worktree remove .trees/moved
    git branch -qd brief
    ls .git/worktrees
}

afterwards() {
    step worktrees outside
    git worktree list --porcelain | grep -v ^HEAD
    git -C ../side status --short --branch
    git -C ../side reflog --format=%gs
    git -C .trees/kept status --short --branch
    git worktree remove .trees/kept
    check_repository
}
