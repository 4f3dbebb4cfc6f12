"""Merges the new rows of `orders` with dlt. Usage: merge_with_dlt.py SOURCE_URL TARGET_URL STATE_FOLDER"""

import sys

import dlt  # type: ignore[import-not-found]
from dlt.sources.sql_database import sql_table  # type: ignore[import-not-found]

source, target = (url.replace("postgres://", "postgresql://", 1) for url in sys.argv[1:3])
orders = sql_table(
    credentials=source,
    table="orders",
    backend="connectorx",
    chunk_size=100_000,
    reflection_level="full_with_precision",
    incremental=dlt.sources.incremental("updated_at"),
)
pipeline = dlt.pipeline(
    "orders", destination=dlt.destinations.postgres(target), dataset_name="public", pipelines_dir=sys.argv[3]
)
pipeline.run(orders, write_disposition="merge", primary_key="id", loader_file_format="csv")
