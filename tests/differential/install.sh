#!/usr/bin/env bash
# install.sh [NAME...]: fetches what the set-ups need, or those with such names. For root on Debian 12,
# with rustup, npm and micromamba. System programs come from apt. What a user keeps in their home goes
# to target/tools/differential/NAME, from where each run copies it.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
downloads=$(cd "$here/../.." && pwd)/target/tools/differential

debian() {
    if [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>&1 | sort -u) != installed ]]; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
    fi
}

conda_forge() { micromamba create -q -y -c conda-forge -p "$@"; }
npm_global() { npm install --silent --global --prefix "$PWD/.local" "$@"; }

# Runs a package manager in a throwaway project, to warm its store under the current folder.
warm() {
    local home=$PWD project
    project=$(mktemp -dp "$scratch")
    echo '{ "private": true }' >"$project/package.json"
    (cd "$project" && HOME=$home PATH=$home/.local/bin:$PATH "$@" >/dev/null)
}
node_packages=(is-odd@3.0.1 ms@2.1.3 semver@7.7.2)

# Each of these fills the current folder as a part of a home.

fetch_rust() {
    local toolchain
    toolchain=.rustup/toolchains/stable-$(rustc --print host-tuple)
    mkdir -p "$toolchain" .rustup/update-hashes
    cp -a "$(rustc --print sysroot)"/{bin,lib,libexec} "$toolchain"
    install -D "$(command -v rustup)" .cargo/bin/rustup
    cargo new -q --vcs none "$scratch/warm"
    printf '%s\n' 'itoa = "=1.0.15"' 'either = "=1.15.0"' >>"$scratch/warm/Cargo.toml"
    CARGO_HOME=$PWD/.cargo cargo fetch -q --manifest-path "$scratch/warm/Cargo.toml"
    # Cargo unpacks a crate again at its first use.
    rm -r .cargo/registry/src
}

fetch_node() {
    conda_forge "$PWD/.nvm/versions/node/v22" nodejs=22
    rm -r .nvm/versions/node/v22/include
}

fetch_npm() { warm npm install --silent "${node_packages[@]}"; }

fetch_pnpm() {
    npm install --silent --global --prefix "$PWD/.nvm/versions/node/v22" pnpm@10
    warm "$PWD/.nvm/versions/node/v22/bin/pnpm" add --store-dir "$PWD/.local/share/pnpm/store" "${node_packages[@]}"
}

fetch_yarn() {
    npm_global @yarnpkg/cli-dist@4
    YARN_NPM_REGISTRY_SERVER=$(npm config get registry) warm yarn add "${node_packages[@]}"
}

fetch_yarn_classic() {
    npm_global yarn@1
    warm yarn add --silent --cache-folder "$PWD/.cache/yarn" \
        --registry "$(npm config get registry)" "${node_packages[@]}"
}

fetch_playwright() { npm_global playwright-core@1; }

fetch_wheels() {
    python3 -m pip download -q --disable-pip-version-check --only-binary :all: -d Downloads/wheels \
        six==1.17.0 idna==3.10 pyflakes==3.4.0 pycodestyle==2.14.0 setuptools==80.9.0
}

fetch_uv() {
    local version
    conda_forge "$scratch/uv" uv
    install -Dt .local/bin "$scratch"/uv/bin/{uv,uvx}
    # Conda's build of Python, under the name that `uv python install` gives its own.
    conda_forge "$scratch/python" python=3.12
    version=$("$scratch/python/bin/python" -V)
    mkdir -p .local/share/uv/python
    rm -r "$scratch/python/conda-meta"
    mv "$scratch/python" ".local/share/uv/python/cpython-${version#* }-linux-$(uname -m)-gnu"
    warm uv pip install -q --native-tls --target . six==1.17.0 idna==3.10 pyflakes==3.4.0
}

fetch_conda() {
    install -D "$(command -v micromamba)" .local/bin/micromamba
    mkdir -p Downloads
    for package in python=3.12 jq; do
        CONDA_PKGS_DIRS=$PWD/micromamba/pkgs conda_forge "$scratch/${package%=*}-env" "$package"
        micromamba env export --explicit -p "$scratch/${package%=*}-env" >"Downloads/${package%=*}.txt"
    done
    # The channel's index is large, and a list of exact packages needs none.
    rm -rf micromamba/pkgs/cache
}

fetch_go() {
    conda_forge "$scratch/go" go-nocgo
    mkdir sdk
    cp -aL "$scratch/go/go" sdk
    install -Dt sdk/go/bin "$scratch"/go/bin/{go,gofmt}
    rm -rf sdk/go/test
}

# Runs fetch_NAME, unless it has run as it now reads.
fetch() {
    local recipe
    recipe=$(declare -f "fetch_$1" | cksum)
    if [[ -f $downloads/$1.installed && $(<"$downloads/$1.installed") == "$recipe" ]]; then
        return
    fi
    rm -rf "${downloads:?}/$1" "$downloads/$1.installed"
    mkdir -p "$downloads/$1"
    (cd "$downloads/$1" && "fetch_$1")
    echo "$recipe" >"$downloads/$1.installed"
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# A set-up names its needs in the lines "# Debian: PACKAGE..." and "# Downloads: NAME...".
scripts=()
for name in "${@:-}"; do
    scripts+=("$here"/setups/*"$name"*.sh)
done
read -ra packages < <(sed -n 's/^# Debian://p' "${scripts[@]}" | xargs)
read -ra names < <(sed -n 's/^# Downloads://p' "${scripts[@]}" | xargs)

debian git git-lfs iproute2 jq openssh-client python3 tzdata "${packages[@]}"
for name in "${names[@]}"; do
    fetch "$name"
done
