//! The steps of one attempt at a run. A table that fails drops out, with the tables that depend on
//! it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use redoflow_core::db::TableName;
use redoflow_core::{Error, Reason, Result};
use redoflow_crds::{JobTable, SyncJobSpec};

use super::first_load::NewTables;
use super::outstanding::Outstanding;
use super::positions::{Positions, mapping_of};
use super::rejects::Rejects;
use super::resume::Evidence;
use super::rounds::Rounds;
use super::run::Run;
use super::running::RunningTasks;
use super::shares::Task;
use super::survey::{self, Survey};
use super::{
    Times, claims, keyless, landing_rejects, recovery, restart, shares, statements, target_probe,
    triggered,
};
use crate::Context;
use crate::copy::Copier;
use crate::plan::{Plan, Planner, Problem, TargetPlan};
use crate::schema::Finisher;
use crate::write::journal::{Occasion, RunFacts};
use crate::write::{Takeover, Target};

const SAVE_EVERY: Duration = Duration::from_secs(1);

/// Lets planning tell which source columns have changed since the last run.
pub(super) async fn recall_layouts(planner: &mut Planner<'_>, context: &Context) -> Result<()> {
    let saved = context
        .store
        .load()
        .await?
        .checkpoint
        .job
        .unwrap_or_default()
        .tables;
    planner.layouts = saved
        .into_iter()
        .map(|(name, table)| (mapping_of(&name).to_owned(), table.layout))
        .collect();
    planner.knows_past_runs = true;
    Ok(())
}

/// Fails unless some tables can run. `spec` is `written` with its variables filled in.
pub(super) async fn plan(
    spec: &SyncJobSpec,
    written: &SyncJobSpec,
    planner: &mut Planner<'_>,
    context: &Context,
) -> Result<Plan> {
    recall_layouts(planner, context).await?;
    let mut plan = planner.resolve().await?;
    plan.problems
        .extend(super::check::spec_problems(written, &plan));
    let is_invalid = |problem: &Problem| problem.error.reason == Reason::InvalidSpec;
    if plan.target_plans.is_empty() || plan.problems.iter().any(is_invalid) {
        plan.require_sound()?;
    }
    statements::require_whole_entries(spec, &plan)?;
    Ok(plan)
}

/// The target tables of the target plans that `is_chosen`.
pub(super) fn tables(plan: &Plan, is_chosen: fn(&TargetPlan) -> bool) -> BTreeSet<TableName> {
    let chosen = plan.target_plans.iter().filter(|it| is_chosen(it));
    chosen.map(|it| it.table.name.clone()).collect()
}

/// It leaves its positions in `slot`, so that they can be saved even if it is cancelled.
pub(super) async fn run(
    spec: &Arc<SyncJobSpec>,
    written: &SyncJobSpec,
    mut planner: Planner<'_>,
    times: Times,
    context: &Context,
    slot: &mut Option<Arc<Positions>>,
) -> Result<()> {
    let plan = plan(spec, written, &mut planner, context).await?;
    if plan.target_plans.is_empty() {
        return Ok(());
    }
    let altered = tables(&plan, |target_plan| !target_plan.ddl.is_empty());
    let created = tables(&plan, |target_plan| !target_plan.exists);
    let plan = planner.prepare(plan).await?;
    let has_statements = |entry: &JobTable| !entry.pre_sql.is_empty() || !entry.post_sql.is_empty();
    let facts = RunFacts {
        has_statements: spec.tables.iter().any(has_statements),
        altered: altered.iter().map(ToString::to_string).collect(),
    };
    let occasion = Occasion::Run(times.at, facts);
    let Takeover {
        target,
        checkpoint,
        markers,
        last_append,
    } = Target::take_over_for(&occasion, &plan, &spec.common, context).await?;
    let positions = slot
        .insert(Arc::new(Positions::new(&checkpoint, times.at, context)))
        .clone();
    let outstanding = Outstanding::read(&plan, &target, spec).await?;
    let run = &Run {
        id: positions.change_run(|run| run.id),
        spec: spec.clone(),
        context: context.clone(),
        survey: Survey::begin_run(spec, &plan, altered, context).await?,
        copier: Copier::new(&plan.source, &target, &spec.common, context),
        positions,
    };
    let rejects = &Rejects { run, outstanding };
    let rounds = Rounds::new(rejects, NewTables::new(created, &plan));
    let evidence = Evidence {
        markers,
        lineage: run.positions.lineage().to_owned(),
        last_append,
    };
    evidence.flag_outrun(&*context.store).await?;
    let outcome = tokio::select! {
        outcome = steps(&rounds, &plan, &evidence, times.began) => outcome,
        error = keep_saving(run) => Err(error),
    };
    if outcome
        .as_ref()
        .is_err_and(|error| error.reason.needs_person())
    {
        require_no_successor(run).await?;
        claims::withdraw_claims(run, &plan).await;
    }
    outcome
}

