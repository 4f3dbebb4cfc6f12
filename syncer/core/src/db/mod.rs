//! What a connector implements: a [`Database`], its [`Connection`]s and its [`Dialect`]. Retries,
//! batching, rejects and positions are the engine's.

pub mod blocking;
mod catalog;
mod connection;
mod ddl;
mod dialect;
mod family;
pub mod footing;
mod foreign_key;
mod markers;
pub mod neighbours;
pub mod oversize;
mod pool;
pub mod rewrites;
mod scan;
pub mod schema;
mod settings;
mod store;
mod syntax;
pub mod tls;
mod write;

pub use catalog::{Index, Table, TableKind, TableName};
pub use connection::{
    Catalog, Clock, Connection, Database, Expected, OpenTransaction, Server, Sink, Sql,
    TableReader, Tail,
};
pub use ddl::{Alteration, ColumnDefinition, Ddl, Retype, TableChange};
pub use dialect::{
    Additions, Capabilities, ColumnUse, Definitions, Delivery, Dialect, LetterCase, Narrowing,
    Privilege, Queries, Rehearsal, Rights, Spelling, Spellings, SqlDialect, Types, Writes,
};
pub use family::{Family, Member};
pub use footing::{Footing, History, Segment, words_of};
pub use foreign_key::{ForeignKey, OnDelete, Postponement, Timing};
pub use markers::{MarkerStore, StoredMarkers};
pub use neighbours::Neighbours;
pub use oversize::check_value_size;
pub use pool::{Pool, Pooled, SqlPool};
pub use scan::{
    Condition, KEYS_PER_LOOKUP, Outlet, Query, Relation, Scan, Snapshot, key_predicate,
};
pub use settings::{Login, Role, Secret, Settings};
pub use store::Store;
pub use syntax::Syntax;
pub use write::{Action, Content, Counts, Subject, Write, Writer};

use crate::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    MySql,
    Postgres,
    Sqlite,
    Doris,
    StarRocks,
    Iceberg,
    Jsonl,
    Kafka,
    Oracle,
}

impl Product {
    /// By the URL's scheme.
    pub fn at(url: &str) -> Option<Product> {
        let url = url.to_ascii_lowercase();
        Some(
            match url
                .strip_prefix("jdbc:")
                .unwrap_or(&url)
                .split(':')
                .next()?
            {
                "mysql" | "mariadb" => Product::MySql,
                "postgres" | "postgresql" => Product::Postgres,
                "sqlite" => Product::Sqlite,
                "doris" => Product::Doris,
                "starrocks" => Product::StarRocks,
                "iceberg" => Product::Iceberg,
                "jsonl" => Product::Jsonl,
                "kafka" => Product::Kafka,
                "oracle" => Product::Oracle,
                _ => return None,
            },
        )
    }

    pub fn of(settings: &Settings) -> Result<Product> {
        let Some(product) = Product::at(&settings.url()?) else {
            bail!(
                InvalidSpec,
                "spec.{}.url: it must begin with oracle://, postgres://, mysql://, doris://, starrocks://, kafka://, iceberg:, \
                 sqlite: or jsonl:, or be a JDBC URL for one of these",
                settings.role
            );
        };
        Ok(product)
    }
}
