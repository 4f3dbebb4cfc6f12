//! `preSql` and `postSql`, each once in a run however often that is attempted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redoflow_core::{Result, bail, names};
use redoflow_crds::SyncJobSpec;

use super::landing::{after_post_sql, before_post_sql};
use super::run::Run;
use super::running::RunningTasks;
use super::shares::Task;
use crate::plan::Plan;

/// For `--table`. Statements that empty, or pass on, all of an entry's tables would lose the rows
/// of those that are not copied.
pub(super) fn require_whole_entries(spec: &SyncJobSpec, plan: &Plan) -> Result<()> {
    for target_plan in &plan.target_plans {
        let entry = &spec.tables[target_plan.entry.index];
        let has_statements = !entry.pre_sql.is_empty() || !entry.post_sql.is_empty();
        if has_statements && plan.passed_over.contains(&target_plan.entry.index) {
            bail!(
                InvalidSpec,
                "--table: the preSql and postSql of {} are for all its tables, so {} cannot run \
                 alone; give it an entry of its own, or run all tables",
                target_plan.entry.path(),
                target_plan.table.name
            );
        }
    }
    Ok(())
}

/// The entries that have tasks here and have not failed, in the spec's order, each with its digest.
fn sound_entries(run: &Run, running: &RunningTasks) -> BTreeMap<usize, String> {
    let indexes = running
        .tasks
        .iter()
        .map(|task| task.target_plan.entry.index)
        .filter(|index| !running.failed_entries.contains(index));
    let digest = |index: usize| names::digest(serde_json::to_string(&run.spec.tables[index]));
    indexes
        .collect::<BTreeSet<_>>()
        .into_iter()
        .map(|index| (index, digest(index)))
        .collect()
}

/// The entries whose `preSql` this run has yet to run.
pub(super) fn due_pre_sql(run: &Run, running: &RunningTasks) -> BTreeMap<usize, String> {
    let mut entries = sound_entries(run, running);
    entries.retain(|&index, digest| {
        !run.spec.tables[index].pre_sql.is_empty()
            && !run
                .positions
                .change_run(|run| run.prepared.contains(digest))
    });
    entries
}

/// Gives the entries whose `preSql` ran now. That is saved together with the positions that it
/// voids.
pub(super) async fn run_pre_sql(run: &Run, running: &mut RunningTasks) -> BTreeMap<usize, String> {
    let mut ran = BTreeMap::new();
    for (index, digest) in due_pre_sql(run, running) {
        let statements = &run.spec.tables[index].pre_sql;
        match run.copier.target.pool().execute(statements).await {
            Ok(()) => _ = ran.insert(index, digest),
            Err(error) => {
                running
                    .errors
                    .push(error.at(format_args!("spec.tables[{index}].preSql")));
                running.failed_entries.insert(index);
            }
        }
    }
    // Without its `preSql`, no table of an entry may be written.
    for task in running.tasks.extract_if(.., |task| {
        running
            .failed_entries
            .contains(&task.target_plan.entry.index)
            && !run.entry(task).pre_sql.is_empty()
    }) {
        running
            .failed_tables
            .insert(task.target_plan.table.name.clone());
    }
    ran
}

/// `empty` were so when the run began.
pub(super) async fn run_post_sql(
    run: &Run,
    running: &mut RunningTasks,
    empty: &[Arc<Task>],
) -> Result<()> {
    let mut entries = sound_entries(run, running);
    entries.retain(|&index, digest| {
        !run.spec.tables[index].post_sql.is_empty()
            && !run
                .positions
                .change_run(|run| run.concluded.contains(digest))
    });
    if entries.is_empty() {
        return Ok(());
    }
    let sizes = before_post_sql(run, &running.tasks).await?;
    for (index, digest) in entries {
        // `postSql` may move the rows on, after which they must not be looked for, or written,
        // again.
        run.positions.save().await?;
        match run
            .copier
            .target
            .pool()
            .execute(&run.spec.tables[index].post_sql)
            .await
        {
            Ok(()) => _ = run.positions.change_run(|run| run.concluded.insert(digest)),
            Err(error) => running
                .errors
                .push(error.at(format_args!("spec.tables[{index}].postSql"))),
        }
    }
    after_post_sql(run, &running.tasks, &sizes, empty).await
}
