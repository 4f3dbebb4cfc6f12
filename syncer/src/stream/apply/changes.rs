//! Decoded changes that wait for the values which redo lacks.

use super::event::RowId;
use crate::data::{Batch, Value};
use crate::redo::{Entry, Kind, Statement, Verb};
use crate::stream::route::{Decoder, Unreadable};

const MOST_BYTES: usize = 256 << 10;

pub(super) struct Change {
    pub route: usize,
    pub verb: Verb,
    pub row_id: RowId,
    /// Indexes into the rows.
    pub before: Option<usize>,
    pub after: Option<usize>,
    /// `after` has `Absent` values.
    pub is_partial: bool,
}

pub(super) struct Changes {
    pub list: Vec<Change>,
    pub rows: Batch,
    partial: usize,
    /// How many rows to read back at once. It follows the size of those read last.
    pub lookup_rows: usize,
}

impl Default for Changes {
    fn default() -> Self {
        Changes { list: Vec::new(), rows: Batch::new(), partial: 0, lookup_rows: 4 }
    }
}

impl Changes {
    /// `read_back` is the last partial change, whose lookup also covers the LOB writes that directly follow it.
    pub fn add(
        &mut self,
        route: usize,
        decoder: &Decoder<'_>,
        statement: &Statement<'_>,
        entry: &Entry<'_>,
        read_back: &mut std::collections::HashMap<usize, (Vec<u8>, bool)>,
    ) -> Result<(), Unreadable> {
        let (first, verb) = (self.rows.len(), statement.verb);
        decoder.decode(statement, entry, &mut self.rows)?;
        let (before, after) =
            ((verb != Verb::Insert).then_some(first), (verb != Verb::Delete).then(|| self.rows.len() - 1));
        let row = self.rows.row(self.rows.len() - 1);
        let is_partial = after.is_some() && row.values().any(|value| value == Value::Absent);
        let awaits_lobs = verb == Verb::Insert && entry.row_id.is_empty();
        if is_partial || awaits_lobs || !read_back.is_empty() || entry.kind == Kind::LobLocator {
            let mut key = Vec::new();
            row.key(&decoder.route.source_key, &mut key);
            let follows_insert =
                read_back.get(&route).filter(|(known, _)| *known == key).map(|(.., was_insert)| *was_insert);
            match entry.kind {
                Kind::LobLocator if follows_insert.is_some() || !is_partial => return Ok(()),
                Kind::Update
                    if follows_insert == Some(true) && decoder.route.sets_only_lobs(statement, decoder.layout) =>
                {
                    return Ok(());
                }
                _ if is_partial || awaits_lobs => _ = read_back.insert(route, (key, awaits_lobs)),
                _ => _ = read_back.remove(&route),
            }
        }
        self.partial += usize::from(is_partial);
        self.list.push(Change { route, verb, row_id: RowId::new(entry.row_id), before, after, is_partial });
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.rows.byte_size() >= MOST_BYTES || self.partial >= self.lookup_rows
    }

    pub fn clear(&mut self) {
        self.list.clear();
        self.rows.clear();
        self.partial = 0;
    }
}
