//! Manifests, which list a table's files.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};

use apache_avro::types::Value as Avro;
use redoflow_core::Result;
use serde_json::{Value as Json, json};

use super::avro::{self, Container, field, maybe, optional, record, required};
use super::datum::{Bounds, Datum};
use super::manifest_list::{DATA, DELETES, Manifest, Summary};
use super::metadata::Metadata;
use super::partition::{Partition, PartitionField, Partitioner};
use super::types::{Field, Primitive};

/// The statuses of an entry.
const EXISTING: usize = 0;
const ADDED: usize = 1;
const DELETED: usize = 2;

/// Begins the name of each Parquet file that redoflow writes.
pub const OWN_PREFIX: &str = "redoflow-";

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Rows,
    /// The places of deleted rows in files.
    Positions,
    /// It deletes the older rows that have one of its values in these fields.
    Equalities(Vec<i32>),
}

/// What is kept in memory of an entry.
#[derive(Clone, Debug)]
pub struct DataFile {
    pub path: String,
    pub content: Content,
    pub spec_id: i32,
    pub partition: Partition,
    pub sequence: i64,
    pub rows: u64,
    pub bytes: u64,
    /// Of the key's first field, with its id.
    pub key_bounds: Option<(i32, Bounds)>,
}

/// A file that no manifest lists yet.
pub struct NewFile {
    pub file: DataFile,
    pub columns: Vec<Statistics>,
    /// Where its row groups begin.
    pub offsets: Vec<i64>,
}

pub struct Statistics {
    pub field: Field,
    pub nulls: u64,
    pub bounds: Option<Bounds>,
}

impl DataFile {
    pub fn has_rows(&self) -> bool {
        self.content == Content::Rows
    }

    pub fn is_own(&self) -> bool {
        let name = self.path.rsplit('/').next();
        name.is_some_and(|name| name.starts_with(OWN_PREFIX))
    }

    pub fn bounds_of(&self, field_id: i32) -> Option<&Bounds> {
        let (id, bounds) = self.key_bounds.as_ref()?;
        (*id == field_id).then_some(bounds)
    }

    /// Whether this file may delete rows of `data`.
    pub fn reaches(&self, data: &DataFile, metadata: &Metadata) -> bool {
        let Content::Equalities(ids) = &self.content else {
            let is_later = self.content == Content::Positions && self.sequence >= data.sequence;
            return is_later && self.shares_partition(data);
        };
        self.deletes_keys_of(data, metadata)
            && ids
                .iter()
                .all(|id| match (self.bounds_of(*id), data.bounds_of(*id)) {
                    (Some(deleted), Some(stored)) => deleted.meets(stored),
                    _ => true,
                })
    }

    /// For equality deletes: whether a key that both files have is deleted from `data`.
    pub fn deletes_keys_of(&self, data: &DataFile, metadata: &Metadata) -> bool {
        let is_global = || {
            metadata
                .spec(self.spec_id)
                .is_some_and(|it| it.is_unpartitioned())
        };
        self.sequence > data.sequence && (self.shares_partition(data) || is_global())
    }

    fn shares_partition(&self, other: &DataFile) -> bool {
        self.spec_id == other.spec_id && self.partition == other.partition
    }
}

/// The files that the manifest adds or keeps.
pub fn decode(file: &[u8], manifest: &Manifest, metadata: &Metadata) -> Result<Vec<DataFile>> {
    let key = metadata.schema().key();
    let mut files = Vec::new();
    for entry in avro::records(file)? {
        let entry = entry?;
        if status(&entry)? != DELETED {
            files.push(decode_entry(&entry, manifest, key.first())?);
        }
    }
    Ok(files)
}

fn status(entry: &Avro) -> Result<usize> {
    Ok(avro::require_number(entry, "status")? as usize)
}

