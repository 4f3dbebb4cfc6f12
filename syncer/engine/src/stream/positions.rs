//! A stream's checkpoint while it runs, and the commit markers that a SQL target keeps of it.
//!
//! The position is committed with the data and saved later, so the commit marker is the truth. The
//! tables' state goes the other way: a snapshot that has become due is saved before the position
//! moves past its cause.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use redoflow_core::db::Pool;
use redoflow_core::log::{Commit, Mark};
use redoflow_core::{Result, bail, names};
use redoflow_crds::state::stream::{
    Applied, Position, Scn, Snapshot, SnapshotCause, StreamCheckpoint, TableCheckpoint,
};

use tokio::sync::watch;

use super::lane::Lane;
use crate::Context;
use crate::plan::TargetPlan;
use crate::write::{CommitMarker, SavedMarker, Target};

const POSITION: &str = "position";
/// See [`CommitMarker`].
const MARKER_CHARS: usize = 3900;
const SAVE_EVERY: Duration = Duration::from_secs(5);

type Revision = (i64, u64);

pub(super) struct Positions {
    context: Context,
    target: Pool,
    epoch: i64,
    pub lane: Lane,
    /// The part that belongs to `lane`. Its position is the one that the target last committed.
    pub checkpoint: StreamCheckpoint,
    /// Where the stream is once the open transaction commits.
    pub reached: Position,
    /// The revision of each table that the target has a commit marker for.
    marked: BTreeMap<String, Revision>,
    tables_changed: bool,
    save_due: Instant,
    /// See [`redoflow_core::log::Subscription::acknowledged`].
    pub acknowledged: watch::Sender<Scn>,
}

/// The position that a stream last committed to its target.
pub fn marked_position(markers: &BTreeMap<String, SavedMarker>) -> Result<Option<Position>> {
    let Some(marked) = markers.get(POSITION) else {
        return Ok(None);
    };
    let mut text = marked.text.clone();
    if let Ok(pieces) = marked.text.parse::<usize>() {
        let piece = |index| {
            markers
                .get(&piece_part(index))
                .map(|piece| piece.text.as_str())
        };
        text = (0..pieces)
            .map(piece)
            .collect::<Option<_>>()
            .unwrap_or_default();
    }
    match serde_json::from_str::<Position>(&text) {
        Ok(position) if !position.database.is_empty() => Ok(Some(position)),
        _ => bail!(
            StateDamaged,
            "this stream's position in the target's redoflow_state cannot be read"
        ),
    }
}

/// A position names every commit of its last SCN. One that is too long for a commit marker goes in
/// pieces, and the commit marker gives their number.
fn position_markers(position: &Position) -> Vec<CommitMarker> {
    let text = serde_json::to_string(position).expect("a position has only string keys");
    if text.len() <= MARKER_CHARS {
        return vec![CommitMarker {
            part: POSITION.into(),
            text,
        }];
    }
    let characters: Vec<char> = text.chars().collect();
    let piece = |(index, piece): (usize, &[char])| CommitMarker {
        part: piece_part(index),
        text: piece.iter().collect(),
    };
    let mut markers: Vec<CommitMarker> = characters
        .chunks(MARKER_CHARS)
        .enumerate()
        .map(piece)
        .collect();
    markers.push(CommitMarker {
        part: POSITION.into(),
        text: markers.len().to_string(),
    });
    markers
}

fn piece_part(index: usize) -> String {
    format!("{POSITION}/{index}")
}

/// For a stream that starts afresh or copies all its tables again, and so can do without it.
pub(super) fn drop_damaged_position(markers: &mut BTreeMap<String, SavedMarker>) {
    if marked_position(markers).is_err() {
        markers.remove(POSITION);
    }
}

fn revision_part(mapping: &str) -> String {
    format!("revision/{}", names::digest([mapping]))
}

/// A commit marker that cannot be read outranks any saved state, so its table is copied again.
pub(super) fn marked_revision(markers: &BTreeMap<String, SavedMarker>, mapping: &str) -> Revision {
    let Some(marked) = markers.get(&revision_part(mapping)) else {
        return Revision::default();
    };
    serde_json::from_str(&marked.text).unwrap_or((i64::MAX, 0))
}

/// Says that one range of the snapshot that began at `since` is in the target.
pub(super) fn range_marker(mapping: &str, range: usize, since: Option<Scn>) -> CommitMarker {
    CommitMarker {
        part: format!("copied/{}/{range}", names::digest([mapping])),
        text: since.unwrap_or_default().into(),
    }
}

/// Its first snapshot has not begun, so the target has none of its rows.
pub(super) fn is_untouched(table: &TableCheckpoint) -> bool {
    table.since.is_none()
        && table
            .snapshot
            .as_ref()
            .is_some_and(|due| due.cause == SnapshotCause::First)
}

