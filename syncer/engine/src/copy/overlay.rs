//! Brings a snapshot's rows up to a slightly later moment.

use std::collections::HashMap;

use redoflow_core::data::{Batch, Row};

/// The last states of the few rows of one mapping that a snapshot may show in earlier ones.
pub struct Overlay {
    /// The places of the columns that the source enforces as a key.
    key: Vec<usize>,
    /// By canonical key. `None` for a row that is gone.
    rows: HashMap<Vec<u8>, Option<Vec<u8>>>,
    bytes: usize,
}

impl Overlay {
    pub fn new(key: Vec<usize>) -> Overlay {
        Overlay {
            key,
            rows: HashMap::new(),
            bytes: 0,
        }
    }

    /// Takes the changes in their order. `before` need have only its key.
    pub fn change(&mut self, before: Option<Row<'_>>, after: Option<Row<'_>>) {
        if let Some(row) = before {
            self.put(self.key_of(row), None);
        }
        if let Some(row) = after {
            self.put(self.key_of(row), Some(row.as_bytes().to_vec()));
        }
    }

    pub fn byte_size(&self) -> usize {
        self.bytes
    }

    /// The rows that are still there.
    pub fn rows(&self) -> Batch {
        let rows = self.rows.values().flatten();
        rows.map(|row| Row::from_bytes(row)).collect()
    }

    /// The rows of the snapshot that have not changed.
    pub fn untouched(&self, scanned: &Batch) -> Batch {
        let is_untouched = |row: &Row<'_>| !self.rows.contains_key(&self.key_of(*row));
        scanned.rows().filter(is_untouched).collect()
    }

    fn put(&mut self, key: Vec<u8>, row: Option<Vec<u8>>) {
        self.bytes += key.len() + row.as_ref().map_or(0, Vec::len);
        self.rows.insert(key, row);
    }

    fn key_of(&self, row: Row<'_>) -> Vec<u8> {
        let mut key = Vec::new();
        for &place in &self.key {
            row.get(place).canonical().encode(&mut key);
        }
        key
    }
}
