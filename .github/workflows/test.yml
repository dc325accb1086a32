name: Test

# What CONTRIBUTING.md asks for before a pull request. `.ci/run` needs root and a newer kernel than a runner's.
on:
  push:
    branches: ["**"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install --profile minimal --component clippy,rustfmt "$rust"
          rustup default "$rust"
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: cargo fmt --check
      - run: cargo clippy --locked --all-targets -- --deny warnings
      # Without CI, the tests that need root say so and skip.
      - run: env -u CI cargo test --locked --no-fail-fast
