#!/usr/bin/env bash
# Rebases and cherry-picks: with conflicts, across runs, and handed over to the user.

prepare() {
    new_repository
    git switch -qc conflicting
    commit README theirs
    commit b.txt 'after theirs'
    git switch -qc unfinished trunk
    commit README 'for the user'
    commit c.txt 'after the user'
    git switch -q trunk
    commit README ours
    git push -q
    git reset -q --hard HEAD~
}

work() {
    export GIT_EDITOR=true
    step pull
    commit a.txt local
    git pull -q
    git log --format=%s
    step autosquash and autostash
    commit d.txt draft
    write d.txt final
    git commit -qa --fixup HEAD
    echo dirty >>a.txt
    quietly git rebase -i HEAD~2
    git log --format=%s -2
    git restore a.txt
    step exec
    git rebase -q --exec 'sleep 0.3; git log -1 --format=%s' HEAD~2
    step cherry-pick and revert
    quietly git cherry-pick conflicting
    quietly git revert HEAD
    step conflict
    git switch -q conflicting
    fails git rebase --exec 'echo tested' trunk
    cut -c-7 README
}

resume() {
    export GIT_EDITOR=true
    step continue in the next run
    write README both
    git add README
    git rebase --continue | grep -c tested
    git log --format=%s -3
    step leave a conflict
    git switch -q unfinished
    fails git rebase trunk
}

afterwards() {
    step continue outside
    write README resolved
    git add README
    GIT_EDITOR=true quietly git rebase --continue
    check_repository
}
