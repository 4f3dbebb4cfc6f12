//! A table: its definition, every version of each row, and its indexes.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Key, Partition, Sequence, Snapshot, Stamp};
use crate::error::{Error, Result};
use crate::redo::Layout;
use crate::sql::ast::{Deferral, Expr, Logging, OnDelete, Stored, Trigger};
use crate::value::{Row, RowId, Type, Value};

/// A position in `Database::tables`.
pub type TableId = usize;

pub const ROWS_PER_BLOCK: usize = 64;

#[derive(Clone)]
pub struct Table {
    pub key: Key,
    pub object_id: u32,
    pub data_object_id: u32,
    pub state: State,
    pub columns: Vec<Column>,
    pub constraints: Vec<Constraint>,
    pub indexes: Vec<Index>,
    /// Tables that have, or once had, a foreign key to this one.
    pub children: BTreeSet<TableId>,
    pub log_groups: Vec<(String, Logging)>,
    pub logging: bool,
    pub partition_key: Option<String>,
    pub partitions: Vec<Partition>,
    pub allows_row_movement: bool,
    /// Each with whether it is enabled.
    pub triggers: Vec<(Arc<Trigger>, bool)>,
    pub index_organized: bool,
    pub comment: Option<String>,
    pub counted_rows: Option<usize>,
    /// Rises when the columns change, which makes earlier redo undecodable.
    pub version: u32,
    /// No flashback query reaches behind this.
    pub ddl_scn: u64,
    /// What redo records of this table; made on first use after DDL.
    pub layout: Option<Arc<Layout>>,
    pub slots: Vec<Slot>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Live,
    InRecycleBin,
    Purged,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    pub generation: Generation,
    pub default_on_null: bool,
    /// Its collation is `BINARY_CI`.
    pub ignores_case: bool,
    pub invisible: bool,
    pub comment: Option<String>,
    /// An unused column, the expression of an index, or the guard of columns that were added with a
    /// default.
    pub system: bool,
    /// A BasicFile LOB with `DISABLE STORAGE IN ROW`.
    pub never_in_row: bool,
    /// It was added with this default when the table had so many slots, and their rows store
    /// nothing for it.
    pub unstored: Option<(usize, Value)>,
}

#[derive(Clone)]
pub enum Generation {
    None,
    Default(Stored<Expr>),
    /// Computed at each write and kept in the row, but never logged.
    Virtual(Stored<Expr>),
    Identity {
        always: bool,
        sequence: Arc<Sequence>,
    },
}

impl Column {
    pub fn new(name: &str, ty: Type) -> Self {
        let generation = Generation::None;
        Self {
            name: name.into(),
            ty,
            not_null: false,
            generation,
            default_on_null: false,
            ignores_case: false,
            invisible: false,
            comment: None,
            system: false,
            never_in_row: false,
            unstored: None,
        }
    }

    pub fn is_virtual(&self) -> bool {
        matches!(self.generation, Generation::Virtual(_))
    }

    pub fn is_guard(&self) -> bool {
        self.system && !self.is_virtual() && self.name.starts_with("SYS_NC")
    }

    pub fn is_hidden(&self) -> bool {
        self.invisible || self.system
    }
}

#[derive(Clone)]
pub struct Constraint {
    pub name: String,
    pub kind: ConstraintKind,
    pub columns: Vec<usize>,
    pub deferral: Deferral,
    pub enabled: bool,
    pub validated: bool,
}

#[derive(Clone)]
pub enum ConstraintKind {
    Primary,
    Unique,
    Foreign {
        parent: TableId,
        key: String,
        on_delete: OnDelete,
    },
    Check(Stored<Expr>),
}

#[derive(Clone)]
pub struct Index {
    pub name: String,
    pub columns: Vec<usize>,
    /// By the place in `columns`: it holds the values in upper case. Set when the index is added to
    /// its table.
    pub folds: Vec<bool>,
    pub unique: bool,
    /// Made for the constraint of the same name.
    pub implicit: bool,
    /// False where Oracle would have no index of its own: for a foreign key, or beside an equal
    /// one.
    pub listed: bool,
    pub deferral: Deferral,
    /// The key and then the slot, for every version of every row. Readers check the version that
    /// they see.
    pub entries: BTreeSet<Vec<Value>>,
}

impl Index {
    pub fn key(&self, row: &[Value]) -> Vec<Value> {
        let mut key = Vec::with_capacity(self.columns.len() + 1);
        key.extend((0..self.columns.len()).map(|place| self.value(row, place).into_owned()));
        key
    }

