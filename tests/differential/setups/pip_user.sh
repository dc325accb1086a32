#!/usr/bin/env bash
# Tools and libraries from `pip install --user`.
# Debian: python3-pip
# Downloads: wheels

pip_install() {
    /usr/bin/python3 -m pip install -q --user --break-system-packages --no-index -f wheels "$@"
}

prepare() {
    mv ~/Downloads/wheels .
    pip_install --ignore-installed pyflakes idna
    write main.py 'import os'
}

work() {
    step tool of the user
    pyflakes --version
    step library of the user
    /usr/bin/python3 -c 'import idna; print(idna.__version__)'
    step install
    pip_install pycodestyle
    pycodestyle --version
}

resume() {
    step next run
    pycodestyle main.py
    pyflakes --version
}

afterwards() {
    step tool outside
    pyflakes --version
    step installed tool outside
    pycodestyle --version
}
