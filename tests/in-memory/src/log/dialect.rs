//! SQLite's SQL, with reads as of an SCN from the table `versions`, which has the rows of `t` after
//! each commit.

use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Type, Value};
use redoflow_core::db::{
    Capabilities, ColumnUse, Database, Ddl, Definitions, Dialect, Privilege, Queries, Rights,
    Snapshot, Spelling, SqlDialect, Table, TableName, Types, Write, Writes,
};
use redoflow_core::log::{Flashback, LogDialect, Notation};
use redoflow_crds::state::stream::Scn;

pub struct VersionedDialect(pub Arc<dyn Database>);

impl VersionedDialect {
    fn sqlite(&self) -> &dyn SqlDialect {
        self.0.dialect().sql().expect("SQLite runs SQL")
    }
}

impl Dialect for VersionedDialect {
    fn capabilities(&self) -> &Capabilities {
        self.0.dialect().capabilities()
    }

    fn log(&self) -> Option<&'static dyn LogDialect> {
        Some(&WholeRows)
    }

    fn usual_name(&self, name: &str) -> String {
        self.0.dialect().usual_name(name)
    }

    fn explain(&self, write: &Write, table: &Table) -> Result<String> {
        self.0.dialect().explain(write, table)
    }

    fn sql(&self) -> Option<&dyn SqlDialect> {
        Some(self)
    }
}

impl SqlDialect for VersionedDialect {}

impl Spelling for VersionedDialect {
    fn literal(&self, value: Value<'_>, column: &Column) -> String {
        self.sqlite().literal(value, column)
    }

    fn placeholder(&self, position: usize) -> String {
        self.sqlite().placeholder(position)
    }

    fn table_as_of(&self, _table: &TableName, snapshot: &Snapshot) -> String {
        format!(
            "(SELECT id, code, amount FROM versions WHERE scn = {})",
            snapshot.0
        )
    }
}

impl Types for VersionedDialect {
    fn natural_type(&self, ty: Type, usage: ColumnUse) -> Option<(Type, String)> {
        self.0.dialect().natural_type(ty, usage)
    }
}

impl Queries for VersionedDialect {}

impl Definitions for VersionedDialect {
    fn widen_column(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        self.sqlite().widen_column(table, column)
    }
}

impl Writes for VersionedDialect {}

impl Rights for VersionedDialect {
    fn grants(&self, user: &str, privileges: &[Privilege]) -> Vec<String> {
        self.sqlite().grants(user, privileges)
    }
}

/// A log that has every value of every change, and neither DDL nor row addresses.
struct WholeRows;

impl LogDialect for WholeRows {
    fn notation(&self) -> Notation {
        Notation::Scn
    }

    fn flashback(&self) -> Option<&dyn Flashback> {
        Some(self)
    }

    fn enable_logging(&self, _table: &TableName) -> String {
        unreachable!("logging is always on")
    }
}

impl Flashback for WholeRows {
    /// It sees no more than it must.
    fn snapshot(&self, scn: Scn) -> Snapshot {
        Snapshot(self.before(scn).to_string())
    }

    fn row_id_item(&self) -> (String, Column) {
        unreachable!("the table has a key")
    }

    fn has_row_id(&self, _row_ids: &Batch) -> String {
        unreachable!("the table has a key")
    }
}
