//! The positions of a SyncJob. Watermarks and cut points are kept in the text form of their values.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A thousand tables must fit a ConfigMap, so defaults are left out.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct JobCheckpoint {
    /// Keyed by `SOURCE -> TARGET`, with ` [INDEX/WORKERS]` for a table that workers share.
    pub tables: BTreeMap<String, TableCheckpoint>,
    /// Each worker's latest run, by its index.
    pub runs: BTreeMap<usize, RunCheckpoint>,
    #[serde(skip_serializing_if = "is_default")]
    pub shares: Shares,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunCheckpoint {
    /// The epoch of the process that began it.
    pub id: i64,
    /// The epoch of the process that works on it now.
    pub epoch: i64,
    /// Its scheduled time. Until it succeeds, a process with the same one carries it on.
    #[serde(skip_serializing_if = "is_default")]
    pub at: Option<Timestamp>,
    pub outcome: Outcome,
    /// Its `--table`, unless it also has to finish an earlier run's work on others.
    #[serde(skip_serializing_if = "is_default")]
    pub table: Option<String>,
    /// Digests of the entries whose `preSql`, and whose `postSql`, has run.
    #[serde(skip_serializing_if = "is_default")]
    pub prepared: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub concluded: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub reading: Option<Reading>,
}

/// Where the source stood when a command began to work on a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reading {
    /// When the command began.
    pub command: Timestamp,
    /// Changes with a failover or a restore.
    pub server: String,
    /// No later commit has a lower transaction id or SCN. `None` if the source's rows carry
    /// neither.
    pub next_commit: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Under way, or killed.
    #[default]
    Open,
    Failed,
    Succeeded,
}

/// How `workers` divide the tables. The first pod to need an answer saves it, and so all agree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Shares {
    pub workers: usize,
    /// The worker that writes each target table.
    pub owners: BTreeMap<String, usize>,
    /// For a table that all write, where one's range ends and the next one's begins. Keyed by table
    /// and column.
    pub cuts: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TableCheckpoint {
    /// A digest of all that the position belongs to: both databases and tables, the filter and the
    /// mapping.
    pub fingerprint: String,
    /// The source's columns, to tell which of them have changed.
    pub layout: String,
    /// By source column.
    #[serde(skip_serializing_if = "is_default")]
    pub watermarks: Marks,
    /// The `watermark.start` from which the marks set out.
    #[serde(skip_serializing_if = "is_default")]
    pub start: Option<String>,
    /// The source's offset from UTC in seconds, where it does not name its zone.
    #[serde(skip_serializing_if = "is_default")]
    pub utc_offset: Option<i32>,
    /// The pass that is under way, or that a killed run left.
    #[serde(skip_serializing_if = "is_default")]
    pub pass: Option<Pass>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_pass: Option<FinishedPass>,
    /// The target had rows. If it has none now, somebody emptied it.
    #[serde(skip_serializing_if = "is_default")]
    pub has_rows: bool,
    /// A moving average of the rows in a full pass.
    #[serde(skip_serializing_if = "is_default")]
    pub usual_rows: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub last_full_pass: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_key_comparison: Option<Timestamp>,
    /// What the rows behind the marks rest on. A position without one adopts what it finds.
    #[serde(skip_serializing_if = "is_default")]
    pub basis: Option<Basis>,
    /// By source column: when recent highest values were first seen, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub sightings: BTreeMap<String, Vec<Sighting>>,
    /// The rows at and just behind the marks, among which more may yet appear.
    #[serde(skip_serializing_if = "is_default")]
    pub tail: Option<Tail>,
    /// Whether the target was empty after the last `postSql`. `None` if that was not seen.
    #[serde(skip_serializing_if = "is_default")]
    pub is_landing: Option<bool>,
    /// Something that the target had when the last run ended.
    #[serde(skip_serializing_if = "is_default")]
    pub target_probe: Option<TargetProbe>,
    /// How many of the table's rows were then in `redoflow_rejects`.
    #[serde(skip_serializing_if = "is_default")]
    pub rejects: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub keyless: Keyless,
}

impl TableCheckpoint {
    /// An unfinished pass may have committed ranges that were never saved here.
    pub fn may_have_rows(&self) -> bool {
        self.has_rows || self.pass.is_some()
    }
}

