name: FreeBSD

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  jails:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Start FreeBSD, and boot it again with resource accounting on
        uses: vmactions/freebsd-vm@v1
        with:
          usesh: true
          copyback: false
          prepare: |
            pkg install -y curl
            curl -sSf https://sh.rustup.rs | sh -s -- -y --profile minimal
            echo kern.racct.enable=1 >>/boot/loader.conf
          run: shutdown -r +1
      - name: Wait for it
        run: |
          for _ in $(seq 60); do
            sleep 5
            if [ "$(ssh -o ConnectTimeout=5 freebsd sysctl -n kern.racct.enable)" = 1 ]; then exit 0; fi
          done
          exit 1
      - name: Run the suite
        run: git archive HEAD | ssh freebsd 'mkdir suite && tar -xf - -C suite && env PATH="$HOME/.cargo/bin:$PATH" suite/.ci/freebsd'
