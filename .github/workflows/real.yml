name: real servers
on:
  schedule: [{cron: "17 3 * * 1"}]
  workflow_dispatch:
permissions: {contents: read}

jobs:
  test:
    strategy:
      fail-fast: false
      matrix: {server: [oracle, doris, starrocks, kafka]}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 && rustup default 1.95
      # The runner's own MySQL conflicts with MariaDB's packages.
      - run: sudo apt-get purge -y 'mysql-*'
      - run: make test-real SERVERS=${{ matrix.server }}
