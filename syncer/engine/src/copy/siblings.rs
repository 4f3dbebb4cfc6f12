//! Keeps a key comparison or a soft delete from removing the rows that another entry of the
//! resource writes to the same table.

use std::collections::HashSet;

use redoflow_core::data::Batch;
use redoflow_core::db::{Action, KEYS_PER_LOOKUP};
use redoflow_core::{Result, bail};

use super::Copier;
use super::lookup::{Finder, look_up};
use crate::plan::TargetPlan;
use crate::write::overlap;

impl Copier {
    /// Leaves out of a few `keys` those whose row is also in another entry's scope, and in that
    /// entry's source.
    pub(super) async fn without_rows_of_siblings(
        &self,
        target_plan: &TargetPlan,
        mut keys: Batch,
    ) -> Result<Batch> {
        let pool = self.target.pool();
        let by_key = target_plan.write.by_key(Action::Delete);
        for sibling in self.target.siblings(target_plan) {
            let can_be_asked = can_be_asked(sibling, target_plan);
            if !can_be_asked && sibling.write.scope.is_none() {
                continue;
            }
            let owned = sibling
                .owned_rows(pool.dialect(), &by_key.columns)
                .and(target_plan.write.scope.clone());
            let in_both = look_up(&mut Finder::Aside(pool), &owned, &by_key.columns, &keys).await?;
            if in_both.is_empty() {
                continue;
            }
            if !can_be_asked {
                return Err(overlap(target_plan, sibling));
            }
            let missing = self.still_missing(sibling, &by_key, &in_both).await?;
            let missing: HashSet<_> = missing.rows().collect();
            let kept: HashSet<_> = in_both
                .rows()
                .filter(|key| !missing.contains(key))
                .collect();
            keys = keys.rows().filter(|key| !kept.contains(key)).collect();
        }
        Ok(keys)
    }

    /// Leaves out of the keys of soft-deleted rows those that another entry's source has, as after
    /// a move to an archive. A scope makes that needless, since a delete then leaves a row that
    /// another entry has written.
    pub(super) async fn without_keys_of_siblings(
        &self,
        target_plan: &TargetPlan,
        mut keys: Batch,
    ) -> Result<Batch> {
        let by_key = target_plan.write.by_key(Action::Delete);
        for sibling in self
            .target
            .siblings(target_plan)
            .filter(|_| target_plan.write.scope.is_none())
        {
            if !keys.is_empty() && !can_be_asked(sibling, target_plan) {
                bail!(
                    InvalidSpec,
                    "{} would delete rows of {} that {} may have, under a key that cannot be looked up; set `targetScope`",
                    target_plan.entry.path(),
                    target_plan.table.name,
                    sibling.entry.path()
                );
            }
            let mut missing = Batch::new();
            for start in (0..keys.len()).step_by(KEYS_PER_LOOKUP) {
                let part = keys.slice(start..keys.len().min(start + KEYS_PER_LOOKUP));
                missing.append(&self.still_missing(sibling, &by_key, &part).await?);
            }
            keys = missing;
        }
        Ok(keys)
    }
}

/// Whether the source of `sibling` can be searched for a key of `target_plan`.
fn can_be_asked(sibling: &TargetPlan, target_plan: &TargetPlan) -> bool {
    sibling
        .write
        .key_columns()
        .eq(target_plan.write.key_columns())
        && sibling
            .mappings
            .iter()
            .all(|mapping| mapping.key_sources.is_some())
}
