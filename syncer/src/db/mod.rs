//! Databases. Each is one folder that implements [`Database`], [`Connection`] and [`Dialect`], and one line
//! in [`open`]. Retries, batching, rejects and positions live above, and know no database.

pub mod blocking;
mod catalog;
mod connection;
mod dialect;
mod doris;
mod foreign_key;
mod jsonl;
pub mod mysql;
pub mod oracle;
mod pool;
mod postgres;
mod scan;
mod settings;
mod sqlite;
pub mod tls;
mod write;

use std::sync::Arc;

pub use catalog::{Index, Table, TableKind, TableName};
pub use connection::{Clock, Connection, Database, OpenTransaction, Server};
pub use dialect::{Capabilities, Dialect, Narrowing, Privilege, Spellings};
pub use foreign_key::{ForeignKey, OnDelete, Postponement, Timing};
pub use pool::{Pool, Pooled};
pub use scan::{KEYS_PER_LOOKUP, Outlet, Query, Relation, Scan, Snapshot, check_value_size, key_predicate};
pub use settings::{Login, Role, Secret, Settings};
pub use write::{Action, Counts, Write, Writer};

use crate::{Result, bail};

/// Picks the database by its URL's scheme.
pub async fn open(settings: Settings) -> Result<Arc<dyn Database>> {
    let url = settings.url()?.to_ascii_lowercase();
    let scheme = url.strip_prefix("jdbc:").unwrap_or(&url).split(':').next().unwrap_or_default();
    match scheme {
        "mysql" | "mariadb" => mysql::open(settings).await,
        "postgres" | "postgresql" => postgres::open(settings),
        "sqlite" => sqlite::open(settings),
        "doris" => doris::open(settings, doris::Flavor::Doris, true).await,
        "starrocks" => doris::open(settings, doris::Flavor::StarRocks, true).await,
        "jsonl" => jsonl::open(&settings),
        "oracle" => oracle::open(settings),
        _ => bail!(
            InvalidSpec,
            "spec.{}.url: it must begin with oracle://, postgres://, mysql://, doris://, starrocks://, sqlite: or jsonl:, \
             or be a JDBC URL",
            settings.role
        ),
    }
}
