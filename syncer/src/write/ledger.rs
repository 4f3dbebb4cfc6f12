//! `redoflow_state`: fences old writers, and records what is in the target in the same transaction as the data.
//!
//! A writer has three kinds of row, told apart by `part`:
//! - `fence/WORKERS/WORKER/SLOT`, one for each connection. A transaction commits only after updating its own,
//!   `WHERE epoch = mine`, and a new writer replaces them first. The row lock orders the two.
//! - `table/DIGEST`, for each table that it writes, so that others know they do not own all of it.
//! - Any other part is a note, which starts with the checkpoint's lineage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::OwnTable;
use crate::context::Share;
use crate::data::{Batch, Value};
use crate::db::{Action, Connection, Dialect, Pool, Relation, Scan, Table, TableName, Write, Writer};
use crate::plan::Load;
use crate::{Context, Reason, Result, bail, error, names};

const WRITER: usize = 0;
const PART: usize = 1;
const EPOCH: usize = 2;
const NOTE: usize = 3;

/// Commits with a transaction's data. `part` has at most 64 characters, and `text` 3,900 of ASCII.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub part: String,
    pub text: String,
}

impl Note {
    /// Names the rows that commit with it; see [`Writer::work`].
    pub fn work(&self) -> String {
        format!("{}/{}", self.part, self.text)
    }
}

/// A note as a later writer finds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Noted {
    pub lineage: String,
    pub text: String,
}

pub(super) struct Ledger {
    write: Write,
    share: Share,
    lineage: String,
    /// This writer's rows when it opened the ledger: each part's epoch.
    epochs: BTreeMap<String, i64>,
    /// The tables that others write: each claim's part, and one such writer.
    claims_of_others: BTreeMap<String, String>,
}

fn claim(table: &Table) -> String {
    format!("table/{}", names::digest([&table.name.schema, &table.name.name, &table.id]))
}

fn superseded() -> crate::Error {
    error!(Superseded, "a newer run of this resource has taken over the target, so this one stops")
}

impl Ledger {
    pub async fn open(pool: &Pool, context: &Context) -> Result<Ledger> {
        let write = OwnTable::State.open(pool).await?;
        let (epochs, claims_of_others) = Default::default();
        let mut ledger =
            Ledger { write, share: context.options.share, lineage: String::new(), epochs, claims_of_others };
        let dialect = pool.dialect();
        let wanted =
            format!("{} OR {} LIKE 'table/%'", ledger.is_writer(dialect, &context.writer), ledger.name(dialect, PART));
        for row in pool.fetch(&ledger.scan(dialect, wanted).query(dialect)).await?.rows() {
            let (writer, part) = (row.get(WRITER).to_string(), row.get(PART).to_string());
            if writer == context.writer {
                ledger.epochs.insert(part, row.get(EPOCH).as_i64().unwrap_or(0));
            } else {
                ledger.claims_of_others.insert(part, writer);
            }
        }
        Ok(ledger)
    }

    pub fn table(&self) -> &TableName {
        &self.write.table
    }

    pub fn highest_epoch(&self) -> i64 {
        self.epochs.values().copied().max().unwrap_or(0)
    }

    /// Fences every earlier writer, and only then reads the notes, which can no longer change.
    pub async fn take_over(
        &mut self,
        pool: &Pool,
        writer: &Writer,
        lineage: &str,
        loads: &[Arc<Load>],
    ) -> Result<BTreeMap<String, Noted>> {
        lineage.clone_into(&mut self.lineage);
        let dialect = pool.dialect();
        let (is_mine, part) = (self.is_writer(dialect, &writer.name), self.name(dialect, PART));
        let Share { index, workers } = self.share;
        let stale_fences = format!(
            "{is_mine} AND {} < {} AND {part} LIKE 'fence/%' AND ({part} LIKE 'fence/{workers}/{index}/%' OR {part} NOT LIKE 'fence/{workers}/%')",
            self.name(dialect, EPOCH),
            writer.epoch
        );
        let fences = (0..pool.size()).map(|slot| (self.fence(slot), "-".to_owned()));

        let mut connection = pool.get().await?;
        connection.begin(writer).await?;
        connection.execute(&dialect.delete_all(self.table(), Some(&stale_fences)), &[]).await?;
        match connection.write(&self.write.with_action(Action::Append), &rows(writer, fences)).await {
            Err(error) if error.reason == Reason::RowRejected => {
                drop(connection);
                let (epoch, own) = (self.name(dialect, EPOCH), self.fence(0));
                let newer = format!("{is_mine} AND {part} = '{own}' AND {epoch} >= {}", writer.epoch);
                // The DELETE missed fences that were committed while it waited.
                if pool.fetch(&self.scan(dialect, newer).query(dialect)).await?.is_empty() {
                    bail!(DatabaseBusy, "an earlier run of this resource was still taking over the target");
                }
                return Err(superseded());
            }
            written => written?,
        };
        if index == 0 {
            self.claim_tables(&mut *connection, writer, loads).await?;
        }
        connection.commit().await?;
        connection.release();
        self.notes(pool, &writer.name).await
    }

