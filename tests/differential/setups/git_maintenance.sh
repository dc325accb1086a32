#!/usr/bin/env bash
# Garbage collection must keep what only an unseen worktree holds.

prepare() {
    new_repository
    git worktree add -q --detach ../side
    cd ../side || return
    commit detached.txt 'on no branch'
    write staged.txt 'only in the index'
    git add staged.txt
    # Git prunes an absent worktree by itself once its index is three months old.
    touch -d '1 year ago' ../app/.git/worktrees/side/{index,gitdir}
}

work() {
    step gc
    commit a.txt third
    git gc -q
    step expire
    git reflog expire --expire=now --all
    git gc -q --aggressive --prune=now
    git count-objects
    step repack
    git repack -adq --write-midx
    git pack-refs --all
    git commit-graph write --reachable
    git prune
    step maintenance
    git maintenance run --quiet --task=gc --task=loose-objects --task=commit-graph
    quietly git fsck
    step bundle and archive
    git bundle create -q all.bundle trunk
    git bundle verify -q all.bundle
    git archive HEAD | tar t
    step clean
    git clean -fd
}

afterwards() {
    step the other worktree
    git -C ../side status --short
    git -C ../side show :staged.txt
    git -C ../side log --format=%s
    check_repository
}
