#!/usr/bin/env bash
# Rust from rustup, with crates in ~/.cargo/registry that are not all unpacked.
# Debian: gcc libc6-dev
# Downloads: rust

prepare() {
    profile <<'END'
export PATH=$HOME/.cargo/bin:$PATH
END
    for proxy in cargo rustc rustdoc rustfmt cargo-{fmt,clippy} clippy-driver; do
        ln -s rustup ~/.cargo/bin/"$proxy"
    done
    quietly rustup default stable
    write ~/.cargo/config.toml '[alias]' 'quick = "check --quiet"' '[net]' 'offline = true' \
        '[registries.work]' 'index = "sparse+https://crates.example/"' "token = \"$1\""

    git init -q ../greeting
    (cd ../greeting && cargo init -q --lib && git add -A && git commit -qm first)
    cargo init -q
    cargo add -q itoa@=1.0.15
    # Cargo would read a git dependency from ~/.cargo/git.
    CARGO_NET_OFFLINE=false cargo add -q greeting --git "file://$HOME/src/greeting"
    write src/main.rs 'fn main() { println!("{}", itoa::Buffer::new().format(greeting::add(1, 2))); }' \
        '#[test] fn passes() {}'
    cargo build -q
}

work() {
    step nothing to rebuild
    cargo build 2>&1 | awk '/Compiling/ { print $2 }' | sort
    step test
    cargo test -q | grep -o 'ok. 1 passed'
    step add a cached crate
    cargo add -q either@=1.15.0
    cargo run -q
    step format and lint
    cargo fmt
    cargo clippy -q
    step alias
    cargo quick
    step install
    cargo install -q --debug --path .
    app
    step new package
    cargo new -q --vcs git /tmp/fresh
    cargo run -q --manifest-path /tmp/fresh/Cargo.toml
}

afterwards() {
    step nothing to rebuild outside
    cargo build 2>&1 | awk '/Compiling/ { print $2 }' | sort
    step run outside
    cargo run -q --locked
    grep '^name' Cargo.lock
}
