//! MySQL and MariaDB. [`Address`] and [`Client`] know only the wire protocol, so Doris uses them
//! too.

mod address;
mod binlog;
mod catalog;
mod charset;
mod client;
mod connection;
mod cuts;
mod decode;
mod defaults;
mod definition;
mod dialect;
mod encode;
mod errors;
mod footing;
mod foreign_keys;
mod json;
mod schema;
mod session;
mod sizes;
mod statements;
mod transactions;
mod twin;
mod type_names;
mod types;
mod write;

use std::sync::Arc;

pub use address::Address;
use async_trait::async_trait;
pub use client::Client;
use redoflow_core::Result;
use redoflow_core::db::{Connection, Database, Dialect, Settings};
use redoflow_core::log::ChangeSource;

const DEFAULT_PORT: u16 = 3306;
const BEGIN_CONSISTENT_READ: &[&str] = &[
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavor {
    MySql,
    MariaDb,
}

impl Flavor {
    fn of(version: &str) -> Flavor {
        if version.contains("MariaDB") {
            Flavor::MariaDb
        } else {
            Flavor::MySql
        }
    }
}

pub fn open_source(settings: Settings) -> Result<Arc<dyn Database>> {
    let dialect = dialect::MysqlDialect::new(Flavor::MySql, address_of(&settings)?.zone);
    Mysql::open(settings, dialect)
}

/// A target's dialect depends on its server, which is asked through `client`.
pub async fn open_target(settings: Settings, client: &mut Client) -> Result<Arc<dyn Database>> {
    let mut dialect =
        dialect::MysqlDialect::new(client.flavor().await?, address_of(&settings)?.zone);
    let setting: Vec<[String; 2]> = client
        .texts("SHOW VARIABLES LIKE 'partial_revokes'")
        .await?;
    dialect.has_partial_revokes = setting.iter().any(|[_, value]| value == "ON");
    let [modes] = client.record("SELECT @@sql_mode").await?;
    dialect.has_backslash_escapes = !modes.contains("NO_BACKSLASH_ESCAPES");
    Mysql::open(settings, dialect)
}

/// A bare connection, to any server that speaks the protocol.
pub async fn log_in(settings: &Settings) -> Result<Client> {
    Client::connect(settings, &address_of(settings)?).await
}

fn address_of(settings: &Settings) -> Result<Address> {
    Address::parse(&settings.url()?, DEFAULT_PORT)
        .map_err(|error| error.at(format_args!("spec.{}.url", settings.role)))
}

struct Mysql {
    settings: Settings,
    dialect: dialect::MysqlDialect,
    monitor: Arc<transactions::Monitor>,
    /// Only a stream keeps to it.
    server: Arc<binlog::Server>,
}

impl Mysql {
    fn open(settings: Settings, dialect: dialect::MysqlDialect) -> Result<Arc<dyn Database>> {
        let server = binlog::Server::new(settings.clone(), address_of(&settings)?);
        Ok(Arc::new(Mysql {
            settings,
            dialect,
            monitor: Arc::default(),
            server: Arc::new(server),
        }))
    }
}

#[async_trait]
impl Database for Mysql {
    fn dialect(&self) -> &dyn Dialect {
        &self.dialect
    }

    fn begin_consistent_read(&self) -> Option<&'static [&'static str]> {
        Some(BEGIN_CONSISTENT_READ)
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let session = match self.settings.log_reader {
            Some(_) => self.server.session().await?,
            None => session::Session::open(&self.settings, &address_of(&self.settings)?).await?,
        };
        Ok(Box::new(connection::MysqlConnection::new(
            session,
            self.monitor.clone(),
        )))
    }

    async fn open_log(self: Arc<Self>) -> Result<Option<Box<dyn ChangeSource>>> {
        let source = binlog::BinlogSource::open(self.server.clone()).await?;
        Ok(Some(Box::new(source)))
    }
}

pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// For servers that always read backslash escapes, as Doris does.
pub fn text_literal(text: &str) -> String {
    format!(
        "'{}'",
        text.replace('\\', "\\\\")
            .replace('\'', "\\'")
            .replace('\0', "\\0")
    )
}

/// Means the same with and without `NO_BACKSLASH_ESCAPES`.
fn portable_text(text: &str) -> String {
    match text.contains(['\\', '\0']) {
        true => format!("_utf8mb4 X'{}'", hex::encode(text)),
        false => format!("'{}'", text.replace('\'', "''")),
    }
}

fn qualified(table: &redoflow_core::db::TableName) -> String {
    match table.schema.as_str() {
        "" => quote(&table.name),
        schema => format!("{}.{}", quote(schema), quote(&table.name)),
    }
}
