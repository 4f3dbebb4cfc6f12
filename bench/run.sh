#!/usr/bin/env bash
# Installs the peers, and runs the benchmarks where only loopback is reachable. Needs root, and `make tools`.
#
#   run.sh BINARIES [CASE...]    BENCH_ROWS (default 1000000) and BENCH_RUNS (default 3) set the size
set -euo pipefail

binaries=$(realpath "$1")
shift
project=$(cd "$(dirname "$0")/.." && pwd)
peers=${BENCH_PEERS:-$project/target/peers}
if ! compgen -G "$peers/lib/*/site-packages/confluent_kafka" >/dev/null; then
  python3 -m venv "$peers"
  "$peers/bin/pip" install --quiet --disable-pip-version-check apitap==0.63.0 sling-linux-amd64==1.4.11 oracledb \
    'dlt[postgres,pyiceberg,sql-database]==1.31.0' connectorx 'psycopg[binary]' pyarrow numpy pandas \
    duckdb==1.5.5 duckdb-extension-postgres-scanner==1.5.5 confluent-kafka==2.16.2
fi
"$project/scripts/install-packages.sh" pgloader:pgloader
export RUNTIME__DLTHUB_TELEMETRY=false DATA_WRITER__DISABLE_COMPRESSION=true
# The Python wrapper would download a copy of its own.
SLING=$(find "$peers" -name sling-linux-amd64 -type f)
chmod +x "$SLING"
export SLING SLING_DISABLE_TELEMETRY=true REDOFLOW_PYTHON=$peers/bin/python
# With it, Oracle's driver captures a backtrace for each packet that it has to wait for.
unset RUST_BACKTRACE
ulimit -n "$(ulimit -Hn)"

case $* in
  cluster | soak) ;;
  *) unshare --net sh -c 'ip link set lo up && exec "$@"' sh "$binaries/redoflow-bench" "$@" ;;
esac
case $* in
  cluster | soak | "") "$project/tests/cluster.sh" with "$binaries" "$binaries/redoflow-bench" "${1:-cluster}" ;;
esac
