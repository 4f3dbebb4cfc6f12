//! Turns a table's rows from before and after a write into the changes between them.

use std::iter::repeat;
use std::path::Path;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::{Action, Write};
use redoflow_core::spool::Sorter;

use super::{Change, Form, Kind, Log, Recorder, digests};
use crate::write::{Session, key_of};

const MEMORY_BYTES: usize = 4 << 20;

/// The first byte of a sort key. A row with a NULL in its key has none.
const KEYED: u8 = 0;
const KEYLESS: u8 = 1;

const BEFORE: u8 = 0;
const AFTER: u8 = 1;

pub struct Images {
    whole: Write,
    /// See [`Form::filled`].
    pub(super) filled: Vec<String>,
    sorter: Sorter,
    /// How many rows there were before, and are after.
    pub(super) earlier_rows: u64,
    pub(super) later_rows: u64,
    key: Vec<u8>,
    payload: Vec<u8>,
}

/// The images that have one sort key.
#[derive(Default)]
struct Group {
    sort_key: Vec<u8>,
    before: Vec<u8>,
    after: Vec<u8>,
    /// How many there are from before, and from after.
    counts: [u64; 2],
}

impl Images {
    /// The rows are those of `whole`, and are told apart by its key.
    pub(super) fn new(whole: &Write, spool: &Path) -> Images {
        Images {
            whole: whole.clone(),
            filled: Vec::new(),
            sorter: Sorter::new(spool, MEMORY_BYTES),
            earlier_rows: 0,
            later_rows: 0,
            key: Vec::new(),
            payload: Vec::new(),
        }
    }

    pub(super) fn before(&mut self, row: Row<'_>) -> Result<()> {
        self.earlier_rows += 1;
        self.push(BEFORE, row)
    }

    /// An `Absent` value is the one that the row had before, or else NULL.
    pub(super) fn after(&mut self, row: Row<'_>) -> Result<()> {
        self.later_rows += 1;
        self.push(AFTER, row)
    }

    fn push(&mut self, side: u8, row: Row<'_>) -> Result<()> {
        self.payload.clear();
        self.payload.push(side);
        let key = &self.whole.key;
        if key.is_empty() || key.iter().any(|&place| row.get(place).is_null()) {
            self.key.clear();
            self.key.push(KEYLESS);
            self.key.extend(row.as_bytes());
        } else {
            key_of(&self.whole, row, &mut self.key);
            self.key.insert(0, KEYED);
            self.payload.extend(row.as_bytes());
        }
        self.sorter.push(&self.key, &self.payload)
    }

    /// Adds the rows that differ to the log.
    pub(super) async fn record(self, session: &mut Session, log: &Log) -> Result<()> {
        let whole = &self.whole;
        let loose = Write::new(
            whole.table.clone(),
            Action::Append,
            whole.columns.clone(),
            Vec::new(),
        );
        let mut loose = Form::of(&loose);
        loose.filled = self.filled;
        let mut out = Output {
            whole,
            keyed: Recorder::new(log, Kind::Keyed, &Form::of(whole)),
            keyless: Recorder::new(log, Kind::Keyless, &loose),
            key: Vec::new(),
            digests: Vec::new(),
            scratch: Vec::new(),
        };
        let mut sorted = self.sorter.finish()?;
        let mut group = Group::default();
        while let Some((sort_key, payload)) = sorted.next_entry()? {
            if sort_key != group.sort_key {
                out.add(session, &group).await?;
                sort_key.clone_into(&mut group.sort_key);
                group.counts = [0; 2];
            }
            group.counts[usize::from(payload[0])] += 1;
            payload[1..].clone_into(match payload[0] {
                BEFORE => &mut group.before,
                _ => &mut group.after,
            });
        }
        out.add(session, &group).await?;
        out.keyed.flush(session).await?;
        out.keyless.flush(session).await
    }
}

struct Output<'a> {
    whole: &'a Write,
    keyed: Recorder<'a>,
    keyless: Recorder<'a>,
    key: Vec<u8>,
    digests: Vec<u8>,
    scratch: Vec<u8>,
}

impl Output<'_> {
    async fn add(&mut self, session: &mut Session, group: &Group) -> Result<()> {
        match group.sort_key.split_first() {
            None => Ok(()),
            Some((&KEYED, _)) => self.add_keyed(session, group).await,
            Some((_, row)) => self.add_keyless(session, row, group.counts).await,
        }
    }

    async fn add_keyed(&mut self, session: &mut Session, group: &Group) -> Result<()> {
        let before = (group.counts[0] > 0).then(|| Row::from_bytes(&group.before));
        let mut after = (group.counts[1] > 0).then(|| Row::from_bytes(&group.after));
        let mut filled = Batch::new();
        if let Some(partial) = after.filter(|row| row.has_absent_value()) {
            let earlier = before.into_iter().flat_map(Row::values);
            let pairs = partial.values().zip(earlier.chain(repeat(Value::Null)));
            filled.push_values(pairs.map(|(given, earlier)| given.or(earlier)));
            after = Some(filled.row(0));
        }
        let Some(row) = after.or(before).filter(|_| before != after) else {
            return Ok(());
        };
        self.key.clear();
        for &place in &self.whole.key {
            row.get(place).encode(&mut self.key);
        }
        if let Some(after) = after {
            let columns = &self.whole.columns;
            digests(after, columns, &mut self.scratch, &mut self.digests);
        }
        let change = Change {
            key: Row::from_bytes(&self.key),
            before,
            after: after.map(|_| &self.digests[..]),
        };
        self.keyed.push(session, change).await
    }

    async fn add_keyless(
        &mut self,
        session: &mut Session,
        row: &[u8],
        [before, after]: [u64; 2],
    ) -> Result<()> {
        let change = Change {
            key: Row::from_bytes(&[]),
            before: (before > after).then(|| Row::from_bytes(row)),
            after: (after > before).then_some(row),
        };
        for _ in 0..before.abs_diff(after) {
            self.keyless.push(session, change).await?;
        }
        Ok(())
    }
}
