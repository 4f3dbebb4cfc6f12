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
mod wave;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use redoflow_core::db::Connection;
use redoflow_core::log::{Mark, Moments, Reading, Transaction};
use redoflow_core::spool::Spool;
use redoflow_core::{Reason, Result};

use self::meeting::Meeting;
use self::transfers::AsOf;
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
    /// How many in a row have led to no copy.
    unclear_meetings: u32,
    failed_waves: u32,
    /// The next wave needs a position from after this.
    not_before: Instant,
}

/// Where a wave gets its rows.
pub(super) struct Rows {
    as_of: AsOf,
    /// It keeps the snapshot alive.
    _holder: Option<Box<dyn Connection>>,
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

    /// `None` if the rows come only at the end of a meeting.
    pub async fn begin(&mut self, tables: &Tables) -> Result<Option<Rows>> {
        let Some(moments) = &self.moments else {
            let scn = tables.log.after(tables.positions.reached.scn);
            let as_of = AsOf {
                source: self.copier.source.clone(),
                snapshot: tables.log.flashback().map(|it| it.snapshot(scn)),
                overlays: BTreeMap::new(),
            };
            return Ok(Some(Rows {
                as_of,
                _holder: None,
            }));
        };
        let connections = self.copier.source.size();
        self.meeting =
            Meeting::begin(&**moments, tables, connections, self.unclear_meetings).await?;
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

    /// `None` if the meeting has led to no copy.
    pub fn rows_from(&mut self, met: Option<meeting::Source>, tables: &Tables) -> Option<Rows> {
        let Some(met) = met.filter(|it| it.covers(tables)) else {
            self.unclear_meetings += 1;
            if self.unclear_meetings == UNCLEAR_MEETINGS_WORTH_A_WARNING {
                tracing::warn!(
                    "the copy waits for a moment at which no commit to its tables is under way"
                );
            }
            return None;
        };
        self.unclear_meetings = 0;
        let mut as_of = AsOf {
            source: self.copier.source.clone(),
            snapshot: None,
            overlays: met.overlays,
        };
        let mut _holder = None;
        match met.reading {
            Reading::Shared(snapshot, holder) => {
                as_of.snapshot = Some(snapshot);
                _holder = Some(holder);
            }
            Reading::Own(connections) => as_of.source = as_of.source.of_only(connections),
        }
        Some(Rows { as_of, _holder })
    }

    /// DDL, or undo that runs out, ends only this wave. The next has a newer SCN.
    pub async fn copy(&mut self, tables: &mut Tables, rows: Rows) -> Result<()> {
        let wave = Wave::new(
            &self.copier,
            &tables.routes,
            &mut tables.positions,
            rows.as_of,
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
