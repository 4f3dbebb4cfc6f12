//! Holds what was read against the servers' own figures.
//!
//! A comparison reads through the same ranges and drivers as a run. If those lose a row or garble a
//! value, they may well do so both times, and only the server can tell.

use std::sync::{Mutex, MutexGuard, PoisonError};

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Type, Value};
use redoflow_core::db::{Pool, Scan};

/// Well under the number of columns that any server can select.
const MOST_COLUMNS: usize = 900;

/// Of one table on one side.
pub(super) struct Census {
    pool: Pool,
    /// Yields the number of rows, and then the total length of each measured column.
    totals: Scan,
    read: Mutex<Read>,
}

#[derive(Clone)]
struct Read {
    rows: u64,
    /// For each of the scan's columns that the server can measure.
    lengths: Vec<Option<Length>>,
}

/// Each server counts in one of these units.
#[derive(Clone, Default)]
struct Length {
    column: String,
    is_text: bool,
    bytes: u64,
    characters: u64,
    utf16_units: u64,
    /// Some value came in another form than its column's, so the totals mean nothing.
    is_void: bool,
}

impl Census {
    /// `scan` selects all the rows, undivided.
    pub fn new(pool: &Pool, scan: &Scan) -> Census {
        let mut totals = scan.counting();
        let mut lengths = Vec::new();
        for (sql, column) in scan.items.iter().take(MOST_COLUMNS) {
            let is_text = matches!(column.ty, Type::Text { padded: false, .. });
            let length = pool
                .dialect()
                .sql()
                .and_then(|dialect| dialect.length(sql, column));
            match length.filter(|_| is_text || matches!(column.ty, Type::Bytes { .. })) {
                Some(length) => {
                    totals.items.push((
                        format!("SUM({length})"),
                        Column::new("length", Type::BIGINT),
                    ));
                    lengths.push(Some(Length {
                        column: column.name.clone(),
                        is_text,
                        ..Length::default()
                    }));
                }
                None => lengths.push(None),
            }
        }
        Census {
            pool: pool.clone(),
            totals,
            read: Mutex::new(Read { rows: 0, lengths }),
        }
    }

    fn read(&self) -> MutexGuard<'_, Read> {
        self.read.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self, batch: &Batch) {
        let mut read = self.read();
        read.rows += batch.len() as u64;
        if read.lengths.iter().all(Option::is_none) {
            return;
        }
        for row in batch.rows() {
            for (length, value) in read.lengths.iter_mut().zip(row.values()) {
                if let Some(length) = length {
                    length.add(value);
                }
            }
        }
    }

    /// How the server's figures differ from what was read. Figures that are still changing prove
    /// nothing.
    pub async fn discrepancy(&self) -> Result<Option<String>> {
        // Without a server in between, a second reading would only repeat the first.
        if self.pool.dialect().sql().is_none() {
            return Ok(None);
        }
        let totals = self.ask().await?;
        let discrepancy = self.read().compare(&totals);
        if discrepancy.is_none() || self.ask().await? != totals {
            return Ok(None);
        }
        Ok(discrepancy.map(|figures| format!("the {} {figures}", self.pool.role())))
    }

    async fn ask(&self) -> Result<Vec<u64>> {
        let totals = self
            .pool
            .fetch(&self.totals.query(self.pool.sql()?))
            .await?;
        Ok(totals
            .row(0)
            .values()
            .map(|total| total.as_i64().unwrap_or(0).unsigned_abs())
            .collect())
    }
}

impl Read {
    fn compare(&self, totals: &[u64]) -> Option<String> {
        let (&rows, totals) = totals.split_first()?;
        if rows != self.rows {
            return Some(format!("counts {rows} rows, but {} arrived", self.rows));
        }
        let (length, total) = self
            .lengths
            .iter()
            .flatten()
            .zip(totals)
            .find(|(read, total)| !read.is(**total))?;
        Some(format!(
            "gives column {} a total length of {total}, but {} arrived",
            length.column, length.characters
        ))
    }
}

impl Length {
    fn add(&mut self, value: Value<'_>) {
        let (bytes, characters, utf16_units) = match (value, self.is_text) {
            (Value::Null, _) => (0, 0, 0),
            (Value::Text(text), true) if text.is_ascii() => (text.len(), text.len(), text.len()),
            (Value::Text(text), true) => (
                text.len(),
                text.chars().count(),
                text.encode_utf16().count(),
            ),
            (Value::Bytes(bytes), false) => (bytes.len(), bytes.len(), bytes.len()),
            _ => {
                self.is_void = true;
                return;
            }
        };
        self.bytes += bytes as u64;
        self.characters += characters as u64;
        self.utf16_units += utf16_units as u64;
    }

    fn is(&self, total: u64) -> bool {
        self.is_void || [self.bytes, self.characters, self.utf16_units].contains(&total)
    }
}
