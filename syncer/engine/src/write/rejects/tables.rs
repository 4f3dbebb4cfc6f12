//! Reads and removes one resource's records in `redoflow_rejects`, and notes in `redoflow_discards`
//! those given up.

use std::collections::{BTreeSet, HashSet};

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::{
    Action, Condition, Connection, KEYS_PER_LOOKUP, Pool, Relation, Scan, Write,
};

use super::RecordId;
use crate::write::OwnTable;

pub struct RejectTables {
    pool: Pool,
    writer: String,
    /// Its upsert.
    rejects: Write,
}

/// A record as it is read back.
pub struct Kept<'a> {
    pub id: RecordId,
    pub table: &'a str,
    pub rejected_at: String,
    pub key: &'a str,
    pub reason: &'a str,
    /// A JSON object of the values' text forms.
    pub row: &'a str,
}

impl<'a> Kept<'a> {
    /// From a row of [`RejectTables::records`].
    pub fn of(row: Row<'a>) -> Kept<'a> {
        let text = |place: usize| row.get(place).as_str().unwrap_or_default();
        let id = RecordId(text(0).to_owned());
        Kept {
            id,
            table: text(2),
            rejected_at: row.get(3).to_string(),
            key: text(4),
            reason: text(5),
            row: text(6),
        }
    }
}

impl RejectTables {
    /// `None` if no row was ever kept in this target.
    pub async fn find(pool: &Pool, writer: &str) -> Result<Option<RejectTables>> {
        if OwnTable::Rejects.find(pool).await?.is_none() {
            return Ok(None);
        }
        Ok(Some(RejectTables {
            rejects: OwnTable::Rejects.open(pool).await?,
            pool: pool.clone(),
            writer: writer.to_owned(),
        }))
    }

    /// Reads the resource's records.
    pub fn records(&self) -> Scan {
        self.own_rows(&self.rejects)
    }

    /// Reads a few of them.
    pub fn records_with(&self, ids: &[RecordId]) -> Scan {
        let has_id = Condition::Among(self.rejects.columns[..1].to_vec(), keys_of(ids));
        self.records().meeting([has_id])
    }

    pub(super) async fn discarded(&self) -> Result<HashSet<String>> {
        if OwnTable::Discards.find(&self.pool).await?.is_none() {
            return Ok(HashSet::new());
        }
        let discards = OwnTable::Discards.open(&self.pool).await?;
        let rows = self.pool.fetch_rows(&self.own_rows(&discards)).await?;
        Ok(rows.rows().map(|row| row.get(0).to_string()).collect())
    }

    /// What names the record's row in `redoflow_discards`.
    pub fn row_digest(&self, kept: &Kept<'_>) -> String {
        let computed = || RecordId::digest_row(&self.writer, kept.table, kept.key, kept.row);
        kept.id.row_digest().map_or_else(computed, str::to_owned)
    }

    /// Creates `redoflow_discards` if it is missing, and gives the write and the rows that note
    /// these digests there.
    pub async fn discards(&self, row_digests: &BTreeSet<String>) -> Result<(Write, Batch)> {
        let mut rows = Batch::new();
        for digest in row_digests {
            rows.push_values([Value::Text(digest), Value::Text(&self.writer)]);
        }
        Ok((OwnTable::Discards.open(&self.pool).await?, rows))
    }

    /// Within the connection's open transaction.
    pub async fn remove(&self, connection: &mut dyn Connection, ids: &[RecordId]) -> Result<()> {
        for (delete, keys) in self.removals(ids) {
            let deleted = connection.write(&delete, &keys).await;
            deleted.map_err(|error| error.at(&delete.table))?;
        }
        Ok(())
    }

    /// The writes that remove these records.
    pub(in crate::write) fn removals(
        &self,
        ids: &[RecordId],
    ) -> impl Iterator<Item = (Write, Batch)> {
        let parts = ids.chunks(40 * KEYS_PER_LOOKUP);
        parts.map(|part| (self.rejects.by_key(Action::Delete), keys_of(part)))
    }

    /// Both tables have the writer in their second column.
    fn own_rows(&self, table: &Write) -> Scan {
        let dialect = self.pool.dialect();
        let mut writer = Batch::new();
        writer.push_values([Value::Text(&self.writer)]);
        let is_own = Condition::Among(table.columns[1..2].to_vec(), writer);
        Scan::new(
            dialect,
            Relation::Table(table.table.clone()),
            &table.columns,
        )
        .meeting([is_own])
    }
}

fn keys_of(ids: &[RecordId]) -> Batch {
    let mut keys = Batch::new();
    for id in ids {
        keys.push_values([Value::Text(&id.0)]);
    }
    keys
}
