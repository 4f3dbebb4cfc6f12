//! What the tables that the log names have to do with the captured ones.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::Result;
use redoflow_core::db::{Table, TableName};
use redoflow_core::log::{Effect, Subscription};
use redoflow_crds::state::stream::Scn;

use super::cascades::{Cascades, Trigger};
use super::changes::{Changes, Note};
use super::sql::{Change, Subject};
use super::status::Status;
use crate::foreign_keys;

pub type Planned = BTreeMap<TableName, PlannedTable>;

pub struct PlannedTable {
    pub table: Table,
    /// From after it was described.
    pub described_by: Scn,
    /// A text column that does not name its character set would hold bytes.
    pub is_binary: bool,
    /// See [`super::generated::recomputed`].
    pub recomputed: Vec<String>,
}

pub struct Watch {
    /// All names are folded, if the server ignores their case.
    captured: BTreeMap<TableName, usize>,
    folds_case: bool,
    planned: Planned,
    /// Whose DDL is wanted. `None` for all.
    schemas: Option<BTreeSet<String>>,
    cascades: Cascades,
    /// The foreign keys were last read after the first of these, and before the second.
    keys_read: (Scn, Scn),
    /// Of the last DDL that may have added one.
    keys_changed: Scn,
    /// From after the plan was made.
    began: Option<Scn>,
}

impl Watch {
    pub fn new(subscription: &Subscription, planned: Planned, folds_case: bool) -> Watch {
        let mut watch = Watch {
            captured: BTreeMap::new(),
            folds_case,
            planned: BTreeMap::new(),
            schemas: None,
            cascades: Cascades::default(),
            keys_read: Default::default(),
            keys_changed: Scn::default(),
            began: None,
        };
        let names = subscription.tables.iter().map(|it| watch.folded(&it.name));
        watch.captured = names.zip(0..).collect();
        let planned = planned.into_iter();
        watch.planned = planned
            .map(|(name, it)| (watch.folded(&name), it))
            .collect();
        let schemas = watch.captured.keys().map(|name| name.schema.clone());
        watch.schemas = (!subscription.watches_every_schema).then(|| schemas.collect());
        watch
    }

    fn fold(&self, name: &str) -> String {
        match self.folds_case {
            true => name.to_lowercase(),
            false => name.to_owned(),
        }
    }

    fn folded(&self, table: &TableName) -> TableName {
        TableName::new(self.fold(&table.schema), self.fold(&table.name))
    }

    pub fn note_on_all(&self, changes: &mut Changes, note: impl Fn(usize) -> Note) {
        for table in self.captured.values() {
            changes.note(note(*table));
        }
    }

    pub fn index_of(&self, table: &TableName) -> Option<usize> {
        self.captured.get(&self.folded(table)).copied()
    }

    pub fn cascades_of(&self, table: &TableName) -> Vec<(Trigger, usize)> {
        self.cascades.of(&self.folded(table)).cloned().collect()
    }

    /// The table as it was before DDL at `scn`. The stream plans again after any such DDL, so no
    /// other has come between. `None` also where a type in DDL may not mean what it says.
    pub fn table_before(&self, table: &TableName, scn: Scn) -> Option<&Table> {
        let planned = self.planned.get(&self.folded(table))?;
        (planned.described_by < scn && !planned.is_binary).then_some(&planned.table)
    }

    pub fn has_stale_keys(&self) -> bool {
        self.keys_changed > self.keys_read.0
    }

    /// It keeps those that have been dropped, since the stream may be behind that.
    pub async fn read_keys(&mut self, status: &mut Status) -> Result<()> {
        let before = status.visible().await?.scn();
        self.began.get_or_insert(before);
        let mut keys = foreign_keys::read(&mut status.session).await?.found;
        for key in &mut keys {
            (key.child, key.parent) = (self.folded(&key.child), self.folded(&key.parent));
            for column in key.columns.iter_mut().chain(&mut key.parent_columns) {
                *column = column.to_lowercase();
            }
        }
        for (table, index) in &self.captured {
            self.cascades.add(*index, table, &keys);
        }
        self.keys_read = (before, status.visible().await?.scn());
        Ok(())
    }

    fn is_about(&self, subject: &Subject, table: &TableName) -> bool {
        match subject {
            Subject::Table(name) => self.folded(name) == *table,
            Subject::Schema(schema) => self.fold(schema) == table.schema,
            Subject::Named(name) => self.fold(name) == table.name,
        }
    }

    fn watches(&self, subject: &Subject) -> bool {
        match (subject, &self.schemas) {
            (Subject::Table(TableName { schema, .. }) | Subject::Schema(schema), Some(schemas)) => {
                schemas.contains(&self.fold(schema))
            }
            _ => true,
        }
    }

    /// For a table that was gone when the plan was made, which has only its checkpoint to go by. It
    /// is followed past its end, so that another that had its name for a while is noticed.
    fn follow_ddl_of_gone(&self, change: &Change, table: usize, scn: Scn, changes: &mut Changes) {
        if change.vacates || self.began.is_some_and(|began| began < scn) {
            return;
        }
        changes.note(match change.effects[..] {
            [Effect::Truncate] => Note::Ddl(Some(table), vec![Effect::Truncate]),
            _ => Note::Unseen(table),
        });
    }

    /// Notes what the DDL at `scn` means for the captured tables.
    pub fn follow_ddl(&mut self, ddl: &[Change], scn: Scn, changes: &mut Changes) {
        let mut by_table = BTreeMap::<usize, Vec<Effect>>::new();
        let mut concerns_keys = false;
        for change in ddl {
            let is_subject = |table: &TableName| self.is_about(&change.subject, table);
            // Until here the stream may have passed over cascades of a key that it never knew.
            let hid_keys = change.hides_keys && scn <= self.keys_read.1;
            for (table, index) in self.captured.iter().filter(|(table, _)| is_subject(table)) {
                let Some(planned) = self.planned.get(table) else {
                    self.follow_ddl_of_gone(change, *index, scn, changes);
                    continue;
                };
                let effects = by_table.entry(*index).or_default();
                effects.extend_from_slice(&change.effects);
                if change.effects != [Effect::Truncate] {
                    effects.extend(planned.recomputed.iter().cloned().map(Effect::Converted));
                }
                effects.extend(hid_keys.then_some(Effect::RowsChanged));
                concerns_keys = true;
            }
            for parent in self.cascades.tables().filter(|table| is_subject(table)) {
                for (_, child) in self.cascades.of(parent).filter(|_| hid_keys) {
                    changes.note(Note::Unseen(*child));
                }
                concerns_keys = true;
            }
        }
        if concerns_keys {
            self.keys_changed = scn;
        }
        for (index, effects) in by_table {
            changes.note(Note::Ddl(Some(index), effects));
        }
        let lists_tables = |change: &&Change| change.effects != [Effect::Truncate];
        if ddl
            .iter()
            .filter(lists_tables)
            .any(|it| self.watches(&it.subject))
        {
            changes.note(Note::Ddl(None, Vec::new()));
        }
    }
}
