//! Frees the unique values that waiting rows are about to give up, so that other rows can take them
//! in any order.
//!
//! Such a row is given a spare value first, and its real one later in the same transaction.

use std::collections::HashMap;

use redoflow_core::data::{Batch, Column, Type, Value};
use redoflow_core::db::{Action, KEYS_PER_LOOKUP, TableName, Write};
use redoflow_core::{Reason, Result};

use super::held::{Chunk, Held, RowState};
use super::references::read_stored;
use super::spare_value::{Extremes, Spare};
use crate::plan::TargetPlan;
use crate::write::{Session, key_bytes};

#[derive(Default)]
pub(super) struct Parking {
    /// How many spare values have been used.
    serial: usize,
    extremes: HashMap<(TableName, String), Extremes>,
    /// Some unique value may not have been freed.
    pub has_doubt: bool,
}

/// The columns of one unique index that a set of rows can change.
struct Unique {
    columns: Vec<Column>,
    /// The index is on an expression, say, and this column is only suspected of being part of it.
    is_suspected: bool,
}

impl Parking {
    pub async fn park_all(&mut self, session: &mut Session, sets: &mut [Held]) -> Result<()> {
        let mut work = Vec::new();
        for (index, set) in sets.iter().enumerate() {
            let table = &set.to.target_plan.table.name;
            let has_takers = sets
                .iter()
                .any(|other| other.to.target_plan.table.name == *table && !other.to.is_removal());
            if has_takers {
                work.extend(self.uniques(set).into_iter().map(|unique| (index, unique)));
            }
        }
        for (index, unique) in &work {
            for column in unique
                .columns
                .iter()
                .filter(|column| Extremes::matter_for(column))
            {
                let table = sets[*index].to.target_plan.table.name.clone();
                self.find_extremes(session, sets, table, column).await?;
            }
        }
        let target = session.target().clone();
        for (index, unique) in &work {
            let set = &mut sets[*index];
            while let Some(chunk) = set.next_chunk(&target, RowState::is_open)? {
                let leaving = rows_that_leave(session, set, unique, chunk).await?;
                if leaving.places.is_empty() {
                    continue;
                }
                if self.park(session, set, unique, &leaving).await? {
                    for &place in &leaving.places {
                        set.states[place].is_provisional = true;
                    }
                } else {
                    self.has_doubt = true;
                }
            }
        }
        Ok(())
    }

    fn uniques(&mut self, set: &Held) -> Vec<Unique> {
        let target_plan = &set.to.target_plan;
        let write = &set.to.write;
        let settable: Vec<&Column> = match write.action {
            Action::Upsert | Action::Update => write.updated_columns().collect(),
            // The row is going, so even the target's own columns may be overwritten.
            Action::Delete => {
                let is_free = |column: &&Column| {
                    !column.generated && !write.names().any(|name| name == column.name)
                };
                target_plan.table.columns.iter().filter(is_free).collect()
            }
            _ => return Vec::new(),
        };
        // The key itself may be taken by a row that waits to be deleted, in another letter case.
        self.has_doubt |=
            set.to.is_removal() && write.key_columns().any(|column| column.loose_collation);
        let mut has_unknown_index = target_plan.table.has_other_unique_index;
        let mut uniques = Vec::new();
        for index in target_plan
            .table
            .indexes
            .iter()
            .filter(|index| index.unique)
        {
            if write
                .key_columns()
                .all(|column| index.columns.contains(&column.name))
            {
                continue;
            }
            let is_computed = |name: &String| {
                target_plan
                    .table
                    .column(name)
                    .is_some_and(|column| column.generated)
            };
            has_unknown_index |= index.columns.iter().any(is_computed);
            let columns = settable
                .iter()
                .copied()
                .filter(|column| index.columns.contains(&column.name));
            uniques.push(Unique {
                columns: columns.cloned().collect(),
                is_suspected: false,
            });
        }
        if has_unknown_index {
            self.has_doubt = true;
            let could_be_indexed = |column: &&Column| {
                matches!(column.ty, Type::Text { .. } | Type::Other) || column.ty.is_number()
            };
            let suspect = |column: &Column| Unique {
                columns: vec![column.clone()],
                is_suspected: true,
            };
            uniques.extend(
                settable
                    .iter()
                    .copied()
                    .filter(could_be_indexed)
                    .map(suspect),
            );
        }
        self.has_doubt |=
            set.to.is_removal() && uniques.iter().any(|unique| unique.columns.is_empty());
        uniques.retain(|unique| !unique.columns.is_empty());
        uniques
    }

    async fn find_extremes(
        &mut self,
        session: &mut Session,
        sets: &mut [Held],
        table: TableName,
        column: &Column,
    ) -> Result<()> {
        let name = (table, column.name.clone());
        if self.extremes.contains_key(&name) {
            return Ok(());
        }
        let target = session.target().clone();
        let mut extremes = Extremes::stored(session, &name.0, column).await?;
        for set in sets
            .iter_mut()
            .filter(|set| set.to.target_plan.table.name == name.0)
        {
            let Some(place) = set
                .to
                .write
                .names()
                .position(|written| written == column.name)
            else {
                continue;
            };
            while let Some(chunk) = set.next_chunk(&target, RowState::is_open)? {
                for row in chunk.rows.rows() {
                    extremes.include(row.get(place));
                }
            }
        }
        self.extremes.insert(name, extremes);
        Ok(())
    }

