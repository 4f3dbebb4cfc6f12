//! Turns the journal into the writes that take the target from its last commit straight to the
//! source's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::spool::Spool;
use redoflow_core::{Error, Result, error};

use super::chains::{Chain, Chains, End};
use super::event::{Event, Image};
use super::journal::{Journal, WITNESSED, split_table};
use super::key;
use super::outstanding::Outstanding;
use super::recorder::Mode;
use super::rules::Rules;
use super::slot::{Origin, Settings, Slot};
use super::work::{Step, Work};
use crate::write::{Heir, Move, Owners};

struct Netting<'a> {
    rules: Arc<[Rules]>,
    truncated: BTreeMap<usize, u64>,
    mode: Mode,
    /// See [`Journal::is_large`].
    is_large: bool,
    outstanding: &'a mut Outstanding,
    work: Work,
    chains: Chains,
    /// See [`Journal::whole_moves`].
    whole_moves: Vec<bool>,
    /// The table and the canonical key whose events are being read.
    current: Vec<u8>,
    /// One for each [`Rules::group`] that has events there, in their order.
    slots: Vec<Slot>,
    /// How many earlier states of that row are to be written.
    rounds: u32,
    /// The encoded event of a row that the source has there.
    witness: Option<Vec<u8>>,
}

/// What becomes of the row that the target has under a key.
#[derive(Clone, Copy, PartialEq)]
enum Leaving {
    Stays,
    Moves,
    /// It is still there, so the conditions apply to a new row that takes the mark off.
    IsMarked,
    IsDeleted,
}

/// The rejects of every row that has changed again are taken out of `outstanding`.
pub(super) fn net(
    journal: Journal,
    mode: Mode,
    outstanding: &mut Outstanding,
    spool: &Spool,
) -> Result<Work> {
    let is_large = journal.is_large();
    let Journal {
        rules,
        events,
        work,
        truncated,
        whole_moves,
        ..
    } = journal;
    let mut netting = Netting {
        rules,
        truncated,
        mode,
        is_large,
        outstanding,
        work,
        chains: Chains::new(whole_moves.len(), spool),
        whole_moves,
        current: Vec::new(),
        slots: Vec::new(),
        rounds: 0,
        witness: None,
    };
    let mut events = events.finish()?;
    while let Some((key, encoded)) = events.next_entry()? {
        if key != netting.current {
            netting.finish_key()?;
            key.clone_into(&mut netting.current);
        }
        netting.take(encoded)?;
    }
    netting.finish_key()?;
    drop(events);
    let Netting {
        rules,
        mut work,
        chains,
        ..
    } = netting;
    chains.each(|chain| write_chain(chain, &rules, &mut work))?;
    Ok(work)
}

