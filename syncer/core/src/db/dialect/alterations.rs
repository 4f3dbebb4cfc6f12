//! The steps that create and change a target's tables: its SQL, or else a [`TableChange`].

use super::Dialect;
use crate::data::Column;
use crate::db::{Alteration, ColumnDefinition, Ddl, Table, TableChange, TableName};

impl dyn Dialect + '_ {
    /// Empty for a target that has no tables.
    pub fn creation(&self, table: &Table) -> Vec<Ddl> {
        if let Some(sql) = self.sql() {
            return Ddl::statements(sql.create_table(table));
        }
        let key = table.primary_key().map(|key| key.columns.clone());
        let creation = Alteration::Create {
            columns: table.columns.iter().map(ColumnDefinition::of).collect(),
            key: key.unwrap_or_default(),
        };
        self.change(&table.name, creation)
    }

    pub fn addition(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        match self.sql() {
            Some(sql) => sql.add_column(table, column),
            None => self.change(table, Alteration::Add(ColumnDefinition::of(column))),
        }
    }

    /// Empty if that cannot be done.
    pub fn widening(&self, table: &TableName, current: &Column, wider: &Column) -> Vec<Ddl> {
        match self.sql() {
            Some(sql) => sql.widen_column(table, wider),
            None if self.can_widen(current, wider) => {
                self.change(table, Alteration::Widen(ColumnDefinition::of(wider)))
            }
            None => Vec::new(),
        }
    }

    pub fn allowing_nulls(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        match self.sql() {
            Some(sql) => sql.allow_nulls(table, column),
            None => self.change(table, Alteration::AllowNulls(column.name.clone())),
        }
    }

    pub fn renaming(&self, table: &TableName, from: &str, to: &str) -> Vec<Ddl> {
        match self.sql() {
            Some(sql) => sql.rename_column(table, from, to),
            None => self.change(table, Alteration::Rename(from.into(), to.into())),
        }
    }

    /// Advice for a person who is to make a change of ours by hand.
    pub fn how_to_alter(&self, steps: &[Ddl]) -> String {
        match self.sql() {
            Some(sql) => sql.how_to_run(steps),
            None => Ddl::script(steps),
        }
    }

    fn change(&self, table: &TableName, alteration: Alteration) -> Vec<Ddl> {
        let change = Ddl::Change(TableChange {
            table: table.clone(),
            alteration,
        });
        Vec::from_iter(self.capabilities().is_store().then_some(change))
    }
}
