//! The writes of one commit, put into the order in which a target's constraints are likeliest to
//! take them.

use std::collections::BTreeSet;
use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row, Type};
use redoflow_core::spool::{Sorted, Sorter, Spool};

use super::event::encode_reject;
use super::rules::Rules;
use crate::copy::SORT_BYTES;
use crate::plan::TargetPlan;
use crate::transform::Reject;
use crate::write::Target;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// Keeps a row that does not fit.
    Reject,
    /// Offers a superseded state of a row, in this round. See [`Rules::is_conditional`].
    Earlier(u32),
    /// Deletes or marks the row with a key.
    Remove,
    /// Offers the update that the source made at this turn, for its unique values. See
    /// [`Rules::unique_places`].
    Leg(u32),
    /// Offers to delete a row whose key another is about to move to.
    Evict,
    Move,
    /// Makes room for a new row where the stored one may have been carried away.
    Clear,
    /// Writes a row in place of another one that had its key.
    Replace,
    Write,
    /// The same for a row that is expected to be new, which a target can load faster.
    Add,
    /// Offers the last values of a row that is deleted, and marked or kept.
    Marked,
    /// The same for a row that never was committed, unless the target has its key.
    MarkedIfNew,
    /// Adds changes to a `History` that has refused some. See [`super::corrections`].
    Amend,
}

impl Step {
    /// It comes after the settlement of all others.
    pub fn is_late(self) -> bool {
        matches!(self, Step::Marked | Step::MarkedIfNew)
    }

    fn code(self) -> (u8, u32) {
        match self {
            Step::Reject => (0, 0),
            Step::Earlier(round) => (1, round),
            Step::Remove => (2, 0),
            Step::Evict => (3, 0),
            Step::Move => (4, 0),
            Step::Clear => (5, 0),
            Step::Replace => (6, 0),
            Step::Write => (7, 0),
            Step::Marked => (8, 0),
            Step::MarkedIfNew => (9, 0),
            Step::Leg(turn) => (10, turn),
            Step::Amend => (11, 0),
            Step::Add => (12, 0),
        }
    }

    fn from_code(code: u32, round: u32) -> Step {
        use Step::*;
        [
            Reject,
            Earlier(round),
            Remove,
            Evict,
            Move,
            Clear,
            Replace,
            Write,
            Marked,
            MarkedIfNew,
            Leg(round),
            Amend,
            Add,
        ][code as usize]
    }
}

/// The phase, the group's rank within it, the step, its round, and the route.
type Place = [[u8; 4]; 5];

pub(super) struct Work {
    rules: Arc<[Rules]>,
    sorter: Sorter,
    /// The routes that have any.
    pub routes: BTreeSet<usize>,
    /// The [`Rules::group`]s in which some row has held a unique value in passing.
    pub groups_with_detours: BTreeSet<usize>,
    /// It writes a [`super::witness`], or for want of one removes a row that could not be put back.
    pub rests_on_witnesses: bool,
}

impl Work {
    pub fn new(rules: &Arc<[Rules]>, spool: &Spool) -> Work {
        Work {
            rules: rules.clone(),
            sorter: Sorter::on(spool, SORT_BYTES),
            routes: BTreeSet::new(),
            groups_with_detours: BTreeSet::new(),
            rests_on_witnesses: false,
        }
    }

    /// Parents are written before their children, and deleted after them. Other rows go first,
    /// since they may hold unique values.
    pub fn push(&mut self, step: Step, route: usize, row: Row<'_>) -> Result<()> {
        let rules = &self.rules[route];
        let target_plan = &rules.target_plan;
        let parents_first = rules.rank(&self.rules) as u32;
        let (phase, rank) = match step {
            Step::Reject => (0, 0),
            Step::Earlier(_) => (1, parents_first),
            Step::Remove if is_removed_first(target_plan) => (2, 0),
            Step::Leg(_) => (3, parents_first),
            Step::Evict
            | Step::Move
            | Step::Clear
            | Step::Replace
            | Step::Write
            | Step::Add
            | Step::Amend => (4, parents_first),
            Step::Remove => (5, u32::MAX - parents_first),
            Step::Marked | Step::MarkedIfNew => (6, parents_first),
        };
        let (code, round) = step.code();
        let place: Place = [phase, rank, code.into(), round, route as u32].map(u32::to_be_bytes);
        self.routes.insert(route);
        self.sorter.push(place.as_flattened(), row.as_bytes())
    }

    pub fn reject(&mut self, route: usize, reject: &Reject) -> Result<()> {
        self.push(Step::Reject, route, encode_reject(reject).row(0))
    }

    pub fn finish(self) -> Result<Tasks> {
        Ok(Tasks {
            sorted: self.sorter.finish()?,
            place: Place::default(),
            rows: Batch::new(),
        })
    }
}

fn is_removed_first(target_plan: &TargetPlan) -> bool {
    // The target may spell such a key its own way, and then a later delete could hit the row that
    // was just written.
    let may_be_respelt = target_plan
        .write
        .key_columns()
        .any(|column| column.ty == Type::Other);
    target_plan.deletion_mark.is_some() || !target_plan.table.has_children() || may_be_respelt
}

/// A batch for one step of one route.
pub(super) struct Task {
    pub step: Step,
    pub route: usize,
    pub rows: Batch,
}

pub(super) struct Tasks {
    sorted: Sorted,
    /// Of `rows`, which have been read and not handed out.
    place: Place,
    rows: Batch,
}

impl Tasks {
    pub fn next(&mut self, target: &Target) -> Result<Option<Task>> {
        while let Some((place, row)) = self.sorted.next_entry()? {
            let place: Place = *place.as_chunks().0.first_chunk().expect("`push` made it");
            let is_complete =
                place != self.place || target.is_full_batch(self.rows.len(), self.rows.byte_size());
            let task = if is_complete {
                take_task(self.place, &mut self.rows)
            } else {
                None
            };
            self.place = place;
            self.rows.push_row(Row::from_bytes(row));
            if task.is_some() {
                return Ok(task);
            }
        }
        Ok(take_task(self.place, &mut self.rows))
    }
}

fn take_task(place: Place, rows: &mut Batch) -> Option<Task> {
    if rows.is_empty() {
        return None;
    }
    let [_, _, code, round, route] = place.map(u32::from_be_bytes);
    Some(Task {
        step: Step::from_code(code, round),
        route: route as usize,
        rows: std::mem::take(rows),
    })
}
