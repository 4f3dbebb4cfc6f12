//! Creates a missing schema with the first table in it.

use std::collections::BTreeSet;

use redoflow_core::Result;
use redoflow_core::db::{Ddl, Pool};

use crate::plan::TargetPlan;

/// Gives the schemas that it has added to the DDL.
pub(super) async fn create_missing(
    target: &Pool,
    target_plans: &mut [TargetPlan],
) -> Result<BTreeSet<String>> {
    let mut missing = BTreeSet::new();
    let has_new_table = target_plans.iter().any(|target_plan| !target_plan.exists);
    let Some(sql) = target.dialect().sql().filter(|_| has_new_table) else {
        return Ok(missing);
    };
    let mut connection = target.get().await?;
    let present = connection.schemas().await?;
    connection.release();
    for target_plan in target_plans.iter_mut().filter(|it| !it.exists) {
        let schema = &target_plan.table.name.schema;
        if schema.is_empty() || present.contains(schema) {
            continue;
        }
        if let Some(statement) = sql.create_schema(schema) {
            target_plan.ddl.insert(0, Ddl::Statement(statement));
            missing.insert(schema.clone());
        }
    }
    Ok(missing)
}
