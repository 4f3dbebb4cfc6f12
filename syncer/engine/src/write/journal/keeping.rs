//! Writes a batch, and keeps what that changes.

use std::borrow::Cow;
use std::collections::HashMap;

use redoflow_core::data::{Batch, Column, Row, Value};
use redoflow_core::db::{Action, Counts, Dialect, Expected, Spellings, TableName, Write};
use redoflow_core::{Error, Result, error};

use super::exactness::require_exact_by_key;
use super::reading::{Locking, lock_due_rows, look_up};
use super::unchanged::leaves_alone;
use super::{Images, Journal, KeptTable};
use crate::write::{Session, key_of};

/// What the table has under the key of a row that is to be written.
#[derive(Clone, Copy, PartialEq)]
enum Stored {
    Nothing,
    /// A row that the write would leave as it is.
    Same,
    Other,
}

/// One write to a table whose changes are kept.
pub(super) struct Keeping<'a> {
    pub(super) session: &'a mut Session,
    pub(super) table: &'a KeptTable,
    write: &'a Write,
    /// See [`KeptTable::places_of`].
    pub(super) places: Vec<usize>,
    pub(super) images: Images,
}

impl Journal {
    /// [`Session::send`], which keeps what it changes unless that is a stage.
    pub(in crate::write) async fn write(
        &self,
        session: &mut Session,
        write: &Write,
        batch: &Batch,
    ) -> Result<Counts> {
        let Some(table) = self.tables.get(&write.table) else {
            return session.send(write, batch, session.expected).await;
        };
        let respelt = session.transaction().await?.as_stored(write, batch).await?;
        let batch = respelt.as_ref().unwrap_or(batch);
        let mut keeping = Keeping {
            images: Images::new(&table.whole, session.target().spool()),
            places: table.places_of(write),
            session,
            table,
            write,
        };
        let counts = match write.action {
            _ if write.key.is_empty() => keeping.append_without_key(batch).await?,
            Action::Rekey => keeping.rekey(batch).await?,
            _ => keeping.write_by_key(batch).await?,
        };
        keeping.images.record(session, &self.log).await?;
        Ok(counts)
    }
}

