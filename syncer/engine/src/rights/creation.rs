//! Lets `check` find the new tables that the target would refuse to create.

use redoflow_core::db::{Ddl, Pool};
use redoflow_core::{Error, Reason, Result};

use crate::plan::TargetPlan;

/// Gives the target's refusal. A change of a table that exists is not tried, since it would lock
/// that table and might rewrite it.
pub(super) async fn try_creation(target: &Pool, target_plan: &TargetPlan) -> Result<Option<Error>> {
    let Some(sql) = target.dialect().sql().filter(|_| !target_plan.exists) else {
        return Ok(None);
    };
    let statements = Vec::from_iter(target_plan.ddl.iter().map(Ddl::to_string));
    let Some(rehearsal) = sql.creation_rehearsal(&target_plan.table, &statements) else {
        return Ok(None);
    };
    // After a failure the connection is closed, which takes back all that it has done.
    let Err(error) = target.execute(&rehearsal.statements).await else {
        return Ok(None);
    };
    match error.reason {
        reason if reason.is_transient() => Err(error),
        Reason::PermissionDenied | Reason::DatabaseNotFound if rehearsal.needs_more => Ok(None),
        _ => Ok(Some(
            error.at(format_args!("creating {}", target_plan.table.name)),
        )),
    }
}
