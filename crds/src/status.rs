//! What the operator says about a resource.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, StoreKind};

pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const RUNNING: &str = "Running";
pub const STALLED: &str = "Stalled";
pub const DEGRADED: &str = "Degraded";

/// The length of each list of tables at most, apart from the watermarks.
pub const MOST_LISTED_TABLES: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, and whichever of `Reconciling`, `Running`, `Stalled` and `Degraded` hold.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The rows of a SyncJob's newest run, or of a stream since the resource was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<Rows>,
    /// SyncJob: the rows of all runs since the resource was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_rows: Option<Rows>,
    /// SyncJob: when a run last succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_success_time: Option<Timestamp>,
    /// SyncJob: when the next run is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_run_time: Option<Timestamp>,
    /// SyncJob: recent runs, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<RunStatus>,
    /// SyncJob: each table's rows in the last run that had it. At most 50 are listed, those with
    /// rejected rows and with the most changes first. The Job's log has all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub table_rows: Vec<TableRows>,
    /// SyncJob: the watermark of each table. Left out with `store: Secret`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watermarks: Vec<TableWatermark>,
    /// CdcStream: how far it has got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<StreamStatus>,
    /// CdcStream: its replication slot in a PostgreSQL source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<String>,
    /// CdcStream: the tables that wait for a person while the others go on. At most 50 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<TableStatus>,
    /// The newest comparison of all tables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<VerifyStatus>,
    /// The newest comparison of one table, if it is later than `verify`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_verify: Option<VerifyStatus>,
    /// SyncJob: the newest preview, which `trigger --dry-run` started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<PreviewStatus>,
    /// SyncJob: the newest undo, which `trigger --undo` started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<UndoStatus>,
    /// The last value of the annotation `redoflow.dev/trigger` that was acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_trigger: Option<String>,
    /// The Job that `lastTrigger` started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_trigger_job: Option<String>,
    /// The last value of the annotation `redoflow.dev/reset-checkpoint` that was acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_reset: Option<String>,
    /// The object that holds the position, as `KIND/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_object: Option<String>,
    /// CdcStream: the versions of the Secrets with which its pod was started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_versions: Option<String>,
    /// A Secret that the spec names and that does not exist. No pod can start without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_secret: Option<String>,
}

impl Status {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.type_ == kind)
    }

    /// Where the position is now.
    pub fn store(&self) -> Option<StoreKind> {
        let is_secret = self.state_object.as_ref()?.starts_with("Secret/");
        Some(if is_secret {
            StoreKind::Secret
        } else {
            StoreKind::ConfigMap
        })
    }

    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind)
            .is_some_and(|condition| condition.status == "True")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rows {
    /// Read from the source.
    pub read: i64,
    /// Inserted or updated in the target.
    pub written: i64,
    /// Deleted from the target, or marked as deleted.
    pub deleted: i64,
    /// Kept in `redoflow_rejects`.
    pub rejected: i64,
}

impl Rows {
    pub fn by_outcome(self) -> [(&'static str, i64); 4] {
        [
            ("read", self.read),
            ("written", self.written),
            ("deleted", self.deleted),
            ("rejected", self.rejected),
        ]
    }

    fn combine(self, other: Rows, with: fn(i64, i64) -> i64) -> Rows {
        Rows {
            read: with(self.read, other.read),
            written: with(self.written, other.written),
            deleted: with(self.deleted, other.deleted),
            rejected: with(self.rejected, other.rejected),
        }
    }
}

impl std::ops::Add for Rows {
    type Output = Rows;

    fn add(self, other: Rows) -> Rows {
        self.combine(other, i64::saturating_add)
    }
}

impl std::ops::Sub for Rows {
    type Output = Rows;

