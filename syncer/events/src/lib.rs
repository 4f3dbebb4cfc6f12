//! Change events as JSON: the one encoder of the targets that take events.

mod debezium;
mod event;
mod json;
mod messages;
mod plain;

pub use debezium::Debezium;
pub use event::{Event, Operation, Stamp};
pub use messages::{Message, Messages};
pub use plain::Plain;

use redoflow_core::Result;
use redoflow_core::data::Value;

/// Spells the events of one table. A value that has no spelling fails with `RowRejected`.
pub trait Encoder {
    /// Adds the key of the row with these values.
    fn key(&self, row: &[Value<'_>], out: &mut Vec<u8>) -> Result<()>;

    /// The same for a header, which never has a schema.
    fn bare_key(&self, row: &[Value<'_>], out: &mut Vec<u8>) -> Result<()> {
        self.key(row, out)
    }

    fn event(&self, event: &Event<'_>, out: &mut Vec<u8>) -> Result<()>;
}
