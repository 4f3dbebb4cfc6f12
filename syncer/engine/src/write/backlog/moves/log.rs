//! An undo log for changes of key, in a target without transactions.
//!
//! There a commit that was cut short is made again. That is harmless for values which the source
//! gives, but a swap that is made twice puts the target's own values back. So the rows are first
//! copied to `redoflow_moves`, and a new attempt restores them before it repeats the changes.

use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::{
    Action, KEYS_PER_LOOKUP, Pool, Relation, Scan, Table, TableName, Write, key_predicate,
};
use redoflow_core::{Result, error, names};

use super::super::Destination;
use super::carry::whole_write;
use super::{Move, Moves, joint_scope};
use crate::plan::TargetPlan;
use crate::write::{OwnTable, Session, StoredRows, Target};

/// In hex it fits the shortest `STRING` of these servers.
const PIECE_BYTES: usize = 30_000;
const PIECES_PER_READ: u32 = 64;
/// Ends the last piece of a record.
const END: &str = ".";

pub struct MoveLog {
    target: Target,
    /// The upsert of its table.
    write: Write,
    /// How many rows it has there.
    pieces: u32,
}

/// Some moves within one table.
struct Record<'a> {
    table: TableName,
    table_id: &'a str,
    scope: Option<&'a str>,
    /// The names of the stored rows' columns, and the places of the key among them.
    columns: Row<'a>,
    key: Row<'a>,
    /// Each value is an encoded row.
    new_keys: Row<'a>,
    stored_rows: Row<'a>,
}

impl MoveLog {
    pub fn is_needed(target: &Pool, target_plan: &TargetPlan) -> bool {
        !target.dialect().capabilities().keeps_markers()
            && target_plan.is_idempotent()
            && (target_plan.has_unmapped_columns() || !target_plan.write.updates_all_columns())
    }

    /// It takes a connection.
    pub async fn open(target: &Target) -> Result<MoveLog> {
        let write = OwnTable::Moves.open(target.pool()).await?;
        Ok(MoveLog {
            target: target.clone(),
            write,
            pieces: 0,
        })
    }

    /// Copies the rows that are about to move. The length that it gives must be saved before they
    /// do.
    pub async fn add(
        &mut self,
        session: &mut Session,
        writers: &[Destination],
        moves: &mut Moves,
    ) -> Result<Option<u32>> {
        let is_needed = |to: &&Destination| MoveLog::is_needed(self.target.pool(), &to.target_plan);
        let Some(to) = writers.iter().find(is_needed) else {
            return Ok(None);
        };
        let whole = Write {
            within: joint_scope(writers.iter().map(|to| &to.write)),
            ..whole_write(to)
        };
        let write = self.write.clone();
        let mut pieces = Batch::new();
        while let Some(batch) = moves.next_batch(&self.target)? {
            for part in Vec::from_iter(batch.rows().map(Move::decode)).chunks(KEYS_PER_LOOKUP) {
                let record = record_of(session, &to.target_plan.table, &whole, part).await?;
                self.cut(record.as_bytes(), &mut pieces);
            }
            session
                .transaction()
                .await?
                .write(&write, &pieces)
                .await
                .map_err(|error| error.at(&write.table))?;
            pieces.clear();
        }
        Ok(Some(self.pieces))
    }

    fn cut(&mut self, record: &[u8], pieces: &mut Batch) {
        let writer = self.writer();
        let count = record.len().div_ceil(PIECE_BYTES);
        for (index, piece) in record.chunks(PIECE_BYTES).enumerate() {
            let data = hex::encode(piece) + if index + 1 == count { END } else { "" };
            pieces.push_values([
                Value::Text(&writer),
                Value::Int(self.pieces.into()),
                Value::Text(&data),
            ]);
            self.pieces += 1;
        }
    }

    /// Puts the rows back under their old keys. It can be repeated.
    pub async fn take_back(&mut self, pieces: u32) -> Result<()> {
        self.pieces = pieces;
        // A new key may be another row's old one.
        for action in [Action::Delete, Action::Upsert] {
            let mut record = Vec::new();
            for first in (0..pieces).step_by(PIECES_PER_READ as usize) {
                for data in self
                    .read(first..pieces.min(first + PIECES_PER_READ))
                    .await?
                {
                    record.extend(hex::decode(data.trim_end_matches(END)).map_err(|_| damaged())?);
                    if data.ends_with(END) {
                        self.restore(
                            &Record::decode(Row::from_bytes(&record)).ok_or_else(damaged)?,
                            action,
                        )
                        .await?;
                        record.clear();
                    }
                }
            }
        }
        Ok(())
    }

    async fn read(&self, pieces: std::ops::Range<u32>) -> Result<Vec<String>> {
        let write = &self.write;
        let pool = self.target.pool();
        let scan = Scan::new(
            pool.sql()?,
            Relation::Table(write.table.clone()),
            &write.columns[1..],
        );
        let scan = scan.and([key_predicate(
            pool.sql()?,
            &write.columns[..2],
            &self.keys(pieces.clone()),
        )]);
        let found = pool.fetch(&scan.query(pool.sql()?)).await?;
        if found.len() != pieces.len() {
            return Err(damaged());
        }
        let mut rows = Vec::from_iter(found.rows());
        rows.sort_by_key(|row| row.get(0).as_i64());
        Ok(rows.into_iter().map(|row| row.get(1).to_string()).collect())
    }

