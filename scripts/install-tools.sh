#!/usr/bin/env bash
# Installs the databases and linters that the tests need, unless they are there.
# Usage: install-tools.sh VENV MYSQL, the folders for the Python packages and for MySQL.
set -euo pipefail

venv=$1 mysql=$2
"$(dirname "$0")/install-packages.sh" '/usr/lib/postgresql/*/bin/initdb:postgresql' /usr/sbin/mariadbd:mariadb-server \
  /usr/sbin/pgbouncer:pgbouncer sqlite3:sqlite3 openssl:openssl script:bsdutils /usr/bin/time:time unzip:unzip \
  javac:default-jdk-headless shellcheck:shellcheck checkstyle:checkstyle promtool:promtool lua5.4:lua5.4
python3 -c 'import ensurepip' 2>/dev/null || "$(dirname "$0")/install-packages.sh" ensurepip:python3-venv

# Debian has only MariaDB.
[ -x "$mysql/bin/mysqld" ] || micromamba create -y -q -p "$mysql" -c conda-forge mysql-server=8.4

if ! "$venv/bin/python" -c 'import check_jsonschema, confluent_kafka' 2>/dev/null; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check oracledb mypy ruff check-jsonschema \
    confluent-kafka==2.16.2
fi
