//! Landing tables, which `postSql` passes on and empties. That is seen after it has run, and never
//! guessed.

use std::collections::BTreeMap;
use std::sync::Arc;

use redoflow_core::{Reason, Result};
use redoflow_crds::SyncJobSpec;
use redoflow_crds::state::job::TableCheckpoint;

use super::run::Run;
use super::running::contains;
use super::shares::Task;
use super::survey::has_watermark;
use crate::plan::TargetPlan;

/// A table with more rows is no landing table, and is not counted twice in each run to see whether
/// it is.
const MOST_ROWS: u64 = 1_000_000;

/// Why a target may be empty without voiding its position.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Drained {
    Seen,
    /// Its `postSql` has run with nobody looking: under an earlier release, or just before a kill.
    Presumed,
}

pub(super) fn drained(
    spec: &SyncJobSpec,
    target_plan: &TargetPlan,
    saved: &TableCheckpoint,
) -> Option<Drained> {
    let has_post_sql = |index: usize| !spec.tables[index].post_sql.is_empty();
    let has_concluded =
        saved.last_pass.is_some() && (saved.pass.is_none() || has_watermark(target_plan));
    match saved.is_landing {
        Some(true) if (0..spec.tables.len()).any(has_post_sql) => Some(Drained::Seen),
        None if has_concluded && has_post_sql(target_plan.entry.index) => Some(Drained::Presumed),
        _ => None,
    }
}

/// How many rows the tables without a key had before `postSql`, by their first position's name.
pub(super) type Sizes = BTreeMap<String, u64>;

pub(super) async fn before_post_sql(run: &Run, tasks: &[Arc<Task>]) -> Result<Sizes> {
    let mut sizes = Sizes::new();
    for task in tasks {
        let target_plan = &task.target_plan;
        if has_watermark(target_plan)
            && !target_plan.is_idempotent()
            && target_plan.table.estimated_rows < Some(MOST_ROWS)
        {
            sizes.insert(task.parts[0].name.clone(), size_of(run, task).await?);
        }
        for part in &task.parts {
            run.positions.change(&part.name, |table| {
                if table.is_landing == Some(false) {
                    table.is_landing = None;
                }
            });
        }
    }
    Ok(sizes)
}

/// `empty` were so when the run began.
pub(super) async fn after_post_sql(
    run: &Run,
    tasks: &[Arc<Task>],
    before: &Sizes,
    empty: &[Arc<Task>],
) -> Result<()> {
    for task in tasks {
        let is_empty = match run.target_is_empty(task).await {
            Err(error) if error.reason == Reason::TableNotFound => true,
            is_empty => is_empty?,
        };
        let has_shrunk = match before.get(&task.parts[0].name) {
            Some(&before) if is_empty => before > 0,
            Some(&before) => size_of(run, task).await? < before,
            None => false,
        };
        for part in &task.parts {
            let was_presumed = run.survey.drained.get(&part.name) == Some(&Drained::Presumed);
            run.positions.change(&part.name, |table| {
                // Somebody else had emptied it, so the next run fills it again.
                if was_presumed && contains(empty, task) && !is_empty && !has_shrunk {
                    table.fingerprint.clear();
                }
                table.is_landing = Some(is_empty);
                table.keyless.loses_rows |= has_shrunk;
            });
        }
    }
    Ok(())
}

async fn size_of(run: &Run, task: &Task) -> Result<u64> {
    let pool = run.copier.target.pool();
    pool.count(&task.target_plan.owned_rows(pool.dialect(), []))
        .await
        .map_err(|error| error.at(&task.target_plan.table.name))
}