/// This worker's tasks, and the problems that have kept others from being planned.
pub(super) async fn assign(run: &Run, plan: &Plan) -> Result<RunningTasks> {
    let tasks = shares::assign(&run.spec, plan, &run.context).await?;
    let problems = || plan.problems.iter();
    Ok(RunningTasks {
        tasks: tasks.into_iter().map(Arc::new).collect(),
        errors: problems().map(|problem| problem.error.clone()).collect(),
        failed_entries: problems().map(|problem| problem.entry).collect(),
        failed_tables: problems().filter_map(|it| it.target.clone()).collect(),
    })
}

/// Takes up the positions that still hold, and gives the tasks whose target is empty. `prepared`
/// has the entries whose `preSql` has just run.
pub(super) async fn settle_positions(
    run: &Run,
    running: &mut RunningTasks,
    plan: &Plan,
    evidence: &Evidence,
    prepared: &BTreeMap<usize, String>,
    began: Timestamp,
) -> Result<Vec<Arc<Task>>> {
    let empty = running
        .each(running.tasks.clone(), |task| async move {
            run.target_is_empty(&task).await
        })
        .await;
    recovery::recover_positions(run, running, plan, evidence, prepared, &empty).await?;
    restart::outdate_earlier_reading(run, &running.tasks, began).await?;
    target_probe::check_target_probes(run, running).await;
    Ok(empty)
}

/// A preview takes these steps too.
pub(super) async fn copy_rows(
    rounds: &Rounds<'_>,
    running: &mut RunningTasks,
    all_tasks: &[Arc<Task>],
    empty: &[Arc<Task>],
) -> Result<()> {
    landing_rejects::retry(rounds.rejects, running).await;
    rounds.copy_all(running, empty).await?;
    keyless::catch_up(rounds.rejects, running, all_tasks, empty).await;
    Ok(())
}

async fn steps(
    rounds: &Rounds<'_>,
    plan: &Plan,
    evidence: &Evidence,
    began: Timestamp,
) -> Result<()> {
    let &Rounds { run, rejects, .. } = rounds;
    let mut running = assign(run, plan).await?;
    let all_tasks = running.tasks.clone();
    let prepared = statements::run_pre_sql(run, &mut running).await;
    let empty = settle_positions(run, &mut running, plan, evidence, &prepared, began).await?;

    copy_rows(rounds, &mut running, &all_tasks, &empty).await?;
    triggered::undo_triggers(rounds, &mut running, &all_tasks).await?;

    rejects.forget_landed(&running, &all_tasks).await?;
    rejects.count_records(plan, &running).await?;
    let finisher = Finisher::new(plan, &run.context);
    let unbuilt = finisher.finish_run(&running.failed_tables).await?;
    statements::run_post_sql(run, &mut running, &empty).await?;
    target_probe::record_target_probes(run, &mut running).await;
    survey::survey_targets_again(run, &running.tasks).await?;
    Error::all(running.errors.into_iter().chain(unbuilt))
}

/// A newer run drops this one's stage tables, which then looks like a fault that needs a person.
async fn require_no_successor(run: &Run) -> Result<()> {
    if !run
        .copier
        .target
        .pool()
        .dialect()
        .capabilities()
        .has_transactions()
    {
        return Ok(());
    }
    let pass_the_fence = async {
        let mut session = run.copier.target.session().await?;
        session.transaction().await?;
        session.finish(&[]).await
    };
    match pass_the_fence.await {
        Err(error) if error.reason == Reason::Superseded => Err(error),
        _ => Ok(()),
    }
}

async fn keep_saving(run: &Run) -> Error {
    loop {
        tokio::time::sleep(SAVE_EVERY).await;
        // The target's commit markers are what a resumed run believes, so an outage of the store
        // need not stop this one.
        match run.positions.save().await {
            Err(error) if !error.reason.is_transient() => return error,
            _ => {}
        }
    }
}
