//! The one ordering of writes under a target's constraints, for jobs, streams and repairs.
//!
//! Rows are first written as they come. One that the target refuses, and that another row might yet
//! make room for, waits here. [`Backlog::settle`] then writes all waiting rows in one transaction,
//! so that rows which satisfy the constraints as a whole land whatever their order.

mod closed_set;
mod cycles;
pub(super) mod guards;
mod held;
mod moves;
mod parking;
mod references;
mod settlement;
mod spare_value;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use held::Destination;
use held::{Fate, Held, cascades};
pub use moves::{Heir, Move, MoveLog, Moves, Owners};
use redoflow_core::Result;
use redoflow_core::data::{Batch, Row};
use redoflow_core::db::{Action, TableName};
use redoflow_core::spool::Spool;
use references::Guard;
pub use references::referring_to;
use settlement::{Limit, Settlement};

use super::{Offer, Session, Target};
use crate::plan::TargetPlan;
use crate::transform::Reject;

/// Finding a refused row takes several statements. After this many in one batch, the rest of it
/// waits untried.
const MOST_SOUGHT: usize = 16;

/// The waiting rows of some related loads. Clones share them.
#[derive(Clone)]
pub struct Backlog(Arc<Shared>);

struct Shared {
    /// In the order in which they are written.
    target_plans: Vec<Arc<TargetPlan>>,
    spool: Spool,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    held: Vec<Held>,
    /// The tables that will have waiting rows before the settlement.
    expected: BTreeSet<TableName>,
}

impl Backlog {
    pub fn new(target_plans: Vec<Arc<TargetPlan>>, spool: &Path) -> Backlog {
        Backlog(Arc::new(Shared {
            target_plans,
            spool: Spool::new(spool),
            contents: Mutex::default(),
        }))
    }

    /// Announces rows of `target_plan` that will come only after its children's.
    pub fn expect(&self, target_plan: &TargetPlan) {
        self.contents()
            .expected
            .insert(target_plan.table.name.clone());
    }

    pub fn is_empty(&self) -> bool {
        self.contents().held.is_empty()
    }

    pub fn holds(&self, target_plan: &Arc<TargetPlan>) -> bool {
        self.contents()
            .held
            .iter()
            .any(|held| Arc::ptr_eq(&held.to.target_plan, target_plan))
    }

    pub fn rows_to_write(&self, target_plan: &Arc<TargetPlan>) -> u64 {
        let is_chosen =
            |held: &&Held| Arc::ptr_eq(&held.to.target_plan, target_plan) && !held.to.is_removal();
        self.contents()
            .held
            .iter()
            .filter(is_chosen)
            .map(|held| held.states.len() as u64)
            .sum()
    }

    /// Drops the rows of a target plan that has failed.
    pub fn forget(&self, target_plan: &Arc<TargetPlan>) {
        self.contents()
            .held
            .retain(|held| !Arc::ptr_eq(&held.to.target_plan, target_plan));
    }

    /// Whether a row of `target_plan` may refer to one that is not in the target yet, and will be.
    pub fn awaits_parents(&self, target_plan: &Arc<TargetPlan>) -> bool {
        let target_plans = &self.0.target_plans;
        let contents = self.contents();
        let own_place = target_plans
            .iter()
            .position(|other| Arc::ptr_eq(other, target_plan))
            .unwrap_or(0);
        let is_incomplete = |place: usize| {
            let name = &target_plans[place].table.name;
            let has_waiting_rows =
                |held: &Held| held.to.target_plan.table.name == *name && !held.to.is_removal();
            place >= own_place
                || contents.expected.contains(name)
                || contents.held.iter().any(has_waiting_rows)
        };
        (0..target_plans.len()).any(|place| {
            target_plan.table.refers_to(&target_plans[place].table) && is_incomplete(place)
        })
    }

