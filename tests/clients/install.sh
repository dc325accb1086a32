#!/usr/bin/env bash
# Installs the outside programs that the tests drive into target/tools:
#   bin/           node (22 or later), python, ruff, mypy, tsc, conformance, mcp-server-*,
#                  claude, codex, gemini
#   node_modules/  the packages in package.json; tests/node_modules links to it
# Needs python3 with venv, and either Node 22 or micromamba.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
tools=$(cd "$here/../.." && pwd)/target/tools
mkdir -p "$tools/bin"

# Node looks for packages in the folders above a script.
ln -sfn ../target/tools/node_modules "$here/../node_modules"

wanted=$(cat "$0" "$here"/{package.json,package-lock.json,requirements.txt} | cksum)
if [[ -f $tools/installed && $(<"$tools/installed") == "$wanted" ]]; then
    exit
fi

if node -e 'process.exit(process.features.typescript ? 0 : 1)' 2>/dev/null; then
    node_bin=$(dirname "$(node -p process.execPath)")
elif command -v micromamba >/dev/null; then
    node_bin=$tools/node/bin
    [[ -x $node_bin/node ]] || micromamba create -q -y -p "$tools/node" -c conda-forge nodejs=22
else
    echo "Node 22.18 or later is needed: install it, or install micromamba." >&2
    exit 1
fi
ln -sf "$node_bin/node" "$tools/bin/node"

cp "$here"/package{,-lock}.json "$tools"
(cd "$tools" && PATH=$node_bin:$PATH npm ci --ignore-scripts --no-audit --no-fund --loglevel error)
ln -sf "$tools"/node_modules/.bin/{tsc,conformance,gemini,mcp-server-*} "$tools/bin"
# No install script has run, so these link straight to the programs that npm chose for this system.
ln -sf "$tools"/node_modules/@anthropic-ai/claude-code-*/claude "$tools/bin"
ln -sf "$tools"/node_modules/@openai/codex-*/vendor/*/bin/codex "$tools/bin"

python3 -m venv "$tools/venv"
"$tools/venv/bin/pip" install --quiet --disable-pip-version-check -r "$here/requirements.txt"
ln -sf "$tools"/venv/bin/{ruff,mypy} "$tools/bin"
# Through a link, Python would not find its virtual environment.
printf '#!/usr/bin/env bash\nexec %q "$@"\n' "$tools/venv/bin/python" >"$tools/bin/python"
chmod +x "$tools/bin/python"

echo "$wanted" >"$tools/installed"
