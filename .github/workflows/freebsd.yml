name: FreeBSD

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  jails:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        release: ["14", "15"]
    steps:
      - uses: actions/checkout@v4
      - uses: vmactions/freebsd-vm@v1
        with:
          release: ${{ matrix.release }}
          usesh: true
          copyback: false
          # This also boots the VM again before `run`, which turns resource accounting on.
          cache-after-prepare: true
          prepare: |
            pkg install -y curl
            curl -sSf https://sh.rustup.rs | sh -s -- -y --profile minimal
            echo kern.racct.enable=1 >>/boot/loader.conf
          run: PATH="$HOME/.cargo/bin:$PATH" .ci/freebsd