/// Passes over the table's changes until a snapshot has begun to make up for them.
pub(super) fn make_due(table: &mut TableCheckpoint, cause: SnapshotCause) {
    let pending = table
        .snapshot
        .as_ref()
        .map(|due| due.cause)
        .unwrap_or_default();
    let cause = if is_untouched(table) {
        SnapshotCause::First
    } else {
        cause.max(pending)
    };
    table.since = None;
    table.snapshot = Some(Snapshot {
        cause,
        ..Snapshot::default()
    });
    table.revision.1 += 1;
}

/// From where the table's changes can be applied, even if a snapshot is due.
pub(super) fn sound_since(table: &TableCheckpoint) -> Option<Scn> {
    table.since.or_else(|| table.snapshot.as_ref()?.sound_since)
}

/// Its changes are being applied on trial, until its snapshot begins.
pub(super) fn is_tentative(table: &TableCheckpoint) -> bool {
    table.since.is_none() && table.snapshot.as_ref().is_some_and(|due| due.is_tentative)
}

/// [`make_due`], but a table that needs each change still gets those that can be read.
fn make_due_beside_changes(table: &mut TableCheckpoint, cause: SnapshotCause) {
    let sound_since = sound_since(table);
    let is_tentative = is_tentative(table);
    make_due(table, cause);
    if let Some(due) = repeated_snapshot(table) {
        due.sound_since = sound_since;
        due.is_tentative = is_tentative;
    }
}

/// [`make_due_beside_changes`], with a warning that gives the cause.
pub(super) fn copy_again(
    table: &mut TableCheckpoint,
    mapping: &str,
    cause: SnapshotCause,
    why: &str,
) {
    if table.since.is_some() || table.snapshot.as_ref().is_none_or(|due| due.cause < cause) {
        tracing::warn!("{mapping}: {why}, so the table will be copied again");
    }
    make_due_beside_changes(table, cause);
}

/// The snapshot that is due, unless it is the first.
pub(super) fn repeated_snapshot(table: &mut TableCheckpoint) -> Option<&mut Snapshot> {
    table
        .snapshot
        .as_mut()
        .filter(|due| due.cause >= SnapshotCause::Gap)
}

/// Makes a whole snapshot due for a cause that leaves the redo readable.
pub(super) fn make_seamless_due(table: &mut TableCheckpoint) {
    let is_seamless =
        table.since.is_some() || table.snapshot.as_ref().is_some_and(|due| due.is_seamless);
    make_due_beside_changes(table, SnapshotCause::Gap);
    if let Some(due) = repeated_snapshot(table) {
        due.is_seamless = is_seamless;
    }
}

/// [`make_seamless_due`] where the unread changes may be the very trouble that the snapshot is to
/// end.
pub(super) fn make_tentative_due(table: &mut TableCheckpoint) {
    make_seamless_due(table);
    if let Some(due) = repeated_snapshot(table) {
        due.is_tentative = due.sound_since.is_some();
    }
}

/// Has a snapshot bring the values of these target columns. A mirror goes on taking changes, since
/// a copy cannot tell which row has changed its key, nor which rows were never the source's.
pub(super) fn make_fill_due(
    table: &mut TableCheckpoint,
    target_plan: &TargetPlan,
    columns: impl IntoIterator<Item = String>,
) {
    if !is_untouched(table) {
        table.unfilled.extend(columns);
    }
    if table.since.is_none() {
        return;
    }
    if !target_plan.is_idempotent()
        || table
            .snapshot
            .as_ref()
            .is_some_and(|due| due.cause != SnapshotCause::Fill)
    {
        return make_seamless_due(table);
    }
    table.snapshot = Some(Snapshot {
        cause: SnapshotCause::Fill,
        ..Snapshot::default()
    });
    table.revision.1 += 1;
}

/// It has all its rows, and a snapshot is to bring the values of a column.
pub(super) fn is_being_filled(table: &TableCheckpoint) -> bool {
    table
        .snapshot
        .as_ref()
        .is_some_and(|due| due.cause == SnapshotCause::Fill)
}

impl Positions {
    pub fn new(
        context: &Context,
        target: &Target,
        checkpoint: StreamCheckpoint,
        markers: &BTreeMap<String, SavedMarker>,
    ) -> Self {
        let marked = checkpoint
            .tables
            .keys()
            .map(|mapping| (mapping.clone(), marked_revision(markers, mapping)))
            .collect();
        let reached = checkpoint.position.clone().unwrap_or_default();
        Positions {
            context: context.clone(),
            target: target.pool().clone(),
            epoch: target.epoch(),
            lane: Lane::default(),
            checkpoint,
            reached,
            marked,
            tables_changed: true,
            save_due: Instant::now() + SAVE_EVERY,
            acknowledged: watch::Sender::default(),
        }
    }

    /// From now on only the tables of `group` move, or without one those that are not set aside.
    pub fn enter_lane(&mut self, group: Option<&str>) {
        self.lane = Lane::enter(&mut self.checkpoint, group);
        self.reached = self.checkpoint.position.clone().unwrap_or_default();
        self.marked
            .retain(|mapping, _| self.checkpoint.tables.contains_key(mapping));
    }