    fn value<'a>(&self, row: &'a [Value], place: usize) -> Cow<'a, Value> {
        match &row[self.columns[place]] {
            text @ Value::Text(_) if self.folds[place] => {
                Cow::Owned(text.text().to_uppercase().into())
            }
            value => Cow::Borrowed(value),
        }
    }

    fn entry(&self, row: &[Value], slot: usize) -> Vec<Value> {
        let mut entry = self.key(row);
        entry.push(slot.into());
        entry
    }

    pub fn matches(&self, row: &[Value], key: &[Value]) -> bool {
        (0..self.columns.len())
            .zip(key)
            .all(|(place, value)| *self.value(row, place) == *value)
    }

    pub fn same_key(&self, a: &[Value], b: &[Value]) -> bool {
        (0..self.columns.len()).all(|place| self.value(a, place) == self.value(b, place))
    }

    pub fn slot_of(entry: &[Value]) -> usize {
        entry[entry.len() - 1].integer() as usize
    }

    /// The slots in which some version has this key.
    pub fn slots<'a>(&'a self, key: &'a Vec<Value>) -> impl Iterator<Item = usize> + 'a {
        self.entries
            .range::<Vec<Value>, _>(key..)
            .take_while(|entry| entry.starts_with(key))
            .map(|entry| Self::slot_of(entry))
    }
}

#[derive(Clone)]
pub struct Version {
    /// `None` after a delete.
    pub row: Option<Row>,
    pub stamp: Arc<Stamp>,
}

/// The versions of one row, oldest first. The newest, while uncommitted, is the row's lock.
pub type Slot = Vec<Version>;

/// A row as a query sees it.
#[derive(Clone, Default)]
pub struct Record {
    pub values: Row,
    /// The slot and the commit SCN, for a row of a table.
    pub origin: Option<(usize, u64)>,
}

impl From<Vec<Value>> for Record {
    fn from(values: Vec<Value>) -> Self {
        Self {
            values: values.into(),
            origin: None,
        }
    }
}

impl Table {
    /// The sequence behind its identity column, and that sequence's name.
    pub fn identity_sequence(&self) -> Option<(String, &Arc<Sequence>)> {
        self.columns
            .iter()
            .find_map(|column| match &column.generation {
                Generation::Identity { sequence, .. } => {
                    Some((format!("ISEQ$$_{}", self.object_id), sequence))
                }
                _ => None,
            })
    }

    pub const FILE: u16 = 7;
    pub const FIRST_BLOCK: usize = 128;

    pub fn new(key: Key, object_id: u32) -> Self {
        Self {
            key,
            object_id,
            data_object_id: object_id,
            state: State::Live,
            columns: Vec::new(),
            constraints: Vec::new(),
            indexes: Vec::new(),
            children: BTreeSet::new(),
            log_groups: Vec::new(),
            logging: true,
            partition_key: None,
            partitions: Vec::new(),
            allows_row_movement: false,
            triggers: Vec::new(),
            index_organized: false,
            comment: None,
            counted_rows: None,
            version: 0,
            ddl_scn: 0,
            layout: None,
            slots: Vec::new(),
        }
    }

    pub fn column(&self, name: &str) -> Result<usize> {
        self.columns
            .iter()
            .position(|column| column.name == name)
            .ok_or_else(|| ora!(904, "\"{name}\": invalid identifier"))
    }

    pub fn column_label(&self, column: usize) -> String {
        format!(
            "\"{}\".\"{}\".\"{}\"",
            self.key.owner, self.key.name, self.columns[column].name
        )
    }

    pub fn primary_key(&self) -> Option<&Constraint> {
        self.constraints
            .iter()
            .find(|constraint| matches!(constraint.kind, ConstraintKind::Primary))
    }

    pub fn is_mandatory(&self, column: usize) -> bool {
        self.columns[column].not_null
            || self
                .primary_key()
                .is_some_and(|key| key.enabled && key.columns.contains(&column))
    }

    pub fn enabled_triggers(&self) -> impl Iterator<Item = &Arc<Trigger>> {
        self.triggers
            .iter()
            .filter(|(_, enabled)| *enabled)
            .map(|(trigger, _)| trigger)
    }

    /// The index of an enabled constraint.
    pub fn index_for(&self, constraint: &str) -> Option<&Index> {
        self.indexes
            .iter()
            .find(|index| index.implicit && index.name == constraint)
    }

    /// The object id of the index that holds the rows of an index-organized table.
    pub fn top_index_id(&self) -> Option<u32> {
        self.index_organized.then_some(self.object_id + 10_000_000)
    }

    pub fn row_id(data_object_id: u32, slot: usize) -> RowId {
        let block = (Self::FIRST_BLOCK + slot / ROWS_PER_BLOCK) as u32;
        RowId {
            object: data_object_id,
            file: Self::FILE,
            block,
            row: (slot % ROWS_PER_BLOCK) as u16,
        }
    }

