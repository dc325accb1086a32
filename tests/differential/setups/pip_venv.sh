#!/usr/bin/env bash
# The system's Python, and a virtual environment that is active when playground starts.
# Debian: python3-venv
# Downloads: wheels

pip_install() { pip install -q --no-index --find-links wheels "$@"; }

prepare() {
    mv ~/Downloads/wheels .
    /usr/bin/python3 -m venv .venv
    profile <<<'. ~/src/app/.venv/bin/activate'
    pip_install six setuptools==80.9.0
    write pyproject.toml '[project]' 'name = "app"' 'version = "1"' 'scripts.app = "app:main"'
    write src/app.py 'import six' 'def main(): print(six.__version__)'
}

work() {
    step still active
    command -v python
    echo "$VIRTUAL_ENV"
    step install
    # shellcheck source=/dev/null
    . .venv/bin/activate
    pip_install idna pyflakes
    pyflakes src
    step editable install
    pip_install --no-build-isolation -e .
    app
    step uninstall
    pip uninstall -qy idna
    pip list --format freeze
    step second environment
    /usr/bin/python3 -m venv --without-pip other
    other/bin/python -c 'import ssl, sqlite3, sys; print(sys.prefix)'
}

afterwards() {
    step run outside
    app
    other/bin/python -V
    pip_install idna
    pip check
}
