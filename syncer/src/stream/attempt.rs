//! One attempt: plans, takes the target over, and applies what the follower sends until something ends it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jiff::civil::DateTime;
use jiff::tz::Offset;
use redoflow_crds::{CdcStreamSpec, OnRedoMissing};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::apply::{Applier, Replan};
use super::check::{inspect, open_planner, source_tables};
use super::follow::{Event, Follower, Mark};
use super::route::Route;
use super::snapshot::Wave;
use super::start::Start;
use super::way_out;
use crate::copy::Copier;
use crate::db::TableName;
use crate::db::oracle::mining::{Miner, Stored, Wanted};
use crate::plan::{Plan, Planner};
use crate::redo::{Assembler, Captured};
use crate::spool::Spool;
use crate::{Context, Error, Reason, Result, error, names};

/// Keeps the noted position moving while no captured table changes, so that its logs may be deleted.
const IDLE_COMMIT: Duration = Duration::from_secs(2);
/// While changes keep coming, source transactions are committed together for this long.
const LONGEST_GROUP: Duration = Duration::from_secs(1);
const SHORT_HEADROOM: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Done,
    PlanAgain,
    /// The redo is gone, and a snapshot is to make up for it.
    StartOver,
    /// The target refused a change, which a later one may correct.
    LookAhead,
}

struct Attempt<'a> {
    spec: &'a CdcStreamSpec,
    context: &'a Context,
    planner: Planner<'a>,
    applier: Applier,
    committed_at: Instant,
    /// The next wave of a snapshot needs a position from after this.
    wave_ended: Instant,
    failed_waves: u32,
    mark: Option<Mark>,
}

/// `last` is how the attempt before it ended, unless that failed.
pub(super) async fn run(spec: &CdcStreamSpec, context: &Context, last: Option<Ending>) -> Result<Ending> {
    let planner = open_planner(spec, context).await?;
    let miner = Miner::open(&planner.source).await?;
    // If this fails, the inspection says why.
    let planned_scn = miner.call(|mining| mining.survey()).await.map_or(0, |survey| survey.current_scn);
    let plan = inspect(&planner, &miner, context).await?;
    plan.require_sound()?;
    let created = forget_missing_targets(&plan, context).await?;
    let plan = planner.prepare(plan).await?;
    plan.require_sound()?;

    let tables: Vec<_> = source_tables(&plan).into_keys().collect();
    let names = tables.clone();
    let read = miner.call(move |mining| {
        Ok((names.iter().map(|name| mining.stored(name)).collect::<Result<Vec<_>>>()?, mining.encodings()?))
    });
    let (stored, encodings) = read.await?;
    let routes = Route::all(spec, &plan, &tables, &stored);
    let server_offset = server_offset(&plan).await?;
    let start = Start {
        spec,
        context,
        plan: &plan,
        routes: &routes,
        miner: &miner,
        stored: &stored,
        server_offset,
        created,
        redo_is_lost: last == Some(Ending::StartOver),
    };
    let (target, positions) = start.resolve().await?;

    let captured = captured(tables, stored, &routes);
    let (spool, (events, received)) = (Spool::new(&context.spool), mpsc::channel(4));
    let any_schema = sources(spec).filter_map(|source| names::split_schema(source).0).any(names::is_pattern);
    let wanted = Wanted::new(&captured, any_schema);
    let (assembler, incarnation) =
        (Assembler::new(&captured, &positions.reached, &spool), positions.reached.incarnation.clone());
    // Dropping the set ends the follower.
    let mut tasks = JoinSet::new();
    tasks.spawn(
        Follower { assembler, wanted, incarnation, charset: encodings.text, events }.run(plan.source.clone(), miner),
    );

    let copier = Copier::new(&plan.source, &target, &spec.common, context);
    let mut applier = Applier::new(context, copier, routes, positions, spool, encodings, server_offset);
    applier.planned_scn = planned_scn;
    applier.looks_ahead = last == Some(Ending::LookAhead);
    let now = Instant::now();
    let mut attempt =
        Attempt { spec, context, planner, applier, committed_at: now, wave_ended: now, failed_waves: 0, mark: None };
    match attempt.run(received).await {
        Err(error) if attempt.applier.may_be_corrected => {
            tracing::debug!("looking for a correction further on: {error}");
            Ok(Ending::LookAhead)
        }
        outcome => outcome,
    }
}

