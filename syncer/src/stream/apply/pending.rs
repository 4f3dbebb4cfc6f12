//! Gathers changes into as few bulk writes as the target's constraints allow.
//!
//! A change joins the last step of its table, unless it would pass a step that must come first: a row cannot be
//! written before its parent, nor removed before its children. Within a step only the last change of a key counts,
//! unless the order can matter, and then a key that comes again starts a new step.

use std::collections::HashMap;

use super::refused::Refused;
use crate::Result;
use crate::data::{Batch, Row};
use crate::db::{Action, Write};
use crate::plan::Load;
use crate::stream::route::Route;
use crate::transform::Reject;
use crate::write::{Session, Target, key_of};

const MOST_STEPS: usize = 2000;
/// What the index costs for each row, roughly.
const ROW_OVERHEAD: usize = 64;
const LEAST_BYTES: usize = 4 << 20;

pub(super) struct Pending {
    /// By route.
    rules: Vec<Rules>,
    steps: Vec<Step>,
    /// The last step of each load.
    last: HashMap<usize, usize>,
    rejects: Vec<(usize, Reject)>,
    bytes: usize,
    key: Vec<u8>,
    pub refused: Refused,
    pub scratch: Batch,
}

struct Rules {
    load: std::sync::Arc<Load>,
    load_index: usize,
    by_key: Write,
    /// The last change of a key gives the same row as all of them in turn.
    nets: bool,
    /// A row has more to it than its mapped columns, so a change of key must move it.
    moves: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Removes some keys, and then upserts the others.
    Keyed,
    /// Moves rows to new keys, and then upserts them.
    Moves,
    Append,
}

struct Step {
    route: usize,
    kind: Kind,
    rows: Batch,
    /// The keys to remove or, for moves, each new key and its old one.
    keys: Batch,
    /// Where the last change of each key is: in `keys` if true, else in `rows`.
    latest: HashMap<Box<[u8]>, (bool, usize)>,
}

impl Pending {
    pub fn new(routes: &[Route], can_rekey: bool) -> Self {
        let rules = routes.iter().map(|Route { load, load_index, .. }| {
            let write = &load.write;
            let updates_all = write.update_columns.len() + write.key.len() == write.columns.len();
            let plain = updates_all && write.update_when.is_none() && write.version.is_none() && load.marker.is_none();
            let nets = plain && !load.refers_to_itself() && !load.rows_can_collide();
            let moves = can_rekey && (!plain || load.table.has_children() || load.has_unmapped_columns());
            Rules { load: load.clone(), load_index: *load_index, by_key: write.by_key(Action::Delete), nets, moves }
        });
        let (steps, last, rejects, bytes, key, refused, scratch) = Default::default();
        Pending { rules: rules.collect(), steps, last, rejects, bytes, key, refused, scratch }
    }

    pub fn is_full(&self, target: &Target) -> bool {
        self.steps.len() >= MOST_STEPS || self.bytes >= LEAST_BYTES && target.is_full_batch(0, self.bytes)
    }

    pub fn is_same_key(&mut self, route: usize, key: Row<'_>, row: Row<'_>) -> bool {
        let rules = &self.rules[route];
        if key.values().eq(rules.load.write.key.iter().map(|column| row.get(*column))) {
            return true;
        }
        let mut other = Vec::new();
        key_of(&rules.by_key, key, &mut self.key);
        key_of(&rules.load.write, row, &mut other);
        self.key == other
    }

    pub fn reject(&mut self, route: usize, reject: Reject) {
        self.bytes += reject.row.len() + ROW_OVERHEAD;
        self.rejects.push((route, reject));
    }

    pub fn append(&mut self, route: usize, row: Row<'_>) {
        let step = self.open_step(route, Kind::Append, false);
        self.put(step, route, Kind::Append, row).rows.push_row(row);
    }

    pub fn upsert(&mut self, route: usize, row: Row<'_>) {
        key_of(&self.rules[route].load.write, row, &mut self.key);
        self.change(route, row, false);
    }

    pub fn remove(&mut self, route: usize, key: Row<'_>) {
        key_of(&self.rules[route].by_key, key, &mut self.key);
        self.change(route, key, true);
    }

    /// A change of key. `is_displaced` says that another row has taken the old key within the statement.
    pub fn shift(&mut self, route: usize, old: Row<'_>, row: Row<'_>, is_displaced: bool) {
        let (rules, mut old_key) = (&self.rules[route], Vec::new());
        key_of(&rules.by_key, old, &mut old_key);
        key_of(&rules.load.write, row, &mut self.key);
        // The moves of one step happen at once, which is right for those of one statement.
        let fits =
            |step: &Step| step.latest.contains_key(&*old_key) == is_displaced && !step.latest.contains_key(&*self.key);
        let step = self.open_step(route, Kind::Moves, true).filter(|step| fits(&self.steps[*step]));
        if !rules.moves || is_displaced && step.is_none() {
            if !is_displaced {
                self.remove(route, old);
            }
            return self.upsert(route, row);
        }
        let (load, key) = (rules.load.clone(), self.key.as_slice().into());
        let step = self.put(step, route, Kind::Moves, row);
        step.latest.insert(key, (false, step.rows.len()));
        step.keys.push_values(load.write.key.iter().map(|column| row.get(*column)).chain(old.values()));
        step.rows.push_row(row);
    }

