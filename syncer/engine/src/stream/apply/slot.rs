//! Follows one key through a series of transactions, to learn which row has it in the end.
//!
//! Only the state at a commit is unique. Before that, several rows may share the key:
//! `SET id = id + 1` logs 1→2 while another row still has 2, and a new row may be inserted before
//! the old one is deleted. So each event is matched to the row that it is about. One that matches
//! no row of the transaction is about the row from before it.

use std::sync::Arc;

use redoflow_core::data::{Row, Value};

use super::event::{Event, Identity, Image};
use crate::transform::Reject;

/// A key that so many rows share is no key. The oldest are forgotten, so that memory stays flat.
const MOST_SHARERS: usize = 1000;

/// Where the target has a row before any of these changes is written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Origin {
    /// At this key, if anywhere.
    #[default]
    Here,
    Nowhere,
    /// Wherever it has the row that made this move.
    Move(u32),
}

/// A source row that has the key.
#[derive(Default)]
pub(super) struct Holder {
    pub route: usize,
    pub origin: Origin,
    /// Its last values that fit the target.
    pub row: Option<Vec<u8>>,
    /// Why its latest values do not.
    pub reject: Option<Reject>,
    /// See [`Image::Deleted`].
    pub is_deleted: bool,
    identity: Identity,
    /// The values with which this transaction inserted it, if it has changed them since.
    inserted: Option<Vec<u8>>,
    is_new: bool,
}

#[derive(Default)]
pub(super) struct Slot {
    /// Of the last event.
    pub route: usize,
    pub key: Vec<u8>,
    /// The row that had the key at the last commit, until this transaction changes it.
    pub holder: Option<Holder>,
    /// The first event brought a row here, so the target is not expected to have one.
    pub was_free: bool,
    /// The source has deleted or moved the stored row.
    pub has_lost_stored_row: bool,
    /// The move by which the stored row left.
    pub departure: Option<u32>,
    /// The last values of a row that was deleted.
    pub deleted: Option<Vec<u8>>,
    /// States of the stored row that later ones have superseded. The caller takes them.
    pub earlier: Vec<Vec<u8>>,
    /// The stored row has held a unique value in passing.
    pub has_detour: bool,
    /// The state with which the last event gave the stored row a unique value. The caller takes it.
    pub leg: Option<Vec<u8>>,
    /// Another group's slot has lost the stored row, so a new row here does not find it. The caller
    /// sets it.
    pub is_vacated: bool,
    /// The last transaction that deleted a row here.
    deleted_in: u64,
    /// The rows that were deleted up to this transaction have lost the key to one of this slot.
    supersedes: Option<u64>,
    /// The rows that this transaction has brought here or changed.
    changed: Vec<Holder>,
    transaction: u64,
    settings: Settings,
}

#[derive(Default)]
pub(super) struct Settings {
    /// Keep the states that were committed, and the one with which a row was inserted.
    pub keeps_earlier: bool,
    /// See [`super::rules::Rules::unique_places`].
    pub unique_places: Arc<[usize]>,
    /// Keep each state with other values there, since a swap that the source made by way of a third
    /// value may be possible by no other. And a deleted row need not land.
    pub looks_ahead: bool,
    pub may_lack_values: bool,
    /// The place of `versionColumn`.
    pub version: Option<usize>,
    /// The transaction that last truncated the table.
    pub truncated_in: Option<u64>,
}

impl Slot {
    pub fn new(settings: Settings) -> Slot {
        Slot {
            holder: Some(Holder::default()),
            settings,
            ..Slot::default()
        }
    }

    /// For a row that leaves by a move, it gives the move's number and the row's origin.
    pub fn apply(&mut self, event: Event<'_>) -> Option<(u32, Origin)> {
        if event.transaction != self.transaction {
            self.commit();
            self.supersede();
            self.truncate_before(event.transaction);
            self.transaction = event.transaction;
        }
        self.route = event.route;
        self.was_free |= self.key.is_empty() && event.before.is_none();
        event.key.as_bytes().clone_into(&mut self.key);
        match (event.before, event.after) {
            (None, None) => {}
            (None, Some(identity)) => {
                let origin = event.move_number.map_or(Origin::Nowhere, Origin::Move);
                self.put(
                    Holder {
                        origin,
                        is_new: true,
                        ..Holder::default()
                    },
                    identity,
                    event,
                );
            }
            (Some(before), Some(identity)) => {
                let holder = self.take(before);
                self.put(holder, identity, event);
            }
            (Some(_), None) if event.move_number.is_none() && self.is_held_by_other_table() => {}
            (Some(before), None) => {
                let holder = self.take(before);
                self.has_lost_stored_row |= holder.origin == Origin::Here;
                let Some(number) = event.move_number else {
                    self.deleted = holder.last_values(&self.settings).or(self.deleted.take());
                    self.deleted_in = self.transaction;
                    return None;
                };
                if holder.origin == Origin::Here {
                    self.departure = Some(number);
                }
                return Some((number, holder.origin));
            }
        }
        None
    }