fn captured(tables: Vec<TableName>, stored: Vec<Stored>, routes: &[Route]) -> Vec<Captured> {
    let mut captured = Vec::new();
    for (name, Stored { object_ids, listed_at, is_index_organized, .. }) in tables.into_iter().zip(stored) {
        captured.push(Captured { name, object_ids, listed_at, is_index_organized, ignores_lobs: true });
    }
    for route in routes.iter().filter(|route| route.logging.reads_lobs()) {
        captured[route.table].ignores_lobs = false;
    }
    captured
}

fn sources(spec: &CdcStreamSpec) -> impl Iterator<Item = &str> {
    spec.tables.iter().filter_map(|table| table.common.source.as_deref())
}

/// A table that is about to be created has none of the rows that its checkpoint stands for.
async fn forget_missing_targets(plan: &Plan, context: &Context) -> Result<BTreeSet<TableName>> {
    let missing: Vec<_> = plan.loads.iter().filter(|load| !load.exists && !load.ddl.is_empty()).collect();
    let forget = |state: &mut crate::state::State| {
        let feeds = missing.iter().flat_map(|load| &load.feeds);
        state
            .checkpoint
            .stream
            .iter_mut()
            .for_each(|stream| feeds.clone().for_each(|feed| _ = stream.tables.remove(&feed.name)));
        Ok(())
    };
    if !missing.is_empty() {
        context.store.update(&forget).await?;
    }
    Ok(missing.iter().map(|load| load.table.name.clone()).collect())
}

async fn server_offset(plan: &Plan) -> Result<Offset> {
    let mut connection = plan.source.get().await?;
    let clock = connection.clock().await?;
    connection.release();
    Ok(clock.zone.to_offset(clock.now))
}

