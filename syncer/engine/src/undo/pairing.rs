//! Finds the rows that were added without a key, among those with their values.

use redoflow_core::Result;
use redoflow_core::data::{Row, Value, comparable_as_written};
use redoflow_core::db::{Action, Write};
use redoflow_core::spool::{Sorter, Spool};

use super::TableReport;
use super::rows::Rows;
use super::table::{Fitting, Work};
use super::unkept::Untouched;
use crate::copy::SORT_BYTES;
use crate::write::Target;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Added,
    /// By a later run.
    Removed,
    Stored,
}

pub(super) struct Pairing<'a> {
    whole: &'a Write,
    /// That of the added rows.
    fitting: &'a Fitting,
    sorter: Sorter,
    count: u64,
}

pub(super) struct Pairs {
    /// The stored rows that were added, and the others.
    pub going: Rows,
    pub going_count: u64,
    pub staying: Rows,
    pub removed: Rows,
}

/// The rows that have the same values in the columns that were kept.
struct Group {
    known: Vec<u8>,
    added: u64,
    /// The stored and the removed ones, each of which may be one that was added.
    candidates: [(Side, Rows); 2],
    candidate_count: u64,
    /// The first candidate's other values, and whether a further one has others.
    others: Option<Vec<u8>>,
    is_mixed: bool,
}

impl<'a> Pairing<'a> {
    pub fn new(whole: &'a Write, fitting: &'a Fitting, spool: &Spool) -> Self {
        Pairing {
            whole,
            fitting,
            sorter: Sorter::on(spool, SORT_BYTES),
            count: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// A stored row may end in the values of its key. Among equal rows the added ones come first.
    pub fn push(&mut self, side: Side, row: Row<'_>) -> Result<()> {
        let mut key = Vec::new();
        let columns = self.whole.columns.iter().zip(&self.fitting.origins);
        for (value, (column, origin)) in row.values().zip(columns) {
            if origin.is_some() {
                // It is absent if the row was removed before the column was added.
                comparable_as_written(value.or(Value::Null), column, &mut key);
            }
        }
        key.push(side as u8);
        self.count += 1;
        self.sorter.push(&key, row.as_bytes())
    }

    pub fn finish(self, target: &Target, work: &mut Work) -> Result<Pairs> {
        let mut judge = Judge {
            whole: self.whole,
            fitting: self.fitting,
            report: &mut work.report,
            pairs: Pairs {
                going: Rows::new(&work.spool),
                going_count: 0,
                staying: Rows::new(&work.spool),
                removed: Rows::new(&work.spool),
            },
        };
        let mut sorted = self.sorter.finish()?;
        let mut open: Option<Group> = None;
        while let Some((key, row)) = sorted.next_entry()? {
            let (&side, known) = key.split_last().expect("`push` wrote it");
            let side = [Side::Added, Side::Removed, Side::Stored][usize::from(side)];
            let row = Row::from_bytes(row);
            if let Some(group) = open.take_if(|group| group.known != known) {
                judge.close(target, group)?;
            }
            match (side, &mut open) {
                (Side::Added, _) => {
                    open.get_or_insert_with(|| Group::new(known, &work.spool))
                        .added += 1;
                }
                (_, Some(group)) => group.push(side, row, judge.others(row))?,
                (_, None) => judge.pairs.keep(side, row)?,
            }
        }
        if let Some(group) = open {
            judge.close(target, group)?;
        }
        Ok(judge.pairs)
    }
}

impl Pairs {
    /// For a row that is none of the added ones.
    fn keep(&mut self, side: Side, row: Row<'_>) -> Result<()> {
        match side {
            Side::Stored => self.staying.push(row),
            _ => self.removed.push(row),
        }
    }
}

impl Group {
    fn new(known: &[u8], spool: &Spool) -> Group {
        Group {
            known: known.to_vec(),
            added: 0,
            candidates: [Side::Removed, Side::Stored].map(|side| (side, Rows::new(spool))),
            candidate_count: 0,
            others: None,
            is_mixed: false,
        }
    }

    fn push(&mut self, side: Side, row: Row<'_>, others: Vec<u8>) -> Result<()> {
        self.candidate_count += 1;
        match &self.others {
            Some(first) => self.is_mixed |= *first != others,
            None => self.others = Some(others),
        }
        self.candidates[usize::from(side == Side::Stored)]
            .1
            .push(row)
    }
}

struct Judge<'a> {
    whole: &'a Write,
    fitting: &'a Fitting,
    report: &'a mut TableReport,
    pairs: Pairs,
}

impl Judge<'_> {
    /// What tells `row` from another of its group.
    fn others(&self, row: Row<'_>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (place, value) in row.values().enumerate() {
            let is_telling = match self.fitting.origins.get(place) {
                Some(Some(_)) => false,
                Some(None) => match &self.fitting.untouched[place] {
                    Untouched::Any => true,
                    untouched => !untouched.holds_for(value, &self.whole.columns[place]),
                },
                None => true,
            };
            if is_telling { value } else { Value::Absent }.encode(&mut bytes);
        }
        bytes
    }

    fn is_untouched(&self, row: Row<'_>) -> bool {
        let mut values = row.values().zip(&self.whole.columns).enumerate();
        values.all(|(place, (value, column))| {
            self.fitting.origins[place].is_some()
                || self.fitting.untouched[place].holds_for(value, column)
        })
    }

    fn close(&mut self, target: &Target, mut group: Group) -> Result<()> {
        let is_certain = group.candidate_count <= group.added || !group.is_mixed;
        let mut unpaired = group.added;
        for (side, rows) in &mut group.candidates {
            while let Some(batch) = rows.next_batch(target)? {
                for row in batch.rows() {
                    if unpaired == 0 || !is_certain || !self.is_untouched(row) {
                        self.pairs.keep(*side, row)?;
                        continue;
                    }
                    unpaired -= 1;
                    if *side == Side::Stored {
                        self.pairs.going_count += 1;
                        self.pairs.going.push(row)?;
                    }
                }
            }
        }
        let cause = match is_certain {
            true => "a row that was added has been changed or deleted since",
            false => "a row that was added cannot be told from another with its values",
        };
        let no_key = Write::new(self.whole.table.clone(), Action::Append, vec![], vec![]);
        for _ in 0..unpaired {
            self.report.leave(&no_key, Row::from_bytes(&[]), cause);
        }
        Ok(())
    }
}
