#!/usr/bin/env bash
# Large files, with git-lfs set up in the user's own configuration.

prepare() {
    new_repository
    quietly git lfs track '*.bin'
    git add .gitattributes
    commit old.bin 'old model'
    git push -q
}

work() {
    step status
    touch old.bin
    git status --short
    step add
    commit new.bin 'new model'
    git cat-file blob HEAD:new.bin
    git lfs ls-files
    step checkout
    rm old.bin
    git restore old.bin
    cat old.bin
    step track
    git lfs track '*.psd'
    git add .gitattributes
    commit art.psd drawing
    step push
    quietly git push
    find .remotes/origin.git/lfs/objects -type f | wc -l
    step clone
    git clone -q "file://$PWD/.remotes/origin.git" copy
    cat copy/new.bin
    step prune
    quietly git lfs prune
}

resume() {
    step remove the clone
    rm -rf copy
}

afterwards() {
    step objects
    git lfs fsck
    git lfs ls-files
    check_repository
}
