//! Changes the keys of stored rows, which keep the target's own columns.
//!
//! A row is updated [`in_place`] where the target allows that. Otherwise, as when its children have
//! yet to follow it, [`carry`] writes it whole under the new key, and the delete of the old one
//! waits like any other. Where a trigger or another table would notice that, the row is first tried
//! in place once more, with the checks [`postponed`].
//!
//! Several entries may write the table by one key. These *writers* move their rows together, and
//! each row is then written, or removed from its old key, as its own entry says.

mod carry;
mod clearing;
mod in_place;
mod log;
mod postponed;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::{ForeignKey, KEYS_PER_LOOKUP, Timing, Write};
use redoflow_core::spool::{SpillBuffer, Spool};
use redoflow_core::{Reason, Result};

pub use self::log::MoveLog;
use super::{Backlog, Destination};
use crate::plan::TargetPlan;
use crate::write::{Session, StoredRows, Target, fill_absent};

const MEMORY_BYTES: usize = 256 << 10;

/// The row that gets a key which another has left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Heir {
    None,
    /// After the moves the caller makes room for it, with [`Backlog::clear`], and writes it.
    NewRow,
    MovedRow,
}

impl Heir {
    pub fn encode(self) -> Value<'static> {
        Value::Int(self as i64)
    }

    pub fn decode(value: Value<'_>) -> Option<Heir> {
        Some([Heir::None, Heir::NewRow, Heir::MovedRow][value.as_i64()? as usize])
    }
}

/// The writers in one of whose scopes a stored row must lie, by their places.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Owners<'a>(&'a [u8]);

impl<'a> Owners<'a> {
    /// For [`Owners::of`].
    pub fn list(places: impl Iterator<Item = usize>) -> Vec<u8> {
        places
            .flat_map(|place| (place as u32).to_be_bytes())
            .collect()
    }

    pub fn of(list: &'a [u8]) -> Self {
        Owners(list)
    }

    pub fn places(self) -> impl Iterator<Item = usize> {
        let numbers = self.0.as_chunks().0.iter();
        numbers.map(|number| u32::from_be_bytes(*number) as usize)
    }

    pub fn encode(self) -> Value<'a> {
        Value::Bytes(self.0)
    }

    pub fn decode(value: Value<'a>) -> Self {
        match value {
            Value::Bytes(list) => Owners(list),
            _ => Owners::default(),
        }
    }
}

/// No two moves of one table share their old key, or their new one.
#[derive(Clone, Copy)]
pub struct Move<'a> {
    pub old: Row<'a>,
    pub new: Row<'a>,
    /// What to write once the row has its new key.
    pub row: Option<Row<'a>>,
    pub heir: Heir,
    /// Another move leaves `new`.
    pub follows: bool,
    /// Of the row at `old`.
    pub owners: Owners<'a>,
    /// The place of the writer that `row` is for.
    pub writer: usize,
}

impl<'a> Move<'a> {
    /// As one row.
    pub fn encode(self) -> Batch {
        let mut encoded = Batch::new();
        encoded.push_values([
            Value::Bytes(self.old.as_bytes()),
            Value::Bytes(self.new.as_bytes()),
            self.row
                .map_or(Value::Null, |row| Value::Bytes(row.as_bytes())),
            self.heir.encode(),
            Value::Bool(self.follows),
            self.owners.encode(),
            Value::Int(self.writer as i64),
        ]);
        encoded
    }

    fn decode(encoded: Row<'a>) -> Self {
        const WELL_FORMED: &str = "`encode` wrote it";
        Move {
            old: encoded.nested(0).expect(WELL_FORMED),
            new: encoded.nested(1).expect(WELL_FORMED),
            row: encoded.nested(2),
            heir: Heir::decode(encoded.get(3)).expect(WELL_FORMED),
            follows: encoded.get(4) == Value::Bool(true),
            owners: Owners::decode(encoded.get(5)),
            writer: encoded.get(6).as_i64().expect(WELL_FORMED) as usize,
        }
    }

