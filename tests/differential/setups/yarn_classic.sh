#!/usr/bin/env bash
# Yarn 1, with a warm ~/.cache/yarn.
# Downloads: node yarn_classic

prepare() {
    new_node_project
    write .yarnrc "registry \"$(npm config get registry)\"" 'disable-self-update-check true'
    quietly yarn add --offline is-odd@3.0.1
}

work() {
    step run and test
    yarn --silent start
    quietly yarn test
    step add a tarball
    quietly yarn add --offline ./local.tgz
    node -p 'require("local")'
    step add from the cache
    quietly yarn add --offline semver@7.7.2
    yarn --silent semver -i minor 1.2.3
    step install afresh
    rm -rf node_modules
    quietly yarn install --offline --frozen-lockfile
    ls node_modules
}

afterwards() {
    step run outside
    yarn --silent start
    quietly yarn check --integrity
    step add outside
    quietly yarn add --offline ms@2.1.3
    ls node_modules
}
