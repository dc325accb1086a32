#!/usr/bin/env bash
# A sparse checkout that is begun inside, and one that the user had.

prepare() {
    new_repository
    commit docs/guide.txt guide
    commit web/page.txt page
    echo /narrow >>.git/info/exclude
    git clone -q --sparse . narrow
}

work() {
    step set
    git sparse-checkout set src
    ls
    step commit
    commit src/more.txt more
    git status --short
    step widen the existing one
    git -C narrow sparse-checkout add docs
    ls narrow
}

resume() {
    step add in the next run
    git sparse-checkout add docs
    git sparse-checkout list
    ls
}

afterwards() {
    step still sparse
    git sparse-checkout list
    step nothing is taken for deleted
    git add -A
    check_repository
    step once allowed
    allow_requests
    git sparse-checkout list
    git -C narrow sparse-checkout list
    git sparse-checkout disable
    ls
}
