//! Tables that were dropped from under a wildcard while the stream was behind.
//!
//! The redo still has their last changes, by object id and column number. So such a table stays in
//! the plan, as its checkpoint describes it, until the stream has come to the drop. Where that
//! fails, its changes are only noticed.
//!
//! In a log that knows tables only by name, one that was renamed counts as dropped.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::db::TableName;
use redoflow_core::log::{Layout, LogDialect, Stored};
use redoflow_core::{Reason, Result};
use redoflow_crds::state::stream::Scn;
use redoflow_crds::state::stream::StreamCheckpoint;

use super::renamed::source_of;
use crate::Context;
use crate::plan::{DroppedTable, Plan, Planner};

#[derive(Default)]
pub(super) struct Dropped {
    pub id: Option<u64>,
    pub mappings: Vec<String>,
    /// Its own and its partitions'.
    pub object_ids: BTreeSet<u64>,
}

/// Has `planner` plan those of the `dropped` tables that fit their targets as they are. `plan`
/// lacks them all.
pub(super) async fn plan_from_checkpoints(
    dropped: &BTreeMap<TableName, Dropped>,
    saved: &StreamCheckpoint,
    plan: &Plan,
    planner: &mut Planner<'_>,
) -> Result<()> {
    for Dropped { id, mappings, .. } in dropped.values() {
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
    planner.dropped.retain(|name, table| {
        let mut own = (dropped.values().filter(|it| it.id == table.id))
            .flat_map(|it| &it.mappings)
            .filter(|mapping| source_of(mapping).as_ref() == Some(name));
        own.all(fits)
    });
    Ok(())
}

pub(super) fn stored(table: &DroppedTable) -> Stored {
    // Nothing says how it was laid out after DDL that the checkpoint's layout cannot follow.
    Stored {
        object_ids: Vec::from_iter(table.id),
        listed_at: Scn::new(u64::MAX),
        layout: table.layout.clone(),
        ..Stored::default()
    }
}

/// Only a copy could have brought some of their changes, or have shown that there were none.
pub(super) fn warn_of_unlogged_changes(
    dropped: &BTreeMap<TableName, Dropped>,
    saved: &StreamCheckpoint,
    log: &dyn LogDialect,
    context: &Context,
) {
    let place = log.describe(saved.scn().unwrap_or_default());
    for mapping in dropped.values().flat_map(|table| &table.mappings) {
        if saved.tables[mapping].has_unlogged_cascades {
            let message = format!(
                "{mapping}: the target may lack changes from {place} on, since the log lacks what \
                 a foreign key cascaded into the table, and the table is gone; to get them, restore it"
            );
            let progress = &context.progress;
            progress.warn(Reason::RedoUnreadable, mapping, message);
        }
    }
}

pub(super) fn warn_of_missed_copy(context: &Context, mapping: &str) {
    let message = format!(
        "{mapping}: the target may lack changes, since the table was gone before a copy that was \
         due had ended; to get them, restore it"
    );
    let progress = &context.progress;
    progress.warn(Reason::RedoUnreadable, mapping, message);
}

pub(super) fn warn_of_loss(context: &Context, mapping: &str, place: &str) {
    let message = format!(
        "{mapping}: the target lacks changes from {place} on, since the table was gone before they were read; \
 to get them, restore it (in Oracle with FLASHBACK TABLE ... TO BEFORE DROP)"
    );
    context
        .progress
        .warn(Reason::RedoUnreadable, mapping, message);
}