impl Attempt<'_> {
    async fn run(&mut self, mut events: mpsc::Receiver<Result<Event>>) -> Result<Ending> {
        self.applier.commit().await?;
        let ending = loop {
            self.publish();
            let Some(event) = self.context.stop.run_until_cancelled(events.recv()).await else {
                break Ok(Ending::Done);
            };
            let ending = match event.unwrap_or_else(|| Err(error!(InternalError, "the miner has ended"))) {
                Ok(Event::Transactions(transactions)) => self.apply(transactions).await?,
                Ok(Event::Mark(mark)) => self.reach(mark).await?,
                Err(error) => break self.explain(error),
            };
            if let Some(ending) = ending {
                break Ok(ending);
            }
            if self.is_time_to_commit(events.is_empty()) {
                self.commit().await?;
            }
        };
        self.commit().await?;
        self.applier.positions.save().await?;
        self.publish();
        ending
    }

    fn explain(&self, error: Error) -> Result<Ending> {
        if error.reason != Reason::RedoMissing {
            Err(error.at("source"))
        } else if self.spec.on_redo_missing() == OnRedoMissing::Snapshot || self.applier.positions.needs_no_redo() {
            tracing::warn!("{error}; the tables will be copied again");
            Ok(Ending::StartOver)
        } else {
            Err(error!(RedoMissing, "{error}, or {}", way_out(self.context)))
        }
    }

    async fn apply(&mut self, transactions: Vec<crate::redo::Committed>) -> Result<Option<Ending>> {
        for transaction in transactions {
            let is_news = transaction.scn > self.applier.planned_scn;
            match self.applier.apply(transaction).await? {
                Some(Replan::Surely) if is_news => return Ok(Some(Ending::PlanAgain)),
                Some(Replan::IfTablesDiffer) if is_news && self.tables_differ().await? => {
                    return Ok(Some(Ending::PlanAgain));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    async fn tables_differ(&mut self) -> Result<bool> {
        if !sources(self.spec).any(names::is_pattern) {
            return Ok(false);
        }
        self.commit().await?;
        let plan = self.planner.resolve().await?;
        let feeds = plan.loads.iter().flat_map(|load| &load.feeds).map(|feed| feed.name.as_str());
        Ok(!plan.problems.is_empty() || feeds.ne(self.applier.routes.iter().map(Route::name)))
    }

    async fn reach(&mut self, mark: Mark) -> Result<Option<Ending>> {
        self.applier.positions.advance(mark.scn, mark.restart_scn);
        let (scn, is_fresh) = (mark.scn, mark.caught_up.is_some_and(|chosen| chosen >= self.wave_ended));
        let current_as_of = mark.current_as_of.or(self.mark.take().and_then(|earlier| earlier.current_as_of));
        self.mark = Some(Mark { current_as_of, ..mark });
        if is_fresh && scn >= self.applier.planned_scn && self.applier.positions.has_snapshots() {
            self.commit().await?;
            self.publish();
            self.copy(scn).await?;
        }
        let caught_up = scn >= self.applier.planned_scn && !self.applier.positions.has_snapshots();
        Ok((caught_up && self.context.options.until_caught_up).then_some(Ending::Done))
    }

    /// DDL, or undo that runs out, ends only this wave. The next has a newer SCN.
    async fn copy(&mut self, scn: u64) -> Result<()> {
        const MOST_FAILED_WAVES: u32 = 12;
        let Applier { copier, routes, positions, .. } = &mut self.applier;
        match Wave::new(copier, routes, positions, scn).run().await {
            Err(error) if error.reason == Reason::SnapshotTooOld && self.failed_waves < MOST_FAILED_WAVES => {
                tracing::debug!("the snapshot goes on at a newer SCN: {error}");
                self.failed_waves += 1;
                self.wave_ended = Instant::now() + Duration::from_millis(500);
                Ok(())
            }
            outcome => {
                (self.failed_waves, self.wave_ended) = (0, Instant::now());
                outcome
            }
        }
    }

    fn is_time_to_commit(&self, is_drained: bool) -> bool {
        let (waited, least) =
            (self.committed_at.elapsed(), self.applier.copier.target.pool().dialect().capabilities().commit_interval);
        match self.applier.has_changes() {
            true => waited >= least && (is_drained || waited >= LONGEST_GROUP),
            false => waited >= IDLE_COMMIT,
        }
    }

    async fn commit(&mut self) -> Result<()> {
        self.applier.commit().await?;
        self.committed_at = Instant::now();
        Ok(())
    }

    /// The figures say only what has been committed.
    fn publish(&self) {
        let (applier, progress) = (&self.applier, &self.context.progress);
        let instant = |time: DateTime| applier.server_offset.to_timestamp(time).ok();
        let mut figures = progress.figures();
        figures.last_advance = Some(Instant::now());
        let stream = figures.stream.get_or_insert_default();
        stream.snapshotting = applier.positions.has_snapshots();
        stream.current_as_of = stream.current_as_of.max(applier.committed_as_of.and_then(instant));
        stream.scn = applier.positions.checkpoint.scn();
        let Some(mark) = self.mark.as_ref().filter(|_| !applier.has_changes()) else { return };
        (stream.scn, stream.current_as_of) =
            (Some(applier.positions.reached.scn.0), stream.current_as_of.max(mark.current_as_of));
        stream.oldest_transaction = mark.oldest_open.clone().and_then(|(xid, began)| Some((xid, instant(began)?)));
        let headroom =
            mark.retention.as_ref().map(|logs| logs.needed_began.duration_since(logs.oldest_began).unsigned_abs());
        stream.redo_headroom = headroom;
        drop(figures);
        match headroom.filter(|headroom| {
            *headroom < SHORT_HEADROOM && mark.retention.as_ref().is_some_and(|logs| logs.is_purging)
        }) {
            Some(headroom) => {
                let (minutes, fix) =
                    (headroom.as_secs() / 60, "keep archived logs for longer, or end the oldest open transaction");
                progress.warn(Reason::RedoRetentionShort, "", format!("the oldest log that is kept began only {minutes} minutes before the one that a restart needs; {fix}"));
            }
            None => progress.clear_warning(Reason::RedoRetentionShort, ""),
        }
    }
}
