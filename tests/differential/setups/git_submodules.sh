#!/usr/bin/env bash
# One submodule is checked out, one is not yet, and a third is added.

# Git clones a submodule from a path only when told to.
submodule() { git -c protocol.file.allow=always submodule --quiet "$@"; }

prepare() {
    new_repository
    for name in ready later new; do
        git init -q ".remotes/$name"
        (cd ".remotes/$name" && commit lib.txt "$name")
    done
    submodule add "file://$PWD/.remotes/ready" ready
    submodule add "file://$PWD/.remotes/later" later
    git commit -qm 'add submodules'
    submodule deinit later
    rm -rf .git/modules/later
}

work() {
    step commit in a submodule
    (cd ready && commit lib.txt changed)
    git status --short
    git commit -qam 'update ready'
    step init
    submodule update --init
    cat later/lib.txt
    step add
    submodule add "file://$PWD/.remotes/new" new
    git commit -qm 'add new'
    step sync
    submodule sync
}

resume() {
    step next run
    submodule foreach 'git log -1 --format=%s'
    git status --short
}

# A submodule that was checked out in a draft has to be checked out again.
apply_draft() {
    /home/bin/playground draft apply day --protected --ignored
    submodule update --init
}

afterwards() {
    step submodules outside
    git submodule status | sed -E 's/[0-9a-f]{40}//; s/ \(.*//'
    step once allowed
    allow_requests
    submodule update
    submodule foreach 'git status --short; git log -1 --format=%s'
    # The trees hold the submodules' commits, and so the time.
    check_repository | sed -E 's/[0-9a-f]{40} //'
}
