name: Test

on:
  push:
    branches: [main]
  pull_request:
  # A release runs these jobs, and publishes the images and binaries that they checked.
  workflow_call:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  cargo:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          # The first two are .ci/run, split so that only one of them runs as root.
          - { name: tests, command: make test test-terraform }
          - { name: nodes, command: 'sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" make test-nodes' }
          - { name: install, command: make install-check }
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # Cargo cannot fetch from a shallow clone.
          fetch-depth: 0
      - name: Install the oldest Rust that is supported
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --component clippy,rustfmt
          rustup default "$rust"
          echo "CARGO_TARGET_DIR=$HOME/.cache/lifeboat/target" >>"$GITHUB_ENV"
      # A test mounts a pod's credentials in a user namespace, which Ubuntu's AppArmor forbids.
      - name: Allow user namespaces
        if: matrix.name == 'tests'
        run: |
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          unshare --map-root-user --mount true
      # Not the tools: a cached one would outlive a change of its version.
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry/cache
            ~/.cargo/registry/index
            ~/.cache/lifeboat/target
          key: ${{ matrix.name }}-${{ hashFiles('Cargo.lock', 'Cargo.toml') }}
      - run: ${{ matrix.command }}

  image:
    name: image (${{ matrix.arch }})
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      ARCH: ${{ matrix.arch }}
      ENGINE: docker
      IMAGE: lifeboat:${{ matrix.arch }}
      SOURCE: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make image
      - name: Archive the binary and the image
        run: |
          .github/release.sh binary "$ARCH"
          docker save --output "dist/image-$ARCH.tar" "$IMAGE"
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
          path: dist/*.tar*
          if-no-files-found: error
          retention-days: 7
