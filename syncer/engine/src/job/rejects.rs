//! Tries again the rows that earlier runs rejected, and removes the records of those that have
//! landed.
//!
//! A row that is refused again replaces its own record. So once a table's rows have all been tried,
//! each record that this run has not written is out of date.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use redoflow_core::data::{self, Batch, Column, Type};
use redoflow_core::db::{Action, KEYS_PER_LOOKUP};
use redoflow_core::{Reason, RejectKind, Result};

use super::landing_rejects;
use super::outstanding::{Outstanding, Record};
use super::run::{Run, can_repeat};
use super::running::RunningTasks;
use super::shares::Task;
use crate::copy::{Transfer, value_from_text};
use crate::plan::{Plan, TargetPlan};
use crate::write::{Backlog, RecordId};

/// Past this many, reading the whole table is about as quick as looking the keys up.
const MOST_KEYS: usize = 10_000;

pub(super) struct Rejects<'a> {
    pub run: &'a Run,
    pub outstanding: Outstanding,
}

impl Rejects<'_> {
    /// Somebody has removed records since the last run, so only the whole table shows which rows
    /// are missing.
    pub fn has_lost_records(&self, task: &Task) -> bool {
        self.outstanding.of(&task.target_plan).len()
            < self.run.positions.get(&task.parts[0].name).rejects
    }

    /// For the next run's [`Rejects::has_lost_records`].
    pub async fn count_records(&self, plan: &Plan, running: &RunningTasks) -> Result<()> {
        let left = Outstanding::read(plan, &self.run.copier.target, &self.run.spec).await?;
        for task in running.tasks.iter().filter(|task| task.leads) {
            self.run.positions.change(&task.parts[0].name, |table| {
                table.rejects = left.of(&task.target_plan).len()
            });
        }
        Ok(())
    }

    /// Removes the records that are out of date, and makes the resource `Degraded` for the others.
    pub async fn forget_landed(
        &self,
        running: &RunningTasks,
        all_tasks: &[Arc<Task>],
    ) -> Result<()> {
        let target = &self.run.copier.target;
        if target.rejects().tables().is_none() {
            return Ok(());
        }
        let mut outdated = Vec::new();
        let mut seen = BTreeSet::new();
        for task in all_tasks
            .iter()
            .filter(|task| task.leads && seen.insert(&task.target_plan.table.name))
        {
            let can_retry =
                self.run.can_read_again(task) || landing_rejects::scans(self, task).is_some();
            let was_tried =
                can_retry && !running.failed_tables.contains(&task.target_plan.table.name);
            let mut missing = 0;
            let mut unselected = Vec::new();
            for record in self.outstanding.of(&task.target_plan) {
                if target.rejects().has_recorded(&record.id) {
                    continue;
                } else if !was_tried {
                    missing += 1;
                } else if record.is_selected {
                    outdated.push(record.id.clone());
                } else {
                    unselected.push(record);
                }
            }
            // Those that this run selects after all have been tried by their keys.
            let landed = self.still_in_source(&task.target_plan, &unselected).await?;
            missing += unselected.len() - landed.len();
            outdated.extend(landed);
            if missing > 0 {
                let message = format!(
                    "{} still lacks rows that earlier runs rejected ({missing}); `redoflow rejects` lists them",
                    task.target_plan.table.name
                );
                self.run.context.progress.warn(
                    Reason::RowsRejected,
                    &task.target_plan.table.name.to_string(),
                    message,
                );
            }
        }
        if outdated.is_empty() {
            return Ok(());
        }
        let mut session = target.session().await?;
        session.forget_rejects(&outdated).await?;
        session.finish(&[]).await.map(drop)
    }

    /// Whether the table has rejected rows that this worker is to try again.
    pub fn must_retry(&self, task: &Task) -> bool {
        let has_rejects =
            !self.outstanding.of(&task.target_plan).is_empty() || self.has_lost_records(task);
        task.leads && has_rejects
    }

    /// Whether a table with neither key nor watermark is given the rows of an earlier run again,
    /// for the sake of those that it rejected: the same day, or the whole source once more. It must
    /// then get only what it lacks.
    pub fn need_repeated_pass(&self, task: &Task) -> bool {
        let entry = &task.target_plan.entry;
        let reads_the_same_rows = match entry.where_sql.is_some() || entry.query.is_some() {
            true => self.outstanding.selections_vary,
            false => self.run.spec.schedule.is_none(),
        };
        !can_repeat(task)
            && entry.watermark.is_empty()
            && reads_the_same_rows
            && self.run.reads_every_row(task)
            && self
                .outstanding
                .of(&task.target_plan)
                .iter()
                .any(|record| record.is_selected)
    }

    pub async fn retry(&self, task: &Task, backlog: &Backlog) -> Result<()> {
        let target_plan = &task.target_plan;
        let mut keys = Batch::new();
        let mut has_all_keys = !self.has_lost_records(task);
        for record in self.outstanding.of(target_plan) {
            let is_keyed = self.push_key(target_plan, record, &mut keys);
            has_all_keys &= is_keyed || !record.is_selected;
        }
        let mut by_key = self
            .run
            .copier
            .scans_by_key(target_plan, &keys)
            .filter(|_| has_all_keys && keys.len() <= MOST_KEYS);
        if by_key.is_some() && self.may_have_new_key(target_plan).await? {
            by_key = None;
        }
        let transfer = match by_key {
            Some(scans) if target_plan.is_idempotent() => Transfer::new(target_plan, scans),
            _ => match self.run.second_reading(task)? {
                Some(transfer) => transfer,
                None => return Ok(()),
            },
        };
        self.run
            .copier
            .copy(Transfer {
                backlog: Some(backlog.clone()),
                ..transfer
            })
            .await
            .map(drop)
    }

    /// Whether a rejected row is no longer under its key. It may have been corrected, and not
    /// deleted. Where several have one key, finding that key does not show that all of them still
    /// have it.
    async fn may_have_new_key(&self, target_plan: &TargetPlan) -> Result<bool> {
        let is_to_land =
            |record: &&Record| record.is_selected && record.id.kind() != Some(RejectKind::Removal);
        let records: Vec<&Record> = self
            .outstanding
            .of(target_plan)
            .iter()
            .filter(is_to_land)
            .collect();
        let keys: HashSet<_> = records.iter().map(|record| &record.key).collect();
        Ok(keys.len() < records.len()
            || self.still_in_source(target_plan, &records).await?.len() < records.len())
    }

    /// Appends the record's key as the target has it, and says whether it has one.
    fn push_key(&self, target_plan: &TargetPlan, record: &Record, keys: &mut Batch) -> bool {
        let key: Vec<Column> = target_plan.write.key_columns().cloned().collect();
        record.id.kind() != Some(RejectKind::Unkeyed)
            && !key.is_empty()
            && self.push_values(record, &key, keys)
    }

    /// Appends a row of the record's values in `columns`, and says whether it has them all.
    pub fn push_values(&self, record: &Record, columns: &[Column], rows: &mut Batch) -> bool {
        let limits = &self
            .run
            .copier
            .target
            .pool()
            .dialect()
            .capabilities()
            .limits;
        let mut push = |column: &Column| {
            // Where a column takes any kind of value, the text does not say which kind it was.
            if column.ty == Type::Other && limits.any_value {
                return None;
            }
            let value = value_from_text(record.key.get(&column.name)?.as_str()?, column).ok()?;
            data::fit(value.row(0).get(0), column.ty, column, limits, rows).ok()
        };
        let has_all = columns.iter().all(|column| push(column).is_some());
        if has_all {
            rows.end_row();
        } else {
            rows.abandon_row();
        }
        has_all
    }

    /// The records whose keys are among the rows that this run selects.
    async fn still_in_source(
        &self,
        target_plan: &TargetPlan,
        records: &[&Record],
    ) -> Result<Vec<RecordId>> {
        let by_key = target_plan.write.by_key(Action::Delete);
        let mut selected = Vec::new();
        for part in records.chunks(KEYS_PER_LOOKUP) {
            let mut keys = Batch::new();
            let mut ids = Vec::new();
            for record in part {
                if self.push_key(target_plan, record, &mut keys) {
                    ids.push(&record.id);
                }
            }
            if keys.is_empty() {
                continue;
            }
            let missing = self
                .run
                .copier
                .still_missing(target_plan, &by_key, &keys)
                .await?;
            for (key, id) in keys.rows().zip(ids) {
                if !missing.rows().any(|other| other == key) {
                    selected.push(id.clone());
                }
            }
        }
        Ok(selected)
    }
}
