//! One transaction's changes, of which none was taken back.

use std::collections::BTreeSet;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Value};
use redoflow_core::log::{Decoded, Effect, Entries, Entry, EntryKind, RowFormat, Verb};
use redoflow_crds::state::stream::Scn;

use crate::{Change, Row};

pub struct ListedEntries {
    changes: Vec<Change>,
    /// How many changes `next` has given.
    given: usize,
    scn_before_commit: Scn,
    doubtful_tables: BTreeSet<usize>,
}

impl ListedEntries {
    pub fn new(changes: Vec<Change>, scn_before_commit: Scn) -> ListedEntries {
        ListedEntries {
            changes,
            given: 0,
            scn_before_commit,
            doubtful_tables: BTreeSet::new(),
        }
    }
}

impl Entries for ListedEntries {
    fn scn_before_commit(&self) -> Scn {
        self.scn_before_commit
    }

    fn tables(&self) -> &[usize] {
        &[0]
    }

    fn doubtful_tables(&self) -> &BTreeSet<usize> {
        &self.doubtful_tables
    }

    fn doubt(&mut self, tables: BTreeSet<usize>) {
        self.doubtful_tables.extend(tables);
    }

    fn rewind(&mut self) {
        self.given = 0;
    }

    fn next(&mut self) -> Result<Option<Entry>> {
        if self.given == self.changes.len() {
            return Ok(None);
        }
        self.given += 1;
        Ok(Some(Entry {
            kind: EntryKind::Row,
            table: Some(0),
            is_undone: false,
        }))
    }

    fn effects(&self) -> Vec<Effect> {
        Vec::new()
    }

    fn decode(&self, format: RowFormat<'_>, rows: &mut Batch) -> Decoded<'_> {
        let Change { before, after } = self.changes[self.given - 1];
        for row in before.into_iter().chain(after) {
            rows.push_values(format.inputs.iter().map(|input| value_of(row, &input.name)));
        }
        let verb = match (before, after) {
            (None, _) => Verb::Insert,
            (_, None) => Verb::Delete,
            _ => Verb::Update,
        };
        Decoded::Change {
            verb,
            row_id: "",
            edits: Vec::new(),
        }
    }
}

fn value_of(row: Row, column: &str) -> Value<'static> {
    match column {
        "id" => Value::Int(row.id),
        "code" => Value::Int(row.code),
        "amount" => Value::Int(row.amount),
        other => panic!("t has no column {other}"),
    }
}
