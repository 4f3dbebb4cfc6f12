//! Commits a transaction's files, and keeps the tables in shape afterwards.

mod compact;
mod draft;
mod expire;
pub mod ledger;
mod publish;

use redoflow_core::Result;
use redoflow_core::db::TableName;
use serde::{Deserialize, Serialize};

pub use publish::publish;

use crate::catalog::Table;
use crate::format::manifest::DataFile;
use crate::format::manifest_list::Manifest;
use crate::format::metadata::Metadata;
use crate::format::partition::Scope;
use crate::lake::Lake;

/// In the summary of each snapshot that redoflow makes: the resource's name.
const WRITER: &str = "redoflow.writer";

/// What a transaction does to one table. A ledger keeps it, so later releases must read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableCommit {
    pub namespace: String,
    pub name: String,
    pub uuid: String,
    pub steps: Vec<Step>,
}

/// It becomes one snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub snapshot_id: i64,
    /// Of the files that the table had before.
    pub removal: Option<Removal>,
    /// At most one of rows, and then one of deletes.
    pub manifests: Vec<Manifest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Removal {
    All,
    Scope(String),
}

impl TableCommit {
    pub fn table(&self) -> TableName {
        TableName::new(&self.namespace, &self.name)
    }
}

impl Removal {
    /// Tells whether it takes a file.
    pub fn test<'a>(&self, metadata: &'a Metadata) -> Result<impl Fn(&DataFile) -> bool + use<'a>> {
        let scope = match self {
            Removal::All => None,
            Removal::Scope(text) => Some(Scope::compile(text, metadata.schema())?),
        };
        Ok(move |file: &DataFile| {
            scope.as_ref().is_none_or(|scope| {
                let spec = metadata.spec(file.spec_id);
                spec.is_some_and(|spec| scope.includes(spec, &file.partition))
            })
        })
    }
}

/// For a table that has just taken a commit. No row rests on it, so a failure is only reported.
pub fn maintain(lake: &Lake, table: Table, writer: &str) {
    let name = table.name.clone();
    let outcome = compact::compact(lake, table, writer).and_then(|table| match table {
        Some(table) => expire::expire(lake, &table),
        None => Ok(()),
    });
    if let Err(error) = outcome {
        tracing::warn!("{name} is not compacted for now: {error}");
    }
}
