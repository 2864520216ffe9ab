name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # so that tests can check out earlier releases
          persist-credentials: false
      # .ci/run needs root on Debian 12, and privileges to make namespaces. It works on a copy that root owns.
      # Hosted runners have only cgroup v2, so the tests that need v1 skip and say so. Every other server is required.
      - name: Lint and test
        run: >-
          docker run --rm --init --privileged --shm-size 1g
          --env TEST_WITHOUT_CGROUP_V1=1
          --volume "$GITHUB_WORKSPACE:/checkout:ro"
          debian:12
          bash -c 'cp -r /checkout /opt/checkout && /opt/checkout/.ci/run'
