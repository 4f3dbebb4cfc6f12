//! What a preview has found. It names rows by their keys in the target, and holds no other row
//! data.

use std::collections::BTreeSet;

use redoflow_core::data::{Batch, Row};
use redoflow_core::db::Counts;
use redoflow_core::spool::{Sorter, Spool};
use redoflow_core::{Error, RejectKind, Result};
use redoflow_crds::status::Changes;
use serde::Serialize;

use super::caveats::Caveats;
use super::sheet::{Change, Sheet, Writer, pick};
use crate::copy::{Intent, SORT_BYTES};
use crate::job::DryRun;
use crate::transform::Reject;
use crate::verify::Form;

const SAMPLES_OF_EACH_KIND: i64 = 5;

pub struct Preview {
    pub tables: Vec<TablePreview>,
    /// Each completes "not foreseen:".
    pub caveats: Vec<String>,
    errors: Vec<Error>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TablePreview {
    /// `SOURCE -> TARGET`.
    pub name: String,
    pub target: String,
    #[serde(flatten)]
    pub rows: Changes,
    /// The run would stop at it, and so make only some of the changes, or none.
    pub fails: bool,
    /// What would create or alter it first.
    pub ddl: Vec<String>,
    /// Every column that some update changes.
    pub columns: Vec<String>,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Insert,
    Update,
    Delete,
    Reject,
}

#[derive(Serialize)]
pub struct Sample {
    pub kind: Fate,
    /// Empty for a table without one.
    pub key: String,
    pub columns: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

impl Fate {
    pub fn name(self) -> &'static str {
        match self {
            Fate::Insert => "insert",
            Fate::Update => "update",
            Fate::Delete => "delete",
            Fate::Reject => "reject",
        }
    }
}

impl Preview {
    pub fn rows(&self) -> Changes {
        self.tables.iter().map(|table| table.rows).sum()
    }

    /// How the run would end.
    pub fn outcome(&self) -> Result<()> {
        Error::all(self.errors.clone())
    }
}

impl TablePreview {
    /// Counts a row, and says whether it is one of the first of its kind.
    fn count(&mut self, fate: Fate) -> bool {
        let count = match fate {
            Fate::Insert => &mut self.rows.insert,
            Fate::Update => &mut self.rows.update,
            Fate::Delete => &mut self.rows.delete,
            Fate::Reject => &mut self.rows.reject,
        };
        *count += 1;
        *count <= SAMPLES_OF_EACH_KIND
    }
}

pub(super) fn describe(
    mut run: DryRun,
    sheets: Vec<Sheet>,
    spool: &Spool,
    caveats: Caveats,
) -> Result<Preview> {
    let mut tables = Vec::new();
    let mut earlier_rejects = 0;
    for mut sheet in sheets {
        let mut counter = Counter {
            run: &run,
            table: outline(&sheet),
            columns: BTreeSet::new(),
            earlier_rejects,
            failure: None,
        };
        counter.count_unfit(&sheet, spool)?;
        let unfit = counter.table.rows.reject;
        counter.count_changes(&mut sheet)?;
        // The run's own steps have judged the share of the rows that do not fit.
        if counter.table.rows.reject > unfit {
            counter.check_share(&sheet);
        }
        let Counter {
            mut table,
            columns,
            failure,
            ..
        } = counter;
        table.columns = names(&sheet, columns);
        table.samples.sort_by_key(|sample| sample.kind);
        earlier_rejects += table.rows.reject as u64;
        if let Some(error) = failure {
            run.fail(&sheet.writers[0].target_plan, error);
        }
        table.fails = run.failed_tables.contains(&sheet.write.table);
        tables.push(table);
    }
    Ok(Preview {
        tables,
        caveats: caveats.0,
        errors: run.errors,
    })
}

fn outline(sheet: &Sheet) -> TablePreview {
    let target_plans = Vec::from_iter(sheet.writers.iter().map(|writer| &writer.target_plan));
    let target = sheet.write.table.to_string();
    let name = match target_plans.iter().map(|it| it.mappings.len()).sum() {
        1_usize => target_plans[0].label(&target_plans[0].mappings[0]),
        sources => format!("{sources} sources -> {target}"),
    };
    let mut ddl = Vec::new();
    // Each entry that shares a missing table would create it, and the first one does.
    let deciding = if sheet.exists() {
        &target_plans[..]
    } else {
        &target_plans[..1]
    };
    for statement in deciding
        .iter()
        .flat_map(|it| &it.ddl)
        .map(ToString::to_string)
    {
        if !ddl.contains(&statement) {
            ddl.push(statement);
        }
    }
    TablePreview {
        name,
        target,
        ddl,
        ..TablePreview::default()
    }
}

fn names(sheet: &Sheet, places: impl IntoIterator<Item = usize>) -> Vec<String> {
    let name = |place: usize| sheet.write.columns[place].name.clone();
    places.into_iter().map(name).collect()
}

/// Sums up one sheet.
struct Counter<'a> {
    run: &'a DryRun,
    table: TablePreview,
    columns: BTreeSet<usize>,
    /// Of other tables, with which it shares `errorLimit.rows`.
    earlier_rejects: u64,
    failure: Option<Error>,
}