    /// After the last event.
    pub fn close(&mut self) {
        self.commit();
        self.truncate_before(u64::MAX);
    }

    /// Whether a later row of this slot has had the key of one that `other` has deleted.
    pub fn supersedes(&self, other: &Slot) -> bool {
        self.supersedes >= Some(other.deleted_in)
    }

    /// A row that is marked or kept does not get its last values.
    pub fn forget_deleted(&mut self) {
        self.deleted = None;
        if let Some(holder) = self.holder.take_if(|holder| holder.is_deleted) {
            self.holder = (holder.origin == Origin::Here).then(Holder::default);
        }
    }

    /// Whether the target is to get a row here.
    pub fn is_filled(&self) -> bool {
        self.holder.as_ref().is_some_and(Holder::fills)
    }

    /// Whether a row is known to have the key, though its values may be rejected.
    pub fn is_claimed(&self) -> bool {
        self.holder
            .as_ref()
            .is_some_and(|holder| holder.fills() || holder.reject.is_some())
    }

    /// The move by which its holder came.
    pub fn arrival(&self) -> Option<u32> {
        match self.holder.as_ref()?.origin {
            Origin::Move(number) => Some(number),
            Origin::Here | Origin::Nowhere => None,
        }
    }

    /// Whether the row that the target has here, if any, is still the one that belongs here.
    pub fn keeps_stored_row(&self) -> bool {
        self.holder
            .as_ref()
            .is_some_and(|holder| holder.origin == Origin::Here)
    }

    /// Whether any values arrived, or the stored row went.
    pub fn is_changed(&self) -> bool {
        !self.keeps_stored_row() || self.is_claimed()
    }

    /// Whether an earlier transaction has written another table's row over the one that is deleted.
    /// A conditional write may not have done so.
    fn is_held_by_other_table(&self) -> bool {
        let is_of_other_table = |holder: &Holder| {
            holder.route != self.route && holder.row.is_some() && !holder.is_deleted
        };
        !self.settings.keeps_earlier
            && self.changed.is_empty()
            && self.holder.as_ref().is_some_and(is_of_other_table)
    }

    fn take(&mut self, identity: Identity) -> Holder {
        let find = |is_it: fn(Identity, Identity) -> bool| {
            self.changed
                .iter()
                .rposition(|holder| holder.route == self.route && is_it(holder.identity, identity))
        };
        if let Some(place) = find(Identity::has_row_id_of).or_else(|| find(Identity::may_be)) {
            return self.changed.remove(place);
        }
        if let Some(holder) = self.holder.take() {
            return holder;
        }
        match self
            .changed
            .iter()
            .position(|holder| holder.route == self.route)
        {
            Some(oldest) => self.changed.remove(oldest),
            None => Holder {
                origin: Origin::Nowhere,
                ..Holder::default()
            },
        }
    }

    fn put(&mut self, mut holder: Holder, identity: Identity, event: Event<'_>) {
        holder.route = event.route;
        holder.identity = identity;
        holder.is_deleted = event.image == Image::Deleted;
        match event.image {
            Image::Unchanged => {}
            Image::Deleted => {
                self.deleted_in = self.transaction;
                holder.reject.take_if(|_| self.settings.looks_ahead);
            }
            Image::Rejected(reject) => holder.reject = Some(reject),
            Image::Row(row) => {
                let row = match holder
                    .row
                    .as_deref()
                    .filter(|_| self.settings.may_lack_values)
                {
                    Some(previous) => completed(row, Row::from_bytes(previous)),
                    None => row.as_bytes().to_vec(),
                };
                if holder.origin == Origin::Here && !self.settings.unique_places.is_empty() {
                    self.note_unique_values(holder.row.as_deref(), &row);
                }
                let previous = holder.row.replace(row);
                if self.settings.keeps_earlier && holder.is_new && holder.inserted.is_none() {
                    holder.inserted = previous;
                }
                holder.reject = None;
            }
        }
        if self.changed.len() == MOST_SHARERS {
            self.changed.remove(0);
        }
        // The last of them gets the key.
        let place = if holder.is_deleted {
            0
        } else {
            self.changed.len()
        };
        self.changed.insert(place, holder);
    }

    fn note_unique_values(&mut self, previous: Option<&[u8]>, row: &[u8]) {
        let differs = |previous: &[u8]| {
            let old = Row::from_bytes(previous);
            let new = Row::from_bytes(row);
            self.settings
                .unique_places
                .iter()
                .any(|&place| old.get(place) != new.get(place))
        };
        if previous.is_none_or(differs) {
            self.has_detour |= previous.is_some();
            self.leg = self.settings.looks_ahead.then(|| row.to_vec());
        }
    }

