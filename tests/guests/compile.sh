#!/bin/bash
# Has Podman build the whole Containerfile, with its compile stage, on Debian 13. host.sh says what
# this needs. The host must be Debian 12, as the image is.
# shellcheck source=tests/guests/host.sh
source "$(dirname "$0")/host.sh"

system builder trixie podman crun catatonit nftables
linux=$(kernel trixie 6.12)

base_layer base
image docker.io/library/debian:bookworm-slim '{}' base.tar

# In place of Docker Hub's Rust: this host's. An emulated processor would take hours over the
# dependencies, or to optimise, so the image comes with those built, and optimises nothing.
settings=(CARGO_HOME="$cache/cargo" CARGO_TARGET_DIR="$cache/compiled/target"
    CARGO_PROFILE_RELEASE_{OPT_LEVEL=0,LTO=off,CODEGEN_UNITS=16})
env "${settings[@]}" tests/deploy/containerfile.sh "$cache/compiled"
env "${settings[@]}" cargo clean --release --package playground

base_layer linker --include=gcc,libc6-dev
(cd "$(rustc --print sysroot)" && tar -c --transform 's|^|usr/local/|S' \
    bin/{cargo,rustc} lib/*.so* lib/rustlib/x86_64-unknown-linux-gnu) >"$payload/images/rust.tar"
tar -cf "$payload/images/crates.tar" -C / "${cache#/}"/{cargo,compiled/target}
image "docker.io/library/$(sed -n 's/^FROM \(rust:[^ ]*\).*/\1/p' deploy/Containerfile)" \
    "$(jq -n '{Env: $ARGS.positional}' --args CARGO_NET_OFFLINE=true "${settings[@]}")" {linker,rust,crates}.tar

mkdir "$payload/source"
git ls-files -z | xargs -0 cp --parents -t "$payload/source"
boot builder "$linux" compile.sh
