//! One attempt: takes the target over, and applies what the source sends until something ends it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use redoflow_core::db::Table;
use redoflow_core::log::{Event, Mark, Observation, Subscription, Transaction};
use redoflow_core::spool::Spool;
use redoflow_core::{Error, Reason, Result, error, names};
use redoflow_crds::state::stream::Scn;
use redoflow_crds::{CdcStreamSpec, OnRedoMissing, OnTableError};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::apply::{Applier, Mode, Replan, Setback, Tables, WitnessRule};
use super::capture::{captured, read_stored};
use super::check::source_tables;
use super::clock::ServerClock;
use super::handover::{Ending, Handover};
use super::prepare::{Prepared, prepare};
use super::refill::copy_emptied_tables;
use super::route::Route;
use super::snapshot::{Rows, Waves, meeting};
use super::standing::Standing;
use super::start::Start;
use super::triage::{Findings, Triage};
use super::{slot, trial, way_out};
use crate::Context;
use crate::copy::Copier;
use crate::plan::{Link, Planner};
use crate::schema::Finisher;
use crate::write::MoveLog;

/// Keeps the position in the target moving while no captured table changes, so that its logs may be
/// deleted.
const IDLE_COMMIT: Duration = Duration::from_secs(2);
/// While changes keep coming, source transactions are committed together for this long.
const LONGEST_GROUP: Duration = Duration::from_secs(1);
const FAREWELL: Duration = Duration::from_secs(2);
/// While both are behind, the stream and a group that catches up take turns of this length.
const TURN: Duration = Duration::from_secs(30);

struct Attempt<'a> {
    spec: &'a CdcStreamSpec,
    context: &'a Context,
    handover: &'a mut Handover,
    planner: Planner<'a>,
    links: BTreeMap<Link, bool>,
    findings: Findings,
    finisher: Finisher,
    applier: Applier,
    clock: ServerClock,
    forces_logging: bool,
    /// For a group that catches up: the first SCN that it leaves to the stream.
    goal: Option<Scn>,
    has_caught_up: bool,
    began: Instant,
    began_at: Scn,
    committed_at: Instant,
    /// The target takes no commits in quicker succession.
    commit_interval: Duration,
    waves: Waves,
    standing: Standing,
}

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
    if let Some(pieces) = positions.checkpoint.logged_moves {
        let mut log = MoveLog::open(&target).await?;
        log.take_back(pieces).await?;
        positions.save_logged_moves(None).await?;
        log.discard().await?;
    }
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
    let is_unwatched = |link: &Link| {
        !captured
            .iter()
            .any(|table| table.name.schema == link.source.schema)
    };
    let watches_every_schema = plan.links.keys().any(is_unwatched)
        || sources(spec)
            .filter_map(|source| names::split_schema(source).0)
            .any(names::is_pattern);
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
    if goal.is_some() {
        applier.committer.witness_rule = WitnessRule::TakeToday;
    } else if handover.needs_present {
        applier.committer.witness_rule = WitnessRule::AwaitPresent;
    }
    let now = Instant::now();
    let mut attempt = Attempt {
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
    let outcome = attempt.run(received).await;
    // The source gets a moment to tell its server what has been saved, and to leave its slot.
    let acknowledged = &attempt.applier.tables.positions.acknowledged;
    _ = tokio::time::timeout(FAREWELL, acknowledged.closed()).await;
    let error = match outcome {
        Ok(ending) => return Ok(ending),
        Err(error) => error,
    };
    if let Some(setback) = attempt.applier.committer.setback {
        tracing::debug!("looking further on in the log: {error}");
        attempt.handover.needs_present |= setback == Setback::WitnessFromToday;
        return Ok(Ending::LookAhead);
    }
    let failed_trials = trial::failed(&attempt.applier.tables.positions.checkpoint, &error);
    if failed_trials.is_empty() {
        return Err(error);
    }
    tracing::debug!("changes have failed their trial: {error}");
    attempt.handover.failed_trials = failed_trials;
    Ok(Ending::PlanAgain)
}

