name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    # Debian, because the tests install their programs from its packages. Ubuntu has Chromium only as a snap.
    runs-on: ubuntu-latest
    container: rust:1-trixie
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  oldest-rust:
    runs-on: ubuntu-latest
    container: rust:1.88
    steps:
      - uses: actions/checkout@v4
      - run: cargo check --locked --all-features -p tower-weir -p tower-weir-gateway

  dependencies:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2
