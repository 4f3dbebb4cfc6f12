//! Gives rows the spelling in which the target would give them back, so that they can be compared
//! with its own.
//!
//! Only the target knows that its `macaddr` stores `AA-BB-CC-00-00-01` as `aa:bb:cc:00:00:01`, so
//! it is asked.

use std::collections::{HashMap, HashSet};

use redoflow_core::data::{Batch, Column, Row, Type, Value};
use redoflow_core::db::{KEYS_PER_LOOKUP, Pool, Spellings, Write};
use redoflow_core::{Reason, Result};

/// Respells every column of `rows`, which are in the form that `write` takes. JSON outside the key
/// is left as it is.
pub async fn respell_rows(target: &Pool, write: &Write, rows: &mut Batch) -> Result<()> {
    for (place, column) in write.columns.iter().enumerate() {
        if column.ty != Type::Json || write.key.contains(&place) {
            respell_column(target, column, place, rows).await?;
        }
    }
    Ok(())
}

/// As [`respell_rows`], for [`redoflow_core::data::comparable_as_written`].
pub async fn respell_as_written(target: &Pool, write: &Write, rows: &mut Batch) -> Result<()> {
    for (place, column) in write.columns.iter().enumerate() {
        respell_column(target, column, place, rows).await?;
    }
    Ok(())
}

/// Respells only the key's columns.
pub async fn respell_keys(target: &Pool, write: &Write, rows: &mut Batch) -> Result<()> {
    for &place in &write.key {
        respell_column(target, &write.columns[place], place, rows).await?;
    }
    Ok(())
}

/// Those of `values`, each a row of one text, that a column which respells them cannot take.
pub async fn refused_values<'a>(
    target: &Pool,
    column: &Column,
    values: &[Row<'a>],
) -> Result<HashSet<Row<'a>>> {
    Ok(look_up(target, column, values).await?.refused)
}

async fn respell_column(
    target: &Pool,
    column: &Column,
    place: usize,
    rows: &mut Batch,
) -> Result<()> {
    if !target.dialect().respells(column) {
        return Ok(());
    }
    let mut values = Batch::new();
    for row in rows.rows() {
        values.push_values([row.get(place)]);
    }
    let mut distinct: Vec<Row<'_>> = values
        .rows()
        .filter(|value| !matches!(value.get(0), Value::Null | Value::Bytes(_)))
        .collect();
    distinct.sort_unstable_by_key(|value| value.as_bytes());
    distinct.dedup();
    let spellings = look_up(target, column, &distinct).await?.spellings;
    if spellings.is_empty() {
        return Ok(());
    }
    let mut respelt = Batch::with_capacity(rows.byte_size());
    for (row, value) in rows.rows().zip(values.rows()) {
        let stored = spellings
            .get(&value)
            .map_or(value, |bytes| Row::from_bytes(bytes))
            .get(0);
        respelt.push_values(
            row.values()
                .enumerate()
                .map(|(index, old)| if index == place { stored } else { old }),
        );
    }
    *rows = respelt;
    Ok(())
}

#[derive(Default)]
struct Readings<'a> {
    /// The encoded spelling of each value that has another.
    spellings: HashMap<Row<'a>, Vec<u8>>,
    /// The values that the column cannot take, whose writes fail.
    refused: HashSet<Row<'a>>,
}

async fn look_up<'a>(target: &Pool, column: &Column, values: &[Row<'a>]) -> Result<Readings<'a>> {
    let mut readings = Readings::default();
    let mut note = |given: Row<'a>, stored: Value<'_>| {
        if stored.is_null() {
            readings.refused.insert(given);
        } else if stored != given.get(0) {
            stored.encode(readings.spellings.entry(given).or_default());
        }
    };
    let mut pending: Vec<&[Row<'a>]> = values.chunks(KEYS_PER_LOOKUP).collect();
    while let Some(part) = pending.pop() {
        let query = match target
            .dialect()
            .spellings(&part.iter().copied().collect(), column)
        {
            Spellings::Ask(query) => query,
            Spellings::Known(known) => {
                for (given, stored) in part.iter().zip(known.rows()) {
                    note(*given, stored.get(0));
                }
                continue;
            }
        };
        match target.fetch_aside(&query).await {
            Ok(answers) => {
                for answer in answers.rows() {
                    let place = answer
                        .get(0)
                        .as_i64()
                        .expect("the query numbers its values");
                    note(part[place as usize], answer.get(1));
                }
            }
            Err(error) if !is_about_a_value(&error) => return Err(error),
            Err(_) if part.len() > 1 => pending.extend(part.chunks(part.len().div_ceil(2))),
            Err(error) if matches!(error.reason, Reason::RowRejected | Reason::SqlFailed) => {
                note(part[0], Value::Null)
            }
            Err(_) => {}
        }
    }
    Ok(readings)
}

fn is_about_a_value(error: &redoflow_core::Error) -> bool {
    use redoflow_core::Reason::*;
    // Some types look their values up as names, as `regclass` does.
    matches!(
        error.reason,
        SqlFailed | RowRejected | LimitExceeded | Unsupported | TableNotFound
    )
}
