//! Takes back the rows that were added and removed without a key.
//!
//! The table is to have what it has now, and what was removed, less what was added. So each added
//! row is paired with an equal one that is stored, or that a later run removed.

use redoflow_core::data::{Batch, Row, Value, comparable_as_spelt};
use redoflow_core::db::{Action, SqlDialect, Write};
use redoflow_core::spool::Sorter;
use redoflow_core::{Result, bail};

use super::rows::Rows;
use super::table::{Restoring, Return};
use crate::copy::SORT_BYTES;
use crate::plan::whole_rows;
use crate::write::journal::{Kind, read_locked};
use crate::write::{Backlog, Session};

/// The first byte of a sorted row.
const ADDED: u8 = 0;
const STORED: u8 = 1;
const REMOVED: u8 = 2;

pub(super) async fn take_back(
    session: &mut Session,
    backlog: &Backlog,
    table: &mut Restoring,
) -> Result<()> {
    let target = session.target().clone();
    let mut removed = Rows::new(&table.work.spool);
    let mut fitted = Batch::new();
    table.history.each_record(|entry| {
        let fitting = &table.fittings[entry.form];
        let changes = entry.record.changes();
        let rows = changes.filter_map(|change| change.before);
        for row in rows.filter(|_| fitting.kind == Kind::Keyless) {
            fitted.clear();
            fitting.push(&table.plan.write, row, &mut fitted)?;
            removed.push(fitted.row(0))?;
        }
        Ok(())
    })?;
    // A row that is known by all of its values goes before one that any of several would match.
    let mut forms = Vec::from_iter(0..table.fittings.len());
    forms.retain(|&form| table.fittings[form].kind == Kind::Keyless);
    forms.sort_by_key(|&form| std::cmp::Reverse(known_places(table, form).len()));
    for form in forms {
        removed = pair_off(session, backlog, table, form, removed).await?;
    }
    while let Some(rows) = removed.next_batch(&target)? {
        for row in rows.rows() {
            table.work.bring_back(Return::WithoutKey, row)?;
        }
    }
    Ok(())
}

fn known_places(table: &Restoring, form: usize) -> Vec<usize> {
    let origins = &table.fittings[form].origins;
    Vec::from_iter((0..origins.len()).filter(|&place| origins[place].is_some()))
}

/// Removes the rows that were added in one form. Gives the `removed` rows that none of them was.
async fn pair_off(
    session: &mut Session,
    backlog: &Backlog,
    table: &mut Restoring,
    form: usize,
    mut removed: Rows,
) -> Result<Rows> {
    let target = session.target().clone();
    let dialect = target.pool().sql()?;
    let plan = table.plan.clone();
    let whole = &plan.write;
    let mut pairing = Pairing {
        whole,
        known: known_places(table, form),
        sorter: Sorter::on(&table.work.spool, SORT_BYTES),
        count: 0,
    };
    let mut region = Region::default();
    let mut fitted = Batch::new();
    table.history.each_record(|entry| {
        let added = entry.record.changes().filter_map(|change| change.after);
        for row in added.filter(|_| entry.form == form) {
            fitted.clear();
            table.fittings[form].push(whole, Row::from_bytes(row), &mut fitted)?;
            region.include(fitted.row(0));
            pairing.push(ADDED, fitted.row(0))?;
        }
        Ok(())
    })?;
    if pairing.count == 0 {
        return Ok(removed);
    }
    while let Some(rows) = removed.next_batch(&target)? {
        rows.rows().try_for_each(|row| pairing.push(REMOVED, row))?;
    }
    let region = region.predicate(dialect, whole);
    let by_own_key = own_key(dialect, table);
    let mut wanted = whole.clone();
    let key_columns = by_own_key.iter().flat_map(|write| write.columns.clone());
    wanted.columns.extend(key_columns);
    let mut stored = 0;
    read_locked(session, &wanted, region.clone(), |row| {
        stored += 1;
        pairing.push(STORED, row)
    })
    .await?;
    let mut pairs = pairing.finish(table)?;
    if let Some(delete) = by_own_key {
        let to = table.to(delete);
        while let Some(rows) = pairs.going.next_batch(&target)? {
            let mut keys = Batch::new();
            for row in rows.rows() {
                keys.push_values(row.values().skip(whole.columns.len()));
            }
            backlog.write_or_hold(session, &to, &keys).await?;
        }
    } else if pairs.going_count > 0 {
        rewrite(session, table, (region, stored), &mut pairs.staying).await?;
    }
    table.work.report.removed += pairs.going_count;
    Ok(pairs.removed)
}

/// The delete by a key that the table has and the runs did not write, such as a serial number.
fn own_key(dialect: &dyn SqlDialect, table: &Restoring) -> Option<Write> {
    let mut table = table.plan.table.clone();
    let key = table.keys().next()?.columns.clone();
    for column in &mut table.columns {
        column.generated = false;
    }
    Some(whole_rows(dialect, &table, &key).by_key(Action::Delete))
}