    /// It is part of a shift or a swap of keys.
    fn is_chained(self) -> bool {
        self.follows || self.heir == Heir::MovedRow
    }
}

/// The moves of a batch, by the place of their writer.
fn by_writer(batch: &Batch) -> BTreeMap<usize, Vec<Move<'_>>> {
    let mut parts: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for one in batch.rows().map(Move::decode) {
        parts.entry(one.writer).or_default().push(one);
    }
    parts
}

/// The indexes of some moves, by the place of each of their owners.
fn by_owner(moves: &[Move<'_>]) -> BTreeMap<usize, Vec<usize>> {
    let mut parts: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, one) in moves.iter().enumerate() {
        for owner in one.owners.places() {
            parts.entry(owner).or_default().push(index);
        }
    }
    parts
}

/// The predicate for the rows that any of these writes owns.
fn joint_scope<'a>(writes: impl Iterator<Item = &'a Write>) -> Option<String> {
    let scopes: Option<BTreeSet<&str>> = writes.map(|write| write.scope.as_deref()).collect();
    Some(format!("({}\n)", Vec::from_iter(scopes?).join("\n) OR (")))
}

/// Encoded moves, or other rows, in the spool.
pub struct Moves(SpillBuffer);

impl Moves {
    pub fn new(spool: &Spool) -> Moves {
        Moves(SpillBuffer::new(spool))
    }

    pub fn push(&mut self, encoded: Row<'_>) -> Result<()> {
        self.0.push(&[encoded.as_bytes()]);
        self.0.spill_above(MEMORY_BYTES)
    }

    fn is_empty(&mut self) -> Result<bool> {
        let has_any = self.0.advance()?;
        self.0.rewind();
        Ok(!has_any)
    }

    /// After the last it gives `None`, and starts again.
    fn next_batch(&mut self, target: &Target) -> Result<Option<Batch>> {
        let mut batch = Batch::new();
        while !target.is_full_batch(batch.len(), batch.byte_size()) && self.0.advance()? {
            batch.push_row(Row::from_bytes(self.0.record()));
        }
        if batch.is_empty() {
            self.0.rewind();
            return Ok(None);
        }
        Ok(Some(batch))
    }
}

/// What is left to do after some moves.
#[derive(Default)]
pub struct Moved {
    /// The target plans whose rows an `ON UPDATE` rule may have left other than the source has
    /// them. They must be copied again.
    pub in_doubt: Vec<Arc<TargetPlan>>,
    /// For [`Backlog::finish_moves`], once the children's rows have been offered.
    pub waiting: Option<Moves>,
}

impl Backlog {
    /// Makes all moves as if at once.
    pub async fn move_rows(
        &self,
        session: &mut Session,
        writers: &[Destination],
        mut moves: Moves,
    ) -> Result<Moved> {
        // What concerns only the table and its key is the same for all.
        let to = &writers[0];
        let target_plan = &to.target_plan;
        let spool = &self.0.spool;
        let mut unowned = Moves::new(spool);
        if writers.iter().any(|it| it.write.scope.is_some()) {
            moves = self
                .set_apart_unowned(session, writers, moves, &mut unowned)
                .await?;
        }
        let mut moved = Moves::new(spool);
        let may_stay = self.may_move_in_place(session.target(), target_plan);
        // Such a key would refuse only the commit, and name no row.
        let is_checked_late =
            by_key(target_plan).any(|key| key.timing == Timing::Deferred && !key.follows_updates);
        if may_stay && !is_checked_late {
            moves = in_place::move_rows(session, to, moves, &mut moved, spool).await?;
        }
        let mut waiting = Moves::new(spool);
        let can_postpone =
            by_key(target_plan).all(|key| key.follows_updates || key.timing != Timing::Immediate);
        if may_stay
            && can_postpone
            && (target_plan.table.watches_deletes || self.others_need_same_row(target_plan))
        {
            moves = self.set_apart_single_moves(session.target(), moves, &mut waiting)?;
        }
        carry::move_rows(self, session, writers, moves).await?;
        carry::write_anew(self, session, writers, unowned).await?;
        let in_doubt = self.write_moved_rows(session, writers, moved).await?;
        if waiting.is_empty()? {
            return Ok(Moved {
                in_doubt,
                waiting: None,
            });
        }
        self.expect(target_plan);
        Ok(Moved {
            in_doubt,
            waiting: Some(waiting),
        })
    }

