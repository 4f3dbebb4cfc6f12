//! Which logged changes make InnoDB change the rows of other tables, without a trace in the log.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::db::{ForeignKey, OnDelete, TableName};

/// A change to a row of some table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    Delete,
    /// Of this column's value.
    Update(String),
}

/// For each table, what changes to it may reach which captured tables.
#[derive(Default)]
pub struct Cascades(BTreeMap<TableName, BTreeSet<(Trigger, usize)>>);

pub fn cascades(key: &ForeignKey) -> bool {
    key.on_delete != OnDelete::Refuse || key.follows_updates
}

impl Cascades {
    /// Adds the ways to the `captured`th table, also those through tables that are not captured.
    pub fn add(&mut self, captured: usize, table: &TableName, keys: &[ForeignKey]) {
        let mut found = BTreeSet::new();
        // Each table with the change to it that matters, or `None` if any does.
        let mut pending = vec![(table.clone(), None)];
        while let Some((child, change)) = pending.pop() {
            for key in keys.iter().filter(|key| key.child == child) {
                for trigger in causes(key, change.as_ref()) {
                    if found.insert((key.parent.clone(), trigger.clone())) {
                        pending.push((key.parent.clone(), Some(trigger)));
                    }
                }
            }
        }
        for (table, trigger) in found {
            self.0.entry(table).or_default().insert((trigger, captured));
        }
    }

    pub fn of(&self, table: &TableName) -> impl Iterator<Item = &(Trigger, usize)> + use<'_> {
        self.0.get(table).into_iter().flatten()
    }

    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.0.keys()
    }
}

/// The changes to a key's parent that bring about `change` in its child.
fn causes(key: &ForeignKey, change: Option<&Trigger>) -> Vec<Trigger> {
    let (by_deleting, by_updating) = match change {
        None => (true, true),
        Some(Trigger::Delete) => (true, false),
        Some(Trigger::Update(column)) => (false, key.columns.contains(column)),
    };
    let is_caused_by_delete = match key.on_delete {
        OnDelete::Refuse => false,
        OnDelete::Cascade => by_deleting,
        OnDelete::Detach => by_updating,
    };
    let updates = key.parent_columns.iter().cloned().map(Trigger::Update);
    let updates = updates.filter(|_| key.follows_updates && by_updating);
    updates
        .chain(is_caused_by_delete.then_some(Trigger::Delete))
        .collect()
}
