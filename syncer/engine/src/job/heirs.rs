//! Hands the position of a table without a key on to the mapping that reads the same rows under
//! another name: after its source was renamed, or another entry was added for its target.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::Result;
use redoflow_crds::SyncJobSpec;
use redoflow_crds::state::job::TableCheckpoint;

use super::watermark::Watcher;
use crate::plan::Plan;

/// The positions that mappings without one get, by their names. With its old fingerprint, each is
/// then treated as that of an entry that was edited.
pub(super) async fn inherited(
    spec: &SyncJobSpec,
    plan: &Plan,
    watcher: Watcher<'_>,
    saved: &BTreeMap<String, TableCheckpoint>,
) -> Result<BTreeMap<String, TableCheckpoint>> {
    let planned: BTreeSet<&String> = plan
        .target_plans
        .iter()
        .flat_map(|target_plan| &target_plan.mappings)
        .map(|mapping| &mapping.name)
        .collect();
    let orphans: Vec<_> = saved
        .iter()
        .filter(|(name, table)| !planned.contains(name) && table.pass.is_none())
        .collect();
    let still_paired: BTreeSet<&str> = planned.iter().map(|name| tables_of(name)).collect();
    let mut heirs = BTreeMap::new();
    for target_plan in plan
        .target_plans
        .iter()
        .filter(|target_plan| !target_plan.is_idempotent())
    {
        let Some(watermark) = target_plan.watermark(&spec.tables[target_plan.entry.index]) else {
            continue;
        };
        let arrow = format!(" -> {}", target_plan.table.name);
        for mapping in target_plan
            .mappings
            .iter()
            .filter(|mapping| !saved.contains_key(&mapping.name))
        {
            let watch = watcher.watch(watermark, target_plan, mapping, &mapping.rows.scan);
            for (name, table) in &orphans {
                let tables = tables_of(name);
                let is_renamed = tables.ends_with(&arrow) && !still_paired.contains(tables);
                if (tables == tables_of(&mapping.name) || is_renamed)
                    && watch.has_newest_row_of(table).await?
                {
                    heirs.insert(
                        mapping.name.clone(),
                        TableCheckpoint {
                            last_pass: None,
                            ..(*table).clone()
                        },
                    );
                    break;
                }
            }
        }
    }
    Ok(heirs)
}

/// `SOURCE -> TARGET`, without what tells apart the entries that share a target.
fn tables_of(position: &str) -> &str {
    position
        .rsplit_once(" #")
        .map_or(position, |(tables, _)| tables)
}