    /// Whether an update that is yet to be written may change rows of `target_plan`, by its
    /// `ON UPDATE` rule. All of its rows must then wait, even those that are as they should be now.
    fn awaits_cascades(&self, target_plan: &Arc<TargetPlan>) -> bool {
        let mut unwritten = self
            .0
            .target_plans
            .iter()
            .skip_while(|other| !Arc::ptr_eq(other, target_plan));
        unwritten.any(|parent| cascades(parent, &parent.write, target_plan))
            || self
                .contents()
                .held
                .iter()
                .any(|held| held.may_cascade_to(target_plan))
    }

    /// Whether another change may still make room for a row that the target refuses now.
    fn is_worth_waiting(&self, to: &Destination) -> bool {
        let target_plan = &to.target_plan;
        match to.write.action {
            _ if to.is_judged_at_commit() => true,
            Action::Delete => target_plan.table.has_children(),
            Action::Append => self.awaits_parents(target_plan),
            _ => {
                target_plan.has_second_unique_index()
                    || target_plan.rows_can_collide() && target_plan.entry.deletes
                    || self.awaits_parents(target_plan)
                    || self.awaits_cascades(target_plan)
            }
        }
    }

    /// Writes the rows that the target takes now. The others wait if that can help, and are
    /// otherwise rejected. It says whether any row waits.
    pub async fn write(
        &self,
        session: &mut Session,
        to: &Destination,
        rows: &Batch,
    ) -> Result<bool> {
        if self.is_worth_waiting(to) {
            return self.write_or_hold(session, to, rows).await;
        }
        session.write(&to.mapping, &to.write, rows).await?;
        Ok(false)
    }

    /// [`Backlog::write`] for deleting, or marking, the rows with these keys.
    pub async fn remove(
        &self,
        session: &mut Session,
        target_plan: &Arc<TargetPlan>,
        mapping: usize,
        keys: &Batch,
    ) -> Result<bool> {
        let to = Destination::new(target_plan, mapping, target_plan.removal());
        if to.is_removal() {
            return self.write(session, &to, keys).await;
        }
        session.remove(&to.mapping, target_plan, keys).await?;
        Ok(false)
    }

    /// Marks the rows with these keys, or deletes those that nothing holds on to. They are about to
    /// be overwritten.
    pub async fn evict(
        &self,
        session: &mut Session,
        target_plan: &Arc<TargetPlan>,
        mapping: usize,
        keys: &Batch,
    ) -> Result<()> {
        if target_plan.deletion_mark.is_some() {
            return session
                .remove(&target_plan.mappings[mapping].name, target_plan, keys)
                .await;
        }
        let to = Destination::new(target_plan, mapping, target_plan.deletion());
        references::offer(session, &to, keys, MOST_SOUGHT, Guard::Cascades)
            .await
            .map(drop)
    }

    /// As [`Backlog::write`], but every refused row waits.
    pub async fn write_or_hold(
        &self,
        session: &mut Session,
        to: &Destination,
        rows: &Batch,
    ) -> Result<bool> {
        if to.is_judged_at_commit() || !to.is_removal() && self.awaits_cascades(&to.target_plan) {
            self.hold(to, rows)?;
            return Ok(!rows.is_empty());
        }
        let Offer { refused, untried } =
            references::offer(session, to, rows, MOST_SOUGHT, Guard::Cascades).await?;
        let mut waiting: Vec<usize> = refused
            .into_iter()
            .map(|(index, _)| index)
            .chain(untried)
            .collect();
        waiting.sort_unstable();
        self.hold(to, &waiting.iter().map(|&index| rows.row(index)).collect())?;
        Ok(!waiting.is_empty())
    }

