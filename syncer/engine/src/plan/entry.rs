//! An entry of `spec.tables`, in one shape for both kinds of resource.

use std::sync::Arc;

use redoflow_core::db::Delivery;
use redoflow_core::names;
use redoflow_crds::{CdcStreamSpec, Operation, SyncJobSpec, TableCommon, WriteMode};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub index: usize,
    pub table: TableCommon,
    pub mode: WriteMode,
    /// It belongs to a CdcStream.
    pub streamed: bool,
    pub query: Option<String>,
    pub where_sql: Option<String>,
    /// `deletes.when`.
    pub deleted_when: Option<String>,
    /// It deletes or marks rows by key.
    pub deletes: bool,
    /// A stream's `operations` have `Truncate`.
    pub truncates: bool,
    /// A stream's `operations` lack `Insert` or `Update`.
    pub skips_changes: bool,
    /// It is meant to go on after its first copy: as a stream, on a schedule or from a watermark.
    pub recurs: bool,
    /// It removes the rows that the source lacks in the ordinary course, and so must own them.
    pub prunes: bool,
    /// The watermark's columns. In a target plan it is empty if the tables are read whole.
    pub watermark: Vec<String>,
    /// `watermark` lists those of `firstOf`, of which each table takes one.
    pub picks_watermark: bool,
    pub split_by: Option<String>,
    /// `undo.keep`.
    pub keeps_undo: Option<std::time::Duration>,
}

impl Entry {
    /// `spec` must have its variables filled in.
    pub fn of_job(spec: &SyncJobSpec) -> Vec<Arc<Entry>> {
        let entries = spec.tables.iter().enumerate().map(|(index, table)| {
            let deletes = table.deletes.clone().unwrap_or_default();
            let watermark = table.watermark.clone().unwrap_or_default();
            let compares = deletes.compare_keys_every.is_some();
            Entry {
                index,
                table: table.common.clone(),
                mode: table.write_mode(),
                streamed: false,
                query: table
                    .query
                    .as_ref()
                    .map(|sql| sql.trim().trim_end_matches(';').to_owned()),
                where_sql: table.where_sql.clone(),
                deletes: compares || deletes.when.is_some(),
                truncates: false,
                skips_changes: false,
                recurs: spec.schedule.is_some() || table.watermark.is_some(),
                deleted_when: deletes.when,
                prunes: compares || table.write_mode() == WriteMode::Overwrite,
                picks_watermark: !watermark.first_of.is_empty(),
                watermark: [watermark.columns, watermark.first_of].concat(),
                split_by: table.split_by.clone(),
                keeps_undo: spec.undo.as_ref().map(redoflow_crds::Undo::keep),
            }
        });
        entries.map(Arc::new).collect()
    }

    /// A target of [`Delivery::Events`] takes each change as it is.
    pub fn of_stream(spec: &CdcStreamSpec, delivery: Delivery) -> Vec<Arc<Entry>> {
        let as_events = delivery.is_of_events();
        let entries = spec.tables.iter().enumerate().map(|(index, stream)| {
            let mode = if as_events {
                WriteMode::History
            } else {
                stream.write_mode()
            };
            let target = stream
                .common
                .target
                .clone()
                .or_else(|| as_events.then(|| "{schema}.{table}".into()));
            let table = TableCommon {
                target,
                ..stream.common.clone()
            };
            let deletes = mode == WriteMode::Upsert && stream.applies(Operation::Delete);
            Entry {
                index,
                table,
                mode,
                streamed: true,
                deletes,
                truncates: stream.applies(Operation::Truncate),
                skips_changes: !stream.applies(Operation::Insert)
                    || !stream.applies(Operation::Update),
                recurs: true,
                ..Entry::default()
            }
        });
        entries.map(Arc::new).collect()
    }

    /// Whether the two differ only in which tables they take.
    pub(super) fn treats_tables_like(&self, other: &Entry) -> bool {
        let source = other.table.source.clone();
        let exclude = other.table.exclude.clone();
        *other
            == Entry {
                index: other.index,
                table: TableCommon {
                    source,
                    exclude,
                    ..self.table.clone()
                },
                ..self.clone()
            }
    }

    /// Whether each takes some rows only, and by another condition.
    pub(super) fn divides_rows_with(&self, other: &Entry) -> bool {
        let [own, others] = [self, other].map(|entry| [&entry.where_sql, &entry.table.filter]);
        own != others && own != [&None, &None] && others != [&None, &None]
    }

    pub(super) fn is_pattern(&self) -> bool {
        self.table.source.as_deref().is_some_and(names::is_pattern)
    }

    pub fn path(&self) -> String {
        format!("spec.tables[{}]", self.index)
    }
}