fn sources(spec: &CdcStreamSpec) -> impl Iterator<Item = &str> {
    spec.tables
        .iter()
        .filter_map(|table| table.common.source.as_deref())
}

impl Attempt<'_> {
    async fn run(&mut self, mut events: mpsc::Receiver<Result<Event>>) -> Result<Ending> {
        self.publish_waiting();
        self.applier.commit().await?;
        let mut ending = loop {
            self.publish();
            let Some(event) = self.context.stop.run_until_cancelled(events.recv()).await else {
                break Ok(Ending::Done);
            };
            let mut ending = match event
                .unwrap_or_else(|| Err(error!(InternalError, "the reading of the log has ended")))
            {
                Ok(Event::Observation(observation)) => self.observe(observation),
                Ok(Event::Transactions(transactions)) => {
                    let admitted = self.waves.admit(transactions);
                    self.apply(admitted).await?
                }
                Ok(Event::Mark(mark)) => self.reach(mark).await?,
                Ok(Event::TableChanged) => Some(Ending::PlanAgain),
                Ok(Event::TableListChanged) => {
                    let is_outdated = self.has_patterns() && self.is_plan_outdated().await?;
                    is_outdated.then_some(Ending::PlanAgain)
                }
                Err(error) => break self.explain(error),
            };
            if ending.is_none()
                && let Some(outcome) = self.waves.end_meeting(&self.applier.tables)?
            {
                ending = self.finish_meeting(outcome).await?;
            }
            if let Some(ending) = ending {
                break Ok(ending);
            }
            if self.is_time_to_commit(events.is_empty()) {
                self.commit().await?;
            }
        };
        let has_caught_up = ending == Ok(Ending::Done) && !self.context.stop.is_cancelled();
        if has_caught_up {
            self.applier.committer.hasten_retry();
        }
        self.commit().await?;
        // The last commit may have made a copy due.
        if has_caught_up && self.applier.tables.positions.has_snapshots() {
            ending = Ok(Ending::PlanAgain);
        }
        if let Some(goal) = self.goal {
            if self.has_caught_up {
                self.applier.tables.positions.rejoin(goal);
            }
            if !matches!(ending, Ok(Ending::StartOver | Ending::LookAhead)) {
                self.handover.catch_up = None;
            }
        }
        // Otherwise the layouts would be saved ahead of the position.
        if self.has_caught_up || !self.applier.is_short_of_its_commit() {
            self.applier.tables.positions.save().await?;
        }
        if ending == Ok(Ending::Done) {
            self.finisher.leave_stream().await?;
        }
        self.publish();
        self.publish_waiting();
        ending
    }

    fn explain(&self, error: Error) -> Result<Ending> {
        let may_start_over = self.spec.on_redo_missing() == OnRedoMissing::Snapshot
            || self.applier.tables.positions.needs_no_redo()
            || self.goal.is_some();
        if error.reason != Reason::RedoMissing {
            Err(error.at("source"))
        } else if may_start_over {
            tracing::warn!("{error}; the tables will be copied again");
            Ok(Ending::StartOver)
        } else {
            Err(error!(RedoMissing, "{error}, or {}", way_out(self.context)))
        }
    }

    fn observe(&mut self, observation: Observation) -> Option<Ending> {
        self.clock.note(observation.clock);
        self.applier.tables.positions.checkpoint.clock = self.clock.readings().to_vec();
        (observation.forces_logging != self.forces_logging).then_some(Ending::PlanAgain)
    }

    async fn apply(&mut self, transactions: Vec<Transaction>) -> Result<Option<Ending>> {
        for transaction in transactions {
            if let Some(goal) = self.goal.filter(|goal| transaction.commit.scn >= *goal) {
                return Ok(Some(self.end_catch_up(goal)));
            }
            let commit = &transaction.commit;
            let time = commit
                .time
                .and_then(|time| self.clock.moment_of_commit(commit.scn, time));
            self.standing.note_commit(time);
            let is_news = transaction.commit.scn > self.applier.tables.planned_scn;
            match self.applier.apply(transaction, time).await? {
                Some(Replan::EvenIfSeen) if self.applier.is_short_of_its_commit() => {
                    let checkpoint = &self.applier.tables.positions.checkpoint;
                    let has_news = self.handover.note_later_columns(checkpoint);
                    if has_news {
                        return Ok(Some(Ending::LookAhead));
                    }
                }
                Some(Replan::EvenIfSeen) => return Ok(Some(Ending::PlanAgain)),
                Some(Replan::Surely) if is_news => return Ok(Some(Ending::PlanAgain)),
                Some(Replan::IfTablesDiffer)
                    if is_news && self.has_patterns() && self.is_plan_outdated().await? =>
                {
                    return Ok(Some(Ending::PlanAgain));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn has_patterns(&self) -> bool {
        sources(self.spec).any(names::is_pattern)
    }

    async fn is_plan_outdated(&mut self) -> Result<bool> {
        self.commit().await?;
        let began = Instant::now();
        let triage = Triage::new(self.spec, self.applier.tables.positions.whole());
        let is_outdated = self
            .findings
            .are_outdated(triage, &mut self.planner, &self.links)
            .await?;
        self.handover.waiting.look.postpone(began.elapsed());
        Ok(is_outdated)
    }

    async fn reach(&mut self, mark: Mark) -> Result<Option<Ending>> {
        if let Some(meeting) = &mut self.waves.meeting {
            if meeting.admit_mark(&mark) {
                self.applier.tables.positions.reach(&mark);
            }
            return Ok(None);
        }
        self.applier.tables.positions.reach(&mark);
        if let Some(goal) = self.goal {
            return Ok(self.reach_while_catching_up(mark.scn, goal));
        }
        let is_fresh = self.waves.may_begin_at(&mark);
        let is_current = mark.scn >= self.applier.tables.planned_scn;
        self.standing.note_mark(mark);
        if !is_current {
            return Ok(None);
        }
        if self.applier.awaits_present() {
            return match is_fresh {
                true => self.begin_reading().await,
                false => Ok(None),
            };
        }
        if self.applier.tables.give_up_renamed() {
            return Ok(Some(Ending::PlanAgain));
        }
        if is_fresh && self.applier.tables.positions.has_snapshots() {
            self.begin_reading().await?;
        }
        if self.waves.meeting.is_some() {
            return Ok(None);
        }
        self.do_other_work().await
    }

    /// For a stream that has come as far as its plan, and can commit.
    async fn do_other_work(&mut self) -> Result<Option<Ending>> {
        let caught_up = !self.applier.tables.positions.has_snapshots();
        if caught_up && self.finisher.is_due() {
            self.commit().await?;
            if self.finisher.tend_stream().await? {
                return Ok(Some(Ending::PlanAgain));
            }
        }
        if caught_up || self.began.elapsed() > TURN {
            self.turn_to_waiting(caught_up).await
        } else {
            Ok(None)
        }
    }

    /// Gives the tables that wait their turn, if one is due.
    async fn turn_to_waiting(&mut self, caught_up: bool) -> Result<Option<Ending>> {
        let checkpoint = &self.applier.tables.positions.checkpoint;
        let ends = self.context.options.until_caught_up;
        if let Some(group) = self
            .handover
            .waiting
            .begin_retry(checkpoint, &self.findings, ends)
        {
            // What this commit refuses is the stream's own trouble, so the group's turn begins only
            // after it.
            self.commit().await?;
            self.handover.catch_up = Some(group);
            return Ok(Some(Ending::PlanAgain));
        }
        if ends {
            return Ok(caught_up.then_some(Ending::Done));
        }
        let is_due = !self.findings.stalls.is_empty() && self.handover.waiting.look.is_due();
        Ok((is_due && self.is_plan_outdated().await?).then_some(Ending::PlanAgain))
    }

    /// The other tables stand still meanwhile. So a group that can commit gives way after its turn,
    /// and one that has to look too far ahead is copied again, which the others need not wait for.
    fn reach_while_catching_up(&mut self, scn: Scn, goal: Scn) -> Option<Ending> {
        let spares_others = self.spec.on_table_error() == OnTableError::SetAside
            && !self.context.options.until_caught_up;
        if scn >= self.end_of_catch_up(goal) {
            Some(self.end_catch_up(goal))
        } else if !spares_others {
            None
        } else if self.applier.looks_ahead() {
            (self.began.elapsed() > self.spec.max_lag().max(TURN)).then_some(Ending::StartOver)
        } else {
            let has_moved = self.applier.tables.positions.reached.scn > self.began_at;
            (has_moved && self.began.elapsed() > TURN).then_some(Ending::PlanAgain)
        }
    }

    /// A mark here follows every commit before `goal`. An idle log may never get any further.
    fn end_of_catch_up(&self, goal: Scn) -> Scn {
        let log = self.applier.tables.log;
        if log.reuses_scns() {
            goal
        } else {
            log.before(goal)
        }
    }

    fn end_catch_up(&mut self, goal: Scn) -> Ending {
        let end = self.end_of_catch_up(goal);
        let positions = &mut self.applier.tables.positions;
        positions.advance(end, positions.reached.restart_scn);
        self.has_caught_up = true;
        Ending::PlanAgain
    }

    /// Has the source show its tables at the stream's position, now or at the end of a meeting.
    async fn begin_reading(&mut self) -> Result<Option<Ending>> {
        self.commit().await?;
        let witnessed = self.applier.routes_to_witness();
        match self.waves.begin(&self.applier.tables, witnessed).await? {
            Some(rows) => self.read(rows).await,
            None => Ok(None),
        }
    }

    async fn finish_meeting(&mut self, outcome: meeting::Outcome) -> Result<Option<Ending>> {
        if let Some(ending) = self.apply(outcome.apply_first).await? {
            return Ok(Some(ending));
        }
        self.commit().await?;
        if let Some(rows) = self.waves.rows_from(outcome.copy)
            && let Some(ending) = self.read(rows).await?
        {
            return Ok(Some(ending));
        }
        self.apply(outcome.apply_afterwards).await
    }

    /// Makes the commit that has waited for these rows, and copies the tables that are due.
    async fn read(&mut self, rows: Rows) -> Result<Option<Ending>> {
        if !self.applier.awaits_present() {
            self.copy(rows).await?;
            return Ok(None);
        }
        if !rows.shows(&self.applier.routes_to_witness()) {
            return Ok(None);
        }
        self.applier.commit_at(&rows.view).await?;
        if self.applier.tables.give_up_renamed() {
            return Ok(Some(Ending::PlanAgain));
        }
        self.copy(rows).await?;
        // The next mark may find the next commit waiting already.
        self.do_other_work().await
    }

    async fn copy(&mut self, rows: Rows) -> Result<()> {
        if !rows.serves_wave(&self.applier.tables) {
            return Ok(());
        }
        self.publish();
        let Applier {
            tables, committer, ..
        } = &mut self.applier;
        committer.confirm_snapshot_targets(tables).await?;
        self.waves.copy(tables, rows).await?;
        self.publish_waiting();
        Ok(())
    }

    fn is_time_to_commit(&self, is_drained: bool) -> bool {
        let waited = self.committed_at.elapsed();
        match self.applier.committer.has_changes() {
            true => {
                let is_due = is_drained || self.applier.is_full() || waited >= LONGEST_GROUP;
                is_due && waited >= self.commit_interval
            }
            false => waited >= IDLE_COMMIT,
        }
    }

    async fn commit(&mut self) -> Result<()> {
        self.applier.commit().await?;
        self.committed_at = Instant::now();
        Ok(())
    }

    fn publish_waiting(&mut self) {
        self.handover.waiting.publish(
            &self.applier.tables.positions.whole(),
            &self.findings,
            &self.context.progress,
        );
    }

    /// The figures say nothing of a group that catches up.
    fn publish(&mut self) {
        let progress = &self.context.progress;
        progress.figures().last_advance = Some(Instant::now());
        if self.goal.is_none() {
            self.standing
                .publish(&self.applier, &mut self.clock, progress);
        }
    }
}
