//! Refuses a schedule that could only append the same rows again and again.

use redoflow_crds::{JobTable, SyncJobSpec, WriteMode};

use crate::error;
use crate::plan::{Plan, Problem};

/// `spec` is as it was written, with its variables.
pub(super) fn problems(spec: &SyncJobSpec, plan: &Plan) -> Vec<Problem> {
    let keyless = plan.loads.iter().filter(|load| load.entry.mode == WriteMode::Insert && !load.is_idempotent());
    let endless = keyless.filter(|load| spec.schedule.is_some() && !can_differ(spec, &spec.tables[load.entry.index]));
    let mut problems = Vec::new();
    for load in endless {
        let error = error!(
            InvalidSpec,
            "{} has no key, so each scheduled run would add all rows again; set `watermark` to add only the new ones, \
             or use `writeMode: Overwrite` to replace them",
            load.table.name
        );
        let target = Some(load.table.name.clone());
        problems.push(Problem { entry: load.entry.index, target, error: error.at(load.entry.path()) });
    }
    problems
}

/// Whether one run can write other rows than the last, or write them elsewhere, while the source stays as it is.
fn can_differ(spec: &SyncJobSpec, entry: &JobTable) -> bool {
    let table = &entry.common;
    let computed = table.columns.iter().flat_map(|column| [&column.expression, &column.source_sql]);
    let texts: Vec<&String> = computed.chain([&table.target, &table.filter]).flatten().collect();
    let mut times = spec.variables.iter().filter(|variable| variable.offset.is_some() || variable.format.is_some());
    entry.watermark.is_some()
        || entry.where_sql.is_some()
        || entry.query.is_some()
        || !entry.pre_sql.is_empty()
        || table.columns.iter().flat_map(|column| &column.source_sql).any(|sql| super::watermark::is_volatile(sql))
        || times.any(|variable| texts.iter().any(|text| text.contains(&format!("${{{}}}", variable.name))))
}
