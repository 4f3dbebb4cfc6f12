//! Asks the target, within the open transaction, which rows refer to which.

use std::collections::{HashMap, HashSet};

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Row};
use redoflow_core::db::{
    Action, ForeignKey, KEYS_PER_LOOKUP, Relation, Scan, SqlDialect, TableName, Write,
    key_predicate,
};

use super::Destination;
use crate::plan::TargetPlan;
use crate::write::{Offer, Session, key_bytes};

/// The alias of the other table in a subquery. It may be the same table.
const OTHER: &str = "redoflow_other";

/// The foreign keys for which a delete must first look whether any row refers to its own.
#[derive(Clone, Copy)]
pub(super) enum Guard<'a> {
    /// Those for which the server would not refuse the delete there and then.
    Cascades,
    /// While checks are postponed: all but these.
    AllBut(&'a [ForeignKey]),
    /// All rows that a cascade can reach are being deleted anyway.
    None,
}

impl Guard<'_> {
    fn covers(self, key: &ForeignKey) -> bool {
        match self {
            Guard::Cascades => key.lets_deletes_pass(),
            Guard::AllBut(postponed) => !postponed.contains(key),
            Guard::None => false,
        }
    }
}

/// [`Session::offer`], which also refuses to delete a row that another refers to.
pub(super) async fn offer(
    session: &mut Session,
    to: &Destination,
    rows: &Batch,
    most_refusals: usize,
    guard: Guard<'_>,
) -> Result<Offer> {
    let target = session.target().clone();
    let mut blocked = HashMap::new();
    for key in to
        .target_plan
        .table
        .referrers
        .iter()
        .filter(|key| to.is_removal() && guard.covers(key))
    {
        let dialect = target.pool().sql()?;
        let predicate = (!key.hides_rows).then(|| is_referred_to(dialect, &to.target_plan, key));
        // An undo, which has no mappings, marks nothing.
        let or_mark = match to.target_plan.mappings.is_empty() {
            true => "",
            false => ", or keep it with `markDeleted`",
        };
        let cause = match key.hides_rows {
            true => format!(
                "row-level security hides whether rows of {} refer to it; give the login BYPASSRLS{or_mark}",
                key.child
            ),
            false => format!(
                "it cannot be deleted while rows of {} refer to it; delete those first{or_mark}",
                key.child
            ),
        };
        for index in rows_where(
            session,
            &to.write,
            &to.write.table,
            rows,
            predicate.as_deref(),
        )
        .await?
        {
            blocked.insert(index, cause.clone());
        }
    }
    if blocked.is_empty() {
        return session
            .offer(&to.mapping, &to.write, rows, most_refusals)
            .await;
    }
    let free: Vec<usize> = (0..rows.len())
        .filter(|index| !blocked.contains_key(index))
        .collect();
    let free_rows = free.iter().map(|&index| rows.row(index)).collect();
    let Offer { refused, untried } = session
        .offer(&to.mapping, &to.write, &free_rows, most_refusals)
        .await?;
    Ok(Offer {
        refused: refused
            .into_iter()
            .map(|(index, cause)| (free[index], cause))
            .chain(blocked)
            .collect(),
        untried: untried.into_iter().map(|index| free[index]).collect(),
    })
}

/// The indexes of the `rows` whose keys are in the target.
pub(super) async fn stored(
    session: &mut Session,
    write: &Write,
    rows: &Batch,
) -> Result<Vec<usize>> {
    rows_where(session, write, &write.table, rows, None).await
}

/// The indexes of the `rows` that are in the target with a reference under `key` to no row.
pub(super) async fn orphans(
    session: &mut Session,
    write: &Write,
    key: &ForeignKey,
    rows: &Batch,
) -> Result<Vec<usize>> {
    let target = session.target().clone();
    let dialect = target.pool().sql()?;
    let mut terms: Vec<String> = key
        .columns
        .iter()
        .map(|column| format!("{} IS NOT NULL", dialect.quote(column)))
        .collect();
    let is_parent = equal_columns(dialect, &key.parent_columns, &key.child, &key.columns);
    terms.push(format!(
        "NOT EXISTS (SELECT 1 FROM {} {OTHER} WHERE {is_parent})",
        dialect.table(&key.parent)
    ));
    rows_where(session, write, &key.child, rows, Some(&terms.join(" AND "))).await
}

/// The indexes of the deleted rows with these keys that a row still refers to under `key`. `None`
/// if that cannot be told.
pub(super) async fn still_referred_to(
    session: &mut Session,
    by_key: &Write,
    key: &ForeignKey,
    keys: &Batch,
) -> Result<Option<Vec<usize>>> {
    let target = session.target().clone();
    let dialect = target.pool().sql()?;
    let as_reference = |column: &Column| {
        let place = key
            .parent_columns
            .iter()
            .position(|name| *name == column.name)?;
        Some(Column {
            name: key.columns[place].clone(),
            ..column.clone()
        })
    };
    let references: Option<Vec<Column>> = by_key.columns.iter().map(as_reference).collect();
    let Some(references) = references else {
        return Ok(None);
    };
    let all: Vec<usize> = (0..keys.len()).collect();
    let mut pending: Vec<&[usize]> = all.chunks(KEYS_PER_LOOKUP).collect();
    let mut referred_to = Vec::new();
    while let Some(part) = pending.pop() {
        let wanted: Batch = part.iter().map(|&index| keys.row(index)).collect();
        let scan = Scan::new(dialect, Relation::Table(key.child.clone()), []);
        let query = scan
            .and([key_predicate(dialect, &references, &wanted)])
            .counting()
            .query(dialect);
        if session.transaction().await?.fetch(&query).await?.count() == 0 {
            continue;
        }
        match part {
            [only] => referred_to.push(*only),
            _ => pending.extend(part.chunks(part.len().div_ceil(2))),
        }
    }
    Ok(Some(referred_to))
}

