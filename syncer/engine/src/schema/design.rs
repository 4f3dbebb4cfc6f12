//! Works out a plan's [`Blueprint`], and completes the DDL of its new tables. It changes nothing.

use futures::{StreamExt, TryStreamExt, stream};
use redoflow_core::{Result, bail};

use super::pairing::Pairing;
use super::record::Record;
use super::steps::Scheduler;
use super::translator::Languages;
use super::{Blueprint, creation, leftovers, namespaces, partitions, references, rules};
use crate::plan::{Plan, Planner, TargetPlan};

/// `target_plans` are to become `plan`'s.
pub(crate) async fn design(
    planner: &Planner<'_>,
    plan: &mut Plan,
    target_plans: &mut [TargetPlan],
) -> Result<Blueprint> {
    let mut blueprint = Blueprint::default();
    leftovers::note_objects(planner, plan).await?;
    if planner.spec.copy_schema() {
        blueprint = copy_schema(planner, plan, target_plans).await?;
    }
    blueprint.missing_schemas = namespaces::create_missing(&plan.target, target_plans).await?;
    Ok(blueprint)
}

async fn copy_schema(
    planner: &Planner<'_>,
    plan: &mut Plan,
    target_plans: &mut [TargetPlan],
) -> Result<Blueprint> {
    let Some(languages) = Languages::of(&planner.source, &planner.target).await? else {
        bail!(
            InvalidSpec,
            "spec.copySchema: {} takes no defaults, indexes or constraints from redoflow; \
             leave it out",
            planner.target.dialect().capabilities().name
        );
    };
    let record = Record::read(&planner.target, &planner.writer).await?;
    let readings: Vec<_> = target_plans
        .iter()
        .map(|target_plan| Pairing::read(planner, target_plan, &record, languages))
        .collect();
    let readings = stream::iter(readings).buffered(planner.source.size());
    let mut pairings: Vec<Pairing> = readings.try_collect().await?;
    for pairing in &mut pairings {
        pairing.note_limits(&mut plan.notes);
        rules::compare_exactly(pairing, languages);
    }
    references::align_types(&mut pairings, languages);
    partitions::choose(&mut pairings, languages, &mut plan.notes);
    rules::translate(&mut pairings, languages, &mut plan.notes);

    let mut blueprint = Blueprint::default();
    let known = leftovers::target_sequences(planner, &pairings, languages).await?;
    creation::complete(&pairings, target_plans, languages, &known, &mut plan.notes);
    leftovers::copy_free_sequences(planner, &pairings, languages, &known, plan, &mut blueprint)
        .await?;
    Scheduler::new(planner, &record, languages, &pairings)
        .await?
        .schedule(plan, &mut blueprint);
    Ok(blueprint)
}
