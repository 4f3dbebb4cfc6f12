//! What is remembered about rows from one change to the next, in flat memory.

use redoflow_core::Result;
use redoflow_core::data::Row;
use redoflow_core::spool::{Shelf, Spool};

const ROW_BYTES: usize = 8 << 20;
const COUNT_BYTES: usize = 2 << 20;

pub(super) struct Memory {
    /// Each row as its last change left it. Those of earlier transactions stay while there is room,
    /// since after an outage the table may have no undo left to tell.
    rows: Shelf,
    /// The rows of this transaction that have an unknown value. For the next, the table may know it.
    partial_rows: Shelf,
    /// Some row in `rows` has changes that do not all come by here, so it is good for this transaction
    /// only.
    has_passing_rows: bool,
    is_full: bool,
    /// For each key, how many changes of the transaction are still to come.
    changes_left: Shelf,
}

impl Memory {
    pub fn new(spool: &Spool) -> Self {
        let rows = Shelf::new(spool, ROW_BYTES);
        let changes_left = Shelf::new(spool, COUNT_BYTES);
        Memory {
            rows,
            partial_rows: Shelf::new(spool, COUNT_BYTES),
            has_passing_rows: false,
            is_full: false,
            changes_left,
        }
    }

    pub fn begin_transaction(&mut self) {
        self.changes_left.clear();
        self.partial_rows.clear();
        if self.has_passing_rows || self.is_full || self.rows.has_spilled() {
            self.forget_rows();
        }
    }

    pub fn forget_rows(&mut self) {
        self.rows.clear();
        self.partial_rows.clear();
        self.has_passing_rows = false;
        self.is_full = false;
    }

    /// For a row that this transaction may change again.
    pub fn keep_row(&mut self, name: &[u8], row: Row<'_>, is_followed: bool) -> Result<()> {
        if row.has_absent_value() {
            self.rows.remove(name)?;
            return self.partial_rows.put(name, row.as_bytes());
        }
        self.has_passing_rows |= !is_followed;
        self.partial_rows.remove(name)?;
        self.rows.put(name, row.as_bytes())
    }

    /// For a row that only a later transaction can change again.
    pub fn offer_row(&mut self, name: &[u8], row: Row<'_>) -> Result<()> {
        self.partial_rows.remove(name)?;
        let bytes = name.len() + row.as_bytes().len();
        let is_useful = !row.has_absent_value() && bytes <= ROW_BYTES / 4;
        if is_useful && self.rows.has_room(bytes) {
            return self.rows.put(name, row.as_bytes());
        }
        self.is_full |= is_useful;
        self.rows.remove(name)
    }

    pub fn has_row(&self, name: &[u8]) -> Result<bool> {
        Ok(self.has_whole_row(name)? || self.partial_rows.get(name)?.is_some())
    }

    pub fn has_whole_row(&self, name: &[u8]) -> Result<bool> {
        Ok(self.rows.get(name)?.is_some())
    }

    pub fn take_row(&mut self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        let row = self.rows.get(name)?.or(self.partial_rows.get(name)?);
        self.rows.remove(name)?;
        self.partial_rows.remove(name)?;
        Ok(row)
    }

    pub fn expect_change(&mut self, key: &[u8]) -> Result<()> {
        let left = self.changes_left(key)? + 1;
        self.changes_left.put(key, &left.to_le_bytes())
    }

    /// Returns how many more there are.
    pub fn pass_change(&mut self, key: &[u8]) -> Result<u64> {
        let left = self.changes_left(key)?.saturating_sub(1);
        match left {
            0 => self.changes_left.remove(key)?,
            _ => self.changes_left.put(key, &left.to_le_bytes())?,
        }
        Ok(left)
    }

    fn changes_left(&self, key: &[u8]) -> Result<u64> {
        Ok(self
            .changes_left
            .get(key)?
            .and_then(|bytes| bytes.try_into().ok())
            .map_or(0, u64::from_le_bytes))
    }
}
