//! One transaction's changes, as the server sent them, until they are decoded.

use std::sync::Arc;

use bytes::Buf;
use redoflow_core::Result;
use redoflow_core::data::{Batch, Value};
use redoflow_core::log::{
    Decoded, Edit, Edits, Effect, Entries, Entry, EntryKind, Logged, RowFormat, Verb,
};
use redoflow_core::spool::{SpillBuffer, Spool};

use super::message::{Field, Relation, Tuples};
use super::text;

/// Past this a transaction goes to the spool.
const MEMORY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Insert,
    Update,
    Delete,
    Truncate,
    /// Some of the table's partitions or children were truncated.
    TruncateMember,
    /// A change of a relation that may or may not have been a member at the time.
    Doubtful,
}

pub struct WalEntries {
    /// Each has its [`Step`], its table, its place in `relations`, and its tuples.
    records: SpillBuffer,
    relations: Vec<Arc<Relation>>,
    tables: Vec<usize>,
}

struct Record<'a> {
    step: Step,
    table: usize,
    relation: usize,
    tuples: &'a [u8],
}

impl WalEntries {
    pub fn new(spool: &Spool) -> WalEntries {
        WalEntries {
            records: SpillBuffer::new(spool),
            relations: Vec::new(),
            tables: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.records.memory_bytes()
    }

    pub fn push_change(
        &mut self,
        table: usize,
        verb: Verb,
        relation: &Arc<Relation>,
        tuples: &[u8],
    ) -> Result<()> {
        let known = self
            .relations
            .iter()
            .rposition(|other| Arc::ptr_eq(other, relation));
        let place = known.unwrap_or(self.relations.len());
        if known.is_none() {
            self.relations.push(relation.clone());
        }
        let step = match verb {
            Verb::Insert => Step::Insert,
            Verb::Update => Step::Update,
            Verb::Delete => Step::Delete,
        };
        self.push(Record {
            step,
            table,
            relation: place,
            tuples,
        })
    }

    pub fn push_step(&mut self, table: usize, step: Step) -> Result<()> {
        self.push(Record {
            step,
            table,
            relation: 0,
            tuples: &[],
        })
    }

    fn push(&mut self, record: Record<'_>) -> Result<()> {
        if !self.tables.contains(&record.table) {
            self.tables.push(record.table);
        }
        self.records.push(&[
            &[record.step as u8],
            &(record.table as u32).to_be_bytes(),
            &(record.relation as u32).to_be_bytes(),
            record.tuples,
        ]);
        self.records.spill_above(MEMORY_BYTES)
    }

    fn current(&self) -> Record<'_> {
        use Step::*;
        let mut rest = self.records.record();
        Record {
            step: [Insert, Update, Delete, Truncate, TruncateMember, Doubtful]
                [usize::from(rest.get_u8())],
            table: rest.get_u32() as usize,
            relation: rest.get_u32() as usize,
            tuples: rest,
        }
    }
}

impl Entries for WalEntries {
    fn tables(&self) -> &[usize] {
        &self.tables
    }

    fn rewind(&mut self) {
        self.records.rewind();
    }

    fn next(&mut self) -> Result<Option<Entry>> {
        if !self.records.advance()? {
            return Ok(None);
        }
        let record = self.current();
        let kind = match record.step {
            Step::Insert | Step::Update | Step::Delete => EntryKind::Row,
            Step::Truncate | Step::TruncateMember => EntryKind::Ddl,
            Step::Doubtful => EntryKind::Unseen,
        };
        Ok(Some(Entry {
            kind,
            table: Some(record.table),
            is_undone: false,
        }))
    }

    fn effects(&self) -> Vec<Effect> {
        match self.current().step {
            Step::Truncate => vec![Effect::Truncate],
            _ => vec![Effect::RowsRemoved],
        }
    }

    fn decode(&self, format: RowFormat<'_>, rows: &mut Batch) -> Decoded<'_> {
        let record = self.current();
        let relation = &self.relations[record.relation];
        let verb = match record.step {
            Step::Insert => Verb::Insert,
            Step::Update => Verb::Update,
            _ => Verb::Delete,
        };
        let Some(tuples) = Tuples::parse(record.tuples, relation.columns.len()) else {
            return Decoded::Unclear;
        };
        let change = Change {
            verb,
            relation,
            tuples,
            format,
        };
        match change.push_rows(rows) {
            Some(edits) => Decoded::Change {
                verb,
                row_id: "",
                edits,
            },
            None => {
                rows.abandon_row();
                Decoded::Unreadable
            }
        }
    }
}

/// Its columns are found by name, since the table may have had others at the time.
struct Change<'a> {
    verb: Verb,
    relation: &'a Relation,
    tuples: Tuples<'a>,
    format: RowFormat<'a>,
}

