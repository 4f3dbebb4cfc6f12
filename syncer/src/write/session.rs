//! One connection's transactions on the target.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::search::Search;
use super::{Note, Target, watch_for_locks};
use crate::data::Batch;
use crate::db::{Connection, Counts, Pooled, TableName, Write};
use crate::plan::Load;
use crate::transform::Reject;
use crate::{Reason, Result};

/// Fewer rows are halved sooner than the target could name its suspects.
const WORTH_ASKING: usize = 16;

/// Dropping it rolls back. Each method takes the name of the feed whose figures it counts in.
pub struct Session {
    target: Target,
    connection: Pooled,
    in_transaction: bool,
    /// [`crate::db::Writer::work`] for the next transaction.
    pub work: Option<String>,
    /// They reach the progress figures when they commit.
    uncommitted: BTreeMap<String, Counts>,
    /// The first reject of each feed in the open transaction.
    examples: BTreeMap<String, String>,
}

impl Session {
    pub(super) fn new(target: Target, connection: Pooled) -> Self {
        Session {
            target,
            connection,
            in_transaction: false,
            work: None,
            uncommitted: BTreeMap::new(),
            examples: BTreeMap::new(),
        }
    }

    /// Writes every row that the target takes, and [`Session::reject`]s the others.
    pub async fn write(&mut self, feed: &str, write: &Write, batch: &Batch) -> Result<()> {
        let allowance = usize::try_from(self.target.0.rejects.allowance()).unwrap_or(usize::MAX);
        let refused = self.write_sound_rows(feed, write, batch, allowance).await?;
        let rejects: Vec<_> =
            refused.into_iter().map(|(index, cause)| Reject::of(write, batch.row(index), cause)).collect();
        self.reject(feed, &write.table, &rejects).await
    }

    /// Finds the rows that the target refuses, and writes the rest.
    /// It gives each refused row's index and cause, and stops early once there are more than `allowance`.
    pub async fn write_sound_rows(
        &mut self,
        feed: &str,
        write: &Write,
        batch: &Batch,
        allowance: usize,
    ) -> Result<Vec<(usize, String)>> {
        let (mut search, mut refused) = (Search::new(batch.len(), self.target.0.batch_rows), Vec::new());
        let mut may_ask = true;
        while let Some(rows) = search.next().filter(|_| refused.len() <= allowance) {
            let is_all = rows.len() == batch.len();
            let part =
                if is_all { Cow::Borrowed(batch) } else { Cow::Owned(rows.iter().map(|&at| batch.row(at)).collect()) };
            let cause = match self.write_whole(feed, write, &part).await {
                Err(error) if error.reason == Reason::RowRejected => error.message,
                outcome => {
                    outcome.map_err(|error| error.at(&write.table))?;
                    continue;
                }
            };
            let mut suspects = Vec::new();
            if let [row] = rows {
                refused.push((*row, cause));
            } else if may_ask && rows.len() > WORTH_ASKING {
                suspects = self.connection.suspects(write, &part).await?;
                may_ask = !suspects.is_empty();
            }
            search.narrow(&suspects);
        }
        refused.sort_unstable();
        Ok(refused)
    }

    /// Writes all of the batch, or with `RowRejected` none of it, and the transaction goes on.
    pub async fn write_whole(&mut self, feed: &str, write: &Write, batch: &Batch) -> Result<()> {
        let target = self.target.clone();
        let writing = self.transaction().await?.write(write, batch);
        let counts = watch_for_locks(&target.0.pool, &target.0.progress, &write.table, writing).await?;
        self.count(feed, counts);
        Ok(())
    }

    /// Deletes the rows with these keys, or marks them.
    pub async fn remove(&mut self, feed: &str, load: &Load, keys: &Batch) -> Result<()> {
        if load.marker.is_none() {
            return self.write(feed, &load.removal(), keys).await;
        }
        let before = self.uncommitted.remove(feed).unwrap_or_default();
        self.write(feed, &load.removal(), &load.removal_rows(keys)).await?;
        let marked = self.uncommitted.remove(feed).unwrap_or_default();
        self.count(feed, before);
        self.count(feed, Counts { rejected: marked.rejected, ..Counts::deleted(marked.written) });
        Ok(())
    }

    /// Keeps rows in `redoflow_rejects`, or fails once the error limit is passed.
    pub async fn reject(&mut self, feed: &str, table: &TableName, rejects: &[Reject]) -> Result<()> {
        let Some(first) = rejects.first() else { return Ok(()) };
        let shared = self.target.0.clone();
        let limits = &shared.pool.dialect().capabilities().limits;
        let (write, rows) = shared.rejects.admit(&shared.writer.name, table, rejects, limits)?;
        self.transaction().await?.write(write, &rows).await.map_err(|error| error.at(&write.table))?;
        self.count(feed, Counts { rejected: rejects.len() as u64, ..Counts::default() });
        self.examples.entry(feed.to_owned()).or_insert_with(|| shared.rejects.describe(table, first));
        Ok(())
    }

    /// Runs a statement on `table` within the transaction.
    pub async fn execute(&mut self, table: &TableName, sql: &str) -> Result<u64> {
        let target = self.target.clone();
        let running = self.transaction().await?.execute(sql, &[]);
        watch_for_locks(&target.0.pool, &target.0.progress, table, running).await.map_err(|error| error.at(table))
    }

    /// The connection, inside the open transaction.
    pub async fn transaction(&mut self) -> Result<&mut dyn Connection> {
        if !self.in_transaction {
            let writer = self.target.writer(self.target.0.worker, self.connection.slot(), self.work.take());
            self.connection.begin(&writer).await?;
            self.in_transaction = true;
        }
        Ok(&mut *self.connection)
    }

    pub fn count(&mut self, feed: &str, counts: Counts) {
        *self.uncommitted.entry(feed.to_owned()).or_default() += counts;
        self.target.0.progress.advance();
    }

    /// What the open transaction has done so far.
    pub fn uncommitted(&self) -> Counts {
        self.uncommitted.values().copied().sum()
    }

    /// Commits, unless a newer writer has taken over. A target with transactions keeps `notes` with the data.
    pub async fn commit(&mut self, notes: &[Note]) -> Result<Counts> {
        let shared = self.target.0.clone();
        if let Some(ledger) = shared.ledger.as_ref().filter(|_| self.in_transaction || !notes.is_empty()) {
            let slot = self.connection.slot();
            ledger.seal(self.transaction().await?, shared.pool.dialect(), &shared.writer, slot, notes).await?;
        }
        if std::mem::take(&mut self.in_transaction) {
            self.connection.commit().await?;
        }
        let total = self.uncommitted();
        std::mem::take(&mut self.uncommitted)
            .into_iter()
            .for_each(|(feed, counts)| shared.progress.count(&feed, counts));
        for (feed, example) in std::mem::take(&mut self.examples) {
            shared.progress.warn(
                Reason::RowsRejected,
                &feed,
                format!("rows are kept in redoflow_rejects, such as: {example}"),
            );
        }
        shared.progress.figures().retrying = None;
        Ok(total)
    }

    /// Commits, and gives the connection back.
    pub async fn finish(mut self, notes: &[Note]) -> Result<Counts> {
        let counts = self.commit(notes).await?;
        self.connection.release();
        Ok(counts)
    }
}