pub type Marks = BTreeMap<String, Mark>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Mark {
    /// Every row up to here is in the target.
    #[serde(skip_serializing_if = "is_default")]
    pub settled: Option<Bound>,
    /// It becomes `settled` once `waitingFor` have all ended before a read begins.
    #[serde(skip_serializing_if = "is_default")]
    pub pending: Option<Bound>,
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_for: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Bound {
    pub value: String,
    /// Where the next read starts, if rows below `value` could still be stamped when it was noted.
    #[serde(skip_serializing_if = "is_default")]
    pub read_from: Option<String>,
}

/// Digests of what changes when rows change without their watermark. An empty one is not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Basis {
    /// The source's server, and its timeline or incarnation.
    pub history: String,
    /// How far its log had got.
    #[serde(skip_serializing_if = "is_default")]
    pub position: Option<u64>,
    /// When that was, in seconds since 1970.
    pub at: i64,
    pub source: Stamp,
    pub target: Stamp,
    /// The columns that are read and written: one digest for all, or without a key one for each.
    pub columns: String,
    /// The time zone whose wall clock the target holds for instants, if it holds any so.
    #[serde(skip_serializing_if = "is_default")]
    pub zone: String,
    /// The columns from which the probes' digests were made.
    pub probed: String,
    /// A row at each of the latest highest values, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub probes: Vec<Probe>,
    /// Without a key: a row at the lowest value.
    #[serde(skip_serializing_if = "is_default")]
    pub lowest: Option<Probe>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Stamp {
    /// A digest for each table or partition that holds the rows.
    #[serde(skip_serializing_if = "is_default")]
    pub storage: String,
    /// For a target: each partition's name and storage, which `storage` then leaves out.
    #[serde(skip_serializing_if = "is_default")]
    pub partitions: String,
    #[serde(skip_serializing_if = "is_default")]
    pub definition: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TargetProbe {
    /// One of its newest rows.
    Row { key: Vec<String>, digest: String },
    /// Without a key: the number of its rows from the marks on.
    Count(u64),
}

/// One source row that had this value in the first watermark column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Probe {
    pub value: String,
    /// Empty where too many rows share the value to single one out.
    pub row: String,
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Sighting {
    /// In seconds since 1970, by the source's clock.
    pub at: i64,
    pub value: String,
}

/// A value for some of the watermark's columns.
pub type Values = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Tail {
    /// A column that is missing here has no lower end.
    #[serde(skip_serializing_if = "is_default")]
    pub from: Values,
    pub to: Values,
    /// The rows from `from` that are below `to`.
    #[serde(skip_serializing_if = "is_default")]
    pub behind: Tally,
    /// Without a key: the rows at `to`, and those without a watermark. `None` if they were not
    /// counted.
    #[serde(skip_serializing_if = "is_default")]
    pub ties: Option<Tally>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Tally {
    pub rows: u64,
    /// Of all the rows, in any order. Empty if they were only counted.
    #[serde(skip_serializing_if = "is_default")]
    pub digest: String,
    /// Without a key, and while they are few: a digest of each row.
    #[serde(skip_serializing_if = "is_default")]
    pub receipts: Option<String>,
}

/// What it takes to give each row once to a target without a key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Keyless {
    /// The target may have rows above the marks, so these move by comparison alone.
    #[serde(skip_serializing_if = "is_default")]
    pub is_adrift: bool,
    /// Earlier tails that are yet to be looked at again, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub unchecked: Vec<Tail>,
    /// The rows that are yet to be compared with the target's.
    #[serde(skip_serializing_if = "is_default")]
    pub recheck: Option<Extent>,
    /// The epoch of the run that last began that comparison.
    #[serde(skip_serializing_if = "is_default")]
    pub begun: Option<i64>,
    /// Target columns in which older rows may not be what the source would give now.
    #[serde(skip_serializing_if = "is_default")]
    pub unlike: BTreeSet<String>,
    /// The source may have given the key of a row in the target to another row.
    #[serde(skip_serializing_if = "is_default")]
    pub reuses_keys: bool,
    /// The marks are from under another fingerprint, and the rows behind them have not been looked
    /// at since.
    #[serde(skip_serializing_if = "is_default")]
    pub is_edited: bool,
    /// A digest of the settings that choose the rows.
    #[serde(skip_serializing_if = "is_default")]
    pub selection: String,
    /// `postSql` has been seen to remove rows from the target.
    #[serde(skip_serializing_if = "is_default")]
    pub loses_rows: bool,
    /// The target had rows that no saved position accounts for, and they have not been compared
    /// yet.
    #[serde(skip_serializing_if = "is_default")]
    pub is_stranger: bool,
    /// The target has rows of a pass that this position never planned, as after a restore of the
    /// saved state.
    #[serde(skip_serializing_if = "is_default")]
    pub is_outrun: bool,
}

/// How far back from the oldest unchecked tail a comparison reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Extent {
    Ties,
    Tail,
    Whole,
}

/// One read of a table, in ranges.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Pass {
    /// Rises from pass to pass. It is in the commit marker of each range.
    pub id: i64,
    pub run: i64,
    /// It ignores the marks.
    pub full: bool,
    /// What the marks become when every range is in.
    pub watermarks: Marks,
    pub split_by: String,
    pub cuts: Vec<String>,
    pub done: BTreeSet<usize>,
    pub read: u64,
    pub rejected: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FinishedPass {
    pub id: i64,
    /// The run that need not repeat it, or 0.
    pub run: i64,
    pub ranges: usize,
}
