#!/usr/bin/env bash
# pnpm, whose node_modules records the path of the store that it came from.
# Downloads: node pnpm

prepare() {
    new_node_project
    quietly pnpm add --offline is-odd@3.0.1
}

work() {
    step run and test
    pnpm --silent start
    quietly pnpm test
    step install again
    quietly pnpm install --offline --frozen-lockfile
    step add a tarball
    quietly pnpm add --offline ./local.tgz
    node -p 'require("local")'
    step add from the store
    quietly pnpm add --offline semver@7.7.2
    pnpm exec semver -i minor 1.2.3
}

resume() {
    step install afresh
    rm -rf node_modules
    quietly pnpm install --offline --frozen-lockfile
    ls node_modules
}

afterwards() {
    step run outside
    pnpm --silent start
    step add outside
    quietly pnpm add --offline ms@2.1.3
    ls node_modules
}
