//! One connection's work, on its own thread.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::ControlFlow;

use redoflow_core::data::{Batch, Column, Row, Type, Value};
use redoflow_core::db::{
    Condition, Index, Outlet, Scan, Table as Description, TableName, Write, Writer,
};
use redoflow_core::{Result, error};

use crate::catalog::Table;
use crate::commit::{self, Removal};
use crate::format::manifest::DataFile;
use crate::format::metadata::SchemaField;
use crate::format::types::Field;
use crate::lake::Lake;
use crate::lock;
use crate::read::{Flow, GO_ON, Reading, Wanted};
use crate::write::{Changes, Layout};

/// What the tables other than the one being written may hold in memory.
const HELD_BYTES: usize = 10 << 20;

pub struct Session {
    pub lake: Lake,
    /// Of the open transaction.
    writer: Option<Writer>,
    changes: BTreeMap<TableName, Changes>,
    pub markers: Vec<(String, String)>,
}

impl Session {
    pub fn new(lake: Lake) -> Session {
        Session {
            lake,
            writer: None,
            changes: BTreeMap::new(),
            markers: Vec::new(),
        }
    }

    pub fn describe(&self, name: &TableName) -> Result<Option<Description>> {
        let table = self.lake.catalog.load(name)?;
        let layout = table.as_ref().map(|table| Layout::of(&self.lake, table));
        self.lake.shared.dialect.remember(name, layout.transpose()?);
        Ok(table.as_ref().map(description))
    }

    pub fn begin(&mut self, writer: Writer) {
        self.roll_back();
        self.writer = Some(writer);
    }

    pub fn write(&mut self, write: &Write, batch: &Batch) -> Result<()> {
        let others = self
            .changes
            .iter_mut()
            .filter(|(name, _)| **name != write.table);
        let others = Vec::from_iter(others.map(|(_, changes)| changes));
        if others
            .iter()
            .map(|changes| changes.held_bytes())
            .sum::<usize>()
            > HELD_BYTES
        {
            others
                .into_iter()
                .try_for_each(|changes| changes.end_step(&self.lake))?;
        }
        changes_of(&mut self.changes, &self.lake, &write.table)?.write(&self.lake, write, batch)
    }

    pub fn clear(&mut self, write: &Write) -> Result<u64> {
        let (table, files) = self.view(&write.table, write.scope.as_ref())?;
        let rows = self.count_in(&table, &files, &[], u64::MAX)?;
        changes_of(&mut self.changes, &self.lake, &write.table)?.clear(&self.lake, write)?;
        Ok(rows)
    }

    pub fn commit(&mut self) -> Result<()> {
        let Some(writer) = self.writer.take() else {
            return Ok(());
        };
        for (name, changes) in &mut self.changes {
            changes
                .end_step(&self.lake)
                .map_err(|error| error.at(name))?;
        }
        // From here on its outcome may be unknown, so its files must stay.
        let changes = std::mem::take(&mut self.changes);
        let commits = Vec::from_iter(changes.values().filter_map(Changes::to_commit));
        let markers = std::mem::take(&mut self.markers);
        if commits.is_empty() && markers.is_empty() {
            return Ok(());
        }
        let lake = &self.lake;
        let mut tenure = lock(&lake.shared.tenure);
        let tables = match &mut *tenure {
            Some(tenure) => tenure.commit(lake, writer.epoch, commits, &markers)?,
            // A person's command, such as `disown`, fences nobody and has no position.
            None => {
                let published = commits
                    .iter()
                    .map(|it| commit::publish(lake, it, &writer.name, None));
                published
                    .filter_map(Result::transpose)
                    .collect::<Result<_>>()?
            }
        };
        for table in tables {
            commit::maintain(lake, table, &writer.name);
        }
        Ok(())
    }

    fn roll_back(&mut self) {
        self.markers.clear();
        for changes in std::mem::take(&mut self.changes).into_values() {
            changes.roll_back(&self.lake);
        }
    }

