//! Moves a stored row by writing all that it holds under its new key.

use std::collections::BTreeSet;
use std::iter::once;

use redoflow_core::data::{Batch, Column, Row, Type, Value};
use redoflow_core::db::{Action, KEYS_PER_LOOKUP, Write};
use redoflow_core::{Result, error};

use super::super::{Backlog, Destination, MOST_SOUGHT};
use super::{Heir, Move, Moves, by_owner, by_writer};
use crate::write::{Session, StoredRows, fill_absent};

/// Every row is read before any is written, since a new key may be another row's old one.
pub(super) async fn move_rows(
    backlog: &Backlog,
    session: &mut Session,
    writers: &[Destination],
    mut moves: Moves,
) -> Result<()> {
    let target = session.target().clone();
    let mut carried = Moves::new(&backlog.0.spool);
    let mut protected = Moves::new(&backlog.0.spool);
    let mut missing = Moves::new(&backlog.0.spool);
    while let Some(batch) = moves.next_batch(&target)? {
        for (writer, all) in by_writer(&batch) {
            let to = &writers[writer];
            let whole = whole_write(to);
            for part in all.chunks(KEYS_PER_LOOKUP) {
                let old_keys: Batch = part.iter().map(|one| one.old).collect();
                refuse_to_lose_values(session, to, &old_keys).await?;
                let stored = StoredRows::read(session, &whole, old_keys, &whole.columns).await?;
                let spared = spared_by_condition(session, to, part, &stored).await?;
                for (index, one) in part.iter().enumerate() {
                    let Some(stored) = stored.get(index) else {
                        missing.push(one.encode().row(0))?;
                        continue;
                    };
                    // The stored row takes the place of its key.
                    let whole = Move {
                        old: stored,
                        ..*one
                    };
                    if spared.contains(&index) {
                        protected.push(whole.encode().row(0))?;
                    } else {
                        carried.push(whole.encode().row(0))?;
                    }
                }
            }
        }
    }
    // Going first frees the unique values. Where a crash could come in between, it would lose the
    // row's own.
    let removes_first = target.pool().dialect().capabilities().has_transactions();
    if removes_first {
        remove_old_keys(backlog, session, writers, &mut moves).await?;
    }
    for (mut moves, fallback) in [
        (carried, Fallback::NewValues),
        (protected, Fallback::StoredValues),
    ] {
        while let Some(batch) = moves.next_batch(&target)? {
            for (writer, part) in by_writer(&batch) {
                write_carried(backlog, session, &writers[writer], part, fallback).await?;
            }
        }
    }
    write_anew(backlog, session, writers, missing).await?;
    if !removes_first {
        remove_old_keys(backlog, session, writers, &mut moves).await?;
    }
    Ok(())
}

