//! Finds the target columns that lack the source's values though no change was missed, as when one
//! is dropped and added again.

use std::collections::BTreeSet;

use redoflow_core::data::Column;
use redoflow_core::db::{Condition, Footing, Pool, Relation, Scan, TableName};
use redoflow_core::{Result, names};
use redoflow_crds::state::stream::{StreamCheckpoint, TableCheckpoint};

use super::change_saved;
use super::positions::{Positions, make_fill_due};
use super::route::Route;
use crate::Context;
use crate::plan::{Plan, TableMapping, TargetPlan};

/// Makes a snapshot due for each of them. Rows are looked at only where there has been DDL since
/// the last start. In a table that the stream itself has just `altered`, a new column is empty by
/// right.
pub(super) async fn copy_emptied_tables(
    plan: &Plan,
    routes: &[Route],
    altered: &BTreeSet<TableName>,
    positions: &mut Positions,
) -> Result<()> {
    let mirrors: Vec<&Route> = routes
        .iter()
        .filter(|route| route.target_plan.is_idempotent() && !route.is_dropped)
        .collect();
    let relations: Vec<_> = mirrors
        .iter()
        .map(|route| Relation::Table(route.target_plan.table.name.clone()))
        .collect();
    let mut connection = plan.target.get().await?;
    let footings = connection.footings(&relations).await?;
    connection.release();
    for (route, footing) in mirrors.into_iter().zip(&footings) {
        let table = positions.table_mut(route.name());
        let earlier = std::mem::replace(&mut table.target_stamp, stamp(footing, route));
        let has_had_ddl = !altered.contains(&route.target_plan.table.name)
            && !earlier.is_empty()
            && earlier != table.target_stamp;
        let was_whole = table.copied_at.is_some() && table.snapshot.is_none();
        let emptied = if has_had_ddl && was_whole {
            emptied_columns(plan, route).await?
        } else {
            Vec::new()
        };
        if let Some(column) = emptied.first() {
            tracing::warn!(
                "{}: the target was altered, and {column} is empty, so it will be filled again",
                route.name()
            );
            make_fill_due(table, &route.target_plan, emptied);
        }
    }
    Ok(())
}

fn stamp(footing: &Footing, route: &Route) -> String {
    let segments = footing.segments.iter().map(|segment| &segment.id);
    let columns = route
        .target_plan
        .table
        .columns
        .iter()
        .map(|column| &column.name);
    names::digest(
        segments
            .chain(&footing.definition)
            .chain(footing.columns.values())
            .chain(columns),
    )
}

/// The columns that have a value in some row of the source, and in none of the target.
async fn emptied_columns(plan: &Plan, route: &Route) -> Result<Vec<String>> {
    let mut emptied = Vec::new();
    let target_plan = &route.target_plan;
    let mapping = route.mapping();
    let stored = target_plan.owned_rows(plan.target.dialect(), []);
    for (mapped, column) in mapping.mapped.iter().zip(&target_plan.write.columns) {
        let Some(origin) = mapped.source_column() else {
            continue;
        };
        if !has_values(&plan.target, &stored, column).await?
            && has_values(&plan.source, &mapping.rows.scan, origin).await?
        {
            emptied.push(column.name.clone());
        }
    }
    Ok(emptied)
}

pub(super) fn is_missing(target_plan: &TargetPlan) -> bool {
    !target_plan.exists && !target_plan.ddl.is_empty()
}

/// A table or column that is about to be created has none of the values that the checkpoint stands
/// for.
pub(super) async fn forget_lost_rows(plan: &Plan, context: &Context) -> Result<()> {
    let target_plans: Vec<_> = plan
        .target_plans
        .iter()
        .filter(|target_plan| is_missing(target_plan) || !target_plan.restored_columns.is_empty())
        .collect();
    if target_plans.is_empty() {
        return Ok(());
    }
    for target_plan in target_plans
        .iter()
        .filter(|target_plan| !target_plan.restored_columns.is_empty())
    {
        tracing::warn!(
            "{} has lost a column, so the table will be copied again",
            target_plan.table.name
        );
    }
    change_saved(context, |stream| {
        for target_plan in &target_plans {
            for mapping in &target_plan.mappings {
                if target_plan.restored_columns.is_empty() {
                    stream.tables.remove(&mapping.name);
                } else if let Some(table) = stream.tables.get_mut(&mapping.name) {
                    make_fill_due(table, target_plan, target_plan.restored_columns.clone());
                }
            }
        }
    })
    .await
}

/// The log has nothing for the older rows of a new source column, which is right only if the
/// target's column is as empty as that.
pub(super) async fn fill_occupied_columns(
    plan: &Plan,
    saved: &StreamCheckpoint,
    context: &Context,
) -> Result<()> {
    for target_plan in plan.target_plans.iter().filter(|it| it.is_idempotent()) {
        for mapping in target_plan.mappings.iter().filter(|it| !it.is_dropped) {
            let Some(table) = saved.tables.get(&mapping.name) else {
                continue;
            };
            let occupied = occupied_new_columns(plan, target_plan, mapping, table).await?;
            if occupied.is_empty() {
                continue;
            }
            tracing::info!(
                "{}: the target has values of its own in the new column {}, so it will be filled",
                mapping.name,
                occupied[0]
            );
            change_saved(context, |stream| {
                if let Some(table) = stream.tables.get_mut(&mapping.name) {
                    make_fill_due(table, target_plan, occupied.clone());
                }
            })
            .await?;
        }
    }
    Ok(())
}

/// The target's columns that the mapping has not filled so far, and that have a value in some row.
async fn occupied_new_columns(
    plan: &Plan,
    target_plan: &TargetPlan,
    mapping: &TableMapping,
    table: &TableCheckpoint,
) -> Result<Vec<String>> {
    // A checkpoint from 0.1.0 does not tell.
    if table.filled.is_empty() {
        return Ok(Vec::new());
    }
    let mut occupied = Vec::new();
    for (mapped, column) in mapping.mapped.iter().zip(&target_plan.write.columns) {
        // A key's column is new only by its name.
        let is_new = mapped.source_column().is_some()
            && !target_plan.write.key_columns().any(|key| key == column)
            && !table.filled.contains(&mapped.target)
            && target_plan.present_columns.contains(&mapped.target);
        if !is_new {
            continue;
        }
        let stored = target_plan.owned_rows(plan.target.dialect(), []);
        if has_values(&plan.target, &stored, column).await? {
            occupied.push(column.name.clone());
        }
    }
    Ok(occupied)
}

async fn has_values(pool: &Pool, rows: &Scan, column: &Column) -> Result<bool> {
    pool.has_rows(&rows.clone().meeting([Condition::HasValue(column.clone())]))
        .await
}
