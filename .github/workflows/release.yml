# A tag such as v0.2.0 builds and tries the packages on each platform, and attaches them to a draft
# release. A run by hand does all but the release.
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
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - name: Install Rust and uv
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          .ci/venv
          echo "$PWD/target/python-uv/bin" >>"$GITHUB_PATH"
      - run: packaging/build
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: ls dist/checkrein-"${GITHUB_REF_NAME#v}"-*
      - run: packaging/check
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/
          if-no-files-found: error

  release:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum checkrein* >SHA256SUMS
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes checkrein* SHA256SUMS
