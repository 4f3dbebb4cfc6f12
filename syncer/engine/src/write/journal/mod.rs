//! With `undo`, keeps what each write replaces, in the write's own transaction.
//!
//! ```text
//! read and lock the rows that would change -> write -> foresee or read them again -> redoflow_undo
//! ```
//!
//! The rows pass through this process, and are kept in its own encoding. So one table serves for
//! all, whatever their types, and outlasts their DDL.

mod appending;
mod exactness;
mod images;
mod keeping;
mod log;
mod reading;
mod record;
mod replacing;
mod runs;
mod unchanged;

use std::collections::BTreeMap;

pub use exactness::inexact_column;
pub use images::Images;
pub(super) use log::PIECE_BYTES;
pub use log::{Kind, Log, Place};
pub use reading::{read_by_key, read_locked};
pub use record::{Change, Form, Record, Recorder, digest, digests};
use redoflow_core::data::{Column, Type};
use redoflow_core::db::{Table, TableName, Write};
use redoflow_core::{Error, Result};
pub use runs::{Occasion, Prelude, RunFacts};
pub(super) use runs::{begin, enter};

use super::OwnTable;
use crate::plan::{Plan, whole_rows, with_triggers};

/// What one writer keeps, and where.
pub(super) struct Journal {
    log: Log,
    tables: BTreeMap<TableName, KeptTable>,
}

struct KeptTable {
    /// See [`whole_rows`]. Its key is the rows' identity.
    whole: Write,
    /// For each of its columns, whether that stores just what it is given.
    is_verbatim: Vec<bool>,
}

impl Journal {
    /// Fails if a target plan could not be undone.
    pub async fn open(plan: &Plan, log: Log) -> Result<Journal> {
        let refusals = plan.undo_refusals().await?;
        Error::all(refusals.into_iter().map(|(_, refusal)| refusal))?;
        // The records of rejected rows go back with the position that counts them.
        let rejects = OwnTable::Rejects.find(&plan.target).await?;
        let written = plan.target_plans.iter().map(|it| &it.table);
        let all: Vec<&Table> = written.chain(&rejects).collect();
        let triggered = with_triggers(&plan.target, &all).await?;
        let dialect = plan.target.dialect();
        let mut tables = BTreeMap::new();
        for table in all {
            let whole = whole_rows(dialect, table, &plan.row_identity(table));
            let has_own_spellings = |column: &Column| {
                !dialect.capabilities().limits.any_value
                    && (matches!(column.ty, Type::Other | Type::Json)
                        || column.shown_as.is_some()
                        || dialect.stored_type(column).is_some())
            };
            let is_triggered = triggered.contains(&table.name);
            // An update may leave a key in the spelling that it had.
            let may_keep_spelling = |column: &Column| {
                column.keeps_spelling && whole.key_columns().any(|it| it == column)
            };
            let columns = whole.columns.iter();
            let is_verbatim = columns
                .map(|it| !is_triggered && !has_own_spellings(it) && !may_keep_spelling(it))
                .collect();
            tables.insert(table.name.clone(), KeptTable { whole, is_verbatim });
        }
        Ok(Journal { log, tables })
    }

    /// Whether the rows that `write` adds are looked up afterwards, which takes the key's index.
    pub fn reads_back(&self, write: &Write) -> bool {
        let table = self.tables.get(&write.table);
        table.is_some_and(|table| !table.can_foresee(write, [1, 0]))
    }
}

impl KeptTable {
    /// Whether the rows that `write` has inserted and updated are known without reading them: they
    /// have the given values, and else NULL or what they had.
    fn can_foresee(&self, write: &Write, [inserted, updated]: [u64; 2]) -> bool {
        let places = self.places_of(write);
        let set = write.update_columns.iter().chain(&write.key);
        let set = Vec::from_iter(set.map(|&index| places[index]));
        let is_foreseen = |(place, column): (usize, &Column)| {
            let is_given = places.contains(&place);
            let is_set = set.contains(&place);
            // MySQL stamps such a column by `ON UPDATE`, which the catalog does not tell us.
            let may_be_stamped = column.ty.is_point_in_time() && !is_set;
            // Which of the rows were the new ones is not known.
            let is_mixed = inserted > 0 && is_given && !is_set;
            (self.is_verbatim[place] || !is_given)
                && (inserted == 0 || is_given || !column.has_default)
                && (updated == 0 || !may_be_stamped && !is_mixed)
        };
        let has_identity = self.whole.key.iter().all(|place| set.contains(place));
        has_identity && self.whole.columns.iter().enumerate().all(is_foreseen)
    }

    /// For each of the write's columns, its place in a whole row.
    fn places_of(&self, write: &Write) -> Vec<usize> {
        let place = |name| self.whole.names().position(|own| own == name);
        let places = write.names().map(place);
        places
            .map(|place| place.expect("only stored columns are written"))
            .collect()
    }
}
