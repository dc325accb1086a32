#!/usr/bin/env bash
# Lints and type-checks the project's scripts. Run install.sh first; shellcheck comes from the system.
set -euo pipefail

cd "$(dirname "$0")/../.."
PATH=$PWD/target/tools/bin:$PATH

mapfile -t python < <(git ls-files '*.py')
ruff check --no-cache --line-length 100 "${python[@]}"
ruff format --no-cache --line-length 100 --diff --quiet "${python[@]}"
# One at a time, since scripts in different folders share names.
for script in "${python[@]}"; do
    mypy --strict --cache-dir target/tools/mypy "$script"
done

tsc --project tests/clients

git grep -lzE '^#!.*\b(ba)?sh$' -- ':!*.rs' ':!*.md' | xargs -0 shellcheck
