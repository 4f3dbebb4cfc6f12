//! `redoflow_state`: fences old writers, and records what is in the target in the same transaction
//! as the data.
//!
//! A writer has three kinds of row, told apart by `part`:
//! - `fence/WORKERS/WORKER/SLOT`, one for each connection. A transaction commits only after
//!   updating its own, `WHERE epoch = mine`, and a new writer replaces them first. The row lock
//!   orders the two.
//! - `table/DIGEST/ORIGIN`, its [`super::claims`].
//! - Any other part is a commit marker, which starts with the checkpoint's lineage.

use std::collections::BTreeMap;

use redoflow_core::data::{Batch, Value};
use redoflow_core::db::{
    Action, Connection, Pool, Relation, Scan, SqlDialect, Table, TableName, Write, Writer,
};
use redoflow_core::{Reason, Result, bail, error};

use super::register::Change;
use super::{OwnTable, claimant};
use crate::Context;
use crate::context::Share;

const WRITER: usize = 0;
const PART: usize = 1;
const EPOCH: usize = 2;
const NOTE: usize = 3;

/// Commits with a transaction's data. `part` has at most 64 characters, and `text` 3,900 of ASCII.
#[derive(Clone, Debug, PartialEq)]
pub struct CommitMarker {
    pub part: String,
    pub text: String,
}

impl CommitMarker {
    /// Its part, and what is stored for it.
    pub(super) fn note(&self, lineage: &str) -> (String, String) {
        (self.part.clone(), format!("{lineage} {}", self.text))
    }

    /// Names the rows that commit with it; see [`Writer::idempotency_key`].
    pub fn idempotency_key(&self) -> String {
        format!("{}/{}", self.part, self.text)
    }
}

/// A commit marker as a later writer finds it. Both fields are empty for one that has been damaged.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedMarker {
    pub lineage: String,
    pub text: String,
}

impl SavedMarker {
    pub(super) fn of_note(note: &str) -> SavedMarker {
        let (lineage, text) = note.split_once(' ').unwrap_or_default();
        SavedMarker {
            lineage: lineage.to_owned(),
            text: text.to_owned(),
        }
    }
}

/// A commit marker's row. `redoflow_undo` holds it as JSON.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct StoredMarker {
    pub part: String,
    /// Of the writer that committed it.
    pub epoch: i64,
    note: String,
}

pub(super) struct Ledger {
    write: Write,
    share: Share,
    lineage: String,
    /// This writer's rows when it opened the ledger: each part's epoch.
    epochs: BTreeMap<String, i64>,
}

fn superseded() -> redoflow_core::Error {
    error!(
        Superseded,
        "a newer run of this resource has taken over the target, so this one stops"
    )
}

impl Ledger {
    pub async fn open(pool: &Pool, context: &Context) -> Result<Ledger> {
        let write = OwnTable::State.open(pool).await?;
        let mut ledger = Ledger {
            write,
            share: context.options.share,
            lineage: String::new(),
            epochs: BTreeMap::new(),
        };
        let dialect = pool.sql()?;
        let own_rows = ledger.scan(dialect, ledger.is_writer(dialect, &context.writer));
        for row in pool.fetch(&own_rows.query(dialect)).await?.rows() {
            ledger.epochs.insert(
                row.get(PART).to_string(),
                row.get(EPOCH).as_i64().unwrap_or(0),
            );
        }
        Ok(ledger)
    }

    pub fn table(&self) -> &TableName {
        &self.write.table
    }

    pub fn highest_epoch(&self) -> i64 {
        self.epochs.values().copied().max().unwrap_or(0)
    }

    /// Fences every earlier writer, and only then reads the commit markers, which can no longer
    /// change.
    pub async fn take_over(
        &mut self,
        pool: &Pool,
        writer: &Writer,
        lineage: &str,
        claims: &Change,
    ) -> Result<BTreeMap<String, SavedMarker>> {
        lineage.clone_into(&mut self.lineage);
        let dialect = pool.sql()?;
        let is_mine = self.is_writer(dialect, &writer.name);
        let part = self.name(dialect, PART);
        let Share { index, workers } = self.share;
        let stale_fences = format!(
            "{is_mine} AND {} < {} AND {part} LIKE 'fence/%' AND ({part} LIKE 'fence/{workers}/{index}/%' OR {part} NOT LIKE 'fence/{workers}/%')",
            self.name(dialect, EPOCH),
            writer.epoch
        );
        let fences = (0..pool.size()).map(|slot| (self.fence(slot), "-".to_owned()));

        let mut connection = pool.get().await?;
        connection.begin(writer).await?;
        connection
            .execute(&dialect.delete_all(self.table(), Some(&stale_fences)), &[])
            .await?;
        match connection
            .write(
                &self.write.with_action(Action::Append),
                &rows(writer, fences),
            )
            .await
        {
            Err(error) if error.reason == Reason::RowRejected => {
                drop(connection);
                let epoch = self.name(dialect, EPOCH);
                let own = self.fence(0);
                let newer = format!(
                    "{is_mine} AND {part} = '{own}' AND {epoch} >= {}",
                    writer.epoch
                );
                // The DELETE missed fences that were committed while it waited.
                if pool
                    .fetch(&self.scan(dialect, newer).query(dialect))
                    .await?
                    .is_empty()
                {
                    bail!(
                        DatabaseBusy,
                        "an earlier run of this resource was still taking over the target"
                    );
                }
                return Err(superseded());
            }
            written => written?,
        };
        claims
            .write(&mut *connection, &self.write, writer.epoch)
            .await?;
        connection.commit().await?;
        connection.release();
        self.markers(pool, &writer.name).await
    }

