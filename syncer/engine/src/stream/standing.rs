//! How far the target has come, for the resource's status. It says only what has been committed.

use std::time::Duration;

use jiff::Timestamp;
use redoflow_core::Reason;
use redoflow_core::log::Mark;

use super::apply::Applier;
use super::clock::ServerClock;
use crate::progress::{Place, Progress};

const SHORT_HEADROOM: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Standing {
    /// When the last transaction that was applied had committed.
    applied_as_of: Option<Timestamp>,
    last_mark: Option<Mark>,
}

impl Standing {
    pub fn note_commit(&mut self, time: Option<Timestamp>) {
        self.applied_as_of = time.or(self.applied_as_of);
    }

    pub fn note_mark(&mut self, mut mark: Mark) {
        let earlier = self.last_mark.as_ref().and_then(|it| it.current_as_of);
        mark.current_as_of = mark.current_as_of.or(earlier);
        self.last_mark = Some(mark);
    }

    pub fn publish(&self, applier: &Applier, clock: &mut ServerClock, progress: &Progress) {
        let positions = &applier.tables.positions;
        let spell = |position| Place {
            notation: applier.tables.log.notation(),
            text: applier.tables.log.spell(position),
        };
        let mut figures = progress.figures();
        let stream = figures.stream.get_or_insert_default();
        stream.snapshotting = positions.has_snapshots();
        stream.place = positions.checkpoint.position.as_ref().map(spell);
        if applier.committer.has_changes() {
            return;
        }
        stream.current_as_of = stream.current_as_of.max(self.applied_as_of);
        let Some(mark) = &self.last_mark else { return };
        stream.place = Some(spell(&positions.reached));
        stream.current_as_of = stream.current_as_of.max(mark.current_as_of);
        // The oldest open transaction is what holds the restart SCN back.
        stream.oldest_transaction = mark.oldest_open.as_ref().and_then(|(xid, began)| {
            let began = clock.moment(mark.restart_scn, *began)?;
            Some((xid.clone(), began))
        });
        stream.redo_headroom = headroom(mark);
        drop(figures);
        warn_of_short_retention(mark, progress);
    }
}

/// How much older the oldest log that is kept is than the one that a restart needs.
fn headroom(mark: &Mark) -> Option<Duration> {
    let logs = mark.retention.as_ref()?;
    let headroom = logs.needed_began.duration_since(logs.oldest_began);
    Some(headroom.unsigned_abs())
}

fn warn_of_short_retention(mark: &Mark, progress: &Progress) {
    let is_purging = mark.retention.as_ref().is_some_and(|logs| logs.is_purging);
    let Some(headroom) = headroom(mark).filter(|it| is_purging && *it < SHORT_HEADROOM) else {
        return progress.clear_warning(Reason::RedoRetentionShort, "");
    };
    let minutes = headroom.as_secs() / 60;
    let message = format!(
        "the oldest log that is kept began only {minutes} minutes before the one that a restart \
         needs; keep archived logs for longer, or end the oldest open transaction"
    );
    progress.warn(Reason::RedoRetentionShort, "", message);
}
