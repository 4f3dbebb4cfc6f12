//! The part of the checkpoint that one attempt moves: the tables that are being streamed, or a
//! group that catches up.
//!
//! Either way the attempt sees a checkpoint with only its own tables and their position, and runs
//! as any other does. A group commits its position in the target under other names, so the stream's
//! own never goes back.

use std::collections::BTreeMap;

use redoflow_core::Result;
use redoflow_core::log::LogDialect;
use redoflow_crds::state::stream::{Position, Scn, StreamCheckpoint, TableCheckpoint};

use super::positions::marked_position;
use crate::write::{CommitMarker, SavedMarker};

const MARKER_PREFIX: &str = "catch-up/";
/// The commit marker that says whose position the others give.
const GROUP: &str = "group";

#[derive(Default)]
pub(super) struct Lane {
    other_tables: BTreeMap<String, TableCheckpoint>,
    catch_up: Option<CatchUp>,
}

struct CatchUp {
    group: String,
    stream_position: Position,
    has_rejoined: bool,
}

impl Lane {
    /// Leaves in `checkpoint` what belongs to `group`, or else what is not set aside.
    pub fn enter(checkpoint: &mut StreamCheckpoint, group: Option<&str>) -> Lane {
        let chosen = group.and_then(|name| checkpoint.set_aside.get_key_value(name));
        let is_other = |mapping: &String, _: &mut TableCheckpoint| match chosen {
            Some((_, group)) => !group.mappings.contains(mapping),
            None => checkpoint
                .set_aside
                .values()
                .any(|group| group.mappings.contains(mapping)),
        };
        let other_tables = checkpoint.tables.extract_if(.., is_other).collect();
        let mut catch_up = None;
        if let Some((name, group)) = chosen {
            let stream_position = checkpoint
                .position
                .replace(group.position.clone())
                .unwrap_or_default();
            catch_up = Some(CatchUp {
                group: name.clone(),
                stream_position,
                has_rejoined: false,
            });
        }
        Lane {
            other_tables,
            catch_up,
        }
    }

    /// For a group: the first SCN that it leaves to the stream, which has applied no commit that
    /// late.
    pub fn goal(&self, now: Scn, log: &dyn LogDialect) -> Option<Scn> {
        let applied = self.catch_up.as_ref()?.stream_position.applied.values();
        // A stream that has been at `now` does not go back for a commit that was there already.
        let next = if log.reuses_scns() {
            now
        } else {
            log.after(now)
        };
        Some(
            applied
                .map(|applied| log.after(applied.scn))
                .fold(next, Scn::max),
        )
    }

    /// Hands the group's tables back to the stream, once they have every commit before `goal`.
    pub fn rejoin(&mut self, own: &mut StreamCheckpoint, goal: Scn) {
        for table in own.tables.values_mut() {
            table.since = table.since.map(|since| since.max(goal));
            table.revision.1 += 1;
        }
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.has_rejoined = true;
        }
    }

    /// The checkpoint to save.
    pub fn whole(&self, own: &StreamCheckpoint) -> StreamCheckpoint {
        let mut whole = own.clone();
        whole.tables.extend(self.other_tables.clone());
        let Some(CatchUp {
            group,
            stream_position,
            has_rejoined,
        }) = &self.catch_up
        else {
            return whole;
        };
        let reached = own.position.clone().unwrap_or_default();
        let mut position = stream_position.clone();
        if *has_rejoined {
            // The stream has not been watching the open transactions on these tables.
            position.restart_scn = position.restart_scn.min(reached.restart_scn);
            whole.set_aside.remove(group);
        } else if let Some(group) = whole.set_aside.get_mut(group) {
            group.position = reached;
        }
        whole.position = Some(position);
        whole
    }

    /// The commit markers of a position, under this lane's names.
    pub fn label(&self, mut markers: Vec<CommitMarker>) -> Vec<CommitMarker> {
        if let Some(catch_up) = &self.catch_up {
            markers.push(CommitMarker {
                part: GROUP.into(),
                text: catch_up.group.clone(),
            });
            for marker in &mut markers {
                marker.part.insert_str(0, MARKER_PREFIX);
            }
        }
        markers
    }
}

/// The group that last tried to catch up, with the position that it committed.
pub(super) fn marked_catch_up(
    markers: &BTreeMap<String, SavedMarker>,
) -> Option<(String, Result<Option<Position>>)> {
    let unlabel = |(part, marked): (&String, &SavedMarker)| {
        Some((part.strip_prefix(MARKER_PREFIX)?.to_owned(), marked.clone()))
    };
    let markers: BTreeMap<String, SavedMarker> = markers.iter().filter_map(unlabel).collect();
    Some((markers.get(GROUP)?.text.clone(), marked_position(&markers)))
}