impl Netting<'_> {
    fn take(&mut self, encoded: &[u8]) -> Result<()> {
        let mut event = Event::decode(encoded);
        let rules = &self.rules[event.route];
        if event.transaction == WITNESSED {
            if rules.refuses_shared_keys
                && self
                    .witness
                    .as_deref()
                    .is_some_and(|known| known != encoded)
            {
                return Err(shared_key(rules));
            }
            if self
                .witness
                .as_deref()
                .is_none_or(|known| !outranks(&Event::decode(known), &event, rules))
            {
                self.witness = Some(encoded.to_vec());
            }
            return Ok(());
        }
        let group_of = |slot: &Slot| self.rules[slot.route].group;
        let found = self.slots.binary_search_by_key(&rules.group, group_of);
        let place = found.unwrap_or_else(|place| {
            let settings = Settings {
                keeps_earlier: rules.is_conditional,
                unique_places: rules.unique_places.clone(),
                looks_ahead: self.mode == Mode::LookAhead,
                may_lack_values: rules.may_lack_values,
                version: rules.target_plan.write.version,
                truncated_in: self.truncated.get(&event.route).copied(),
            };
            self.slots.insert(place, Slot::new(settings));
            place
        });
        event
            .move_number
            .take_if(|number| !self.whole_moves[*number as usize]);
        // A row that another entry takes over is not deleted, so nothing is kept in its place.
        if event.move_number.is_some() && event.image == Image::Deleted {
            event.after = None;
        }
        let slot = informed(&mut self.slots, place);
        let number = event.number;
        if let Some((move_number, origin)) = slot.apply(event) {
            self.chains.link(move_number, origin);
        }
        if let Some(row) = slot.leg.take() {
            self.work
                .push(Step::Leg(number), slot.route, Row::from_bytes(&row))?;
        }
        if slot.has_detour {
            self.work.groups_with_detours.insert(rules.group);
        }
        self.write_earlier(place)
    }

    fn write_earlier(&mut self, place: usize) -> Result<()> {
        let slot = &mut self.slots[place];
        for row in slot.earlier.drain(..) {
            self.work.push(
                Step::Earlier(self.rounds),
                slot.route,
                Row::from_bytes(&row),
            )?;
            self.rounds += 1;
        }
        Ok(())
    }

    fn finish_key(&mut self) -> Result<()> {
        for place in 0..self.slots.len() {
            informed(&mut self.slots, place).close();
            self.write_earlier(place)?;
        }
        let mut slots = std::mem::take(&mut self.slots);
        if slots.iter().any(Slot::is_changed) {
            let (table, key) = split_table(&self.current);
            self.outstanding.release_row(table, key);
        }
        for place in 0..slots.len() {
            if others(&slots, place).any(|other| other.supersedes(&slots[place])) {
                slots[place].forget_deleted();
            }
        }
        let would_be_removed =
            !slots.iter().any(Slot::is_claimed) && slots.iter().any(|slot| slot.holder.is_none());
        let is_irreplaceable = |slot: &Slot| {
            let rules = &self.rules[slot.route];
            rules.may_share_keys && rules.moves_rows
        };
        self.work.rests_on_witnesses |=
            would_be_removed && (self.witness.is_some() || slots.iter().any(is_irreplaceable));
        match self.witness.take().filter(|_| would_be_removed) {
            Some(encoded) => self.write_witness(Event::decode(&encoded))?,
            None => self.write_key(&slots)?,
        }
        slots.clear();
        self.slots = slots;
        self.rounds = 0;
        Ok(())
    }

    fn write_witness(&mut self, event: Event<'_>) -> Result<()> {
        // The row that is marked is still there, so the conditions apply to it.
        let step = if self.rules[event.route].marks() {
            Step::Write
        } else {
            Step::Replace
        };
        match &event.image {
            Image::Row(row) => self.work.push(step, event.route, *row),
            Image::Rejected(reject) => self.work.reject(event.route, reject),
            Image::Unchanged | Image::Deleted => Ok(()),
        }
    }

    /// The key has one stored row, however many slots it has. So only the first row that leaves is
    /// moved, and the first that arrives; the others are the same row as another entry sees it, or
    /// have lost the key.
    fn write_key(&mut self, slots: &[Slot]) -> Result<()> {
        let holders = || slots.iter().filter_map(|slot| slot.holder.as_ref());
        for holder in holders() {
            if let Some(reject) = &holder.reject {
                self.work.reject(holder.route, reject)?;
            }
        }
        if slots.is_empty() || !key::fits(Row::from_bytes(&slots[0].key)) {
            return Ok(());
        }
        if !slots.iter().any(Slot::is_filled) {
            for slot in slots {
                self.write_marked(slot)?;
            }
        }
        let is_keeper = |slot: &Slot| slot.keeps_stored_row() && slot.is_claimed();
        let leaving = if slots.iter().any(is_keeper) {
            Leaving::Stays
        } else {
            self.write_leaving(slots)?
        };
        let arrival = slots.iter().find_map(Slot::arrival);
        for slot in slots {
            let Some(holder) = &slot.holder else { continue };
            let row = holder.row.as_deref().map(Row::from_bytes);
            if let Some(number) = arrival.filter(|_| slot.arrival() == arrival) {
                let end = End {
                    route: holder.route,
                    key: Row::from_bytes(&slot.key),
                    heir: None,
                    owners: Owners::default(),
                    row,
                    follows: leaving == Leaving::Moves,
                };
                self.chains.arrive(number, end)?;
                continue;
            }
            let Some(row) = row else { continue };
            let finds_row = holder.origin != Origin::Nowhere
                || arrival.is_some()
                || leaving == Leaving::Stays
                || leaving == Leaving::IsMarked && self.rules[holder.route].marks();
            let step = match finds_row {
                _ if holder.is_deleted && self.mode == Mode::LookAhead => Step::Marked,
                true if slot.was_free && self.sets_new_rows_apart(holder.route) => Step::Add,
                true => Step::Write,
                false => Step::Replace,
            };
            self.work.push(step, holder.route, row)?;
        }
        Ok(())
    }

    fn sets_new_rows_apart(&self, route: usize) -> bool {
        self.is_large && self.rules[route].can_set_new_rows_apart
    }

    /// Sees to the stored row, which no slot lays claim to.
    fn write_leaving(&mut self, slots: &[Slot]) -> Result<Leaving> {
        let arriving = slots.iter().find(|slot| slot.arrival().is_some());
        let filler = arriving.or_else(|| slots.iter().find(|slot| slot.is_filled()));
        let heir = match (arriving, filler) {
            (Some(_), _) => Heir::MovedRow,
            (None, Some(_)) => Heir::NewRow,
            (None, None) => Heir::None,
        };
        let departure = slots.iter().find_map(|slot| Some((slot.departure?, slot)));
        if let Some((number, leaver)) = departure {
            let scope = |slot: &Slot| &self.rules[slot.route].target_plan.write.scope;
            // Only the target knows in which of several scopes the row lies.
            let has_other_scope = |slot: &&Slot| {
                slot.has_lost_stored_row && scope(leaver).is_some() && scope(slot) != scope(leaver)
            };
            let owners = [leaver]
                .into_iter()
                .chain(slots.iter().filter(has_other_scope));
            let owners = Owners::list(owners.map(|slot| self.rules[slot.route].peers.place));
            let end = End {
                route: filler.unwrap_or(leaver).route,
                key: Row::from_bytes(&leaver.key),
                heir: Some(heir),
                owners: Owners::of(&owners),
                row: None,
                follows: false,
            };
            self.chains.depart(number, end)?;
            return Ok(Leaving::Moves);
        }
        let mut leaving = Leaving::IsMarked;
        for slot in slots.iter().filter(|slot| !slot.keeps_stored_row()) {
            let rules = &self.rules[slot.route];
            if !rules.marks() {
                leaving = Leaving::IsDeleted;
            }
            let key = Row::from_bytes(&slot.key);
            let heeds_mark = |filler: &Slot| {
                let theirs = &self.rules[filler.route];
                theirs.is_conditional && theirs.marks()
            };
            match heir {
                // The key is expected to be free.
                Heir::MovedRow if !slot.has_lost_stored_row => {}
                // A condition may depend on the mark.
                Heir::NewRow if rules.marks() && filler.is_some_and(heeds_mark) => {
                    self.work.push(Step::Evict, slot.route, key)?;
                }
                _ => write_deleted(slot.route, key, heir, &mut self.work)?,
            }
        }
        Ok(leaving)
    }

    /// A row that is only marked as deleted keeps the values that it had last.
    fn write_marked(&mut self, slot: &Slot) -> Result<()> {
        let target_plan = &self.rules[slot.route].target_plan;
        let (Some(deletion_mark), Some(deleted)) = (&target_plan.deletion_mark, &slot.deleted)
        else {
            return Ok(());
        };
        let mut marked = Batch::new();
        for (value, name) in Row::from_bytes(deleted)
            .values()
            .zip(target_plan.write.names())
        {
            marked.push(if name == deletion_mark.column.name {
                deletion_mark.value.row(0).get(0)
            } else {
                value
            });
        }
        marked.end_row();
        let step = if slot.keeps_stored_row() {
            Step::MarkedIfNew
        } else {
            Step::Marked
        };
        self.work.push(step, slot.route, marked.row(0))
    }
}

