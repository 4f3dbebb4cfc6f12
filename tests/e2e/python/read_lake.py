"""Answers each line of JSON with one: runs `sql` in DuckDB, where `@table` stands for an Iceberg table.

With ICEBERG_READER=clickhouse, ClickHouse's engine reads each table and hands its rows over.
"""

import importlib.util
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import duckdb

KEYS = "lake-id", "lake-key"
# ClickHouse reads only below the working directory.
os.chdir(tempfile.gettempdir())
scratch = tempfile.TemporaryDirectory()
settings = {"autoinstall_known_extensions": False, "threads": 1, "extension_directory": scratch.name}
db = duckdb.connect(config=settings)
for name in "avro", "httpfs", "iceberg":
    package = Path(importlib.util.find_spec(f"duckdb_extension_{name}").origin).parent
    db.execute(f"LOAD '{next(package.rglob('*.duckdb_extension'))}'")
db.execute("SET TimeZone = 'UTC'")


def load(lake, table):
    """The location of the table's metadata, and that metadata."""
    if "catalog" in lake:
        url = f"http://{lake['catalog']}/v1/lake/namespaces/{lake['namespace']}/tables/{table}"
        loaded = json.load(build_opener(ProxyHandler({})).open(url))
        return loaded["metadata-location"], loaded["metadata"]
    folder = Path(lake["folder"], lake["namespace"], table, "metadata")
    path = max(folder.glob("v*.metadata.json"), key=lambda path: int(path.name[1:].split(".")[0]))
    return str(path), json.loads(path.read_text())


def by_clickhouse(lake, location, metadata):
    import chdb

    table, _, name = location.rpartition("/metadata/")
    if "s3" in lake:
        source = f"icebergS3('{table.replace('s3://', 'http://' + lake['s3'] + '/')}/', '{KEYS[0]}', '{KEYS[1]}'"
    else:
        source = f"icebergLocal('{table}/'"
    query = f"SELECT * FROM {source}, SETTINGS iceberg_metadata_file_path = 'metadata/{name}')"
    rows = chdb.query(f"{query} SETTINGS output_format_parquet_string_as_string = 1", "Parquet")
    handle, path = tempfile.mkstemp(".parquet", dir=scratch.name)
    with open(handle, "wb") as file:
        file.write(rows.bytes())
    # It has no type for a time of day, and gives its whole seconds.
    times = [field["name"] for field in metadata["schemas"][-1]["fields"] if field["type"] == "time"]
    restored = ", ".join(f"TIME '00:00:00' + to_seconds({name}) AS {name}" for name in times)
    return f"(SELECT * {f'REPLACE ({restored})' if times else ''} FROM read_parquet('{path}'))"


def relation(lake, table):
    location, metadata = load(lake, table)
    if os.environ.get("ICEBERG_READER") == "clickhouse":
        return by_clickhouse(lake, location, metadata)
    return f"iceberg_scan('{location}')"


def answer(lake):
    if "s3" in lake:
        db.execute(
            f"CREATE OR REPLACE SECRET lake (TYPE s3, KEY_ID '{KEYS[0]}', SECRET '{KEYS[1]}', REGION 'us-east-1', "
            f"ENDPOINT '{lake['s3']}', URL_STYLE 'path', USE_SSL false)"
        )
    if "table" in lake:
        return load(lake, lake["table"])[1]
    sql = re.sub(r"@@(\w+)", lambda found: f"iceberg_metadata('{load(lake, found[1])[0]}')", lake["sql"])
    sql = re.sub(r"@(\w+)", lambda found: relation(lake, found[1]), sql)
    if not sql.startswith("SELECT"):
        return db.execute(sql) and []
    return db.execute(f"SELECT COLUMNS(*)::VARCHAR FROM ({sql})").fetchall()


for line in sys.stdin:
    try:
        reply = {"ok": answer(json.loads(line))}
    except (duckdb.Error, OSError, RuntimeError, ValueError) as error:
        reply = {"error": repr(error)}
    print(json.dumps(reply), flush=True)