impl Counter<'_> {
    /// The rows that were rejected before they met the target. As in a run, one with a key counts
    /// once however often it is read.
    fn count_unfit(&mut self, sheet: &Sheet, spool: &Spool) -> Result<()> {
        for writer in &sheet.writers {
            let mut sorter = Sorter::on(spool, SORT_BYTES);
            self.run
                .draft
                .each(&writer.target_plan, |intent, row| match intent {
                    Intent::Reject => sorter.push(row.as_bytes(), &[]),
                    _ => Ok(()),
                })?;
            let mut sorted = sorter.finish()?;
            let mut last = Vec::new();
            while let Some((record, _)) = sorted.next_entry()? {
                let [key, cause, row] =
                    [0, 1, 2].map(|place| Row::from_bytes(record).get(place).to_string());
                if key.is_empty() || record != last {
                    let kind = RejectKind::Unkeyed;
                    self.count_reject(
                        writer,
                        Reject {
                            kind,
                            key,
                            cause,
                            row,
                        },
                    );
                }
                record.clone_into(&mut last);
            }
        }
        Ok(())
    }

    fn count_changes(&mut self, sheet: &mut Sheet) -> Result<()> {
        let form = Form::as_written(&sheet.write);
        sheet.rewind();
        let mut number = 0;
        while sheet.advance()? {
            let mut change = sheet.change();
            if let Some(cause) = sheet.refusal(number) {
                self.count_refusal(sheet, change, cause);
                change = change.refused();
            }
            self.count_change(sheet, &form, change);
            number += 1;
        }
        Ok(())
    }

    fn count_change(&mut self, sheet: &Sheet, form: &Form, change: Change<'_>) {
        let (kind, row, columns) = match (change.before, change.after) {
            (None, None) => return,
            (Some(before), Some(after)) if before == after => return,
            (None, Some(after)) => (Fate::Insert, after, Vec::new()),
            (Some(before), Some(after)) if !change.is_marked => {
                (Fate::Update, after, form.differing_columns(before, after))
            }
            (Some(before), _) => (Fate::Delete, before, Vec::new()),
        };
        self.columns.extend(&columns);
        if self.table.count(kind) && !sheet.write.key.is_empty() {
            self.table.samples.push(Sample {
                kind,
                key: Reject::of(&sheet.write, row, String::new()).key,
                columns: names(sheet, columns),
                cause: None,
            });
        }
    }

    fn count_refusal(&mut self, sheet: &Sheet, change: Change<'_>, cause: &str) {
        let writer = &sheet.writers[change.writer];
        let (write, values) = match (change.before, change.after) {
            (_, Some(after)) => (
                writer.target_plan.write.clone(),
                pick(after, &writer.places),
            ),
            (Some(before), None) => (
                writer.target_plan.deletion(),
                pick(before, &sheet.write.key),
            ),
            (None, None) => return,
        };
        let mut row = Batch::new();
        row.push_values(values);
        let reject = Reject::of(&write, row.row(0), cause.to_owned());
        let mapping = &writer.target_plan.mappings[0].name;
        if !self
            .run
            .copier
            .target
            .rejects()
            .is_discarded(mapping, &reject)
        {
            self.count_reject(writer, reject);
        }
    }

    fn count_reject(&mut self, writer: &Writer, reject: Reject) {
        if self.failure.is_none() {
            let mapping = &writer.target_plan.mappings[0].name;
            let earlier = self.earlier_rejects + self.table.rows.reject as u64;
            let rejects = self.run.copier.target.rejects();
            self.failure = rejects.check_count(mapping, &reject, earlier).err();
        }
        if self.table.count(Fate::Reject) {
            self.table.samples.push(Sample {
                kind: Fate::Reject,
                key: reject.key,
                columns: Vec::new(),
                cause: Some(reject.cause),
            });
        }
    }

    fn check_share(&mut self, sheet: &Sheet) {
        let figures = self.run.copier.progress.figures();
        let mappings = sheet.writers.iter().flat_map(|it| &it.target_plan.mappings);
        let tables = mappings.filter_map(|mapping| figures.tables.get(&mapping.name));
        let counts = Counts {
            read: tables.map(|table| table.counts.read).sum(),
            rejected: self.table.rows.reject as u64,
            ..Counts::default()
        };
        let verdict = self
            .run
            .copier
            .target
            .check_reject_share(&self.table.target, counts);
        self.failure = self.failure.take().or(verdict.err());
    }
}