    pub fn read(&mut self, scan: &Scan, outlet: &Outlet) -> Result<()> {
        let (table, files) = self.view_for(scan)?;
        let mut batch = outlet.batch();
        let mut send = |row: Row<'_>| {
            batch.push_row(row);
            if outlet.is_full(&batch) {
                outlet.blocking_send(std::mem::replace(&mut batch, outlet.batch()))?;
            }
            GO_ON
        };
        let columns = Vec::from_iter(scan.columns());
        self.visit(&table, &files, &columns, &scan.conditions, &mut send)?;
        match batch.is_empty() {
            true => Ok(()),
            false => outlet.blocking_send(batch),
        }
    }

    pub fn count(&mut self, scan: &Scan, enough: u64) -> Result<u64> {
        let (table, files) = self.view_for(scan)?;
        self.count_in(&table, &files, &scan.conditions, enough)
    }

    fn count_in(
        &self,
        table: &Table,
        files: &[DataFile],
        conditions: &[Condition],
        enough: u64,
    ) -> Result<u64> {
        if conditions.is_empty() && files.iter().all(DataFile::has_rows) {
            return Ok(files.iter().map(|file| file.rows).sum());
        }
        let mut rows = 0;
        let mut count = |_: Row<'_>| {
            rows += 1;
            if rows < enough {
                GO_ON
            } else {
                Ok(ControlFlow::Break(()))
            }
        };
        self.visit(table, files, &[], conditions, &mut count)?;
        Ok(rows)
    }

    fn view_for(&mut self, scan: &Scan) -> Result<(Table, Vec<DataFile>)> {
        match (scan.from.table(), &scan.predicates[..]) {
            (Some(name), [] | [_]) => self.view(name, scan.predicates.first()),
            _ => Err(error!(Unsupported, "Iceberg runs no SQL")),
        }
    }

    /// With all of its deletes, and the files of rows that are in `scope`.
    fn view(&mut self, name: &TableName, scope: Option<&String>) -> Result<(Table, Vec<DataFile>)> {
        let (table, mut files) = match self.changes.get_mut(name) {
            Some(changes) => changes.view(&self.lake)?,
            None => {
                let table = self.lake.require(name)?;
                let files = self.lake.live_files(&table)?;
                (table, files)
            }
        };
        if let Some(scope) = scope {
            let is_in_scope = Removal::Scope(scope.clone()).test(&table.metadata)?;
            files.retain(|file| !file.has_rows() || is_in_scope(file));
        }
        Ok((table, files))
    }

    fn visit(
        &self,
        table: &Table,
        files: &[DataFile],
        columns: &[&Column],
        conditions: &[Condition],
        visit: &mut dyn FnMut(Row<'_>) -> Flow,
    ) -> Result<()> {
        let tests = Vec::from_iter(conditions.iter().map(Test::of));
        let tested = tests.iter().flat_map(|test| test.columns);
        let fields = fields_of(table, columns.iter().copied().chain(tested))?;
        let wanted = tests
            .iter()
            .find(|test| test.is_met_by_values)
            .map(|test| test.wanted(table));
        let wanted = wanted.transpose()?;
        let reading = Reading {
            lake: &self.lake,
            metadata: &table.metadata,
            wanted: wanted.as_ref(),
        };
        let mut own = Vec::new();
        let mut filter = |row: Row<'_>| {
            if tests.is_empty() {
                return visit(row);
            }
            let mut values = row.values();
            own.clear();
            values
                .by_ref()
                .take(columns.len())
                .for_each(|value| value.encode(&mut own));
            match tests.iter().all(|test| test.holds(&mut values)) {
                true => visit(Row::from_bytes(&own)),
                false => GO_ON,
            }
        };
        reading.rows(&Vec::from_iter(files), &fields, &mut filter)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.roll_back();
    }
}

/// A [`Condition`]: whether some columns have one of some values.
struct Test<'a> {
    columns: &'a [Column],
    values: std::collections::HashSet<Vec<u8>>,
    /// Otherwise it is met by all others.
    is_met_by_values: bool,
}

impl<'a> Test<'a> {
    fn of(condition: &'a Condition) -> Test<'a> {
        let all = |batch: &Batch| batch.rows().map(|row| canonical(row.values())).collect();
        let (columns, values) = match condition {
            Condition::Among(columns, keys) => (&columns[..], all(keys)),
            Condition::IsNot(column, value) => (std::slice::from_ref(column), all(value)),
            Condition::HasValue(column) => (
                std::slice::from_ref(column),
                [canonical([Value::Null])].into(),
            ),
        };
        Test {
            columns,
            values,
            is_met_by_values: matches!(condition, Condition::Among(..)),
        }
    }

    /// Takes the values of its columns.
    fn holds<'v>(&self, values: impl Iterator<Item = Value<'v>>) -> bool {
        self.values
            .contains(&canonical(values.take(self.columns.len())))
            == self.is_met_by_values
    }

    fn wanted(&self, table: &Table) -> Result<Wanted> {
        let mut wanted = Wanted::new(fields_of(table, self.columns.iter())?);
        self.values.iter().for_each(|key| wanted.add(key));
        Ok(wanted)
    }
}

fn canonical<'v>(values: impl IntoIterator<Item = Value<'v>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    values
        .into_iter()
        .for_each(|value| value.canonical().encode(&mut bytes));
    bytes
}

fn fields_of<'a>(table: &Table, columns: impl Iterator<Item = &'a Column>) -> Result<Vec<Field>> {
    let fields = table.metadata.schema().primitives();
    let find = |column: &Column| {
        let found = fields
            .iter()
            .find(|field| field.name == column.name)
            .cloned();
        found.ok_or_else(|| {
            error!(
                ColumnNotFound,
                "{} has no column {}", table.name, column.name
            )
        })
    };
    columns.map(find).collect()
}

fn changes_of<'a>(
    all: &'a mut BTreeMap<TableName, Changes>,
    lake: &Lake,
    table: &TableName,
) -> Result<&'a mut Changes> {
    Ok(match all.entry(table.clone()) {
        Entry::Occupied(found) => found.into_mut(),
        Entry::Vacant(place) => place.insert(Changes::new(lake, table)?),
    })
}

fn description(table: &Table) -> Description {
    let metadata = &table.metadata;
    let schema = metadata.schema();
    let column = |field: &SchemaField| match field.primitive() {
        Some(field) => field.column(),
        None => Column {
            declared: field
                .ty
                .as_str()
                .or(field.ty["type"].as_str())
                .unwrap_or_default()
                .into(),
            nullable: !field.required,
            ..Column::new(&field.name, Type::Unsupported)
        },
    };
    let key = Vec::from_iter(schema.key().into_iter().map(|field| field.name));
    let has_key = !key.is_empty() && key.len() == schema.identifier_field_ids.len();
    let rows = metadata
        .current_snapshot()
        .and_then(|it| it.summary.get("total-records"));
    Description {
        name: table.name.clone(),
        id: metadata.table_uuid.clone(),
        columns: schema.fields.iter().map(column).collect(),
        indexes: Vec::from_iter(has_key.then(|| Index::primary(key))),
        estimated_rows: rows.and_then(|rows| rows.parse().ok()),
        ..Description::default()
    }
}
