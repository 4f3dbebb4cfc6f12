//! Applies what the source sends, and says when to commit, to copy and to end the attempt.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use redoflow_core::log::{Event, Mark, Observation, Transaction};
use redoflow_core::{Error, Reason, Result, error, names};
use redoflow_crds::state::stream::Scn;
use redoflow_crds::{CdcStreamSpec, OnRedoMissing, OnTableError};
use tokio::sync::mpsc;

use super::sources;
use crate::Context;
use crate::plan::{Link, Planner};
use crate::schema::Finisher;
use crate::stream::apply::{Applier, Replan};
use crate::stream::clock::ServerClock;
use crate::stream::handover::{Ending, Handover};
use crate::stream::snapshot::{Rows, Waves, meeting};
use crate::stream::standing::Standing;
use crate::stream::triage::{Findings, Triage};
use crate::stream::way_out;

/// Keeps the position in the target moving while no captured table changes, so that its logs may be
/// deleted.
const IDLE_COMMIT: Duration = Duration::from_secs(2);
/// While changes keep coming, source transactions are committed together for this long.
const LONGEST_GROUP: Duration = Duration::from_secs(1);
/// While both are behind, the stream and a group that catches up take turns of this length.
const TURN: Duration = Duration::from_secs(30);

pub(super) struct Follower<'a> {
    pub spec: &'a CdcStreamSpec,
    pub context: &'a Context,
    pub handover: &'a mut Handover,
    pub planner: Planner<'a>,
    pub links: BTreeMap<Link, bool>,
    pub findings: Findings,
    pub finisher: Finisher,
    pub applier: Applier,
    pub clock: ServerClock,
    pub forces_logging: bool,
    /// For a group that catches up: the first SCN that it leaves to the stream.
    pub goal: Option<Scn>,
    pub has_caught_up: bool,
    pub began: Instant,
    pub began_at: Scn,
    pub committed_at: Instant,
    /// The target takes no commits in quicker succession.
    pub commit_interval: Duration,
    pub waves: Waves,
    pub standing: Standing,
}

impl Follower<'_> {
    pub async fn run(&mut self, mut events: mpsc::Receiver<Result<Event>>) -> Result<Ending> {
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
            let goal = self.goal.filter(|_| !self.applier.awaits_present());
            if let Some(goal) = goal.filter(|goal| transaction.commit.scn >= *goal) {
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
            let ending = self.reach_while_catching_up(mark.scn, goal);
            if ending.is_some() || !self.applier.awaits_present() {
                return Ok(ending);
            }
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
        if scn >= self.end_of_catch_up(goal) && !self.applier.awaits_present() {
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
        if let Some(goal) = self.goal {
            // The group has gone past its goal, and rejoins the stream from here.
            let tables = &self.applier.tables;
            let goal = goal.max(tables.log.after(tables.positions.reached.scn));
            self.goal = Some(goal);
            return Ok(self.reach_while_catching_up(tables.positions.reached.scn, goal));
        }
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
            false => waited >= IDLE_COMMIT.max(self.commit_interval),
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
