"""Copies `orders` to a Parquet file with DuckDB. Usage: copy_with_duckdb.py SOURCE_URL FILE"""

import sys
from pathlib import Path

import duckdb  # type: ignore[import-not-found]
import duckdb_extension_postgres_scanner as scanner  # type: ignore[import-not-found]

source, file = sys.argv[1:3]
db = duckdb.connect()
db.execute(f"LOAD '{next(Path(scanner.__file__).parent.rglob('*.duckdb_extension'))}'")
db.execute(f"COPY (FROM postgres_scan('{source}', 'public', 'orders')) TO '{file}' (COMPRESSION zstd)")
