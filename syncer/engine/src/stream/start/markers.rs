//! Corrects the saved state by the target's commit markers, which are the truth.

use std::collections::BTreeMap;

use redoflow_core::Result;
use redoflow_crds::state::stream::{Position, SnapshotCause, StreamCheckpoint};

use crate::stream::lane::marked_catch_up;
use crate::stream::positions::{make_due, marked_position, marked_revision, range_marker};
use crate::write::SavedMarker;

/// The target may be ahead of the saved state after a crash, or behind it after a restore.
pub(super) fn believe_markers(
    checkpoint: &mut StreamCheckpoint,
    markers: &BTreeMap<String, SavedMarker>,
) -> Result<()> {
    for (mapping, table) in &mut checkpoint.tables {
        // The target's position is past some DDL, or the cause of a snapshot, of which this state
        // knows nothing.
        if marked_revision(markers, mapping) > table.revision {
            tracing::warn!(
                "{mapping}: the saved state is older than the target, so the table will be copied again"
            );
            make_due(table, SnapshotCause::Gap);
            table.layout.clear();
            table.leading_columns = None;
        }
        let is_marked = |range: &usize| {
            let marker = range_marker(mapping, *range, table.since);
            markers
                .get(&marker.part)
                .is_some_and(|marked| marked.text == marker.text)
        };
        if let Some(snapshot) = table.snapshot.as_mut().filter(|_| table.since.is_some()) {
            snapshot
                .done
                .extend((0..=snapshot.cut_points.len()).filter(is_marked));
        }
    }
    believe_catch_up(checkpoint, markers);
    let (Some(saved), Some(marked)) = (&checkpoint.position, marked_position(markers)?) else {
        return Ok(());
    };
    if marked.incarnation != saved.incarnation {
        return Ok(());
    }
    for (mapping, table) in checkpoint
        .tables
        .iter_mut()
        .filter(|_| marked.scn < saved.scn)
    {
        let is_aside = checkpoint
            .set_aside
            .values()
            .any(|group| group.mappings.contains(mapping));
        let has_rejoined =
            table.since > Some(marked.scn) && table.revision > marked_revision(markers, mapping);
        if table.snapshot.is_some()
            || table.copied_at > Some(marked.scn)
            || is_aside
            || has_rejoined
        {
            make_due(table, SnapshotCause::Gap);
        }
    }
    // A table that was added since has lowered the saved restart SCN, and no commit marker may have
    // followed yet.
    let restart_scn = marked.restart_scn.min(if marked.scn == saved.scn {
        saved.restart_scn
    } else {
        marked.restart_scn
    });
    checkpoint.position = Some(Position {
        restart_scn,
        ..marked
    });
    Ok(())
}

fn believe_catch_up(checkpoint: &mut StreamCheckpoint, markers: &BTreeMap<String, SavedMarker>) {
    let Some((name, marked)) = marked_catch_up(markers) else {
        return;
    };
    let Some(group) = checkpoint.set_aside.get_mut(&name) else {
        return;
    };
    match marked {
        Ok(Some(position)) => group.position = position,
        // Nothing says which changes the group has.
        _ => {
            for (_, table) in checkpoint
                .tables
                .iter_mut()
                .filter(|(mapping, _)| group.mappings.contains(*mapping))
            {
                make_due(table, SnapshotCause::Gap);
            }
        }
    }
}
