//! Keeps the changes since the target's last commit, sorted by key, in flat memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::data::Row;
use redoflow_core::spool::{Sorter, Spool};

use super::event::{Event, Image};
use super::key;
use super::reread::AsOf;
use super::rules::Rules;
use super::witness::VacatedKeys;
use super::work::{Step, Work};
use crate::copy::SORT_BYTES;
use crate::transform::Reject;

/// Stands for the transaction of a row that was read from the source, and counts only if its key
/// would be removed.
pub(super) const WITNESSED: u64 = u64::MAX;

/// A sort key is the table, which takes this much, and the canonical key.
const NUMBER_BYTES: usize = size_of::<u32>();

pub(super) struct Journal {
    /// By route.
    pub rules: Arc<[Rules]>,
    pub events: Sorter,
    /// What needs no netting.
    pub work: Work,
    pub vacated: VacatedKeys,
    /// The latest moment at which the source was asked for witnesses.
    pub witnessed: AsOf,
    /// The routes whose source did not enforce its key at the time of some change, though it does
    /// now.
    pub doubtful_keys: BTreeSet<usize>,
    /// By route, the transaction that last truncated it.
    pub truncated: BTreeMap<usize, u64>,
    /// By move, whether both of its events have come. See [`super::peers::Handovers`].
    pub whole_moves: Vec<bool>,
    transaction: u64,
    recorded: u32,
    bytes: usize,
    /// Buffers, kept to spare the allocations.
    canonical: Vec<u8>,
    sort_key: Vec<u8>,
    payload: Vec<u8>,
}

impl Journal {
    pub fn new(rules: &Arc<[Rules]>, spool: &Spool) -> Journal {
        Journal {
            rules: rules.clone(),
            events: Sorter::on(spool, SORT_BYTES),
            work: Work::new(rules, spool),
            vacated: VacatedKeys::new(spool),
            witnessed: AsOf::Position,
            doubtful_keys: BTreeSet::new(),
            truncated: BTreeMap::new(),
            whole_moves: Vec::new(),
            transaction: 0,
            recorded: 0,
            bytes: 0,
            canonical: Vec::new(),
            sort_key: Vec::new(),
            payload: Vec::new(),
        }
    }

    /// The sorters need as much again for their keys and entries.
    pub fn is_full(&self) -> bool {
        self.bytes >= SORT_BYTES / 2
    }

    /// Whether its rows cost the target more than its statements do.
    pub fn is_large(&self) -> bool {
        self.recorded >= 1000
    }

    pub fn begin_transaction(&mut self) {
        self.transaction += 1;
    }

    /// For a `History`.
    pub fn append(&mut self, route: usize, row: Row<'_>) -> Result<()> {
        self.bytes += row.as_bytes().len();
        self.work.push(Step::Write, route, row)
    }

    /// For a `History`, in which no later change makes up for it.
    pub fn reject(&mut self, route: usize, reject: &Reject) -> Result<()> {
        self.work.reject(route, reject)
    }

    pub fn truncate(&mut self, route: usize) {
        self.truncated.insert(route, self.transaction);
    }

    pub fn number_move(&mut self) -> u32 {
        let number = self.number_half_move();
        self.complete_move(number);
        number
    }

    /// Its event is a plain delete or insert, unless [`Journal::complete_move`] follows.
    pub fn number_half_move(&mut self) -> u32 {
        self.whole_moves.push(false);
        self.whole_moves.len() as u32 - 1
    }

    pub fn complete_move(&mut self, number: u32) {
        self.whole_moves[number as usize] = true;
    }

    pub fn is_same_key(&mut self, route: usize, one: Row<'_>, other: Row<'_>) -> bool {
        if one == other {
            return true;
        }
        key::canonical(&self.rules[route].by_key, one, &mut self.canonical);
        key::canonical(&self.rules[route].by_key, other, &mut self.sort_key);
        self.canonical == self.sort_key
    }

    /// Adds an event to the current transaction.
    pub fn record(&mut self, event: Event<'_>) -> Result<()> {
        let route = event.route;
        let key = event.key;
        let vacates =
            event.before.is_some() && (event.after.is_none() || event.move_number.is_some());
        let arrives = event.before.is_none() && event.after.is_some();
        self.recorded = self.recorded.saturating_add(1);
        self.push(&Event {
            transaction: self.transaction,
            number: self.recorded,
            ..event
        })?;
        let may_be_shared = self.rules[route].may_share_keys || self.doubtful_keys.contains(&route);
        if (vacates && may_be_shared || arrives && self.rules[route].refuses_shared_keys)
            && key::fits(key)
        {
            self.vacated.push(&self.sort_key, route, key)?;
        }
        Ok(())
    }

    /// Notes a row that the source has at the end of the last transaction.
    pub fn witness(&mut self, route: usize, key: Row<'_>, image: Image<'_>) -> Result<()> {
        self.push(&Event {
            transaction: WITNESSED,
            image,
            ..Event::at(route, key)
        })
    }

    fn push(&mut self, event: &Event<'_>) -> Result<()> {
        let rules = &self.rules[event.route];
        key::canonical(&rules.by_key, event.key, &mut self.canonical);
        self.sort_key.clear();
        self.sort_key.extend((rules.table as u32).to_be_bytes());
        self.sort_key.extend_from_slice(&self.canonical);
        event.encode(&mut self.payload);
        self.bytes += self.payload.len();
        self.events.push(&self.sort_key, &self.payload)
    }
}

/// The table and the canonical key at the start of a sort key.
pub(super) fn split_table(bytes: &[u8]) -> (usize, &[u8]) {
    let (table, key) = bytes
        .split_first_chunk::<NUMBER_BYTES>()
        .expect("a sort key begins with its table");
    (u32::from_be_bytes(*table) as usize, key)
}
