//! Has the target judge rows that it does not hold: by `updateWhen`, a check, or a column's type.

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Row, Type, Value};
use redoflow_core::db::{Pool, Query, SqlDialect};

use super::sheet::{Sheet, pick};
use crate::write::refused_values;

const NUMBER: &str = "redoflow_row";

/// The places of the `rows` whose stored row `predicate` keeps from being updated.
pub(super) async fn held_back(
    target: &Pool,
    sheet: &Sheet,
    predicate: &str,
    rows: &[Row<'_>],
) -> Result<Vec<usize>> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let dialect = target.sql()?;
    let write = &sheet.write;
    let is_read = |place: &usize| {
        write.key.contains(place) || may_mention(predicate, &write.columns[*place].name)
    };
    let places = Vec::from_iter((0..write.columns.len()).filter(is_read));
    let key = write
        .key_columns()
        .map(|column| dialect.quote(&column.name));
    let has_its_key = Vec::from_iter(key.map(|name| format!("target.{name} = source.{name}")));
    // The line break ends any comment in the user's predicate.
    let sql = format!(
        "SELECT source.{NUMBER} FROM ({}) source, {} target \
         WHERE {} AND CASE WHEN ({predicate}\n) THEN 1 ELSE 0 END = 0",
        as_relation(dialect, sheet, &places, rows),
        dialect.rows_of(&write.table),
        has_its_key.join(" AND "),
    );
    fetch_places(target, &sql).await
}

/// The places of the `rows` for which `condition`, over the columns at `places`, is false.
pub(super) async fn violations(
    target: &Pool,
    sheet: &Sheet,
    condition: &str,
    places: &[usize],
    rows: &[Row<'_>],
) -> Result<Vec<usize>> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let dialect = target.sql()?;
    let sql = format!(
        "SELECT {NUMBER} FROM ({}) {} WHERE NOT ({condition}\n)",
        as_relation(dialect, sheet, places, rows),
        dialect.quote(&sheet.write.table.name),
    );
    fetch_places(target, &sql).await
}

/// The places of the `rows` whose text at `place` is no value of its column's type.
pub(super) async fn misfits(
    target: &Pool,
    sheet: &Sheet,
    place: usize,
    rows: &[Row<'_>],
) -> Result<Vec<usize>> {
    let mut values = Batch::new();
    for row in rows {
        values.push_values([row.get(place)]);
    }
    let is_text = |value: &Row<'_>| matches!(value.get(0), Value::Text(_));
    let texts = Vec::from_iter(values.rows().filter(is_text));
    let refused = refused_values(target, &sheet.write.columns[place], &texts).await?;
    let places = 0..rows.len();
    Ok(places
        .filter(|&at| refused.contains(&values.row(at)))
        .collect())
}

/// The places of the `rows` whose text at `place` has a character that its column lacks.
pub(super) async fn foreign_texts(
    target: &Pool,
    sheet: &Sheet,
    place: usize,
    rows: &[Row<'_>],
) -> Result<Vec<usize>> {
    let dialect = target.sql()?;
    let column = &sheet.write.columns[place];
    let one_row = one_row(dialect, sheet);
    let select = |(number, row): (usize, &Row<'_>)| {
        let text = row.get(place).as_str().filter(|text| !text.is_ascii())?;
        let fits = dialect.has_characters(&dialect.literal(Value::Text(text), column), column)?;
        Some(format!(
            "SELECT {number} AS {NUMBER} FROM {one_row} WHERE NOT ({fits})"
        ))
    };
    let selects = Vec::from_iter(rows.iter().enumerate().filter_map(select));
    if selects.is_empty() {
        return Ok(Vec::new());
    }
    fetch_places(target, &selects.join(" UNION ALL ")).await
}

/// A count is the one-row table that every database has.
fn one_row(dialect: &dyn SqlDialect, sheet: &Sheet) -> String {
    let table = dialect.rows_of(&sheet.write.table);
    format!("(SELECT COUNT(*) AS n FROM {table} WHERE 1 = 0) one_row")
}

fn may_mention(sql: &str, column: &str) -> bool {
    sql.to_lowercase().contains(&column.to_lowercase())
}

/// The first branch has no rows, and gives the others the table's types and collations.
fn as_relation(
    dialect: &dyn SqlDialect,
    sheet: &Sheet,
    places: &[usize],
    rows: &[Row<'_>],
) -> String {
    let table = dialect.rows_of(&sheet.write.table);
    let one_row = one_row(dialect, sheet);
    let columns = sheet.columns(places);
    let names = dialect.list(&mut columns.iter().map(|column| column.name.as_str()));
    let mut sql = format!("SELECT 0 AS {NUMBER}, {names} FROM {table} WHERE 1 = 0");
    for (number, row) in rows.iter().enumerate() {
        let values = pick(*row, places).into_iter().zip(&columns);
        let literals = Vec::from_iter(values.map(|(value, it)| dialect.literal(value, it)));
        sql += &format!(
            " UNION ALL SELECT {number}, {} FROM {one_row}",
            literals.join(", ")
        );
    }
    sql
}

async fn fetch_places(target: &Pool, sql: &str) -> Result<Vec<usize>> {
    let column = Column::new(NUMBER, Type::NUMBER);
    let item = target
        .sql()?
        .select_item(&format!("CAST({NUMBER} AS DECIMAL(10))"), &column);
    let query = Query::new(format!("SELECT {item} FROM ({sql}) found"), vec![column]);
    let found = target.fetch(&query).await?;
    let places = found.rows().filter_map(|row| row.get(0).as_i64());
    Ok(places.map(|place| place as usize).collect())
}
