//! What a stream keeps in a source that logs only the tables, and holds only the log, that a reader
//! has asked for.

use std::collections::BTreeSet;

use async_trait::async_trait;
use redoflow_crds::state::stream::Scn;

use crate::Result;
use crate::db::{Table, TableName};

/// A replication slot and its publication. Nothing here changes one that a DBA has made.
#[async_trait]
pub trait Slot: Send + Sync {
    /// Stops publishing the tables whose own writes that would make fail.
    async fn spare_application(&self) -> Result<()>;

    /// Those whose changes are not logged for it.
    async fn unpublished(&self, tables: &[&Table]) -> Result<Vec<TableName>>;

    /// Has the changes of these tables logged from now on.
    async fn publish(&self, tables: &[&Table]) -> Result<()>;

    /// Stops publishing all but the tables with these [`super::Stored::object_ids`].
    async fn publish_only(&self, object_ids: &BTreeSet<u64>) -> Result<()>;

    /// Gives up the log that it holds, and holds the log from now on.
    async fn renew(&self) -> Result<()>;

    /// `None` if there is no slot.
    async fn retention(&self) -> Result<Option<SlotRetention>>;

    /// Drops the slot and then the publication, and names what it dropped. It fails with
    /// `DatabaseBusy` while the slot is being read.
    async fn release(&self) -> Result<Vec<String>>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct SlotRetention {
    pub name: String,
    /// It has given up the log up to here.
    pub confirmed: Scn,
    /// What it makes the server keep.
    pub retained_bytes: u64,
    /// How much more may be written before the server gives it up. `None` if it never does.
    pub safe_bytes: Option<u64>,
    /// The server has given it up.
    pub is_lost: bool,
}
