//! What one transaction did to the captured tables. Its rows stay as the log has them until the
//! engine asks for each.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::data::Batch;
use redoflow_core::log::{Decoded, Effect, Entries, Entry, EntryKind, RowFormat, Verb};
use redoflow_core::spool::{SpillBuffer, Spool};

use super::cursor::little_endian;
use super::rows::{Image, RowWriter, TableMap};
use crate::decode::Decoder;

const MOST_BYTES_IN_MEMORY: usize = 1 << 20;
const VERBS: [Verb; 3] = [Verb::Insert, Verb::Update, Verb::Delete];
/// A record has its verb and the index of its map, and then the images of one event.
const RECORD_HEAD: usize = 5;

pub const MALFORMED: &str = "it has an event that is unknown or damaged";

/// All but a change of a row.
#[derive(PartialEq)]
pub enum Note {
    Ddl(Option<usize>, Vec<Effect>),
    /// The table may have changes that the log lacks.
    Unseen(usize),
    /// The same, where it would happen again unless a person acts.
    Obscure(usize, &'static str),
}

pub struct Changes {
    notes: Vec<Note>,
    records: SpillBuffer,
    record_count: usize,
    /// The records that a rollback to a savepoint took back, in order.
    undone: Vec<Range<usize>>,
    maps: Vec<(usize, Arc<TableMap>)>,
    tables: Vec<usize>,
}

impl Changes {
    pub fn new(spool: &Spool) -> Changes {
        Changes {
            notes: Vec::new(),
            records: SpillBuffer::new(spool),
            record_count: 0,
            undone: Vec::new(),
            maps: Vec::new(),
            tables: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.notes.is_empty() && self.record_count == 0
    }

    pub fn memory_bytes(&self) -> usize {
        self.records.memory_bytes()
    }

    pub fn spill(&mut self) -> Result<()> {
        self.records.spill()
    }

    fn touch(&mut self, table: usize) {
        if !self.tables.contains(&table) {
            self.tables.push(table);
        }
    }

    pub fn note(&mut self, note: Note) {
        if let Note::Ddl(Some(table), _) | Note::Unseen(table) | Note::Obscure(table, _) = note {
            self.touch(table);
        }
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn add_rows(
        &mut self,
        table: usize,
        map: &Arc<TableMap>,
        verb: Verb,
        images: &[u8],
    ) -> Result<()> {
        let known = self.maps.iter().rposition(|(_, it)| Arc::ptr_eq(it, map));
        let index = known.unwrap_or_else(|| {
            self.touch(table);
            self.maps.push((table, map.clone()));
            self.maps.len() - 1
        });
        let verb = VERBS.iter().take_while(|other| **other != verb).count();
        let index = (index as u32).to_le_bytes();
        self.records.push(&[&[verb as u8], &index, images]);
        self.record_count += 1;
        self.records.spill_above(MOST_BYTES_IN_MEMORY)
    }

    /// For [`Changes::roll_back_to`].
    pub fn savepoint(&self) -> usize {
        self.record_count
    }

    pub fn roll_back_to(&mut self, savepoint: usize) {
        let kept = self.undone.partition_point(|it| it.start < savepoint);
        self.undone.truncate(kept);
        self.undone.push(savepoint..self.record_count);
    }

    pub fn into_entries(self, decoder: Decoder) -> Box<dyn Entries> {
        Box::new(Reader {
            changes: self,
            decoder,
            place: Place::default(),
            before: Image::default(),
            after: Image::default(),
            scratch: RefCell::default(),
        })
    }
}

/// Gives the notes, and then the rows.
struct Reader {
    changes: Changes,
    decoder: Decoder,
    place: Place,
    before: Image,
    after: Image,
    scratch: RefCell<Vec<u8>>,
}

#[derive(Default)]
struct Place {
    /// One more than the number of notes, once the rows have begun.
    notes_read: usize,
    records_read: usize,
    /// Where the next row of the record begins, if it has one.
    next_row: Option<usize>,
}

impl Changes {
    fn record(&self) -> (Verb, usize, &TableMap, &[u8]) {
        let (head, images) = self.records.record().split_at(RECORD_HEAD);
        let (table, map) = &self.maps[little_endian(&head[1..]) as usize];
        (VERBS[usize::from(head[0])], *table, map, images)
    }

    fn is_undone(&self, record: usize) -> bool {
        let next = self.undone.partition_point(|it| it.end <= record);
        self.undone.get(next).is_some_and(|it| it.contains(&record))
    }
}

impl Reader {
    fn note(&self) -> Option<&Note> {
        let index = self.place.notes_read.checked_sub(1)?;
        self.changes.notes.get(index)
    }

    fn next_row(&mut self) -> Result<Option<(EntryKind, Option<usize>)>> {
        let start = loop {
            if let Some(start) = self.place.next_row {
                break start;
            } else if !self.changes.records.advance()? {
                return Ok(None);
            }
            let stands = !self.changes.is_undone(self.place.records_read);
            self.place.next_row = stands.then_some(0);
            self.place.records_read += 1;
        };
        let (verb, table, map, images) = self.changes.record();
        let mut end = Some(start);
        if verb != Verb::Insert {
            end = self.before.locate(map, images, start);
        }
        if verb != Verb::Delete {
            end = end.and_then(|start| self.after.locate(map, images, start));
        }
        self.place.next_row = end.filter(|end| *end < images.len());
        let kind = end.map_or(EntryKind::Unsupported, |_| EntryKind::Row);
        Ok(Some((kind, Some(table))))
    }
}

impl Entries for Reader {
    fn tables(&self) -> &[usize] {
        &self.changes.tables
    }

    fn rewind(&mut self) {
        self.changes.records.rewind();
        self.place = Place::default();
    }

    fn next(&mut self) -> Result<Option<Entry>> {
        self.place.notes_read = self.place.notes_read.min(self.changes.notes.len()) + 1;
        let next = match self.note() {
            Some(Note::Ddl(table, _)) => Some((EntryKind::Ddl, *table)),
            Some(Note::Unseen(table)) => Some((EntryKind::Unseen, Some(*table))),
            Some(Note::Obscure(table, _)) => Some((EntryKind::Unsupported, Some(*table))),
            None => self.next_row()?,
        };
        Ok(next.map(|(kind, table)| Entry {
            kind,
            table,
            is_undone: false,
        }))
    }

    fn obscurity(&self) -> Option<&str> {
        match self.note() {
            Some(Note::Obscure(_, why)) => Some(why),
            _ => Some(MALFORMED),
        }
    }

    fn effects(&self) -> Vec<Effect> {
        match self.note() {
            Some(Note::Ddl(_, effects)) => effects.clone(),
            _ => Vec::new(),
        }
    }

    fn decode(&self, format: RowFormat<'_>, rows: &mut Batch) -> Decoded<'_> {
        let (verb, _, map, images) = self.changes.record();
        let mut writer = RowWriter {
            map,
            images,
            format,
            decoder: self.decoder,
            scratch: &mut self.scratch.borrow_mut(),
        };
        let count = rows.len();
        let is_whole = (verb == Verb::Insert || writer.write(&self.before, rows).is_some())
            && (verb == Verb::Delete || writer.write(&self.after, rows).is_some());
        if !is_whole {
            *rows = rows.slice(0..count);
            return Decoded::Unreadable;
        }
        Decoded::Change {
            verb,
            row_id: "",
            edits: Vec::new(),
        }
    }
}
