//! Describes a source table that has been dropped, from what a stream has saved about it.

use std::collections::BTreeSet;

use redoflow_core::data::{Column, Type};
use redoflow_core::db::{Relation, Table};
use redoflow_core::log::{Layout, LogDialect};
use redoflow_core::{Result, bail, names};

use super::request::Request;
use crate::plan::overrides;

pub struct DroppedTable {
    /// `None` where the log knows tables only by name.
    pub id: Option<u64>,
    pub layout: Layout,
    /// See [`super::Filled::never_null`].
    pub never_null: BTreeSet<String>,
    /// See [`super::TargetPlan::unique_key`].
    pub unique_key: Vec<String>,
}

impl Request<'_> {
    /// The key by which `source` was written, if it has been dropped and the target cannot tell.
    pub(super) fn key_of_dropped(&self, source: &Table) -> &[String] {
        let dropped = self.planner.dropped.get(&source.name);
        dropped.map_or(&[], |table| &table.unique_key)
    }

    /// `None` for a table that has not been dropped.
    pub(super) fn describe_dropped(
        &self,
        from: &Relation,
        target: Option<&Table>,
    ) -> Result<Option<Table>> {
        let Some((name, dropped)) = from
            .table()
            .and_then(|name| self.planner.dropped.get_key_value(name))
        else {
            return Ok(None);
        };
        let log = self.planner.source.log_dialect()?;
        let columns = (0..dropped.layout.0.len())
            .filter_map(|place| dropped.column(log, place, target))
            .collect();
        let table = Table {
            name: name.clone(),
            id: dropped.id.map(|id| id.to_string()).unwrap_or_default(),
            columns,
            ..Table::default()
        };
        let spec = &self.entry.table;
        let overrides = overrides::of_values(self.entry, &table);
        // What an expression gives depends on the columns' exact types, which are lost.
        if spec.filter.is_some() || !spec.columns.is_empty() || !overrides.is_empty() {
            bail!(TableNotFound, "{name} has been dropped");
        }
        Ok(Some(table))
    }
}

impl DroppedTable {
    /// `None` for one that is hidden or unused.
    fn column(&self, log: &dyn LogDialect, place: usize, target: Option<&Table>) -> Option<Column> {
        let (name, storage) = self.layout.get(place)?;
        let existing = target.and_then(|table| {
            table
                .columns
                .iter()
                .find(|it| names::same_but_for_case(&it.name, name))
        });
        let mut column = log.former_column(name, storage, existing)?;
        if let (Type::Text { padded, .. }, Some(Type::Text { padded: true, .. })) =
            (&mut column.ty, existing.map(|it| it.ty))
        {
            *padded = true;
        }
        column.nullable = !self
            .never_null
            .iter()
            .any(|own| names::same_but_for_case(own, name));
        // It may have been added with one, and then the redo of an older row says NULL.
        column.has_default = true;
        Some(column)
    }
}
