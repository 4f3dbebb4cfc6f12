//! What a [`super::ChangeSource`] sends while it follows the log, one window at a time.

use std::time::Instant;

use jiff::Timestamp;
use jiff::civil::DateTime;
use redoflow_crds::state::stream::{ClockReading, Gtids, Scn};

use super::Transaction;

pub enum Event {
    /// Precedes the transactions of a window, and was made after the last of them.
    Observation(Observation),
    Transactions(Vec<Transaction>),
    Mark(Mark),
    /// In a log without DDL: a captured table is no longer as it was planned. Nothing follows.
    TableChanged,
    /// In such a log: some table was made, dropped or renamed.
    TableListChanged,
}

/// What can change under a running stream without leaving a trace in the redo.
#[derive(Clone, Copy)]
pub struct Observation {
    pub clock: ClockReading,
    pub forces_logging: bool,
}

/// Follows the last transaction of a window.
#[derive(Default)]
pub struct Mark {
    pub scn: Scn,
    pub restart_scn: Scn,
    pub gtids: Option<Gtids>,
    /// When the window was chosen, if it reached the end of the redo on disk.
    pub caught_up: Option<Instant>,
    /// The last time at which the database was seen at `scn` or below.
    pub current_as_of: Option<Timestamp>,
    /// Times are by the server's clock.
    pub oldest_open: Option<(String, DateTime)>,
    /// When the oldest log that is kept began, and when the one that a restart needs did.
    pub retention: Option<Retention>,
}

pub struct Retention {
    pub oldest_began: DateTime,
    pub needed_began: DateTime,
    /// Older logs have been deleted, so the oldest one is next.
    pub is_purging: bool,
}
