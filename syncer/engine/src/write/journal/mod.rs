//! With `undo`, keeps what each write replaces, in the write's own transaction.
//!
//! ```text
//! read and lock the rows that would change -> write -> foresee or read them again -> redoflow_undo
//! ```
//!
//! The rows pass through this process, and are kept in its own encoding. So one table serves for
//! all, whatever their types, and outlasts their DDL.

mod images;
mod keeping;
mod log;
mod reading;
mod record;
mod runs;

use std::collections::BTreeMap;

pub use images::Images;
pub(super) use log::PIECE_BYTES;
pub use log::{Kind, Log, Place};
pub use reading::{read_by_key, read_locked};
pub use record::{Change, Form, Record, Recorder, digest, digests};
use redoflow_core::data::Type;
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
    /// It stores just what it is given.
    is_plain: bool,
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
            let has_own_spellings = !dialect.capabilities().limits.any_value
                && whole.columns.iter().any(|column| {
                    matches!(column.ty, Type::Other | Type::Json)
                        || column.shown_as.is_some()
                        || dialect.stored_type(column).is_some()
                });
            let is_plain = !has_own_spellings && !triggered.contains(&table.name);
            tables.insert(table.name.clone(), KeptTable { whole, is_plain });
        }
        Ok(Journal { log, tables })
    }

    /// Whether the rows that `write` adds are looked up afterwards, which takes the key's index.
    pub fn reads_back(&self, write: &Write) -> bool {
        let table = self.tables.get(&write.table);
        table.is_some_and(|table| !table.can_foresee(write))
    }
}

impl KeptTable {
    /// Whether each row that `write` inserts or updates is then just the given one.
    fn can_foresee(&self, write: &Write) -> bool {
        let sets_all = write.update_columns.len() + write.key.len() == write.columns.len();
        self.is_plain && sets_all && write.columns.len() == self.whole.columns.len()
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