fn decode_entry(entry: &Avro, manifest: &Manifest, key: Option<&Field>) -> Result<DataFile> {
    let file = field(entry, "data_file");
    let content = match avro::number(field(file, "content")) {
        Some(1) => Content::Positions,
        Some(2) => {
            let ids = avro::items(field(file, "equality_ids")).iter();
            let mut ids = Vec::from_iter(ids.filter_map(avro::number).map(|id| id as i32));
            ids.sort_unstable();
            Content::Equalities(ids)
        }
        _ => Content::Rows,
    };
    let bound = |name, key: &Field| {
        let mut bounds = avro::items(field(file, name)).iter();
        let pair = bounds.find(|pair| avro::number(field(pair, "key")) == Some(key.id.into()))?;
        Datum::from_bound(avro::bytes(field(pair, "value"))?, key.ty)
    };
    let key_bounds = key.and_then(|key| {
        let (lower, upper) = bound("lower_bounds", key).zip(bound("upper_bounds", key))?;
        Some((key.id, Bounds { lower, upper }))
    });
    let partition = avro::fields(field(file, "partition")).iter();
    Ok(DataFile {
        path: avro::require_text(file, "file_path")?,
        content,
        spec_id: manifest.spec_id,
        partition: partition.map(|(_, value)| decode_datum(value)).collect(),
        sequence: avro::number(field(entry, "sequence_number")).unwrap_or(manifest.sequence),
        rows: avro::require_number(file, "record_count")? as u64,
        bytes: avro::require_number(file, "file_size_in_bytes")? as u64,
        key_bounds,
    })
}

/// A value of a type that redoflow never partitions by is only compared with others.
fn decode_datum(value: &Avro) -> Option<Datum> {
    match avro::unwrapped(value) {
        Avro::Null => None,
        value => Some(match (avro::number(value), avro::bytes(value)) {
            (Some(number), _) => Datum::Number(number.into()),
            (_, Some(bytes)) => Datum::Bytes(bytes.into()),
            _ => Datum::Bytes(format!("{value:?}").into()),
        }),
    }
}

/// A manifest that has no path yet, and its bytes.
pub struct Unsaved(pub Manifest, pub Vec<u8>);

/// Lists files of the default spec that all have rows, or all delete some. They take their
/// sequence number from the snapshot, so that it can be committed on top of any other.
pub fn encode(files: &[NewFile], snapshot_id: i64, metadata: &Metadata) -> Result<Unsaved> {
    let spec = metadata.default_spec();
    let partitioner = Partitioner::new(spec, &metadata.schema().primitives())?;
    let partition = Vec::from_iter(spec.fields.iter().zip(partitioner.types()));
    let (content, label) = match files[0].file.has_rows() {
        true => (DATA, "data"),
        false => (DELETES, "deletes"),
    };
    let header = [
        ("schema", json!(metadata.schema()).to_string()),
        ("schema-id", metadata.current_schema_id.to_string()),
        ("partition-spec", json!(spec.fields).to_string()),
        ("partition-spec-id", spec.spec_id.to_string()),
        ("format-version", "2".into()),
        ("content", label.into()),
    ];
    let mut container = Container::new(&schema(&partition), &header)?;
    for new in files {
        container.push(&record([
            ("status", Avro::Int(ADDED as i32)),
            ("snapshot_id", maybe(Some(snapshot_id.into()))),
            ("sequence_number", maybe(None)),
            ("file_sequence_number", maybe(None)),
            ("data_file", encode_file(new, &partition)),
        ]))?;
    }
    let summary = |(place, ty): (usize, Primitive)| {
        let values = || files.iter().map(|new| new.file.partition[place].as_ref());
        Summary {
            has_null: values().any(|value| value.is_none()),
            has_nan: Some(false),
            lower: values().flatten().min().map(|value| value.to_bound(ty)),
            upper: values().flatten().max().map(|value| value.to_bound(ty)),
        }
    };
    let manifest = Manifest {
        spec_id: spec.spec_id,
        content,
        snapshot_id,
        files: [0, files.len() as i64, 0],
        rows: [0, files.iter().map(|new| new.file.rows as i64).sum(), 0],
        partitions: partitioner.types().enumerate().map(summary).collect(),
        ..Manifest::default()
    };
    Ok(Unsaved(manifest, container.finish()?))
}

