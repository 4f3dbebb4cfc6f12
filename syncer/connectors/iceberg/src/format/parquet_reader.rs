//! Reads some columns of a Parquet file, whoever wrote it, a few pages at a time.

use std::io::{self, Read};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use parquet::basic::{LogicalType, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use redoflow_core::data::{Batch, Value};
use redoflow_core::{Error, Result, bail, error};

use super::datum::{self, Bounds, Datum};
use super::manifest::DataFile;
use super::types::{Field, Primitive};
use crate::files::Files;

/// How much of a column is fetched at once.
const WINDOW_BYTES: u64 = 256 << 10;
const ROWS_PER_BATCH: usize = 1024;

pub struct ParquetReader {
    /// Of the file's end, which for a small file is all of it.
    tail: Window,
    metadata: ParquetMetaData,
}

impl ParquetReader {
    pub fn open(files: &Files, file: &DataFile) -> Result<ParquetReader> {
        let tail = Window {
            files: files.clone(),
            path: file.path.as_str().into(),
            end: file.bytes,
            held: Arc::default(),
        };
        tail.bytes_from(file.bytes.saturating_sub(WINDOW_BYTES), 1)?;
        let metadata = ParquetMetaDataReader::new()
            .parse_and_finish(&tail)
            .map_err(failure)?;
        let columns = metadata
            .file_metadata()
            .schema_descr()
            .root_schema()
            .get_fields();
        if !columns
            .iter()
            .any(|column| column.get_basic_info().has_id())
        {
            bail!(
                Unsupported,
                "its columns have no field ids; rewrite the table's files"
            );
        }
        Ok(ParquetReader { tail, metadata })
    }

    pub fn row_groups(&self) -> usize {
        self.metadata.num_row_groups()
    }

    pub fn bounds(&self, group: usize, field: &Field) -> Option<Bounds> {
        bounds_in(self.chunk(group, field)?, field.ty)
    }

    /// Gives batches of `fields`, each with the place of its first row in the file. A field that
    /// the file lacks is NULL.
    pub fn read(
        &self,
        group: usize,
        fields: &[Field],
        mut take: impl FnMut(u64, &Batch) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let groups = self.metadata.row_groups();
        let first: i64 = groups[..group].iter().map(|it| it.num_rows()).sum();
        let rows = groups[group].num_rows() as usize;
        let mut columns = Vec::new();
        for field in fields {
            let chunk = self.chunk(group, field);
            columns.push(chunk.map(|it| self.cursor(it, field, rows)).transpose()?);
        }
        let mut batch = Batch::new();
        for start in (0..rows).step_by(ROWS_PER_BATCH) {
            let count = ROWS_PER_BATCH.min(rows - start);
            for cursor in columns.iter_mut().flatten() {
                cursor.fill(count).map_err(failure)?;
            }
            batch.clear();
            for row in 0..count {
                for column in &mut columns {
                    match column {
                        Some(cursor) => cursor.push(row, &mut batch)?,
                        None => batch.push(Value::Null),
                    }
                }
                batch.end_row();
            }
            if take(first as u64 + start as u64, &batch)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn chunk(&self, group: usize, field: &Field) -> Option<&ColumnChunkMetaData> {
        self.metadata
            .row_group(group)
            .columns()
            .iter()
            .find(|chunk| {
                let info = chunk.column_descr().self_type().get_basic_info();
                info.has_id() && info.id() == field.id
            })
    }

    fn cursor(&self, chunk: &ColumnChunkMetaData, field: &Field, rows: usize) -> Result<Cursor> {
        let unit = match chunk.column_descr().logical_type_ref() {
            Some(LogicalType::Timestamp(it)) => &it.unit,
            Some(LogicalType::Time(it)) => &it.unit,
            _ => &TimeUnit::MICROS,
        };
        if *unit != TimeUnit::MICROS {
            return Err(datum::unreadable(field.ty));
        }
        let (start, length) = chunk.byte_range();
        let window = Window {
            end: start + length,
            held: Arc::new(Mutex::new(self.tail.held())),
            ..self.tail.clone()
        };
        let pages = SerializedPageReader::new(Arc::new(window), chunk, rows, None);
        Ok(Cursor {
            reader: get_column_reader(chunk.column_descr_ptr(), Box::new(pages.map_err(failure)?)),
            ty: field.ty,
            levels: Vec::new(),
            cells: Vec::new().into_iter(),
        })
    }
}

pub fn bounds_in(chunk: &ColumnChunkMetaData, ty: Primitive) -> Option<Bounds> {
    let is_number = matches!(chunk.column_type(), Physical::INT32 | Physical::INT64);
    let known = chunk
        .statistics()
        .filter(|it| is_number || !it.is_min_max_deprecated())?;
    let datum = |bytes: &[u8]| match is_number {
        true => datum::from_little_endian(bytes).map(Datum::Number),
        false => Datum::from_bound(bytes, ty),
    };
    Some(Bounds {
        lower: datum(known.min_bytes_opt()?)?,
        upper: datum(known.max_bytes_opt()?)?,
    })
}

enum Cell {
    Number(i64),
    Float(f64),
    Bytes(ByteArray),
}

struct Cursor {
    reader: ColumnReader,
    ty: Primitive,
    /// 0 for NULL. Empty for a required column.
    levels: Vec<i16>,
    cells: std::vec::IntoIter<Cell>,
}

impl Cursor {
    fn fill(&mut self, rows: usize) -> Result<(), ParquetError> {
        let levels = &mut self.levels;
        levels.clear();
        let cells = match &mut self.reader {
            ColumnReader::BoolColumnReader(from) => {
                read(from, rows, levels, |it| Cell::Number(it.into()))
            }
            ColumnReader::Int32ColumnReader(from) => {
                read(from, rows, levels, |it| Cell::Number(it.into()))
            }
            ColumnReader::Int64ColumnReader(from) => read(from, rows, levels, Cell::Number),
            ColumnReader::FloatColumnReader(from) => {
                read(from, rows, levels, |it| Cell::Float(it.into()))
            }
            ColumnReader::DoubleColumnReader(from) => read(from, rows, levels, Cell::Float),
            ColumnReader::ByteArrayColumnReader(from) => read(from, rows, levels, Cell::Bytes),
            ColumnReader::FixedLenByteArrayColumnReader(from) => {
                read(from, rows, levels, |it| Cell::Bytes(it.into()))
            }
            ColumnReader::Int96ColumnReader(from) => {
                read(from, rows, levels, |it| Cell::Number(it.to_micros()))
            }
        };
        self.cells = cells?.into_iter();
        Ok(())
    }

    fn push(&mut self, row: usize, out: &mut Batch) -> Result<()> {
        if self.levels.get(row) == Some(&0) {
            out.push(Value::Null);
            return Ok(());
        }
        match self.cells.next() {
            Some(Cell::Number(number)) => datum::push_number(number.into(), self.ty, out)?,
            Some(Cell::Float(number)) => out.push(Value::Float(number)),
            Some(Cell::Bytes(bytes)) => datum::push_bytes(bytes.data(), self.ty, out)?,
            None => return Err(datum::unreadable(self.ty)),
        }
        Ok(())
    }
}

fn read<T: DataType>(
    column: &mut ColumnReaderImpl<T>,
    rows: usize,
    levels: &mut Vec<i16>,
    cell: impl Fn(T::T) -> Cell,
) -> Result<Vec<Cell>, ParquetError> {
    let mut values = Vec::new();
    column.read_records(rows, Some(levels), None, &mut values)?;
    Ok(values.into_iter().map(cell).collect())
}

/// A file up to `end`, of which the piece that was last fetched is held.
#[derive(Clone)]
struct Window {
    files: Files,
    path: Arc<str>,
    end: u64,
    /// With its start.
    held: Arc<Mutex<(u64, Bytes)>>,
}

impl Window {
    fn held(&self) -> (u64, Bytes) {
        self.held
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// At least `length` bytes, unless the end comes first.
    fn bytes_from(&self, start: u64, length: usize) -> Result<Bytes> {
        let (held_start, held) = self.held();
        if start >= held_start && start + length as u64 <= held_start + held.len() as u64 {
            return Ok(held.slice((start - held_start) as usize..));
        }
        let end = self.end.min(start + WINDOW_BYTES.max(length as u64));
        if start >= end {
            return Ok(Bytes::new());
        }
        let fetched = self.files.read_range(&self.path, start..end)?;
        *self.held.lock().unwrap_or_else(PoisonError::into_inner) = (start, fetched.clone());
        Ok(fetched)
    }
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.end
    }
}

impl ChunkReader for Window {
    type T = Stream;

    fn get_read(&self, start: u64) -> Result<Stream, ParquetError> {
        // A failure here keeps its reason, which one in the midst of a page's header would lose.
        self.bytes_from(start, 1).map_err(io::Error::other)?;
        Ok(Stream {
            window: self.clone(),
            position: start,
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = self.bytes_from(start, length).map_err(io::Error::other)?;
        match bytes.len() >= length {
            true => Ok(bytes.slice(..length)),
            false => Err(ParquetError::EOF("the file is cut short".into())),
        }
    }
}

struct Stream {
    window: Window,
    position: u64,
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let bytes = self
            .window
            .bytes_from(self.position, 1)
            .map_err(io::Error::other)?;
        let count = bytes.as_ref().read(out)?;
        self.position += count as u64;
        Ok(count)
    }
}

/// A failure of the storage has passed through the library, and is given back as it was.
pub fn failure(cause: ParquetError) -> Error {
    if let ParquetError::External(inner) = &cause
        && let Some(inner) = inner
            .downcast_ref::<io::Error>()
            .and_then(io::Error::get_ref)
        && let Some(own) = inner.downcast_ref::<Error>()
    {
        return own.clone();
    }
    error!(Unsupported, "{cause}")
}
