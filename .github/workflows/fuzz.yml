name: Fuzz

on:
  schedule:
    - cron: "23 3 * * 0,3"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  campaign:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        targets:
          - paths
          - api_bodies apply arguments edits git_config
          - git_files hosts layers messages operations
          - policy proxy rules terminal wire
    env:
      TARGETS: ${{ matrix.targets }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install stable --profile minimal --component llvm-tools
      # A campaign starts from the corpora in the repository, and from what the last one found.
      - uses: actions/cache/restore@v4
        id: corpus
        with:
          path: fuzz/corpus
          key: fuzz-${{ strategy.job-index }}-${{ github.run_id }}
          restore-keys: fuzz-${{ strategy.job-index }}-
      - run: fuzz/run long | tee -a "$GITHUB_STEP_SUMMARY"
        shell: bash
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: fuzz/corpus
          key: ${{ steps.corpus.outputs.cache-primary-key }}
      - run: fuzz/run minimise
      - run: (fuzz/run coverage && fuzz/run faults) | tee -a "$GITHUB_STEP_SUMMARY"
        shell: bash
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: fuzz-${{ strategy.job-index }}
          path: |
            fuzz/artifacts
            fuzz/corpora
            fuzz/coverage
