#!/bin/bash
# Runs each suite as an ordinary user, under cgroup v2.
set -uo pipefail

# The suites know the binary by the path at which it was built.
binary=$(cat built-at)
failed=()

# check NAME COMMAND...
check() {
    echo "=== $(uname -r): $1"
    "${@:2}" || failed+=("$1")
}

# in_service USER DELEGATE COMMAND...
in_service() {
    systemd-run --quiet --wait --pipe --uid="$1" -p Delegate="$2" -p KillMode=mixed \
        "${@:3}" </dev/null 2>&1 | cat
}

# A server can use a v2 cgroup only if it is alone in it, so each gets one beside the suite's.
give_each_server_a_cgroup() {
    cat >"$binary" <<'END'
#!/bin/sh
set -e
own=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)
mkdir "$own/../server-$$"
echo $$ >"$own/../server-$$/cgroup.procs"
exec /opt/tests/playground "$@"
END
    cat >delegated <<'END'
#!/bin/sh
set -e
own=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)
mkdir "$own/suite"
echo $$ >"$own/suite/cgroup.procs"
echo +memory +pids +cpu >"$own/cgroup.subtree_control"
exec "$@"
END
    chmod +x delegated
}

useradd --create-home tester
install -D playground "$binary"
# Cargo's folder for the suites' files.
install -d -o tester "${binary%/debug/*}/tmp"
check doctor in_service tester no "$binary" doctor
read -ra suites <suites.txt
read -ra filters <arguments.txt
for suite in "${suites[@]}"; do
    case $suite in
    deploy) check "$suite" ./deploy.sh ;;
    *) check "$suite" in_service tester no "$PWD/$suite" "${filters[@]}" ;;
    esac
done
if [ -e shell ]; then
    give_each_server_a_cgroup
    check "doctor, delegated" in_service tester yes "$PWD/delegated" "$binary" doctor
    check "limits, delegated" in_service tester yes "$PWD/delegated" "$PWD/shell" limits
fi

if [ ${#failed[@]} = 0 ]; then
    echo "ALL PASSED"
else
    printf 'FAILED: %s\n' "${failed[@]}"
fi