impl Keeping<'_> {
    async fn rekey(&mut self, batch: &Batch) -> Result<Counts> {
        let width = self.write.columns.len();
        let mut keys = Batch::new();
        for row in batch.rows() {
            keys.push_values(row.values().take(width));
            keys.push_values(row.values().skip(width));
        }
        self.read_images(&keys, Images::before).await?;
        require_exact_by_key(self.session, &self.table.whole, self.write, &keys).await?;
        let counts = self.send(batch, Expected::Stored).await?;
        self.read_images(&keys, Images::after).await?;
        Ok(counts)
    }

    async fn write_by_key(&mut self, batch: &Batch) -> Result<Counts> {
        let (due, stored) = self.note_due_rows(batch).await?;
        let skipped = match self.write.action {
            Action::Delete => Counts::default(),
            _ => Counts::written(batch.len() - due.len(), 0),
        };
        if due.is_empty() {
            return Ok(skipped);
        }
        if self.images.earlier_rows > 0 {
            let keys = self.keys_of(&due);
            require_exact_by_key(self.session, &self.table.whole, self.write, &keys).await?;
        }
        let expected = match stored {
            0 => Expected::New,
            _ if stored == due.len() as u64 => Expected::Stored,
            _ => Expected::Either,
        };
        let mut counts = self.send(&due, expected).await?;
        let earlier_rows = self.images.earlier_rows;
        if counts.updated + counts.deleted > earlier_rows {
            return Err(overtaken(&self.write.table));
        }
        let is_as_foreseen = earlier_rows == stored
            && match self.write.action {
                Action::Delete => counts.deleted == stored,
                _ => {
                    let inserted = due.len() as u64 - stored;
                    counts.written == due.len() as u64
                        && self.table.can_foresee(self.write, [inserted, stored])
                }
            };
        if !is_as_foreseen {
            self.read_back(&self.keys_of(&due)).await?;
            if self.images.later_rows > earlier_rows + counts.written - counts.updated {
                return Err(overtaken(&self.write.table));
            }
        } else if self.write.action != Action::Delete {
            let mut origins = self.origins(0..self.table.whole.columns.len());
            let is_set = |index: &usize| {
                stored == 0
                    || self.write.key.contains(index)
                    || self.write.update_columns.contains(index)
            };
            for origin in &mut origins {
                *origin = origin.filter(is_set);
            }
            let rows = arrange(self.as_stored(&due), &origins, Value::Absent);
            rows.rows().try_for_each(|row| self.images.after(row))?;
        }
        counts += skipped;
        Ok(counts)
    }

    /// Locks and notes the stored rows that the batch may change. Gives the rows that are worth
    /// writing, and how many of those have a stored one.
    async fn note_due_rows<'b>(&mut self, batch: &'b Batch) -> Result<(Cow<'b, Batch>, u64)> {
        let is_loose = self.write.key_columns().any(|it| it.loose_collation);
        // Its success will prove that there were none.
        if self.write.action == Action::Append && !is_loose {
            return Ok((Cow::Borrowed(batch), 0));
        }
        let (due, stored) = match self.ask_the_sink(batch).await? {
            Some(found) => found,
            None => self.look_up_due_rows(batch).await?,
        };
        self.session.changes_most_rows = stored as usize * 2 > batch.len();
        Ok((due, stored))
    }

    async fn ask_the_sink<'b>(
        &mut self,
        batch: &'b Batch,
    ) -> Result<Option<(Cow<'b, Batch>, u64)>> {
        let keys = match self.session.changes_most_rows {
            true => Expected::Stored,
            false => Expected::Either,
        };
        let whole = &self.table.whole;
        let mut images = Images::new(whole, self.session.target().spool());
        let take = |row: Row<'_>| images.before(row);
        let locking = lock_due_rows(self.session, (self.write, batch), keys, whole, take);
        let Some([stored, new]) = locking.await? else {
            return Ok(None);
        };
        self.images = images;
        let mut found = vec![Stored::Same; batch.len()];
        for &place in stored.iter().chain(&new) {
            found[place] = Stored::Other;
        }
        let due = without_same(Cow::Borrowed(batch), &found);
        Ok(Some((due, stored.len() as u64)))
    }

    async fn look_up_due_rows<'b>(&mut self, batch: &'b Batch) -> Result<(Cow<'b, Batch>, u64)> {
        let target = self.session.target().clone();
        let has_locks = target.pool().sql()?.row_lock().is_some();
        let may_skip = !matches!(self.write.action, Action::Delete | Action::Append);
        let mut due = Cow::Borrowed(batch);
        // Rows that stay as they are should not be locked, but a second look takes time.
        if has_locks && may_skip && !self.session.changes_most_rows {
            let found = self.compare(batch, Locking::None).await?;
            due = without_same(due, &found);
        }
        let found = self.compare(&due, Locking::Rows).await?;
        due = without_same(due, &found);
        let stored = found.iter().filter(|it| **it == Stored::Other).count();
        Ok((due, stored as u64))
    }

    /// With locks, it also notes the rows that are not the same.
    async fn compare(&mut self, batch: &Batch, locking: Locking) -> Result<Vec<Stored>> {
        let write = self.write;
        let whole = &self.table.whole;
        let given = self.as_stored(batch);
        let keys = self.keys_of(batch);
        let mut key = Vec::new();
        let mut indexes = HashMap::with_capacity(given.len());
        for (index, row) in given.rows().enumerate() {
            key_of(write, row, &mut key);
            indexes.insert(key.clone(), index);
        }
        let (columns, places) = match locking {
            Locking::Rows => (whole.columns.clone(), self.places.clone()),
            Locking::None => {
                let columns = self.places.iter().map(|&it| whole.columns[it].clone());
                (columns.collect(), Vec::from_iter(0..self.places.len()))
            }
        };
        let key_places = write.key.iter().map(|&index| places[index]).collect();
        let wanted = Write::new(whole.table.clone(), write.action, columns, key_places);
        let mut found = vec![Stored::Nothing; batch.len()];
        let images = &mut self.images;
        let take = |row: Row<'_>| {
            key_of(&wanted, row, &mut key);
            if let Some(&index) = indexes.get(&key) {
                if leaves_alone(write, given.row(index), row, &places) {
                    found[index] = Stored::Same;
                    return Ok(());
                }
                found[index] = Stored::Other;
            }
            match locking {
                Locking::Rows => images.before(row),
                Locking::None => Ok(()),
            }
        };
        let key_columns = Vec::from_iter(write.key_columns().cloned());
        look_up(self.session, &wanted, (&key_columns, &keys), locking, take).await?;
        Ok(found)
    }

    async fn read_back(&mut self, keys: &Batch) -> Result<()> {
        // Every row that has one of the keys is due for a delete.
        let by_key = self.write.by_key(Action::Delete);
        let take = |row: Row<'_>| self.images.after(row);
        let whole = &self.table.whole;
        match lock_due_rows(self.session, (&by_key, keys), Expected::Stored, whole, take).await? {
            Some(_) => Ok(()),
            None => self.read_images(keys, Images::after).await,
        }
    }

    async fn read_images(
        &mut self,
        keys: &Batch,
        note: fn(&mut Images, Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let columns = Vec::from_iter(self.write.key_columns().cloned());
        let whole = &self.table.whole;
        // The rows that a write has changed are locked already.
        let locking = match self.write.action {
            Action::Rekey => Locking::Rows,
            _ => Locking::None,
        };
        let take = |row: Row<'_>| note(&mut self.images, row);
        look_up(self.session, whole, (&columns, keys), locking, take).await
    }

    pub(super) async fn send(&mut self, batch: &Batch, expected: Expected) -> Result<Counts> {
        self.session.send(self.write, batch, expected).await
    }

    fn keys_of(&self, batch: &Batch) -> Batch {
        let mut keys = Batch::new();
        for row in batch.rows() {
            keys.push_values(self.write.key.iter().map(|&place| row.get(place)));
        }
        keys
    }

    /// A database whose columns take any value gives one back as it has stored it.
    pub(super) fn as_stored<'b>(&self, batch: &'b Batch) -> Cow<'b, Batch> {
        let target = self.session.target();
        let dialect = target.pool().dialect();
        if !dialect.capabilities().limits.any_value {
            return Cow::Borrowed(batch);
        }
        let spell = |(index, &place): (usize, &usize)| {
            let mut values = Batch::new();
            for row in batch.rows() {
                values.push_values([match self.write.key.contains(&index) {
                    true => row.get(index).canonical(),
                    false => row.get(index),
                }]);
            }
            spelt(dialect, values, &self.table.whole.columns[place])
        };
        let columns: Vec<Batch> = self.places.iter().enumerate().map(spell).collect();
        let mut rows = Batch::with_capacity(batch.byte_size());
        for index in 0..batch.len() {
            rows.push_values(columns.iter().map(|values| values.row(index).get(0)));
        }
        Cow::Owned(rows)
    }

    /// For some places of a whole row, which of the write's columns goes there.
    pub(super) fn origins(&self, places: impl Iterator<Item = usize>) -> Vec<Option<usize>> {
        let origin = |place| self.places.iter().position(|&written| written == place);
        places.map(origin).collect()
    }
}

