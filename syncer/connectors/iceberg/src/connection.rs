//! Hands each call to the connection's thread.

use std::sync::Arc;

use async_trait::async_trait;
use redoflow_core::data::Batch;
use redoflow_core::db::blocking::Blocking;
use redoflow_core::db::{
    Action, Catalog, Connection, Counts, MarkerStore, Outlet, Scan, Server, Sink, Sql, Store,
    StoredMarkers, Table, TableChange, TableKind, TableName, TableReader, Write, Writer,
};
use redoflow_core::{Result, bail};

use crate::address::Address;
use crate::commit::ledger;
use crate::lake::Lake;
use crate::session::Session;
use crate::{Shared, alter, lock};

pub struct LakeConnection {
    shared: Arc<Shared>,
    session: Blocking<Session>,
}

impl LakeConnection {
    pub async fn open(shared: Arc<Shared>) -> Result<LakeConnection> {
        let runtime = tokio::runtime::Handle::current();
        let own = shared.clone();
        let open = move || Lake::open(own, runtime).map(Session::new);
        Ok(LakeConnection {
            shared,
            session: Blocking::spawn("iceberg", open).await?,
        })
    }
}

impl Connection for LakeConnection {
    fn sql(&mut self) -> Result<&mut dyn Sql> {
        bail!(Unsupported, "Iceberg runs no SQL")
    }

    fn reader(&mut self) -> Result<&mut dyn TableReader> {
        bail!(Unsupported, "Iceberg can only be a target")
    }

    fn store(&mut self) -> Result<&mut dyn Store> {
        Ok(self)
    }

    fn marker_store(&mut self) -> Result<&mut dyn MarkerStore> {
        Ok(self)
    }
}

#[async_trait]
impl Catalog for LakeConnection {
    async fn server(&mut self) -> Result<Server> {
        // A wrong warehouse shows here, and would later pass for missing tables.
        self.schemas().await?;
        // A table's own identity is its UUID, which a new address of the catalog does not change.
        let identity = match &self.shared.address {
            Address::Folder(path) => format!("iceberg:{}", path.display()),
            Address::Rest { warehouse, .. } => format!("iceberg://{warehouse}"),
        };
        Ok(Server {
            identity,
            user: String::new(),
            default_schema: self.shared.dialect.options.namespace().into(),
        })
    }

    async fn schemas(&mut self) -> Result<Vec<String>> {
        self.session.call(|it| it.lake.catalog.namespaces()).await
    }

    async fn tables(&mut self, schema: &str) -> Result<Vec<(String, TableKind)>> {
        let schema = schema.to_owned();
        let names = self
            .session
            .call(move |it| it.lake.catalog.tables(&schema))
            .await?;
        Ok(names
            .into_iter()
            .map(|name| (name, TableKind::Table))
            .collect())
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<Table>> {
        let table = table.clone();
        self.session.call(move |it| it.describe(&table)).await
    }
}

#[async_trait]
impl Sink for LakeConnection {
    async fn begin(&mut self, writer: &Writer) -> Result<()> {
        let writer = writer.clone();
        let begin = |session: &mut Session| {
            session.begin(writer);
            Ok(())
        };
        self.session.call(begin).await
    }

    /// It does not know what the table has, so it counts the rows that it is given.
    async fn write(&mut self, write: &Write, batch: &Batch) -> Result<Counts> {
        let counts = match write.action {
            Action::Delete => Counts::deleted(batch.len() as u64),
            _ => Counts::written(batch.len(), batch.len() as u64),
        };
        let (write, batch) = (write.clone(), batch.clone());
        self.session
            .call(move |it| it.write(&write, &batch))
            .await?;
        Ok(counts)
    }

    async fn commit(&mut self) -> Result<()> {
        self.session.call(Session::commit).await
    }
}

#[async_trait]
impl Store for LakeConnection {
    async fn read(&mut self, scan: &Scan, outlet: Outlet) -> Result<()> {
        let scan = scan.clone();
        self.session.call(move |it| it.read(&scan, &outlet)).await
    }

    async fn count(&mut self, scan: &Scan, enough: u64) -> Result<u64> {
        let scan = scan.clone();
        self.session.call(move |it| it.count(&scan, enough)).await
    }

    async fn clear(&mut self, write: &Write) -> Result<u64> {
        let write = write.clone();
        self.session.call(move |it| it.clear(&write)).await
    }

    async fn alter(&mut self, change: &TableChange) -> Result<()> {
        let change = change.clone();
        self.session
            .call(move |it| alter::apply(&it.lake, &change))
            .await
    }
}

#[async_trait]
impl MarkerStore for LakeConnection {
    async fn rehearse(&mut self, resource: &str) -> Result<()> {
        let resource = resource.to_owned();
        self.session
            .call(move |it| ledger::rehearse(&it.lake, &resource))
            .await
    }

    async fn markers(&mut self, resource: &str) -> Result<StoredMarkers> {
        let resource = resource.to_owned();
        self.session
            .call(move |it| ledger::markers(&it.lake, &resource))
            .await
    }

    async fn take_over(
        &mut self,
        writer: &Writer,
        worker: usize,
        workers: usize,
    ) -> Result<StoredMarkers> {
        let writer = writer.clone();
        let take_over = move |session: &mut Session| {
            let (tenure, markers) = ledger::take_over(&session.lake, &writer, worker, workers)?;
            *lock(&session.lake.shared.tenure) = Some(tenure);
            Ok(markers)
        };
        self.session.call(take_over).await
    }

    async fn mark(&mut self, notes: Vec<(String, String)>) -> Result<()> {
        let mark = |session: &mut Session| {
            session.markers.extend(notes);
            Ok(())
        };
        self.session.call(mark).await
    }
}
