//! Doris and StarRocks, as targets: rows go in by Stream Load, and all else through the MySQL port.
//!
//! Neither has a transaction that could hold a position, so every load and statement passes the
//! [`fence`] instead.

mod catalog;
mod connection;
mod dialect;
mod fence;
mod http;
mod label;
mod load;
mod reply;
mod rows;
mod session;
mod type_names;
mod types;
mod write;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use jiff::tz::TimeZone;
use redoflow_core::db::{Connection, Database, Dialect, Product, Settings, TableName};
use redoflow_core::{Result, bail, error};
use redoflow_mysql::{Address, Client};
use tokio::sync::RwLock;

use self::dialect::DorisDialect;

const HTTP_PORT: u16 = 8030;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Doris,
    StarRocks,
}

impl Flavor {
    /// It is part of the database's identity, which saved fingerprints hold.
    fn name(self) -> &'static str {
        match self {
            Flavor::Doris => "Doris",
            Flavor::StarRocks => "StarRocks",
        }
    }
}

struct Doris(Arc<Shared>);

struct Shared {
    settings: Settings,
    /// With the MySQL port.
    address: Address,
    database: String,
    dialect: DorisDialect,
    http: http::Http,
    /// Doris in cloud mode has no two-phase commit on merge-on-write tables.
    is_cloud: bool,
    fence: fence::Fence,
    turns: Mutex<BTreeMap<TableName, Arc<RwLock<()>>>>,
}

impl Shared {
    /// Lets a write that rests on a look-up have the table to itself, among this process's
    /// connections.
    fn turns_at(&self, table: &TableName) -> Arc<RwLock<()>> {
        self.turns
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(table.clone())
            .or_default()
            .clone()
    }
}

/// Asks the server which of the two it is, if either.
pub async fn flavor(client: &mut Client) -> Result<Option<Flavor>> {
    let comment = client
        .value("SELECT @@version_comment")
        .await?
        .unwrap_or_default()
        .to_lowercase();
    // StarRocks gives only its release, and has a function that MySQL lacks.
    let is_starrocks = comment.starts_with(|first: char| first.is_ascii_digit())
        && client.value("SELECT current_version()").await.is_ok();
    Ok(if comment.contains("doris") {
        Some(Flavor::Doris)
    } else {
        is_starrocks.then_some(Flavor::StarRocks)
    })
}

/// The URL names the HTTP port, unless it is a `mysql://` one.
pub async fn open(settings: Settings, flavor: Flavor) -> Result<Arc<dyn Database>> {
    let names_http_port = Product::of(&settings)? != Product::MySql;
    let place = format!("spec.{}", settings.role);
    if settings.role == redoflow_core::db::Role::Source {
        bail!(
            InvalidSpec,
            "{place}.url: {} can only be a target",
            flavor.name()
        );
    }
    let options = settings.endpoint.doris.clone().unwrap_or_default();
    let default_port = if names_http_port {
        HTTP_PORT
    } else {
        options.query_port()
    };
    let mut address = Address::parse(&settings.url()?, default_port)
        .map_err(|error| error.at(format_args!("{place}.url")))?;
    let database = address.database.clone().ok_or_else(|| {
        error!(
            InvalidSpec,
            "{place}.url: name a database, as in doris://host:8030/demo"
        )
    })?;
    let mut frontends = address.hosts.clone();
    match names_http_port {
        true => address
            .hosts
            .iter_mut()
            .for_each(|(_, port)| *port = options.query_port()),
        false => frontends
            .iter_mut()
            .for_each(|(_, port)| *port = options.http_port().unwrap_or(HTTP_PORT)),
    }
    let mut client = Client::connect(&settings, &address)
        .await
        .map_err(|error| error.at("the MySQL port (doris.queryPort)"))?;
    let flavor = self::flavor(&mut client).await?.unwrap_or(flavor);
    let is_cloud = client
        .value("SELECT @@version_comment")
        .await?
        .is_some_and(|comment| comment.contains("Cloud Mode"));
    let zone_name = match &options.time_zone {
        Some(name) => name.clone(),
        None => client
            .value("SELECT @@time_zone")
            .await?
            .unwrap_or_default(),
    };
    let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(&zone_name);
    let zone: TimeZone = zone.map_err(|_| {
        error!(
            InvalidSpec,
            "`{zone_name}` is no time zone; set {place}.doris.timeZone"
        )
    })?;
    let http = http::Http::new(&settings, &address, &frontends, &options.backends)?;
    let mut dialect = DorisDialect::new(flavor, zone, zone_name, &options);
    dialect.has_format = flavor == Flavor::Doris && has_format(&mut client).await?;
    Ok(Arc::new(Doris(Arc::new(Shared {
        settings,
        address,
        database,
        dialect,
        http,
        is_cloud,
        fence: Default::default(),
        turns: Default::default(),
    }))))
}

/// Whether the release has the function that prints all of a float's digits.
async fn has_format(client: &mut Client) -> Result<bool> {
    match client
        .value("SELECT format('{}', CAST('0.5' AS DOUBLE))")
        .await
    {
        Err(error) if error.reason.is_transient() => Err(error),
        answer => Ok(answer.ok().flatten().as_deref() == Some("0.5")),
    }
}

#[async_trait]
impl Database for Doris {
    fn dialect(&self) -> &dyn Dialect {
        &self.0.dialect
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(
            connection::DorisConnection::open(self.0.clone()).await?,
        ))
    }
}
