//! Finds the rows that an application stored under its own spelling of a UUID or time key.
//!
//! SQLite matches keys as text, so `2024-01-02T03:04Z` would not stop a second row
//! `2024-01-02 03:04:00`. No index finds every spelling, so each connection reads a table's keys
//! once, and notes the unusual ones in a temporary table.

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Row, Type, Value};
use redoflow_core::db::{Action, Write};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension};

use super::quote;
use super::types::Affinity;
use super::values::{self, Scratch};
use super::write::{Binder, has_key};
use crate::classify;

/// `usual` and `stored` are encoded rows. In `stored`, a part of the key that has its usual
/// spelling is `Absent`.
const CREATE: &str = "
    CREATE TEMP TABLE IF NOT EXISTS redoflow_scanned (scan TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TEMP TABLE IF NOT EXISTS redoflow_keys (scan TEXT, usual BLOB, stored BLOB, PRIMARY KEY (scan, usual)) WITHOUT ROWID";

fn has_spellings(column: &Column) -> bool {
    column.ty.is_point_in_time() || matches!(column.ty, Type::Uuid | Type::Time { .. })
}

pub fn applies_to(write: &Write) -> bool {
    write.action != Action::Rekey && write.key_columns().any(has_spellings)
}

/// `batch` with each key as the table spells it. `None` if that changes nothing.
pub fn as_stored(file: &Connection, write: &Write, batch: &Batch) -> Result<Option<Batch>> {
    if !applies_to(write) {
        return Ok(None);
    }
    let table = quote(&write.table.name);
    let names: Vec<String> = write
        .key_columns()
        .map(|column| quote(&column.name))
        .collect();
    let scan = format!("SELECT {} FROM {table}", names.join(", "));
    file.execute_batch(CREATE).map_err(classify)?;
    if file
        .prepare_cached("INSERT OR IGNORE INTO temp.redoflow_scanned VALUES (?1)")
        .map_err(classify)?
        .execute([&scan])
        .map_err(classify)?
        > 0
    {
        note_unusual_keys(file, write, &scan)?;
    }
    if !file
        .prepare_cached("SELECT 1 FROM temp.redoflow_keys WHERE scan = ?1")
        .map_err(classify)?
        .exists([&scan])
        .map_err(classify)?
    {
        return Ok(None);
    }

    let mut look_up = file
        .prepare_cached("SELECT stored FROM temp.redoflow_keys WHERE scan = ?1 AND usual = ?2")
        .map_err(classify)?;
    let mut find = file
        .prepare_cached(&format!(
            "SELECT 1 FROM {table} AS target WHERE {}",
            has_key(write, 0)
        ))
        .map_err(classify)?;
    let mut binder = Binder::new(write);
    let mut is_in_table = |row: Row<'_>| -> Result<bool> {
        binder.bind(&mut find, row)?;
        Ok(find.raw_query().next().map_err(classify)?.is_some())
    };
    let mut rows = Batch::with_capacity(batch.byte_size());
    for row in batch.rows() {
        let usual = encode_key(write.key.iter().map(|&index| row.get(index)));
        let stored: Option<Vec<u8>> = look_up
            .query_row((&scan, usual), |found| found.get(0))
            .optional()
            .map_err(classify)?;
        let respelt = stored.map(|stored| with_key(write, row, Row::from_bytes(&stored)));
        // The table may have changed since its keys were read.
        match respelt {
            Some(respelt) if is_in_table(respelt.row(0))? && !is_in_table(row)? => {
                rows.append(&respelt)
            }
            _ => rows.push_row(row),
        }
    }
    Ok(Some(rows))
}

fn note_unusual_keys(file: &Connection, write: &Write, scan: &str) -> Result<()> {
    let mut note = file
        .prepare_cached("INSERT OR IGNORE INTO temp.redoflow_keys VALUES (?1, ?2, ?3)")
        .map_err(classify)?;
    let columns: Vec<_> = write
        .key_columns()
        .map(|column| (column, Affinity::of(&column.declared)))
        .collect();
    let mut key = Batch::new();
    let mut stored = Batch::new();
    let mut text = String::new();
    let mut scratch = Scratch::default();
    let mut statement = file.prepare(scan).map_err(classify)?;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(classify)? {
        key.clear();
        for (index, (column, _)) in columns.iter().enumerate() {
            values::decode(
                row.get_ref(index).map_err(classify)?,
                column.ty,
                &mut text,
                &mut key,
            );
        }
        key.end_row();
        stored.clear();
        for (index, (value, &(column, affinity))) in key.row(0).values().zip(&columns).enumerate() {
            let found = row.get_ref(index).map_err(classify)?;
            let is_usual = !has_spellings(column)
                || values::encode(value.canonical(), affinity, &mut scratch) == Ok(found);
            stored.push(match found {
                ValueRef::Text(bytes) if !is_usual => {
                    str::from_utf8(bytes).map_or(Value::Absent, Value::Text)
                }
                ValueRef::Blob(bytes) if !is_usual => Value::Bytes(bytes),
                _ => Value::Absent,
            });
        }
        stored.end_row();
        if stored.row(0).values().any(|part| part != Value::Absent) {
            note.execute((
                scan,
                encode_key(key.row(0).values()),
                stored.row(0).as_bytes(),
            ))
            .map_err(classify)?;
        }
    }
    Ok(())
}

fn encode_key<'a>(parts: impl Iterator<Item = Value<'a>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for part in parts {
        part.canonical().encode(&mut bytes);
    }
    bytes
}

/// One row: `row` with those parts of `key` that are not absent.
fn with_key(write: &Write, row: Row<'_>, key: Row<'_>) -> Batch {
    let mut values: Vec<Value<'_>> = row.values().collect();
    for (&index, part) in write
        .key
        .iter()
        .zip(key.values())
        .filter(|(_, part)| *part != Value::Absent)
    {
        values[index] = part;
    }
    let mut respelt = Batch::new();
    respelt.push_values(values);
    respelt
}