/// The indexes of the moves whose stored row `updateWhen` keeps as it is. Only the target can judge
/// that, so their new values are tried under the old key, and taken back.
async fn spared_by_condition(
    session: &mut Session,
    to: &Destination,
    moves: &[Move<'_>],
    stored: &StoredRows,
) -> Result<BTreeSet<usize>> {
    if to.write.update_when.is_none() {
        return Ok(BTreeSet::new());
    }
    let width = to.write.columns.len();
    let mut indexes = Vec::new();
    let mut updates = Batch::new();
    for (index, one) in moves.iter().enumerate() {
        let Some(row) = stored.get(index) else {
            continue;
        };
        let in_place = Move {
            old: row,
            new: one.old,
            ..*one
        };
        indexes.push(index);
        updates.push_values(
            merged(&to.write, once(in_place))
                .row(0)
                .values()
                .take(width),
        );
    }
    let savepoint = session.savepoint().await?;
    let update = to.write.with_action(Action::Update);
    let offer = session
        .offer(&to.mapping, &update, &updates, usize::MAX)
        .await?;
    let whole = whole_write(to);
    let old_keys = moves.iter().map(|one| one.old).collect();
    let updated = StoredRows::read(session, &whole, old_keys, &whole.columns).await?;
    session.roll_back_to(&savepoint).await?;
    // The target refuses only an update that meets the condition.
    let taken = offer.taken(indexes.len()).into_iter().map(|at| indexes[at]);
    Ok(taken
        .filter(|&index| updated.get(index) == stored.get(index))
        .collect())
}

/// What is written of a row that the target does not take at once under its new key, as it is.
#[derive(Clone, Copy, PartialEq)]
enum Fallback {
    NewValues,
    StoredValues,
}

/// Each move has its stored row as `old`.
async fn write_carried(
    backlog: &Backlog,
    session: &mut Session,
    to: &Destination,
    mut moves: Vec<Move<'_>>,
    fallback: Fallback,
) -> Result<()> {
    let whole = Destination {
        write: whole_write(to),
        ..to.clone()
    };
    // Only the target can judge `updateWhen`, so the rows get there as they are.
    if to.write.update_when.is_some() {
        let as_they_are = merged(
            &to.write,
            moves.iter().map(|one| Move { row: None, ..*one }),
        );
        let counts = session.counts();
        let offer = session
            .offer(&to.mapping, &whole.write, &as_they_are, MOST_SOUGHT)
            .await?;
        session.set_counts(counts);
        let taken = offer.taken(moves.len());
        let rows = taken.iter().filter_map(|&index| moves[index].row).collect();
        let rows = fill_absent(session, &to.write, rows).await?;
        backlog.write(session, to, &rows).await?;
        let refused = (0..moves.len()).filter(|index| taken.binary_search(index).is_err());
        moves = refused.map(|index| moves[index]).collect();
    }
    if fallback == Fallback::StoredValues {
        for one in &mut moves {
            one.row = None;
        }
    }
    let rows = merged(&to.write, moves.into_iter());
    backlog.write(session, &whole, &rows).await.map(drop)
}

/// For moves that have no stored row to take along.
pub(super) async fn write_anew(
    backlog: &Backlog,
    session: &mut Session,
    writers: &[Destination],
    mut moves: Moves,
) -> Result<()> {
    while let Some(batch) = moves.next_batch(session.target())? {
        for (writer, part) in by_writer(&batch) {
            let to = &writers[writer];
            let left = part.iter().filter(|one| one.follows).map(|one| one.new);
            backlog.clear(session, to, &left.collect()).await?;
            let rows = part.iter().filter_map(|one| one.row).collect();
            let rows = fill_absent(session, &to.write, rows).await?;
            let replace = Destination {
                write: to.write.unconditional(),
                ..to.clone()
            };
            backlog.write(session, &replace, &rows).await?;
        }
    }
    Ok(())
}

/// The target plan's columns, and then the target's own.
pub(super) fn whole_write(to: &Destination) -> Write {
    let own = own_columns(to).filter(|column| column.ty != Type::Unsupported);
    let columns = to.write.columns.iter().chain(own).cloned().collect();
    let whole = Write::new(
        to.write.table.clone(),
        Action::Upsert,
        columns,
        to.write.key.clone(),
    );
    Write {
        scope: to.write.scope.clone(),
        ..whole
    }
}

pub(super) fn own_columns(to: &Destination) -> impl Iterator<Item = &Column> {
    let is_own =
        |column: &&Column| !column.generated && !to.write.names().any(|name| name == column.name);
    to.target_plan.table.columns.iter().filter(is_own)
}

async fn refuse_to_lose_values(
    session: &mut Session,
    to: &Destination,
    keys: &Batch,
) -> Result<()> {
    let target = session.target().clone();
    for column in own_columns(to).filter(|column| column.ty == Type::Unsupported) {
        let has_value = format!("{} IS NOT NULL", target.pool().sql()?.quote(&column.name));
        let by_key = Write {
            within: Some(has_value),
            ..to.write.by_key(Action::Delete)
        };
        if !StoredRows::read(session, &by_key, keys.clone(), &[])
            .await?
            .is_empty()
        {
            let table = &to.write.table;
            let name = &column.name;
            let declared = &column.declared;
            let refusal = error!(
                RowRejected,
                "the key of a row of {table} has changed, and redoflow cannot take its {name} ({declared}) along; \
                 give the row its new key in the target"
            );
            return Err(refusal.of_mapping(&to.mapping));
        }
    }
    Ok(())
}

/// The stored rows, which the moves have as `old`, as `write` would leave them under their new
/// keys.
fn merged<'a>(write: &Write, moves: impl Iterator<Item = Move<'a>>) -> Batch {
    let mut rows = Batch::new();
    for one in moves {
        let mut values: Vec<Value<'_>> = one.old.values().collect();
        let is_current = |row: &Row<'_>| {
            write
                .version
                .is_none_or(|place| row.get(place).order(values[place]).is_ge())
        };
        if let Some(row) = one.row.filter(is_current) {
            for (place, value) in row.values().enumerate() {
                if value != Value::Absent && write.update_columns.contains(&place) {
                    values[place] = value;
                }
            }
        }
        for (&place, value) in write.key.iter().zip(one.new.values()) {
            values[place] = value;
        }
        rows.push_values(values);
    }
    rows
}

async fn remove_old_keys(
    backlog: &Backlog,
    session: &mut Session,
    writers: &[Destination],
    moves: &mut Moves,
) -> Result<()> {
    while let Some(batch) = moves.next_batch(session.target())? {
        let all = batch.rows().map(Move::decode);
        let vacating = Vec::from_iter(all.filter(|one| one.heir == Heir::None));
        for (owner, indexes) in by_owner(&vacating) {
            let to = &writers[owner];
            let keys = indexes.iter().map(|&index| vacating[index].old).collect();
            backlog
                .remove(session, &to.target_plan, to.mapping_index(), &keys)
                .await?;
        }
    }
    Ok(())
}
