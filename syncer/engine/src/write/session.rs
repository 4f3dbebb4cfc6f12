//! One connection's transactions on the target.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use redoflow_core::data::Batch;
use redoflow_core::db::{Connection, Counts, Expected, Pooled, Table, TableName, Write};
use redoflow_core::{Error, Reason, RejectKind, Result, bail, error};

use super::backlog::guards;
use super::outcomes::Due;
use super::rejects::{Fidelity, Record, Tally};
use super::search::Search;
use super::{CommitMarker, RecordId, StoredMarker, Target, watch_for_locks};
use crate::plan::TargetPlan;
use crate::transform::Reject;

/// Fewer rows are halved sooner than the target could name its suspects.
const WORTH_ASKING: usize = 16;

/// Figures by mapping.
pub type MappingCounts = BTreeMap<String, Counts>;

/// The rows of a batch that were not written, by their indexes.
pub struct Offer {
    /// Each with the target's cause.
    pub refused: Vec<(usize, String)>,
    pub untried: Vec<usize>,
}

impl Offer {
    /// The indexes of the others, in a batch of `rows`.
    pub fn taken(&self, rows: usize) -> Vec<usize> {
        let left: HashSet<usize> = self
            .refused
            .iter()
            .map(|(index, _)| index)
            .chain(&self.untried)
            .copied()
            .collect();
        (0..rows).filter(|index| !left.contains(index)).collect()
    }
}

/// A point in a transaction, with the figures as they were then.
pub struct Savepoint {
    name: &'static str,
    counts: MappingCounts,
}

/// Dropping it rolls back. Each method takes the name of the mapping whose figures it counts in.
pub struct Session {
    target: Target,
    connection: Pooled,
    in_transaction: bool,
    /// [`redoflow_core::db::Writer::idempotency_key`] for the next transaction.
    pub idempotency_key: Option<String>,
    /// For the writes that follow.
    pub expected: Expected,
    /// Off while a settlement, which has judged its rows before, gives them passing values.
    pub(super) checks_guards: bool,
    /// The last batch changed most of its rows, as far as `undo` has looked.
    pub(super) changes_most_rows: bool,
    /// They reach the progress figures when they commit.
    uncommitted: MappingCounts,
    /// The statements with which each transaction begins.
    preamble: Vec<String>,
    /// The first reject of each mapping in the open transaction.
    examples: BTreeMap<String, String>,
}

