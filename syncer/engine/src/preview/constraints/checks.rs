//! What a table asks of each row by itself: the types that only its server knows, its checks, and
//! the triggers that no reading can try.

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::schema::{Body, Definition, Object};
use redoflow_core::db::{KEYS_PER_LOOKUP, Pool, words_of};
use redoflow_core::names::same_but_for_case;

use crate::preview::caveats::Caveats;
use crate::preview::conditions;
use crate::preview::sheet::{Sheet, pick};

const CHUNK_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
enum Test<'a> {
    Type,
    Characters,
    /// With its condition.
    Check(&'a str),
}

pub(super) async fn foresee(target: &Pool, sheet: &mut Sheet, caveats: &mut Caveats) -> Result<()> {
    try_columns(target, sheet, caveats).await?;
    try_checks(target, sheet, caveats).await
}

async fn try_columns(target: &Pool, sheet: &mut Sheet, caveats: &mut Caveats) -> Result<()> {
    let dialect = target.sql()?;
    // A type that the run is about to alter may take more values by then.
    let stays = sheet.writers.iter().all(|it| it.target_plan.ddl.is_empty());
    for (place, column) in sheet.write.columns.clone().iter().enumerate() {
        let (test, fault) = if stays && dialect.respells(column) {
            (Test::Type, "its type has no such value")
        } else if dialect.has_characters("''", column).is_some() {
            (Test::Characters, "its character set lacks a character")
        } else {
            continue;
        };
        let cause = format!("column {} ({}): {fault}", column.name, column.declared);
        let outcome = apply(target, sheet, test, &[place], &cause).await;
        let subject = format!(
            "the values that {}.{} takes",
            sheet.write.table, column.name
        );
        caveats.unless_failed(&subject, outcome)?;
    }
    Ok(())
}

async fn try_checks(target: &Pool, sheet: &mut Sheet, caveats: &mut Caveats) -> Result<()> {
    let table = sheet.write.table.clone();
    let definition = read_definition(target, sheet).await;
    let subject = format!("the checks and triggers of {table}");
    let definition = caveats
        .unless_failed(&subject, definition)?
        .unwrap_or_default();
    let acts_on_rows = |it: &&Object| ["trigger", "rule", "policy"].contains(&it.kind.as_str());
    for object in definition.others.iter().filter(acts_on_rows) {
        caveats.add(format!(
            "what the {} {} of {table} does",
            object.kind, object.name
        ));
    }
    for rule in &definition.rules {
        let Body::Check(check) = &rule.body else {
            continue;
        };
        let subject = match rule.name.as_str() {
            "" => format!("a check of {table}"),
            name => format!("the check {name} of {table}"),
        };
        let is_plain = rule.holds && rule.partition.is_none() && check.of_domain.is_none();
        let condition = &check.condition.sql;
        let Some(places) = places_read(sheet, condition).filter(|_| is_plain) else {
            caveats.add(subject);
            continue;
        };
        let cause = format!("{subject} refuses it");
        let outcome = apply(target, sheet, Test::Check(condition), &places, &cause).await;
        caveats.unless_failed(&subject, outcome)?;
    }
    Ok(())
}

async fn read_definition(target: &Pool, sheet: &Sheet) -> Result<Definition> {
    let Some(sql) = target.sql()?.schema() else {
        return Ok(Definition::default());
    };
    let mut connection = target.get().await?;
    let definition = sql.definition(&mut *connection, sheet.table()).await?;
    connection.release();
    Ok(definition)
}

/// `None` if it reads a column that the run does not write.
fn places_read(sheet: &Sheet, condition: &str) -> Option<Vec<usize>> {
    let words = words_of(condition);
    let columns = sheet.table().columns.iter().map(|column| &column.name);
    let read = columns.filter(|name| words.iter().any(|word| same_but_for_case(word, name)));
    let places: Option<Vec<usize>> = read.map(|name| sheet.place(name)).collect();
    places.filter(|places| !places.is_empty())
}

/// Refuses the changes whose new values at `places` fail `test`.
async fn apply(
    target: &Pool,
    sheet: &mut Sheet,
    test: Test<'_>,
    places: &[usize],
    cause: &str,
) -> Result<()> {
    let mut rows = Batch::new();
    let mut numbers = Vec::new();
    sheet.rewind();
    for number in 0.. {
        let has_more = sheet.advance()?;
        let is_known = |row: &Row<'_>| !pick(*row, places).contains(&Value::Absent);
        if let Some(row) = has_more
            .then(|| sheet.change().after)
            .flatten()
            .filter(is_known)
        {
            rows.push_row(row);
            numbers.push(number);
        }
        if !has_more || rows.len() == KEYS_PER_LOOKUP || rows.byte_size() > CHUNK_BYTES {
            let chunk = Vec::from_iter(rows.rows());
            let failed = match test {
                Test::Type => conditions::misfits(target, sheet, places[0], &chunk).await?,
                Test::Characters => {
                    conditions::foreign_texts(target, sheet, places[0], &chunk).await?
                }
                Test::Check(condition) => {
                    conditions::violations(target, sheet, condition, places, &chunk).await?
                }
            };
            for place in failed {
                sheet.refuse(numbers[place], cause);
            }
            rows.clear();
            numbers.clear();
        }
        if !has_more {
            break;
        }
    }
    Ok(())
}
