#!/bin/bash
# Runs test suites, and the systemd units, on Debian 12's two kernels. host.sh says what this needs.
#
#   tests/guests/kernels.sh [SUITE...]      default: shell network draft deploy
#
# KERNELS chooses the kernels. ARGUMENTS go to the suites, to choose their tests.
# shellcheck source=tests/guests/host.sh
source "$(dirname "$0")/host.sh"

read -ra kernels <<<"${KERNELS:-6.1 6.12}"
[ $# -gt 0 ] || set -- shell network draft deploy
targets=()
for suite in "$@"; do
    [ "$suite" = deploy ] || targets+=("$suite")
done
add_suites "${targets[@]}"
echo "$@" >"$payload/suites.txt"
echo "${ARGUMENTS:-}" >"$payload/arguments.txt"
system suites bookworm iproute2 python3
status=0
for series in "${kernels[@]}"; do
    linux=$(kernel bookworm "$series")
    boot suites "$linux" suites.sh || status=1
done
exit $status