    /// Deletes the record's new keys, or writes its rows. The table may have changed since, or be
    /// gone.
    async fn restore(&self, record: &Record<'_>, action: Action) -> Result<()> {
        let mut connection = self.target.pool().get().await?;
        let table = connection.describe(&record.table).await?;
        connection.release();
        let Some(table) = table.filter(|table| table.id == record.table_id) else {
            return Ok(());
        };
        let columns: Vec<_> = record
            .columns
            .values()
            .map(|name| table.column(&name.to_string()))
            .collect();
        let kept: Vec<usize> = (0..columns.len())
            .filter(|place| columns[*place].is_some())
            .collect();
        let new_place = |place: Value<'_>| {
            kept.iter()
                .position(|own| Some(*own as i64) == place.as_i64())
        };
        let Some(key) = record.key.values().map(new_place).collect() else {
            return Ok(());
        };
        let upsert = Write::new(
            table.name.clone(),
            Action::Upsert,
            columns.into_iter().flatten().cloned().collect(),
            key,
        );

        let (write, rows) = if action == Action::Delete {
            let within = record.scope.map(str::to_owned);
            (
                Write {
                    within,
                    ..upsert.by_key(Action::Delete)
                },
                nested_rows(record.new_keys).collect(),
            )
        } else {
            let mut rows = Batch::new();
            for row in nested_rows(record.stored_rows) {
                rows.push_values(kept.iter().map(|&place| row.get(place)));
            }
            (upsert, rows)
        };
        let mut session = self.target.session().await?;
        session
            .offer(&table.name.to_string(), &write, &rows, usize::MAX)
            .await?;
        session.set_counts(Default::default());
        session.finish(&[]).await.map(drop)
    }

    /// Once no saved state refers to it. It takes a connection.
    pub async fn discard(&mut self) -> Result<()> {
        let pieces = std::mem::take(&mut self.pieces);
        if pieces == 0 {
            return Ok(());
        }
        let write = &self.write;
        let mut session = self.target.session().await?;
        let deleted = session
            .transaction()
            .await?
            .write(&write.by_key(Action::Delete), &self.keys(0..pieces))
            .await;
        deleted.map_err(|error| error.at(&write.table))?;
        session.finish(&[]).await.map(drop)
    }

    fn writer(&self) -> String {
        names::digest([&self.target.0.writer.name])
    }

    fn keys(&self, pieces: std::ops::Range<u32>) -> Batch {
        let writer = self.writer();
        let mut keys = Batch::new();
        for piece in pieces {
            keys.push_values([Value::Text(&writer), Value::Int(piece.into())]);
        }
        keys
    }
}

fn damaged() -> redoflow_core::Error {
    error!(
        StateDamaged,
        "redoflow_moves lacks the rows of an unfinished change of key; restore them, or reset the checkpoint"
    )
}

/// An encoded [`Record`].
async fn record_of(
    session: &mut Session,
    table: &Table,
    whole: &Write,
    moves: &[Move<'_>],
) -> Result<Batch> {
    let stored = StoredRows::read(
        session,
        whole,
        moves.iter().map(|one| one.old).collect(),
        &whole.columns,
    )
    .await?;
    let mut parts = Batch::new();
    parts.push_values(whole.names().map(Value::Text));
    parts.push_values(whole.key.iter().map(|&place| Value::Int(place as i64)));
    parts.push_values(moves.iter().map(|one| Value::Bytes(one.new.as_bytes())));
    parts.push_values(
        (0..moves.len())
            .filter_map(|index| stored.get(index))
            .map(|row| Value::Bytes(row.as_bytes())),
    );

    let names = [&table.name.schema, &table.name.name, &table.id].map(|text| Value::Text(text));
    let scope = whole.within.as_deref().map_or(Value::Null, Value::Text);
    let mut record = Batch::new();
    record.push_values(
        names
            .into_iter()
            .chain([scope])
            .chain(parts.rows().map(|row| Value::Bytes(row.as_bytes()))),
    );
    Ok(record)
}

impl<'a> Record<'a> {
    fn decode(encoded: Row<'a>) -> Option<Self> {
        Some(Record {
            table: TableName::new(encoded.get(0).as_str()?, encoded.get(1).as_str()?),
            table_id: encoded.get(2).as_str()?,
            scope: encoded.get(3).as_str(),
            columns: encoded.nested(4)?,
            key: encoded.nested(5)?,
            new_keys: encoded.nested(6)?,
            stored_rows: encoded.nested(7)?,
        })
    }
}

fn nested_rows(list: Row<'_>) -> impl Iterator<Item = Row<'_>> {
    list.values().filter_map(|value| {
        if let Value::Bytes(row) = value {
            Some(Row::from_bytes(row))
        } else {
            None
        }
    })
}
