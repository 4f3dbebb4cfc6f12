//! A stream's source: the write-ahead log, as the plugin `pgoutput` decodes it.
//!
//! ```text
//! replication connection -> message -> Assembler -> Transaction -> WalEntries -> rows
//! ordinary connection    -> facts (the log has no DDL), and which commits are visible
//! ```
//!
//! A commit's SCN is the LSN at which its record ends.

mod assembler;
mod connection;
mod dialect;
mod entries;
mod facts;
mod follow;
mod former;
mod login;
mod message;
mod moments;
mod obstacles;
mod signature;
mod slot;
mod text;
mod timeline;
mod visibility;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use jiff::Timestamp;
use redoflow_core::db::Table;
use redoflow_core::log::{
    ChangeSource, Event, Layout, LogEnd, Moments, Observation, Obstacles, Place, Slot, Stored,
    Subscription,
};
use redoflow_core::{Result, bail};
use redoflow_crds::state::stream::{ClockReading, Position, Scn};
use tokio::sync::{OnceCell, mpsc};

pub use self::dialect::WalDialect;
use self::facts::Facts;
use self::signature::Signature;
use self::timeline::Timelines;
use crate::link::Link;
use crate::{Host, Postgres};

/// At a page's start the insert position is after the header, where no record can end.
const END: &str = "
    SELECT (lsn - CASE WHEN lsn % segment = 40 THEN 40 WHEN lsn % page = 24 THEN 24 ELSE 0 END), flushed
    FROM (SELECT (pg_current_wal_insert_lsn() - '0/0')::int8 AS lsn, (pg_current_wal_flush_lsn() - '0/0')::int8 AS flushed,
                 current_setting('wal_block_size')::int8 AS page,
                 pg_size_bytes(current_setting('wal_segment_size')) AS segment OFFSET 0) wal";

const FLUSH: &str =
    "SET LOCAL synchronous_commit = local; SELECT pg_logical_emit_message(true, 'redoflow', '')";

pub struct Wal {
    database: Arc<Postgres>,
    link: Arc<Link>,
    /// Where `link` leads.
    host: Host,
    version: i32,
    slot: Named,
    publication: Named,
    timelines: OnceCell<Timelines>,
    /// As it was before any plan that uses this source.
    table_list: String,
    /// Of the tables that have been [`ChangeSource::stored`], by their ids.
    planned: Mutex<BTreeMap<u32, Facts>>,
}

/// A slot or a publication.
struct Named {
    name: String,
    /// Otherwise a DBA has made it, and it is never changed.
    is_own: bool,
}

impl Named {
    /// A person may name one that we once made, and it is then theirs.
    fn is_given_as(&self, name: &str) -> bool {
        !self.is_own && self.name == name
    }
}

impl Wal {
    pub async fn open(database: Arc<Postgres>) -> Result<Wal> {
        let (link, login) = database.open_link().await?;
        if login.is_pooled {
            bail!(
                Unsupported,
                "the URL leads to a connection pooler, and a stream needs the server's own sessions; give the server's host and port"
            );
        }
        let given = database
            .settings
            .endpoint
            .postgres
            .clone()
            .unwrap_or_default();
        let name = |given: Option<String>| Named {
            is_own: given.is_none(),
            name: given.unwrap_or_else(|| database.own_name().to_owned()),
        };
        Ok(Wal {
            slot: name(given.slot),
            publication: name(given.publication),
            table_list: facts::table_list(&link).await?,
            link: Arc::new(link),
            host: login.host,
            version: login.version,
            database,
            timelines: OnceCell::new(),
            planned: Mutex::default(),
        })
    }

    async fn timelines(&self) -> Result<&Timelines> {
        self.timelines
            .get_or_try_init(|| Timelines::read(self))
            .await
    }

    async fn facts(&self, ids: &[u32]) -> Result<BTreeMap<u32, Facts>> {
        facts::read(&self.link, ids, &self.publication.name).await
    }

    async fn facts_of(&self, table: &Table) -> Result<Facts> {
        let id = id_of(table);
        match self.facts(&[id]).await?.remove(&id) {
            Some(facts) => Ok(facts),
            None => bail!(DatabaseBusy, "{} has just been dropped", table.name),
        }
    }
}

fn id_of(table: &Table) -> u32 {
    table.id.parse().expect("a table's id is its OID")
}

/// After every commit so far. The server sends only the log that is on disk, and may leave the rest
/// in memory for many seconds, so a tiny commit takes it there.
async fn end_of_log(link: &Link) -> Result<Scn> {
    let row = link.rows(END, &[]).await?.remove(0);
    let (end, flushed): (i64, i64) = (row.get(0), row.get(1));
    if flushed < end {
        // Where this login may not write a message, the stream only waits longer.
        _ = link.client.batch_execute(FLUSH).await;
    }
    Ok(Scn::new(end.unsigned_abs()))
}

#[async_trait]
impl ChangeSource for Wal {
    async fn observe(&self) -> Result<Observation> {
        let clock = ClockReading {
            scn: end_of_log(&self.link).await?,
            time: Timestamp::now(),
            offset: 0,
        };
        Ok(Observation {
            clock,
            forces_logging: true,
        })
    }

    async fn obstacles(&self, tables: Vec<Table>) -> Result<Obstacles> {
        obstacles::find(self, &tables).await
    }

    async fn stored(&self, table: &Table) -> Result<Stored> {
        let listed_at = follow::flushed(&self.link).await?;
        let facts = self.facts_of(table).await?;
        if !facts.describe(table) {
            bail!(DatabaseBusy, "{} has just been altered", table.name);
        }
        let own = facts.clone().without(&table.family.left_out);
        let stored = Stored {
            object_ids: own.members.iter().map(|it| it.id.into()).collect(),
            listed_at,
            layout: Layout::of(&table.columns),
            partly_logged: own.partly_logged(),
            signature: Signature::read(&self.link, &own).await?.to_string(),
            ..Stored::default()
        };
        let mut planned = self.planned.lock().unwrap_or_else(PoisonError::into_inner);
        planned.insert(id_of(table), facts);
        Ok(stored)
    }

    async fn end(&self) -> Result<LogEnd> {
        let scn = end_of_log(&self.link).await?;
        Ok(LogEnd {
            place: Place { scn, gtids: None },
            next_scn: Scn::new(scn.get() + 1),
            database: None,
            incarnation: self.timelines().await?.present(),
        })
    }

    async fn fork(&self, position: &Position, end: &LogEnd) -> Result<Option<String>> {
        Ok(self.timelines().await?.fork(position, end.place.scn))
    }

    async fn can_resume(&self, position: &Position) -> Result<bool> {
        let slot = self.retention().await?;
        Ok(slot.is_some_and(|slot| !slot.is_lost && slot.confirmed <= position.scn))
    }

    fn slot(&self) -> Option<&dyn Slot> {
        Some(self)
    }

    fn moments(&self) -> Option<Box<dyn Moments>> {
        let moments = moments::Snapshots::new(self.database.clone(), self.link.clone());
        Some(Box::new(moments))
    }

    async fn follow(
        self: Box<Self>,
        subscription: Subscription,
        events: mpsc::Sender<Result<Event>>,
    ) -> Result<()> {
        follow::run(&self, subscription, &events).await
    }
}
