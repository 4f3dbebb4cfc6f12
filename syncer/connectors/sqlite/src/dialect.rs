//! SQLite's SQL.

mod neighbours;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Limits, MAX_VALUE_BYTES, Type, TypeName, Value};
use redoflow_core::db::oversize::STAND_IN;
use redoflow_core::db::schema::SchemaSql;
use redoflow_core::db::{
    Capabilities, ColumnUse, Ddl, Definitions, Delivery, Dialect, ForeignKey, Neighbours,
    Postponement, Privilege, Queries, Rehearsal, Rights, Spelling, Spellings, SqlDialect, Table,
    TableName, Types, Write, Writes,
};
use rusqlite::types::ValueRef;

use self::neighbours::SqliteNeighbours;
use super::types::{self, Affinity};
use super::values::{self, Scratch};
use super::write::Statements;

pub struct SqliteDialect(Capabilities);

impl SqliteDialect {
    pub fn new() -> Self {
        SqliteDialect(Capabilities {
            name: "SQLite",
            delivery: Delivery::Transactions,
            max_writers: 1,
            batch_bytes: 1 << 20,
            max_name_bytes: 255,
            commit_interval: std::time::Duration::ZERO,
            limits: Limits {
                any_value: true,
                ..Limits::default()
            },
        })
    }
}

impl Dialect for SqliteDialect {
    fn capabilities(&self) -> &Capabilities {
        &self.0
    }

    fn usual_name(&self, name: &str) -> String {
        if name.chars().any(char::is_lowercase) {
            name.to_owned()
        } else {
            name.to_ascii_lowercase()
        }
    }

    fn explain(&self, write: &Write, _table: &Table) -> Result<String> {
        let Statements { insert, change, .. } = Statements::new(write);
        Ok(insert
            .into_iter()
            .chain(change)
            .collect::<Vec<_>>()
            .join(";\n"))
    }

    fn sql(&self) -> Option<&dyn SqlDialect> {
        Some(self)
    }
}

impl SqlDialect for SqliteDialect {
    fn neighbours(&self) -> &dyn Neighbours {
        &SqliteNeighbours
    }

    fn schema(&self) -> Option<&dyn SchemaSql> {
        Some(self)
    }
}

impl Spelling for SqliteDialect {
    fn literal(&self, value: Value<'_>, column: &Column) -> String {
        match values::encode(
            value.canonical(),
            Affinity::of(&column.declared),
            &mut Scratch::default(),
        ) {
            // A value that the column cannot store equals none of its values.
            Ok(ValueRef::Null) | Err(_) => "NULL".into(),
            Ok(ValueRef::Integer(number)) => number.to_string(),
            Ok(ValueRef::Real(number)) => format!("{number:e}").replace("inf", "9e999"),
            Ok(ValueRef::Blob(bytes)) => format!("x'{}'", hex::encode(bytes)),
            Ok(ValueRef::Text(text)) if str::from_utf8(text).is_err() => values::text_literal(text),
            Ok(ValueRef::Text(text)) => {
                format!(
                    "'{}'",
                    String::from_utf8_lossy(text)
                        .replace('\'', "''")
                        .replace('\0', "' || char(0) || '")
                )
            }
        }
    }

    fn placeholder(&self, position: usize) -> String {
        format!("?{position}")
    }
}

impl Types for SqliteDialect {
    fn natural_type(&self, ty: Type, _usage: ColumnUse) -> Option<(Type, String)> {
        types::declaration(ty).map(|declared| (types::type_of(declared), declared.to_owned()))
    }

    fn named_type(&self, name: &TypeName, _usage: ColumnUse) -> Option<(Type, String)> {
        super::type_names::spell(name)
            .map(|declared| (types::type_of(declared), declared.to_owned()))
    }

    fn fit_table(&self, table: &mut Table, _first_new: usize) -> Result<()> {
        redoflow_core::names::require_distinct_columns(
            table.columns.iter().map(|column| column.name.as_str()),
        )
    }

    fn stored_type(&self, column: &Column) -> Option<Type> {
        types::stored_type(column)
    }

    /// A column of no known type gives back a storage class: text for a date, and perhaps a number
    /// for a text.
    fn respells(&self, column: &Column) -> bool {
        types::type_of(&column.declared) == Type::Other
    }

    fn spellings(&self, given: &Batch, column: &Column) -> Spellings {
        let affinity = Affinity::of(&column.declared);
        let mut spellings = Batch::new();
        let mut scratch = Scratch::default();
        let mut text = String::new();
        for row in given.rows() {
            match values::encode(row.get(0), affinity, &mut scratch) {
                Ok(stored) => values::decode(stored, column.ty, &mut text, &mut spellings),
                Err(_) => spellings.push(row.get(0)),
            }
            spellings.end_row();
        }
        Spellings::Known(spellings)
    }
}

