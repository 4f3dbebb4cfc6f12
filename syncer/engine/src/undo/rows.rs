//! Rows that wait in the spool until it is their turn to be written.

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row};
use redoflow_core::spool::{SpillBuffer, Spool};

use crate::write::Target;

/// Each of a thousand tables may hold this much.
pub(super) const MEMORY_BYTES: usize = 16 << 10;

pub(super) struct Rows(SpillBuffer);

impl Rows {
    pub fn new(spool: &Spool) -> Rows {
        Rows(SpillBuffer::new(spool))
    }

    pub fn push(&mut self, row: Row<'_>) -> Result<()> {
        self.0.push(&[row.as_bytes()]);
        self.0.spill_above(MEMORY_BYTES)
    }

    /// After the last of them it gives `None`, and starts again.
    pub fn next_batch(&mut self, target: &Target) -> Result<Option<Batch>> {
        let mut batch = Batch::new();
        while !target.is_full_batch(batch.len(), batch.byte_size()) && self.0.advance()? {
            batch.push_row(Row::from_bytes(self.0.record()));
        }
        if batch.is_empty() {
            self.0.rewind();
            return Ok(None);
        }
        Ok(Some(batch))
    }
}
