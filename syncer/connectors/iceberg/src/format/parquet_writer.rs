//! Writes one Parquet file, a row group at a time.

use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Node;
use redoflow_core::data::{Row, Value};
use redoflow_core::{Result, error};

use super::datum::to_number;
use super::manifest::Statistics;
use super::parquet_reader::{bounds_in, failure};
use super::types::{Field, Primitive};
use crate::files::NewObject;

/// Before encoding. A row group is held in memory until it is full.
pub const ROW_GROUP_BYTES: usize = 8 << 20;
/// A reader holds a page and a dictionary of each column.
const PAGE_BYTES: usize = 256 << 10;
const VALUES_PER_CALL: usize = 4096;

pub struct ParquetWriter {
    file: SerializedFileWriter<NewObject>,
    columns: Vec<Cells>,
    buffered_bytes: usize,
}

pub struct Written {
    pub rows: u64,
    pub bytes: u64,
    pub columns: Vec<Statistics>,
    pub offsets: Vec<i64>,
}

/// One column of the row group, whose values are in the vector that its type needs.
struct Cells {
    field: Field,
    /// 0 for NULL.
    levels: Vec<i16>,
    numbers: Vec<i64>,
    floats: Vec<f64>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl ParquetWriter {
    pub fn new(object: NewObject, fields: &[Field]) -> Result<ParquetWriter> {
        let nodes = fields.iter().map(|field| node(field).map(Arc::new));
        let nodes = nodes.collect::<Result<_, _>>().map_err(failure)?;
        let schema = Node::group_type_builder("table").with_fields(nodes).build();
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_data_page_size_limit(PAGE_BYTES)
            .set_dictionary_page_size_limit(PAGE_BYTES)
            .build();
        let file = SerializedFileWriter::new(
            object,
            Arc::new(schema.map_err(failure)?),
            Arc::new(properties),
        );
        Ok(ParquetWriter {
            file: file.map_err(failure)?,
            columns: fields.iter().map(Cells::new).collect(),
            buffered_bytes: 0,
        })
    }

    pub fn push(&mut self, row: Row<'_>) -> Result<()> {
        for (cells, value) in self.columns.iter_mut().zip(row.values()) {
            cells.push(value).ok_or_else(|| {
                let Field { name, ty, .. } = &cells.field;
                error!(
                    DatabaseBusy,
                    "a value does not suit {name}, which has been altered to {ty}"
                )
            })?;
        }
        self.buffered_bytes += row.as_bytes().len() + 2 * self.columns.len();
        if self.buffered_bytes >= ROW_GROUP_BYTES {
            self.end_row_group().map_err(failure)?;
        }
        Ok(())
    }

    /// Of the row groups that have ended.
    pub fn bytes_written(&self) -> u64 {
        self.file.bytes_written() as u64
    }

    /// When it returns, the file is durable.
    pub fn finish(mut self) -> Result<Written> {
        if self.buffered_bytes > 0 {
            self.end_row_group().map_err(failure)?;
        }
        let groups = self.file.flushed_row_groups().to_vec();
        let bytes = self.file.into_inner().map_err(failure)?.finish()?;
        let columns = self.columns.into_iter().enumerate();
        Ok(Written {
            rows: groups.iter().map(|group| group.num_rows() as u64).sum(),
            bytes,
            columns: columns
                .map(|(place, it)| statistics(&groups, place, it.field))
                .collect(),
            offsets: groups
                .iter()
                .map(|group| group.column(0).byte_range().0 as i64)
                .collect(),
        })
    }

    fn end_row_group(&mut self) -> Result<(), ParquetError> {
        let mut group = self.file.next_row_group()?;
        for cells in &mut self.columns {
            let mut column = group.next_column()?.expect("each field has one");
            cells.drain_into(column.untyped())?;
            column.close()?;
        }
        self.buffered_bytes = 0;
        group.close().map(drop)
    }
}

fn statistics(groups: &[RowGroupMetaData], place: usize, field: Field) -> Statistics {
    let nulls = |group: &RowGroupMetaData| {
        let known = group.column(place).statistics();
        known.and_then(|it| it.null_count_opt()).unwrap_or(0)
    };
    let with_values = groups.iter().filter(|it| nulls(it) < it.num_rows() as u64);
    let bounds = with_values.map(|group| bounds_in(group.column(place), field.ty));
    Statistics {
        nulls: groups.iter().map(nulls).sum(),
        bounds: bounds.reduce(|all, next| Some(all?.union(next?))).flatten(),
        field,
    }
}

impl Cells {
    fn new(field: &Field) -> Cells {
        Cells {
            field: field.clone(),
            levels: Vec::new(),
            numbers: Vec::new(),
            floats: Vec::new(),
            bytes: Vec::new(),
            ends: Vec::new(),
        }
    }