impl Queries for SqliteDialect {
    fn row_lock(&self) -> Option<&'static str> {
        None
    }

    /// In other columns a number may stand for a text. The division is for files in UTF-16.
    fn length(&self, sql: &str, column: &Column) -> Option<String> {
        let is_text = matches!(column.ty, Type::Text { .. });
        match Affinity::of(&column.declared) {
            Affinity::Text if is_text => Some(format!("octet_length({sql}) / octet_length('a')")),
            Affinity::None if !is_text => Some(format!("length(CAST({sql} AS BLOB))")),
            _ => None,
        }
    }

    fn within_size_limit(&self, sql: &str, column: &Column) -> Option<String> {
        let stand_in = format!("'{}' || octet_length({sql})", *STAND_IN);
        let guarded = format!(
            "CASE WHEN octet_length({sql}) > {MAX_VALUE_BYTES} THEN {stand_in} ELSE {sql} END"
        );
        may_be_large(column).then_some(guarded)
    }

    fn ordered(&self, sql: &str, column: &Column) -> String {
        ordered(sql, column)
    }

    fn find_default(&self, table: &TableName, column: &Column) -> Option<String> {
        let text = |name: &str| self.literal(Value::Text(name), &Column::new("", Type::TEXT));
        Some(format!(
            "SELECT dflt_value FROM pragma_table_info({}) WHERE name = {}",
            text(&table.name),
            text(&column.name)
        ))
    }
}

impl Definitions for SqliteDialect {
    fn widen_column(&self, _table: &TableName, _column: &Column) -> Vec<Ddl> {
        Vec::new()
    }

    /// `ALTER TABLE` can add no constraint here.
    fn how_to_add_key(&self, table: &TableName, key: &[String]) -> String {
        let index = self.quote(&format!("{}_{}_key", table.name, key.join("_")));
        let columns = self.list(&mut key.iter().map(String::as_str));
        format!(
            "run: CREATE UNIQUE INDEX {index} ON {} ({columns})",
            self.table(table)
        )
    }
}

impl Writes for SqliteDialect {
    /// The table's own `ON CONFLICT REPLACE` could otherwise remove rows outside the scope.
    fn publish_stage(&self, write: &Write, stage: &TableName) -> Vec<String> {
        let table = self.table(&write.table);
        let columns = self.list(&mut write.names());
        vec![
            self.delete_all(&write.table, write.scope.as_deref()),
            format!(
                "INSERT OR ABORT INTO {table} ({columns}) SELECT {columns} FROM {}",
                self.table(stage)
            ),
        ]
    }

    fn check_at_once(&self, table: &Table) -> Vec<String> {
        super::foreign_keys::check_at_once(table)
    }

    fn postpone_checks(&self, _keys: &[ForeignKey]) -> Postponement {
        Postponement::by_switch(
            "PRAGMA defer_foreign_keys = ON",
            "PRAGMA defer_foreign_keys = OFF",
        )
    }
}

impl Rights for SqliteDialect {
    fn grants(&self, _user: &str, _privileges: &[Privilege]) -> Vec<String> {
        Vec::new()
    }

    /// `EXPLAIN` compiles a statement, and does not run it.
    fn creation_rehearsal(&self, _table: &Table, statements: &[String]) -> Option<Rehearsal> {
        Some(Rehearsal {
            statements: vec![format!("EXPLAIN {}", statements.first()?)],
            needs_more: false,
        })
    }
}

/// Decimals and times are kept as text, in which `9` comes after `10` and one moment has many
/// spellings. This orders them by value, to 15 digits or the millisecond.
pub fn ordered(sql: &str, column: &Column) -> String {
    match column.ty {
        ty if ty.is_point_in_time() => format!("strftime('%Y-%m-%d %H:%M:%f', {sql})"),
        _ if is_decimal_text(column) => format!("CAST({sql} AS NUMERIC)"),
        _ => sql.to_owned(),
    }
}

pub fn is_decimal_text(column: &Column) -> bool {
    column.ty.is_exact_number() && Affinity::of(&column.declared) == Affinity::Text
}

/// `octet_length` measures such a value without loading it.
pub fn may_be_large(column: &Column) -> bool {
    matches!(
        column.ty,
        Type::Text { .. } | Type::Bytes { .. } | Type::Json | Type::Other
    )
}
