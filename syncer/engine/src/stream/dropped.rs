//! Tables that were dropped from under a wildcard while the stream was behind.
//!
//! The redo still has their last changes, by object id and column number. So such a table stays in
//! the plan, as its checkpoint describes it, until the stream has come to the drop. Where that
//! fails, its changes are only noticed.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::log::{Layout, Stored};
use redoflow_core::{Reason, Result};
use redoflow_crds::state::stream::Scn;
use redoflow_crds::state::stream::StreamCheckpoint;

use super::renamed::source_of;
use crate::Context;
use crate::plan::{DroppedTable, Plan, Planner};

#[derive(Default)]
pub(super) struct Dropped {
    pub mappings: Vec<String>,
    /// Its own and its partitions'.
    pub object_ids: BTreeSet<u64>,
}

/// Has `planner` plan those of the `dropped` tables that fit their targets as they are. `plan`
/// lacks them all.
pub(super) async fn plan_from_checkpoints(
    dropped: &BTreeMap<u64, Dropped>,
    saved: &StreamCheckpoint,
    plan: &Plan,
    planner: &mut Planner<'_>,
) -> Result<()> {
    for (id, Dropped { mappings, .. }) in dropped {
        let table = &saved.tables[&mappings[0]];
        let Some(name) = source_of(&mappings[0]).filter(|_| !table.layout.is_empty()) else {
            continue;
        };
        let layout = Layout(table.layout.clone());
        planner.dropped.insert(
            name,
            DroppedTable {
                id: *id,
                layout,
                never_null: table.never_null.clone(),
                unique_key: table.unique_key.clone(),
            },
        );
    }
    if planner.dropped.is_empty() {
        return Ok(());
    }
    let trial = planner.resolve().await?;
    let fits = |mapping: &String| {
        let target_plan = trial
            .target_plans
            .iter()
            .find(|target_plan| target_plan.mappings.iter().any(|own| own.name == *mapping));
        target_plan.is_some_and(|target_plan| {
            target_plan.ddl.is_empty()
                || plan
                    .target_plans
                    .iter()
                    .any(|other| other.ddl == target_plan.ddl)
        })
    };
    planner
        .dropped
        .retain(|_, table| dropped[&table.id].mappings.iter().all(fits));
    Ok(())
}

pub(super) fn stored(table: &DroppedTable) -> Stored {
    // Nothing says how it was laid out after DDL that the checkpoint's layout cannot follow.
    Stored {
        object_ids: vec![table.id],
        listed_at: Scn::new(u64::MAX),
        layout: table.layout.clone(),
        ..Stored::default()
    }
}

pub(super) fn warn_of_loss(context: &Context, mapping: &str, place: &str) {
    let message = format!(
        "{mapping}: the target lacks changes from {place} on, since the table was dropped before they were read; \
 to get them, restore it (in Oracle with FLASHBACK TABLE ... TO BEFORE DROP)"
    );
    context
        .progress
        .warn(Reason::RedoUnreadable, mapping, message);
}