    fn change(&mut self, route: usize, row: Row<'_>, removes: bool) {
        let Rules { nets, load, .. } = &self.rules[route];
        let keeps_order = |step: &Step| {
            let overtakes = removes && !step.rows.is_empty() && (load.refers_to_itself() || load.rows_can_collide());
            *nets || !overtakes && !step.latest.contains_key(&*self.key)
        };
        let step = self.open_step(route, Kind::Keyed, removes).filter(|step| keeps_order(&self.steps[*step]));
        let key = self.key.as_slice().into();
        let step = self.put(step, route, Kind::Keyed, row);
        let batch = if removes { &mut step.keys } else { &mut step.rows };
        step.latest.insert(key, (removes, batch.len()));
        batch.push_row(row);
    }

    /// The load's last step, if a change may still join it.
    fn open_step(&self, route: usize, kind: Kind, removes: bool) -> Option<usize> {
        let Rules { load, load_index, .. } = &self.rules[route];
        let last = *self.last.get(load_index).filter(|last| self.steps[**last].kind == kind)?;
        let must_come_first = |step: &Step| {
            let other = &self.rules[step.route].load.table;
            let (is_parent, is_child) = (load.table.refers_to(other), other.refers_to(&load.table));
            other.name == load.table.name
                || is_parent && (!removes || kind == Kind::Moves)
                || is_child && (removes || load.has_second_unique_index())
        };
        let is_related = load.shared || load.table.has_children() || !load.table.foreign_keys.is_empty();
        (!is_related || !self.steps[last + 1..].iter().any(must_come_first)).then_some(last)
    }

    /// Makes room for `row` in that step, or else in a new one.
    fn put(&mut self, step: Option<usize>, route: usize, kind: Kind, row: Row<'_>) -> &mut Step {
        self.bytes += row.as_bytes().len() + ROW_OVERHEAD;
        let step = step.unwrap_or_else(|| {
            self.last.insert(self.rules[route].load_index, self.steps.len());
            self.steps.push(Step { route, kind, rows: Batch::new(), keys: Batch::new(), latest: HashMap::new() });
            self.steps.len() - 1
        });
        &mut self.steps[step]
    }

    pub async fn flush(&mut self, session: &mut Session, routes: &[Route]) -> Result<()> {
        self.last.clear();
        self.bytes = 0;
        for (route, reject) in std::mem::take(&mut self.rejects) {
            session.reject(routes[route].name(), &[reject]).await?;
        }
        for mut step in std::mem::take(&mut self.steps) {
            let route = &routes[step.route];
            match step.kind {
                Kind::Append => {
                    session.write(route.name(), &route.load.write, &step.rows).await?;
                    continue;
                }
                Kind::Moves => step.keys = self.rekey(&step, route, session).await?,
                Kind::Keyed => step.drop_superseded(),
            }
            self.refused.write(session, step.route, route, &step.keys, true).await?;
            self.refused.write(session, step.route, route, &step.rows, false).await?;
        }
        Ok(())
    }

    /// Moves the rows in whichever order the target takes. Returns the old keys that have to be removed instead.
    async fn rekey(&self, step: &Step, route: &Route, session: &mut Session) -> Result<Batch> {
        let (rekey, mut waiting) = (route.load.write.by_key(Action::Rekey), step.keys.clone());
        loop {
            let refused = session.offer(route.name(), &rekey, &waiting, usize::MAX).await?.refused;
            if refused.len() == waiting.len() {
                break;
            }
            waiting = refused.iter().rev().map(|(index, _)| waiting.row(*index)).collect();
        }
        let (mut old_keys, mut key) = (Batch::new(), Vec::new());
        waiting.rows().for_each(|keys| old_keys.push_values(keys.values().skip(rekey.key.len())));
        let is_vacated = |old: &Row<'_>| {
            key_of(&self.rules[step.route].by_key, *old, &mut key);
            !step.latest.contains_key(&*key)
        };
        Ok(old_keys.rows().filter(is_vacated).collect())
    }
}

impl Step {
    fn drop_superseded(&mut self) {
        if self.latest.len() < self.rows.len() + self.keys.len() {
            let mut kept: Vec<_> = self.latest.values().copied().collect();
            kept.sort_unstable();
            let of = |batch: &Batch, wanted| {
                kept.iter().filter(|(removes, _)| *removes == wanted).map(|(_, index)| batch.row(*index)).collect()
            };
            (self.rows, self.keys) = (of(&self.rows, false), of(&self.keys, true));
        }
    }
}
