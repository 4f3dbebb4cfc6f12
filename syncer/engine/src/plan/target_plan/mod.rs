//! One entry's work on one target table.

mod describing;
mod dropped;
mod evolution;
mod former;
mod generated_key;
mod input;
mod mapping;
mod marking;
mod refusals;
mod request;
mod retyping;
mod shaping;
mod subject;
mod writing;

use std::sync::Arc;

pub use dropped::DroppedTable;
pub use evolution::Filled;
pub use mapping::TableMapping;
use redoflow_core::data::{Batch, Column};
use redoflow_core::db::{Action, Condition, Ddl, Dialect, Relation, Scan, Table, TableName, Write};
use redoflow_core::names;
use redoflow_crds::{JobTable, Watermark, WriteMode};
pub(super) use request::Request;

use super::Entry;
use super::triggers::Triggered;

pub struct TargetPlan {
    pub entry: Arc<Entry>,
    /// The target, as it is once `ddl` has run.
    pub table: Table,
    pub exists: bool,
    pub ddl: Vec<Ddl>,
    /// The columns that were dropped from the target and that `ddl` brings back, without the values
    /// of its rows.
    pub restored_columns: Vec<String>,
    /// The written columns that the target has before `ddl`.
    pub present_columns: Vec<String>,
    /// How a source row is written. Its action is `Append` for `Overwrite`, `History` and a keyless
    /// `Insert`.
    pub write: Write,
    pub deletion_mark: Option<DeletionMark>,
    /// One for each source table.
    pub mappings: Vec<TableMapping>,
    /// No two source rows can share a key, so a copy need not look for duplicates.
    pub keys_are_unique: bool,
    /// Another entry of this resource writes the same table.
    pub shared: bool,
    pub triggered: Triggered,
}

/// `markDeleted`.
#[derive(PartialEq)]
pub struct DeletionMark {
    pub column: Column,
    /// One row with the one value, fitted to the column.
    pub value: Batch,
}

impl TargetPlan {
    /// The name of one of its mappings, with the entry in place of a digest.
    pub fn label(&self, mapping: &TableMapping) -> String {
        match names::without_digests(mapping.name.clone()) {
            plain if plain == mapping.name => plain,
            plain => format!("{plain} (tables[{}])", self.entry.index),
        }
    }

    /// The watermark in `written`, which is its entry in the spec, unless its tables are read
    /// whole.
    pub fn watermark<'a>(&self, written: &'a JobTable) -> Option<&'a Watermark> {
        let has_columns = !self.entry.watermark.is_empty();
        written.watermark.as_ref().filter(|_| has_columns)
    }

    /// Writing a row a second time does no harm.
    pub fn is_idempotent(&self) -> bool {
        self.write.action != Action::Append
    }

    /// Whether it is a mirror in which a row stays, marked or not, that the source has deleted.
    pub fn keeps_deleted_rows(&self) -> bool {
        self.entry.mode != WriteMode::History
            && (self.deletion_mark.is_some() || !self.entry.deletes)
    }

    /// Whether `updateWhen` or `versionColumn` judges each update.
    pub fn may_hold_back_updates(&self) -> bool {
        self.entry.table.update_when.is_some() || self.write.version.is_some()
    }

    /// Whether it deletes rows in the ordinary course, rather than marking them.
    pub fn deletes_rows(&self) -> bool {
        let is_mirror = self.entry.streamed && self.entry.mode == WriteMode::Upsert;
        self.entry.mode == WriteMode::Overwrite
            || (self.entry.deletes || is_mirror) && self.deletion_mark.is_none()
    }

    /// Whether the two are entries of a stream that, between them, make their table hold just the
    /// rows of their sources.
    pub fn mirrors_with(&self, other: &TargetPlan) -> bool {
        let is_whole_mirror = |target_plan: &TargetPlan| {
            target_plan.entry.streamed
                && target_plan.entry.deletes
                && target_plan.write.scope.is_none()
        };
        is_whole_mirror(self)
            && is_whole_mirror(other)
            && self.write.key_columns().eq(other.write.key_columns())
            && self.entry.table.mark_deleted == other.entry.table.mark_deleted
    }

    /// The other tables that its foreign keys name.
    pub fn parents(&self) -> impl Iterator<Item = &TableName> {
        self.table
            .foreign_keys
            .iter()
            .filter(|key| !self.table.referrers.contains(key))
            .map(|key| &key.parent)
    }

    /// Whether `other` must write its rows first: their parents in another table, or the very rows
    /// that this one updates.
    pub fn depends_on(&self, other: &TargetPlan) -> bool {
        match self.table.name == other.table.name {
            true => self.write.action == Action::Update && other.write.action != Action::Update,
            false => self.table.refers_to(&other.table),
        }
    }

    pub fn refers_to_itself(&self) -> bool {
        self.table.refers_to(&self.table)
    }

    pub fn has_second_unique_index(&self) -> bool {
        self.table.has_other_unique_index
            || self
                .table
                .indexes
                .iter()
                .filter(|index| index.unique)
                .count()
                > 1
    }

    /// The target has values that the source cannot give again.
    pub fn has_unmapped_columns(&self) -> bool {
        self.table
            .columns
            .iter()
            .filter(|column| !column.generated)
            .count()
            > self.write.columns.len()
    }

    /// A row can be refused because of one with another key.
    pub fn rows_can_collide(&self) -> bool {
        self.has_second_unique_index()
            || self
                .write
                .key_columns()
                .any(|column| column.loose_collation)
    }

    /// The names of the key's columns, unless they are those of the table's primary key.
    pub fn unique_key(&self) -> Vec<String> {
        let key: Vec<String> = self.write.key_columns().map(|it| it.name.clone()).collect();
        match self.table.primary_key() {
            Some(primary) if primary.columns == key => Vec::new(),
            _ => key,
        }
    }

    /// Reads `columns` of the target rows that this target plan owns and has not marked as deleted.
    pub fn owned_rows<'a>(
        &self,
        dialect: &dyn Dialect,
        columns: impl IntoIterator<Item = &'a Column>,
    ) -> Scan {
        let unmarked = self
            .deletion_mark
            .as_ref()
            .filter(|mark| self.ddl.is_empty() || self.present_columns.contains(&mark.column.name))
            .map(|DeletionMark { column, value }| Condition::IsNot(column.clone(), value.clone()));
        Scan::new(dialect, Relation::Table(self.table.name.clone()), columns)
            .and(self.write.scope.clone())
            .meeting(unmarked)
    }

    /// The write that deletes the rows with some keys. One that has moved to another scope is
    /// another's, and stays.
    pub fn deletion(&self) -> Write {
        Write {
            within: self.write.scope.clone(),
            ..self.write.by_key(Action::Delete)
        }
    }

    /// The write that deletes, or marks, the rows with some keys. See [`TargetPlan::removal_rows`].
    pub fn removal(&self) -> Write {
        let by_key = self.deletion();
        let Some(deletion_mark) = &self.deletion_mark else {
            return by_key;
        };
        let columns = by_key
            .columns
            .into_iter()
            .chain([deletion_mark.column.clone()])
            .collect();
        Write {
            within: by_key.within,
            ..Write::new(by_key.table, Action::Update, columns, by_key.key)
        }
    }

    /// What [`TargetPlan::removal`] takes for `keys`.
    pub fn removal_rows(&self, keys: &Batch) -> Batch {
        let mut rows = Batch::new();
        let mark = self
            .deletion_mark
            .as_ref()
            .map(|deletion_mark| deletion_mark.value.row(0).get(0));
        for key in keys.rows() {
            rows.push_values(key.values().chain(mark));
        }
        rows
    }
}
