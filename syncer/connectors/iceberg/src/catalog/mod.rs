//! What knows the tables, and lets one commit at a time change each.

mod folder;
mod rest;

use redoflow_core::db::TableName;
use redoflow_core::{Result, bail};

pub use folder::Folder;
pub use rest::Rest;

use crate::format::metadata::{Metadata, Properties, Schema, Update};
use crate::format::partition::PartitionSpec;

/// Table properties that bound the files of metadata.
pub const DELETE_OLD_METADATA: &str = "write.metadata.delete-after-commit.enabled";
pub const OLD_METADATA_KEPT: &str = "write.metadata.previous-versions-max";

/// A table as it was at one moment.
#[derive(Clone)]
pub struct Table {
    pub name: TableName,
    pub metadata_location: String,
    pub metadata: Metadata,
}

pub struct NewTable {
    pub schema: Schema,
    pub spec: PartitionSpec,
    pub properties: Properties,
}

pub trait Catalog {
    fn namespaces(&self) -> Result<Vec<String>>;

    fn tables(&self, namespace: &str) -> Result<Vec<String>>;

    fn load(&self, name: &TableName) -> Result<Option<Table>>;

    /// Creates its namespace too. A table that somebody else has just created stays as it is.
    fn create(&self, name: &TableName, table: NewTable) -> Result<()>;

    /// Applies the updates unless the table's main branch or schema has changed since `base`.
    /// `None` says that it has, which an earlier copy of this very request may have done.
    fn commit(&self, base: &Table, updates: Vec<Update>) -> Result<Option<Table>>;
}

impl Table {
    fn new(name: &TableName, metadata_location: String, metadata: Metadata) -> Result<Table> {
        if metadata.format_version != 2 {
            bail!(
                Unsupported,
                "{name} has Iceberg's format {}, and redoflow writes format 2; set its format-version to that, or \
                 choose another table",
                metadata.format_version
            );
        }
        let has_schema = metadata
            .schemas
            .iter()
            .any(|it| it.schema_id == metadata.current_schema_id);
        if !has_schema || metadata.spec(metadata.default_spec_id).is_none() {
            bail!(
                Unsupported,
                "{metadata_location} lacks its schema or its partition spec"
            );
        }
        Ok(Table {
            name: name.clone(),
            metadata_location,
            metadata,
        })
    }

    /// For a new file in `data` or `metadata`.
    pub fn place(&self, folder: &str, name: &str) -> String {
        let metadata = &self.metadata;
        match metadata.properties.get(&format!("write.{folder}.path")) {
            Some(path) => format!("{}/{name}", path.trim_end_matches('/')),
            None => format!(
                "{}/{folder}/{name}",
                metadata.location.trim_end_matches('/')
            ),
        }
    }
}

pub fn new_uuid() -> uuid::Uuid {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid()
}
