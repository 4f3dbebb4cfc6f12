//! New files of one kind, of which one is open at a time.

use redoflow_core::Result;
use redoflow_core::data::Row;

use crate::catalog::{Table, new_uuid};
use crate::files::Files;
use crate::format::manifest::{Content, DataFile, NewFile, OWN_PREFIX};
use crate::format::parquet_writer::ParquetWriter;
use crate::format::partition::Partition;
use crate::format::types::Field;

/// A file ends with the row group that takes it past this.
const FILE_BYTES: u64 = 128 << 20;

/// Dropping it removes its files.
pub struct Output {
    files: Files,
    /// Of each file's location.
    prefix: String,
    spec_id: i32,
    key_id: Option<i32>,
    content: Content,
    fields: Vec<Field>,
    open: Option<(Partition, ParquetWriter)>,
    locations: Vec<String>,
    finished: Vec<NewFile>,
}

impl Output {
    /// For rows of all the columns that redoflow can write.
    pub fn of_rows(files: &Files, table: &Table) -> Output {
        Output::new(
            files,
            table,
            Content::Rows,
            table.metadata.schema().primitives(),
        )
    }

    /// For the keys of rows to delete.
    pub fn of_deletes(files: &Files, table: &Table) -> Output {
        let key = table.metadata.schema().key();
        let mut ids = Vec::from_iter(key.iter().map(|field| field.id));
        ids.sort_unstable();
        Output::new(files, table, Content::Equalities(ids), key)
    }

    fn new(files: &Files, table: &Table, content: Content, fields: Vec<Field>) -> Output {
        Output {
            files: files.clone(),
            prefix: table.place("data", &format!("{OWN_PREFIX}{}", new_uuid())),
            spec_id: table.metadata.default_spec_id,
            key_id: table.metadata.schema().key().first().map(|field| field.id),
            content,
            fields,
            open: None,
            locations: Vec::new(),
            finished: Vec::new(),
        }
    }

    pub fn content(&self) -> &Content {
        &self.content
    }

    /// The rows of a partition should come together.
    pub fn push(&mut self, partition: &Partition, row: Row<'_>) -> Result<()> {
        let is_done = |(open, writer): &(Partition, ParquetWriter)| {
            open != partition || writer.bytes_written() >= FILE_BYTES
        };
        if self.open.as_ref().is_some_and(is_done) {
            self.close()?;
        }
        if self.open.is_none() {
            let location = format!("{}-{}.parquet", self.prefix, self.locations.len());
            let writer = ParquetWriter::new(self.files.create(&location)?, &self.fields)?;
            self.locations.push(location);
            self.open = Some((partition.clone(), writer));
        }
        self.open.as_mut().expect("it was just opened").1.push(row)
    }

    pub fn finish(mut self) -> Result<Vec<NewFile>> {
        self.close()?;
        self.locations.clear();
        Ok(std::mem::take(&mut self.finished))
    }

    fn close(&mut self) -> Result<()> {
        let Some((partition, writer)) = self.open.take() else {
            return Ok(());
        };
        let written = writer.finish()?;
        let key = written
            .columns
            .iter()
            .find(|it| Some(it.field.id) == self.key_id);
        let file = DataFile {
            path: self
                .locations
                .last()
                .expect("the open file has one")
                .clone(),
            content: self.content.clone(),
            spec_id: self.spec_id,
            partition,
            sequence: 0,
            rows: written.rows,
            bytes: written.bytes,
            key_bounds: key.and_then(|key| Some((key.field.id, key.bounds.clone()?))),
        };
        self.finished.push(NewFile {
            file,
            columns: written.columns,
            offsets: written.offsets,
        });
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.files.discard(&self.locations);
    }
}