/// No statement can single out one of several equal rows in every database. So the region, with
/// its number of rows, is emptied and then given those that stay.
async fn rewrite(
    session: &mut Session,
    table: &Restoring,
    (region, rows): (Option<String>, u64),
    staying: &mut Rows,
) -> Result<()> {
    let target = session.target().clone();
    let name = &table.plan.table.name;
    if table.has_triggers || table.plan.table.has_children() {
        bail!(
            SchemaChanged,
            "{name} has no key, and now has a trigger or a foreign key that deleting its rows would set off, so \
             nothing was undone; give it a primary key, or drop that for the while"
        );
    }
    let delete = target.pool().sql()?.delete_all(name, region.as_deref());
    if session.execute(name, &delete).await? != rows {
        bail!(DatabaseBusy, "another session is adding rows to {name}");
    }
    let all = Vec::from_iter(0..table.plan.write.columns.len());
    let to = table.to(table.returning_write(Return::WithoutKey, &all));
    while let Some(rows) = staying.next_batch(&target)? {
        let written = session.write_whole(&to.mapping, &to.write, &rows).await;
        written.map_err(|error| error.at(name))?;
    }
    Ok(())
}

struct Pairing<'a> {
    whole: &'a Write,
    /// The places of the values by which the added rows are known.
    known: Vec<usize>,
    sorter: Sorter,
    count: u64,
}

struct Pairs {
    /// The stored rows that were added, and the others.
    going: Rows,
    going_count: u64,
    staying: Rows,
    removed: Rows,
}

impl Pairing<'_> {
    /// Among equal rows the added ones come first. Then come the newest: those with the highest
    /// values that the target gave them, and else those that were pushed last.
    fn push(&mut self, side: u8, row: Row<'_>) -> Result<()> {
        let mut key = Vec::new();
        let mut others = Vec::new();
        for (place, (value, column)) in row.values().zip(&self.whole.columns).enumerate() {
            match self.known.contains(&place) {
                // The row was removed before the column was added.
                true => comparable_as_spelt(value.or(Value::Null), column, &mut key),
                false => value.canonical().encode(&mut others),
            }
        }
        let payload = [&[side][..], &key.len().to_be_bytes(), row.as_bytes()].concat();
        self.count += 1;
        others.extend(self.count.to_be_bytes());
        key.push(u8::from(side != ADDED));
        key.extend(others.iter().map(|byte| !byte));
        self.sorter.push(&key, &payload)
    }

    fn finish(self, table: &mut Restoring) -> Result<Pairs> {
        let work = &mut table.work;
        let mut pairs = Pairs {
            going: Rows::new(&work.spool),
            going_count: 0,
            staying: Rows::new(&work.spool),
            removed: Rows::new(&work.spool),
        };
        let no_key = Write::new(self.whole.table.clone(), Action::Append, vec![], vec![]);
        let mut leave = |rows: u64| {
            let cause = "a row that was added has been changed or deleted since";
            (0..rows).for_each(|_| work.report.leave(&no_key, Row::from_bytes(&[]), cause));
        };
        let mut sorted = self.sorter.finish()?;
        let mut values = Vec::new();
        let mut unpaired = 0;
        while let Some((key, payload)) = sorted.next_entry()? {
            let (length, row) = payload[1..].split_first_chunk().expect("`push` wrote it");
            let known = &key[..usize::from_be_bytes(*length)];
            if known != values {
                leave(std::mem::take(&mut unpaired));
                known.clone_into(&mut values);
            }
            let row = Row::from_bytes(row);
            match (payload[0], unpaired) {
                (ADDED, _) => unpaired += 1,
                (STORED, 0) => pairs.staying.push(row)?,
                (_, 0) => pairs.removed.push(row)?,
                (STORED, _) => {
                    unpaired -= 1;
                    pairs.going_count += 1;
                    pairs.going.push(row)?;
                }
                _ => unpaired -= 1,
            }
        }
        leave(unpaired);
        Ok(pairs)
    }
}

/// The part of a table in which some rows lie, by their whole numbers and times.
#[derive(Default)]
struct Region {
    /// For each column its lowest and highest value, as one row. `None` once it has had a value
    /// that is neither.
    bounds: Vec<Option<Batch>>,
}

impl Region {
    fn include(&mut self, row: Row<'_>) {
        if self.bounds.is_empty() {
            self.bounds = vec![Some(Batch::new()); row.values().count()];
        }
        for (value, bounds) in row.values().zip(&mut self.bounds) {
            let value = value.canonical();
            if !matches!(value, Value::Int(_) | Value::Date(_) | Value::Timestamp(_)) {
                *bounds = None;
            }
            let Some(bounds) = bounds else { continue };
            let known = bounds.rows().next();
            let [low, high] = [0, 1].map(|end| known.map_or(value, |known| known.get(end)));
            if known.is_none() || value.order(low).is_lt() || value.order(high).is_gt() {
                let mut wider = Batch::new();
                wider.push_values([
                    std::cmp::min_by(value, low, |one, other| one.order(*other)),
                    std::cmp::max_by(value, high, |one, other| one.order(*other)),
                ]);
                *bounds = wider;
            }
        }
    }

    /// `None` for the whole table.
    fn predicate(&self, dialect: &dyn SqlDialect, whole: &Write) -> Option<String> {
        let mut terms = Vec::new();
        for (bounds, column) in self.bounds.iter().zip(&whole.columns) {
            let is_ordered = column.ty.is_exact_number() || column.ty.is_point_in_time();
            let Some(bounds) = bounds.as_ref().filter(|_| is_ordered) else {
                continue;
            };
            let name = dialect.quote(&column.name);
            let [low, high] = [0, 1].map(|end| dialect.literal(bounds.row(0).get(end), column));
            terms.push(format!("{name} >= {low} AND {name} <= {high}"));
        }
        (!terms.is_empty()).then(|| terms.join(" AND "))
    }
}
