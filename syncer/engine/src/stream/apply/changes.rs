//! Decoded changes that wait for the values which redo lacks.

use redoflow_core::data::Batch;
use redoflow_core::db::KEYS_PER_LOOKUP;
use redoflow_core::log::Verb;

use super::event::RowId;
use super::gaps::Gaps;

const MOST_BYTES: usize = 256 << 10;

pub(super) struct Change {
    pub route: usize,
    pub verb: Verb,
    pub row_id: RowId,
    /// Indexes into the rows.
    pub before: Option<usize>,
    pub after: Option<usize>,
    /// Set until the rows have been completed, if they need that.
    pub gaps: Option<Box<Gaps>>,
    /// It is the sum of all that its transaction did to the row.
    pub is_net: bool,
}

#[derive(Default)]
pub(super) struct Changes {
    pub list: Vec<Change>,
    pub rows: Batch,
    with_gaps: usize,
    edit_bytes: usize,
}

impl Change {
    /// For the change whose rows have just been appended to `rows`.
    pub fn last_of(route: usize, verb: Verb, row_id: &str, rows: &Batch) -> Self {
        let last = rows.len() - 1;
        let (before, after) = match verb {
            Verb::Insert => (None, Some(last)),
            Verb::Update => (Some(last - 1), Some(last)),
            Verb::Delete => (Some(last), None),
        };
        Change {
            route,
            verb,
            row_id: RowId::new(row_id),
            before,
            after,
            gaps: None,
            is_net: false,
        }
    }

    /// Whether it is an update that leaves these inputs as they were.
    pub fn keeps_key(&self, key: &[usize], rows: &Batch) -> bool {
        self.before.zip(self.after).is_some_and(|(before, after)| {
            key.iter()
                .all(|&input| rows.row(before).get(input) == rows.row(after).get(input))
        })
    }
}

impl Changes {
    pub fn push(&mut self, change: Change) {
        if let Some(gaps) = &change.gaps {
            self.with_gaps += 1;
            self.edit_bytes += gaps
                .edits
                .iter()
                .map(|(_, edit)| edit.byte_size())
                .sum::<usize>();
        }
        self.list.push(change);
    }

    pub fn byte_size(&self) -> usize {
        self.rows.byte_size() + self.edit_bytes
    }

    pub fn is_full(&self) -> bool {
        self.byte_size() >= MOST_BYTES || self.with_gaps >= KEYS_PER_LOOKUP
    }

    pub fn clear(&mut self) {
        self.list.clear();
        self.rows.clear();
        self.with_gaps = 0;
        self.edit_bytes = 0;
    }
}
