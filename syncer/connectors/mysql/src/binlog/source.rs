//! [`ChangeSource`] for MySQL and MariaDB.

use std::sync::Arc;

use async_trait::async_trait;
use redoflow_core::Result;
use redoflow_core::db::Table;
use redoflow_core::log::{
    ChangeSource, Event, Layout, LogDialect, LogEnd, Moments, Observation, Obstacles, Stored,
    Subscription,
};
use redoflow_crds::state::stream::{ClockReading, Position};
use tokio::sync::{Mutex, mpsc};

use super::cascades::cascades;
use super::dialect::{Binlog, place_of};
use super::follow::{Follower, LastXaCommit, sets_of};
use super::moments::Snapshots;
use super::server::Server;
use super::status::Status;
use super::watch::{Planned, PlannedTable};
use super::wire::Dump;
use super::{generated, history, readiness};
use crate::{Flavor, catalog};

pub struct BinlogSource {
    server: Arc<Server>,
    flavor: Flavor,
    status: Mutex<Status>,
    planned: Mutex<Planned>,
    last_xa_commit: LastXaCommit,
}

impl BinlogSource {
    pub async fn open(server: Arc<Server>) -> Result<BinlogSource> {
        let session = server.session().await?;
        Ok(BinlogSource {
            server,
            flavor: session.flavor,
            status: Mutex::new(Status::new(session)),
            planned: Mutex::default(),
            last_xa_commit: LastXaCommit::default(),
        })
    }
}

#[async_trait]
impl ChangeSource for BinlogSource {
    async fn observe(&self) -> Result<Observation> {
        let mut status = self.status.lock().await;
        let clock = ClockReading {
            scn: status.visible().await?.scn(),
            time: status.session.clock().await?.now,
            offset: 0,
        };
        Ok(Observation {
            clock,
            forces_logging: true,
        })
    }

    async fn obstacles(&self, tables: Vec<Table>) -> Result<Obstacles> {
        readiness::obstacles(&self.server, &mut *self.status.lock().await, &tables).await
    }

    async fn stored(&self, table: &Table) -> Result<Stored> {
        let status = &mut *self.status.lock().await;
        let binary = format!(
            "SELECT 1 FROM information_schema.tables WHERE {} AND table_collation = 'binary'",
            catalog::is_table(&table.name)
        );
        let planned = PlannedTable {
            table: table.clone(),
            is_binary: status.session.client.value(&binary).await?.is_some(),
            recomputed: generated::recomputed(status, table).await?,
            described_by: status.visible().await?.scn(),
        };
        let listed_at = planned.described_by;
        self.planned
            .lock()
            .await
            .insert(table.name.clone(), planned);
        Ok(Stored {
            listed_at,
            layout: Layout::of(&table.columns),
            has_unlogged_cascades: table.foreign_keys.iter().any(cascades),
            ..Stored::default()
        })
    }

    async fn end(&self) -> Result<LogEnd> {
        let place = place_of(&self.status.lock().await.visible().await?);
        // The GTIDs tell the database from any other, on each of its servers.
        let database = match self.flavor {
            Flavor::MySql => "mysql",
            Flavor::MariaDb => "mariadb",
        };
        Ok(LogEnd {
            next_scn: Binlog.after(place.scn),
            place,
            database: Some(database.into()),
            incarnation: String::new(),
        })
    }

    async fn fork(&self, position: &Position, _end: &LogEnd) -> Result<Option<String>> {
        let (reached, _) = sets_of(position.gtids.as_ref())?;
        history::fork(&mut *self.status.lock().await, &reached).await
    }

    async fn can_resume(&self, position: &Position) -> Result<bool> {
        let (_, after) = sets_of(position.gtids.as_ref())?;
        Dump::open(&self.server, self.flavor, 0, &after)
            .await?
            .begins()
            .await
    }

    fn moments(&self) -> Option<Box<dyn Moments>> {
        Some(Box::new(Snapshots {
            server: self.server.clone(),
            flavor: self.flavor,
            last_xa_commit: self.last_xa_commit.clone(),
        }))
    }

    async fn follow(
        self: Box<Self>,
        subscription: Subscription,
        events: mpsc::Sender<Result<Event>>,
    ) -> Result<()> {
        let (status, planned) = (self.status.into_inner(), self.planned.into_inner());
        let (server, last_xa_commit) = (self.server, self.last_xa_commit);
        let start = Follower::start(
            &server,
            status,
            subscription,
            planned,
            last_xa_commit,
            events,
        );
        start.await?.run().await
    }
}
