//! SyncJob: copies tables in runs.

use jiff::Zoned;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Common, Duration, Literal, MAX_SQL_LENGTH, MAX_TABLE_ENTRIES, Offset, TableCommon, WriteMode,
    count,
};
use crate::status::Status;

/// What to copy, and when.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "redoflow.dev",
    version = "v1alpha1",
    kind = "SyncJob",
    namespaced,
    status = "Status"
)]
#[kube(
    shortname = "sj",
    category = "redoflow",
    derive = "Default",
    derive = "PartialEq"
)]
#[kube(doc = "Copies tables from one database to another, once or on a schedule.")]
pub struct SyncJobSpec {
    #[serde(flatten)]
    pub common: Common,
    /// What to copy.
    #[schemars(length(min = 1, max = MAX_TABLE_ENTRIES))]
    pub tables: Vec<JobTable>,
    /// When to run, as in a CronJob: five fields, or a word such as `@hourly`.
    #[schemars(length(max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// The time zone of `schedule` and `variables`, such as `Asia/Shanghai`. Default: UTC.
    #[schemars(length(min = 1, max = 64))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// How long a run may take. A run that makes no progress ends even without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// Without `schedule`: `Once` (default) runs until one run has succeeded, and `Manual` only when triggered. An edit
    /// never repeats a finished run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_policy: Option<RunPolicy>,
    /// Values for `${name}` in any SQL and in a table's `target`.
    #[schemars(length(max = 100))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<Variable>,
    /// How often a run reads everything in spite of `watermark`, to repair drift.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full_sync_every: Option<Duration>,
    /// The number of pods that share one run. Default: 1.
    #[schemars(range(min = 1, max = 64))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<i32>,
    /// Keeps what each run replaces, deletes and inserts in the target's table `redoflow_undo`, so that
    /// `redoflow undo` can take the run back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undo>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    /// For how long a run can be undone. A later run removes what is older. Default: `7d`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<Duration>,
}

impl Undo {
    pub fn keep(&self) -> std::time::Duration {
        self.keep
            .map_or(std::time::Duration::from_hours(7 * 24), Duration::get)
    }
}

pub(crate) const SCHEDULE_PATTERN: &str = r"^\s*(@(yearly|annually|monthly|weekly|daily|midnight|hourly)|([-0-9A-Za-z*?,/]+\s+){4}[-0-9A-Za-z*?,/]+)\s*$";

impl SyncJobSpec {
    pub fn run_policy(&self) -> RunPolicy {
        self.run_policy.unwrap_or_default()
    }

    /// One for each of `tables`. It changes with what the entry copies, and where to.
    pub fn entry_digests(&self) -> Vec<u32> {
        let digest = |table: &JobTable| {
            let text = serde_json::to_string(&table.common).expect("it has only string keys");
            let mut crc = flate2::Crc::new();
            crc.update(text.as_bytes());
            crc.sum()
        };
        self.tables.iter().map(digest).collect()
    }

    pub fn workers(&self) -> usize {
        count(self.workers).unwrap_or(1)
    }

