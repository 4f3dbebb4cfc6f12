//! Takes up the saved positions that still hold, and drops those of targets that have been emptied.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redoflow_core::Result;
use redoflow_crds::state::job::TableCheckpoint;

use super::positions::{mapping_of, worker_of};
use super::resume::{Evidence, Resumption, marker};
use super::run::Run;
use super::running::{RunningTasks, contains};
use super::shares::Task;
use crate::plan::Plan;

/// `prepared` has the entries whose `preSql` has just run, and `empty` the tasks whose target has
/// no rows.
pub(super) async fn recover_positions(
    run: &Run,
    running: &mut RunningTasks,
    plan: &Plan,
    evidence: &Evidence,
    prepared: &BTreeMap<usize, String>,
    empty: &[Arc<Task>],
) -> Result<()> {
    let planned: BTreeSet<&str> = plan
        .target_plans
        .iter()
        .flat_map(|target_plan| &target_plan.mappings)
        .map(|mapping| mapping.name.as_str())
        .collect();
    // In a preview the table may be yet to be created. A file never exists, and keeps its marks.
    let is_table = |task: &Task| task.target_plan.exists || !task.target_plan.ddl.is_empty();
    let emptied = empty
        .iter()
        .filter(|task| is_table(task) && !run.is_drained(task));
    let emptied: BTreeSet<&str> = emptied
        .flat_map(|task| &task.target_plan.mappings)
        .map(|mapping| mapping.name.as_str())
        .collect();
    let under_way = if evidence.markers.is_none() {
        under_way(run, empty).await?
    } else {
        BTreeSet::new()
    };
    // This is saved before any row is written, or another worker would find the table filling and
    // trust its position.
    let is_void = |mapping: &str, table: &TableCheckpoint| {
        let had_rows = if under_way.contains(mapping) {
            table.has_rows
        } else {
            table.may_have_rows()
        };
        had_rows && emptied.contains(mapping) || plan.is_whole() && !planned.contains(mapping)
    };
    let mut saved = run.positions.save_without(is_void).await?;
    for task in running.tasks.clone() {
        let target_plan = &*task.target_plan;
        let target_is_empty = contains(empty, &task);
        let after_pre_sql = prepared.contains_key(&target_plan.entry.index);
        let resumption = Resumption {
            plan,
            entry: run.entry(&task),
            target_plan,
            evidence,
            target_is_empty,
            has_post_sql: run.survey.has_post_sql,
            after_pre_sql,
        };
        for (mapping, part) in task.mappings() {
            run.context.progress.table(&mapping.name, |_| {});
            match resumption.position(mapping, part, saved.remove(&part.name)) {
                Ok(position) => run.positions.take_up(&part.name, position),
                Err(error) => running.fail(&task, error),
            }
        }
        // A person has had to act since, and the rows of the finished ranges may have changed by
        // now.
        if run.positions.follows_failure {
            run.abandon_passes(&task);
        }
    }
    run.positions.change_run(|run| {
        run.concluded
            .retain(|digest| !prepared.values().any(|ran| ran == digest));
        run.prepared.extend(prepared.values().cloned());
    });
    Ok(())
}

/// The mappings whose empty target proves nothing, where that cannot be fenced: a killed run's rows
/// may yet arrive, and only the same pass would not add them again.
async fn under_way<'a>(run: &Run, empty: &'a [Arc<Task>]) -> Result<BTreeSet<&'a str>> {
    let mut mappings = BTreeSet::new();
    let keyless: Vec<_> = empty
        .iter()
        .filter(|task| !task.target_plan.is_idempotent())
        .collect();
    if keyless.is_empty() {
        return Ok(mappings);
    }
    let saved = run.positions.save_without(|_, _| false).await?;
    for task in keyless {
        // In this order, since a target plan may land between the two questions.
        if !has_landed(run, task, &saved).await? || !run.target_is_empty(task).await? {
            mappings.extend(
                task.target_plan
                    .mappings
                    .iter()
                    .map(|mapping| mapping.name.as_str()),
            );
        }
    }
    Ok(mappings)
}

/// Whether any range of an unfinished pass has become visible.
async fn has_landed(
    run: &Run,
    task: &Task,
    saved: &BTreeMap<String, TableCheckpoint>,
) -> Result<bool> {
    let is_its_own = |name: &str| {
        task.target_plan
            .mappings
            .iter()
            .any(|mapping| mapping.name == mapping_of(name))
    };
    for (name, table) in saved.iter().filter(|(name, _)| is_its_own(name)) {
        let Some(pass) = &table.pass else { continue };
        let worker = worker_of(name).unwrap_or(run.context.options.share.index);
        for range in 0..=pass.cuts.len() {
            if run
                .copier
                .target
                .has_landed(
                    &task.target_plan.table.name,
                    worker,
                    &marker(name, table, pass, range),
                )
                .await?
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