fn encode_file(new: &NewFile, partition: &[(&PartitionField, Primitive)]) -> Avro {
    let file = &new.file;
    let value = |((field, ty), datum): (&(&PartitionField, Primitive), &Option<Datum>)| {
        let value = datum.as_ref().map(|datum| match (datum, ty) {
            (Datum::Bytes(text), _) => Avro::String(String::from_utf8_lossy(text).into()),
            (Datum::Number(number), Primitive::Int) => Avro::Int(*number as i32),
            (Datum::Number(number), Primitive::Date) => Avro::Date(*number as i32),
            (Datum::Number(number), Primitive::Long) => Avro::Long(*number as i64),
            (Datum::Number(number), _) => Avro::TimestampMicros(*number as i64),
        });
        (avro_name(field), maybe(value))
    };
    let by_column = |value_of: &dyn Fn(&Statistics) -> Option<Avro>| {
        let pair = |it: &Statistics| {
            Some(record([
                ("key", it.field.id.into()),
                ("value", value_of(it)?),
            ]))
        };
        maybe(Some(Avro::Array(
            new.columns.iter().filter_map(pair).collect(),
        )))
    };
    let bound =
        |datum: &Datum, column: &Statistics| Some(Avro::Bytes(datum.to_bound(column.field.ty)));
    let (content, equality_ids) = match &file.content {
        Content::Rows => (0, None),
        Content::Positions => (1, None),
        Content::Equalities(ids) => (
            2,
            Some(Avro::Array(ids.iter().copied().map(Avro::Int).collect())),
        ),
    };
    let offsets = Avro::Array(new.offsets.iter().copied().map(Avro::Long).collect());
    record([
        ("content", Avro::Int(content)),
        ("file_path", file.path.as_str().into()),
        ("file_format", "PARQUET".into()),
        (
            "partition",
            Avro::Record(partition.iter().zip(&file.partition).map(value).collect()),
        ),
        ("record_count", Avro::Long(file.rows as i64)),
        ("file_size_in_bytes", Avro::Long(file.bytes as i64)),
        (
            "value_counts",
            by_column(&|_| Some(Avro::Long(file.rows as i64))),
        ),
        (
            "null_value_counts",
            by_column(&|it| Some(Avro::Long(it.nulls as i64))),
        ),
        (
            "lower_bounds",
            by_column(&|it| bound(&it.bounds.as_ref()?.lower, it)),
        ),
        (
            "upper_bounds",
            by_column(&|it| bound(&it.bounds.as_ref()?.upper, it)),
        ),
        ("split_offsets", maybe(Some(offsets))),
        ("equality_ids", maybe(equality_ids)),
    ])
}

/// Avro allows few characters in a name. Readers go by the id.
fn avro_name(field: &PartitionField) -> String {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let name = &field.name;
    match name.chars().all(is_allowed) && name.starts_with(|it: char| !it.is_ascii_digit()) {
        true => name.clone(),
        false => format!("_{}", field.field_id),
    }
}

