//! Takes back the rows that were added and removed without a key.
//!
//! The table is to have what it has now, and what was removed, less what was added. So each added
//! row is paired with an equal one that is stored, or that a later run removed.

use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::{Action, SqlDialect, Write};
use redoflow_core::{Result, bail};

use super::pairing::{Pairing, Side};
use super::rows::Rows;
use super::table::{Restoring, Return};
use crate::plan::whole_rows;
use crate::write::journal::{Kind, inexact_column, read_locked};
use crate::write::{Backlog, Session};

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
    forms.sort_by_key(|&form| std::cmp::Reverse(known_columns(table, form)));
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

fn known_columns(table: &Restoring, form: usize) -> usize {
    table.fittings[form].origins.iter().flatten().count()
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
    let mut pairing = Pairing::new(whole, &table.fittings[form], &table.work.spool);
    let mut region = Region::default();
    let mut fitted = Batch::new();
    table.history.each_record(|entry| {
        let added = entry.record.changes().filter_map(|change| change.after);
        for row in added.filter(|_| entry.form == form) {
            fitted.clear();
            table.fittings[form].push(whole, Row::from_bytes(row), &mut fitted)?;
            region.include(fitted.row(0));
            pairing.push(Side::Added, fitted.row(0))?;
        }
        Ok(())
    })?;
    if pairing.is_empty() {
        return Ok(removed);
    }
    while let Some(rows) = removed.next_batch(&target)? {
        rows.rows()
            .try_for_each(|row| pairing.push(Side::Removed, row))?;
    }
    let region = region.predicate(dialect, whole);
    let by_own_key = own_key(dialect, table);
    let mut wanted = whole.clone();
    let key_columns = by_own_key.iter().flat_map(|write| write.columns.clone());
    wanted.columns.extend(key_columns);
    let mut stored = 0;
    read_locked(session, &wanted, region.clone(), |row| {
        stored += 1;
        pairing.push(Side::Stored, row)
    })
    .await?;
    let mut pairs = pairing.finish(&target, &mut table.work)?;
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
    let columns = &table.plan.write.columns;
    if let Some(column) = inexact_column(session, name, columns, region.clone()).await? {
        bail!(
            Unsupported,
            "{name} has no key, so other rows would have to be written again, which would change a value \
             in {}; nothing was undone, so give it a primary key",
            column.name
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
