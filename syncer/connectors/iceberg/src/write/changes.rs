//! What one transaction does to one table: a series of steps, each of which becomes a snapshot.
//! A step ends when the transaction reads the table, or holds too much in memory.

use std::borrow::Cow;

use redoflow_core::data::{Batch, Column, Row, Value};
use redoflow_core::db::{Action, TableName, Write};
use redoflow_core::spool::Sorter;
use redoflow_core::{Result, bail};

use super::netting::Netting;
use super::{Layout, Output};
use crate::catalog::Table;
use crate::commit::{Removal, Step, TableCommit};
use crate::format::manifest::{self, DataFile, NewFile};
use crate::format::metadata::new_snapshot_id;
use crate::format::parquet_writer::ROW_GROUP_BYTES;
use crate::format::partition::Partitioner;
use crate::lake::Lake;
use crate::read::SORT_BYTES;

pub struct Changes {
    table: Table,
    layout: Layout,
    partitioner: Partitioner,
    /// Each with its files.
    steps: Vec<(Step, Vec<DataFile>)>,
    /// Of the open step.
    removal: Option<Removal>,
    pending: Pending,
    pending_bytes: usize,
}

enum Pending {
    Nothing,
    Appended(Box<Output>),
    /// Appended rows, by partition.
    Partitioned(Sorter),
    Keyed(Box<Netting>),
}

impl Changes {
    pub fn new(lake: &Lake, name: &TableName) -> Result<Changes> {
        let table = lake.require(name)?;
        let layout = Layout::of(lake, &table)?;
        Ok(Changes {
            partitioner: Partitioner::new(&layout.spec, &layout.schema.primitives())?,
            table,
            layout,
            steps: Vec::new(),
            removal: None,
            pending: Pending::Nothing,
            pending_bytes: 0,
        })
    }

    /// About how much memory ending the step would free.
    pub fn held_bytes(&self) -> usize {
        self.pending_bytes.min(ROW_GROUP_BYTES)
    }

    pub fn write(&mut self, lake: &Lake, write: &Write, batch: &Batch) -> Result<()> {
        self.layout.admit(write)?;
        let batch = storable(write, batch)?;
        let rows = in_all_columns(&batch, &self.layout.places(write)?);
        let is_keyed = write.action != Action::Append;
        if !matches!(self.pending, Pending::Nothing)
            && matches!(self.pending, Pending::Keyed(_)) != is_keyed
        {
            self.end_step(lake)?;
        }
        if matches!(self.pending, Pending::Nothing) {
            self.pending = match write.action {
                Action::Append if self.partitioner.is_empty() => {
                    Pending::Appended(Box::new(Output::of_rows(&lake.files, &self.table)))
                }
                Action::Append => Pending::Partitioned(Sorter::new(&lake.spool, SORT_BYTES)),
                _ => Pending::Keyed(Box::new(Netting::new(lake, &self.layout)?)),
            };
        }
        self.pending_bytes += rows.byte_size();
        match &mut self.pending {
            Pending::Nothing => unreachable!("it has just begun"),
            Pending::Keyed(netting) => netting.push(&self.layout, write, &rows),
            Pending::Appended(output) => rows
                .rows()
                .try_for_each(|row| output.push(&Vec::new(), row)),
            Pending::Partitioned(sorter) => rows.rows().try_for_each(|row| {
                let mut partition = Vec::new();
                self.partitioner.encode(row, &mut partition);
                sorter.push(&partition, row.as_bytes())
            }),
        }
    }

    /// Removes all rows in the scope of `write`.
    pub fn clear(&mut self, lake: &Lake, write: &Write) -> Result<()> {
        self.layout.admit(write)?;
        self.end_step(lake)?;
        self.removal = Some(write.scope.clone().map_or(Removal::All, Removal::Scope));
        Ok(())
    }

    /// The table as it is now, with the files that it would have if the steps were published.
    pub fn view(&mut self, lake: &Lake) -> Result<(Table, Vec<DataFile>)> {
        self.end_step(lake)?;
        self.view_of_ended_steps(lake)
    }

    fn view_of_ended_steps(&self, lake: &Lake) -> Result<(Table, Vec<DataFile>)> {
        let table = lake.require(&self.table.name)?;
        let mut files = lake.live_files(&table)?;
        let sequences = table.metadata.last_sequence_number + 1..;
        for ((step, added), sequence) in self.steps.iter().zip(sequences) {
            if let Some(removal) = &step.removal {
                let removes = removal.test(&table.metadata)?;
                files.retain(|file| !removes(file));
            }
            let added = added.iter().cloned();
            files.extend(added.map(|file| DataFile { sequence, ..file }));
        }
        Ok((table, files))
    }