impl Change<'_> {
    /// `None` if it does not fit the columns that were planned.
    fn push_rows(&self, rows: &mut Batch) -> Option<Edits> {
        let mut former_names = self.relation.former_names.iter();
        if !former_names.all(|name| self.is_known_to_be_gone(name)) {
            return None;
        }
        let mut edits = Edits::new();
        if self.verb != Verb::Insert {
            self.each_input(|input, place| self.push_old(input, place, rows))?;
            rows.end_row();
        }
        if self.verb != Verb::Delete {
            self.each_input(|input, place| self.push_new(input, place, rows, &mut edits))?;
            rows.end_row();
        }
        Some(edits)
    }

    /// Then the catalog has told which columns to fill. Otherwise the name was in use only between
    /// two readings of it, or is now another column's.
    fn is_known_to_be_gone(&self, name: &str) -> bool {
        let logging = self.format.logging;
        let mut present = logging.places.iter().rev().skip(logging.former.len());
        self.format.layout.position(name).is_some() && !present.any(|(own, _)| own == name)
    }

    /// Gives each input with its place in the relation. They are mostly in the same order.
    #[inline]
    fn each_input(&self, mut take: impl FnMut(usize, Option<usize>) -> Option<()>) -> Option<()> {
        let columns = &self.relation.columns;
        let mut next = 0;
        for (input, wanted) in self.format.inputs.iter().enumerate() {
            let place = (next..columns.len())
                .chain(0..next)
                .find(|&place| columns[place].name == wanted.name);
            next = place.map_or(next, |place| place + 1);
            take(input, place)?;
        }
        Some(())
    }

    /// An update that keeps the identity may have no old tuple.
    fn old_field(&self, place: usize) -> Option<Field<'_>> {
        let field = self.tuples.old.get(place).or(self.tuples.new.get(place))?;
        Some(*field)
            .filter(|field| self.relation.columns[place].is_identity && *field != Field::Unchanged)
    }

    fn push_old(&self, input: usize, place: Option<usize>, rows: &mut Batch) -> Option<()> {
        match place.map(|place| self.old_field(place)) {
            Some(Some(field)) => self.push_field(input, field, rows),
            Some(None) => self.push_unknown(rows),
            None if self.format.inputs[input].generated => self.push_unknown(rows),
            None => self.push_missing(input, rows),
        }
    }

    fn push_new(
        &self,
        input: usize,
        place: Option<usize>,
        rows: &mut Batch,
        edits: &mut Edits,
    ) -> Option<()> {
        let column = &self.format.inputs[input];
        let is_always_logged = self.format.logging.inputs[input] == Logged::Always;
        let Some(place) = place else {
            if !column.generated {
                return self.push_missing(input, rows);
            }
            edits.push((input, Edit::Unknown));
            return self.push_unknown(rows);
        };
        let field = match *self.tuples.new.get(place)? {
            Field::Unchanged => self.old_field(place),
            field => Some(field),
        };
        match field {
            // The server drops or rewrites the declaration, which a copy keeps.
            Some(Field::Text(text)) if !is_always_logged && column.declared == "xml" => {
                edits.push((input, Edit::Respelt(text.to_vec())));
                self.push_unknown(rows)
            }
            Some(field) => self.push_field(input, field, rows),
            // It is from before the table logged whole rows.
            None if is_always_logged => None,
            None => self.push_unknown(rows),
        }
    }

    #[inline]
    fn push_field(&self, input: usize, field: Field<'_>, rows: &mut Batch) -> Option<()> {
        match field {
            Field::Text(text) => text::push(text, self.format.inputs[input].ty, rows)?,
            _ => rows.push(Value::Null),
        }
        Some(())
    }

    fn push_unknown(&self, rows: &mut Batch) -> Option<()> {
        rows.push(Value::Absent);
        Some(())
    }

    /// For a column that the table did not have at the time.
    fn push_missing(&self, input: usize, rows: &mut Batch) -> Option<()> {
        self.format.logging.can_do_without[input].then(|| rows.push(Value::Null))
    }
}
