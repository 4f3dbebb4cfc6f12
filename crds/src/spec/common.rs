//! The fields of `spec` that both kinds have.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, Endpoint, PodSettings, TypeMapping, count};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Common {
    /// The database to read.
    pub source: Endpoint,
    /// The database to write.
    pub target: Endpoint,
    /// Stops a stream, or keeps a SyncJob from starting runs. The position is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspend: Option<bool>,
    /// Connections to each database, for each pod. Default: the number of CPUs, at most 4.
    #[schemars(range(min = 1, max = 64))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallelism: Option<i32>,
    /// The most rows in one write. Default: as many as fit the memory budget.
    #[schemars(range(min = 1, max = 1_000_000))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_size: Option<i32>,
    /// A ceiling on speed, for the whole resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimit>,
    /// How many rows may fail. By default none may. Rows within the limit are kept, with their reason, in the target's
    /// table `redoflow_rejects`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_limit: Option<ErrorLimit>,
    /// `IfMissing` (default) creates a target table that does not exist. `Never` reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub create_tables: Option<CreateTables>,
    /// Tables that are created also get their source's defaults, identity, unique keys, indexes,
    /// checks, foreign keys and comments. `redoflow check` names what they cannot get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_schema: Option<bool>,
    /// What to do when a source table's columns change. `Evolve` (default) adds and widens target columns and never
    /// drops one; a stream also lifts a NOT NULL that the source has given up. `Stop` waits for a person.
    /// `Ignore` leaves the target as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_changes: Option<SchemaChanges>,
    /// The types to create in place of the usual ones, as in `{source: NUMBER, target: BIGINT}`.
    /// The first that fits a column holds, unless the column has a `type` of its own.
    #[schemars(length(max = 100))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub type_mappings: Vec<TypeMapping>,
    /// A key comparison, `Overwrite` or later snapshot that would shrink a table by more than this stops first.
    /// Default: 50. A handful of rows never trips it.
    #[schemars(range(min = 0, max = 100))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_delete_percent: Option<i32>,
    /// How often a cluster compares source and target, as `redoflow trigger --verify` does. Differences make the
    /// resource `Degraded`. Default: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify_every: Option<Duration>,
    /// Where a cluster keeps the position.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<CheckpointSettings>,
    /// Size and placement of the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodSettings>,
}

impl Common {
    pub fn suspend(&self) -> bool {
        self.suspend.unwrap_or(false)
    }

    pub fn parallelism(&self) -> usize {
        count(self.parallelism).unwrap_or_else(|| {
            std::thread::available_parallelism().map_or(1, |cpus| cpus.get().min(4))
        })
    }

    pub fn batch_size(&self) -> Option<usize> {
        count(self.batch_size)
    }

    pub fn create_tables(&self) -> CreateTables {
        self.create_tables.unwrap_or_default()
    }

    pub fn copy_schema(&self) -> bool {
        self.copy_schema.unwrap_or(false)
    }

    pub fn schema_changes(&self) -> SchemaChanges {
        self.schema_changes.unwrap_or_default()
    }

    pub fn max_delete_percent(&self) -> u64 {
        count(self.max_delete_percent).unwrap_or(50) as u64
    }

    pub fn store(&self) -> StoreKind {
        self.checkpoint
            .as_ref()
            .and_then(|checkpoint| checkpoint.store)
            .unwrap_or_default()
    }

    pub fn retain(&self) -> bool {
        self.checkpoint
            .as_ref()
            .and_then(|checkpoint| checkpoint.retain)
            .unwrap_or(true)
    }

    /// A slot that nobody reads fills its server's disk, so the default of `retain` keeps none.
    pub fn retains_slot(&self) -> bool {
        self.checkpoint.as_ref().and_then(|it| it.retain) == Some(true)
    }

    /// Both databases, each with the name of its field.
    pub fn endpoints(&self) -> [(&'static str, &Endpoint); 2] {
        [("source", &self.source), ("target", &self.target)]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RateLimit {
    /// Rows read in a second.
    #[schemars(range(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows_per_second: Option<i64>,
    /// Bytes read in a second.
    #[schemars(range(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_second: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErrorLimit {
    /// The number of rows that may fail.
    #[schemars(range(min = 0))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<i64>,
    /// The share of rows that may fail, as a string such as `"0.5"`. With `rows`, both limits hold.
    #[schemars(regex(pattern = r"^(100(\.0{1,9})?|[0-9]{1,2}(\.[0-9]{1,9})?)$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent: Option<String>,
}

impl ErrorLimit {
    pub fn rows(&self) -> Option<u64> {
        self.rows.and_then(|rows| u64::try_from(rows).ok())
    }

    pub fn percent(&self) -> Option<f64> {
        self.percent
            .as_ref()
            .and_then(|percent| percent.parse().ok())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum CreateTables {
    #[default]
    IfMissing,
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SchemaChanges {
    #[default]
    Evolve,
    Stop,
    Ignore,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointSettings {
    /// `ConfigMap` (default) or `Secret`. With `Secret`, status, events and logs hold no watermark and no key. A change
    /// moves the position across.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreKind>,
    /// Whether the position outlives the resource, so that deleting and applying it again resumes. Default: true.
    /// A stream's slot in PostgreSQL is dropped with the resource unless `true` is written out, and
    /// without its slot the stream copies its tables again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retain: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum StoreKind {
    #[default]
    ConfigMap,
    Secret,
}
