//! Decides what becomes of each row with a key.
//!
//! Its changes are taken back from the newest to the oldest, each only if the row is still as that
//! change left it. Only the outcome is written.

use std::collections::HashMap;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::{Action, KEYS_PER_LOOKUP, Write};
use redoflow_core::spool::{Sorted, Sorter};

use super::rows::Rows;
use super::table::{Fitting, Restoring, Return, Work};
use super::unkept::Untouched;
use crate::copy::SORT_BYTES;
use crate::write::journal::{Change, Kind, digest, read_by_key};
use crate::write::{Session, key_bytes, key_of};

/// See [`super::history::Entry::order`]. A record has each key once.
const ORDER_BYTES: usize = 16;
const CHUNK_BYTES: usize = 1 << 20;

/// The changes of some rows.
#[derive(Default)]
struct Chunk {
    keys: Batch,
    /// For each key, oldest first. A row is a [`Change`], and then its form's index.
    changes: Vec<Batch>,
    bytes: usize,
}

/// Locks the rows, and gives the keys that return and that the table lacks.
pub(super) async fn judge(session: &mut Session, table: &mut Restoring) -> Result<Rows> {
    let mut absent = Rows::new(&table.work.spool);
    let mut sorted = sort(table)?;
    let mut chunk = Chunk::default();
    let mut last_key = Vec::new();
    while let Some((sort_key, payload)) = sorted.next_entry()? {
        let key = &sort_key[..sort_key.len() - ORDER_BYTES];
        let row = Row::from_bytes(payload);
        if key != last_key {
            if chunk.keys.len() == KEYS_PER_LOOKUP || chunk.bytes > CHUNK_BYTES {
                judge_chunk(session, table, &std::mem::take(&mut chunk), &mut absent).await?;
            }
            key.clone_into(&mut last_key);
            chunk.keys.push_row(decode(row).1.key);
            chunk.changes.push(Batch::new());
        }
        chunk.bytes += payload.len();
        chunk
            .changes
            .last_mut()
            .expect("its key has one")
            .push_row(row);
    }
    judge_chunk(session, table, &chunk, &mut absent).await?;
    Ok(absent)
}

fn sort(table: &mut Restoring) -> Result<Sorted> {
    let by_key = table.plan.write.by_key(Action::Delete);
    let mut sorter = Sorter::on(&table.work.spool, SORT_BYTES);
    let mut key = Vec::new();
    let mut payload = Vec::new();
    table.history.each_record(|entry| {
        if table.fittings[entry.form].kind == Kind::Keyless {
            return Ok(());
        }
        for change in entry.record.changes() {
            key_of(&by_key, change.key, &mut key);
            key.extend(entry.order);
            payload.clear();
            change.encode(&mut payload);
            Value::Int(entry.form as i64).encode(&mut payload);
            sorter.push(&key, &payload)?;
        }
        Ok(())
    })?;
    sorter.finish()
}

/// The index of its form, and the change.
fn decode(row: Row<'_>) -> (usize, Change<'_>) {
    let form = row.get(3).as_i64().expect("`sort` wrote it");
    (form as usize, Change::decode(row))
}

async fn judge_chunk(
    session: &mut Session,
    table: &mut Restoring,
    chunk: &Chunk,
    absent: &mut Rows,
) -> Result<()> {
    let plan = table.plan.clone();
    let whole = &plan.write;
    let by_key = whole.by_key(Action::Delete);
    let keys = chunk.keys.rows().map(|key| key_bytes(&by_key, key));
    let mut unseen: HashMap<Vec<u8>, usize> = keys.zip(0..).collect();
    let mut judge = Judge { table, by_key };
    read_by_key(session, whole, &chunk.keys, |stored| {
        match unseen.remove(&key_bytes(whole, stored)) {
            Some(index) => judge.row(chunk, index, Some(stored)).map(drop),
            None => Ok(()),
        }
    })
    .await?;
    let mut missing = Vec::from_iter(unseen.into_values());
    missing.sort_unstable();
    for index in missing {
        if judge.row(chunk, index, None)? {
            absent.push(chunk.keys.row(index))?;
        }
    }
    Ok(())
}

struct Judge<'a> {
    table: &'a mut Restoring,
    by_key: Write,
}

