#!/bin/bash
# Verifies the files in deploy/, and runs the smoke test through real Caddy with the shipped Caddyfile.
#
#   tests/deploy/check.sh [BINARY]      default: target/debug/playground
#
# Needs root on Debian 12, cargo, caddy, curl, ip and systemd-analyze. The servers get a network and
# mounts of their own.
set -euo pipefail
cd "$(dirname "$0")/../.."
binary=$(realpath "${1:-target/debug/playground}")

if [ "${2:-}" != inside ]; then
    tests/deploy/apparmor.sh
    tests/deploy/containerfile.sh
    exec unshare --net --mount tests/deploy/check.sh "$binary" inside
fi
ip link set lo up
caddy=$(command -v caddy)
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT
cp "$caddy" "$scratch/caddy-server"
mount -t tmpfs bin /usr/local/bin
ln -s "$binary" /usr/local/bin/playground

# It exits with 0 after some complaints.
complaints=$(systemd-analyze verify deploy/systemd/*.service 2>&1) || complaints+=" (rejected)"
[ -z "$complaints" ] || { echo "$complaints"; exit 1; }
echo "ok      systemd-analyze accepts the units"

export PATH=/usr/local/bin:$PATH PLAYGROUND_STATE=$scratch/state PLAYGROUND_HOST=localhost
export XDG_DATA_HOME=$scratch XDG_CONFIG_HOME=$scratch
export CURL_CA_BUNDLE=$scratch/caddy/pki/authorities/local/root.crt
printf '{\n\tskip_install_trust\n}\nimport "%s"\n' "$PWD/deploy/Caddyfile" >"$scratch/Caddyfile"
"$scratch/caddy-server" run --config "$scratch/Caddyfile" 2>"$scratch/caddy.log" &
playground mcp-http --public-url https://localhost &

for _ in {1..300}; do
    curl -fs https://localhost/healthz >/dev/null && break
    sleep 0.2
done
deploy/smoke-test.sh https://localhost/mcp || { cat "$scratch/caddy.log"; exit 1; }
curl -fsS https://localhost/.well-known/oauth-authorization-server | grep -q '"issuer":"https://localhost'
echo "ok      OAuth is announced at the public URL"

if PLAYGROUND_STATE=$scratch/other deploy/smoke-test.sh https://localhost >/dev/null 2>&1; then
    echo "the smoke test passed with the wrong state directory"
    exit 1
fi
echo "ok      the smoke test fails when it should"
[ "$(playground user list --json | grep -c smoke-test)" = 0 ]