    /// Of rows that still share the key, the one with the highest version gets it, or else the
    /// latest.
    fn commit(&mut self) {
        let version = self.settings.version;
        let places = 0..self.changed.len();
        let best = places.max_by(|&one, &other| {
            self.changed[one]
                .version(version)
                .order(self.changed[other].version(version))
        });
        let Some(best) = best else { return };
        let mut winner = self.changed.remove(best);
        let displaced = self.holder.take().or_else(|| self.changed.pop());
        self.changed.clear();
        let is_own = |holder: &Holder| {
            !self.is_vacated || holder.origin != Origin::Here || holder.row.is_some()
        };
        if let Some(displaced) =
            displaced.filter(|it| winner.origin == Origin::Nowhere && is_own(it))
        {
            winner.origin = displaced.origin;
            winner.row = winner.row.or(displaced.row);
        }
        let inserted = winner.inserted.take();
        if winner.origin == Origin::Here {
            self.earlier.extend(inserted);
        }
        if winner.is_new && winner.fills() {
            // Of two rows that one transaction has deleted, neither is the later.
            self.supersedes = self.transaction.checked_sub(winner.is_deleted.into());
        }
        winner.is_new = false;
        self.holder = Some(winner);
    }

    /// Another transaction is about to change the row.
    fn supersede(&mut self) {
        if self.settings.keeps_earlier && self.keeps_stored_row() {
            self.earlier
                .extend(self.holder.as_ref().and_then(|holder| holder.row.clone()));
        }
    }

    fn truncate_before(&mut self, transaction: u64) {
        if self
            .settings
            .truncated_in
            .take_if(|truncated_in| *truncated_in < transaction)
            .is_some()
        {
            self.has_lost_stored_row = true;
            self.deleted = self
                .holder
                .take()
                .and_then(|holder| holder.last_values(&self.settings))
                .or(self.deleted.take());
        }
    }
}

impl Holder {
    fn fills(&self) -> bool {
        self.row.is_some() || matches!(self.origin, Origin::Move(_))
    }

    /// For a row that is deleted. One that has come from elsewhere must not get its unknown values
    /// from the row that the target has here.
    fn last_values(self, settings: &Settings) -> Option<Vec<u8>> {
        let row = self.row?;
        if self.origin == Origin::Here || !settings.may_lack_values {
            return Some(row);
        }
        let mut bytes = Vec::new();
        for value in Row::from_bytes(&row).values() {
            value.or(Value::Null).encode(&mut bytes);
        }
        Some(bytes)
    }

    fn version(&self, place: Option<usize>) -> Value<'_> {
        self.row
            .as_ref()
            .zip(place)
            .map_or(Value::Null, |(row, place)| Row::from_bytes(row).get(place))
    }
}

fn completed(row: Row<'_>, previous: Row<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (value, previous) in row.values().zip(previous.values()) {
        value.or(previous).encode(&mut bytes);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::super::event::{RowId, digest};
    use super::*;

    /// Each step is `TRANSACTION BEFORE AFTER`, with `-` for no row. Gives the name of the row that
    /// is left.
    fn net(steps: &[&str]) -> Option<String> {
        let mut slot = Slot::new(Settings::default());
        for step in steps {
            let [transaction, before, after] = step.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{step}")
            };
            let identity = |name: &str| {
                (name != "-").then(|| Identity {
                    row_id: RowId::default(),
                    values: digest(name.as_bytes()),
                })
            };
            slot.apply(Event {
                transaction: transaction.parse().unwrap(),
                before: identity(before),
                after: identity(after),
                image: Image::Row(Row::from_bytes(after.as_bytes())),
                ..Event::at(0, Row::from_bytes(&[]))
            });
        }
        slot.close();
        slot.holder.map(|holder| {
            holder
                .row
                .map_or("stored".into(), |row| String::from_utf8(row).unwrap())
        })
    }

    #[test]
    fn the_row_that_is_left_at_the_commit_has_the_key() {
        assert_eq!(net(&["1 - new", "1 old -"]).as_deref(), Some("new"));
        assert_eq!(
            net(&["1 - new", "1 old older", "1 older -"]).as_deref(),
            Some("new")
        );
        assert_eq!(
            net(&["1 old changed", "1 - brief", "1 brief -"]).as_deref(),
            Some("changed")
        );
        assert_eq!(net(&["1 - twin", "1 twin -"]).as_deref(), Some("stored"));
        assert_eq!(net(&["1 - new", "1 old -", "1 new -"]), None);
    }

    #[test]
    fn a_row_that_came_and_went_in_two_transactions_is_removed() {
        // A target without transactions may have got the first of them before a crash.
        assert_eq!(net(&["1 - new", "2 new -"]), None);
    }
}
