//! Databases. Each is one folder that implements [`Database`], [`Connection`] and [`Dialect`], and one line
//! in [`open`]. Retries, batching, rejects and positions live above, and know no database.

pub mod blocking;
mod catalog;
mod connection;
mod dialect;
mod doris;
mod family;
mod footing;
mod foreign_key;
mod jsonl;
pub mod mysql;
mod neighbours;
pub mod oracle;
mod oversize;
mod pool;
mod postgres;
mod rewrites;
mod scan;
mod settings;
mod sqlite;
mod syntax;
pub mod tls;
mod write;

use std::sync::Arc;

pub use catalog::{Index, Table, TableKind, TableName};
pub use connection::{Clock, Connection, Database, OpenTransaction, Server};
pub use dialect::{Capabilities, Dialect, Narrowing, Privilege, Spellings};
pub use family::{Family, Member};
pub use footing::{Footing, History, Segment, words_of};
pub use foreign_key::{ForeignKey, OnDelete, Postponement, Timing};
pub use neighbours::Neighbours;
pub use oversize::check_value_size;
pub use pool::{Pool, Pooled};
pub use scan::{KEYS_PER_LOOKUP, Outlet, Query, Relation, Scan, Snapshot, key_predicate};
pub use settings::{Login, Role, Secret, Settings};
pub use syntax::Syntax;
pub use write::{Action, Counts, Write, Writer};

use crate::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    MySql,
    Postgres,
    Sqlite,
    Doris,
    StarRocks,
    Jsonl,
    Oracle,
}

impl Product {
    /// By the URL's scheme.
    pub fn at(url: &str) -> Option<Product> {
        let url = url.to_ascii_lowercase();
        Some(match url.strip_prefix("jdbc:").unwrap_or(&url).split(':').next()? {
            "mysql" | "mariadb" => Product::MySql,
            "postgres" | "postgresql" => Product::Postgres,
            "sqlite" => Product::Sqlite,
            "doris" => Product::Doris,
            "starrocks" => Product::StarRocks,
            "jsonl" => Product::Jsonl,
            "oracle" => Product::Oracle,
            _ => return None,
        })
    }

    pub fn of(settings: &Settings) -> Result<Product> {
        let Some(product) = Product::at(&settings.url()?) else {
            bail!(
                InvalidSpec,
                "spec.{}.url: it must begin with oracle://, postgres://, mysql://, doris://, starrocks://, sqlite: or jsonl:, \
                 or be a JDBC URL for one of these",
                settings.role
            );
        };
        Ok(product)
    }
}

pub async fn open(settings: Settings) -> Result<Arc<dyn Database>> {
    match Product::of(&settings)? {
        Product::MySql => mysql::open(settings).await,
        Product::Postgres => postgres::open(settings),
        Product::Sqlite => sqlite::open(settings),
        Product::Doris => doris::open(settings, doris::Flavor::Doris, true).await,
        Product::StarRocks => doris::open(settings, doris::Flavor::StarRocks, true).await,
        Product::Jsonl => jsonl::open(&settings),
        Product::Oracle => oracle::open(settings),
    }
}
