//! A change cannot take a unique value that another row keeps, or takes too.

use redoflow_core::Result;
use redoflow_core::db::Index;
use redoflow_core::spool::Spool;

use super::values::{Fact, Meaning, Question, Values};
use crate::copy::StoredTables;
use crate::preview::sheet::Sheet;

/// Gives the number of changes that it has refused.
pub(super) async fn foresee(
    stored: &StoredTables,
    sheet: &mut Sheet,
    spool: &Spool,
) -> Result<u64> {
    let mut refused = 0;
    for index in sheet.table().indexes.clone().iter().filter(|it| it.unique) {
        if let Some(places) = places_to_judge(sheet, index) {
            refused += judge(stored, sheet, &places, spool).await?;
        }
    }
    sheet.has_collisions |= refused > 0;
    Ok(refused)
}

/// Rows are matched by their exact keys, which only a loose collation can take for one.
fn places_to_judge(sheet: &Sheet, index: &Index) -> Option<Vec<usize>> {
    let places = index.columns.iter().map(|name| sheet.place(name));
    let places: Vec<usize> = places.collect::<Option<_>>()?;
    let key = &sheet.write.key;
    let has_key = !key.is_empty() && key.iter().all(|place| places.contains(place));
    let is_loose = sheet.write.key_columns().any(|it| it.loose_collation);
    (!has_key || is_loose).then_some(places)
}

async fn judge(
    stored: &StoredTables,
    sheet: &mut Sheet,
    places: &[usize],
    spool: &Spool,
) -> Result<u64> {
    let question = Question {
        table: sheet.write.table.clone(),
        columns: sheet.columns(places),
        answer: Fact::HasOwner,
    };
    let meaning = Meaning {
        old_value: (Fact::LosesOwner, None),
        new_value: (Fact::GainsOwner, Some(&question)),
        follows_updates: false,
    };
    let mut values = Values::new(stored, spool);
    values.add(0, sheet, places, &meaning).await?;

    let names = Vec::from_iter(question.columns.iter().map(|column| column.name.as_str()));
    let cause = format!(
        "another row has the same {}, which is unique",
        names.join(", ")
    );
    let mut facts = values.finish()?;
    let mut is_owned = false;
    let mut refused = 0;
    while let Some(record) = facts.next()? {
        is_owned &= !record.is_first_of_value;
        if record.fact == Fact::GainsOwner && is_owned {
            refused += u64::from(sheet.refuse(record.change.1, &cause));
        }
        is_owned = matches!(record.fact, Fact::HasOwner | Fact::GainsOwner);
    }
    Ok(refused)
}
