//! Nets the writes to a table by key. An equality delete spares the rows of its own snapshot, so
//! each key may have only one row there.

use std::borrow::Cow;

use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::{Action, Write};
use redoflow_core::spool::Sorter;
use redoflow_core::{Result, bail};

use super::{Layout, Output};
use crate::catalog::Table;
use crate::format::manifest::{DataFile, NewFile};
use crate::format::partition::Partitioner;
use crate::lake::Lake;
use crate::read::{GO_ON, Reading, SORT_BYTES, Wanted};

/// Takes the place of a write's number for a row that the table has.
const STORED: u16 = u16::MAX;

/// A write, in terms of the table's columns.
struct Rule {
    write: Write,
    /// The write does not look at the stored row.
    is_blind: bool,
    /// For each column, whether an update sets it.
    is_updated: Vec<bool>,
    version: Option<usize>,
}

/// Its rows have all of the table's columns.
pub struct Netting {
    /// By partition and key. Each payload is the number of a rule, and a row.
    sorter: Sorter,
    rules: Vec<Rule>,
    partitioner: Partitioner,
    key: Vec<usize>,
    /// The keys whose stored rows matter.
    wanted: Option<Wanted>,
    scratch: (Vec<u8>, Vec<u8>),
}

impl Netting {
    pub fn new(lake: &Lake, layout: &Layout) -> Result<Netting> {
        let fields = layout.schema.primitives();
        let is_key = |place: &usize| {
            layout
                .schema
                .identifier_field_ids
                .contains(&fields[*place].id)
        };
        Ok(Netting {
            sorter: Sorter::new(&lake.spool, SORT_BYTES),
            rules: Vec::new(),
            partitioner: Partitioner::new(&layout.spec, &fields)?,
            key: (0..fields.len()).filter(is_key).collect(),
            wanted: None,
            scratch: Default::default(),
        })
    }

    pub fn push(&mut self, layout: &Layout, write: &Write, rows: &Batch) -> Result<()> {
        let number = self.rule_for(layout, write)?;
        let mut key = Vec::new();
        for row in rows.rows() {
            if !self.rules[number].is_blind {
                row.key(&self.key, &mut key);
                let wanted = self
                    .wanted
                    .get_or_insert_with(|| Wanted::new(layout.schema.key()));
                wanted.add(&key);
            }
            self.record(number as u16, row)?;
        }
        Ok(())
    }

    fn rule_for(&mut self, layout: &Layout, write: &Write) -> Result<usize> {
        if let Some(known) = self.rules.iter().position(|rule| rule.write == *write) {
            return Ok(known);
        }
        if write.action == Action::Rekey || write.within.is_some() {
            bail!(InternalError, "Iceberg takes no such write");
        }
        let places = layout.places(write)?;
        let is_updated =
            |place: &Option<usize>| place.is_some_and(|it| write.update_columns.contains(&it));
        self.rules.push(Rule {
            write: write.clone(),
            is_blind: !layout.needs_stored_rows(write),
            is_updated: places.iter().map(is_updated).collect(),
            version: places
                .iter()
                .position(|place| place.is_some() && *place == write.version),
        });
        Ok(self.rules.len() - 1)
    }

    fn record(&mut self, rule: u16, row: Row<'_>) -> Result<()> {
        let (order, payload) = &mut self.scratch;
        order.clear();
        self.partitioner.encode(row, order);
        for &place in &self.key {
            row.get(place).canonical().encode(order);
        }
        payload.clear();
        payload.extend(rule.to_le_bytes());
        payload.extend_from_slice(row.as_bytes());
        self.sorter.push(order, payload)
    }

    pub fn needs_stored_rows(&self) -> bool {
        self.wanted.is_some()
    }

