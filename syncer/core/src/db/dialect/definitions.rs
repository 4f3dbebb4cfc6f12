//! The statements that create and change tables.

use std::collections::BTreeMap;

use super::Spelling;
use crate::data::Column;
use crate::db::{Ddl, Table, TableName};

/// What `CREATE TABLE` says beyond the columns' types and the key.
#[derive(Clone, Debug, Default)]
pub struct Additions {
    /// By the column's name: what follows its type.
    clauses: BTreeMap<String, String>,
    /// One of the clauses declares the primary key.
    pub declares_key: bool,
    /// For a database that allows a table only one.
    pub has_identity: bool,
    /// What follows the columns and the key.
    pub elements: Vec<String>,
    /// What follows the parentheses.
    pub options: Vec<String>,
}

impl Additions {
    pub fn add_clause(&mut self, column: &str, clause: &str) {
        let clauses = self.clauses.entry(column.to_owned()).or_default();
        *clauses += &format!(" {clause}");
    }

    /// `name` is the column's, quoted.
    pub fn define(&self, name: &str, column: &Column) -> String {
        let clauses = self.clauses.get(&column.name).map_or("", String::as_str);
        let required = if column.nullable { "" } else { " NOT NULL" };
        format!("{name} {}{clauses}{required}", column.declared)
    }

    /// The options, each with a blank before it.
    pub fn ending(&self) -> String {
        String::from_iter(self.options.iter().flat_map(|option| [" ", option]))
    }
}

/// None of them loses a value that a table holds, except for [`Definitions::drop_table`].
pub trait Definitions: Spelling {
    /// `None` where a schema cannot be made by itself.
    fn create_schema(&self, _schema: &str) -> Option<String> {
        None
    }

    /// From `table`'s columns (`declared` and `nullable`) and its primary key, if it has one.
    fn create_table(&self, table: &Table) -> Vec<String> {
        vec![self.create_table_with(table, &Additions::default())]
    }

    /// For a database with a [`crate::db::schema::SchemaSql`].
    fn create_table_with(&self, table: &Table, additions: &Additions) -> String {
        let key = table
            .primary_key()
            .filter(|_| !additions.declares_key)
            .map(|key| self.list(&mut key.columns.iter().map(String::as_str)));
        let parts: Vec<_> = table
            .columns
            .iter()
            .map(|column| additions.define(&self.quote(&column.name), column))
            .chain(key.map(|key| format!("PRIMARY KEY ({key})")))
            .chain(additions.elements.iter().cloned())
            .collect();
        format!(
            "CREATE TABLE {} ({}){}",
            self.table(&table.name),
            parts.join(", "),
            additions.ending()
        )
    }

    /// Adds a nullable column.
    fn add_column(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        vec![Ddl::Statement(format!(
            "ALTER TABLE {} ADD {} {}",
            self.table(table),
            self.quote(&column.name),
            column.declared
        ))]
    }

    /// Gives an existing column the wider type in `column.declared`. Empty if that cannot be done.
    fn widen_column(&self, table: &TableName, column: &Column) -> Vec<Ddl>;

    /// Does the same for one of [`Table::replaceable_columns`], by moving its values to a new
    /// column.
    fn replace_column(&self, _table: &TableName, _column: &Column) -> Vec<Ddl> {
        Vec::new()
    }

    /// `wider`, in a type that `current` can be changed into without loss.
    fn reachable_from(&self, _current: &Column, wider: Column) -> Column {
        wider
    }

    /// Takes NOT NULL from an existing column. `column` is as it is to be.
    fn allow_nulls(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        vec![Ddl::Statement(format!(
            "ALTER TABLE {} ALTER COLUMN {} DROP NOT NULL",
            self.table(table),
            self.quote(&column.name)
        ))]
    }

    fn rename_column(&self, table: &TableName, from: &str, to: &str) -> Vec<Ddl> {
        vec![Ddl::Statement(format!(
            "ALTER TABLE {} RENAME COLUMN {} TO {}",
            self.table(table),
            self.quote(from),
            self.quote(to)
        ))]
    }

    fn drop_table(&self, table: &TableName) -> String {
        format!("DROP TABLE {}", self.table(table))
    }

    /// Drops an empty table's primary key and, in the same step, leaves it as
    /// [`Table::postponed_key`]. `None` where loading without it is no faster.
    fn postpone_key(&self, _table: &Table) -> Option<String> {
        None
    }

    fn restore_key(&self, _table: &TableName, _key: &[String]) -> Vec<String> {
        Vec::new()
    }

    /// Advice for a person.
    fn how_to_add_key(&self, table: &TableName, key: &[String]) -> String {
        format!(
            "run: ALTER TABLE {} ADD UNIQUE ({})",
            self.table(table),
            self.list(&mut key.iter().map(String::as_str))
        )
    }

    /// Advice for a person who is to make a change of ours by hand.
    fn how_to_run(&self, steps: &[Ddl]) -> String {
        format!("run: {}", Ddl::script(steps))
    }
}
