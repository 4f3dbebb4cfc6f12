//! What a user asks for with `redoflow trigger`, and what a pod is started to do.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;

use crate::Kind;
use crate::state::undo::RunId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Run,
    Check,
    Verify,
    /// A dry run.
    Preview,
    Undo,
    Stream,
    /// Drops the slot of a stream that is being deleted.
    Release,
}

impl Task {
    pub fn name(self) -> &'static str {
        match self {
            Task::Run => "run",
            Task::Check => "check",
            Task::Verify => "verify",
            Task::Preview => "preview",
            Task::Undo => "undo",
            Task::Stream => "stream",
            Task::Release => "release",
        }
    }
}

impl FromStr for Task {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let tasks = [
            Task::Run,
            Task::Check,
            Task::Verify,
            Task::Preview,
            Task::Undo,
            Task::Stream,
            Task::Release,
        ];
        tasks
            .into_iter()
            .find(|task| task.name() == name)
            .ok_or_else(|| format!("{name} is no task"))
    }
}

/// Written as a token and then options, as in `1767225600 --full --at=2026-01-01T00:00:00Z`. They
/// share one annotation so that a request never picks up the options of an earlier one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trigger {
    /// Any text that differs from the last.
    pub token: String,
    pub full: bool,
    pub at: Option<Timestamp>,
    pub verify: bool,
    pub dry_run: bool,
    /// The one table to work on.
    pub table: Option<String>,
    /// With a table, or for all.
    pub snapshot: Option<Option<String>>,
    /// From this run on, or the last.
    pub undo: Option<Option<RunId>>,
}

impl Trigger {
    pub fn parse(text: &str, kind: Kind) -> Result<Trigger, String> {
        let spaced = format!(" {text}");
        let mut parts = spaced.split(" --").map(str::trim);
        let mut trigger = Trigger {
            token: parts.next().unwrap_or_default().to_owned(),
            ..Trigger::default()
        };
        for option in parts {
            let (name, value) = option
                .split_once(['=', ' '])
                .map_or((option, None), |(name, value)| (name, Some(value)));
            match (kind, name, value) {
                (_, "verify", None) => trigger.verify = true,
                (_, "table", Some(name)) if !name.is_empty() => trigger.table = Some(name.into()),
                (Kind::SyncJob, "dry-run", None) => trigger.dry_run = true,
                (Kind::SyncJob, "undo", run) => {
                    trigger.undo = Some(run.map(str::parse).transpose()?)
                }
                (Kind::SyncJob, "full", None) => trigger.full = true,
                (Kind::SyncJob, "at", Some(time)) => {
                    trigger.at =
                        Some(time.parse().map_err(|_| {
                            format!("{time} is no time such as 2026-03-01T00:00:00Z")
                        })?);
                }
                (Kind::CdcStream, "snapshot", table) => {
                    trigger.snapshot = Some(table.map(str::to_owned))
                }
                (Kind::SyncJob, ..) => {
                    return Err(format!(
                        "a SyncJob takes --full, --at=TIME, --table=NAME, --dry-run, --undo[=ID] or --verify, \
                         not --{option}"
                    ));
                }
                (Kind::CdcStream, ..) => {
                    return Err(format!(
                        "a CdcStream takes --snapshot[=TABLE] or --verify [--table=NAME], not --{option}"
                    ));
                }
            }
        }
        match trigger.conflict(kind) {
            Some(conflict) => Err(conflict.into()),
            None => Ok(trigger),
        }
    }

    fn conflict(&self, kind: Kind) -> Option<&'static str> {
        let is_of_a_run = self.full || self.dry_run || self.at.is_some() || self.table.is_some();
        if self.undo.is_some() && (is_of_a_run || self.verify) {
            Some("--undo takes back whole runs, and goes with no other option")
        } else if self.verify && (self.full || self.snapshot.is_some()) {
            Some("--verify writes nothing, so it cannot go with --full or --snapshot")
        } else if self.verify && self.dry_run {
            Some("--verify compares and --dry-run previews a run; ask for one of them")
        } else if kind == Kind::CdcStream && self.table.is_some() && !self.verify {
            Some("a CdcStream takes --table only with --verify; --snapshot=TABLE copies one again")
        } else {
            None
        }
    }

    /// The work of the Job that it starts.
    pub fn task(&self) -> Task {
        if self.verify {
            Task::Verify
        } else if self.dry_run {
            Task::Preview
        } else if self.undo.is_some() {
            Task::Undo
        } else {
            Task::Run
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let snapshot = |table: &Option<String>| {
            table
                .as_ref()
                .map_or("snapshot".into(), |table| format!("snapshot={table}"))
        };
        let undo = |run: Option<RunId>| run.map_or("undo".into(), |run| format!("undo={run}"));
        let options = [
            self.full.then(|| "full".to_owned()),
            self.at.map(|time| format!("at={time}")),
            self.verify.then(|| "verify".to_owned()),
            self.dry_run.then(|| "dry-run".to_owned()),
            self.table.as_ref().map(|table| format!("table={table}")),
            self.snapshot.as_ref().map(snapshot),
            self.undo.map(undo),
        ];
        out.write_str(&self.token)?;
        options
            .iter()
            .flatten()
            .try_for_each(|option| write!(out, " --{option}"))
    }
}
