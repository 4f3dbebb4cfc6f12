//! A snapshot's list of manifests.

use apache_avro::types::Value as Avro;
use redoflow_core::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::avro::{self, Container, field, maybe, optional, record, required};

/// Of the manifests that list data files. The others list delete files.
pub const DATA: i32 = 0;
pub const DELETES: i32 = 1;

const STATUSES: [&str; 3] = ["existing", "added", "deleted"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub path: String,
    pub length: i64,
    pub spec_id: i32,
    pub content: i32,
    /// That of its added files.
    pub sequence: i64,
    pub min_sequence: i64,
    pub snapshot_id: i64,
    /// By the status of their entries.
    pub files: [i64; 3],
    pub rows: [i64; 3],
    /// Empty where nothing is known of the partitions' values.
    pub partitions: Vec<Summary>,
}

/// The values that one field of the partitions has in a manifest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub has_null: bool,
    pub has_nan: Option<bool>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

impl Manifest {
    pub fn has_live_files(&self) -> bool {
        self.files[0] + self.files[1] > 0
    }
}

pub fn decode(file: &[u8]) -> Result<Vec<Manifest>> {
    avro::records(file)?
        .map(|entry| decode_entry(&entry?))
        .collect()
}

fn decode_entry(entry: &Avro) -> Result<Manifest> {
    let number = |name: &str| avro::number(field(entry, name));
    // Older writers call them `added_data_files_count`, and may leave them out.
    let files = |status| {
        number(&format!("{status}_files_count")).or(number(&format!("{status}_data_files_count")))
    };
    let flag = |summary: &Avro, name| match field(summary, name) {
        Avro::Boolean(flag) => Some(*flag),
        _ => None,
    };
    let summary = |summary: &Avro| Summary {
        has_null: flag(summary, "contains_null").unwrap_or(true),
        has_nan: flag(summary, "contains_nan"),
        lower: avro::bytes(field(summary, "lower_bound")).map(Vec::from),
        upper: avro::bytes(field(summary, "upper_bound")).map(Vec::from),
    };
    Ok(Manifest {
        path: avro::require_text(entry, "manifest_path")?,
        length: avro::require_number(entry, "manifest_length")?,
        spec_id: avro::require_number(entry, "partition_spec_id")? as i32,
        content: number("content").map_or(DATA, |content| content as i32),
        sequence: number("sequence_number").unwrap_or(0),
        min_sequence: number("min_sequence_number").unwrap_or(0),
        snapshot_id: avro::require_number(entry, "added_snapshot_id")?,
        files: STATUSES.map(|status| files(status).unwrap_or(1)),
        rows: STATUSES.map(|status| number(&format!("{status}_rows_count")).unwrap_or(0)),
        partitions: avro::items(field(entry, "partitions"))
            .iter()
            .map(summary)
            .collect(),
    })
}

pub fn encode(manifests: &[Manifest]) -> Result<Vec<u8>> {
    let mut file = Container::new(&schema(), &[("format-version", "2".into())])?;
    for manifest in manifests {
        file.push(&encode_entry(manifest))?;
    }
    file.finish()
}

fn encode_entry(manifest: &Manifest) -> Avro {
    let summary = |summary: &Summary| {
        record([
            ("contains_null", summary.has_null.into()),
            ("contains_nan", maybe(summary.has_nan.map(Avro::Boolean))),
            ("lower_bound", maybe(summary.lower.clone().map(Avro::Bytes))),
            ("upper_bound", maybe(summary.upper.clone().map(Avro::Bytes))),
        ])
    };
    let partitions = Vec::from_iter(manifest.partitions.iter().map(summary));
    let partitions = (!partitions.is_empty()).then_some(Avro::Array(partitions));
    let [existing_files, added_files, deleted_files] = manifest.files.map(|it| it as i32);
    let [existing_rows, added_rows, deleted_rows] = manifest.rows;
    record([
        ("manifest_path", manifest.path.as_str().into()),
        ("manifest_length", manifest.length.into()),
        ("partition_spec_id", manifest.spec_id.into()),
        ("content", manifest.content.into()),
        ("sequence_number", manifest.sequence.into()),
        ("min_sequence_number", manifest.min_sequence.into()),
        ("added_snapshot_id", manifest.snapshot_id.into()),
        ("added_files_count", added_files.into()),
        ("existing_files_count", existing_files.into()),
        ("deleted_files_count", deleted_files.into()),
        ("added_rows_count", added_rows.into()),
        ("existing_rows_count", existing_rows.into()),
        ("deleted_rows_count", deleted_rows.into()),
        ("partitions", maybe(partitions)),
    ])
}

fn schema() -> Json {
    let summary = json!({"type": "record", "name": "r508", "fields": [
        required("contains_null", 509, "boolean".into()),
        optional("contains_nan", 518, "boolean".into()),
        optional("lower_bound", 510, "bytes".into()),
        optional("upper_bound", 511, "bytes".into()),
    ]});
    json!({"type": "record", "name": "manifest_file", "fields": [
        required("manifest_path", 500, "string".into()),
        required("manifest_length", 501, "long".into()),
        required("partition_spec_id", 502, "int".into()),
        required("content", 517, "int".into()),
        required("sequence_number", 515, "long".into()),
        required("min_sequence_number", 516, "long".into()),
        required("added_snapshot_id", 503, "long".into()),
        required("added_files_count", 504, "int".into()),
        required("existing_files_count", 505, "int".into()),
        required("deleted_files_count", 506, "int".into()),
        required("added_rows_count", 512, "long".into()),
        required("existing_rows_count", 513, "long".into()),
        required("deleted_rows_count", 514, "long".into()),
        optional("partitions", 507, json!({"type": "array", "items": summary, "element-id": 508})),
    ]})
}
