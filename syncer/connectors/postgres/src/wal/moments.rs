//! The snapshots from which a stream copies its tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use redoflow_core::db::{Snapshot, Table};
use redoflow_core::log::{Commit, Moment, MomentRequest, Moments, Reading, Visibility};
use redoflow_core::{Reason, Result};
use tokio::sync::Mutex;

use super::visibility::Visible;
use super::{end_of_log, id_of};
use crate::Postgres;
use crate::dialect::qualified;
use crate::errors::classify;
use crate::link::Link;
use crate::session::Session;

/// Below the usual `deadlock_timeout`, so that it is never the application that has to give way.
const LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '500ms'";
const PATIENCE: Duration = Duration::from_secs(10);

/// A transaction keeps these locks until other sessions see its commit. A prepared one has no pid.
const WRITERS: &str = "
    SELECT relation, virtualtransaction, coalesce('pid ' || pid, 'a prepared transaction'), pid IS NULL FROM pg_locks
    WHERE locktype = 'relation' AND granted AND mode = 'RowExclusiveLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

pub struct Snapshots {
    database: Arc<Postgres>,
    link: Arc<Link>,
    early_writers: Mutex<EarlyWriters>,
}

/// The transactions that had written to a table when its copy was first asked for. Their earlier
/// rows may be from before the table was published, and their commits from before the position.
#[derive(Default)]
struct EarlyWriters {
    by_table: BTreeMap<u32, BTreeSet<String>>,
    /// When the wait began, or was last reported.
    waiting_since: Option<Instant>,
}

impl Snapshots {
    pub fn new(database: Arc<Postgres>, link: Arc<Link>) -> Snapshots {
        Snapshots {
            database,
            link,
            early_writers: Mutex::default(),
        }
    }

    async fn have_early_writers_ended(&self, tables: &[&Table]) -> Result<bool> {
        let locks = self.link.rows(WRITERS, &[]).await?;
        let mut early = self.early_writers.lock().await;
        let mut awaited = None;
        for table in tables {
            let members = table
                .family
                .members
                .iter()
                .filter_map(|member| member.id.parse().ok());
            let relations = BTreeSet::from_iter(members.chain([id_of(table)]));
            let known = early.by_table.get(&id_of(table));
            // A transaction may get another name when it is prepared.
            let is_early = |lock: &&tokio_postgres::Row| {
                let is_known = |names: &BTreeSet<String>| {
                    names.contains(lock.get::<_, &str>(1)) || !names.is_empty() && lock.get(3)
                };
                relations.contains(&lock.get(0)) && known.is_none_or(is_known)
            };
            let open = Vec::from_iter(locks.iter().filter(is_early));
            if let Some(lock) = open.first() {
                awaited = Some((&table.name, lock.get::<_, &str>(2)));
            }
            early
                .by_table
                .insert(id_of(table), open.iter().map(|lock| lock.get(1)).collect());
        }
        let Some((table, session)) = awaited else {
            early.waiting_since = None;
            return Ok(true);
        };
        if early
            .waiting_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            > PATIENCE
        {
            tracing::warn!(
                "the copy of {table} waits for the open transaction of {session} to end"
            );
            early.waiting_since = Some(Instant::now() + 6 * PATIENCE);
        }
        Ok(false)
    }
}

#[async_trait]
impl Moments for Snapshots {
    /// The tables are locked first, since one that is rewritten looks empty to older snapshots.
    async fn take(&self, request: MomentRequest<'_>) -> Result<Option<Moment>> {
        if !self.have_early_writers_ended(request.copied).await? {
            return Ok(None);
        }
        let (holder, login) = self.database.open_link().await?;
        let mut opening = format!("BEGIN; {LOCK_TIMEOUT}");
        for table in request.tables {
            opening += &format!("; SELECT FROM {} LIMIT 0", qualified(&table.name));
        }
        match holder
            .client
            .batch_execute(&opening)
            .await
            .map_err(classify)
        {
            Err(error) if error.reason == Reason::DatabaseBusy => return Ok(None),
            outcome => outcome?,
        }
        let row = holder
            .row("SELECT pg_export_snapshot(), txid_current_snapshot()::text")
            .await?;
        let end = end_of_log(&self.link).await?;
        let visible = Visible::parse(row.get(1))?;
        let visibility = move |commit: &Commit| match commit.xid.parse() {
            Ok(xid) if visible.sees(xid) => Visibility::Seen,
            Ok(_) => Visibility::Unseen,
            Err(_) => Visibility::Unknown,
        };
        let holder = Session::new(holder, self.database.dialect.clone(), login.version);
        Ok(Some(Moment {
            reading: Reading::Shared(Snapshot(row.get(0)), Box::new(holder)),
            end,
            visibility: Box::new(visibility),
        }))
    }
}
