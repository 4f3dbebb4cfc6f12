"""Loads `orders` into an Iceberg table with dlt. Usage: load_iceberg_with_dlt.py SOURCE_URL FOLDER"""

import sys

import dlt  # type: ignore[import-not-found]
from dlt.sources.sql_database import sql_table  # type: ignore[import-not-found]

source, folder = sys.argv[1:3]
orders = sql_table(
    credentials=source.replace("postgres://", "postgresql://", 1),
    table="orders",
    backend="connectorx",
    chunk_size=100_000,
    reflection_level="full_with_precision",
)
lake = dlt.destinations.filesystem(f"file://{folder}")
dlt.pipeline("orders", destination=lake, dataset_name="lake", pipelines_dir=f"{folder}/state").run(
    orders, table_format="iceberg"
)
