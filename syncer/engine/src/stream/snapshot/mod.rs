//! Copies tables while the stream runs.
//!
//! Applying pauses, a [`wave`] of key ranges is read as of the stream's own position, and applying
//! goes on. So each range is exactly as the changes around it expect, no undo older than one wave
//! is needed, and the redo is mined as it comes, however long the whole copy takes.
//!
//! A source without flashback is read at the place to which a [`meeting`] has led.

mod group;
pub mod meeting;
mod transfers;
mod view;
mod wave;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use redoflow_core::db::Connection;
use redoflow_core::log::{Mark, Moments, Reading, Transaction};
use redoflow_core::spool::Spool;
use redoflow_core::{Reason, Result};

use self::meeting::{Meeting, Routes};
pub(super) use self::view::View;
use self::wave::Wave;
use super::apply::Tables;
use crate::copy::Copier;

const MOST_FAILED_WAVES: u32 = 12;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
const UNCLEAR_MEETINGS_WORTH_A_WARNING: u32 = 200;

/// Says when and from what each wave of an attempt is read.
pub(super) struct Waves {
    copier: Copier,
    spool: Spool,
    /// For a source without flashback.
    moments: Option<Box<dyn Moments>>,
    pub meeting: Option<Meeting>,
    /// How many in a row have led to no place in the log.
    unclear_meetings: u32,
    failed_waves: u32,
    /// The next wave needs a position from after this.
    not_before: Instant,
}

/// Where a wave gets its rows.
pub(super) struct Rows {
    pub view: View,
    /// `None` if it shows every table.
    routes: Option<Routes>,
    /// It keeps the snapshot alive.
    _holder: Option<Box<dyn Connection>>,
}

impl Rows {
    /// Whether these routes can be read.
    pub fn shows(&self, routes: &BTreeSet<usize>) -> bool {
        let shown = self.routes.as_ref();
        shown.is_none_or(|it| routes.is_subset(&it.read))
    }

    /// False if no copy is due, or one has become due since the snapshot was taken.
    pub fn serves_wave(&self, tables: &Tables) -> bool {
        let due = meeting::due_routes(tables);
        let shown = self.routes.as_ref();
        !due.is_empty() && shown.is_none_or(|it| due.is_subset(&it.copied))
    }
}

impl Waves {
    pub fn new(copier: Copier, moments: Option<Box<dyn Moments>>, spool: Spool) -> Waves {
        Waves {
            copier,
            spool,
            moments,
            meeting: None,
            unclear_meetings: 0,
            failed_waves: 0,
            not_before: Instant::now(),
        }
    }

    pub fn may_begin_at(&self, mark: &Mark) -> bool {
        mark.caught_up.is_some_and(|at| at >= self.not_before)
    }

    /// `None` if the rows come only at the end of a meeting. `also_read` are routes that are read
    /// though no copy of them is due.
    pub async fn begin(
        &mut self,
        tables: &Tables,
        also_read: BTreeSet<usize>,
    ) -> Result<Option<Rows>> {
        let Some(moments) = &self.moments else {
            let scn = tables.log.after(tables.positions.reached.scn);
            let view = View {
                source: self.copier.source.clone(),
                snapshot: tables.log.flashback().map(|it| it.snapshot(scn)),
                overlays: BTreeMap::new(),
            };
            return Ok(Some(Rows {
                view,
                routes: None,
                _holder: None,
            }));
        };
        let copied = meeting::due_routes(tables);
        let connections = match copied.is_empty() {
            true => 1,
            false => self.copier.source.size(),
        };
        let read = &copied | &also_read;
        let routes = Routes { copied, read };
        self.meeting = Meeting::begin(
            &**moments,
            tables,
            routes,
            connections,
            self.unclear_meetings,
        )
        .await?;
        self.not_before = Instant::now();
        Ok(None)
    }

    /// Gives the transactions that may be applied now.
    pub fn admit(&mut self, transactions: Vec<Transaction>) -> Vec<Transaction> {
        match &mut self.meeting {
            Some(meeting) => meeting.admit(transactions),
            None => transactions,
        }
    }

    /// `None` unless a meeting has had all that it waits for.
    pub fn end_meeting(&mut self, tables: &Tables) -> Result<Option<meeting::Outcome>> {
        match self.meeting.take_if(|meeting| meeting.is_complete()) {
            Some(meeting) => meeting.finish(tables, &self.spool).map(Some),
            None => Ok(None),
        }
    }

    /// `None` if the meeting has led to no place in the log.
    pub fn rows_from(&mut self, met: Option<meeting::Source>) -> Option<Rows> {
        let Some(met) = met else {
            self.unclear_meetings += 1;
            if self.unclear_meetings == UNCLEAR_MEETINGS_WORTH_A_WARNING {
                tracing::warn!(
                    "the stream waits for a moment at which no commit to its tables is under way"
                );
            }
            return None;
        };
        self.unclear_meetings = 0;
        let mut view = View {
            source: self.copier.source.clone(),
            snapshot: None,
            overlays: met.overlays,
        };
        let mut _holder = None;
        match met.reading {
            Reading::Shared(snapshot, holder) => {
                view.snapshot = Some(snapshot);
                _holder = Some(holder);
            }
            Reading::Own(connections) => view.source = view.source.of_only(connections),
        }
        Some(Rows {
            view,
            routes: Some(met.routes),
            _holder,
        })
    }

    /// DDL, or undo that runs out, ends only this wave. The next has a newer SCN.
    pub async fn copy(&mut self, tables: &mut Tables, rows: Rows) -> Result<()> {
        let wave = Wave::new(
            &self.copier,
            &tables.routes,
            &mut tables.positions,
            rows.view,
        )?;
        let outcome = wave.run().await;
        self.not_before = Instant::now();
        match outcome {
            Err(error)
                if error.reason == Reason::SnapshotTooOld
                    && self.failed_waves < MOST_FAILED_WAVES =>
            {
                tracing::debug!("the snapshot goes on at a newer SCN: {error}");
                self.failed_waves += 1;
                self.not_before += PAUSE_AFTER_FAILURE;
                Ok(())
            }
            outcome => {
                self.failed_waves = 0;
                outcome
            }
        }
    }
}