    pub fn end_step(&mut self, lake: &Lake) -> Result<()> {
        self.pending_bytes = 0;
        let [data, deletes] = match std::mem::replace(&mut self.pending, Pending::Nothing) {
            Pending::Nothing => Default::default(),
            Pending::Appended(output) => [output.finish()?, Vec::new()],
            Pending::Partitioned(sorter) => [self.write_partitions(lake, sorter)?, Vec::new()],
            Pending::Keyed(netting) => {
                let stored = self.files_for(lake, &netting)?;
                netting.finish(lake, &self.table, &stored)?
            }
        };
        let removal = self.removal.take();
        if removal.is_none() && data.is_empty() && deletes.is_empty() {
            return Ok(());
        }
        let files = data.iter().chain(&deletes).map(|new| new.file.clone());
        let step = Step {
            snapshot_id: new_snapshot_id(),
            removal,
            manifests: Vec::new(),
        };
        // From here on a rollback finds the files.
        self.steps.push((step, files.collect()));
        let (step, files) = self.steps.last_mut().expect("it was just added");
        require_in_scope(step, files, &self.table)?;
        for files in [data, deletes].iter().filter(|it| !it.is_empty()) {
            let manifest = manifest::encode(files, step.snapshot_id, &self.table.metadata)?;
            step.manifests
                .push(lake.save_manifest(&self.table, manifest)?);
        }
        Ok(())
    }

    /// The files in which the netting is to look for stored rows.
    fn files_for(&self, lake: &Lake, netting: &Netting) -> Result<Vec<DataFile>> {
        if !netting.needs_stored_rows() {
            return Ok(Vec::new());
        }
        let (table, mut files) = self.view_of_ended_steps(lake)?;
        if let Some(removal) = &self.removal {
            let removes = removal.test(&table.metadata)?;
            files.retain(|file| !removes(file));
        }
        Ok(files)
    }

    fn write_partitions(&self, lake: &Lake, sorter: Sorter) -> Result<Vec<NewFile>> {
        let mut output = Output::of_rows(&lake.files, &self.table);
        let mut sorted = sorter.finish()?;
        while let Some((_, row)) = sorted.next_entry()? {
            let row = Row::from_bytes(row);
            output.push(&self.partitioner.partition(row), row)?;
        }
        output.finish()
    }

    /// Of the steps that have ended. `None` if they change nothing.
    pub fn to_commit(&self) -> Option<TableCommit> {
        (!self.steps.is_empty()).then(|| TableCommit {
            namespace: self.table.name.schema.clone(),
            name: self.table.name.name.clone(),
            uuid: self.table.metadata.table_uuid.clone(),
            steps: self.steps.iter().map(|(step, _)| step.clone()).collect(),
        })
    }

    /// Only for a transaction that surely has not committed.
    pub fn roll_back(self, lake: &Lake) {
        for (step, files) in &self.steps {
            lake.files
                .discard(step.manifests.iter().map(|manifest| &manifest.path));
            lake.files.discard(files.iter().map(|file| &file.path));
        }
    }
}

fn require_in_scope(step: &Step, files: &[DataFile], table: &Table) -> Result<()> {
    let Some(removal) = &step.removal else {
        return Ok(());
    };
    let is_in_scope = removal.test(&table.metadata)?;
    let outside = files.iter().filter(|file| !is_in_scope(file));
    if let rows @ 1.. = outside.map(|file| file.rows).sum() {
        bail!(
            InvalidSpec,
            "{rows} rows lie outside `targetScope`, where no later run would replace them; make `where` agree with it"
        );
    }
    Ok(())
}

/// A row cannot be stored with a value that only its own database has, such as the date `infinity`.
/// So there is nothing to delete under such a key.
fn storable<'a>(write: &Write, batch: &'a Batch) -> Result<Cow<'a, Batch>> {
    let Some(place) = batch.rows().find_map(foreign_place) else {
        return Ok(Cow::Borrowed(batch));
    };
    if write.action != Action::Delete {
        let Column { name, declared, .. } = &write.columns[place];
        bail!(
            RowRejected,
            "{name}: Iceberg's {declared} has no such value"
        );
    }
    Ok(Cow::Owned(
        batch
            .rows()
            .filter(|row| foreign_place(*row).is_none())
            .collect(),
    ))
}

fn foreign_place(row: Row<'_>) -> Option<usize> {
    row.values().position(|value| match value {
        Value::Native(_) => true,
        // In UTC it is past the year 9999.
        Value::TimestampTz(..) => {
            matches!(value.canonical(), Value::TimestampTz(_, offset) if !offset.is_zero())
        }
        _ => false,
    })
}

/// With NULL for the columns that have no place.
fn in_all_columns<'a>(batch: &'a Batch, places: &[Option<usize>]) -> Cow<'a, Batch> {
    if places
        .iter()
        .zip(0..)
        .all(|(place, own)| *place == Some(own))
    {
        return Cow::Borrowed(batch);
    }
    let mut rows = Batch::with_capacity(batch.byte_size());
    for row in batch.rows() {
        let values = Vec::from_iter(row.values());
        rows.push_values(
            places
                .iter()
                .map(|it| it.map_or(Value::Null, |place| values[place])),
        );
    }
    Cow::Owned(rows)
}
