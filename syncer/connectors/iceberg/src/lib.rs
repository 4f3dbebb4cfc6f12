//! Apache Iceberg: format 2 tables in Parquet, in a folder or behind a REST catalog.
//!
//! A transaction first writes its files, which no table lists yet. It commits by noting them, with
//! its markers, in its resource's [`commit::ledger`]. Then they are published table by table, by
//! this process or else by the next to take over.
//!
//! Everything below [`connection`] blocks, and runs on its connection's own thread.

mod address;
mod alter;
mod catalog;
mod commit;
mod connection;
mod dialect;
mod files;
mod format;
mod http;
mod lake;
mod read;
mod session;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use redoflow_core::db::{Connection, Database, Dialect, Role, Settings};
use redoflow_core::{Result, bail};

use address::Address;
use connection::LakeConnection;
use dialect::IcebergDialect;

struct Iceberg(Arc<Shared>);

/// What the connections of one process have in common.
struct Shared {
    settings: Settings,
    address: Address,
    dialect: IcebergDialect,
    manifests: lake::ManifestCache,
    /// `None` until it takes over. A commit holds the lock to its end.
    tenure: std::sync::Mutex<Option<commit::ledger::Tenure>>,
}

pub fn open(settings: Settings) -> Result<Arc<dyn Database>> {
    if settings.role == Role::Source {
        bail!(InvalidSpec, "spec.source.url: Iceberg can only be a target");
    }
    if !settings.endpoint.session_sql.is_empty() {
        bail!(InvalidSpec, "Iceberg runs no SQL; leave out `sessionSql`");
    }
    Ok(Arc::new(Iceberg(Arc::new(Shared {
        address: Address::parse(&settings.url()?)?,
        dialect: IcebergDialect::new(settings.endpoint.iceberg.clone().unwrap_or_default()),
        settings,
        manifests: Default::default(),
        tenure: Default::default(),
    }))))
}

#[async_trait]
impl Database for Iceberg {
    fn dialect(&self) -> &dyn Dialect {
        &self.0.dialect
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(LakeConnection::open(self.0.clone()).await?))
    }
}

/// A panic elsewhere leaves nothing half changed under these locks.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
