//! A table's metadata, and the updates of which a commit consists. Both are in the JSON of
//! Iceberg's specification, and fields that are not named here are kept as they are.

use std::collections::BTreeMap;

use redoflow_core::{Result, error};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::partition::PartitionSpec;
use super::types::{Field, Primitive};

pub const MAIN: &str = "main";

pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct Metadata {
    pub format_version: u8,
    pub table_uuid: String,
    pub location: String,
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    pub last_column_id: i32,
    pub current_schema_id: i32,
    pub schemas: Vec<Schema>,
    pub default_spec_id: i32,
    pub partition_specs: Vec<PartitionSpec>,
    pub properties: Properties,
    /// -1 stands for none, too.
    pub current_snapshot_id: Option<i64>,
    pub refs: BTreeMap<String, Reference>,
    pub snapshots: Vec<Snapshot>,
    pub snapshot_log: Vec<SnapshotLogEntry>,
    pub metadata_log: Vec<MetadataLogEntry>,
    #[serde(flatten)]
    pub other: Map<String, Json>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "type", rename = "struct")]
pub struct Schema {
    #[serde(default)]
    pub schema_id: i32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub identifier_field_ids: Vec<i32>,
    pub fields: Vec<SchemaField>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SchemaField {
    pub id: i32,
    pub name: String,
    pub required: bool,
    #[serde(rename = "type")]
    pub ty: Json,
    #[serde(flatten)]
    pub other: Map<String, Json>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Reference {
    pub snapshot_id: i64,
    /// Its type, and its own rules for expiry.
    #[serde(flatten)]
    pub other: Map<String, Json>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct Snapshot {
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    pub summary: Properties,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
    #[serde(flatten)]
    pub other: Map<String, Json>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotLogEntry {
    pub snapshot_id: i64,
    pub timestamp_ms: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct MetadataLogEntry {
    pub metadata_file: String,
    pub timestamp_ms: i64,
}

#[derive(Clone, Debug, Serialize)]
#[serde(
    tag = "action",
    rename_all = "kebab-case",
    rename_all_fields = "kebab-case"
)]
pub enum Update {
    AddSchema {
        schema: Schema,
        last_column_id: i32,
    },
    /// -1 is the one that this commit adds, to which a catalog may give another id.
    SetCurrentSchema {
        schema_id: i32,
    },
    AddSnapshot {
        snapshot: Snapshot,
    },
    SetSnapshotRef {
        ref_name: &'static str,
        #[serde(flatten)]
        reference: Reference,
    },
    RemoveSnapshots {
        snapshot_ids: Vec<i64>,
    },
    SetProperties {
        updates: Properties,
    },
}

impl Metadata {
    pub fn schema(&self) -> &Schema {
        let is_current = |schema: &&Schema| schema.schema_id == self.current_schema_id;
        self.schemas
            .iter()
            .find(is_current)
            .expect("it was checked at loading")
    }

    pub fn spec(&self, id: i32) -> Option<&PartitionSpec> {
        self.partition_specs.iter().find(|spec| spec.spec_id == id)
    }

    pub fn default_spec(&self) -> &PartitionSpec {
        self.spec(self.default_spec_id)
            .expect("it was checked at loading")
    }

    pub fn current_snapshot(&self) -> Option<&Snapshot> {
        self.snapshot(self.current_snapshot_id?)
    }

    pub fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots
            .iter()
            .rfind(|snapshot| snapshot.snapshot_id == id)
    }

    /// Also one that has been dropped, by which older files may still delete rows.
    pub fn field(&self, id: i32) -> Result<Field> {
        let schemas = [self.schema()].into_iter().chain(self.schemas.iter().rev());
        let found = schemas
            .flat_map(|schema| &schema.fields)
            .find(|field| field.id == id);
        found.and_then(SchemaField::primitive).ok_or_else(|| {
            error!(
                Unsupported,
                "its field {id} identifies rows, and is nested or of a type that redoflow cannot read"
            )
        })
    }

    pub fn property<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.properties.get(name)?.parse().ok()
    }

    /// The time for a commit, which is never before the last one's, whatever the clocks say.
    pub fn now_ms(&self) -> i64 {
        jiff::Timestamp::now()
            .as_millisecond()
            .max(self.last_updated_ms)
    }

    /// Moves the main branch, which keeps its own settings.
    pub fn move_main(&self, snapshot_id: i64) -> Update {
        let mut reference = self.refs.get(MAIN).cloned().unwrap_or_default();
        reference.snapshot_id = snapshot_id;
        reference.other.insert("type".into(), "branch".into());
        Update::SetSnapshotRef {
            ref_name: MAIN,
            reference,
        }
    }
}

impl Schema {
    /// The columns that redoflow can read and write.
    pub fn primitives(&self) -> Vec<Field> {
        self.fields
            .iter()
            .filter_map(SchemaField::primitive)
            .collect()
    }

    /// The identifier fields, in the order of the columns.
    pub fn key(&self) -> Vec<Field> {
        let mut fields = self.primitives();
        fields.retain(|field| self.identifier_field_ids.contains(&field.id));
        fields
    }
}

impl SchemaField {
    pub fn primitive(&self) -> Option<Field> {
        Some(Field {
            id: self.id,
            name: self.name.clone(),
            is_required: self.required,
            ty: Primitive::parse(self.ty.as_str()?)?,
        })
    }
}

pub fn new_snapshot_id() -> i64 {
    rand::random_range(1..i64::MAX)
}
