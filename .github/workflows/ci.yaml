name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: bash .ci/run

  versions:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: make test-versions

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - run: docker build --file deploy/Dockerfile --tag loadaware:ci .
      - name: Run the demo as locked down as the chart runs the daemon
        run: |
          docker run --detach --read-only --cap-drop ALL --publish 127.0.0.1:2020:2020 loadaware:ci demo --listen 0.0.0.0:2020
          curl --fail --retry 30 --retry-delay 1 --retry-all-errors http://127.0.0.1:2020/readyz
