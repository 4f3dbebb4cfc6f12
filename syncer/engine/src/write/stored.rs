//! Reads what the target has under some keys, within the open transaction.

use std::collections::HashMap;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Row, Value};
use redoflow_core::db::{Action, Condition, KEYS_PER_LOOKUP, Relation, Scan, Write};

use super::respell_keys;
use super::{Session, key_of};

/// Some columns of the stored rows, by the place of their key among those that were asked for.
pub(super) struct StoredRows(HashMap<usize, Batch>);

impl StoredRows {
    /// `keys` are few, and of `write`'s key columns. Only rows [`Write::within`] count.
    pub async fn read(
        session: &mut Session,
        write: &Write,
        mut keys: Batch,
        columns: &[Column],
    ) -> Result<StoredRows> {
        let target = session.target().clone();
        let dialect = target.pool().dialect();
        let by_key = write.by_key(Action::Delete);
        respell_keys(target.pool(), &by_key, &mut keys).await?;
        let scan = Scan::new(
            dialect,
            Relation::Table(write.table.clone()),
            by_key.columns.iter().chain(columns),
        );
        let scan = scan
            .meeting([Condition::Among(by_key.columns.clone(), keys.clone())])
            .and(write.within.clone());
        let found = session
            .transaction()
            .await?
            .fetch_rows(dialect, &scan)
            .await;
        let found = found.map_err(|error| error.at(&write.table))?;

        let mut key = Vec::new();
        let mut places = HashMap::new();
        for (place, row) in keys.rows().enumerate() {
            key_of(&by_key, row, &mut key);
            places.insert(key.clone(), place);
        }
        let mut rows: HashMap<usize, Batch> = HashMap::new();
        for row in found.rows() {
            key_of(&by_key, row, &mut key);
            if let Some(&place) = places.get(&key) {
                rows.entry(place)
                    .or_default()
                    .push_values(row.values().skip(by_key.columns.len()));
            }
        }
        Ok(StoredRows(rows))
    }

    pub fn get(&self, place: usize) -> Option<Row<'_>> {
        Some(self.0.get(&place)?.row(0))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Gives each `Absent` value of `rows` the one that the target has, or NULL for a new row.
pub async fn fill_absent(session: &mut Session, write: &Write, rows: Batch) -> Result<Batch> {
    Ok(fill_from_stored(session, write, rows).await?.rows)
}

pub struct Filled {
    pub rows: Batch,
    /// The target had no row to fill one of them from.
    pub has_new_rows: bool,
}

/// [`fill_absent`], for a caller that expects the target to have the rows.
pub async fn fill_from_stored(session: &mut Session, write: &Write, rows: Batch) -> Result<Filled> {
    let mut has_new_rows = false;
    let (partial, whole): (Vec<_>, Vec<_>) = rows.rows().partition(|row| row.has_absent_value());
    if partial.is_empty() {
        return Ok(Filled { rows, has_new_rows });
    }
    let mut filled: Batch = whole.into_iter().collect();
    for part in partial.chunks(KEYS_PER_LOOKUP) {
        let mut keys = Batch::new();
        for row in part {
            keys.push_values(write.key.iter().map(|&place| row.get(place)));
        }
        let stored = StoredRows::read(session, write, keys, &write.columns).await?;
        for (place, row) in part.iter().enumerate() {
            has_new_rows |= stored.get(place).is_none();
            let kept = stored
                .get(place)
                .into_iter()
                .flat_map(Row::values)
                .chain(std::iter::repeat(Value::Null));
            filled.push_values(row.values().zip(kept).map(|(new, kept)| new.or(kept)));
        }
    }
    Ok(Filled {
        rows: filled,
        has_new_rows,
    })
}
