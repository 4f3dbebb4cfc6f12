//! Refuses what one run does rightly and a series of runs does not: appending the same rows again
//! and again, or deleting the rows of the runs before.

use redoflow_core::{Error, error};
use redoflow_crds::{JobTable, SyncJobSpec, WriteMode};

use crate::plan::TargetPlan;

pub(super) fn repeats_rows(spec: &SyncJobSpec, target_plan: &TargetPlan) -> Option<Error> {
    let appends = target_plan.entry.mode == WriteMode::Insert && !target_plan.is_idempotent();
    let entry = &target_plan.entry;
    if appends && entry.picks_watermark && entry.watermark.is_empty() {
        return Some(error!(
            InvalidSpec,
            "{} has no key, and its source has none of `watermark.firstOf`, so each run would add \
             all rows again; give it an entry of its own, with `writeMode: Overwrite`",
            target_plan.table.name
        ));
    }
    (appends && spec.schedule.is_some() && !can_differ(spec, &spec.tables[target_plan.entry.index])).then(|| {
        error!(
            InvalidSpec,
            "{} has no key, so each scheduled run would add all rows again; set `watermark` to add only the new ones, \
             or use `writeMode: Overwrite` to replace them",
            target_plan.table.name
        )
    })
}

pub(super) fn deletes_earlier_rows(spec: &SyncJobSpec, target_plan: &TargetPlan) -> Option<Error> {
    let entry = &spec.tables[target_plan.entry.index];
    let table = &entry.common;
    let compares_keys = entry
        .deletes
        .as_ref()
        .is_some_and(|deletes| deletes.compare_keys_every.is_some());
    let selects_by_time = has_time_variable(spec, [&entry.where_sql, &entry.query, &table.filter]);
    let owns_by_time = table.target_scope.is_some() || has_time_variable(spec, [&table.target]);
    (compares_keys && selects_by_time && !owns_by_time).then(|| {
        error!(
            InvalidSpec,
            "a time variable selects its rows, so comparing keys would delete those that earlier runs wrote to {}; \
             set `targetScope` to the same rows, or to `1 = 1` if the table is to hold no others",
            target_plan.table.name
        )
    })
}

/// Whether one run can write other rows than the last, or write them elsewhere, while the source
/// stays as it is.
fn can_differ(spec: &SyncJobSpec, entry: &JobTable) -> bool {
    let table = &entry.common;
    let computed = table
        .column_mappings()
        .flat_map(|column| [&column.expression, &column.source_sql]);
    entry.watermark.is_some()
        || entry.where_sql.is_some()
        || entry.query.is_some()
        || !entry.pre_sql.is_empty()
        || table
            .column_mappings()
            .flat_map(|column| &column.source_sql)
            .any(|sql| super::watermark::is_volatile(sql))
        || has_time_variable(spec, computed.chain([&table.target, &table.filter]))
}

fn has_time_variable<'a>(
    spec: &SyncJobSpec,
    texts: impl IntoIterator<Item = &'a Option<String>>,
) -> bool {
    let times = spec
        .variables
        .iter()
        .filter(|variable| variable.offset.is_some() || variable.format.is_some());
    let references: Vec<String> = times
        .map(|variable| format!("${{{}}}", variable.name))
        .collect();
    texts
        .into_iter()
        .flatten()
        .any(|text| references.iter().any(|reference| text.contains(reference)))
}
