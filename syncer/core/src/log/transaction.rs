//! A committed transaction, read one change at a time so that its size does not matter.

use std::collections::BTreeSet;

use jiff::civil::DateTime;
use redoflow_crds::state::stream::{Gtids, Scn};

use super::{Effect, RowFormat};
use crate::Result;
use crate::data::{Batch, Value};
use crate::spool::Spool;

/// One that changed a captured table, or ran DDL.
pub struct Transaction {
    pub commit: Commit,
    /// Its changes wait in a compact form until this is called.
    pub open: Box<OpenEntries>,
}

type OpenEntries = dyn FnOnce(&Spool) -> Result<Box<dyn Entries>> + Send;

#[derive(Clone, Default)]
pub struct Commit {
    /// The transaction's id, as the server shows it.
    pub xid: String,
    pub scn: Scn,
    /// Every other commit up to here was sent before this one.
    pub complete_to: Scn,
    /// Of a cluster's instances, the one that made it.
    pub thread: u32,
    /// By the server's clock.
    pub time: Option<DateTime>,
    /// Where reading must resume once this transaction is in the target.
    pub restart_scn: Scn,
    /// The same in a binlog, where `complete_to` is its own SCN.
    pub gtids: Option<Gtids>,
}

/// A cursor over the changes that no partial rollback took back, in their order.
///
/// The defaults suit a log that never leaves a change in doubt, and gives no ROWIDs.
pub trait Entries: Send {
    /// An SCN at which the transaction had locked all its rows, and had not committed.
    fn scn_before_commit(&self) -> Scn {
        Scn::default()
    }

    /// The captured tables whose rows were changed.
    fn tables(&self) -> &[usize];

    /// The tables whose log does not say what became of their rows. Their changes that were taken
    /// back are given too.
    fn doubtful_tables(&self) -> &BTreeSet<usize> {
        static NONE: BTreeSet<usize> = BTreeSet::new();
        &NONE
    }

    fn doubt(&mut self, _tables: BTreeSet<usize>) {}

    fn rewind(&mut self);

    /// Moves to the next entry, which the other methods are then about.
    fn next(&mut self) -> Result<Option<Entry>>;

    /// Empty where it is not known.
    fn row_id(&self) -> &str {
        ""
    }

    /// Of [`EntryKind::Unsupported`]: why, and how to keep it from happening again.
    fn obscurity(&self) -> Option<&str> {
        None
    }

    /// Of [`EntryKind::Ddl`]. Empty for a statement that changes no table.
    fn effects(&self) -> Vec<Effect>;

    /// For an [`EntryKind::Row`]: appends the row before the change and the row after it, where
    /// there is one. A value that the log lacks is `Absent`, and never guessed.
    fn decode(&self, format: RowFormat<'_>, rows: &mut Batch) -> Decoded<'_>;
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub kind: EntryKind,
    /// An index into the captured tables. Only DDL can be on another table.
    pub table: Option<usize>,
    /// It seems to have been taken back.
    pub is_undone: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// One statement's change to one row.
    Row,
    Ddl,
    /// The log does not say what changed.
    Unsupported,
    /// Its text is not valid in the database's character set.
    Garbled,
    /// The table may have changes that were not seen.
    Unseen,
}

pub enum Decoded<'a> {
    Change {
        verb: Verb,
        /// See [`Entries::row_id`].
        row_id: &'a str,
        edits: Edits,
    },
    /// It wrote only LOBs that are not among the inputs.
    Nothing,
    /// It does not say which row it is about, or cannot be parsed.
    Unclear,
    /// Its values cannot be understood with certainty.
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Insert,
    Update,
    Delete,
}

/// What a statement did to a LOB whose new value its row does not hold.
pub enum Edit {
    /// The pieces cover the whole value.
    Written(Vec<u8>),
    InPlace(Box<dyn Patch>),
    /// The value, which the table may spell in another way.
    Respelt(Vec<u8>),
    /// It was emptied or, in an insert, given as NULL. So is a LOB whose data is not logged.
    Empty,
    Null,
    Unknown,
}

/// Each edit with its input.
pub type Edits = Vec<(usize, Edit)>;

impl Edit {
    pub fn byte_size(&self) -> usize {
        match self {
            Edit::Written(bytes) | Edit::Respelt(bytes) => bytes.len(),
            Edit::InPlace(patch) => patch.byte_size(),
            Edit::Empty | Edit::Null | Edit::Unknown => 0,
        }
    }
}

/// Writes to parts of a LOB.
pub trait Patch: Send + Sync {
    /// The bytes of the value that `base` became, in UTF-8 if it is text. `None` unless every part
    /// of it is known.
    fn apply(&self, base: Value<'_>) -> Option<Vec<u8>>;

    fn byte_size(&self) -> usize;
}
