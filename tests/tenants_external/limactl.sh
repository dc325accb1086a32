#!/bin/sh
# A stand-in for limactl. Its one "VM" is the test's sshd, in whose home it keeps its state.
cd "$(dirname "$0")" || exit
echo "$*" >>calls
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
    ;;
delete) rm name ;;
esac
