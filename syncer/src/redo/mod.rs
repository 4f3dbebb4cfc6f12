//! Turns rows of `V$LOGMNR_CONTENTS` into committed transactions, and their text into values.
//! Nothing here talks to a database.
//!
//! ```text
//! logs -> Record -> Assembler -> Committed -> Entry -> Statement -> values
//! ```

mod assembler;
mod charset;
mod cursor;
pub mod ddl;
mod entries;
mod entry;
mod grouping;
mod layout;
mod lob;
pub mod logs;
mod record;
mod statement;
mod stored;
#[cfg(test)]
mod tests;
mod transactions;
mod undo;
mod values;

pub use assembler::{Assembler, Captured, Resume, Verdict};
pub use charset::Charset;
pub use entries::Entries;
pub use entry::{Entry, Kind};
pub use layout::{Layout, Storage};
pub use lob::{Content, LobRows, Pieces};
pub use record::{Record, Xid, code};
pub use statement::{Item, Literal, Statement, Verb, column_number};
pub use stored::Encodings;
pub use transactions::Committed;
pub use values::push_literal;