fn others(slots: &[Slot], place: usize) -> impl Iterator<Item = &Slot> {
    slots[..place].iter().chain(&slots[place + 1..])
}

/// The slot at `place`, once it knows what the others have done to the stored row.
fn informed(slots: &mut [Slot], place: usize) -> &mut Slot {
    let is_vacated = others(slots, place).any(|slot| slot.has_lost_stored_row);
    slots[place].is_vacated = is_vacated;
    &mut slots[place]
}

/// A new row is written over the deleted one, which so keeps its children and the target's own
/// columns.
fn write_deleted(route: usize, key: Row<'_>, heir: Heir, work: &mut Work) -> Result<()> {
    match heir {
        Heir::None => work.push(Step::Remove, route, key),
        Heir::MovedRow => work.push(Step::Evict, route, key),
        Heir::NewRow => Ok(()),
    }
}

fn write_chain(chain: Chain<'_>, rules: &[Rules], work: &mut Work) -> Result<()> {
    match chain {
        Chain::Moved(start, end) if start.key == end.key => end
            .row
            .map_or(Ok(()), |row| work.push(Step::Write, end.route, row)),
        Chain::Moved(start, end) => {
            let heir = start.heir.expect("a departure has one");
            if heir == Heir::NewRow {
                work.push(Step::Clear, start.route, start.key)?;
            }
            let moved = Move {
                old: start.key,
                new: end.key,
                row: end.row,
                heir,
                follows: end.follows,
                owners: start.owners,
                writer: rules[end.route].peers.place,
            };
            work.push(Step::Move, end.route, moved.encode().row(0))
        }
        Chain::Deleted(start) => {
            let heir = start.heir.expect("a departure has one");
            let own = &rules[start.route];
            for owner in start.owners.places().map(|place| own.peers.routes[place]) {
                write_deleted(owner, start.key, heir, work)?;
                // The new row would not overwrite the columns that only the other entry maps.
                if heir == Heir::NewRow && rules[owner].group != own.group {
                    work.push(Step::Clear, start.route, start.key)?;
                    break;
                }
            }
            Ok(())
        }
        Chain::Inserted(end) => {
            if end.follows {
                work.push(Step::Clear, end.route, end.key)?;
            }
            end.row
                .map_or(Ok(()), |row| work.push(Step::Replace, end.route, row))
        }
    }
}

fn shared_key(rules: &Rules) -> Error {
    let mapping = &rules.target_plan.mappings[0];
    let key = Vec::from_iter(rules.by_key.names()).join(", ");
    let error = error!(
        RowRejected,
        "{} no longer enforces the key ({key}), and now has different rows that share it; correct them, give {} a key \
         that tells them apart, or set `primaryKey` to let the latest win",
        mapping.table.name,
        rules.target_plan.table.name
    );
    error.of_mapping(&mapping.name)
}

/// Whether `one` has the higher `versionColumn`.
fn outranks(one: &Event<'_>, other: &Event<'_>, rules: &Rules) -> bool {
    fn version<'a>(event: &Event<'a>, place: usize) -> Value<'a> {
        if let Image::Row(row) = event.image {
            row.get(place)
        } else {
            Value::Null
        }
    }
    rules
        .target_plan
        .write
        .version
        .is_some_and(|place| version(one, place).order(version(other, place)).is_gt())
}