    #[inline]
    fn push(&mut self, value: Value<'_>) -> Option<()> {
        self.levels.push((!value.is_null()).into());
        match (value, self.field.ty) {
            (Value::Null, _) => return (!self.field.is_required).then_some(()),
            (Value::Float(number), Primitive::Float | Primitive::Double) => {
                self.floats.push(number)
            }
            (Value::Text(text), Primitive::String) => self.push_bytes(text.as_bytes()),
            (Value::Bytes(bytes), Primitive::Binary | Primitive::String) => self.push_bytes(bytes),
            (Value::Text(text), Primitive::Uuid) => {
                self.push_bytes(uuid::Uuid::try_parse(text).ok()?.as_bytes());
            }
            (
                _,
                ty @ Primitive::Decimal {
                    precision: precision @ 19..,
                    ..
                },
            ) => {
                let wide = to_number(value, ty)?.to_be_bytes();
                self.push_bytes(&wide[16 - decimal_bytes(precision)..]);
            }
            (_, ty) => self.numbers.push(to_number(value, ty)?.try_into().ok()?),
        }
        Some(())
    }

    fn push_bytes(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.ends.push(self.bytes.len());
    }

    fn drain_into(&mut self, column: &mut ColumnWriter<'_>) -> Result<(), ParquetError> {
        let levels = take(&mut self.levels);
        let numbers = take(&mut self.numbers).into_iter();
        let floats = take(&mut self.floats).into_iter();
        let bytes = Bytes::from(take(&mut self.bytes));
        let mut start = 0;
        let slice = |end| ByteArray::from(bytes.slice(std::mem::replace(&mut start, end)..end));
        let arrays = take(&mut self.ends).into_iter().map(slice);
        match column {
            ColumnWriter::BoolColumnWriter(to) => write(to, &levels, numbers.map(|it| it != 0)),
            ColumnWriter::Int32ColumnWriter(to) => write(to, &levels, numbers.map(|it| it as i32)),
            ColumnWriter::Int64ColumnWriter(to) => write(to, &levels, numbers),
            ColumnWriter::FloatColumnWriter(to) => write(to, &levels, floats.map(|it| it as f32)),
            ColumnWriter::DoubleColumnWriter(to) => write(to, &levels, floats),
            ColumnWriter::ByteArrayColumnWriter(to) => write(to, &levels, arrays),
            ColumnWriter::FixedLenByteArrayColumnWriter(to) => {
                write(to, &levels, arrays.map(Into::into))
            }
            ColumnWriter::Int96ColumnWriter(_) => unreachable!("no field has that type"),
        }
    }
}

fn write<T: DataType>(
    column: &mut ColumnWriterImpl<'_, T>,
    levels: &[i16],
    mut values: impl Iterator<Item = T::T>,
) -> Result<(), ParquetError> {
    let is_optional = column.get_descriptor().max_def_level() > 0;
    for levels in levels.chunks(VALUES_PER_CALL) {
        let present = levels.iter().filter(|level| **level > 0).count();
        let part = Vec::from_iter(values.by_ref().take(present));
        column.write_batch(&part, is_optional.then_some(levels), None)?;
    }
    Ok(())
}

/// The fewest bytes that hold so many digits and a sign.
fn decimal_bytes(precision: u8) -> usize {
    (10_u128.pow(precision.into()).ilog2() as usize + 2).div_ceil(8)
}

fn node(field: &Field) -> Result<Node, ParquetError> {
    let typed = |physical, logical| {
        Node::primitive_type_builder(&field.name, physical).with_logical_type(logical)
    };
    let builder = match field.ty {
        Primitive::Boolean => typed(Physical::BOOLEAN, None),
        Primitive::Int => typed(Physical::INT32, None),
        Primitive::Long => typed(Physical::INT64, None),
        Primitive::Float => typed(Physical::FLOAT, None),
        Primitive::Double => typed(Physical::DOUBLE, None),
        Primitive::Decimal { precision, scale } => {
            let logical = Some(LogicalType::decimal(scale.into(), precision.into()));
            let builder = match precision {
                ..=9 => typed(Physical::INT32, logical),
                10..=18 => typed(Physical::INT64, logical),
                _ => typed(Physical::FIXED_LEN_BYTE_ARRAY, logical)
                    .with_length(decimal_bytes(precision) as i32),
            };
            builder
                .with_precision(precision.into())
                .with_scale(scale.into())
        }
        Primitive::Date => typed(Physical::INT32, Some(LogicalType::Date)),
        Primitive::Time => typed(
            Physical::INT64,
            Some(LogicalType::time(false, TimeUnit::MICROS)),
        ),
        Primitive::Timestamp | Primitive::TimestampTz => {
            let is_instant = field.ty == Primitive::TimestampTz;
            typed(
                Physical::INT64,
                Some(LogicalType::timestamp(is_instant, TimeUnit::MICROS)),
            )
        }
        Primitive::String => typed(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Primitive::Uuid => {
            typed(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)).with_length(16)
        }
        Primitive::Binary => typed(Physical::BYTE_ARRAY, None),
    };
    let repetition = match field.is_required {
        true => Repetition::REQUIRED,
        false => Repetition::OPTIONAL,
    };
    builder
        .with_repetition(repetition)
        .with_id(Some(field.id))
        .build()
}