    pub async fn notes(&self, pool: &Pool, writer: &str) -> Result<BTreeMap<String, Noted>> {
        let dialect = pool.dialect();
        let found = pool.fetch(&self.scan(dialect, self.is_writer(dialect, writer)).query(dialect)).await?;
        let notes = found.rows().filter_map(|row| {
            let (lineage, text) = row.get(NOTE).as_str()?.split_once(' ')?;
            Some((row.get(PART).to_string(), Noted { lineage: lineage.to_owned(), text: text.to_owned() }))
        });
        Ok(notes.collect())
    }

    async fn claim_tables(&self, connection: &mut dyn Connection, writer: &Writer, loads: &[Arc<Load>]) -> Result<()> {
        let claims: BTreeSet<String> = loads.iter().map(|load| claim(&load.table)).collect();
        let new =
            claims.iter().filter(|part| !self.epochs.contains_key(*part)).map(|part| (part.clone(), "-".to_owned()));
        let mut gone = Batch::new();
        for part in self.epochs.keys().filter(|part| part.starts_with("table/") && !claims.contains(*part)) {
            gone.push_values([Value::Text(&writer.name), Value::Text(part)]);
        }
        for (write, batch) in [(self.write.clone(), rows(writer, new)), (self.write.by_key(Action::Delete), gone)] {
            if !batch.is_empty() {
                connection.write(&write, &batch).await?;
            }
        }
        Ok(())
    }

    pub fn has_claimed(&self, table: &Table) -> bool {
        self.epochs.contains_key(&claim(table))
    }

    pub fn require_sole_writer(&self, table: &Table) -> Result<()> {
        if let Some(other) = self.claims_of_others.get(&claim(table)) {
            bail!(
                Unsupported,
                "{other} writes {} too, so not all its rows are this entry's; set `targetScope`, or if that resource is gone, \
                 run: DELETE FROM {} WHERE writer = '{other}'",
                table.name,
                self.table()
            );
        }
        Ok(())
    }

    /// The last step before a commit.
    pub async fn seal(
        &self,
        connection: &mut dyn Connection,
        dialect: &dyn Dialect,
        writer: &Writer,
        slot: usize,
        notes: &[Note],
    ) -> Result<()> {
        let [name, part, epoch] = [WRITER, PART, EPOCH].map(|column| self.name(dialect, column));
        let [first, second, third] = [1, 2, 3].map(|position| dialect.placeholder(position));
        let table = dialect.table(self.table());
        let sql = format!(
            "UPDATE {table} SET {epoch} = {epoch} WHERE {name} = {first} AND {part} = {second} AND {epoch} = {third}"
        );
        let fence = self.fence(slot);
        if connection.execute(&sql, &[Value::Text(&writer.name), Value::Text(&fence), Value::Int(writer.epoch)]).await?
            != 1
        {
            return Err(superseded());
        }
        if !notes.is_empty() {
            let notes = notes.iter().map(|note| (note.part.clone(), format!("{} {}", self.lineage, note.text)));
            connection.write(&self.write, &rows(writer, notes)).await?;
        }
        Ok(())
    }

    fn fence(&self, slot: usize) -> String {
        format!("fence/{}/{}/{slot}", self.share.workers, self.share.index)
    }

    fn name(&self, dialect: &dyn Dialect, column: usize) -> String {
        dialect.quote(&self.write.columns[column].name)
    }

    fn is_writer(&self, dialect: &dyn Dialect, writer: &str) -> String {
        format!(
            "{} = {}",
            self.name(dialect, WRITER),
            dialect.literal(Value::Text(writer), &self.write.columns[WRITER])
        )
    }

    fn scan(&self, dialect: &dyn Dialect, predicate: String) -> Scan {
        Scan::new(dialect, Relation::Table(self.table().clone()), &self.write.columns).and([predicate])
    }
}

fn rows(writer: &Writer, parts: impl Iterator<Item = (String, String)>) -> Batch {
    let mut batch = Batch::new();
    for (part, note) in parts {
        batch.push_values([
            Value::Text(&writer.name),
            Value::Text(&part),
            Value::Int(writer.epoch),
            Value::Text(&note),
        ]);
    }
    batch
}