    /// Leaves the rows for the settlement, without offering them now.
    pub fn hold(&self, to: &Destination, rows: &Batch) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let all = &mut self.contents().held;
        let place = all
            .iter()
            .position(|held| held.to.is_same(to))
            .unwrap_or(all.len());
        if place == all.len() {
            all.push(Held::new(to.clone(), &self.0.spool));
        }
        rows.rows().try_for_each(|row| all[place].push(row))
    }

    /// Gives `take` the keys of the rows of `target_plan` that wait to be deleted, a batch at a
    /// time.
    pub fn each_removal(
        &self,
        target: &Target,
        target_plan: &Arc<TargetPlan>,
        mut take: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<()> {
        let all = &mut self.contents().held;
        for held in all
            .iter_mut()
            .filter(|held| held.to.is_removal() && Arc::ptr_eq(&held.to.target_plan, target_plan))
        {
            while let Some(chunk) = held.next_chunk(target, |_| true)? {
                take(&chunk.rows)?;
            }
        }
        Ok(())
    }

    /// Writes the waiting rows in the session's transaction, and rejects those that no order lets
    /// in.
    pub async fn settle(&self, session: &mut Session) -> Result<()> {
        let target = session.target().clone();
        let settled = Settlement::run(session, self.take(), Limit::ErrorLimit).await?;
        for mut held in settled.into_iter().filter(Held::has_refusals) {
            while let Some(chunk) = held.next_chunk(&target, |state| state.fate == Fate::Refused)? {
                let reject =
                    |(row, place)| Reject::of(&held.to.write, row, held.causes[place].clone());
                let rejects: Vec<Reject> =
                    chunk.rows.rows().zip(&chunk.places).map(reject).collect();
                session.reject(&held.to.mapping, &rejects).await?;
            }
        }
        Ok(())
    }

    /// As [`Backlog::settle`], but it leaves any number of refused rows as they are, and gives a
    /// cause for each target plan.
    pub async fn settle_what_fits(
        &self,
        session: &mut Session,
    ) -> Result<Vec<(Arc<TargetPlan>, String)>> {
        let settled = Settlement::run(session, self.take(), Limit::None).await?;
        let first_cause =
            |held: Held| Some((held.to.target_plan, held.causes.into_values().next()?));
        Ok(settled.into_iter().filter_map(first_cause).collect())
    }

    /// As [`Backlog::settle_what_fits`], but it gives `take` each refused row, with its cause.
    pub async fn settle_and_list(
        &self,
        session: &mut Session,
        mut take: impl FnMut(&Destination, Row<'_>, &str),
    ) -> Result<()> {
        let target = session.target().clone();
        let settled = Settlement::run(session, self.take(), Limit::None).await?;
        for mut held in settled.into_iter().filter(Held::has_refusals) {
            while let Some(chunk) = held.next_chunk(&target, |state| state.fate == Fate::Refused)? {
                for (row, place) in chunk.rows.rows().zip(&chunk.places) {
                    take(&held.to, row, &held.causes[place]);
                }
            }
        }
        Ok(())
    }

    /// As [`Backlog::forget`], once those of the rows that can do without the others are written.
    pub async fn salvage(
        &self,
        session: &mut Session,
        target_plan: &Arc<TargetPlan>,
    ) -> Result<()> {
        let is_its = |held: &mut Held| Arc::ptr_eq(&held.to.target_plan, target_plan);
        let its = Vec::from_iter(self.contents().held.extract_if(.., is_its));
        Settlement::run(session, its, Limit::None).await.map(drop)
    }

    /// As [`Backlog::settle`], if no row is refused. Otherwise it writes none, and all go on
    /// waiting.
    pub async fn settle_if_all_fit(&self, session: &mut Session) -> Result<()> {
        let expected = self.contents().expected.clone();
        let savepoint = session.outer_savepoint().await?;
        let mut held = Settlement::run(session, self.take(), Limit::None).await?;
        if held.iter().any(Held::has_refusals) {
            session.roll_back_to(&savepoint).await?;
            for set in &mut held {
                set.start_over();
            }
            *self.contents() = Contents { held, expected };
        }
        Ok(())
    }

    /// The waiting rows, in the order of their target plans.
    fn take(&self) -> Vec<Held> {
        let mut held = std::mem::take(&mut *self.contents()).held;
        held.sort_by_cached_key(|held| {
            self.0
                .target_plans
                .iter()
                .position(|target_plan| Arc::ptr_eq(target_plan, &held.to.target_plan))
        });
        held
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0
            .contents
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
