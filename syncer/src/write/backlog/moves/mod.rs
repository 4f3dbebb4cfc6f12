//! Changes the keys of stored rows, which keep the target's own columns.
//!
//! A row is updated [`in_place`] where the target allows that. Otherwise, as when its children have yet to follow it,
//! it is [`carry`]-ed: written whole under the new key, while the delete of the old one waits like any other.

mod carry;
mod in_place;

use std::sync::Arc;

use super::{Backlog, Destination};
use crate::Result;
use crate::data::{Batch, Row, Value};
use crate::db::{ForeignKey, Timing};
use crate::plan::Load;
use crate::spool::{Spool, Tape};
use crate::write::{Session, Target, fill_absent};

const MEMORY_BYTES: usize = 256 << 10;

/// The row that gets a key which another has left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Heir {
    None,
    /// The caller writes it after the moves.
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
}

impl<'a> Move<'a> {
    /// As one row.
    pub fn encode(self) -> Batch {
        let mut encoded = Batch::new();
        encoded.push_values([
            Value::Bytes(self.old.as_bytes()),
            Value::Bytes(self.new.as_bytes()),
            self.row.map_or(Value::Null, |row| Value::Bytes(row.as_bytes())),
            self.heir.encode(),
            Value::Bool(self.follows),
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
        }
    }

    /// It is part of a shift or a swap of keys.
    fn is_chained(self) -> bool {
        self.follows || self.heir == Heir::MovedRow
    }
}

/// Encoded moves, or other rows, in the spool.
pub struct Moves(Tape);

impl Moves {
    pub fn new(spool: &Spool) -> Moves {
        Moves(Tape::new(spool))
    }

    pub fn push(&mut self, encoded: Row<'_>) -> Result<()> {
        self.0.push(&[encoded.as_bytes()]);
        self.0.spill_above(MEMORY_BYTES)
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

impl Backlog {
    /// Makes all moves as if at once. It gives the loads whose rows an `ON UPDATE` rule may have left other than the
    /// source has them, and which must be copied again.
    pub async fn move_rows(&self, session: &mut Session, to: &Destination, mut moves: Moves) -> Result<Vec<Arc<Load>>> {
        let target = session.target().clone();
        let mut moved = Moves::new(&self.0.spool);
        if self.may_move_in_place(&target, &to.load) {
            moves = in_place::move_rows(session, to, moves, &mut moved, &self.0.spool).await?;
        }
        carry::move_rows(self, session, to, moves).await?;

        let (mut has_moved, mut has_heirs) = (false, false);
        while let Some(batch) = moved.next_batch(&target)? {
            let all = || batch.rows().map(Move::decode);
            has_moved = true;
            has_heirs |= all().any(|moved| moved.heir != Heir::None);
            let rows = fill_absent(session, &to.write, all().filter_map(|moved| moved.row).collect()).await?;
            self.write(session, to, &rows).await?;
        }
        // Otherwise each row that followed refers to a key that is gone, so the source has changed it too.
        let is_in_doubt = |(child, key): &(&Arc<Load>, &ForeignKey)| {
            has_heirs || child.write.key_columns().any(|column| key.columns.contains(&column.name))
        };
        let followers = self.own_followers(&to.load).filter(|_| has_moved);
        Ok(followers.filter(is_in_doubt).map(|(child, _)| child.clone()).collect())
    }

    fn may_move_in_place(&self, target: &Target, load: &Load) -> bool {
        // The first would blank the children's references, and the second refuse only the commit, naming no row.
        let forbids =
            |key: &ForeignKey| key.detaches_on_update || key.timing == Timing::Deferred && !key.follows_updates;
        if !target.pool().dialect().capabilities().transactions || by_key(load).any(forbids) {
            return false;
        }
        // Our own rows are better written as the source has them, but others can follow only a row that stays.
        let own: Vec<&ForeignKey> = self.own_followers(load).map(|(_, key)| key).collect();
        let needs_same_row = |key: &ForeignKey| !refers_by_key(load, key) || key.follows_updates && !own.contains(&key);
        own.is_empty() || load.table.referrers.iter().any(needs_same_row)
    }

    /// The loads whose whole table follows a change of `parent`'s key by an `ON UPDATE` rule.
    fn own_followers<'a>(&'a self, parent: &'a Load) -> impl Iterator<Item = (&'a Arc<Load>, &'a ForeignKey)> {
        by_key(parent).filter(|key| key.follows_updates).flat_map(|key| {
            let declares = |child: &&Arc<Load>| child.write.scope.is_none() && child.table.foreign_keys.contains(key);
            self.0.loads.iter().filter(declares).map(move |child| (child, key))
        })
    }
}

/// The foreign keys that refer to the load's key, or to a part of it.
fn by_key(load: &Load) -> impl Iterator<Item = &ForeignKey> {
    load.table.referrers.iter().filter(|key| refers_by_key(load, key))
}

fn refers_by_key(load: &Load, key: &ForeignKey) -> bool {
    load.write.key_columns().any(|column| key.parent_columns.contains(&column.name))
}
