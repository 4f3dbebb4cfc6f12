//! A change cannot refer to a missing row, nor take away one that others go on referring to.

use std::collections::BTreeSet;

use redoflow_core::db::{ForeignKey, TableName};
use redoflow_core::spool::Spool;
use redoflow_core::{Result, bail, error};

use super::values::{ChangeId, Fact, Facts, Meaning, Question, Values};
use crate::copy::StoredTables;
use crate::preview::sheet::Sheet;

/// The table whose rows `key` binds. A key of one partition stands for the whole table's if all
/// have its like. `None` if only some have, since nothing tells which partition a row would go to.
fn bound_table(sheets: &[Sheet], key: &ForeignKey) -> Option<TableName> {
    let mut tables = sheets.iter().map(Sheet::table);
    let Some(table) = tables.find(|it| it.name != key.child && it.foreign_keys.contains(key))
    else {
        return Some(key.child.clone());
    };
    let is_alike = |other: &&ForeignKey| {
        (&other.columns, &other.parent, &other.parent_columns)
            == (&key.columns, &key.parent, &key.parent_columns)
    };
    let holders = BTreeSet::from_iter(
        table
            .foreign_keys
            .iter()
            .filter(is_alike)
            .map(|it| &it.child),
    );
    let binds_all = !table.family.has_heirs() && holders.len() == table.family.members.len();
    binds_all.then(|| table.name.clone())
}

/// Gives the number of changes that it has refused.
pub(super) async fn foresee(
    stored: &StoredTables,
    sheets: &mut [Sheet],
    key: &ForeignKey,
    spool: &Spool,
) -> Result<u64> {
    let child = bound_table(sheets, key)
        .ok_or_else(|| error!(Unsupported, "it binds only some partitions"))?;
    let of_parents = question(stored, &key.parent, &key.parent_columns, Fact::HasOwner).await?;
    let of_children = question(stored, &child, &key.columns, Fact::HasReferrer).await?;
    let in_parent = Meaning {
        old_value: (Fact::LosesOwner, Some(&of_children)),
        new_value: (Fact::GainsOwner, None),
        follows_updates: key.follows_updates,
    };
    let in_child = Meaning {
        old_value: (Fact::LosesReferrer, None),
        new_value: (Fact::GainsReferrer, Some(&of_parents)),
        follows_updates: false,
    };
    let mut values = Values::new(stored, spool);
    for (index, sheet) in sheets.iter_mut().enumerate() {
        if sheet.table().referrers.contains(key)
            && let Some(places) = places(sheet, &key.parent_columns)?
        {
            values.add(index, sheet, &places, &in_parent).await?;
        }
        if sheet.write.table == child
            && let Some(places) = places(sheet, &key.columns)?
        {
            values.add(index, sheet, &places, &in_child).await?;
        }
    }
    judge(values.finish()?, sheets, key)
}

async fn question(
    stored: &StoredTables,
    table: &TableName,
    names: &[String],
    answer: Fact,
) -> Result<Question> {
    let mut connection = stored.pool().get().await?;
    let found = connection.describe(table).await?;
    connection.release();
    let columns = names
        .iter()
        .map(|name| found.as_ref()?.column(name).cloned());
    let columns: Option<Vec<_>> = columns.collect();
    Ok(Question {
        table: table.clone(),
        columns: columns.ok_or_else(|| error!(TableNotFound, "this login cannot see {table}"))?,
        answer,
    })
}

/// `None` for a sheet without changes. One that lacks a column cannot be judged.
fn places(sheet: &Sheet, names: &[String]) -> Result<Option<Vec<usize>>> {
    if sheet.is_unchanged() {
        return Ok(None);
    }
    match names.iter().map(|name| sheet.place(name)).collect() {
        None => bail!(ColumnNotFound, "a column of the key is not mapped"),
        places => Ok(places),
    }
}

/// What is known of one value.
#[derive(Default)]
struct Tally {
    is_owned: bool,
    referrers: i64,
    /// The change that takes it away, unless another brings it back.
    loss: Option<ChangeId>,
}

fn judge(mut facts: Facts, sheets: &mut [Sheet], key: &ForeignKey) -> Result<u64> {
    let is_referred_to = format!("rows of {} refer to it", key.child);
    let lacks_parent = format!(
        "{} has no row for its {}",
        key.parent,
        key.columns.join(", ")
    );
    let mut refused = 0;
    let mut refuse = |(sheet, number): ChangeId, cause: &str| {
        refused += u64::from(sheets[sheet].refuse(number, cause));
    };
    let mut tally = Tally::default();
    loop {
        let record = facts.next()?;
        if record.as_ref().is_none_or(|it| it.is_first_of_value) {
            let last = std::mem::take(&mut tally);
            if let Some(loss) = last.loss.filter(|_| last.referrers > 0) {
                refuse(loss, &is_referred_to);
            }
        }
        let Some(record) = record else { break };
        match record.fact {
            Fact::HasOwner => tally.is_owned = true,
            Fact::HasReferrer => tally.referrers += 1,
            Fact::LosesReferrer => tally.referrers = (tally.referrers - 1).max(0),
            Fact::LosesOwnerAnyway => tally.is_owned = false,
            Fact::LosesOwner => tally.loss = Some(record.change),
            Fact::GainsOwner => {
                tally = Tally {
                    is_owned: true,
                    ..Tally::default()
                }
            }
            Fact::GainsReferrer if tally.is_owned => tally.referrers += 1,
            Fact::GainsReferrer => refuse(record.change, &lacks_parent),
        }
    }
    Ok(refused)
}
