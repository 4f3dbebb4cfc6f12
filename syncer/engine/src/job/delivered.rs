//! Which source rows a repair may add to a table without a key, so that no later run adds them
//! again.

use redoflow_core::{Result, bail};
use redoflow_crds::{SyncJobSpec, WriteMode};

use super::survey::Survey;
use super::watermark::Watcher;
use crate::Context;
use crate::plan::{Plan, TargetPlan};

/// For each mapping, a predicate on the rows that no run will read again, or `None` for all of
/// them. `spec` must have its variables filled in.
pub async fn delivered_rows(
    spec: &SyncJobSpec,
    plan: &Plan,
    target_plan: &TargetPlan,
    context: &Context,
) -> Result<Vec<Option<String>>> {
    if target_plan.is_idempotent() || target_plan.entry.mode == WriteMode::Overwrite {
        return Ok(Vec::new());
    }
    let saved = context
        .store
        .load()
        .await?
        .checkpoint
        .job
        .unwrap_or_default()
        .tables;
    let watcher = Watcher {
        source: &plan.source,
        survey: &Survey::default(),
        progress: &context.progress,
    };
    let mut predicates = Vec::new();
    for mapping in &target_plan.mappings {
        let position = saved.get(&mapping.name);
        let watermark = target_plan.watermark(&spec.tables[target_plan.entry.index]);
        if position.map_or(watermark.is_some(), |position| position.pass.is_some()) {
            bail!(
                StateMissing,
                "{}: with no key, the next run would add repaired rows again; let a run finish, and repair with its --state",
                mapping.name
            );
        }
        if let Some(column) = position.and_then(|position| position.keyless.unlike.first()) {
            bail!(
                KeyMissing,
                "{}: with no key, a repair would add the rows again that were written before {column} was changed; \
                 `redoflow run --full` adds only those that are missing",
                mapping.name
            );
        }
        let predicate = watermark.zip(position).map(|(spec, position)| {
            watcher
                .watch(spec, target_plan, mapping, &mapping.rows.scan)
                .predicate_up_to(&position.watermarks)
        });
        predicates.push(predicate.transpose()?.flatten());
    }
    Ok(predicates)
}
