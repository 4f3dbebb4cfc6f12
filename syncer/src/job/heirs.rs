//! Hands the position of a table without a key on to the feed that reads the same rows under another name: after
//! its source was renamed, or another entry was added for its target.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_crds::SyncJobSpec;
use redoflow_crds::state::job::TableCheckpoint;

use super::resume::{fingerprint, selection};
use super::watermark::Watcher;
use crate::Result;
use crate::db::TableName;
use crate::plan::Plan;

/// The positions that feeds without one get, by their names.
pub(super) async fn inherited(
    spec: &SyncJobSpec,
    plan: &Plan,
    watcher: Watcher<'_>,
    saved: &BTreeMap<String, TableCheckpoint>,
) -> Result<BTreeMap<String, TableCheckpoint>> {
    let planned: BTreeSet<&String> = plan.loads.iter().flat_map(|load| &load.feeds).map(|feed| &feed.name).collect();
    let mut orphans: Vec<_> =
        saved.iter().filter(|(name, table)| !planned.contains(name) && table.pass.is_none()).collect();
    let mut heirs = BTreeMap::new();
    for load in plan.loads.iter().filter(|load| !load.is_idempotent()) {
        let entry = &spec.tables[load.entry.index];
        let Some(watermark) = &entry.watermark else { continue };
        for feed in load.feeds.iter().filter(|feed| !saved.contains_key(&feed.name)) {
            let watch = watcher.watch(watermark, load, feed, &feed.rows.scan);
            for (index, (name, table)) in orphans.clone().into_iter().enumerate() {
                if !writes(name, &load.table.name) || !watch.has_newest_row_of(table).await? {
                    continue;
                }
                // With its old fingerprint, it is treated as any position whose entry was edited.
                let mut position = TableCheckpoint { last_pass: None, ..table.clone() };
                if watch.is_landing(table) && table.keyless.selection == selection(entry) {
                    position.fingerprint = fingerprint(plan, entry, load, feed, &feed.rows.scan);
                    orphans.remove(index);
                }
                heirs.insert(feed.name.clone(), position);
                break;
            }
        }
    }
    Ok(heirs)
}

fn writes(position: &str, target: &TableName) -> bool {
    let arrow = format!(" -> {target}");
    position.ends_with(&arrow) || position.contains(&format!("{arrow} #"))
}
