#!/bin/bash
# Runs test suites, and the systemd unit, on Debian 12's two kernels under qemu.
#
#   tests/kernels/run.sh [SUITE...]      default: shell network deploy
#
# Needs root on Debian 12 (x86-64), qemu-system-x86, debootstrap and jq. The machines have no network.
# KERNELS chooses the kernels, and ACCEL=kvm is faster where it works.
# Downloads, and each machine's console, are kept in target/kernels.
set -euo pipefail
cd "$(dirname "$0")/../.."

read -ra kernels <<<"${KERNELS:-6.1 6.12}"
[ $# -gt 0 ] || set -- shell network deploy
cache=$PWD/target/kernels
guest=$cache/guest
payload=$guest/opt/tests

make_guest() {
    [ -e "$guest/etc/debian_version" ] && [ ! -e "$guest/debootstrap" ] && return
    debootstrap --variant=minbase \
        --include=systemd,dbus,git,procps,curl,ca-certificates,apparmor,jq bookworm "$guest"
}

# These kernels have NVMe and ext4 built in, so they need no modules and no initial RAM disk.
fetch_kernel() {
    local series=$1 package
    [ -e "$cache/vmlinuz-$series" ] && return
    package=$(apt-cache pkgnames "linux-image-$series." | grep -E '[0-9]-cloud-amd64$' | sort -V | tail -n1)
    (cd "$cache" && apt-get download "$package")
    dpkg-deb --fsys-tarfile "$cache/$package"_*.deb |
        tar -xO --wildcards './boot/vmlinuz-*' >"$cache/vmlinuz.part"
    mv "$cache/vmlinuz.part" "$cache/vmlinuz-$series"
    rm "$cache/$package"_*.deb
}

make_disk() {
    local suite name path targets=()
    rm -rf "$payload"
    mkdir -p "$payload"
    cp -r deploy tests/kernels/{guest,deploy}.sh "$payload"
    for suite in "$@"; do
        [ "$suite" = deploy ] || targets+=(--test "$suite")
    done
    cargo build --bin playground "${targets[@]}" --message-format json-render-diagnostics |
        jq -r 'select(.executable) | "\(.target.name) \(.executable)"' |
        while read -r name path; do
            strip -o "$payload/$name" "$path"
            [ "$name" != playground ] || echo "$path" >"$payload/built-at"
        done
    echo "$@" >"$payload/suites.txt"
    rm -f "$cache/disk"
    mkfs.ext4 -q -d "$guest" "$cache/disk" 8G
}

boot() {
    timeout --foreground 3600 qemu-system-x86_64 -accel "${ACCEL:-tcg}" -cpu max -smp 2 -m 3G \
        -nodefaults -display none -serial stdio -no-reboot \
        -drive "file=$cache/disk,format=raw,if=none,id=disk,snapshot=on" \
        -device nvme,drive=disk,serial=disk -kernel "$cache/vmlinuz-$1" \
        -append "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 init=/lib/systemd/systemd \
            systemd.run=/opt/tests/guest.sh systemd.run_success_action=poweroff-force \
            systemd.run_failure_action=poweroff-force" </dev/null
}

mkdir -p "$cache"
make_guest
make_disk "$@"
status=0
for series in "${kernels[@]}"; do
    fetch_kernel "$series"
    boot "$series" | tee "$cache/$series.log"
    grep -q '^ALL PASSED' "$cache/$series.log" || status=1
done
exit $status
