//! Tables, columns and keys, from the pragma functions.

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Type, Value};
use redoflow_core::db::{Index, Table, TableKind, TableName};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Params, Row};

use super::{foreign_keys, quote, types};
use crate::classify;

/// Virtual tables and the shadow tables behind them count as views, so that no pattern matches
/// them.
const TABLES: &str = "SELECT name, type = 'table', wr, strict FROM pragma_table_list \
                      WHERE schema = 'main' AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\'";

fn all<T>(
    file: &Connection,
    sql: &str,
    parameters: impl Params,
    parse: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    file.prepare_cached(sql)
        .map_err(classify)?
        .query_map(parameters, parse)
        .map_err(classify)?
        .collect::<rusqlite::Result<_>>()
        .map_err(classify)
}

fn kind(is_table: bool) -> TableKind {
    if is_table {
        TableKind::Table
    } else {
        TableKind::View
    }
}

fn column(name: &str, declared: &str) -> Column {
    let ty = types::type_of(declared);
    Column {
        declared: declared.to_owned(),
        keeps_spelling: ty == Type::Float64,
        keeps_form: ty == Type::Json,
        ..Column::new(name, ty)
    }
}

pub fn tables(file: &Connection) -> Result<Vec<(String, TableKind)>> {
    all(file, &format!("{TABLES} ORDER BY name"), [], |row| {
        Ok((row.get(0)?, kind(row.get(1)?)))
    })
}

pub fn describe_query(file: &Connection, sql: &str) -> Result<Vec<Column>> {
    let statement = file.prepare(sql).map_err(classify)?;
    Ok(statement
        .columns()
        .map(|found| column(found.name(), found.decl_type().unwrap_or_default()))
        .collect())
}

pub fn describe(file: &Connection, name: &str) -> Result<Option<Table>> {
    let sql = format!("{TABLES} AND arg = ?1");
    let found = all(file, &sql, [name], |row| {
        <(String, bool, bool, bool)>::try_from(row)
    })?
    .pop();
    let Some((name, is_table, without_rowid, strict)) = found else {
        return Ok(None);
    };
    let mut table = Table {
        name: TableName::new("", name),
        kind: kind(is_table),
        ..Table::default()
    };
    read_columns(file, &mut table, strict)?;
    if is_table {
        read_indexes(file, &mut table)?;
        foreign_keys::read(file, &mut table)?;
        table.estimated_rows = Some(estimate_rows(file, &table.name.name, without_rowid)?);
    }
    Ok(Some(table))
}

fn read_columns(file: &Connection, table: &mut Table, strict: bool) -> Result<()> {
    let name = table.name.name.as_str();
    let is_table = table.kind == TableKind::Table;
    let sql = "SELECT name, type, \"notnull\", dflt_value IS NOT NULL, hidden > 1 FROM pragma_table_xinfo(?1) \
               WHERE hidden <> 1 ORDER BY cid";
    table.columns = all(file, sql, [name], |row| {
        let (column_name, declared, not_null, has_default, generated) =
            <(String, String, bool, _, _)>::try_from(row)?;
        // In a STRICT table ANY means no affinity, and a view shows BLOB for a column that has no
        // type.
        let untyped =
            strict && declared.eq_ignore_ascii_case("ANY") || !is_table && declared == "BLOB";
        let collation = if is_table {
            file.column_metadata(None, name, column_name.as_str())?.1
        } else {
            None
        };
        let collation =
            collation.map(|name| String::from_utf8_lossy(name.as_bytes()).to_ascii_uppercase());
        let collation = collation.filter(|name| name != "BINARY");
        let loose_collation = collation.is_some();
        let column = column(&column_name, if untyped { "" } else { &declared });
        Ok(Column {
            nullable: !not_null,
            has_default,
            generated,
            loose_collation,
            collation,
            ..column
        })
    })?;
    if !is_table {
        // The statement knows which of those BLOBs are real.
        let selected = describe_query(file, &format!("SELECT * FROM {}", quote(name)))?;
        for (column, selected) in table
            .columns
            .iter_mut()
            .zip(selected)
            .filter(|(column, _)| column.ty == Type::Other)
        {
            column.ty = selected.ty;
            column.declared = selected.declared;
        }
    }
    Ok(())
}