    /// The first slot whose ROWID is not below this one.
    pub fn slot_from(&self, id: RowId) -> usize {
        if id <= Self::row_id(self.data_object_id, 0) {
            0
        } else if (id.object, id.file) > (self.data_object_id, Self::FILE) {
            self.slots.len()
        } else {
            (id.block as usize - Self::FIRST_BLOCK) * ROWS_PER_BLOCK
                + ROWS_PER_BLOCK.min(id.row.into())
        }
    }

    pub fn read(&self, slot: usize, snapshot: Snapshot) -> Option<Record> {
        let version = self
            .slots
            .get(slot)?
            .iter()
            .rev()
            .find(|version| snapshot.sees(&version.stamp))?;
        Some(Record {
            values: version.row.clone()?,
            origin: Some((slot, version.stamp.commit_scn())),
        })
    }

    /// The newest version, committed or not.
    pub fn newest(&self, slot: usize) -> Option<&Row> {
        self.slots.get(slot)?.last()?.row.as_ref()
    }

    pub fn rows(&self) -> impl Iterator<Item = (usize, &Row)> {
        (0..self.slots.len()).filter_map(|slot| Some((slot, self.newest(slot)?)))
    }

    /// Whether the slot's row has this key. Waits while that depends on another session's open
    /// transaction.
    pub fn holds(&self, slot: usize, index: &Index, key: &[Value], sid: u32) -> Result<bool> {
        let has_key = |version: &Version| {
            version
                .row
                .as_ref()
                .is_some_and(|row| index.matches(row, key))
        };
        let versions = &self.slots[slot];
        let Some(newest) = versions.last() else {
            return Ok(false);
        };
        if newest.stamp.blocks(sid) {
            let committed = versions
                .iter()
                .rev()
                .find(|version| !version.stamp.is_open());
            if committed.is_some_and(has_key) != has_key(newest) {
                return Err(Error::Blocked {
                    by: newest.stamp.clone(),
                    on_key: true,
                });
            }
        }
        Ok(has_key(newest))
    }

    pub fn push(&mut self, slot: usize, row: Option<Row>, stamp: Arc<Stamp>) {
        if slot == self.slots.len() {
            self.slots.push(Vec::with_capacity(1));
        }
        if let Some(row) = &row {
            let old = self.slots[slot]
                .last()
                .and_then(|version| version.row.as_ref());
            for index in self
                .indexes
                .iter_mut()
                .filter(|index| !old.is_some_and(|old| index.same_key(old, row)))
            {
                index.entries.insert(index.entry(row, slot));
            }
        }
        self.slots[slot].push(Version { row, stamp });
    }

    /// Takes back the newest version. A slot that empties at the end is used again, and its ROWID
    /// with it.
    pub fn pop(&mut self, slot: usize) {
        if let Some(row) = self.slots[slot].pop().and_then(|version| version.row) {
            for index in &mut self.indexes {
                if !self.slots[slot]
                    .iter()
                    .rev()
                    .flat_map(|version| &version.row)
                    .any(|old| index.same_key(old, &row))
                {
                    index.entries.remove(&index.entry(&row, slot));
                }
            }
        }
        if self.slots[slot].is_empty() && slot + 1 == self.slots.len() {
            self.slots.pop();
        }
    }

    /// Fills and adds an index. Returns false, adding nothing, if it is unique and two rows share a
    /// key.
    pub fn add_index(&mut self, mut index: Index) -> bool {
        index.folds = index
            .columns
            .iter()
            .map(|column| self.columns[*column].ignores_case)
            .collect();
        let versions = self
            .slots
            .iter()
            .enumerate()
            .flat_map(|(slot, versions)| versions.iter().map(move |v| (slot, v)));
        index.entries = versions
            .filter_map(|(slot, version)| Some(index.entry(version.row.as_ref()?, slot)))
            .collect();
        let mut seen = BTreeSet::new();
        let distinct = !index.unique
            || self
                .rows()
                .map(|(_, row)| index.key(row))
                .all(|key| key.iter().all(Value::is_null) || seen.insert(key));
        if distinct {
            self.indexes.push(index);
        }
        distinct
    }

    /// Changes every row in place and forgets its history, as DDL does.
    pub fn rewrite(
        &mut self,
        mut change: impl FnMut(usize, &mut Vec<Value>) -> Result<()>,
    ) -> Result<()> {
        for (slot, versions) in self.slots.iter_mut().enumerate() {
            versions.drain(..versions.len().saturating_sub(1));
            if let Some(row) = versions.last_mut().and_then(|version| version.row.as_mut()) {
                let mut values = row.to_vec();
                change(slot, &mut values)?;
                *row = values.into();
            }
        }
        for index in std::mem::take(&mut self.indexes) {
            if !self.add_index(index) {
                bail!(1452, "cannot CREATE UNIQUE INDEX; duplicate keys found");
            }
        }
        Ok(())
    }
}
