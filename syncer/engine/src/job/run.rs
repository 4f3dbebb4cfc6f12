//! What every step of a run shares, and the questions about a task that several of them ask.

use std::sync::Arc;

use jiff::Timestamp;
use redoflow_core::Result;
use redoflow_crds::{JobTable, SyncJobSpec, Watermark, WriteMode};

use super::positions::Positions;
use super::shares::{Part, Task};
use super::survey::Survey;
use super::watermark::{Watch, Watcher};
use crate::Context;
use crate::copy::{Copier, Present, Transfer};
use crate::plan::TableMapping;

pub(super) struct Run {
    /// It stays the same through all attempts.
    pub id: i64,
    pub spec: Arc<SyncJobSpec>,
    pub context: Context,
    pub copier: Copier,
    pub positions: Arc<Positions>,
    pub survey: Survey,
}

impl Run {
    pub fn entry(&self, task: &Task) -> &JobTable {
        &self.spec.tables[task.target_plan.entry.index]
    }

    pub fn watermark(&self, task: &Task) -> Option<&Watermark> {
        task.target_plan.watermark(self.entry(task))
    }

    pub fn watch<'a>(
        &'a self,
        task: &'a Task,
        mapping: &'a TableMapping,
        part: &'a Part,
    ) -> Option<Watch<'a>> {
        let spec = self.watermark(task)?;
        let watcher = Watcher {
            source: &self.copier.source,
            survey: &self.survey,
            progress: &self.context.progress,
        };
        Some(watcher.watch(spec, &task.target_plan, mapping, &part.scan))
    }

    pub async fn target_is_empty(&self, task: &Task) -> Result<bool> {
        let pool = self.copier.target.pool();
        if !task.target_plan.exists || task.target_plan.entry.mode == WriteMode::Overwrite {
            return Ok(!task.target_plan.exists);
        }
        let found = pool
            .has_rows(&task.target_plan.owned_rows(pool.dialect(), []))
            .await;
        found
            .map(|has_rows| !has_rows)
            .map_err(|error| error.at(&task.target_plan.table.name))
    }

    pub fn is_drained(&self, task: &Task) -> bool {
        task.parts
            .iter()
            .any(|part| self.survey.drained.contains_key(&part.name))
    }

    /// An earlier attempt at this run has done it. After a failure, only what cannot be repeated is
    /// left out.
    pub fn is_finished(&self, task: &Task) -> bool {
        let is_done = |part: &Part| {
            let table = self.positions.get(&part.name);
            table.pass.is_none() && table.last_pass.is_some_and(|last| last.run == self.id)
        };
        self.watermark(task).is_none()
            && !(can_repeat(task) && self.positions.follows_failure)
            && task.parts.iter().all(is_done)
    }

    pub fn has_done_ranges(&self, task: &Task) -> bool {
        task.parts.iter().any(|part| {
            self.positions
                .get(&part.name)
                .pass
                .is_some_and(|pass| !pass.done.is_empty())
        })
    }

    /// Whether the task's passes are about to read all of the target plan's rows.
    pub fn reads_every_row(&self, task: &Task) -> bool {
        let is_whole = |part: &Part| {
            self.positions
                .get(&part.name)
                .pass
                .is_some_and(|it| it.full && it.done.is_empty())
        };
        !task.is_shared() && task.parts.iter().all(is_whole)
    }

    /// The next pass then reads every range again, where that does no harm.
    pub fn abandon_passes(&self, task: &Task) {
        for part in task
            .parts
            .iter()
            .filter(|_| task.target_plan.is_idempotent())
        {
            self.positions.change(&part.name, |table| table.pass = None);
        }
    }

    /// Reads once more all rows that the passes so far have read. `None` if the target could then
    /// get some twice, or if [`catch_up`](super::keyless::catch_up) will do it.
    pub fn second_reading(&self, task: &Task) -> Result<Option<Transfer>> {
        let is_keyless = !task.target_plan.is_idempotent();
        if is_keyless && (self.watermark(task).is_some() || !self.can_compare_again(task)) {
            return Ok(None);
        }
        let mut scans = Vec::new();
        for (index, (mapping, part)) in task.mappings().enumerate() {
            let marks = self.positions.get(&part.name).watermarks;
            let from_start = self
                .watch(task, mapping, part)
                .map(|watch| watch.predicate_up_to(&marks));
            scans.push((
                index,
                mapping
                    .rows
                    .scan
                    .clone()
                    .and(from_start.transpose()?.flatten()),
            ));
        }
        let present = is_keyless.then(|| Present::in_target(&task.target_plan, &self.copier));
        Ok(Some(Transfer {
            present,
            ..Transfer::new(&task.target_plan, scans)
        }))
    }

    /// Whether this run's passes, or else a second reading, come to every row that earlier runs
    /// rejected.
    pub fn can_read_again(&self, task: &Task) -> bool {
        can_repeat(task) || self.can_compare_again(task)
    }

    /// Whether a table without a key shows which rows it has had. A second reading would not see
    /// those that wait for their parents.
    fn can_compare_again(&self, task: &Task) -> bool {
        let is_landing =
            |(mapping, part): (&TableMapping, &Part)| match self.watch(task, mapping, part) {
                Some(watch) => watch.is_landing(&self.positions.get(&part.name)),
                None => self.is_drained(task) || task.target_plan.parents().next().is_some(),
            };
        task.target_plan.entry.mode == WriteMode::Insert && !task.mappings().any(is_landing)
    }
}

pub(super) fn is_due(last: Option<Timestamp>, every: redoflow_crds::Duration) -> bool {
    last.is_none_or(|last| last.duration_until(Timestamp::now()).unsigned_abs() >= every.get())
}

pub(super) fn can_repeat(task: &Task) -> bool {
    task.target_plan.is_idempotent() || task.target_plan.entry.mode == WriteMode::Overwrite
}
