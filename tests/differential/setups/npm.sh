#!/usr/bin/env bash
# npm, with a warm ~/.npm and a tool that is installed globally.
# Downloads: node npm

prepare() {
    new_node_project
    npm install --silent --offline is-odd@3.0.1
    npm install --silent --offline --global semver@7.7.2
}

work() {
    step run and test
    npm start --silent
    quietly npm test
    step global tool
    semver -i minor 1.2.3
    step add a tarball
    quietly npm install --offline ./local.tgz
    node -p 'require("local")'
    step add from the cache
    quietly npm install --offline ms@2.1.3
    node -p 'require("ms")(60000)'
    step install globally
    quietly npm install --offline --global ./local.tgz
    step clean install
    quietly npm ci --offline
    npm ls --parseable
    step version and pack
    npm version patch
    npm pack --silent
}

afterwards() {
    step run outside
    npm start --silent
    step install outside
    quietly npm ci --offline
    npm ls --parseable
}
