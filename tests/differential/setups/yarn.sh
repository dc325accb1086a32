#!/usr/bin/env bash
# Yarn 4 with Plug'n'Play: the project loads its packages from archives in ~/.yarn.
# Downloads: node yarn

prepare() {
    new_node_project
    write .yarnrc.yml 'enableTelemetry: false' 'npmMinimalAgeGate: 0' 'httpRetry: 0' \
        "npmRegistryServer: $(npm config get registry)"
    # Yarn resolves only exact versions from its cache.
    npm pkg set resolutions.is-number=6.0.0
    quietly yarn add is-odd@3.0.1
}

work() {
    step run and test
    yarn start
    quietly yarn test
    step install again
    quietly yarn install --immutable
    step add from the cache
    quietly yarn add semver@7.7.2
    yarn semver -i minor 1.2.3
    step add a tarball
    quietly yarn add local@file:local.tgz
    yarn node -p 'require("local")'
}

afterwards() {
    step run outside before installing
    yarn start
    yarn node -p 'require("local")'
    step install outside
    quietly yarn install --immutable
    yarn start
    yarn semver 1.2.3
    yarn node -p 'require("local")'
}
