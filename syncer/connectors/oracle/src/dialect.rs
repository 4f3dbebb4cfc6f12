//! Oracle's SQL for names, literals and DDL.

mod neighbours;

use std::sync::{LazyLock, OnceLock};

use redoflow_core::Result;
use redoflow_core::data::{Column, Length, Limits, Type, TypeName, Value};
use redoflow_core::db::schema::SchemaSql;
use redoflow_core::db::{
    Capabilities, ColumnUse, Ddl, Definitions, Delivery, Dialect, ForeignKey, Narrowing,
    Neighbours, Postponement, Privilege, Queries, Rights, Snapshot, Spelling, SqlDialect, Table,
    TableName, Types, Write, Writes,
};
use redoflow_core::log::LogDialect;

use self::neighbours::OracleNeighbours;
use super::session::Facts;
use super::types::{self, TypeFamily};
use super::write::{self, value};
use super::{grants, read};
use crate::mining::dialect::Redo;

const CHECK_NOW: &str = "SET CONSTRAINTS ALL IMMEDIATE";

static BEFORE_12_2: LazyLock<Capabilities> = LazyLock::new(|| Capabilities {
    max_name_bytes: 30,
    ..RECENT.clone()
});

static RECENT: LazyLock<Capabilities> = LazyLock::new(|| Capabilities {
    name: "Oracle",
    delivery: Delivery::Transactions,
    max_writers: 16,
    batch_bytes: 512 << 10,
    max_name_bytes: 128,
    commit_interval: std::time::Duration::ZERO,
    limits: Limits {
        empty_values: false,
        years: -4711..=9999,
        exponents: -130..=125,
        ..Limits::default()
    },
});

#[derive(Default)]
pub struct OracleDialect {
    /// From the first login.
    facts: OnceLock<Facts>,
}

impl OracleDialect {
    pub fn learn(&self, facts: Facts) {
        _ = self.facts.set(facts);
    }
}

pub fn quote(name: &str) -> String {
    OracleDialect::default().quote(name)
}

impl OracleDialect {
    /// From 12c on, where a default may also draw from a sequence.
    pub fn has_identities(&self) -> bool {
        self.facts.get().is_none_or(|facts| facts.version.0 >= 12)
    }
}

pub fn table_sql(table: &TableName) -> String {
    OracleDialect::default().table(table)
}

impl Dialect for OracleDialect {
    fn capabilities(&self) -> &Capabilities {
        if self
            .facts
            .get()
            .is_some_and(|facts| facts.version < (12, 2))
        {
            &BEFORE_12_2
        } else {
            &RECENT
        }
    }

    fn log(&self) -> Option<&'static dyn LogDialect> {
        Some(&Redo)
    }

    fn usual_name(&self, name: &str) -> String {
        name.to_uppercase().replace(['"', '\0'], "_")
    }

    fn explain(&self, write: &Write, _: &Table) -> Result<String> {
        write::explain(write)
    }

    fn sql(&self) -> Option<&dyn SqlDialect> {
        Some(self)
    }
}

impl SqlDialect for OracleDialect {
    fn neighbours(&self) -> &dyn Neighbours {
        &OracleNeighbours
    }

    fn schema(&self) -> Option<&dyn SchemaSql> {
        Some(self)
    }
}

impl Spelling for OracleDialect {
    fn literal(&self, value: Value<'_>, column: &Column) -> String {
        value::literal(value, column)
    }

    fn placeholder(&self, position: usize) -> String {
        format!(":{position}")
    }

    fn table_as_of(&self, table: &TableName, snapshot: &Snapshot) -> String {
        format!("{} AS OF SCN {}", self.table(table), snapshot.0)
    }

    fn first_rows(&self, query: &str, rows: u64) -> String {
        format!("{query} AND ROWNUM <= {rows}")
    }
}

impl Types for OracleDialect {
    fn natural_type(&self, ty: Type, usage: ColumnUse) -> Option<(Type, String)> {
        let column = types::natural(ty, usage)?;
        match column.ty {
            // The length was counted in UTF-8, and this database counts other bytes.
            Type::Text {
                length: Some(Length::Bytes(most)),
                padded,
            } if self.facts.get().is_some_and(|facts| !facts.is_utf8()) => self.natural_type(
                Type::Text {
                    length: Some(Length::Chars(most)),
                    padded,
                },
                usage,
            ),
            ty => Some((ty, column.declared)),
        }
    }

