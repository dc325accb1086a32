#!/bin/bash
# Checks what can be checked of the Containerfile without building it. Needs cargo.
set -euo pipefail
cd "$(dirname "$0")/../.."
file=$PWD/deploy/Containerfile
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
grep -q "^FROM rust:$oldest-" "$file" || { echo "the image should build with Rust $oldest"; exit 1; }

# Each COPY from the repository, in a folder that stands for the build stage's.
while read -ra paths; do
    to=$scratch/${paths[-1]}
    mkdir -p "$(dirname "$to")"
    cp -r "${paths[@]::${#paths[@]}-1}" "$to"
done < <(sed -n '/^COPY --from/d; s/^COPY //p' "$file")

read -ra options < <(sed -n 's/^RUN cargo install \(.*\) --path \. .*/\1/p' "$file")
cargo tree --quiet --manifest-path "$scratch/Cargo.toml" "${options[@]}" >/dev/null
echo "ok      the Containerfile's sources exist, and cargo resolves its options on them"
