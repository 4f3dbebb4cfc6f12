//! The live figures of a run. The run writes them; progress bars, reports and metrics read them.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use redoflow_core::db::Counts;
use redoflow_core::log::Notation;
use redoflow_core::names::without_digests;
use redoflow_core::{Error, Reason};

#[derive(Default)]
pub struct Progress(Mutex<Figures>);

#[derive(Clone, Debug, Default)]
pub struct Figures {
    /// Keyed by `SOURCE -> TARGET`.
    pub tables: BTreeMap<String, TableFigures>,
    /// See [`crate::plan::TargetPlan::label`]. By the mapping's name.
    pub labels: BTreeMap<String, String>,
    /// What makes the resource `Degraded`, keyed by reason and subject.
    pub warnings: BTreeMap<(Reason, String), String>,
    /// The transient failure that is being retried.
    pub retrying: Option<Error>,
    pub stream: Option<StreamFigures>,
    /// With `undo`, the name under which the work can be taken back.
    pub run: Option<redoflow_crds::state::undo::RunId>,
    pub last_advance: Option<Instant>,
}

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct TableFigures {
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<String>,
    /// It is being scanned now, by a run or a snapshot.
    #[serde(skip)]
    pub scanning: bool,
    #[serde(skip)]
    pub expected_rows: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct StreamFigures {
    /// Some table's snapshot has not caught up yet.
    pub snapshotting: bool,
    /// Everything committed up to here is in the target.
    pub place: Option<Place>,
    /// The moment, by this machine's clock, up to which the target is known to be current. Lag
    /// counts from it.
    pub current_as_of: Option<jiff::Timestamp>,
    /// The id of the oldest open transaction on a captured table, and when it began.
    pub oldest_transaction: Option<(String, jiff::Timestamp)>,
    /// How much older than the restart position the oldest available log is.
    pub redo_headroom: Option<std::time::Duration>,
    /// The tables that wait for a person, each with its cause. `None` until the stream has been
    /// planned.
    pub stalled: Option<Vec<(String, Error)>>,
}

/// A position in the source's own words.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub notation: Notation,
    pub text: String,
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} {}", self.notation.name().to_uppercase(), self.text)
    }
}

impl Figures {
    /// What a person is shown for a mapping.
    pub fn label(&self, mapping: &str) -> String {
        let known = self.labels.get(mapping).cloned();
        known.unwrap_or_else(|| without_digests(mapping.to_owned()))
    }

    /// `tables`, by their labels.
    pub fn labelled_tables(&self) -> BTreeMap<String, &TableFigures> {
        let tables = self.tables.iter();
        tables
            .map(|(name, table)| (self.label(name), table))
            .collect()
    }

    pub fn total(&self) -> Counts {
        self.tables.values().map(|table| table.counts).sum()
    }
}

impl Progress {
    /// Never hold it across an `await`.
    pub fn figures(&self) -> MutexGuard<'_, Figures> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn table(&self, name: &str, change: impl FnOnce(&mut TableFigures)) {
        let mut figures = self.figures();
        change(figures.tables.entry(name.to_owned()).or_default());
        figures.last_advance = Some(Instant::now());
    }

    /// Notes a sign of life that changes no figure.
    pub fn advance(&self) {
        self.figures().last_advance = Some(Instant::now());
    }

    pub fn count(&self, table: &str, counts: Counts) {
        self.table(table, |figures| figures.counts += counts);
    }

    /// Raises a warning about `subject`, and logs it if it is new.
    pub fn warn(&self, reason: Reason, subject: &str, message: String) {
        let message = without_digests(message);
        if self
            .figures()
            .warnings
            .insert((reason, subject.to_owned()), message.clone())
            .is_none()
        {
            tracing::warn!(%reason, "{message}");
        }
    }

    pub fn clear_warning(&self, reason: Reason, subject: &str) {
        self.figures()
            .warnings
            .remove(&(reason, subject.to_owned()));
    }
}
