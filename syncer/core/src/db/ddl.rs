//! The steps by which a target's tables are created and changed.

use std::fmt::{self, Display};

use super::TableName;
use crate::data::Column;

/// A connector gets only the kinds of step that its own [`super::Definitions`] make.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ddl {
    Statement(String),
    /// The server may finish it as a background job, and starts no other change of `table`
    /// meanwhile.
    Background {
        table: TableName,
        statement: String,
    },
    /// Its statement must repeat the column's other attributes, which the server is asked for when
    /// it runs.
    Retype(Retype),
    /// For a [`super::Store`].
    Change(TableChange),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableChange {
    pub table: TableName,
    pub alteration: Alteration,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alteration {
    /// It creates the table's schema too, if that is missing.
    Create {
        columns: Vec<ColumnDefinition>,
        key: Vec<String>,
    },
    Add(ColumnDefinition),
    Widen(ColumnDefinition),
    AllowNulls(String),
    /// The old name and the new one.
    Rename(String, String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ColumnDefinition {
    pub name: String,
    pub declared: String,
    pub nullable: bool,
}

impl ColumnDefinition {
    pub fn of(column: &Column) -> Self {
        ColumnDefinition {
            name: column.name.clone(),
            declared: column.declared.clone(),
            nullable: column.nullable,
        }
    }
}

/// The names are quoted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Retype {
    pub table: String,
    pub column: String,
    pub declared: String,
    pub lifts_not_null: bool,
}

impl Ddl {
    pub fn statements(sql: Vec<String>) -> Vec<Ddl> {
        sql.into_iter().map(Ddl::Statement).collect()
    }

    /// For a person to read.
    pub fn script(steps: &[Ddl]) -> String {
        steps
            .iter()
            .map(Ddl::to_string)
            .collect::<Vec<_>>()
            .join("; ")
    }
}

impl Retype {
    pub fn new_type(&self) -> String {
        if self.lifts_not_null {
            format!("{} NULL", self.declared)
        } else {
            self.declared.clone()
        }
    }
}

impl Display for Ddl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Ddl::Statement(statement) | Ddl::Background { statement, .. } => {
                out.write_str(statement)
            }
            Ddl::Change(change) => change.fmt(out),
            Ddl::Retype(retype @ Retype { table, column, .. }) => {
                write!(
                    out,
                    "ALTER TABLE {table} MODIFY {column} {} /* with its present attributes */",
                    retype.new_type()
                )
            }
        }
    }
}

impl Display for TableChange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = &self.table;
        match &self.alteration {
            Alteration::Create { columns, key } => {
                let columns = Vec::from_iter(columns.iter().map(ToString::to_string));
                write!(out, "create {table} ({})", columns.join(", "))?;
                match key.is_empty() {
                    true => Ok(()),
                    false => write!(out, " with the key ({})", key.join(", ")),
                }
            }
            Alteration::Add(column) => write!(out, "add {column} to {table}"),
            Alteration::Widen(column) => {
                write!(out, "widen {table}.{} to {}", column.name, column.declared)
            }
            Alteration::AllowNulls(name) => write!(out, "let {table}.{name} take NULL"),
            Alteration::Rename(from, to) => write!(out, "rename {table}.{from} to {to}"),
        }
    }
}

impl Display for ColumnDefinition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let required = if self.nullable { "" } else { " not null" };
        write!(out, "{} {}{required}", self.name, self.declared)
    }
}