/// Holds for the rows of `child` that refer under `key` to the rows of `parent` that have one of
/// `keys`.
pub fn referring_to(
    dialect: &dyn SqlDialect,
    child: &TargetPlan,
    key: &ForeignKey,
    parent: &TargetPlan,
    keys: &Batch,
) -> String {
    let list = |names: &[String]| dialect.list(&mut names.iter().map(String::as_str));
    let key_columns: Vec<Column> = parent.write.key_columns().cloned().collect();
    let has_key = key_predicate(dialect, &key_columns, keys);
    let parents = dialect.table(&parent.table.name);
    if let [_] = &key.columns[..] {
        return format!(
            "{} IN (SELECT {} FROM {parents} WHERE {has_key})",
            list(&key.columns),
            list(&key.parent_columns)
        );
    }
    let is_parent = equal_columns(
        dialect,
        &key.parent_columns,
        &child.table.name,
        &key.columns,
    );
    format!("EXISTS (SELECT 1 FROM {parents} {OTHER} WHERE {is_parent} AND ({has_key}))")
}

/// Holds for the rows of `target_plan` that another row refers to under `key`.
pub(super) fn is_referred_to(
    dialect: &dyn SqlDialect,
    target_plan: &TargetPlan,
    key: &ForeignKey,
) -> String {
    let table = &target_plan.table.name;
    let mut is_child = equal_columns(dialect, &key.columns, table, &key.parent_columns);
    if target_plan.table.foreign_keys.contains(key) {
        let own_key: Vec<String> = target_plan
            .write
            .key_columns()
            .map(|column| column.name.clone())
            .collect();
        is_child += &format!(
            " AND NOT ({})",
            equal_columns(dialect, &own_key, table, &own_key)
        );
    }
    format!(
        "EXISTS (SELECT 1 FROM {} {OTHER} WHERE {is_child})",
        dialect.table(&key.child)
    )
}

/// Compares columns of the subquery's table with columns of the outer query's `table`.
fn equal_columns(
    dialect: &dyn SqlDialect,
    inner: &[String],
    table: &TableName,
    outer: &[String],
) -> String {
    let equal = |(inner, outer): (&String, &String)| {
        format!(
            "{OTHER}.{} = {}.{}",
            dialect.quote(inner),
            dialect.quote(&table.name),
            dialect.quote(outer)
        )
    };
    inner
        .iter()
        .zip(outer)
        .map(equal)
        .collect::<Vec<_>>()
        .join(" AND ")
}

/// The indexes of the `rows` whose keys `table` has in a row for which `predicate` holds.
async fn rows_where(
    session: &mut Session,
    write: &Write,
    table: &TableName,
    rows: &Batch,
    predicate: Option<&str>,
) -> Result<Vec<usize>> {
    let by_key = write.by_key(Action::Delete);
    let all: Vec<usize> = (0..rows.len()).collect();
    let mut pending: Vec<&[usize]> = all.chunks(KEYS_PER_LOOKUP).collect();
    let mut matching = Vec::new();
    while let Some(part) = pending.pop() {
        let wanted = part.iter().map(|&index| rows.row(index));
        let found = read_stored(session, write, table, wanted, &[], predicate).await?;
        let found: HashSet<Vec<u8>> = found.rows().map(|row| key_bytes(&by_key, row)).collect();
        let keys: Vec<Vec<u8>> = part
            .iter()
            .map(|&index| key_bytes(write, rows.row(index)))
            .collect();
        if found.is_subset(&keys.iter().cloned().collect()) {
            matching.extend(
                part.iter()
                    .zip(&keys)
                    .filter(|(_, key)| found.contains(*key))
                    .map(|(index, _)| *index),
            );
        } else if let [only] = part {
            matching.push(*only);
        } else {
            // The target spells a key its own way, so only a narrower question tells whose it is.
            pending.extend(part.chunks(part.len().div_ceil(2)));
        }
    }
    matching.sort_unstable();
    Ok(matching)
}

/// Reads the key and then `columns` of the stored rows that have the keys of `rows`, of which there
/// are few.
pub(super) async fn read_stored<'a>(
    session: &mut Session,
    write: &Write,
    table: &TableName,
    rows: impl Iterator<Item = Row<'a>>,
    columns: &[Column],
    predicate: Option<&str>,
) -> Result<Batch> {
    let target = session.target().clone();
    let dialect = target.pool().sql()?;
    let mut keys = Batch::new();
    for row in rows {
        keys.push_values(write.key.iter().map(|&index| row.get(index)));
    }
    let key_columns: Vec<Column> = write.key_columns().cloned().collect();
    let scan = Scan::new(
        dialect,
        Relation::Table(table.clone()),
        key_columns.iter().chain(columns),
    );
    let scan = scan
        .and([key_predicate(dialect, &key_columns, &keys)])
        .and(predicate.map(str::to_owned));
    let query = scan.and(write.within.clone()).query(dialect);
    session
        .reader()
        .await?
        .fetch(&query)
        .await
        .map_err(|error| error.at(table))
}
