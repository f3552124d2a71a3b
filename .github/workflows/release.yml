name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # The older Ubuntu, since a binary needs the C library that it was built with, or a later one.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: make dist
      - name: Try the tarball
        run: |
          tar -C "$RUNNER_TEMP" -xf dist/*.tar.gz
          program=$(echo "$RUNNER_TEMP"/provision-*/bin/provision)
          version=$("$program" --version)
          echo "$version" | grep -F "($(git rev-parse HEAD | cut -c1-12))"
          [ "$GITHUB_REF_TYPE" != tag ] || echo "$version" | grep -F "provision ${GITHUB_REF_NAME#v} "
          cd "$(mktemp -d)"
          "$program" init 192.0.2.11
          "$program" validate
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist/provision*
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: sha256sum provision* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes provision* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
