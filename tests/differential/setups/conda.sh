#!/usr/bin/env bash
# micromamba, with one environment active, another not, and a warm package cache.
# Downloads: conda wheels

create() { micromamba create -qy --offline "$@"; }

prepare() {
    mv ~/Downloads/* .
    profile <<'END'
export MAMBA_ROOT_PREFIX=$HOME/micromamba
eval "$(micromamba shell hook --shell bash)"
END
    create -n science -f python.txt
    create -n tools -f jq.txt
    profile <<<'micromamba activate science'
}

work() {
    step active environment
    python -c 'import ssl, sqlite3, sys; print(sys.prefix)'
    echo "$CONDA_PREFIX $CONDA_DEFAULT_ENV"
    step list
    micromamba list -n science | awk '$1 == "python" { print $2 }'
    step other environment
    micromamba run -n tools sh -c 'command -v jq'
    step environment in the project
    create -p ./env -f jq.txt
    env/bin/jq -n '2 + 2'
    step pip into the active environment
    pip install -q --no-index -f wheels idna
    python -c 'import idna; print(idna.__version__)'
    step venv
    python -m venv --without-pip .venv
}

afterwards() {
    step environments outside
    .venv/bin/python -V
    micromamba run -n tools sh -c 'command -v jq'
    step project environment outside
    env/bin/jq -n '2 + 2'
}
