//! Carries out the work of one commit, under the one ordering that all writes have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redoflow_core::data::Batch;
use redoflow_core::db::{Action, Expected, Write};
use redoflow_core::spool::Spool;
use redoflow_core::{Result, bail};

use super::corrections::Corrections;
use super::event::decode_reject;
use super::rules::Rules;
use super::work::{Step, Task, Work};
use crate::plan::TargetPlan;
use crate::stream::positions::Positions;
use crate::stream::route::Route;
use crate::write::{Backlog, Destination, MoveLog, Moves, Session, fill_from_stored};

const FOLLOWED: &str = "its rows followed a change of their parent's key in the target";

/// The routes whose tables are out of date until a snapshot has copied them.
#[derive(Default)]
pub(super) struct Copies {
    /// It has not begun.
    pub due: BTreeSet<usize>,
    /// These, and those for which it is under way.
    pub unfinished: BTreeSet<usize>,
    /// Those of them that have no range done, so that every row is yet to be read.
    pub unread: BTreeSet<usize>,
    /// Not among these: the routes that [`Route::takes_values_from_target`].
    pub relied_on: BTreeSet<usize>,
}

pub(super) struct Writing<'a> {
    session: &'a mut Session,
    routes: &'a [Route],
    rules: &'a [Rules],
    spool: &'a Spool,
    copies: &'a Copies,
    corrections: &'a Corrections,
    /// With the positions that save its length.
    pub move_log: Option<(&'a mut MoveLog, &'a mut Positions)>,
    backlog: Backlog,
    /// Those of one route and its peers, until all have come.
    moves: Option<(usize, Moves)>,
    /// Those that wait until the children's rows have been offered.
    waiting_moves: Vec<(Vec<Destination>, Moves)>,
    /// By route, why it must be copied again.
    spoilt: BTreeMap<usize, &'static str>,
}

impl<'a> Writing<'a> {
    pub fn new(
        session: &'a mut Session,
        routes: &'a [Route],
        rules: &'a [Rules],
        spool: &'a Spool,
        copies: &'a Copies,
        corrections: &'a Corrections,
    ) -> Self {
        let target_plans = routes
            .iter()
            .filter(|route| route.mapping_index == 0)
            .map(|route| route.target_plan.clone());
        let backlog = Backlog::new(target_plans.collect(), session.target().spool());
        for &route in &copies.unfinished {
            backlog.expect(&routes[route].target_plan);
        }
        Writing {
            session,
            routes,
            rules,
            spool,
            copies,
            corrections,
            move_log: None,
            backlog,
            moves: None,
            waiting_moves: Vec::new(),
            spoilt: BTreeMap::new(),
        }
    }

