//! How an attempt ends, and what it leaves for the next one in the same process.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicI64;

use redoflow_core::Error;
use redoflow_crds::state::stream::StreamCheckpoint;

use super::waiting::Waiting;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Done,
    PlanAgain,
    /// The redo is gone, and a snapshot is to make up for it.
    StartOver,
    /// A commit has failed, and a later place in the log may do. See [`super::apply::Setback`].
    LookAhead,
}

/// What one attempt leaves for the next.
#[derive(Default)]
pub(super) struct Handover {
    /// How it ended, unless it failed.
    pub ending: Option<Ending>,
    /// The failure of a table that is to be set aside.
    pub failure: Option<Error>,
    /// The mappings whose changes have failed their [`super::trial`].
    pub failed_trials: Vec<String>,
    /// The columns that a look ahead has come across, and could not save. See [`super::prepare::prepare`].
    pub later_columns: BTreeMap<String, BTreeSet<String>>,
    /// A look ahead is to go on to the present. See [`super::apply::WitnessRule`].
    pub needs_present: bool,
    /// The group that is to catch up, in place of the stream going on.
    pub catch_up: Option<String>,
    pub has_run_ddl: bool,
    pub own_epoch: AtomicI64,
    pub waiting: Waiting,
}

impl Handover {
    /// True if the layouts have a column that no earlier attempt has noted.
    pub fn note_later_columns(&mut self, checkpoint: &StreamCheckpoint) -> bool {
        let mut has_news = false;
        for (mapping, table) in &checkpoint.tables {
            let noted = self.later_columns.entry(mapping.clone()).or_default();
            for entry in &table.layout {
                has_news |= noted.insert(entry.clone());
            }
        }
        has_news
    }
}
