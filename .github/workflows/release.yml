# A tag such as v0.2.0 makes a draft release. Nothing goes to PyPI or to a Homebrew tap.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  build:
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/dist
      - uses: mamba-org/setup-micromamba@v2
        if: runner.os == 'Linux'
        with:
          init-shell: none
      - run: .ci/package --tag "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: |
            target/distrib/*.tar.xz*
            target/distrib/*.whl
            target/distrib/*-dist-manifest.json

  release:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/dist
      - uses: actions/download-artifact@v4
        with:
          path: target/distrib
          merge-multiple: true
      - name: Build the installer, the formula and the checksums
        run: dist build --artifacts=global --tag "$GITHUB_REF_NAME"
      - name: Draft the release
        working-directory: target/distrib
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum --binary -- *.whl >>sha256.sum
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes \
            ./*.tar.xz ./*.sha256 ./*.whl ./*-installer.sh ./*.rb sha256.sum
