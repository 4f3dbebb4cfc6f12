//! Copies a run's tables in rounds. One is enough, unless an old pass had to be finished first.

use std::sync::Arc;

use futures::future::join_all;
use redoflow_core::db::{Connection, Snapshot};
use redoflow_core::{Reason, Result};
use tokio::sync::Semaphore;

use super::clashes::refuse_clashes;
use super::first_load::NewTables;
use super::group::{Group, Round, are_tied, connected};
use super::key_comparison::KeyComparisons;
use super::pass::Passes;
use super::rejects::Rejects;
use super::run::{Run, can_repeat};
use super::running::{RunningTasks, contains};
use super::shares::Task;
use crate::copy::hold_snapshot;

/// Which of an attempt's rounds it is.
#[derive(Clone, Copy, PartialEq)]
enum RoundOrder {
    First,
    Later,
}

pub(super) struct Rounds<'a> {
    pub run: &'a Run,
    pub rejects: &'a Rejects<'a>,
    pub passes: Passes<'a>,
    pub key_comparisons: KeyComparisons<'a>,
}

impl<'a> Rounds<'a> {
    pub fn new(rejects: &'a Rejects<'a>, created: NewTables) -> Self {
        let run = rejects.run;
        Rounds {
            run,
            rejects,
            passes: Passes {
                run,
                rejects,
                created,
            },
            key_comparisons: KeyComparisons { run, rejects },
        }
    }

    /// Copies every table that an earlier attempt has not finished. `empty` are those whose target
    /// has no rows.
    pub async fn copy_all(&self, running: &mut RunningTasks, empty: &[Arc<Task>]) -> Result<()> {
        self.key_comparisons.run_early(running).await;
        let tasks = running.tasks.clone();
        let unfinished = tasks
            .iter()
            .filter(|task| !self.run.is_finished(task))
            .cloned()
            .collect();
        let again = self
            .round(running, tasks, unfinished, empty, RoundOrder::First)
            .await?;
        self.repeat(running, again).await
    }

    /// Copies `tasks` once more.
    pub async fn repeat(
        &self,
        running: &mut RunningTasks,
        mut tasks: Vec<Arc<Task>>,
    ) -> Result<()> {
        while !tasks.is_empty() {
            tasks = self
                .round(running, tasks.clone(), tasks, &[], RoundOrder::Later)
                .await?;
        }
        Ok(())
    }

    /// One pass over each of `copying`, and what follows the last pass for each of `tasks`.
    /// It gives those that need another round, as after finishing an old pass.
    async fn round(
        &self,
        running: &mut RunningTasks,
        mut tasks: Vec<Arc<Task>>,
        copying: Vec<Arc<Task>>,
        empty: &[Arc<Task>],
        order: RoundOrder,
    ) -> Result<Vec<Arc<Task>>> {
        let mut resumed = tasks.clone();
        resumed.retain(|task| {
            order == RoundOrder::First
                && (!contains(&copying, task) || self.run.has_done_ranges(task))
        });
        let mut again = running
            .each(copying.clone(), |task| async move {
                self.passes.plan(&task).await
            })
            .await;
        // A range that commits must find its pass in the saved state.
        self.run.positions.save().await?;
        let copying = running.still_in(copying);
        tasks.retain(|task| !contains(&again, task));
        let (snapshot, _holder) = self.snapshot(&copying).await?.unzip();
        refuse_clashes(self.run, running, &copying, snapshot.as_ref()).await;
        let round = Round {
            copying: &copying,
            concluding: &tasks,
            empty,
            failed_tables: &running.failed_tables.clone(),
            snapshot: snapshot.as_ref(),
            own_moments: Semaphore::new(self.run.copier.source.size()),
        };
        let groups = connected(&running.tasks, |one, other| {
            are_tied(&one.target_plan, &other.target_plan)
        });
        let outcomes = join_all(
            groups
                .iter()
                .map(|group| Group::run(self, &round, group.clone())),
        )
        .await;
        for (group, failures) in groups.into_iter().zip(outcomes) {
            // What an earlier attempt wrote is of another moment, so its rows may not fit those of
            // this one.
            let is_resumed = group.iter().any(|task| contains(&resumed, task));
            let mut must_repeat = false;
            for (task, error) in failures {
                if is_resumed && error.reason == Reason::RowRejected && rows_interact(&task) {
                    must_repeat = true;
                } else {
                    running.fail(&task, error);
                }
            }
            if must_repeat {
                again.retain(|task| !contains(&group, task));
                again.extend(
                    group
                        .into_iter()
                        .filter(|task| can_repeat(task) || !self.run.is_finished(task)),
                );
            }
        }
        Ok(running.still_in(again))
    }

    /// Whether the reads of `tasks` must agree: a table's ranges, or parents and children.
    pub fn needs_one_moment(&self, tasks: &[Arc<Task>]) -> bool {
        let is_divided = |task: &Arc<Task>| {
            let passes = task
                .parts
                .iter()
                .filter_map(|part| self.run.positions.get(&part.name).pass);
            passes
                .zip(&task.target_plan.mappings)
                .any(|(pass, mapping)| {
                    !pass.cuts.is_empty()
                        || pass.full
                            && crate::copy::range_count(mapping.table.estimated_rows, 1) > 1
                })
        };
        let is_tied = |(place, task): (usize, &Arc<Task>)| {
            tasks[..place]
                .iter()
                .any(|earlier| are_tied(&earlier.target_plan, &task.target_plan))
        };
        tasks.iter().any(is_divided) || tasks.iter().enumerate().any(is_tied)
    }

    /// One moment for all reads, where they need one and the source can share it. It lasts while
    /// its connection does.
    async fn snapshot(
        &self,
        tasks: &[Arc<Task>],
    ) -> Result<Option<(Snapshot, Box<dyn Connection>)>> {
        if !self.needs_one_moment(tasks) {
            return Ok(None);
        }
        hold_snapshot(
            &self.run.copier.source,
            tasks
                .iter()
                .flat_map(|task| &task.target_plan.mappings)
                .collect(),
        )
        .await
    }
}

/// Whether one row may be refused for the lack, or the presence, of another.
fn rows_interact(task: &Task) -> bool {
    let table = &task.target_plan.table;
    task.target_plan.rows_can_collide() || table.has_children() || !table.foreign_keys.is_empty()
}
