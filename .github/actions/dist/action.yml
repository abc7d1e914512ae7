name: Set up dist
description: Installs Rust and dist, and has the installers download from this repository
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
        version=$(sed -n 's/^cargo-dist-version = "\(.*\)"/\1/p' dist-workspace.toml)
        cargo install --debug --locked "cargo-dist@$version"
        sed -i.old "s|NOT_PUBLISHED/deepcode|$GITHUB_REPOSITORY|" dist.toml