impl Judge<'_> {
    /// Says whether the table is to have the row.
    fn row(&mut self, chunk: &Chunk, index: usize, stored: Option<Row<'_>>) -> Result<bool> {
        let Restoring {
            plan,
            fittings,
            work,
            ..
        } = &mut *self.table;
        let whole = &plan.write;
        let changes = || chunk.changes[index].rows().map(decode);
        let is_a_runs = |(form, _): &(usize, Change<'_>)| fittings[*form].kind == Kind::Keyed;
        let Some((oldest_form, oldest)) = changes().find(is_a_runs) else {
            return Ok(false);
        };
        let mut state = stored.map(|row| Batch::from_iter([row]));
        let mut obstacle = None;
        for (form, change) in changes().rev() {
            let fitting = &fittings[form];
            let now = state.as_ref().map(|state| state.row(0));
            match difference(whole, fitting, &change, now) {
                None => state = earlier(whole, fitting, &change, now)?,
                Some(cause) if fitting.kind == Kind::Keyed => _ = obstacle.get_or_insert(cause),
                Some(_) => {}
            }
        }
        let state = state.as_ref().map(|state| state.row(0));
        let key = chunk.keys.row(index);
        if let Some(cause) = obstacle {
            let wanted = earlier(whole, &fittings[oldest_form], &oldest, state)?;
            if !is_alike(whole, wanted.as_ref().map(|wanted| wanted.row(0)), state) {
                work.report.leave(&self.by_key, key, &cause);
            }
        }
        match (state, stored) {
            _ if state == stored => {}
            (None, _) => {
                work.report.removed += 1;
                work.removals.push(key)?;
            }
            (Some(row), None) => work.bring_back(Return::ByKey, row)?,
            (Some(row), Some(stored)) => update_back(work, whole, row, stored)?,
        }
        Ok(state.is_some())
    }
}

/// Has `stored` given the values of `row`.
fn update_back(work: &mut Work, whole: &Write, row: Row<'_>, stored: Row<'_>) -> Result<()> {
    let mut way = Return::ByKey;
    let mut values = Batch::new();
    for (place, (earlier, now)) in row.values().zip(stored.values()).enumerate() {
        let value = earlier.or(now);
        let is_at_risk = work.inexact.contains(&place) && !whole.key.contains(&place);
        if value != now {
            work.differing.insert(place);
        } else if is_at_risk && !value.is_null() {
            way = Return::InPlace;
            values.push(Value::Absent);
            continue;
        }
        values.push(value);
    }
    values.end_row();
    work.bring_back(way, values.row(0))
}

/// How the row, as it is `now`, differs from what `change` left. `None` if it does not.
fn difference(
    whole: &Write,
    fitting: &Fitting,
    change: &Change<'_>,
    now: Option<Row<'_>>,
) -> Option<String> {
    let (digests, row) = match (change.after, now) {
        (None, None) => return None,
        (None, Some(_)) => return Some("a row with this key has been added since".into()),
        (Some(_), None) => return Some("it has been deleted since".into()),
        (Some(digests), Some(row)) => (digests.as_chunks::<4>().0, row),
    };
    let mut changed = Vec::new();
    let mut doubtful = None;
    for (place, (value, column)) in row.values().zip(&whole.columns).enumerate() {
        let is_changed = match (fitting.origins[place], &fitting.untouched[place]) {
            _ if value == Value::Absent => false,
            (Some(origin), _) => !fitting.has_digest(whole, place, value, digests[origin]),
            // Only removing the row would lose what someone has put into a new column.
            (None, _) if change.before.is_some() => false,
            (None, Untouched::Unknown) => {
                doubtful = Some(&column.name);
                false
            }
            (None, untouched) => !untouched.holds_for(value, column),
        };
        changed.extend(is_changed.then_some(column.name.as_str()));
    }
    match changed.is_empty() {
        true => doubtful.map(|name| format!("it may have been changed in {name}, a new column")),
        false => Some(format!("changed since in {}", changed.join(", "))),
    }
}

/// The row from before `change`, which keeps what it has `now` in the columns that are newer.
fn earlier(
    whole: &Write,
    fitting: &Fitting,
    change: &Change<'_>,
    now: Option<Row<'_>>,
) -> Result<Option<Batch>> {
    let Some(before) = change.before else {
        return Ok(None);
    };
    let mut fitted = Batch::new();
    fitting.push(whole, before, &mut fitted)?;
    let mut filled = Batch::new();
    fill(fitted.row(0), now, &mut filled);
    Ok(Some(filled))
}

fn fill(row: Row<'_>, from: Option<Row<'_>>, out: &mut Batch) {
    match from.filter(|_| row.has_absent_value()) {
        Some(from) => out.push_values(row.values().zip(from.values()).map(|(own, it)| own.or(it))),
        None => out.push_row(row),
    }
}

fn is_alike(whole: &Write, one: Option<Row<'_>>, other: Option<Row<'_>>) -> bool {
    let Some((one, other)) = one.zip(other) else {
        return one == other;
    };
    let mut scratch = Vec::new();
    let mut pairs = one.values().zip(other.values()).zip(&whole.columns);
    pairs.all(|((one, other), column)| {
        digest(one, column, &mut scratch) == digest(other, column, &mut scratch)
    })
}