fn read_indexes(file: &Connection, table: &mut Table) -> Result<()> {
    let sql = "SELECT name, \"unique\", origin = 'pk', partial FROM pragma_index_list(?1) ORDER BY origin <> 'pk', name";
    for (name, unique, primary, partial) in all(file, sql, [&table.name.name], |row| {
        <(String, bool, bool, bool)>::try_from(row)
    })? {
        let sql = "SELECT name, upper(coll) <> 'BINARY' FROM pragma_index_xinfo(?1) WHERE key ORDER BY seqno";
        let parts = all(file, sql, [&name], |row| {
            <(Option<String>, bool)>::try_from(row)
        })?;
        let Some(columns) = parts
            .iter()
            .map(|(name, _)| name.clone())
            .collect::<Option<_>>()
            .filter(|_| !partial)
        else {
            table.has_other_unique_index |= unique;
            continue;
        };
        for column in &mut table.columns {
            column.loose_collation |= unique && parts.contains(&(Some(column.name.clone()), true));
        }
        table.indexes.push(Index {
            name,
            columns,
            unique,
            primary,
        });
    }
    if table.primary_key().is_none() {
        read_rowid_key(file, table)?;
    }
    Ok(())
}

/// An INTEGER PRIMARY KEY is the row's own id, and so has no index.
fn read_rowid_key(file: &Connection, table: &mut Table) -> Result<()> {
    let sql = "SELECT name FROM pragma_table_info(?1) WHERE pk";
    let key: Option<String> = file
        .query_row(sql, [&table.name.name], |row| row.get(0))
        .optional()
        .map_err(classify)?;
    if let Some(column) = table
        .columns
        .iter_mut()
        .find(|column| Some(&column.name) == key.as_ref())
    {
        column.nullable = false;
        column.has_default = true;
        let columns = vec![column.name.clone()];
        table.indexes.insert(
            0,
            Index {
                name: "rowid".into(),
                columns,
                unique: true,
                primary: true,
            },
        );
    }
    Ok(())
}

/// The span of the row ids, unless the file is too small for so many rows. Counting only walks the
/// pages.
fn estimate_rows(file: &Connection, table: &str, without_rowid: bool) -> Result<u64> {
    let table = quote(table);
    let count = format!("(SELECT count(*) FROM {table})");
    let span =
        format!("(SELECT max(_rowid_) FROM {table}) - (SELECT min(_rowid_) FROM {table}) + 1");
    let room = "(SELECT page_count * page_size / 8 FROM pragma_page_count, pragma_page_size)";
    let sql = if without_rowid {
        count
    } else {
        format!("CASE WHEN {span} < {room} THEN {span} ELSE {count} END")
    };
    Ok(file
        .query_row(&format!("SELECT {sql}"), [], |row| row.get::<_, i64>(0))
        .map_err(classify)?
        .unsigned_abs())
}

/// Skips along an index without decoding rows. Only integers and text are sure to be spelt as they
/// are stored.
pub fn cut_points(
    file: &Connection,
    table: &Table,
    column: &Column,
    ranges: usize,
) -> Result<Batch> {
    let mut points = Batch::new();
    let step = table.estimated_rows.unwrap_or(0) / ranges.max(1) as u64;
    if step == 0
        || !table
            .indexes
            .iter()
            .any(|index| index.columns.first() == Some(&column.name))
    {
        return Ok(points);
    }
    let name = quote(&column.name);
    let from = quote(&table.name.name);
    let sql = format!(
        "SELECT {name} FROM {from} WHERE {name} > ?1 ORDER BY {name} LIMIT 1 OFFSET {}",
        step - 1
    );
    let mut statement = file.prepare(&sql).map_err(classify)?;
    match column.ty {
        Type::Text { .. } => statement.raw_bind_parameter(1, "").map_err(classify)?,
        _ => statement
            .raw_bind_parameter(1, i64::MIN)
            .map_err(classify)?,
    }
    for _ in 1..ranges {
        let mut rows = statement.raw_query();
        match (
            rows.next()
                .map_err(classify)?
                .map(|row| row.get_ref(0))
                .transpose()
                .map_err(classify)?,
            column.ty,
        ) {
            (Some(ValueRef::Integer(number)), ty) if ty.is_exact_number() => {
                points.push_values([Value::Int(number)])
            }
            (Some(ValueRef::Text(bytes)), Type::Text { .. }) => match str::from_utf8(bytes) {
                Ok(text) => points.push_values([Value::Text(text)]),
                Err(_) => break,
            },
            _ => break,
        }
        drop(rows);
        match points.row(points.len() - 1).get(0) {
            Value::Int(number) => statement.raw_bind_parameter(1, number).map_err(classify)?,
            text => statement
                .raw_bind_parameter(1, text.as_str())
                .map_err(classify)?,
        }
    }
    Ok(points)
}
