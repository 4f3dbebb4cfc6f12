//! Finds, without writing, all that would stop a run.

use std::collections::BTreeMap;
use std::sync::Arc;

use redoflow_core::db::Pool;
use redoflow_core::db::Privilege;
use redoflow_core::{Error, Result, error};
use redoflow_crds::state::job::TableCheckpoint;
use redoflow_crds::{JobTable, LateCommits, SyncJobSpec, WriteMode};

use super::endless;
use super::resume::{Evidence, Resumption, foreseen};
use super::shares::Part;
use super::survey::Survey;
use super::watermark::Watcher;
use crate::Context;
use crate::plan::{Entry, Plan, Planner, Problem, TargetPlan};
use crate::rights::{Privileges, try_rights};
use crate::write::{ClaimedOwnership, LedgerReader, SavedMarker, require_own_scope};

/// The plan, with every problem in it.
pub async fn check(written: &SyncJobSpec, context: &Context) -> Result<Plan> {
    let spec = super::resolve_variables(written, context).await?;
    let mut planner = Planner::open(&spec.common, Entry::of_job(&spec), context)
        .await?
        .for_writer(ClaimedOwnership(context.clone()));
    super::attempt::recall_layouts(&mut planner, context).await?;
    let mut plan = planner.resolve().await?;
    plan.problems.extend(spec_problems(written, &plan));
    let checkpoint = context.store.load().await?.checkpoint;
    let saved = checkpoint.job.unwrap_or_default().tables;
    let evidence = Evidence {
        markers: markers_for_resuming(&plan, &saved, context).await?,
        lineage: checkpoint.lineage,
        last_append: None,
    };
    let source = plan.source.clone();
    let survey = Survey::take(&spec, &plan).await?;
    let watcher = Watcher {
        source: &source,
        survey: &survey,
        progress: &context.progress,
    };
    for target_plan in plan.target_plans.clone() {
        let mut errors = probe(&spec, &plan, &target_plan, watcher, &saved).await;
        if errors.is_empty() {
            let entry = &spec.tables[target_plan.entry.index];
            let resumed = try_resuming(&plan, entry, &target_plan, &evidence, &saved).await;
            errors.extend(resumed.err());
        }
        for error in errors {
            if error.reason.is_transient() {
                return Err(error);
            }
            let error = error.at(target_plan.entry.path());
            if !plan.problems.iter().any(|known| known.error == error) {
                plan.problems.push(Problem {
                    entry: target_plan.entry.index,
                    target: Some(target_plan.table.name.clone()),
                    error,
                });
            }
        }
    }
    try_rights(&mut plan, &spec.common, &context.writer).await?;
    plan.notes.log();
    Ok(plan)
}

/// What only a SyncJob can get wrong. `spec` is as it was written, with its variables.
pub(super) fn spec_problems(spec: &SyncJobSpec, plan: &Plan) -> Vec<Problem> {
    let problem = |target_plan: &Arc<TargetPlan>| {
        let error = endless::repeats_rows(spec, target_plan)
            .or_else(|| endless::deletes_earlier_rows(spec, target_plan))
            .or_else(|| lacks_sql(&spec.tables[target_plan.entry.index], &plan.target))?;
        Some(Problem {
            entry: target_plan.entry.index,
            target: Some(target_plan.table.name.clone()),
            error: error.at(target_plan.entry.path()),
        })
    };
    plan.target_plans.iter().filter_map(problem).collect()
}

fn lacks_sql(entry: &JobTable, target: &Pool) -> Option<Error> {
    let capabilities = target.dialect().capabilities();
    let cause = match target.sql().err()? {
        _ if capabilities.is_store() => format!("{} runs no SQL", capabilities.name),
        error => error.message,
    };
    let compares_keys = entry
        .deletes
        .iter()
        .any(|it| it.compare_keys_every.is_some());
    let options = [
        ("preSql", !entry.pre_sql.is_empty()),
        ("postSql", !entry.post_sql.is_empty()),
        (
            "deletes.compareKeysEvery",
            !capabilities.is_store() && compares_keys,
        ),
    ];
    let (option, _) = options.into_iter().find(|(_, is_set)| *is_set)?;
    Some(error!(InvalidSpec, "{cause}; leave out `{option}`"))
}