    /// Gives [`Moved::in_doubt`].
    pub async fn finish_moves(
        &self,
        session: &mut Session,
        writers: &[Destination],
        mut moves: Moves,
    ) -> Result<Vec<Arc<TargetPlan>>> {
        if postponed::move_rows(self, session, &writers[0], &mut moves).await? {
            return self.write_moved_rows(session, writers, moves).await;
        }
        carry::move_rows(self, session, writers, moves).await?;
        Ok(Vec::new())
    }

    /// The moves whose old key has no row in an owner's scope. Any row there is another's. It gives
    /// the rest.
    async fn set_apart_unowned(
        &self,
        session: &mut Session,
        writers: &[Destination],
        mut moves: Moves,
        unowned: &mut Moves,
    ) -> Result<Moves> {
        let mut rest = Moves::new(&self.0.spool);
        while let Some(batch) = moves.next_batch(session.target())? {
            let all = Vec::from_iter(batch.rows().map(Move::decode));
            let mut is_owned = vec![false; all.len()];
            for (owner, indexes) in by_owner(&all) {
                let by_key = writers[owner].target_plan.deletion();
                for part in indexes.chunks(KEYS_PER_LOOKUP) {
                    let old_keys = part.iter().map(|&index| all[index].old).collect();
                    let owned = StoredRows::read(session, &by_key, old_keys, &[]).await?;
                    for (place, &index) in part.iter().enumerate() {
                        is_owned[index] |= by_key.within.is_none() || owned.get(place).is_some();
                    }
                }
            }
            for (encoded, is_owned) in batch.rows().zip(is_owned) {
                let outcome = if is_owned { &mut rest } else { &mut *unowned };
                outcome.push(encoded)?;
            }
        }
        Ok(rest)
    }

    /// Those can wait, since no other row needs either of their keys. It gives the rest.
    fn set_apart_single_moves(
        &self,
        target: &Target,
        mut moves: Moves,
        single: &mut Moves,
    ) -> Result<Moves> {
        let mut rest = Moves::new(&self.0.spool);
        while let Some(batch) = moves.next_batch(target)? {
            for encoded in batch.rows() {
                let one = Move::decode(encoded);
                let part = if one.heir == Heir::None && !one.follows {
                    &mut *single
                } else {
                    &mut rest
                };
                part.push(encoded)?;
            }
        }
        Ok(rest)
    }

    /// For rows that have got their keys in place. Gives [`Moved::in_doubt`].
    async fn write_moved_rows(
        &self,
        session: &mut Session,
        writers: &[Destination],
        mut moved: Moves,
    ) -> Result<Vec<Arc<TargetPlan>>> {
        let mut has_moved = false;
        let mut has_heirs = false;
        while let Some(batch) = moved.next_batch(session.target())? {
            has_moved = true;
            for (writer, part) in by_writer(&batch) {
                let to = &writers[writer];
                has_heirs |= part.iter().any(|moved| moved.heir != Heir::None);
                let rows = part.iter().filter_map(|moved| moved.row).collect();
                let rows = fill_absent(session, &to.write, rows).await?;
                self.write(session, to, &rows).await?;
            }
        }
        // Otherwise each row that followed referred to a key that is gone, so the source has
        // changed it too.
        let is_in_doubt = |(child, key): &(&Arc<TargetPlan>, &ForeignKey)| {
            has_heirs
                || child
                    .write
                    .key_columns()
                    .any(|column| key.columns.contains(&column.name))
        };
        let followers = self
            .own_followers(&writers[0].target_plan)
            .filter(|_| has_moved);
        Ok(followers
            .filter(is_in_doubt)
            .map(|(child, _)| child.clone())
            .collect())
    }

