//! One attempt: plans, takes the target over, and follows the log until something ends that.

mod follower;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use redoflow_core::db::Table;
use redoflow_core::log::{Captured, Subscription};
use redoflow_core::spool::Spool;
use redoflow_core::{Error, Result, names};
use redoflow_crds::CdcStreamSpec;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::follower::Follower;
use super::apply::{Applier, Mode, Setback, Tables, WitnessRule};
use super::capture::{captured, read_stored};
use super::check::source_tables;
use super::clock::ServerClock;
use super::handover::{Ending, Handover};
use super::positions::Positions;
use super::prepare::{Prepared, prepare};
use super::refill::copy_emptied_tables;
use super::route::Route;
use super::snapshot::Waves;
use super::standing::Standing;
use super::start::Start;
use super::{slot, trial};
use crate::Context;
use crate::copy::Copier;
use crate::plan::Link;
use crate::schema::Finisher;
use crate::write::{MoveLog, Target};

const FAREWELL: Duration = Duration::from_secs(2);

pub(super) async fn run(
    spec: &CdcStreamSpec,
    context: &Context,
    handover: &mut Handover,
) -> Result<Ending> {
    let last = handover.ending.take();
    if last != Some(Ending::LookAhead) {
        handover.later_columns.clear();
        handover.needs_present = false;
    }
    let Prepared {
        planner,
        log,
        plan,
        findings,
        observation,
        created,
        dropped,
        altered,
    } = prepare(spec, context, &handover.later_columns).await?;
    handover.has_run_ddl = !altered.is_empty();

    let dialect = plan.source.log_dialect()?;
    let sources_by_name = source_tables(&plan);
    let described = Vec::from_iter(sources_by_name.values().map(|(_, table)| table));
    let tables = Vec::from_iter(sources_by_name.keys().cloned());
    if let Some(slot) = log.slot() {
        let is_there = |table: &&Table| !planner.dropped.contains_key(&table.name);
        let present = Vec::from_iter(described.iter().copied().filter(is_there));
        slot::publish(slot, &present, context).await?;
    }
    let stored = read_stored(&*log, &described, &planner).await?;
    let mut routes = Route::all(spec, &plan, &planner.renamed, &tables, &stored)?;
    let start = Start {
        spec,
        context,
        plan: &plan,
        findings: &findings,
        routes: &routes,
        log: &*log,
        dialect,
        stored: &stored,
        observation,
        created,
        redo_is_lost: last == Some(Ending::StartOver),
        failure: handover.failure.as_ref(),
        failed_trials: &handover.failed_trials,
        catch_up: handover.catch_up.as_deref(),
        own_epoch: &handover.own_epoch,
    };
    let (target, mut positions) = start.resolve().await?;
    take_back_unfinished_moves(&target, &mut positions).await?;
    let planned_scn = observation.clock.scn;
    let goal = positions.lane.goal(planned_scn, dialect);
    handover.failure = None;
    handover.failed_trials.clear();
    if goal.is_none() {
        handover.catch_up = None;
    }

    routes.retain(|route| positions.checkpoint.tables.contains_key(route.name()));
    copy_emptied_tables(&plan, &routes, &altered, &mut positions).await?;
    let captured = captured(tables, stored, &mut routes, &positions, &dropped);
    if let Some(slot) = log.slot() {
        slot::unpublish_others(slot, &captured, &positions.whole()).await?;
    }
    let spool = Spool::new(&context.spool);
    let (events, received) = mpsc::channel(4);
    let watches_every_schema = must_watch_every_schema(spec, &plan.links, &captured);
    let position = positions.reached.clone();
    let subscription = Subscription {
        tables: captured,
        watches_every_schema,
        position,
        spool: spool.clone(),
        acknowledged: positions.acknowledged.subscribe(),
    };
    let moments = log.moments();
    // Dropping the set ends the reading.
    let mut tasks = JoinSet::new();
    tasks.spawn(async move {
        if let Err(error) = log.follow(subscription, events.clone()).await {
            _ = events.send(Err(error)).await;
        }
    });

    let copier = Copier::new(&plan.source, &target, &spec.common, context);
    let clock = ServerClock::new(positions.checkpoint.clock.clone(), observation.clock);
    let began_at = positions.reached.scn;
    let mut tables = Tables::new(context, routes, positions, planned_scn, dialect);
    tables.watch_dropped(dropped.into_values().map(|table| table.mappings));
    let mode = if last == Some(Ending::LookAhead) {
        Mode::LookAhead
    } else {
        Mode::Usual
    };
    let mut applier = Applier::new(tables, &copier, spool.clone(), mode);
    if handover.needs_present {
        applier.committer.witness_rule = WitnessRule::AwaitPresent;
    }
    let now = Instant::now();
    let mut follower = Follower {
        spec,
        context,
        handover,
        planner,
        finisher: Finisher::new(&plan, context),
        links: plan.links,
        findings,
        applier,
        clock,
        forces_logging: observation.forces_logging,
        goal,
        has_caught_up: false,
        began: now,
        began_at,
        committed_at: now,
        commit_interval: target.pool().dialect().capabilities().commit_interval,
        waves: Waves::new(copier, moments, spool),
        standing: Standing::default(),
    };
    let outcome = follower.run(received).await;
    // The source gets a moment to tell its server what has been saved, and to leave its slot.
    let acknowledged = &follower.applier.tables.positions.acknowledged;
    _ = tokio::time::timeout(FAREWELL, acknowledged.closed()).await;
    outcome.or_else(|error| way_on(error, &follower.applier, follower.handover))
}

/// A target without transactions may have been left in the middle of a change of keys.
async fn take_back_unfinished_moves(target: &Target, positions: &mut Positions) -> Result<()> {
    let Some(pieces) = positions.checkpoint.logged_moves else {
        return Ok(());
    };
    let mut log = MoveLog::open(target).await?;
    log.take_back(pieces).await?;
    positions.save_logged_moves(None).await?;
    log.discard().await
}

/// Whether a table of the spec may turn up in a schema that has no captured table yet.
fn must_watch_every_schema(
    spec: &CdcStreamSpec,
    links: &BTreeMap<Link, bool>,
    captured: &[Captured],
) -> bool {
    let is_unwatched = |link: &Link| {
        let mut schemas = captured.iter().map(|table| &table.name.schema);
        !schemas.any(|schema| *schema == link.source.schema)
    };
    let mut schemas = sources(spec).filter_map(|source| names::split_schema(source).0);
    links.keys().any(is_unwatched) || schemas.any(names::is_pattern)
}

/// Some failures need no person and no pause, but only an attempt of another kind.
fn way_on(error: Error, applier: &Applier, handover: &mut Handover) -> Result<Ending> {
    if let Some(setback) = applier.committer.setback {
        tracing::debug!("looking further on in the log: {error}");
        handover.needs_present |= setback == Setback::WitnessFromToday;
        return Ok(Ending::LookAhead);
    }
    let failed_trials = trial::failed(&applier.tables.positions.checkpoint, &error);
    if failed_trials.is_empty() {
        return Err(error);
    }
    tracing::debug!("changes have failed their trial: {error}");
    handover.failed_trials = failed_trials;
    Ok(Ending::PlanAgain)
}

fn sources(spec: &CdcStreamSpec) -> impl Iterator<Item = &str> {
    spec.tables
        .iter()
        .filter_map(|table| table.common.source.as_deref())
}