async fn probe(
    spec: &SyncJobSpec,
    plan: &Plan,
    target_plan: &TargetPlan,
    watcher: Watcher<'_>,
    saved: &BTreeMap<String, TableCheckpoint>,
) -> Vec<Error> {
    let entry = &spec.tables[target_plan.entry.index];
    let mut errors = plan.probe(target_plan).await;
    if errors.is_empty()
        && target_plan.entry.mode == WriteMode::Overwrite
        && target_plan.ddl.is_empty()
    {
        errors.extend(
            require_own_scope(&plan.target, target_plan, &plan.target_plans)
                .await
                .err(),
        );
    }
    if errors.is_empty() {
        errors.extend(
            super::first_rows::require_a_way_in(plan, target_plan)
                .await
                .err(),
        );
    }
    for mapping in &target_plan.mappings {
        if let Some(watermark) = target_plan.watermark(entry).filter(|_| errors.is_empty()) {
            let position = saved
                .get(&mapping.name)
                .and_then(|saved| foreseen(plan, entry, target_plan, mapping, saved));
            errors.extend(
                watcher
                    .watch(watermark, target_plan, mapping, &mapping.rows.scan)
                    .check(position)
                    .await
                    .err(),
            );
        }
    }
    errors
}

/// They matter only to an interrupted load.
async fn markers_for_resuming(
    plan: &Plan,
    saved: &BTreeMap<String, TableCheckpoint>,
    context: &Context,
) -> Result<Option<BTreeMap<String, SavedMarker>>> {
    let target = &plan.target;
    let is_interrupted = saved.values().any(|table| table.pass.is_some());
    if !is_interrupted || !target.dialect().capabilities().has_transactions() {
        return Ok(None);
    }
    let ledger = LedgerReader::open(target, context).await?;
    ledger.markers(target).await.map(Some)
}

/// Fails if a run could not finish the interrupted load of a table without a key.
async fn try_resuming(
    plan: &Plan,
    entry: &JobTable,
    target_plan: &TargetPlan,
    evidence: &Evidence,
    saved: &BTreeMap<String, TableCheckpoint>,
) -> Result<()> {
    // `preSql` may empty the table.
    if !target_plan.exists || target_plan.is_idempotent() || !entry.pre_sql.is_empty() {
        return Ok(());
    }
    let resumption = Resumption {
        plan,
        entry,
        target_plan,
        evidence,
        target_is_empty: false,
        has_post_sql: false,
        after_pre_sql: false,
    };
    for mapping in &target_plan.mappings {
        let interrupted = saved.get(&mapping.name).filter(|it| it.pass.is_some());
        let part = Part {
            name: mapping.name.clone(),
            scan: mapping.rows.scan.clone(),
        };
        let Err(refusal) = resumption.position(mapping, &part, interrupted.cloned()) else {
            continue;
        };
        let rows = target_plan.owned_rows(plan.target.sql()?, []);
        if plan.target.has_rows(&rows).await? {
            return Err(refusal);
        }
    }
    Ok(())
}

pub async fn privileges(spec: &SyncJobSpec, plan: &Plan) -> Result<Privileges> {
    let mut needs = Privileges::of(plan, &spec.common).await?;
    for target_plan in &plan.target_plans {
        let watermark = target_plan.watermark(&spec.tables[target_plan.entry.index]);
        needs.source.extend(
            watermark
                .filter(|watermark| watermark.late_commits() == LateCommits::Track)
                .map(|_| Privilege::SeeTransactions),
        );
    }
    Ok(needs)
}
