//! Works out a plan's [`Blueprint`], and completes the DDL of its new tables. It changes nothing.

use futures::{StreamExt, TryStreamExt, stream};
use redoflow_core::{Result, bail};

use super::creation::Creator;
use super::pairing::Pairing;
use super::record::Record;
use super::sequence_names::SequenceNames;
use super::steps::Scheduler;
use super::translator::Languages;
use super::{Blueprint, leftovers, namespaces, partitions, references, rules};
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
        rules::ignore_final_blanks(pairing, languages);
        rules::compare_exactly(pairing, languages);
    }
    let mut blueprint = Blueprint {
        writer: planner.writer.clone(),
        ..Blueprint::default()
    };
    references::align_types(&mut pairings, languages);
    partitions::choose(
        &mut pairings,
        languages,
        &record,
        &mut plan.notes,
        &mut blueprint,
    );
    rules::translate(&mut pairings, languages, &mut plan.notes);

    let mut sequences = SequenceNames::read(planner, &pairings, &record, languages).await?;
    let mut creator = Creator {
        pairings: &pairings,
        languages,
        record: &record,
        sequences: &mut sequences,
        blueprint: &mut blueprint,
        notes: &mut plan.notes,
    };
    creator.complete(target_plans);
    leftovers::copy_free_sequences(
        planner,
        &pairings,
        languages,
        &mut sequences,
        plan,
        &mut blueprint,
    )
    .await?;
    blueprint.claims = sequences.into_claims();
    leftovers::note_unseen(planner, &pairings, languages, plan, &mut blueprint).await?;
    Scheduler::new(planner, &record, languages, &pairings)
        .await?
        .schedule(plan, &mut blueprint);
    Ok(blueprint)
}
