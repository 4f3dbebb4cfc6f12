//! The source's rows, and the statements that change them.

use std::collections::BTreeMap;

use super::origin::Origin;
use super::schema::Schema;
use crate::case::Row;

/// A LOB that ends with this many `x` is too large to stand in its row, and so has redo of its own.
pub const LOB_PADDING: usize = 4000;
/// What the rows that exist get in the column `added`, if it has a default.
pub const ADDED_DEFAULT: &str = "7";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// A place in [`Schema::tables`].
    pub table: usize,
    pub row: Row,
}

/// The rows of all tables, by `tag`.
pub type State = BTreeMap<String, Stored>;

/// What one statement did to one row.
#[derive(Clone, Debug)]
pub struct Change {
    pub table: usize,
    /// The same for the changes of one statement, whose order is the server's choice.
    pub statement: usize,
    pub before: Option<Row>,
    pub after: Option<Row>,
}

impl Change {
    pub fn images(&self) -> impl Iterator<Item = &Row> {
        self.before.iter().chain(&self.after)
    }

    pub fn tag(&self) -> &str {
        &self.images().next().unwrap()["tag"]
    }

    pub fn changes_key(&self) -> bool {
        matches!((&self.before, &self.after), (Some(before), Some(after)) if before["id"] != after["id"])
    }
}

/// Rows are named by their `tag`, and a value of `None` is NULL.
pub enum Statement {
    Insert(Stored),
    Delete(String),
    /// Sets several columns of one row.
    Set(String, Vec<(String, Option<String>)>),
    /// Sets one column of several rows in one table.
    SetEach(String, Vec<(String, String)>),
    /// Writes at the end of a row's LOB, in Oracle through its locator.
    Append(String, String),
}

impl Statement {
    pub fn apply(&self, state: &mut State, number: usize) -> Vec<Change> {
        let mut update = |tag: &str, edit: &dyn Fn(&mut Row)| {
            let stored = state.get_mut(tag).unwrap();
            let before = Some(stored.row.clone());
            edit(&mut stored.row);
            Change {
                table: stored.table,
                statement: number,
                before,
                after: Some(stored.row.clone()),
            }
        };
        match self {
            Statement::Set(tag, values) => vec![update(tag, &|row| {
                for (column, value) in values {
                    set(row, column, value.clone());
                }
            })],
            Statement::SetEach(column, values) => {
                let mut changes = Vec::new();
                for (tag, value) in values {
                    changes.push(update(tag, &|row| set(row, column, Some(value.clone()))));
                }
                changes
            }
            Statement::Append(tag, text) => vec![update(tag, &|row| {
                row.get_mut("body").unwrap().push_str(text)
            })],
            Statement::Insert(stored) => {
                state.insert(stored.row["tag"].clone(), stored.clone());
                vec![Change {
                    table: stored.table,
                    statement: number,
                    before: None,
                    after: Some(stored.row.clone()),
                }]
            }
            Statement::Delete(tag) => {
                let Stored { table, row } = state.remove(tag).unwrap();
                vec![Change {
                    table,
                    statement: number,
                    before: Some(row),
                    after: None,
                }]
            }
        }
    }

    /// `table` is the one that the statement changes.
    pub fn sql(&self, schema: &Schema, table: usize) -> String {
        let name = &schema.tables[table].name;
        let columns = &schema.tables[table].columns;
        let by_tag = if schema.source.has_binlog() {
            " FORCE INDEX (by_tag)"
        } else {
            ""
        };
        let literal = |column: &str, value: &str| match value.split_once(&"x".repeat(LOB_PADDING)) {
            Some((start, end)) if schema.source != Origin::Oracle => {
                format!("'{start}' || REPEAT('x', {LOB_PADDING}) || '{end}'")
            }
            Some((start, "")) => format!("TO_CLOB('{start}') || RPAD('x', {LOB_PADDING}, 'x')"),
            Some((start, end)) => {
                format!("TO_CLOB('{start}') || RPAD('x', {LOB_PADDING}, 'x') || '{end}'")
            }
            None => columns
                .iter()
                .find(|it| it.name == column)
                .unwrap()
                .ty
                .family
                .literal(value, schema.source.system()),
        };
        match self {
            Statement::Insert(Stored { row, .. }) => {
                let names: Vec<_> = row.keys().map(String::as_str).collect();
                let values: Vec<_> = row
                    .iter()
                    .map(|(column, value)| literal(column, value))
                    .collect();
                format!(
                    "INSERT INTO {name} ({}) VALUES ({})",
                    names.join(", "),
                    values.join(", ")
                )
            }
            Statement::Delete(tag) if schema.source.has_binlog() => {
                format!("DELETE {name} FROM {name}{by_tag} WHERE tag = '{tag}'")
            }
            Statement::Delete(tag) => format!("DELETE FROM {name} WHERE tag = '{tag}'"),
            Statement::Set(tag, values) => {
                let setting = |(column, value): &(String, Option<String>)| {
                    format!(
                        "{column} = {}",
                        value
                            .as_ref()
                            .map_or("NULL".into(), |value| literal(column, value))
                    )
                };
                let settings: Vec<_> = values.iter().map(setting).collect();
                format!(
                    "UPDATE {name}{by_tag} SET {} WHERE tag = '{tag}'",
                    settings.join(", ")
                )
            }
            Statement::SetEach(column, values) => {
                let arm = |(tag, value): &(String, String)| {
                    format!("WHEN '{tag}' THEN {}", literal(column, value))
                };
                let arms: Vec<_> = values.iter().map(arm).collect();
                let tags: Vec<_> = values.iter().map(|(tag, _)| format!("'{tag}'")).collect();
                format!(
                    "UPDATE {name}{by_tag} SET {column} = CASE tag {} END WHERE tag IN ({})",
                    arms.join(" "),
                    tags.join(", ")
                )
            }
            Statement::Append(tag, text) if schema.source != Origin::Oracle => {
                format!("UPDATE {name}{by_tag} SET body = body || '{text}' WHERE tag = '{tag}'")
            }
            Statement::Append(tag, text) => format!(
                "DECLARE l CLOB; BEGIN SELECT body INTO l FROM {name} WHERE tag = '{tag}' FOR UPDATE; \
                 DBMS_LOB.WRITEAPPEND(l, {}, '{text}'); END;",
                text.len()
            ),
        }
    }
}

pub fn set(row: &mut Row, column: &str, value: Option<String>) {
    match value {
        Some(value) => row.insert(column.into(), value),
        None => row.remove(column),
    };
}
