#!/usr/bin/env bash
# login.sh FOLDER COMMAND...: runs COMMAND as an ordinary user, in ~/src/app, after ~/.profile.
# FOLDER/home is /home and FOLDER/tmp is /tmp, so both sides of a comparison have the same paths.
# The namespaces leave it no network but its own loopback, and end the daemons that it starts.
set -euo pipefail

if (($$ != 1)); then
    exec unshare --mount --net --pid --fork --kill-child --mount-proc "$0" "$@"
fi

folder=$1
shift
ip link set lo up
install -dm 1777 "$folder/tmp"
# Java and ssh take the home from the account, not from HOME.
{ echo 'user:x:4242:4242::/home/user:/bin/bash' && cat /etc/passwd; } >"$folder/passwd"
mount --bind "$folder/passwd" /etc/passwd
mount --bind "$folder/home" /home
mount --bind "$folder/tmp" /tmp
cd /home/user/src/app

# Not by `exec`: this shell is process 1, and collects the orphans.
setpriv --reuid 4242 --regid 4242 --clear-groups --reset-env \
    bash -c '[[ -f ~/.profile ]] && . ~/.profile; exec "$@"' login "$@"
exit
