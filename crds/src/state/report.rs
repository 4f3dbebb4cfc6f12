//! What the pods tell the operator, and which requests the operator has acted on. A local run
//! leaves it empty.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::slot::SlotReport;
use super::undo::RunId;
use crate::Reason;
use crate::cluster::Task;
use crate::status::{
    Changes, Differences, Rows, StreamStatus, TableChanges, TableStatus, UndoneRows,
};

/// How often a pod reports.
pub const HEARTBEAT_INTERVAL: SignedDuration = SignedDuration::from_secs(5);
/// A pod that has not reported for this long is hung or gone.
pub const SILENCE: SignedDuration = SignedDuration::from_secs(20);

const RUNS_KEPT: usize = 5;
const LONGEST_MESSAGE: usize = 1500;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// The resource that this report is about. A retained checkpoint outlives it.
    pub uid: String,
    /// Rises when the operator replaces or moves the checkpoint. A pod that began before that may
    /// not save.
    pub handovers: u64,
    pub requests: Requests,
    /// Oldest first.
    pub runs: Vec<Run>,
    /// The newest, and the one before it, whose result stands until the newest ends.
    pub checks: Vec<Run>,
    pub verify: Option<Run>,
    pub differences: Option<Differences>,
    /// A later comparison of one table, which says nothing of the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_verify: Option<Run>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_differences: Option<Differences>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<Run>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecast: Option<Forecast>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<Run>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reversal: Option<Reversal>,
    pub stream: Option<StreamReport>,
    pub total_rows: Rows,
    pub last_success: Option<Timestamp>,
    /// The [`crate::SyncJobSpec::entry_digests`] of that run. Empty if an earlier release made it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copied_entries: Vec<u32>,
    /// Keyed by `SOURCE -> TARGET`.
    pub watermarks: BTreeMap<String, String>,
    /// Keyed likewise.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub table_rows: BTreeMap<String, TableRun>,
    /// No pod with the same inputs logs in again, so that the account does not get locked.
    pub refused_login: Option<(Inputs, Problem)>,
    /// The operator knows the checkpoint's `log_reader`, and the resource cannot go without its
    /// noticing. Until then a pod makes nothing in the source.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub slot_guarded: bool,
}

/// A table's part in the last run that had it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TableRun {
    pub job: String,
    /// By the worker's index.
    pub workers: BTreeMap<usize, Rows>,
}

/// What an undo has done. See [`crate::status::UndoStatus`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reversal {
    /// The earliest run that it took back.
    pub from: RunId,
    pub rows: UndoneRows,
    pub summary: String,
}

/// What a preview has found. See [`crate::status::PreviewStatus`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Forecast {
    pub rows: Changes,
    pub tables: Vec<TableChanges>,
    pub failure: Option<Problem>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Requests {
    /// The last trigger that was acted on, and the Job that it started.
    pub trigger: Option<String>,
    pub trigger_job: Option<String>,
    /// The last trigger that told a stream to start again, perhaps with a snapshot.
    pub restart: Option<String>,
    /// The last reset that was acted on.
    pub reset: Option<String>,
    /// An undo has been started, and only a trigger starts a run until the next resumption.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_resume: bool,
    /// The last resumption that was acted on, and when one last ended such a wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_at: Option<Timestamp>,
    /// The number of Jobs that the operator has started. It names the next, so a crash cannot start
    /// one twice.
    pub launches: u64,
    pub last_job: Option<String>,
    /// How many of them in a row repeated a failure.
    pub retries: u32,
}

/// What an attempt was made with. When one of these changes, a failure is worth another attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Inputs {
    pub generation: i64,
    pub secret_versions: String,
    pub trigger: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    /// Its message is [`shortened`].
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let message = shortened(message.into());
        Problem { reason, message }
    }
}

/// The state and the status have a size limit. The pod's log has a long message whole.
pub fn shortened(mut message: String) -> String {
    if message.len() > LONGEST_MESSAGE {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        message.push_str("... (the log has the rest)");
    }
    message
}

/// One pod's latest word.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Heartbeat {
    pub pod: String,
    pub time: Timestamp,
    pub finished: bool,
    /// It has logged in and planned its tables.
    pub planned: bool,
    pub rows: Rows,
    /// Of the tables that are being scanned, where the source has an estimate.
    pub percent: Option<u8>,
    pub failure: Option<Problem>,
    /// A transient failure that the pod is retrying.
    pub retrying: Option<Problem>,
    pub warnings: Vec<Problem>,
}

impl Heartbeat {
    pub fn is_silent(&self, now: Timestamp) -> bool {
        !self.finished && now.duration_since(self.time) > SILENCE
    }
}

/// The work of one Job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Run {
    pub job: String,
    /// Its `--table`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// With `undo`, once it has taken the target over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<RunId>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_undone: bool,
    pub inputs: Inputs,
    pub started: Timestamp,
    /// The time from which all its workers count `variables`.
    pub at: Timestamp,
    /// By index; `None` until that worker starts.
    pub workers: Vec<Option<Heartbeat>>,
}

