//! What a comparison found. It names rows by their keys, and holds no other row data.

use redoflow_core::Result;
use redoflow_core::db::Write;
use redoflow_crds::status::Differences;
use serde::Serialize;

use super::finding::{Difference, Findings};
use super::form::is_compared;
use crate::plan::TargetPlan;
use crate::transform::Reject;

const SAMPLES_OF_EACH_KIND: usize = 10;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub tables: Vec<TableReport>,
    /// The History tables.
    pub not_compared: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TableReport {
    /// `SOURCE -> TARGET`.
    pub name: String,
    pub source_rows: u64,
    pub target_rows: u64,
    #[serde(flatten)]
    pub found: Tally,
    /// Rows that differed at first only because they were being changed.
    pub changed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repaired: Option<u64>,
    /// Every column that differs in some row.
    pub columns: Vec<String>,
    /// Mapped, but outside `updateColumns`.
    pub ignored_columns: Vec<String>,
    pub samples: Vec<Sample>,
    /// Why a repair may have left rows.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Sample {
    pub kind: Difference,
    /// Empty for a table without one.
    pub key: String,
    pub columns: Vec<String>,
    /// Why the target cannot take the source's row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

impl Tally {
    pub(super) fn add(&mut self, kind: Difference, rows: u64) {
        *match kind {
            Difference::Missing => &mut self.missing,
            Difference::Extra => &mut self.extra,
            Difference::Different => &mut self.different,
        } += rows;
    }

    pub fn total(self) -> u64 {
        self.missing + self.extra + self.different
    }
}

impl Report {
    /// Of all tables, before any repair.
    pub fn differences(&self) -> Differences {
        let sum = |figure: fn(Tally) -> u64| {
            self.tables
                .iter()
                .map(|table| figure(table.found) as i64)
                .sum()
        };
        Differences {
            missing: sum(|it| it.missing),
            extra: sum(|it| it.extra),
            different: sum(|it| it.different),
        }
    }

    /// The rows that still differ.
    pub fn left(&self) -> u64 {
        self.tables.iter().map(TableReport::left).sum()
    }
}

impl TableReport {
    pub(super) fn new(target_plan: &TargetPlan) -> TableReport {
        let name = match &target_plan.mappings[..] {
            [only] => target_plan.label(only),
            mappings => format!("{} tables -> {}", mappings.len(), target_plan.table.name),
        };
        let ignored = target_plan
            .write
            .names()
            .enumerate()
            .filter(|(index, _)| !is_compared(&target_plan.write, *index));
        TableReport {
            name,
            ignored_columns: ignored.map(|(_, name)| name.into()).collect(),
            ..TableReport::default()
        }
    }

    pub fn left(&self) -> u64 {
        self.found.total() - self.repaired.unwrap_or(0)
    }

    pub(super) fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub(super) fn describe(&mut self, findings: &mut Findings, write: &Write) -> Result<()> {
        self.found = findings.tally();
        let names = |columns: &mut dyn Iterator<Item = usize>| {
            columns.map(|at| write.columns[at].name.clone()).collect()
        };
        let mut columns = std::collections::BTreeSet::new();
        let mut sampled = [0; 3];
        findings.each(|finding| {
            columns.extend(finding.columns.iter().copied());
            let is_telling = !write.key.is_empty() || finding.obstacle.is_some();
            if is_telling && sampled[finding.kind as usize] < SAMPLES_OF_EACH_KIND {
                sampled[finding.kind as usize] += 1;
                let (label, cause) = finding
                    .obstacle
                    .map(|(label, cause)| (label.into(), cause.into()))
                    .unzip();
                let of_row = || {
                    Some(Reject::of(write, finding.source.or(finding.target)?, String::new()).key)
                };
                let key = label.or_else(of_row);
                let columns = names(&mut finding.columns.iter().copied());
                self.samples.push(Sample {
                    kind: finding.kind,
                    key: key.unwrap_or_default(),
                    columns,
                    cause,
                });
            }
            Ok(())
        })?;
        self.samples.sort_by_key(|sample| sample.kind as usize);
        self.columns = names(&mut columns.into_iter());
        Ok(())
    }
}