/// The rows with the values from `origins`, and `filler` where there is none.
pub(super) fn arrange<'b>(
    batch: Cow<'b, Batch>,
    origins: &[Option<usize>],
    filler: Value<'_>,
) -> Cow<'b, Batch> {
    if origins.iter().copied().eq((0..origins.len()).map(Some)) {
        return batch;
    }
    let mut rows = Batch::with_capacity(batch.byte_size());
    for row in batch.rows() {
        let values = Vec::from_iter(row.values());
        let value = |origin: &Option<usize>| origin.map_or(filler, |it| values[it]);
        rows.push_values(origins.iter().map(value));
    }
    Cow::Owned(rows)
}

fn spelt(dialect: &dyn Dialect, values: Batch, column: &Column) -> Batch {
    match dialect.spellings(&values, column) {
        Spellings::Known(spellings) => spellings,
        Spellings::Ask(_) => values,
    }
}

fn without_same<'b>(batch: Cow<'b, Batch>, found: &[Stored]) -> Cow<'b, Batch> {
    if !found.contains(&Stored::Same) {
        return batch;
    }
    let due = batch.rows().zip(found).filter(|it| *it.1 != Stored::Same);
    Cow::Owned(due.map(|(row, _)| row).collect())
}

/// A row that was not there to be locked has appeared. The next attempt sees it.
pub(super) fn overtaken(table: &TableName) -> Error {
    error!(
        DatabaseBusy,
        "another session added rows to {table} while they were being kept for `undo`"
    )
}
