//! A table's columns and partitions, and the writes that they allow.

use redoflow_core::data::Column;
use redoflow_core::db::{Action, Write};
use redoflow_core::{Result, bail};

use crate::catalog::Table;
use crate::format::metadata::Schema;
use crate::format::partition::{PartitionSpec, Partitioner, Scope};
use crate::format::types::Field;
use crate::lake::Lake;

#[derive(Clone)]
pub struct Layout {
    pub schema: Schema,
    pub spec: PartitionSpec,
    /// Some files are partitioned otherwise than new ones will be.
    pub has_other_specs: bool,
}

impl Layout {
    pub fn of(lake: &Lake, table: &Table) -> Result<Layout> {
        let metadata = &table.metadata;
        let snapshot = metadata
            .current_snapshot()
            .filter(|_| metadata.partition_specs.len() > 1);
        let mut manifests = lake.manifests(snapshot)?.into_iter();
        Ok(Layout {
            schema: metadata.schema().clone(),
            spec: metadata.default_spec().clone(),
            has_other_specs: manifests
                .any(|it| it.has_live_files() && it.spec_id != metadata.default_spec_id),
        })
    }

    /// Whether what a write leaves of a row depends on what the row held.
    pub fn needs_stored_rows(&self, write: &Write) -> bool {
        match write.action {
            Action::Append | Action::Delete => false,
            Action::Upsert => {
                write.is_conditional() || write.columns.len() < self.schema.fields.len()
            }
            Action::Insert | Action::Update | Action::Rekey => true,
        }
    }

    /// Refuses a write that could not be carried out exactly.
    pub fn admit(&self, write: &Write) -> Result<()> {
        let fields = self.schema.primitives();
        let partitioner = Partitioner::new(&self.spec, &fields)?;
        if write.update_when.is_some() {
            bail!(
                Unsupported,
                "Iceberg runs no SQL, so it cannot honour `updateWhen`; use `versionColumn`"
            );
        }
        if write.action == Action::Append {
            return self.scope(write).map(drop);
        }
        let key = self.schema.key();
        let is_written = |field: &Field| write.key_columns().any(|it| it.name == field.name);
        if key.len() != write.key.len() || !key.iter().all(is_written) {
            bail!(
                KeyMissing,
                "the key must be just the table's identifier fields; set `primaryKey` to those"
            );
        }
        if let Some(other) = self
            .schema
            .fields
            .iter()
            .find(|it| it.primitive().is_none())
        {
            bail!(
                TypeUnsupported,
                "redoflow cannot carry the values of {} into a row's new file; only append to this table, or overwrite it",
                other.name
            );
        }
        // A delete reaches only its own partition, which must therefore follow from the key.
        if let Some(outside) = partitioner
            .places()
            .map(|it| &fields[it])
            .find(|it| !key.contains(it))
        {
            bail!(
                Unsupported,
                "it is partitioned by {}, which is not in its key, so a row could stay in two partitions; add that \
                 column to `primaryKey`, or use Overwrite",
                outside.name
            );
        }
        if self.has_other_specs && !partitioner.is_empty() {
            bail!(
                Unsupported,
                "it has files from before its partitioning changed, whose rows no delete would reach; rewrite them"
            );
        }
        Ok(())
    }

    pub fn scope(&self, write: &Write) -> Result<Option<Scope>> {
        let Some(text) = &write.scope else {
            return Ok(None);
        };
        let scope = Scope::compile(text, &self.schema)?;
        scope.require_told_by(&self.spec)?;
        Ok(Some(scope))
    }

    /// For each of [`Schema::primitives`], its place among the write's columns.
    pub fn places(&self, write: &Write) -> Result<Vec<Option<usize>>> {
        let fields = self.schema.primitives();
        let is_as_planned = |column: &Column| {
            fields
                .iter()
                .any(|it| it.name == column.name && it.ty.holds() == column.ty)
        };
        if let Some(column) = write.columns.iter().find(|it| !is_as_planned(it)) {
            bail!(
                DatabaseBusy,
                "{} has been altered in the target",
                column.name
            );
        }
        let place = |field: &Field| write.names().position(|name| name == field.name);
        Ok(fields.iter().map(place).collect())
    }
}
