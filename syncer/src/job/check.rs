//! Finds, without writing, all that would stop a run.

use redoflow_crds::{LateCommits, SyncJobSpec};

use super::watermark::Watch;
use crate::db::Privilege;
use crate::plan::{Entry, Load, Plan, Planner, Privileges, Problem};
use crate::{Context, Error, Result};

/// The plan, with every problem in it.
pub async fn check(spec: &SyncJobSpec, context: &Context) -> Result<Plan> {
    let spec = super::resolve_variables(spec, context).await?;
    let mut planner = Planner::open(&spec.common, Entry::of_job(&spec), context).await?;
    super::attempt::recall_layouts(&mut planner, context).await?;
    let mut plan = planner.resolve().await?;
    for load in plan.loads.clone() {
        for error in probe(&spec, &plan, &load, context).await {
            if error.reason.is_transient() {
                return Err(error);
            }
            let error = error.at(load.entry.path());
            if !plan.problems.iter().any(|known| known.error == error) {
                plan.problems.push(Problem { entry: load.entry.index, target: Some(load.table.name.clone()), error });
            }
        }
    }
    Ok(plan)
}

async fn probe(spec: &SyncJobSpec, plan: &Plan, load: &Load, context: &Context) -> Vec<Error> {
    let mut errors = plan.probe(load).await;
    for feed in &load.feeds {
        if let Some(watermark) = spec.tables[load.entry.index].watermark.as_ref().filter(|_| errors.is_empty()) {
            let watch = Watch {
                source: &plan.source,
                spec: watermark,
                feed,
                scan: &feed.rows.scan,
                exactly_once: !load.is_idempotent(),
            };
            errors.extend(watch.check(&context.progress).await.err());
        }
    }
    errors
}

pub async fn privileges(spec: &SyncJobSpec, plan: &Plan) -> Result<Privileges> {
    let mut needs = Privileges::of(plan, &spec.common).await?;
    for load in &plan.loads {
        let watermark = spec.tables[load.entry.index].watermark.as_ref();
        needs.source.extend(
            watermark
                .filter(|watermark| watermark.late_commits() == LateCommits::Track)
                .map(|_| Privilege::SeeTransactions),
        );
    }
    Ok(needs)
}
