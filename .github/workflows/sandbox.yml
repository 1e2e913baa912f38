# The sandbox on the platforms that .ci/run does not cover.
name: Sandbox

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: |
          python -m venv .venv
          .venv/bin/python -m pip install -c constraints.txt -e '.[dev]'
      - name: Run the sandbox tests
        # As root, the guard tests cover both root and an ordinary user.
        run: sudo env CI=true .venv/bin/python -m pytest tests/sandbox
