#!/usr/bin/env bash
# Packaged programs that read public settings under /etc, and the user's own scripts.
# Debian: man-db groff-base netbase

prepare() {
    write ~/.local/bin/greet '#!/bin/sh' 'echo hello'
    chmod +x ~/.local/bin/greet
    write ~/.local/share/man/man1/greet.1 '.TH GREET 1' '.SH NAME' 'greet \- says hello'
    cp ~/.local/share/man/man1/greet.1 .
}

work() {
    step script of the user
    greet
    step time zone
    date -d @0 '+%F %R %z'
    step manual page
    man -l greet.1 | grep -o 'says hello'
    step manual page of the user
    man greet | grep -o 'says hello'
    step names
    id -un
    getent services ssh
    getent hosts 127.0.0.1 | grep -ow localhost
    step locale and terminal
    locale charmap
    tput -T xterm colors
    step system
    grep ^ID= /etc/os-release
    dpkg-query -Wf '${Package}\n' bash
    step files
    write 'a folder/é.txt' text
    ln -s 'a folder' link
    ln 'a folder/é.txt' hard
    tar cf /tmp/all.tar 'a folder' link hard
    mkdir copy
    tar xpf /tmp/all.tar -C copy
}

afterwards() {
    step files outside
    find copy -printf '%p %M %n %u\n' | sort
}
