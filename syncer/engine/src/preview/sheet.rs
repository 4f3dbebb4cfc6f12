//! The changes of one target table, which may outgrow memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Row, Value};
use redoflow_core::db::{Action, Table, Write};
use redoflow_core::spool::{SpillBuffer, Spool};

use crate::plan::{Plan, TargetPlan};

/// Each of a thousand tables may hold this much.
const MEMORY_BYTES: usize = 16 << 10;

/// Of the target plans that write one table by one key.
pub(super) struct Sheet {
    pub writers: Vec<Writer>,
    /// It has every column that any of them writes.
    pub write: Write,
    /// A row has been refused for a unique value.
    pub has_collisions: bool,
    changes: SpillBuffer,
    count: usize,
    /// By change, up to the last that is refused: 0, or its place in `causes` from 1.
    refusals: Vec<u8>,
    causes: Vec<String>,
}

pub(super) struct Writer {
    pub target_plan: Arc<TargetPlan>,
    /// For each column of the target plan, its place in the sheet.
    pub places: Vec<usize>,
}

/// What becomes of one row. Both rows are in the sheet's columns, with `Absent` for a value that is
/// left to the target, or was not read.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    /// The last of [`Sheet::writers`] to have a part in it.
    pub writer: usize,
    pub before: Option<Row<'a>>,
    pub after: Option<Row<'a>>,
    /// `after` is marked as deleted.
    pub is_marked: bool,
    /// `before` goes with all rows of its scope, even if `after` is refused.
    pub is_cleared: bool,
}

impl Change<'_> {
    /// What is left of it once the target has refused it.
    pub fn refused(self) -> Self {
        Change {
            after: self.before.filter(|_| !self.is_cleared),
            is_marked: false,
            ..self
        }
    }
}

impl Sheet {
    /// In the plan's order.
    pub fn all(plan: &Plan, spool: &Spool) -> Vec<Sheet> {
        let mut sheets: Vec<Sheet> = Vec::new();
        for target_plan in &plan.target_plans {
            let write = &target_plan.write;
            let is_its_own = |sheet: &Sheet| {
                sheet.write.table == write.table && key_names(&sheet.write).eq(key_names(write))
            };
            let place = sheets.iter().position(is_its_own).unwrap_or_else(|| {
                sheets.push(Sheet::new(write, spool));
                sheets.len() - 1
            });
            sheets[place].admit(target_plan);
        }
        sheets
    }

    fn new(write: &Write, spool: &Spool) -> Sheet {
        Sheet {
            writers: Vec::new(),
            write: write.unconditional().with_action(Action::Upsert),
            has_collisions: false,
            changes: SpillBuffer::new(spool),
            count: 0,
            refusals: Vec::new(),
            causes: Vec::new(),
        }
    }

    fn admit(&mut self, target_plan: &Arc<TargetPlan>) {
        let mut places = Vec::new();
        for column in &target_plan.write.columns {
            places.push(self.place(&column.name).unwrap_or_else(|| {
                self.write.update_columns.push(self.write.columns.len());
                self.write.columns.push(column.clone());
                self.write.columns.len() - 1
            }));
        }
        self.writers.push(Writer {
            target_plan: target_plan.clone(),
            places,
        });
    }

    pub fn table(&self) -> &Table {
        &self.writers[0].target_plan.table
    }

    pub fn exists(&self) -> bool {
        self.writers[0].target_plan.exists
    }

    pub fn place(&self, column: &str) -> Option<usize> {
        self.write.names().position(|name| name == column)
    }

    pub fn columns(&self, places: &[usize]) -> Vec<Column> {
        places
            .iter()
            .map(|&place| self.write.columns[place].clone())
            .collect()
    }

    /// Of the columns in its own key, and in any unique or foreign key of the table.
    pub fn key_places(&self) -> Vec<usize> {
        let table = self.table();
        let unique = table.indexes.iter().filter(|index| index.unique);
        let names = unique
            .flat_map(|index| &index.columns)
            .chain(table.foreign_keys.iter().flat_map(|key| &key.columns))
            .chain(table.referrers.iter().flat_map(|key| &key.parent_columns));
        let places = names.filter_map(|name| self.place(name));
        Vec::from_iter(BTreeSet::from_iter(places.chain(self.write.key.clone())))
    }

    pub fn is_unchanged(&self) -> bool {
        self.count == 0
    }

    pub fn push(&mut self, change: Change<'_>) -> Result<()> {
        let rows = [change.before, change.after];
        let rows = rows.map(|row| row.map_or(Value::Null, |row| Value::Bytes(row.as_bytes())));
        let mut record = Batch::new();
        record.push_values(rows.into_iter().chain([
            Value::Int(change.writer as i64),
            Value::Bool(change.is_marked),
            Value::Bool(change.is_cleared),
        ]));
        self.changes.push(&[record.as_bytes()]);
        self.count += 1;
        self.changes.spill_above(MEMORY_BYTES)
    }

    /// Moves to the next change. After the last it says no, and starts again.
    pub fn advance(&mut self) -> Result<bool> {
        let has_more = self.changes.advance()?;
        if !has_more {
            self.rewind();
        }
        Ok(has_more)
    }

    pub fn rewind(&mut self) {
        self.changes.rewind();
    }

    /// The one that [`Sheet::advance`] moved to, as it is wanted.
    pub fn change(&self) -> Change<'_> {
        let record = Row::from_bytes(self.changes.record());
        Change {
            before: record.nested(0),
            after: record.nested(1),
            writer: record.get(2).as_i64().unwrap_or(0) as usize,
            is_marked: record.get(3) == Value::Bool(true),
            is_cleared: record.get(4) == Value::Bool(true),
        }
    }

    /// How many changes have been pushed.
    pub fn count(&self) -> usize {
        self.count
    }

    /// `number` counts the changes from 0. Says whether it was not refused already.
    pub fn refuse(&mut self, number: usize, cause: &str) -> bool {
        if self.refusal(number).is_some() {
            return false;
        }
        let known = self.causes.iter().position(|other| other == cause);
        let place = known.unwrap_or_else(|| {
            self.causes.push(cause.to_owned());
            self.causes.len() - 1
        });
        self.refusals.resize(self.refusals.len().max(number + 1), 0);
        self.refusals[number] = u8::try_from(place + 1).unwrap_or(u8::MAX);
        true
    }

    pub fn refusal(&self, number: usize) -> Option<&str> {
        let place = usize::from(*self.refusals.get(number)?).checked_sub(1)?;
        Some(&self.causes[place])
    }
}

fn key_names(write: &Write) -> impl Iterator<Item = &String> {
    write.key_columns().map(|column| &column.name)
}

/// The values of `row` at `places`.
pub(super) fn pick<'a>(row: Row<'a>, places: &[usize]) -> Vec<Value<'a>> {
    let values = Vec::from_iter(row.values());
    places.iter().map(|&place| values[place]).collect()
}
