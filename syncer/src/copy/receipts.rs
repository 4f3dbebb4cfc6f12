//! Short digests of rows that were written, which tell them from new ones when the target no longer can.

use std::collections::HashMap;

use crate::data::Row;
use crate::digest;

const WIDTH: usize = 8;

#[derive(Clone, Default)]
pub struct Receipts {
    /// Indexes of the write's columns that have the same value each time a row is read.
    columns: Vec<usize>,
    counts: HashMap<String, usize>,
}

impl Receipts {
    /// `saved` is any number of results of [`Receipts::of`], joined.
    pub fn new(columns: Vec<usize>, saved: &str) -> Receipts {
        let mut counts = HashMap::new();
        for receipt in saved.as_bytes().chunks(WIDTH) {
            *counts.entry(String::from_utf8_lossy(receipt).into_owned()).or_default() += 1;
        }
        Receipts { columns, counts }
    }

    pub fn of(row: Row<'_>, columns: &[usize]) -> String {
        let values: Vec<_> = row.values().collect();
        digest::text(digest::of_values(columns.iter().map(|&column| values[column])), WIDTH)
    }

    /// Uses up the row's receipt, if it has one.
    pub(super) fn take(&mut self, row: Row<'_>) -> bool {
        if self.counts.is_empty() {
            return false;
        }
        match self.counts.get_mut(&Receipts::of(row, &self.columns)) {
            None | Some(0) => false,
            Some(count) => {
                *count -= 1;
                true
            }
        }
    }
}
