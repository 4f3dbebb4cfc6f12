//! What a connector implements so that a stream can follow its database's log.
//!
//! ```text
//! ChangeSource -> Event -> Transaction -> Entries -> rows and effects of DDL
//! ```

mod dialect;
mod effect;
mod event;
mod layout;
mod logging;
mod moment;
mod slot;
mod source;
mod transaction;

pub use dialect::{Flashback, LogDialect, Notation, ROWID};
pub use effect::Effect;
pub use event::{Event, Mark, Observation, Retention};
pub use layout::{Layout, Storage};
pub use logging::{Logged, Logging, RowFormat};
pub use moment::{Moment, MomentRequest, Moments, Reading, Visibility};
pub use slot::{Slot, SlotRetention};
pub use source::{
    Captured, ChangeSource, LogEnd, Obstacles, OldKeys, Place, Stored, Subscription, as_advice,
};
pub use transaction::{
    Commit, Decoded, Edit, Edits, Entries, Entry, EntryKind, Patch, Transaction, Verb,
};
