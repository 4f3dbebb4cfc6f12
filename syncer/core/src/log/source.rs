//! The session that reads a database's log.

use std::collections::BTreeMap;

use async_trait::async_trait;
use jiff::Timestamp;
use jiff::tz::Offset;
use redoflow_crds::state::stream::{Gtids, Position, Scn};
use tokio::sync::{mpsc, watch};

use super::{Event, Layout, Moments, Observation, Slot};
use crate::db::{Table, TableName};
use crate::spool::Spool;
use crate::{Error, Result, bail};

/// An SCN is a place in the log. Commits have rising ones, and several may share one.
///
/// A source changes nothing that the application can see. It never passes over a part of the log:
/// where one is missing, it fails with `RedoMissing`.
///
/// The defaults suit a log that gives each transaction in one piece, at its commit.
#[async_trait]
pub trait ChangeSource: Send + Sync {
    /// Its SCN is at or after every commit so far, and a mark soon reaches it.
    async fn observe(&self) -> Result<Observation>;

    /// It writes nothing.
    async fn obstacles(&self, tables: Vec<Table>) -> Result<Obstacles>;

    /// The SCN of the last write that left nothing in the log, or the lowest SCN. `None` if this
    /// login may not know.
    async fn last_unlogged_write(&self) -> Result<Option<Scn>> {
        Ok(None)
    }

    /// Whether the table's own settings allow such a write.
    async fn allows_unlogged_writes(&self, _table: &TableName) -> Result<bool> {
        Ok(false)
    }

    /// It must be asked about each table that is then captured.
    async fn stored(&self, table: &Table) -> Result<Stored>;

    async fn end(&self) -> Result<LogEnd>;

    /// Why the database may have lost commits that `position` has, as after a restore or a
    /// failover. `None` if its history goes on from there.
    async fn fork(&self, position: &Position, end: &LogEnd) -> Result<Option<String>>;

    /// Whether the log is whole from `position` on.
    async fn can_resume(&self, position: &Position) -> Result<bool>;

    /// An SCN from before every transaction that was open at `past`, or that is open now. `None`
    /// if reading need not go back for those.
    async fn before_open_transactions(&self, _past: Option<Scn>) -> Result<Option<Scn>> {
        Ok(None)
    }

    /// `offset` is that of the server's clock.
    async fn scn_at(&self, _time: Timestamp, _offset: Offset) -> Result<Scn> {
        bail!(Unsupported, "this source's log cannot be searched by time")
    }

    fn slot(&self) -> Option<&dyn Slot> {
        None
    }

    /// For a database without [`super::Flashback`]. It is used while the source follows the log.
    fn moments(&self) -> Option<Box<dyn Moments>> {
        None
    }

    /// Sends each transaction that the subscription's position lacks, once, whole, and in the order
    /// of the commits. It goes on until it fails, which it also does once nobody listens.
    ///
    /// A commit is in the log before other sessions see it. Neither it nor a mark after it is sent
    /// until they do, so that no later read of a table is behind the stream.
    async fn follow(
        self: Box<Self>,
        subscription: Subscription,
        events: mpsc::Sender<Result<Event>>,
    ) -> Result<()>;
}

/// What keeps changes from being read. Each error names its fix.
#[derive(Default)]
pub struct Obstacles {
    pub of_database: Vec<Error>,
    /// With an entry for each table that was asked about.
    pub by_table: BTreeMap<TableName, Vec<Error>>,
    /// These hold only for a mapping that reads the column.
    pub by_column: BTreeMap<TableName, Vec<(String, Error)>>,
    pub old_keys: BTreeMap<TableName, OldKeys>,
    /// The log has no generated column, and the source cannot show an earlier value of one.
    pub lacks_generated_values: bool,
}

/// For a table whose log has only some columns of a row as it was before a change.
pub struct OldKeys {
    pub columns: Vec<String>,
    /// The columns whose large values it lacks in the new row too, unless they have changed.
    pub large: Vec<String>,
    /// The statements after which it has them all.
    pub fix: Vec<String>,
}

/// As many of `statements` as a message has room for. `check --grants` prints them all.
pub fn as_advice(statements: &[String]) -> String {
    const MOST_STATEMENTS: usize = 20;
    statements[..statements.len().min(MOST_STATEMENTS)].join("; ")
}

/// Just after some commit.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub scn: Scn,
    pub gtids: Option<Gtids>,
}

/// Where the log has got to.
pub struct LogEnd {
    pub place: Place,
    /// The lowest SCN that a later commit can have.
    pub next_scn: Scn,
    /// In place of the server's identity, where a position holds on other servers too.
    pub database: Option<String>,
    /// It changes when the database's history may have forked. See [`ChangeSource::fork`].
    pub incarnation: String,
}

pub struct Subscription {
    pub tables: Vec<Captured>,
    /// The DDL of every schema is wanted, and not only of those of `tables`.
    pub watches_every_schema: bool,
    pub position: Position,
    /// For the open transactions that outgrow memory.
    pub spool: Spool,
    /// No saved position needs the log up to here. A source that tells its server keeps this until
    /// it has told the last value, and any other drops it.
    pub acknowledged: watch::Receiver<Scn>,
}

#[derive(Clone, Debug, Default)]
pub struct Stored {
    /// Its own, its partitions' and, if it is index-organized, its top index's.
    pub object_ids: Vec<u64>,
    /// An SCN from after they were listed.
    pub listed_at: Scn,
    pub layout: Layout,
    pub is_index_organized: bool,
    /// The columns that may be too long for their row, and are logged like LOBs.
    pub extended_strings: Vec<String>,
    /// The columns that are [`super::Logged::Sometimes`].
    pub partly_logged: Vec<String>,
    /// For a log without DDL: what the catalog shows of the table. It is saved, and later given to
    /// [`super::LogDialect::effects_between`].
    pub signature: String,
    /// A foreign key may change its rows, and the log then lacks those changes.
    pub has_unlogged_cascades: bool,
}

/// A table whose changes are wanted.
#[derive(Clone, Debug, Default)]
pub struct Captured {
    pub name: TableName,
    /// Its own and its partitions'. They outlast a rename or a drop.
    pub object_ids: Vec<u64>,
    /// A partition that was gone by this SCN is not among them.
    pub listed_at: Scn,
    /// Its rows have no ROWID in the redo.
    pub is_index_organized: bool,
    /// None of its LOBs is wanted, so their pieces need not be kept.
    pub ignores_lobs: bool,
}
