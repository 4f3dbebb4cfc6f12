//! Tables that were renamed out of their wildcard, or replaced by another, while the stream was
//! behind.
//!
//! The redo names such a table by its object id, so it stays in the plan under its former name
//! until the stream has come to the rename.

use std::collections::BTreeMap;

use redoflow_core::Result;
use redoflow_core::db::{Pool, Query, TableName};
use redoflow_crds::state::stream::{StreamCheckpoint, TableCheckpoint};

use super::aside::target_of;
use super::dropped::Dropped;
use super::positions::is_untouched;
use crate::plan::{Plan, TargetPlan};

/// Says that the stream has all the changes that the table had under its name. No table fits an
/// empty fingerprint, so one that takes the name is copied anew.
pub(super) fn note_rename(table: &mut TableCheckpoint) {
    table.fingerprint.clear();
}

pub(super) fn has_lost_its_name(table: &TableCheckpoint) -> bool {
    table.fingerprint.is_empty()
}

#[derive(Default)]
pub(super) struct Missing {
    /// For [`crate::plan::Planner::renamed`].
    pub renamed: BTreeMap<TableName, TableName>,
    /// By the names that the log knows them by. See [`super::dropped`].
    pub dropped: BTreeMap<TableName, Dropped>,
}

/// The tables that were being streamed, and that `plan` does not find under their names.
pub(super) async fn find(saved: &StreamCheckpoint, plan: &Plan) -> Result<Missing> {
    let mut missing = Missing::default();
    let log = plan.source.log_dialect()?;
    for (mapping, table) in saved
        .tables
        .iter()
        .filter(|(_, table)| table.since.is_some() && !has_lost_its_name(table))
    {
        let Some(former) = source_of(mapping) else {
            continue;
        };
        let is_linked = plan.links.keys().any(|link| link.source == former);
        if log.knows_tables_by_name() {
            if !is_linked && !exists(&plan.source, &former).await? {
                let dropped = missing.dropped.entry(former).or_default();
                dropped.mappings.push(mapping.clone());
            }
            continue;
        }
        let id = table.source_id.parse().ok();
        let Some((id, search)) = id.zip(id.and_then(|id| log.find_table(id))) else {
            continue;
        };
        let is_replaced = has_successor(plan, mapping, table);
        if !is_replaced && is_linked {
            continue;
        }
        let Some(present) = name_of(&plan.source, &search).await? else {
            let dropped = missing.dropped.entry(log.name_of_dropped(id)).or_default();
            dropped.id = Some(id);
            dropped.mappings.push(mapping.clone());
            dropped
                .object_ids
                .extend(table.object_ids.iter().chain([&id]));
            continue;
        };
        // Under its new name it is copied into the same target, which makes up for everything.
        let is_followed = plan
            .links
            .keys()
            .any(|link| link.source == present && link.target.to_string() == target_of(mapping));
        if is_replaced || !is_followed && !exists(&plan.source, &former).await? {
            missing.renamed.insert(former, present);
        }
    }
    Ok(missing)
}

/// The mappings that are owed a copy of a table which is gone.
pub(super) async fn never_copied<'a>(
    saved: &'a StreamCheckpoint,
    plan: &Plan,
) -> Result<Vec<&'a str>> {
    let mut found = Vec::new();
    for (mapping, table) in &saved.tables {
        let is_owed = table.snapshot.is_some() && !is_untouched(table);
        let Some(former) = source_of(mapping).filter(|_| is_owed) else {
            continue;
        };
        // A table that is new to its target may be the same one.
        let goes_on = plan.links.keys().any(|link| {
            link.source == former
                || link.target.to_string() == target_of(mapping)
                    && !saved.tables.keys().any(|other| link.has_mapping(other))
        });
        if !goes_on && !exists(&plan.source, &former).await? {
            found.push(mapping.as_str());
        }
    }
    Ok(found)
}

/// Whether another table has taken its name, and a copy of that would not make up for its last
/// changes.
fn has_successor(plan: &Plan, mapping: &str, saved: &TableCheckpoint) -> bool {
    let outlives_rows = |target_plan: &TargetPlan| {
        !target_plan.entry.deletes
            || target_plan.deletion_mark.is_some()
            || !target_plan.entry.truncates
    };
    let mut mappings = plan
        .target_plans
        .iter()
        .filter(|target_plan| outlives_rows(target_plan))
        .flat_map(|target_plan| &target_plan.mappings);
    mappings.any(|own| own.name == mapping && own.table.id != saved.source_id)
}

pub(super) fn source_of(mapping: &str) -> Option<TableName> {
    let (schema, name) = mapping.split_once(" -> ")?.0.split_once('.')?;
    Some(TableName::new(schema, name))
}

/// `None` for a table that has been dropped.
async fn name_of(source: &Pool, search: &Query) -> Result<Option<TableName>> {
    let found = source.fetch(search).await?;
    Ok(found
        .rows()
        .next()
        .map(|row| TableName::new(row.get(0).to_string(), row.get(1).to_string())))
}

async fn exists(source: &Pool, name: &TableName) -> Result<bool> {
    let mut connection = source.get().await?;
    let found = connection.describe(name).await?;
    connection.release();
    Ok(found.is_some())
}