impl Session {
    pub(super) fn new(target: Target, connection: Pooled) -> Self {
        Session {
            target,
            connection,
            in_transaction: false,
            idempotency_key: None,
            expected: Expected::Either,
            checks_guards: true,
            changes_most_rows: false,
            uncommitted: BTreeMap::new(),
            preamble: Vec::new(),
            examples: BTreeMap::new(),
        }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// From the next transaction on, the table's deferred constraints refuse a row when it is
    /// written.
    pub fn check_at_once(&mut self, table: &Table) {
        if let Some(dialect) = self.target.pool().dialect().sql() {
            self.preamble.extend(dialect.check_at_once(table));
        }
    }

    /// Writes every row that the target takes, and [`Session::reject`]s the others.
    pub async fn write(&mut self, mapping: &str, write: &Write, batch: &Batch) -> Result<()> {
        self.write_or_reject(mapping, write, batch, |reject| reject)
            .await
    }

    async fn write_or_reject(
        &mut self,
        mapping: &str,
        write: &Write,
        batch: &Batch,
        label: fn(Reject) -> Reject,
    ) -> Result<()> {
        let mut rows = Cow::Borrowed(batch);
        while !rows.is_empty() {
            let tolerance = self.target.rejects().tolerance(&Tally::default());
            let Offer { refused, untried } = self.offer(mapping, write, &rows, tolerance).await?;
            let reject = |(index, cause)| label(Reject::of(write, rows.row(index), cause));
            let rejects: Vec<Reject> = refused.into_iter().map(reject).collect();
            self.reject(mapping, &rejects).await?;
            rows = Cow::Owned(untried.into_iter().map(|index| rows.row(index)).collect());
        }
        Ok(())
    }

    /// Finds the rows that the target refuses, and writes the rest. It stops once it has found over
    /// `most_refusals`.
    pub async fn offer(
        &mut self,
        mapping: &str,
        write: &Write,
        batch: &Batch,
        most_refusals: usize,
    ) -> Result<Offer> {
        let mut search = Search::new(batch.len(), self.target.0.batch_rows);
        let mut refused = Vec::new();
        let mut may_ask = true;
        while refused.len() <= most_refusals
            && let Some(rows) = search.next()
        {
            let is_all = rows.len() == batch.len();
            let part = if is_all {
                Cow::Borrowed(batch)
            } else {
                Cow::Owned(rows.iter().map(|&at| batch.row(at)).collect())
            };
            let cause = match self.write_whole(mapping, write, &part).await {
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
        Ok(Offer {
            refused,
            untried: search.untried(),
        })
    }

    /// Writes all of the batch, or with `RowRejected` none of it, and the transaction goes on.
    pub async fn write_whole(&mut self, mapping: &str, write: &Write, batch: &Batch) -> Result<()> {
        if self.checks_guards
            && let Some((_, cause)) = guards::forbidden_rows(self, mapping, write, batch)
                .await?
                .pop_first()
        {
            return Err(Error::new(Reason::RowRejected, cause));
        }
        let due = Due::of(self, mapping, write, batch).await?;
        let counts = self.apply(write, &due.rows).await?;
        self.count(mapping, counts);
        self.count(mapping, due.skipped);
        due.record_outcomes(self).await?;
        guards::confirm_scope(self, mapping, write, batch).await
    }

    /// Every change to the resource's rows passes here, so that `undo` can keep what it replaces.
    async fn apply(&mut self, write: &Write, batch: &Batch) -> Result<Counts> {
        let target = self.target.clone();
        match &target.0.journal {
            Some(journal) => Box::pin(journal.write(self, write, batch)).await,
            None => self.send(write, batch, self.expected).await,
        }
    }

    pub(super) async fn send(
        &mut self,
        write: &Write,
        batch: &Batch,
        expected: Expected,
    ) -> Result<Counts> {
        let target = self.target.clone();
        let connection = self.transaction().await?;
        let writing = connection.write_expecting(write, batch, expected);
        watch_for_locks(&target.0.pool, &target.0.progress, &write.table, writing).await
    }

    /// Removes these records from `redoflow_rejects`.
    pub async fn forget_rejects(&mut self, ids: &[RecordId]) -> Result<()> {
        let target = self.target.clone();
        let Some(tables) = target.rejects().tables() else {
            return Ok(());
        };
        for (delete, keys) in tables.removals(ids) {
            let deleted = self.apply(&delete, &keys).await;
            deleted.map_err(|error| error.at(&delete.table))?;
        }
        Ok(())
    }

    /// For an undo: replaces the commit markers in `later` with those in `earlier`.
    pub async fn put_markers_back(
        &mut self,
        later: &[StoredMarker],
        earlier: &[StoredMarker],
    ) -> Result<()> {
        let shared = self.target.0.clone();
        let Some(ledger) = &shared.ledger else {
            return Ok(());
        };
        let connection = self.transaction().await?;
        let written = ledger.put_back(connection, &shared.writer, later, earlier);
        written.await.map_err(|error| error.at(ledger.table()))
    }

    /// Deletes the rows with these keys, or marks them.
    pub async fn remove(
        &mut self,
        mapping: &str,
        target_plan: &TargetPlan,
        keys: &Batch,
    ) -> Result<()> {
        if target_plan.deletion_mark.is_none() {
            return self.write(mapping, &target_plan.removal(), keys).await;
        }
        let before = self.uncommitted.remove(mapping).unwrap_or_default();
        let as_removal = |reject| Reject {
            kind: RejectKind::Removal,
            ..reject
        };
        self.write_or_reject(
            mapping,
            &target_plan.removal(),
            &target_plan.removal_rows(keys),
            as_removal,
        )
        .await?;
        let marked = self.uncommitted.remove(mapping).unwrap_or_default();
        self.count(mapping, before);
        self.count(
            mapping,
            Counts {
                rejected: marked.rejected,
                ..Counts::deleted(marked.written)
            },
        );
        Ok(())
    }

    /// Keeps rows in `redoflow_rejects`, or fails once the error limit is passed.
    pub async fn reject(&mut self, mapping: &str, rejects: &[Reject]) -> Result<()> {
        let target = self.target.clone();
        let mut records = target.rejects().admit(mapping, rejects)?;
        let Some(first) = records.first() else {
            return Ok(());
        };
        self.examples
            .entry(mapping.to_owned())
            .or_insert_with(|| target.rejects().describe(first));
        self.count(
            mapping,
            Counts {
                rejected: records.len() as u64,
                ..Counts::default()
            },
        );
        let mut seen = HashSet::new();
        records.retain(|record| seen.insert(record.id.clone()));
        if self.keep(&records, Fidelity::Whole).await?.is_ok() {
            return Ok(());
        }
        for record in records.chunks(1) {
            let mut outcome = Ok(());
            for fidelity in [Fidelity::Whole, Fidelity::Ascii, Fidelity::Cut] {
                outcome = self.keep(record, fidelity).await?;
                if outcome.is_ok() {
                    break;
                }
            }
            let row = target.rejects().describe(&record[0]);
            let table = &target.rejects().write().table;
            outcome.map_err(|cause| {
                error!(RowRejected, "{row}; and {table} cannot keep it: {cause}")
            })?;
        }
        Ok(())
    }

    /// The inner error says why `redoflow_rejects` refused them, after which the transaction goes
    /// on.
    async fn keep(
        &mut self,
        records: &[Record<'_>],
        fidelity: Fidelity,
    ) -> Result<Result<(), String>> {
        let target = self.target.clone();
        let write = target.rejects().write();
        let limits = &target.pool().dialect().capabilities().limits;
        let mut rows = Batch::new();
        for record in records {
            if let Err(misfit) = record.push(fidelity, write, limits, &mut rows) {
                return Ok(Err(misfit.cause.to_string()));
            }
        }
        match self.apply(write, &rows).await {
            Ok(_) => Ok(Ok(())),
            Err(error) if error.reason == Reason::RowRejected => Ok(Err(error.message)),
            Err(error) => Err(error.at(&write.table)),
        }
    }

    /// It takes the place of the last one.
    pub async fn savepoint(&mut self) -> Result<Savepoint> {
        self.set_savepoint("redoflow_backlog").await
    }

    /// One that outlasts those of [`Session::savepoint`].
    pub async fn outer_savepoint(&mut self) -> Result<Savepoint> {
        self.set_savepoint("redoflow_trial").await
    }

    async fn set_savepoint(&mut self, name: &'static str) -> Result<Savepoint> {
        // A target without transactions has no constraints either, so nothing is ever taken back.
        if self
            .target
            .pool()
            .dialect()
            .capabilities()
            .has_transactions()
        {
            self.transaction()
                .await?
                .execute(&format!("SAVEPOINT {name}"), &[])
                .await?;
        }
        Ok(Savepoint {
            name,
            counts: self.counts(),
        })
    }

    /// The savepoint stays.
    pub async fn roll_back_to(&mut self, savepoint: &Savepoint) -> Result<()> {
        self.transaction()
            .await?
            .execute(&format!("ROLLBACK TO SAVEPOINT {}", savepoint.name), &[])
            .await?;
        self.set_counts(savepoint.counts.clone());
        Ok(())
    }

    /// Runs a statement on `table` within the transaction.
    pub async fn execute(&mut self, table: &TableName, sql: &str) -> Result<u64> {
        let target = self.target.clone();
        let running = self.transaction().await?.execute(sql, &[]);
        watch_for_locks(&target.0.pool, &target.0.progress, table, running)
            .await
            .map_err(|error| error.at(table))
    }

    /// The indexes of the rows that would harm another's, each with its cause.
    pub async fn forbidden_rows(
        &mut self,
        mapping: &str,
        write: &Write,
        rows: &Batch,
    ) -> Result<BTreeMap<usize, String>> {
        guards::forbidden_rows(self, mapping, write, rows).await
    }

    /// [`Session::transaction`] for a query, which an observed target answers outside one.
    pub async fn reader(&mut self) -> Result<&mut dyn Connection> {
        if self.target.0.is_observed {
            return Ok(&mut *self.connection);
        }
        self.transaction().await
    }

    /// The connection, inside the open transaction.
    pub async fn transaction(&mut self) -> Result<&mut dyn Connection> {
        if self.target.0.is_observed {
            bail!(InternalError, "a preview was about to write");
        }
        if !self.in_transaction {
            let writer = self.target.writer(
                self.target.0.worker,
                self.connection.slot(),
                self.idempotency_key.take(),
            );
            self.connection.begin(&writer).await?;
            self.in_transaction = true;
            for statement in &self.preamble {
                self.connection.execute(statement, &[]).await?;
            }
        }
        Ok(&mut *self.connection)
    }

    pub fn count(&mut self, mapping: &str, counts: Counts) {
        *self.uncommitted.entry(mapping.to_owned()).or_default() += counts;
        self.target.0.progress.advance();
    }

    /// What the open transaction has done so far, by mapping.
    pub fn counts(&self) -> MappingCounts {
        self.uncommitted.clone()
    }

    /// Takes back the figures of writes that only made way for others.
    pub fn set_counts(&mut self, counts: MappingCounts) {
        self.uncommitted = counts;
    }

    /// The total of [`Session::counts`].
    pub fn uncommitted(&self) -> Counts {
        self.uncommitted.values().copied().sum()
    }

    /// Commits, unless a newer writer has taken over. A target with transactions keeps `markers`
    /// with the data.
    pub async fn commit(&mut self, markers: &[CommitMarker]) -> Result<Counts> {
        let shared = self.target.0.clone();
        if let Some(ledger) = shared
            .ledger
            .as_ref()
            .filter(|_| self.in_transaction || !markers.is_empty())
        {
            let slot = self.connection.slot();
            ledger
                .seal(
                    self.transaction().await?,
                    shared.pool.sql()?,
                    &shared.writer,
                    slot,
                    markers,
                )
                .await?;
        }
        let has_marker_store = shared.pool.dialect().capabilities().has_marker_store();
        if has_marker_store && !shared.is_observed && !markers.is_empty() {
            let notes = markers.iter().map(|marker| marker.note(&shared.lineage));
            let notes = notes.collect();
            self.transaction()
                .await?
                .marker_store()?
                .mark(notes)
                .await?;
        }
        if std::mem::take(&mut self.in_transaction) {
            self.connection.commit().await?;
        }
        let total = self.uncommitted();
        for (mapping, counts) in std::mem::take(&mut self.uncommitted) {
            shared.progress.count(&mapping, counts);
        }
        let place = match shared.rejects.tables() {
            Some(_) => "in redoflow_rejects, which `redoflow rejects` lists",
            None => "as lines of the table redoflow_rejects",
        };
        for (mapping, example) in std::mem::take(&mut self.examples) {
            shared.progress.warn(
                Reason::RowsRejected,
                &mapping,
                format!("rows are kept {place}, such as: {example}"),
            );
        }
        shared.progress.figures().retrying = None;
        Ok(total)
    }

    /// Commits, and gives the connection back.
    pub async fn finish(mut self, markers: &[CommitMarker]) -> Result<Counts> {
        let counts = self.commit(markers).await?;
        self.connection.release();
        Ok(counts)
    }
}
