#!/usr/bin/env bash
# Starts one server of compose.yaml, runs on it the tests that need no simulator, and removes it. Needs Docker.
# Usage: run.sh oracle|doris|starrocks|kafka
set -euo pipefail
cd "$(dirname "$0")/../.."

server=$1
compose() { docker compose --file tests/real/compose.yaml "$@"; }
suites() { cargo test --workspace --locked --no-fail-fast "$@"; }
as_root() { mariadb --no-defaults --skip-ssl -N -h 127.0.0.1 -P 9030 -u root -e "$1"; }

await_back_end() {
  for _ in $(seq 120); do
    as_root 'SHOW BACKENDS' 2>/dev/null | grep -qw true && return
    sleep 5
  done
  echo "$server has no live back end" >&2
  return 1
}

trap 'compose down --volumes' EXIT
compose up --wait "$server"

if [ "$server" = oracle ]; then
  compose exec -T oracle sqlplus -s / as sysdba <<<'ALTER DATABASE ADD SUPPLEMENTAL LOG DATA;'
  make test-oracle ORACLE_URL=oracle://system:Tiger_4711@127.0.0.1:1521/FREEPDB1
  exit
fi

if [ "$server" = kafka ]; then
  export KAFKA_SERVERS=127.0.0.1:9092 KAFKA_SASL_SERVERS=127.0.0.1:9094
  suites --test kafka -- --include-ignored events:: real_broker
  exit
fi

await_back_end
# Its one back end cannot hold the three replicas that a table has by default.
case $server in
  doris) as_root 'ADMIN SET FRONTEND CONFIG ("force_olap_table_replication_num" = "1")' ;;
  starrocks) as_root 'ADMIN SET FRONTEND CONFIG ("default_replication_num" = "1")' ;;
esac
# Each test makes the one database afresh, so they take turns.
export "${server^^}_HOST=127.0.0.1"
suites --test doris --test types -- --test-threads=1 modes:: values:: to_doris_and_starrocks