    /// See [`Lane::rejoin`].
    pub fn rejoin(&mut self, goal: Scn) {
        self.lane.rejoin(&mut self.checkpoint, goal);
    }

    pub fn whole(&self) -> StreamCheckpoint {
        self.lane.whole(&self.checkpoint)
    }

    pub fn table(&self, mapping: &str) -> &TableCheckpoint {
        &self.checkpoint.tables[mapping]
    }

    pub fn table_mut(&mut self, mapping: &str) -> &mut TableCheckpoint {
        self.tables_changed = true;
        self.checkpoint
            .tables
            .get_mut(mapping)
            .expect("each mapping has a checkpoint")
    }

    pub fn copy_again(&mut self, mapping: &str, why: &str) {
        self.copy_again_for(mapping, SnapshotCause::Gap, why);
    }

    pub fn copy_again_for(&mut self, mapping: &str, cause: SnapshotCause, why: &str) {
        copy_again(self.table_mut(mapping), mapping, cause, why);
    }

    pub fn has_snapshots(&self) -> bool {
        self.checkpoint
            .tables
            .values()
            .any(|table| table.snapshot.is_some())
    }

    /// Whether no table has changes that only the redo can bring.
    pub fn needs_no_redo(&self) -> bool {
        self.checkpoint
            .tables
            .values()
            .all(|table| table.since.is_none())
    }

    pub fn pass(&mut self, commit: &Commit) {
        let applied = self.reached.applied.entry(commit.thread).or_default();
        if applied.scn < commit.scn {
            *applied = Applied {
                scn: commit.scn,
                xids: Vec::new(),
            };
        }
        applied.xids.push(commit.xid.clone());
        self.advance(commit.complete_to, commit.restart_scn);
        self.reached.gtids.clone_from(&commit.gtids);
    }

    pub fn reach(&mut self, mark: &Mark) {
        if mark.scn >= self.reached.scn {
            self.reached.gtids.clone_from(&mark.gtids);
        }
        self.advance(mark.scn, mark.restart_scn);
    }

    pub fn advance(&mut self, scn: Scn, restart_scn: Scn) {
        self.reached.scn = self.reached.scn.max(scn);
        self.reached.restart_scn = restart_scn;
    }

    /// The commit markers to commit with the open transaction. If that fails the attempt ends, so
    /// each is given only once.
    pub async fn before_commit(&mut self) -> Result<Vec<CommitMarker>> {
        if self.tables_changed {
            self.save().await?;
        }
        let mut markers = self.lane.label(position_markers(&self.reached));
        for ((mapping, table), marked) in
            self.checkpoint.tables.iter().zip(self.marked.values_mut())
        {
            if *marked != table.revision {
                *marked = table.revision;
                markers.push(CommitMarker {
                    part: revision_part(mapping),
                    text: serde_json::json!(table.revision).to_string(),
                });
            }
        }
        Ok(markers)
    }

    /// Has the next [`Positions::after_commit`] save the position.
    pub fn hasten_save(&mut self) {
        self.save_due = Instant::now();
    }

    pub async fn after_commit(&mut self) -> Result<()> {
        self.checkpoint.position = Some(self.reached.clone());
        let logged_moves = self.checkpoint.logged_moves.take();
        if logged_moves.is_some() || self.save_due <= Instant::now() {
            self.save().await?;
        }
        Ok(())
    }

    pub async fn save(&mut self) -> Result<()> {
        for (table, marked) in self
            .checkpoint
            .tables
            .values_mut()
            .zip(self.marked.values())
        {
            if table.revision != *marked {
                table.revision.0 = self.epoch;
            }
        }
        self.checkpoint.file_end = self.target.tail().and_then(|tail| tail.end());
        let checkpoint = self.whole();
        self.change_saved(|saved| saved.clone_from(&checkpoint))
            .await?;
        let waiting = checkpoint.set_aside.values().map(|group| &group.position);
        let needed = waiting
            .chain(&checkpoint.position)
            .map(|position| position.scn);
        self.acknowledged
            .send_replace(needed.min().unwrap_or_default());
        self.tables_changed = false;
        self.save_due = Instant::now() + SAVE_EVERY;
        Ok(())
    }

    /// Saves nothing else, since a commit is half done.
    pub async fn save_logged_moves(&mut self, pieces: Option<u32>) -> Result<()> {
        self.checkpoint.logged_moves = pieces;
        self.change_saved(|saved| saved.logged_moves = pieces).await
    }

    async fn change_saved(
        &self,
        change: impl Fn(&mut StreamCheckpoint) + Send + Sync,
    ) -> Result<()> {
        let epoch = self.epoch;
        let update = |state: &mut crate::state::State| {
            if state.checkpoint.epoch != epoch {
                bail!(
                    Superseded,
                    "a newer run of this resource has taken over, so this one stops"
                );
            }
            change(state.checkpoint.stream.get_or_insert_default());
            Ok(())
        };
        self.context.store.update(&update).await.map(drop)
    }
}
