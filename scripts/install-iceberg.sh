#!/usr/bin/env bash
# Installs what the Iceberg tests need, unless it is there: SeaweedFS, which serves S3 and a REST catalog, and DuckDB,
# which reads the tables. With `clickhouse`, also ClickHouse's engine.
# Usage: install-iceberg.sh FOLDER [clickhouse]
set -euo pipefail

folder=$1
duckdb=1.5.5
install() { "$folder/venv/bin/pip" install --quiet --disable-pip-version-check --only-binary :all: "$@"; }
has() { compgen -G "$folder/venv/lib/*/site-packages/$1" >/dev/null; }

[ -x "$folder/seaweedfs/bin/weed" ] || micromamba create -y -q -p "$folder/seaweedfs" -c conda-forge seaweedfs=4.18
[ -x "$folder/venv/bin/pip" ] || python3 -m venv "$folder/venv"
has duckdb_extension_iceberg || install "duckdb==$duckdb" duckdb-extension-{avro,httpfs,iceberg}"==$duckdb"
[ "${2:-}" != clickhouse ] || has chdb || install chdb-core==26.9.0 chdb==4.4.0