    /// Gives the routes that must be copied again, each with the cause.
    pub async fn run(mut self, work: Work) -> Result<BTreeMap<usize, &'static str>> {
        let target = self.session.target().clone();
        let groups_with_detours = work.groups_with_detours.clone();
        let mut tasks = work.finish()?;
        let mut is_settled = false;
        while let Some(task) = tasks.next(&target)? {
            // Legs are written one by one, which is too slow for a table that can do without.
            if matches!(task.step, Step::Leg(_))
                && !groups_with_detours.contains(&self.rules[task.route].group)
            {
                continue;
            }
            let rank = |route: usize| self.rules[route].rank(self.rules);
            if self.moves.as_ref().is_some_and(|(route, _)| {
                (Step::Move, rank(*route)) != (task.step, rank(task.route))
            }) {
                self.move_rows().await?;
            }
            if task.step.is_late() && !is_settled {
                is_settled = true;
                self.settle().await?;
            }
            let name = self.routes[task.route].name();
            self.session.expected = self.expected_keys(&task);
            self.perform(task)
                .await
                .map_err(|error| error.of_mapping(name))?;
            self.session.expected = Expected::Either;
        }
        self.move_rows().await?;
        self.settle().await?;
        Ok(self.spoilt)
    }

    fn expected_keys(&self, task: &Task) -> Expected {
        match task.step {
            Step::Replace | Step::Add => Expected::New,
            Step::Write if !self.copies.unfinished.contains(&task.route) => Expected::Stored,
            _ => Expected::Either,
        }
    }

    async fn perform(&mut self, Task { step, route, rows }: Task) -> Result<()> {
        let Route {
            target_plan,
            mapping_index,
            ..
        } = &self.routes[route];
        // The snapshot brings the table's rows, whatever became of these changes.
        if self.copies.due.contains(&route) && target_plan.is_idempotent() && step == Step::Reject {
            return Ok(());
        }
        match step {
            Step::Reject => {
                let rejects: Vec<_> = rows.rows().map(decode_reject).collect();
                self.session
                    .reject(self.routes[route].name(), &rejects)
                    .await
            }
            Step::Remove => self
                .backlog
                .remove(self.session, target_plan, *mapping_index, &rows)
                .await
                .map(drop),
            Step::Evict if !self.has_transactions() => Ok(()),
            Step::Evict => {
                self.backlog
                    .evict(self.session, target_plan, *mapping_index, &rows)
                    .await
            }
            Step::Move => {
                let (_, moves) = self
                    .moves
                    .get_or_insert_with(|| (route, Moves::new(self.spool)));
                rows.rows().try_for_each(|encoded| moves.push(encoded))
            }
            Step::Clear => {
                self.backlog
                    .clear(
                        self.session,
                        &Destination::new(target_plan, *mapping_index, target_plan.write.clone()),
                        &rows,
                    )
                    .await
            }
            Step::Replace => self.replace(route, rows).await,
            Step::Write | Step::Add => self.write(route, target_plan.write.clone(), rows).await,
            Step::Earlier(_) | Step::Marked => self.offer(route, &target_plan.write, rows).await,
            Step::Leg(_) => self.offer_leg(route, rows).await,
            Step::Amend => {
                let is_due = self.copies.due.contains(&route);
                self.corrections
                    .write(
                        self.session,
                        &self.backlog,
                        &self.routes[route],
                        is_due,
                        &rows,
                    )
                    .await
            }
            Step::MarkedIfNew => {
                self.offer(route, &target_plan.write.with_action(Action::Insert), rows)
                    .await
            }
        }
    }

    fn has_transactions(&self) -> bool {
        self.session
            .target()
            .pool()
            .dialect()
            .capabilities()
            .has_transactions()
    }

    async fn replace(&mut self, route: usize, rows: Batch) -> Result<()> {
        let Route {
            target_plan,
            mapping_index,
            ..
        } = &self.routes[route];
        // There the table itself compares the versions.
        if target_plan.write.version.is_some() && !self.has_transactions() {
            let mut keys = Batch::new();
            for row in rows.rows() {
                keys.push_values(target_plan.write.key.iter().map(|&place| row.get(place)));
            }
            self.backlog
                .evict(self.session, target_plan, *mapping_index, &keys)
                .await?;
            return self.write(route, target_plan.write.clone(), rows).await;
        }
        self.write(route, target_plan.write.unconditional(), rows)
            .await
    }

    async fn write(&mut self, route: usize, write: Write, rows: Batch) -> Result<()> {
        let rows = self.completed(route, rows).await?;
        let Route {
            target_plan,
            mapping_index,
            ..
        } = &self.routes[route];
        let to = Destination::new(target_plan, *mapping_index, write);
        // A refused row waits, and is then left to the snapshot. Its correction may be among the
        // changes that are passed over.
        if self.copies.due.contains(&route) && target_plan.is_idempotent() {
            self.backlog.write_or_hold(self.session, &to, &rows).await?;
        } else {
            self.backlog.write(self.session, &to, &rows).await?;
        }
        Ok(())
    }

    /// For values that the source no longer has, whose refusal is no reason to stop.
    async fn offer(&mut self, route: usize, write: &Write, rows: Batch) -> Result<()> {
        let rows = self.completed(route, rows).await?;
        self.session
            .offer(self.routes[route].name(), write, &rows, usize::MAX)
            .await
            .map(drop)
    }

    /// A row that has been deleted or marked by now stays so.
    async fn offer_leg(&mut self, route: usize, rows: Batch) -> Result<()> {
        let TargetPlan {
            write,
            deletion_mark,
            ..
        } = &*self.routes[route].target_plan;
        let is_mark = |place: usize| {
            deletion_mark
                .as_ref()
                .is_some_and(|it| it.column.name == write.columns[place].name)
        };
        let mut update = write.with_action(Action::Update);
        update.update_columns.retain(|&place| !is_mark(place));
        let counts = self.session.counts();
        self.offer(route, &update, rows).await?;
        self.session.set_counts(counts);
        Ok(())
    }

    async fn completed(&mut self, route: usize, rows: Batch) -> Result<Batch> {
        let Rules {
            target_plan,
            may_lack_values,
            ..
        } = &self.rules[route];
        if !may_lack_values {
            return Ok(rows);
        }
        let filled = fill_from_stored(self.session, &target_plan.write, rows).await?;
        if filled.has_new_rows && self.copies.relied_on.contains(&route) {
            // The attempt that looks ahead reads the values from the source.
            bail!(
                RowRejected,
                "the target has lost a row that was to keep a large value"
            );
        }
        Ok(filled.rows)
    }

    async fn move_rows(&mut self) -> Result<()> {
        let Some((route, mut moves)) = self.moves.take() else {
            return Ok(());
        };
        let destination = |&peer: &usize| {
            let Route {
                target_plan,
                mapping_index,
                ..
            } = &self.routes[peer];
            Destination::new(target_plan, *mapping_index, target_plan.write.clone())
        };
        let writers = Vec::from_iter(self.rules[route].peers.routes.iter().map(destination));
        if let Some((log, positions)) = &mut self.move_log
            && let Some(pieces) = log.add(self.session, &writers, &mut moves).await?
        {
            positions.save_logged_moves(Some(pieces)).await?;
        }
        let moved = self
            .backlog
            .move_rows(self.session, &writers, moves)
            .await
            .map_err(|error| error.of_mapping(self.routes[route].name()))?;
        for follower in &moved.in_doubt {
            self.spoil(follower, FOLLOWED);
        }
        self.waiting_moves
            .extend(moved.waiting.map(|moves| (writers, moves)));
        Ok(())
    }

    async fn settle(&mut self) -> Result<()> {
        for (writers, moves) in std::mem::take(&mut self.waiting_moves) {
            let in_doubt = self
                .backlog
                .finish_moves(self.session, &writers, moves)
                .await;
            for follower in &in_doubt.map_err(|error| error.of_mapping(&writers[0].mapping))? {
                self.spoil(follower, FOLLOWED);
            }
        }
        let mut has_tried = !self.has_transactions();
        while let Some(target_plan) = self.blocked_by_stale_table()? {
            if !self.will_be_copied(&target_plan)? {
                // The rows may be waiting only for each other, and a copy loses track of changed
                // keys.
                if !has_tried {
                    has_tried = true;
                    self.backlog.settle_if_all_fit(self.session).await?;
                    continue;
                }
                self.spoil(
                    &target_plan,
                    "its changes depend on a table that waits for a snapshot",
                );
            }
            // A copy would leave the target's own columns at the keys that their rows have left.
            if target_plan.has_unmapped_columns() && self.has_transactions() {
                self.backlog.salvage(self.session, &target_plan).await?;
            }
            self.backlog.forget(&target_plan);
        }
        if self.backlog.is_empty() {
            Ok(())
        } else {
            self.backlog.settle(self.session).await
        }
    }

    /// A target plan whose waiting rows may have been refused only because it, a parent or a child
    /// is out of date.
    fn blocked_by_stale_table(&self) -> Result<Option<Arc<TargetPlan>>> {
        let target_plans = |routes: &BTreeSet<usize>| -> Vec<&TargetPlan> {
            routes
                .iter()
                .chain(self.spoilt.keys())
                .map(|&route| &*self.routes[route].target_plan)
                .collect()
        };
        let due = target_plans(&self.copies.due);
        let unfinished = target_plans(&self.copies.unfinished);
        for Route { target_plan, .. } in self.routes.iter().filter(|_| !unfinished.is_empty()) {
            if !target_plan.is_idempotent() || !self.backlog.holds(target_plan) {
                continue;
            }
            let has_removals = self.holds_removals(target_plan)?;
            let lacks_parents = self.backlog.rows_to_write(target_plan) > 0
                && unfinished
                    .iter()
                    .any(|other| target_plan.table.refers_to(&other.table));
            let is_in_the_way = |other: &&TargetPlan| {
                other.table.name == target_plan.table.name
                    || has_removals && other.depends_on(target_plan)
            };
            if lacks_parents || due.iter().any(is_in_the_way) {
                return Ok(Some(target_plan.clone()));
            }
        }
        Ok(None)
    }

    /// Whether a snapshot that is under way makes up for the waiting rows. A first one removes
    /// none.
    fn will_be_copied(&self, target_plan: &Arc<TargetPlan>) -> Result<bool> {
        let is_unread = |route: &usize| self.copies.unread.contains(route);
        Ok(!self.holds_removals(target_plan)? && self.group_of(target_plan).iter().all(is_unread))
    }

    /// The routes whose rows may have traded keys with those of `target_plan`.
    fn group_of(&self, target_plan: &Arc<TargetPlan>) -> Vec<usize> {
        let own = self
            .rules
            .iter()
            .find(|rules| Arc::ptr_eq(&rules.target_plan, target_plan));
        let rank = own.map(|own| own.rank(self.rules));
        let is_member = |route: &usize| rank == Some(self.rules[*route].rank(self.rules));
        (0..self.rules.len()).filter(is_member).collect()
    }

    fn holds_removals(&self, target_plan: &Arc<TargetPlan>) -> Result<bool> {
        let mut has_any = false;
        self.backlog
            .each_removal(self.session.target(), target_plan, |_| {
                has_any = true;
                Ok(())
            })?;
        Ok(has_any)
    }

    fn spoil(&mut self, target_plan: &Arc<TargetPlan>, why: &'static str) {
        for route in self.group_of(target_plan) {
            self.spoilt.insert(route, why);
        }
    }
}