fn schema(partition: &[(&PartitionField, Primitive)]) -> Json {
    let partition_field = |(field, ty): &(&PartitionField, Primitive)| {
        let ty = match ty {
            Primitive::Date => json!({"type": "int", "logicalType": "date"}),
            Primitive::Timestamp | Primitive::TimestampTz => json!({
                "type": "long",
                "logicalType": "timestamp-micros",
                "adjust-to-utc": *ty == Primitive::TimestampTz,
            }),
            plain => plain.to_string().into(),
        };
        optional(&avro_name(field), field.field_id, ty)
    };
    let partition = Vec::from_iter(partition.iter().map(partition_field));
    let by_column = |key_id: i32, ty: &str| {
        json!({"type": "array", "logicalType": "map", "items": {
            "type": "record",
            "name": format!("k{key_id}_v{}", key_id + 1),
            "fields": [required("key", key_id, "int".into()), required("value", key_id + 1, ty.into())],
        }})
    };
    let list = |id: i32, ty: &str| json!({"type": "array", "items": ty, "element-id": id});
    let file = json!({"type": "record", "name": "r2", "fields": [
        required("content", 134, "int".into()),
        required("file_path", 100, "string".into()),
        required("file_format", 101, "string".into()),
        required("partition", 102, json!({"type": "record", "name": "r102", "fields": partition})),
        required("record_count", 103, "long".into()),
        required("file_size_in_bytes", 104, "long".into()),
        optional("value_counts", 109, by_column(119, "long")),
        optional("null_value_counts", 110, by_column(121, "long")),
        optional("lower_bounds", 125, by_column(126, "bytes")),
        optional("upper_bounds", 128, by_column(129, "bytes")),
        optional("split_offsets", 132, list(133, "long")),
        optional("equality_ids", 135, list(136, "int")),
    ]});
    json!({"type": "record", "name": "manifest_entry", "fields": [
        required("status", 0, "int".into()),
        optional("snapshot_id", 1, "long".into()),
        optional("sequence_number", 3, "long".into()),
        optional("file_sequence_number", 4, "long".into()),
        required("data_file", 2, file),
    ]})
}

/// Merges manifests for a new snapshot, and marks the entries of the files that it removes. An
/// entry keeps all that its writer said, so only manifests with the same schema are merged.
pub struct Rewrite<'a> {
    snapshot_id: i64,
    sequence: i64,
    removed: &'a HashSet<&'a str>,
    merged: BTreeMap<(i32, i32, String), (Manifest, Container)>,
}

impl<'a> Rewrite<'a> {
    pub fn new(snapshot_id: i64, sequence: i64, removed: &'a HashSet<&'a str>) -> Self {
        Rewrite {
            snapshot_id,
            sequence,
            removed,
            merged: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, old: &Manifest, file: &[u8]) -> Result<()> {
        let header = avro::header(file)?;
        let schema = avro::schema_text(&header);
        // The entries of format 1 have no sequence number, and all take the manifest's 0.
        let sequence = if schema.contains("\"sequence_number\"") {
            self.sequence
        } else {
            0
        };
        let (new, container) = match self.merged.entry((old.spec_id, old.content, schema)) {
            Entry::Occupied(found) => found.into_mut(),
            Entry::Vacant(place) => {
                let new = Manifest {
                    spec_id: old.spec_id,
                    content: old.content,
                    sequence,
                    min_sequence: sequence,
                    snapshot_id: self.snapshot_id,
                    ..Manifest::default()
                };
                place.insert((new, Container::with(header)?))
            }
        };
        for entry in avro::records(file)? {
            let mut entry = entry?;
            if status(&entry)? == DELETED {
                continue;
            }
            let file = decode_entry(&entry, old, None)?;
            let own = |name| avro::number(field(&entry, name));
            let file_sequence = own("file_sequence_number").unwrap_or(old.sequence);
            let (status, snapshot_id) = match self.removed.contains(file.path.as_str()) {
                true => (DELETED, self.snapshot_id),
                false => (EXISTING, own("snapshot_id").unwrap_or(old.snapshot_id)),
            };
            set(&mut entry, "status", Avro::Int(status as i32));
            set(&mut entry, "snapshot_id", snapshot_id.into());
            set(&mut entry, "sequence_number", file.sequence.into());
            set(&mut entry, "file_sequence_number", file_sequence.into());
            container.push(&entry)?;
            new.files[status] += 1;
            new.rows[status] += file.rows as i64;
            if status == EXISTING {
                new.min_sequence = new.min_sequence.min(file.sequence);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> impl Iterator<Item = Result<Unsaved>> {
        let merged = self.merged.into_values();
        merged.map(|(manifest, container)| Ok(Unsaved(manifest, container.finish()?)))
    }
}

fn set(entry: &mut Avro, name: &str, value: Avro) {
    let Avro::Record(fields) = entry else { return };
    if let Some((_, place)) = fields.iter_mut().find(|(found, _)| found == name) {
        *place = match place {
            Avro::Union(..) => maybe(Some(value)),
            _ => value,
        };
    }
}
