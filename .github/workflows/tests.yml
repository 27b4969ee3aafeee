name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        check: [lint, sqlite, postgres, programs]
    # .ci/run expects Debian, as root. Some tests kill processes, which an init must reap.
    # The image is named by tag, since the job can only read, and makes nothing that is released.
    container:
      image: python:3.11-bookworm
      options: --init --shm-size 2g
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@f457c30a868e4760d3a6fcea5f25dc655b8edf39 # v3
        with:
          init-shell: none
      - name: Run the check
        env:
          CHECK: ${{ matrix.check }}
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          .ci/run "$CHECK"