    /// Tries each kind of spare value in each column, and says whether the rows are now out of the
    /// way.
    async fn park(
        &mut self,
        session: &mut Session,
        set: &Held,
        unique: &Unique,
        leaving: &Chunk,
    ) -> Result<bool> {
        let target_plan = &set.to.target_plan;
        let write = &set.to.write;
        let target = session.target().clone();
        for spare in Spare::ALL {
            for column in unique
                .columns
                .iter()
                .filter(|column| can_hold(target_plan, write, column, spare))
            {
                let update = update_of(write, column);
                let no_extremes = Extremes::default();
                let extremes = self
                    .extremes
                    .get(&(write.table.clone(), column.name.clone()))
                    .unwrap_or(&no_extremes);
                let around = (extremes, &target.pool().dialect().capabilities().limits);
                let mut rows = Batch::new();
                let mut all_fit = true;
                for (index, row) in leaving.rows.rows().enumerate() {
                    let values = row.values().chain(std::iter::repeat(Value::Null));
                    for (value, written) in values.zip(&update.columns) {
                        if written.name == column.name {
                            all_fit &=
                                spare.push(column, value, self.serial + index, around, &mut rows);
                        } else {
                            rows.push(value);
                        }
                    }
                    rows.end_row();
                }
                if all_fit && try_write(session, set, &update, &rows).await? {
                    self.serial += rows.len();
                    return Ok(true);
                }
            }
        }
        if unique.is_suspected || !can_add_again(target_plan, write) {
            return Ok(false);
        }
        let mut keys = Batch::new();
        for row in leaving.rows.rows() {
            keys.push_values(write.key.iter().map(|&index| row.get(index)));
        }
        try_write(session, set, &write.by_key(Action::Delete), &keys).await
    }
}

/// The rows of `chunk` that are in the target with other values in the index than they will have.
async fn rows_that_leave(
    session: &mut Session,
    set: &Held,
    unique: &Unique,
    chunk: Chunk,
) -> Result<Chunk> {
    if set.to.is_removal() {
        return Ok(chunk);
    }
    let write = &set.to.write;
    let by_key = write.by_key(Action::Delete);
    let place_of = |column: &Column| {
        write
            .names()
            .position(|name| name == column.name)
            .expect("the write sets it")
    };
    let places: Vec<usize> = unique.columns.iter().map(place_of).collect();
    let all: Vec<usize> = (0..chunk.rows.len()).collect();
    let mut leaving = Vec::new();
    for part in all.chunks(KEYS_PER_LOOKUP) {
        let rows = part.iter().map(|&index| chunk.rows.row(index));
        let stored = read_stored(session, write, &write.table, rows, &unique.columns, None).await?;
        let stored: HashMap<_, _> = stored
            .rows()
            .map(|row| (key_bytes(&by_key, row), row))
            .collect();
        for &index in part {
            let row = chunk.rows.row(index);
            let Some(old) = stored.get(&key_bytes(write, row)) else {
                continue;
            };
            let old_values = old.values().skip(write.key.len()).map(Value::canonical);
            if !old_values.eq(places.iter().map(|&place| row.get(place).canonical())) {
                leaving.push(index);
            }
        }
    }
    Ok(chunk.select(leaving))
}

/// The update's conditions must come out the same for the spare value and for the real one, or it
/// would stay. The rows that refer to a column would follow it to NULL, and never come back.
fn can_hold(target_plan: &TargetPlan, write: &Write, column: &Column, spare: Spare) -> bool {
    let is_version = write
        .version
        .is_some_and(|index| write.columns[index].name == column.name);
    let may_be_tested = write.update_when.as_ref().is_some_and(|predicate| {
        let is_plain_name = column
            .name
            .chars()
            .all(|letter| letter.is_alphanumeric() || letter == '_');
        !is_plain_name
            || predicate
                .to_lowercase()
                .contains(&column.name.to_lowercase())
    });
    let is_referenced = target_plan
        .table
        .referrers
        .iter()
        .any(|key| key.parent_columns.contains(&column.name));
    let is_reference = target_plan
        .table
        .foreign_keys
        .iter()
        .any(|key| key.columns.contains(&column.name));
    let is_possible = if spare == Spare::Null {
        column.nullable && !is_referenced
    } else {
        !is_reference
    };
    is_possible && !is_version && !may_be_tested
}

/// The write that sets only `column`, under the same conditions. It takes `write`'s rows, and then
/// that column.
fn update_of(write: &Write, column: &Column) -> Write {
    let mut update = write.with_action(Action::Update);
    let place = write
        .names()
        .position(|name| name == column.name)
        .unwrap_or(write.columns.len());
    if place == write.columns.len() {
        update.columns.push(column.clone());
    }
    update.update_columns = vec![place];
    update
}

/// Whether deleting a row and inserting it again gives just what updating it would.
fn can_add_again(target_plan: &TargetPlan, write: &Write) -> bool {
    write.action == Action::Upsert
        && !write.is_conditional()
        && !target_plan.has_unmapped_columns()
        && !target_plan.table.has_children()
        && !target_plan.table.watches_deletes
}

async fn try_write(session: &mut Session, set: &Held, write: &Write, rows: &Batch) -> Result<bool> {
    match session.write_whole(&set.to.mapping, write, rows).await {
        Err(error) if error.reason == Reason::RowRejected => Ok(false),
        outcome => outcome
            .map(|()| true)
            .map_err(|error| error.at(&write.table)),
    }
}
