name: Long tests

on:
  schedule:
    - cron: "43 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4, 5, 6, 7, 8]
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # A test builds the released version.
      - uses: ./.github/actions/lab
      - run: make e2e SHARD=${{ matrix.shard }}/${{ strategy.job-total }}
