//! CdcStream: follows a database's log.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Common, Duration, MAX_TABLE_ENTRIES, TableCommon, WriteMode};
use crate::state::stream::Scn;
use crate::status::Status;

/// What to follow, and from where.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "redoflow.dev",
    version = "v1alpha1",
    kind = "CdcStream",
    namespaced,
    status = "Status"
)]
#[kube(
    shortname = "cdc",
    category = "redoflow",
    derive = "Default",
    derive = "PartialEq"
)]
#[kube(doc = "Applies each change of some tables to another database, as it is committed.")]
pub struct CdcStreamSpec {
    #[serde(flatten)]
    pub common: Common,
    /// What to follow.
    #[schemars(length(min = 1, max = MAX_TABLE_ENTRIES))]
    pub tables: Vec<StreamTable>,
    /// Where to begin. It is used only when no position was ever saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Start>,
    /// What to do when a part of the log that is needed is gone, as after a lost slot or a purged binlog: `Stop` (default), or take a new `Snapshot`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_redo_missing: Option<OnRedoMissing>,
    /// What to do when a table that is being streamed needs a person. `Stop` (default) stops the stream, which keeps
    /// transactions whole. With `SetAside` it waits with the tables that the target's foreign keys tie to it, and the
    /// others go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_table_error: Option<OnTableError>,
    /// The stream is not Ready while it is further behind than this. Default: `5m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lag: Option<Duration>,
}

impl CdcStreamSpec {
    pub fn start_from(&self) -> StartFrom {
        self.start
            .as_ref()
            .and_then(|start| start.from)
            .unwrap_or_default()
    }

    pub fn on_redo_missing(&self) -> OnRedoMissing {
        self.on_redo_missing.unwrap_or_default()
    }

    pub fn on_table_error(&self) -> OnTableError {
        self.on_table_error.unwrap_or_default()
    }

    pub fn max_lag(&self) -> std::time::Duration {
        self.max_lag
            .map_or(std::time::Duration::from_secs(300), Duration::get)
    }
}

/// One table or a pattern of tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StreamTable {
    #[serde(flatten)]
    pub common: TableCommon,
    /// `Upsert` (default) keeps the target equal to the source. `History` writes one row for each change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_mode: Option<StreamWriteMode>,
    /// The changes to apply, of `Insert`, `Update`, `Delete` and `Truncate`. Default: all.
    #[schemars(length(min = 1, max = 4))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operations: Option<Vec<Operation>>,
}

impl StreamTable {
    pub fn write_mode(&self) -> WriteMode {
        match self.write_mode.unwrap_or_default() {
            StreamWriteMode::Upsert => WriteMode::Upsert,
            StreamWriteMode::History => WriteMode::History,
        }
    }

    pub fn applies(&self, operation: Operation) -> bool {
        self.operations
            .as_ref()
            .is_none_or(|operations| operations.contains(&operation))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum StreamWriteMode {
    #[default]
    Upsert,
    History,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Operation {
    #[default]
    Insert,
    Update,
    Delete,
    Truncate,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    /// `Snapshot` (default) copies the rows that exist and then follows. `Now` only follows, and so do `Scn` and
    /// `Time` for Oracle, `Gtid` for MySQL and MariaDB, and `Lsn` for PostgreSQL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<StartFrom>,
    /// With `from: Scn`: the SCN, as a string.
    #[schemars(regex(pattern = r"^[0-9]{1,19}$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scn: Option<String>,
    /// With `from: Time`: a time such as `2026-03-01T00:00:00Z`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    /// With `from: Gtid`: the transactions to pass over, as in `gtid_executed` or MariaDB's `gtid_binlog_pos`.
    #[schemars(length(min = 1, max = 65536))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gtid: Option<String>,
    /// With `from: Lsn`: the LSN after which commits count, such as `16/B374D848`. The slot in `source.postgres` must
    /// not have passed it.
    #[schemars(regex(pattern = r"^[0-9A-Fa-f]{1,8}/[0-9A-Fa-f]{1,8}$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lsn: Option<String>,
}

impl Start {
    /// The GTID set or the LSN.
    pub fn place(&self) -> Option<&String> {
        self.gtid.as_ref().or(self.lsn.as_ref())
    }

    pub fn scn(&self) -> Option<Scn> {
        self.scn
            .as_ref()
            .and_then(|scn| scn.parse().ok())
            .map(Scn::new)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum StartFrom {
    #[default]
    Snapshot,
    Now,
    Scn,
    Time,
    Gtid,
    Lsn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum OnRedoMissing {
    #[default]
    Stop,
    Snapshot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum OnTableError {
    #[default]
    Stop,
    SetAside,
}