    pub async fn markers(
        &self,
        pool: &Pool,
        writer: &str,
    ) -> Result<BTreeMap<String, SavedMarker>> {
        let parse = |stored: StoredMarker| (stored.part, SavedMarker::of_note(&stored.note));
        let stored = self.stored_markers(pool, writer).await?;
        Ok(stored.into_iter().map(parse).collect())
    }

    pub async fn stored_markers(&self, pool: &Pool, writer: &str) -> Result<Vec<StoredMarker>> {
        let dialect = pool.sql()?;
        let own_rows = self.scan(dialect, self.is_writer(dialect, writer));
        let found = pool.fetch(&own_rows.query(dialect)).await?;
        let all = found.rows().map(|row| StoredMarker {
            part: row.get(PART).to_string(),
            epoch: row.get(EPOCH).as_i64().unwrap_or(0),
            note: row.get(NOTE).as_str().unwrap_or_default().to_owned(),
        });
        let is_marker =
            |row: &StoredMarker| !row.part.starts_with("fence/") && !row.part.starts_with("table/");
        Ok(all.filter(is_marker).collect())
    }

    /// Within the open transaction, removes the markers in `later` and writes those in `earlier`.
    pub async fn put_back(
        &self,
        connection: &mut dyn Connection,
        writer: &Writer,
        later: &[StoredMarker],
        earlier: &[StoredMarker],
    ) -> Result<()> {
        let name = Value::Text(&writer.name);
        let mut keys = Batch::new();
        for marker in later {
            keys.push_values([name, Value::Text(&marker.part)]);
        }
        let mut rows = Batch::new();
        for StoredMarker { part, epoch, note } in earlier {
            rows.push_values([
                name,
                Value::Text(part),
                Value::Int(*epoch),
                Value::Text(note),
            ]);
        }
        let removal = self.write.by_key(Action::Delete);
        for (write, batch) in [(&removal, keys), (&self.write, rows)] {
            if !batch.is_empty() {
                connection.write(write, &batch).await?;
            }
        }
        Ok(())
    }

    /// Whether a resource of this name has claimed the table, with whatever saved state.
    pub fn has_claimed(&self, table: &Table) -> bool {
        let start = format!("table/{}", claimant::digest(&table.name, &table.id));
        self.epochs
            .range(start.clone()..)
            .next()
            .is_some_and(|(part, _)| part.starts_with(&start))
    }

    /// The last step before a commit.
    pub async fn seal(
        &self,
        connection: &mut dyn Connection,
        dialect: &dyn SqlDialect,
        writer: &Writer,
        slot: usize,
        markers: &[CommitMarker],
    ) -> Result<()> {
        let [name, part, epoch] = [WRITER, PART, EPOCH].map(|column| self.name(dialect, column));
        let [first, second, third] = [1, 2, 3].map(|position| dialect.placeholder(position));
        let table = dialect.table(self.table());
        let sql = format!(
            "UPDATE {table} SET {epoch} = {epoch} WHERE {name} = {first} AND {part} = {second} AND {epoch} = {third}"
        );
        let fence = self.fence(slot);
        if connection
            .execute(
                &sql,
                &[
                    Value::Text(&writer.name),
                    Value::Text(&fence),
                    Value::Int(writer.epoch),
                ],
            )
            .await?
            != 1
        {
            return Err(superseded());
        }
        if !markers.is_empty() {
            let markers = markers.iter().map(|marker| marker.note(&self.lineage));
            connection
                .write(&self.write, &rows(writer, markers))
                .await?;
        }
        Ok(())
    }

    fn fence(&self, slot: usize) -> String {
        format!("fence/{}/{}/{slot}", self.share.workers, self.share.index)
    }

    fn name(&self, dialect: &dyn SqlDialect, column: usize) -> String {
        dialect.quote(&self.write.columns[column].name)
    }

    fn is_writer(&self, dialect: &dyn SqlDialect, writer: &str) -> String {
        format!(
            "{} = {}",
            self.name(dialect, WRITER),
            dialect.literal(Value::Text(writer), &self.write.columns[WRITER])
        )
    }

    fn scan(&self, dialect: &dyn SqlDialect, predicate: String) -> Scan {
        Scan::new(
            dialect,
            Relation::Table(self.table().clone()),
            &self.write.columns,
        )
        .and([predicate])
    }
}

fn rows(writer: &Writer, parts: impl Iterator<Item = (String, String)>) -> Batch {
    let mut batch = Batch::new();
    for (part, marker) in parts {
        batch.push_values([
            Value::Text(&writer.name),
            Value::Text(&part),
            Value::Int(writer.epoch),
            Value::Text(&marker),
        ]);
    }
    batch
}
