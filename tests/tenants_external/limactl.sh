#!/bin/sh
# A stand-in for limactl. Its one "VM" is the test's sshd, in whose home it keeps its state.
cd "$(dirname "$0")" || exit
echo "$*" >>calls
[ -e no-root ] && [ "$(id -u)" = 0 ] && printf 'panic: must not run as the root user\n\tmain.go:40\n' >&2 && exit 2
case $1 in
list)
    echo '{"name":"default","status":"Stopped"}'
    [ -e name ] || exit 0
    echo "{\"name\":\"$(cat name)\",\"status\":\"$(cat status)\",\"sshConfigFile\":\"$PWD/ssh_config\"}"
    ;;
create) echo "$4" >name && echo Stopped >status ;;
start)
    [ -e broken ] && echo 'level=fatal msg="no hypervisor"' >&2 && exit 1
    echo Running >status
    if [ -e slow ]; then
        echo 'level=fatal msg="did not receive an event with the running status"' >&2 && exit 1
    fi
    ;;
stop) echo Stopped >status ;;
delete) rm name ;;
esac