    /// Counts never go below zero.
    fn sub(self, other: Rows) -> Rows {
        self.combine(other, |left, right| (left - right).max(0))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    /// The Job whose pods have the logs.
    pub job: String,
    /// Its `--table`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// With `undo`, the ID that `trigger --undo=ID` takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// `Running`, `Succeeded`, `Undone`, or the reason that it failed.
    pub result: String,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// When it began.
    pub start_time: Timestamp,
    /// How long it took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<Duration>,
    /// What it read and wrote.
    pub rows: Rows,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TableRows {
    /// `SOURCE -> TARGET`.
    pub table: String,
    /// The Job of that run.
    pub job: String,
    /// What it read and wrote.
    pub rows: Rows,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TableWatermark {
    /// `SOURCE -> TARGET`.
    pub table: String,
    /// The rows up to this value are in the target.
    pub watermark: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StreamStatus {
    /// Everything that was committed up to this SCN is in the target, except in the tables that wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scn: Option<String>,
    /// In place of `scn`, for PostgreSQL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lsn: Option<String>,
    /// In place of `scn`, for MySQL and MariaDB: the set of transactions that are in the target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gtid: Option<String>,
    /// How much WAL the slot makes a PostgreSQL source keep. Nothing measures it while the stream
    /// is suspended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retained_bytes: Option<i64>,
    /// How far the target was behind when this status was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<Duration>,
    /// The moment up to which the target is known to be current.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_as_of: Option<Timestamp>,
    /// The id of the oldest open transaction on a captured table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_transaction: Option<String>,
    /// When that transaction began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_transaction_time: Option<Timestamp>,
    /// How much older than the position the oldest available log is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redo_headroom: Option<Duration>,
    /// How many tables wait for a person, including those that `status.tables` has no room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled_tables: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TableStatus {
    /// `SOURCE -> TARGET`, or the entry's `source` if that was not found.
    pub table: String,
    /// Why it waits. A table that only waits with another has `TablesStalled`.
    pub reason: String,
    /// The cause and its fix.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VerifyStatus {
    /// The Job whose log names sample keys.
    pub job: String,
    /// Its `--table`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// `Running`, `Equal`, `Different`, or the reason that it failed.
    pub result: String,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// When it began.
    pub start_time: Timestamp,
    /// What it found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<Differences>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Differences {
    /// In the source, and not in the target.
    pub missing: i64,
    /// In the target, and not in the source.
    pub extra: i64,
    /// In both, with other values.
    pub different: i64,
}

impl Differences {
    pub fn total(self) -> i64 {
        self.missing + self.extra + self.different
    }
}

/// The [`PreviewStatus::result`] of a run that nothing is seen to stop, and of one that would fail.
pub const WOULD_SUCCEED: &str = "WouldSucceed";
pub const WOULD_FAIL: &str = "WouldFail";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PreviewStatus {
    /// The Job whose log has every table, with sample keys and what could not be foreseen.
    pub job: String,
    /// Its `--table`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// `Running`, `WouldSucceed`, `WouldFail`, or the reason that the preview itself failed.
    pub result: String,
    /// Why the run would fail, or why the preview did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// When it began.
    pub start_time: Timestamp,
    /// What the run would do to all tables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<Changes>,
    /// The tables that would change. At most 50 are listed, those with rejected rows and with the
    /// most changes first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<TableChanges>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableChanges {
    /// `SOURCE -> TARGET`.
    pub table: String,
    /// What the run would do to it.
    pub rows: Changes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    /// Rows that the target would gain.
    pub insert: i64,
    /// Rows that would get other values.
    pub update: i64,
    /// Rows that would be deleted, or marked as deleted.
    pub delete: i64,
    /// Rows that the target could not take, or not give up.
    pub reject: i64,
}

impl Changes {
    pub fn total(self) -> i64 {
        self.insert + self.update + self.delete + self.reject
    }
}

impl std::iter::Sum for Changes {
    fn sum<I: Iterator<Item = Changes>>(all: I) -> Changes {
        all.fold(Changes::default(), |total, one| Changes {
            insert: total.insert + one.insert,
            update: total.update + one.update,
            delete: total.delete + one.delete,
            reject: total.reject + one.reject,
        })
    }
}

/// The [`UndoStatus::result`] of an undo that left no row, and the result of a run that it took back.
pub const UNDONE: &str = "Undone";
pub const ROWS_LEFT: &str = "RowsLeft";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UndoStatus {
    /// The Job whose log has every table, with sample keys of the rows that were left.
    pub job: String,
    /// `Running`, `Undone`, `RowsLeft`, or the reason that it failed.
    pub result: String,
    /// Which runs it took back and what it could not, or why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// When it began.
    pub start_time: Timestamp,
    /// What it did to all tables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<UndoneRows>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UndoneRows {
    /// Rows that have their earlier values again, or are there again.
    pub restored: i64,
    /// Rows that the runs had inserted.
    pub removed: i64,
    /// Rows that someone has changed since, or that the target would not take back.
    pub left: i64,
}
