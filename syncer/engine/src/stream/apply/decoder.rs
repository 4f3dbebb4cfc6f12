//! Turns a transaction's entries into whole changes of rows, and hands those to the [`Recorder`].

use redoflow_core::log::{Decoded, Entries, EntryKind};
use redoflow_core::spool::Spool;
use redoflow_core::{Error, Result, error};

use super::changes::{Change, Changes};
use super::gaps::{Filler, is_confirmed, stands};
use super::recorder::{Mode, Recorder};
use super::tables::Tables;
use crate::copy::Copier;
use crate::stream::way_out;

pub(super) struct Decoder {
    /// They wait here, so that one lookup can serve many.
    changes: Changes,
    filler: Filler,
    copier: Copier,
    mode: Mode,
}

impl Decoder {
    pub fn new(copier: &Copier, spool: &Spool, mode: Mode) -> Decoder {
        Decoder {
            changes: Changes::default(),
            filler: Filler::new(copier, spool),
            copier: copier.clone(),
            mode,
        }
    }

    pub fn begin_transaction(&mut self, tables: &Tables, entries: &mut dyn Entries) -> Result<()> {
        self.filler.begin_transaction(tables, entries)
    }

    /// See [`Filler::note_commit`].
    pub fn note_commit(&mut self) {
        self.mode = Mode::Usual;
        self.filler.note_commit();
    }

    /// Whether it is time to [`Decoder::flush`].
    pub fn is_full(&self) -> bool {
        self.changes.is_full()
    }

    /// Takes the entry at which `entries` stands, for each route of its table.
    pub fn take(
        &mut self,
        tables: &mut Tables,
        table: usize,
        kind: EntryKind,
        entries: &dyn Entries,
    ) -> Result<()> {
        for place in 0..tables.by_table[table].len() {
            let index = tables.by_table[table][place];
            if !tables.takes(index) {
                continue;
            }
            match kind {
                EntryKind::Garbled => tables.copy_again(index, "its redo is not valid text"),
                EntryKind::Unseen => {
                    tables.copy_again(index, "some of its changes may not have been seen")
                }
                EntryKind::Unsupported => return Err(unsupported(tables, index, entries)),
                _ => self.decode(tables, index, entries)?,
            }
        }
        Ok(())
    }

    fn decode(&mut self, tables: &mut Tables, index: usize, entries: &dyn Entries) -> Result<()> {
        let rows = &mut self.changes.rows;
        match entries.decode(tables.row_format(index), rows) {
            Decoded::Change {
                verb,
                row_id,
                edits,
            } => {
                let mut change = Change::last_of(index, verb, row_id, rows);
                let route = &tables.routes[index];
                // A look ahead may follow the refusal of a row that the target could not complete.
                let is_left_to_target = tables.views[index].takes_values_from_target
                    && self.mode == Mode::Usual
                    && edits.is_empty()
                    && change.keeps_key(&route.source_key, rows);
                if !is_left_to_target {
                    change.gaps = self.filler.gaps_of(route, &change, edits, rows, row_id)?;
                }
                self.changes.push(change);
            }
            Decoded::Nothing => {}
            Decoded::Unclear => tables.copy_again(index, "its redo cannot be parsed"),
            Decoded::Unreadable => tables.copy_again(index, "DDL has made its redo unreadable"),
        }
        Ok(())
    }

    /// Completes and records the changes that wait.
    pub async fn flush(&mut self, tables: &Tables, recorder: &mut Recorder) -> Result<()> {
        let changes = &mut self.changes;
        self.copier
            .throttle
            .admit(changes.list.len(), changes.byte_size())
            .await;
        self.filler
            .record_completed(tables, recorder, &changes.list, &changes.rows)
            .await?;
        changes.clear();
        Ok(())
    }

    /// Records the last changes, and those of the tables whose entries were passed over as
    /// doubtful.
    pub async fn finish_transaction(
        &mut self,
        tables: &mut Tables,
        recorder: &mut Recorder,
        entries: &mut dyn Entries,
    ) -> Result<()> {
        self.flush(tables, recorder).await?;
        for table in entries.doubtful_tables().clone() {
            self.filler.forget_rows();
            self.resolve_doubt(tables, recorder, table, entries).await?;
        }
        Ok(())
    }

    async fn resolve_doubt(
        &mut self,
        tables: &mut Tables,
        recorder: &mut Recorder,
        table: usize,
        entries: &mut dyn Entries,
    ) -> Result<()> {
        let mut confirmed = Vec::new();
        for index in tables.by_table[table].clone() {
            if !tables.takes(index) {
                continue;
            }
            let mut touched = self.filler.touched_rows(tables, index);
            if is_confirmed(&mut touched, entries).await? {
                confirmed.push(index);
            } else if !touched.record_differences(recorder, entries).await? {
                let why = "its redo leaves unclear what became of some rows, and they cannot be looked up";
                tables.copy_again(index, why);
            }
        }
        entries.rewind();
        while !confirmed.is_empty()
            && let Some(entry) = entries.next()?
        {
            for &index in confirmed.iter().filter(|_| stands(&entry, table)) {
                self.decode(tables, index, entries)?;
            }
            if self.is_full() {
                self.flush(tables, recorder).await?;
            }
        }
        self.flush(tables, recorder).await
    }
}

fn unsupported(tables: &Tables, index: usize, entries: &dyn Entries) -> Error {
    let route = &tables.routes[index];
    let name = &route.mapping().table.name;
    let place = route.log.describe(tables.current.scn);
    let way_out = way_out(&tables.context);
    let why = entries.obscurity().map_or(String::new(), |why| {
        format!(" ({}: {why})", tables.current.xid)
    });
    error!(
        RedoUnreadable,
        "the log does not say what the commit at {place} changed in {name}{why}; {way_out}"
    )
    .of_mapping(route.name())
}
