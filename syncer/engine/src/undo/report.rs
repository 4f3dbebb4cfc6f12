//! What an undo did, and what it left.

use redoflow_core::data::Row;
use redoflow_core::db::Write;
use redoflow_crds::state::undo::RunId;
use serde::Serialize;

use super::history::History;
use crate::transform::Reject;

const MOST_SAMPLES: usize = 10;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// Oldest first.
    pub runs: Vec<RunId>,
    pub tables: Vec<TableReport>,
    /// What is not as it was before those runs, apart from the rows that were left.
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct TableReport {
    pub name: String,
    /// Rows that have their earlier values again, or are there again.
    pub restored: u64,
    /// Rows that the runs had inserted.
    pub removed: u64,
    /// Rows that someone has changed since, or that the target would not take back.
    pub left: u64,
    /// The first few of those.
    pub samples: Vec<LeftRow>,
}

#[derive(Debug, Serialize)]
pub struct LeftRow {
    /// Empty for a row without a key.
    pub key: String,
    pub cause: String,
}

impl Report {
    pub fn left(&self) -> u64 {
        self.tables.iter().map(|table| table.left).sum()
    }

    /// For a person, as in `undid run 20260301-020000-417`.
    pub fn verdict(&self) -> String {
        let runs = match &self.runs[..] {
            [first, _, ..] => format!("the {} runs from {first} on", self.runs.len()),
            runs => String::from_iter(runs.iter().map(|only| format!("run {only}"))),
        };
        match self.left() {
            0 if self.tables.is_empty() => format!("undid {runs}, with no row to change"),
            0 => format!("undid {runs}"),
            1 => format!("undid {runs}, except for 1 row that was left as it is"),
            left => format!("undid {runs}, except for {left} rows that were left as they are"),
        }
    }

    pub(super) fn describe_runs(&mut self, history: &History) {
        let first = history.runs.first().map(|run| run.id);
        let taken_back = history.runs.iter();
        let taken_back = taken_back.filter(|run| !run.is_undone || Some(run.id) == first);
        self.runs = taken_back.map(|run| run.id).collect();
        if history.has_statements {
            self.notes
                .push("what `preSql` and `postSql` did is not undone".into());
        }
        if !history.altered.is_empty() {
            let tables = Vec::from_iter(history.altered.iter().map(String::as_str));
            self.notes.push(format!(
                "the tables and columns that were created or widened stay so: {}",
                tables.join(", ")
            ));
        }
    }
}

impl TableReport {
    /// `row` is in the form that `write` takes.
    pub(super) fn leave(&mut self, write: &Write, row: Row<'_>, cause: &str) {
        self.left += 1;
        if self.samples.len() < MOST_SAMPLES {
            let Reject { key, cause, .. } = Reject::of(write, row, cause.to_owned());
            self.samples.push(LeftRow { key, cause });
        }
    }
}
