//! The table format: metadata, manifests, partitions and Parquet files.

mod avro;
pub mod datum;
pub mod manifest;
pub mod manifest_list;
pub mod metadata;
pub mod parquet_reader;
pub mod parquet_writer;
pub mod partition;
pub mod types;
