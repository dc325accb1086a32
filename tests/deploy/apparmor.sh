#!/bin/bash
# Compiles the AppArmor profile, and loads nothing. For Debian 12, whose own parser is too old:
# it unpacks Debian 13's, with its C library, into target/tools.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=$PWD/target/tools/apparmor

unpack_parser() (
    mkdir -p "$tools/lists/partial" && cd "$tools"
    # shellcheck disable=SC2016 # apt expands it.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
    # Apart from the system's lists, and without its hooks, which would work on its cache.
    apart=(-qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User=root -c apt.conf)
    echo '#clear APT::Update;' >apt.conf
    apt-get "${apart[@]}" update
    apt-get "${apart[@]}" download libc6/trixie apparmor/trixie
    dpkg --extract libc6_*.deb root
    dpkg --extract apparmor_*.deb root
)
[ -x "$tools/root/usr/sbin/apparmor_parser" ] || unpack_parser

libraries=$tools/root/usr/lib/$(uname -m)-linux-gnu
loader=("$libraries"/ld-linux-*)
compile() {
    "${loader[0]}" --library-path "$libraries" "$tools/root/usr/sbin/apparmor_parser" \
        --skip-kernel-load --skip-cache --quiet --config-file /dev/null --base "$tools/root/etc/apparmor.d"
}
complaints=$(compile <deploy/apparmor/playground 2>&1) || { echo "$complaints"; exit 1; }
complaints=$(sed 's/userns,/usrns,/' deploy/apparmor/playground | compile 2>&1) || true
[[ $complaints == *"syntax error"* ]] || { echo "the parser took a mistyped rule: $complaints"; exit 1; }
echo "ok      AppArmor 4's parser compiles the profile"