    fn may_move_in_place(&self, target: &Target, target_plan: &TargetPlan) -> bool {
        if !target.pool().dialect().capabilities().has_transactions()
            || by_key(target_plan).any(|key| key.detaches_on_update)
        {
            return false;
        }
        // Our own rows are better written as the source has them than changed by a rule.
        self.own_followers(target_plan).next().is_none() || self.others_need_same_row(target_plan)
    }

    /// Whether rows would keep an old row from being deleted, though they would let it have a new
    /// key.
    fn others_need_same_row(&self, target_plan: &TargetPlan) -> bool {
        let own: Vec<&ForeignKey> = self
            .own_followers(target_plan)
            .map(|(_, key)| key)
            .collect();
        target_plan.table.referrers.iter().any(|key| {
            !refers_by_key(target_plan, key) || key.follows_updates && !own.contains(&key)
        })
    }

    /// The target plans whose whole table follows a change of `parent`'s key by an `ON UPDATE`
    /// rule.
    fn own_followers<'a>(
        &'a self,
        parent: &'a TargetPlan,
    ) -> impl Iterator<Item = (&'a Arc<TargetPlan>, &'a ForeignKey)> {
        by_key(parent)
            .filter(|key| key.follows_updates)
            .flat_map(|key| {
                let declares = |child: &&Arc<TargetPlan>| {
                    child.write.scope.is_none() && child.table.foreign_keys.contains(key)
                };
                self.0
                    .target_plans
                    .iter()
                    .filter(declares)
                    .map(move |child| (child, key))
            })
    }
}

impl Destination {
    fn mapping_index(&self) -> usize {
        self.target_plan
            .mappings
            .iter()
            .position(|mapping| mapping.name == self.mapping)
            .expect("it is one of the load's")
    }
}

/// The foreign keys that refer to the target plan's key, or to a part of it.
fn by_key(target_plan: &TargetPlan) -> impl Iterator<Item = &ForeignKey> {
    target_plan
        .table
        .referrers
        .iter()
        .filter(|key| refers_by_key(target_plan, key))
}

fn refers_by_key(target_plan: &TargetPlan, key: &ForeignKey) -> bool {
    target_plan
        .write
        .key_columns()
        .any(|column| key.parent_columns.contains(&column.name))
}

/// Writes all of the rows or, with false, none.
async fn try_write(
    session: &mut Session,
    mapping: &str,
    write: &Write,
    rows: &Batch,
) -> Result<bool> {
    if rows.is_empty() {
        return Ok(true);
    }
    match session.write_whole(mapping, write, rows).await {
        Err(error) if error.reason == Reason::RowRejected => Ok(false),
        outcome => outcome
            .map(|()| true)
            .map_err(|error| error.at(&write.table)),
    }
}

/// [`try_write`] for changes of key. After false the caller must roll back.
async fn try_rekey(
    session: &mut Session,
    mapping: &str,
    rekey: &Write,
    keys: &Batch,
) -> Result<bool> {
    Ok(try_write(session, mapping, rekey, keys).await?
        && unmoved(session, rekey, keys).await?.is_empty())
}

/// The places of the rows that still have their old key after a `Rekey`, as when a trigger has put
/// it back.
async fn unmoved(session: &mut Session, rekey: &Write, keys: &Batch) -> Result<BTreeSet<usize>> {
    let mut places = BTreeSet::new();
    for start in (0..keys.len()).step_by(KEYS_PER_LOOKUP) {
        let part = start..keys.len().min(start + KEYS_PER_LOOKUP);
        let mut old_keys = Batch::new();
        for place in part.clone() {
            old_keys.push_values(keys.row(place).values().skip(rekey.key.len()));
        }
        let stored = StoredRows::read(session, rekey, old_keys, &[]).await?;
        places.extend(part.filter(|place| stored.get(place - start).is_some()));
    }
    Ok(places)
}