impl Run {
    pub fn heartbeats(&self) -> impl Iterator<Item = &Heartbeat> {
        self.workers.iter().flatten()
    }

    /// Whether every worker has ended. The Job may still retry one that failed.
    pub fn is_finished(&self) -> bool {
        self.workers
            .iter()
            .all(|worker| worker.as_ref().is_some_and(|heartbeat| heartbeat.finished))
    }

    pub fn succeeded(&self) -> bool {
        self.is_finished() && self.failure().is_none()
    }

    /// A lasting failure outranks a transient one.
    pub fn failure(&self) -> Option<&Problem> {
        self.heartbeats()
            .filter_map(|heartbeat| heartbeat.failure.as_ref())
            .min_by_key(|failure| !failure.reason.needs_person())
    }

    pub fn last_heard(&self) -> Timestamp {
        self.heartbeats()
            .map(|heartbeat| heartbeat.time)
            .max()
            .unwrap_or(self.started)
    }

    pub fn rows(&self) -> Rows {
        self.heartbeats()
            .fold(Rows::default(), |total, heartbeat| total + heartbeat.rows)
    }

    /// Keeps the totals of a run that is over, so that the size of the history does not depend on
    /// `workers`.
    fn summarize(&mut self) {
        let summary = Heartbeat {
            time: self.last_heard(),
            finished: self.is_finished(),
            rows: self.rows(),
            failure: self.failure().cloned(),
            ..Heartbeat::default()
        };
        self.workers = vec![Some(summary)];
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StreamReport {
    pub inputs: Inputs,
    #[serde(rename = "pulse")]
    pub heartbeat: Heartbeat,
    pub snapshotting: bool,
    /// Its last known place, which an attempt that fails early leaves as it is.
    pub position: StreamStatus,
    /// This attempt is following the redo.
    pub following: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<TableStatus>,
    /// As it was when the source last answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<SlotReport>,
}

impl Report {
    /// Adds the work of a Job, unless another of its workers has.
    pub fn begin(&mut self, task: Task, run: Run) {
        if self.run_of(&run.job).is_some() {
            return;
        }
        let (history, kept) = match task {
            Task::Verify => return self.begin_comparison(run),
            Task::Preview => {
                self.preview = Some(run);
                self.forecast = None;
                return;
            }
            Task::Undo => {
                self.undo = Some(run);
                self.reversal = None;
                return;
            }
            Task::Check => (&mut self.checks, 2),
            Task::Run | Task::Stream => (&mut self.runs, RUNS_KEPT),
            Task::Release => return,
        };
        make_room(history, kept - 1);
        history.push(run);
    }

    fn begin_comparison(&mut self, run: Run) {
        self.table_differences = None;
        if run.table.is_some() {
            self.table_verify = Some(run);
            return;
        }
        self.table_verify = None;
        self.verify = Some(run);
        self.differences = None;
    }

    /// The marks are not known until a run has reported them again.
    pub fn note_reversal(&mut self, reversal: Reversal) {
        for run in &mut self.runs {
            run.is_undone |= run.id >= Some(reversal.from);
        }
        self.watermarks.clear();
        self.reversal = Some(reversal);
    }

    /// The work of every Job that is remembered.
    pub fn work(&self) -> impl Iterator<Item = (Task, &Run)> {
        let runs = self.runs.iter().map(|run| (Task::Run, run));
        let checks = self.checks.iter().map(|run| (Task::Check, run));
        let comparisons = self.verify.iter().chain(&self.table_verify);
        runs.chain(checks)
            .chain(comparisons.map(|run| (Task::Verify, run)))
            .chain(self.preview.iter().map(|run| (Task::Preview, run)))
            .chain(self.undo.iter().map(|run| (Task::Undo, run)))
    }

    pub fn run_of(&self, job: &str) -> Option<&Run> {
        self.work().map(|(_, run)| run).find(|run| run.job == job)
    }

    pub fn run_of_mut(&mut self, job: &str) -> Option<&mut Run> {
        self.runs
            .iter_mut()
            .chain(&mut self.checks)
            .chain(&mut self.verify)
            .chain(&mut self.table_verify)
            .chain(&mut self.preview)
            .chain(&mut self.undo)
            .find(|run| run.job == job)
    }
}

/// Leaves no more than `kept` runs. The newest stays whole: its Job may yet retry a worker, and its
/// warnings still stand. So does the newest of all tables, which runs of one table do not outdate.
fn make_room(history: &mut Vec<Run>, kept: usize) {
    let newest_of_all = |history: &[Run]| history.iter().rposition(|run| run.table.is_none());
    while history.len() > kept {
        let oldest = usize::from(newest_of_all(history) == Some(0));
        history.remove(oldest);
    }
    let standing = newest_of_all(history);
    for (place, run) in history.iter_mut().enumerate().rev().skip(1) {
        if Some(place) != standing {
            run.summarize();
        }
    }
}
