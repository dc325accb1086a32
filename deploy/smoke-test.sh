#!/bin/sh
# Tries a running gateway from end to end, as two tenants that it makes and then destroys.
#
#   smoke-test.sh [URL]      default: http://127.0.0.1:8377
#
# Run it on the gateway's machine, as its user and with its PLAYGROUND_STATE. Needs curl.
set -eu

url=${1:-http://127.0.0.1:8377}
url=${url%/}
url=${url%/mcp}
name=smoke-test-$(od -An -N4 -tx1 /dev/urandom | tr -d ' ')
made=

finish() {
    for tenant in $made; do
        playground user destroy "$tenant" --purge --yes >/dev/null 2>&1 || echo "can't destroy $tenant" >&2
    done
}
trap finish EXIT
trap 'exit 1' HUP INT TERM

# call TOKEN TOOL ARGUMENTS. The token goes by stdin, where `ps` doesn't show it.
call() {
    echo "Authorization: Bearer $1" | curl -sS --max-time 60 -w ' (HTTP %{http_code})' "$url/mcp" -H @- \
        -H 'Accept: application/json, text/event-stream' -H 'Content-Type: application/json' \
        -d "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"$2\",\"arguments\":$3}}"
}

# expect CLAIM TEXT COMMAND...
expect() {
    claim=$1 text=$2
    shift 2
    answer=$("$@" 2>&1) || true
    case $answer in
    *"$text"*) echo "ok      $claim" ;;
    *)
        printf 'FAILED  %s\n  expected: %s\n  got: %s\n' "$claim" "$text" "$answer" >&2
        exit 1
        ;;
    esac
}

expect "the gateway is healthy" "HTTP 200" curl -sS --max-time 60 -w 'HTTP %{http_code}' "$url/healthz"
expect "a wrong token is refused" "HTTP 401" call wrong list_allowed_directories '{}'

first=$(playground user create "$name-a")
made=$name-a
second=$(playground user create "$name-b")
made="$made $name-b"

expect "a new tenant is let in (if not, check PLAYGROUND_STATE)" /playground call "$first" list_allowed_directories '{}'
expect "it writes a file" "HTTP 200" call "$first" write_file '{"path":"note","content":"written"}'
expect "its shell reads that file" WRITTEN call "$first" exec '{"command":"kept=7; tr a-z A-Z <note"}'
# shellcheck disable=SC2016 # The tenant's shell expands these.
{
    expect "its shell keeps its state" kept=7 call "$first" exec '{"command":"echo kept=$kept"}'
    expect "its shell is not root" root=0 call "$first" exec '{"command":"echo root=$(($(id -u) == 0))"}'
}
expect "its shell is under seccomp" 'Seccomp:\t2' call "$first" exec '{"command":"grep Seccomp: /proc/self/status"}'
absent="No such file or directory"
expect "its tools see nothing outside" "$absent" call "$first" read_text_file '{"path":"/etc/passwd"}'
state=${PLAYGROUND_STATE:-/var/lib/playground}
expect "its shell sees none of the host's state" "$absent" call "$first" exec "{\"command\":\"ls '$state'\"}"
expect "another tenant can't see its file" "$absent" call "$second" exec '{"command":"cat /playground/note"}'
playground user token reset "$name-a" >/dev/null 2>&1
expect "a revoked token is refused" "HTTP 401" call "$first" list_allowed_directories '{}'
echo "The gateway at $url works."