    fn named_type(&self, name: &TypeName, usage: ColumnUse) -> Option<(Type, String)> {
        let is_utf8 = self.facts.get().is_none_or(|facts| facts.is_utf8());
        let column = super::type_names::resolve(name, usage)?.column("", is_utf8);
        Some((column.ty, column.declared))
    }

    fn narrowing(&self, ty: Type, key_columns: usize) -> Option<Narrowing> {
        types::narrowing(ty, key_columns)
    }

    fn holds_more(&self, wider: &Column, current: &Column) -> bool {
        types::holds_more(wider, current)
    }

    fn fit_table(&self, table: &mut Table, first_new: usize) -> Result<()> {
        types::fit_table(table, first_new)
    }
}

impl Queries for OracleDialect {
    /// A zone's name, such as `Europe/Paris`, is read as its offset.
    fn inexact_value(&self, column: &Column) -> Option<String> {
        let name = self.quote(&column.name);
        (TypeFamily::of(column) == TypeFamily::Zoned)
            .then(|| format!("SUBSTR(TO_CHAR({name}, 'TZR'), 1, 1) NOT IN ('+', '-')"))
    }

    fn select_item(&self, sql: &str, column: &Column) -> String {
        match self.facts.get() {
            Some(facts)
                if facts.garbles_national_text() && TypeFamily::of(column).is_national() =>
            {
                read::select_national_as_lob(sql, column)
            }
            _ => read::select_item(sql, column),
        }
    }

    fn length(&self, sql: &str, column: &Column) -> Option<String> {
        match TypeFamily::of(column) {
            TypeFamily::Text | TypeFamily::NationalText => Some(format!("LENGTH({sql})")),
            TypeFamily::Clob | TypeFamily::Nclob | TypeFamily::Blob => {
                Some(format!("DBMS_LOB.GETLENGTH({sql})"))
            }
            TypeFamily::Raw => Some(format!("UTL_RAW.LENGTH({sql})")),
            _ => None,
        }
    }

    /// A partition can be exchanged for one with old rows.
    fn written_since(&self, table: &TableName, next_commit: u64) -> Option<String> {
        let text =
            |name: &str| self.literal(Value::Text(name), &Column::new("", Type::varchar(128)));
        Some(format!(
            "ORA_ROWSCN >= {next_commit} OR EXISTS (SELECT 1 FROM ALL_PART_TABLES WHERE OWNER = {} AND TABLE_NAME = {})",
            text(&table.schema),
            text(&table.name)
        ))
    }
}

impl Definitions for OracleDialect {
    /// No column can be changed into a LOB, except a LONG.
    fn widen_column(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        let modify = || {
            format!(
                "ALTER TABLE {} MODIFY ({} {})",
                self.table(table),
                self.quote(&column.name),
                column.declared
            )
        };
        (!TypeFamily::of(column).is_large())
            .then(modify)
            .into_iter()
            .map(Ddl::Statement)
            .collect()
    }

    fn replace_column(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        Ddl::statements(super::replacing::replace(table, column))
    }

    fn reachable_from(&self, current: &Column, wider: Column) -> Column {
        if TypeFamily::of(current).is_national() {
            types::national(wider)
        } else {
            wider
        }
    }

    fn allow_nulls(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        vec![Ddl::Statement(format!(
            "ALTER TABLE {} MODIFY ({} NULL)",
            self.table(table),
            self.quote(&column.name)
        ))]
    }

    fn drop_table(&self, table: &TableName) -> String {
        format!("DROP TABLE {} PURGE", self.table(table))
    }
}

impl Writes for OracleDialect {
    fn check_at_once(&self, table: &Table) -> Vec<String> {
        if table.deferred_constraints.is_empty() {
            Vec::new()
        } else {
            vec![CHECK_NOW.into()]
        }
    }

    fn postpone_checks(&self, _keys: &[ForeignKey]) -> Postponement {
        Postponement::by_switch("SET CONSTRAINTS ALL DEFERRED", CHECK_NOW)
    }
}

impl Rights for OracleDialect {
    fn grants(&self, user: &str, privileges: &[Privilege]) -> Vec<String> {
        grants::script(user, privileges, self.facts.get())
    }
}