    pub fn time_zone(&self) -> Result<jiff::tz::TimeZone, jiff::Error> {
        self.time_zone
            .as_deref()
            .map_or(Ok(jiff::tz::TimeZone::UTC), jiff::tz::TimeZone::get)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum RunPolicy {
    #[default]
    Once,
    Manual,
}

/// One table, a pattern of tables, or a query.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobTable {
    #[serde(flatten)]
    pub common: TableCommon,
    /// `Upsert` (default), `Insert`, `Update`, or `Overwrite`, under which readers see the old rows or the new and never
    /// an empty table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_mode: Option<JobWriteMode>,
    /// A query in the source's own SQL, in place of `source`.
    #[schemars(length(min = 1, max = MAX_SQL_LENGTH))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// A predicate in the source's own SQL. Only rows for which it holds are read.
    #[serde(rename = "where")]
    #[schemars(length(min = 1, max = MAX_SQL_LENGTH))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub where_sql: Option<String>,
    /// Reads only the rows that are new since the last run. Without it each run reads all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Watermark>,
    /// How deletes at the source reach the target. By default they do not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletes: Option<Deletes>,
    /// The source column on which to split the table between connections. Default: chosen.
    #[schemars(length(min = 1, max = 1024))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split_by: Option<String>,
    /// Statements to run on the target, once a run, before the table is written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pre_sql: Vec<String>,
    /// Statements to run on the target, once a run, after the table has been written with success.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub post_sql: Vec<String>,
}

impl JobTable {
    pub fn write_mode(&self) -> WriteMode {
        match self.write_mode.unwrap_or_default() {
            JobWriteMode::Upsert => WriteMode::Upsert,
            JobWriteMode::Insert => WriteMode::Insert,
            JobWriteMode::Update => WriteMode::Update,
            JobWriteMode::Overwrite => WriteMode::Overwrite,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum JobWriteMode {
    #[default]
    Upsert,
    Insert,
    Update,
    Overwrite,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Watermark {
    /// Source columns that only rise, such as a time of change or an id. A row is new when any of them is.
    #[schemars(length(min = 1, max = 16))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// In place of `columns`: the first of these that a table has, as a time or an exact number. A
    /// table with none is read whole.
    #[schemars(length(min = 1, max = 100))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_of: Vec<String>,
    /// How far behind the mark to look again, for values taken outside their transaction. Default: `1m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lookback: Option<Duration>,
    /// The value at which the first run starts. Default: it reads all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Literal>,
    /// The time zone of a column that stores none. Default: the source's.
    #[schemars(length(min = 1, max = 64))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// Rows whose watermark columns are all NULL: `Read` (default) in each run, or `Skip`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nulls: Option<Nulls>,
    /// `Track` (default) holds the mark until the transactions that were open have ended, so that a late commit is not
    /// lost. `LookbackOnly` relies on `lookback`, where the source cannot tell which are open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub late_commits: Option<LateCommits>,
}

impl Watermark {
    pub fn lookback(&self) -> std::time::Duration {
        self.lookback
            .map_or(std::time::Duration::from_secs(60), Duration::get)
    }

    pub fn nulls(&self) -> Nulls {
        self.nulls.unwrap_or_default()
    }

    pub fn late_commits(&self) -> LateCommits {
        self.late_commits.unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Nulls {
    #[default]
    Read,
    Skip,
}

impl Nulls {
    /// As a manifest has it. Saved fingerprints hold it too.
    pub fn name(self) -> &'static str {
        match self {
            Nulls::Read => "Read",
            Nulls::Skip => "Skip",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum LateCommits {
    #[default]
    Track,
    LookbackOnly,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Deletes {
    /// A predicate over source columns that marks a soft-deleted row.
    #[schemars(length(min = 1, max = MAX_SQL_LENGTH))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// How often to compare keys and delete the rows that the source no longer has. `0s` means in each run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compare_keys_every: Option<Duration>,
}

/// A fixed `value`, or a time given by `offset` and `format`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Variable {
    /// The name in `${name}`.
    #[schemars(length(max = 128), regex(pattern = r"^[A-Za-z_][A-Za-z0-9_.]*$"))]
    pub name: String,
    /// A fixed value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Literal>,
    /// The distance from the run's scheduled time, such as `-1d`, `-1mo` or `-2h30m`. Days and longer units follow the
    /// calendar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<Offset>,
    /// How the time is written, as for `strftime`. Default: `%Y-%m-%d`.
    #[schemars(length(min = 1, max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
}

impl Variable {
    /// The value in a run that is scheduled `at`, or `None` when the user has yet to define one.
    pub fn value_at(&self, at: &Zoned) -> Result<Option<String>, jiff::Error> {
        if self.offset.is_none() && self.format.is_none() {
            return Ok(self.value.as_ref().map(|value| value.0.clone()));
        }
        let time = at.checked_add(self.offset.as_ref().map(Offset::span).unwrap_or_default())?;
        jiff::fmt::strtime::format(self.format.as_deref().unwrap_or("%Y-%m-%d"), &time).map(Some)
    }
}