    /// Gives the files of new rows, and those of deleted keys. `stored` are the table's.
    pub fn finish(
        mut self,
        lake: &Lake,
        table: &Table,
        stored: &[DataFile],
    ) -> Result<[Vec<NewFile>; 2]> {
        if let Some(wanted) = self.wanted.take() {
            let reading = Reading {
                lake,
                metadata: &table.metadata,
                wanted: Some(&wanted),
            };
            let fields = table.metadata.schema().primitives();
            let mut record = |row: Row<'_>| self.record(STORED, row).and(GO_ON);
            reading.rows(&Vec::from_iter(stored), &fields, &mut record)?;
        }
        let mut sorted = self.sorter.finish()?;
        let mut fold = Fold {
            rules: &self.rules,
            partitioner: &self.partitioner,
            key: &self.key,
            numbers: Vec::new(),
            rows: Batch::new(),
            key_bytes: Vec::new(),
            data: Output::of_rows(&lake.files, table),
            deletes: Output::of_deletes(&lake.files, table),
        };
        let mut last_order = Vec::new();
        while let Some((order, payload)) = sorted.next_entry()? {
            if order != last_order {
                fold.end_key()?;
                order.clone_into(&mut last_order);
            }
            let (number, row) = payload.split_first_chunk().expect("it was written so");
            fold.numbers.push(u16::from_le_bytes(*number));
            fold.rows.push_row(Row::from_bytes(row));
        }
        fold.end_key()?;
        Ok([fold.data.finish()?, fold.deletes.finish()?])
    }
}

struct Fold<'a> {
    rules: &'a [Rule],
    partitioner: &'a Partitioner,
    key: &'a [usize],
    /// The rows of one key in the order of their writes, and then the stored one.
    rows: Batch,
    numbers: Vec<u16>,
    key_bytes: Vec<u8>,
    data: Output,
    deletes: Output,
}

impl Fold<'_> {
    fn end_key(&mut self) -> Result<()> {
        let written = self.numbers.iter().take_while(|it| **it != STORED).count();
        let stored = (written < self.rows.len()).then(|| self.rows.row(written).as_bytes());
        let mut outcome = stored.map(Cow::Borrowed);
        let mut is_blind = false;
        for (&number, row) in self.numbers.iter().zip(self.rows.rows()).take(written) {
            let rule = &self.rules[usize::from(number)];
            is_blind |= rule.is_blind;
            outcome = rule.apply(outcome, row);
        }
        if is_blind || outcome.as_deref() != stored {
            let any = self.rows.row(0);
            let partition = self.partitioner.partition(any);
            any.key(self.key, &mut self.key_bytes);
            self.deletes
                .push(&partition, Row::from_bytes(&self.key_bytes))?;
            if let Some(row) = &outcome {
                self.data.push(&partition, Row::from_bytes(row))?;
            }
        }
        self.numbers.clear();
        self.rows.clear();
        Ok(())
    }
}

impl Rule {
    /// What the write leaves under a key that has `old`.
    fn apply<'a>(&self, old: Option<Cow<'a, [u8]>>, new: Row<'a>) -> Option<Cow<'a, [u8]>> {
        let is_older = |old: &[u8]| {
            let order = |place| new.get(place).order(Row::from_bytes(old).get(place));
            self.version.is_some_and(|place| order(place).is_lt())
        };
        match (self.write.action, old) {
            (Action::Delete, _) | (Action::Update, None) => None,
            (Action::Insert, Some(old)) => Some(old),
            (_, Some(old)) if is_older(&old) => Some(old),
            (_, Some(old)) if !self.is_blind => Some(self.merge(Row::from_bytes(&old), new).into()),
            _ => Some(new.as_bytes().into()),
        }
    }

    fn merge(&self, old: Row<'_>, new: Row<'_>) -> Vec<u8> {
        let mut merged = Vec::new();
        for ((old, new), is_updated) in old.values().zip(new.values()).zip(&self.is_updated) {
            Value::encode(if *is_updated { new } else { old }, &mut merged);
        }
        merged
    }
}
