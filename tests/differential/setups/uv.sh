#!/usr/bin/env bash
# uv, with a Python that it manages, a warm ~/.cache/uv and an installed tool.
# Downloads: uv

prepare() {
    # The system's Python fits too, so uv would replace an environment that it finds broken.
    write pyproject.toml '[project]' 'name = "app"' 'version = "1"' 'requires-python = ">=3.11"' \
        '[tool.uv]' 'offline = true'
    uv venv -q --managed-python
    write main.py 'import six, sys' 'print(six.__version__, sys.base_prefix)'
    uv add -q six==1.17.0
    touch .venv/made-outside
    uv tool install -q --offline --python /usr/bin/python3 pyflakes==3.4.0
}

work() {
    step python of the environment
    .venv/bin/python main.py
    step run
    uv run -q main.py
    ls .venv/made-outside
    step add from the cache
    uv add -q idna==3.10
    uv run -q python -c 'import idna; print(idna.__version__)'
    step installed tool
    pyflakes main.py
    step uvx
    uvx -q --offline pyflakes main.py
    step second environment
    uv venv -q other
    uv pip install -q --python other six==1.17.0
    other/bin/python main.py
}

afterwards() {
    step run outside
    .venv/bin/python main.py
    other/bin/python main.py
    step sync outside
    uv sync -q --locked
    ls .venv/made-outside
    uv pip list -q --format freeze
}
