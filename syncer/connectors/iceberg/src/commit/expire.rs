//! Removes redoflow's old snapshots, and then the files that no other snapshot lists.

use std::collections::{HashMap, HashSet};

use redoflow_core::Result;

use super::WRITER;
use crate::catalog::Table;
use crate::format::manifest_list::Manifest;
use crate::format::metadata::{Metadata, Snapshot, Update};
use crate::lake::Lake;

const HOUR_MS: i64 = 3_600_000;
/// Iceberg's own default.
const USUAL_AGE_MS: i64 = 5 * 24 * HOUR_MS;
/// Unless the table says otherwise, those beyond this number are kept for only an hour.
const USUAL_COUNT: usize = 100;
/// Fewer are not worth a commit.
const FEWEST: usize = 10;
/// More are left for the next time, since each must be read.
const MOST: usize = 200;

pub fn expire(lake: &Lake, table: &Table) -> Result<()> {
    let expired = outdated(&table.metadata);
    if expired.len() < FEWEST {
        return Ok(());
    }
    let snapshot_ids = expired.iter().map(|it| it.snapshot_id).collect();
    let Some(after) = lake.commit(table, vec![Update::RemoveSnapshots { snapshot_ids }])? else {
        return Ok(());
    };
    // A catalog may keep a snapshot that it was asked to remove.
    let is_gone = |it: &&Snapshot| after.metadata.snapshot(it.snapshot_id).is_none();
    let expired = Vec::from_iter(expired.into_iter().filter(is_gone));
    lake.files.discard(&garbage(lake, &after, &expired)?);
    Ok(())
}

/// A snapshot's age counts from when the next took its place, since until then a query could begin
/// on it.
fn outdated(metadata: &Metadata) -> Vec<&Snapshot> {
    if metadata.property("gc.enabled") == Some(false) {
        return Vec::new();
    }
    let given_age = metadata.property("history.expire.max-snapshot-age-ms");
    let least_count = metadata
        .property("history.expire.min-snapshots-to-keep")
        .unwrap_or(1);
    let now = metadata.now_ms();
    let by_id: HashMap<_, _> = metadata
        .snapshots
        .iter()
        .map(|it| (it.snapshot_id, it))
        .collect();
    let parent = |child: &&Snapshot| by_id.get(&child.parent_snapshot_id?).copied();
    let main = std::iter::successors(metadata.current_snapshot(), parent);
    let main = Vec::from_iter(main.take(by_id.len()));
    let mut outdated = Vec::new();
    for (newer, pair) in (1..).zip(main.windows(2)) {
        let (child, snapshot) = (pair[0], pair[1]);
        let usual_age = if newer < USUAL_COUNT {
            USUAL_AGE_MS
        } else {
            HOUR_MS
        };
        let is_old =
            newer >= least_count && now - child.timestamp_ms >= given_age.unwrap_or(usual_age);
        let is_named = metadata
            .refs
            .values()
            .any(|it| it.snapshot_id == snapshot.snapshot_id);
        if is_old && !is_named && snapshot.summary.contains_key(WRITER) {
            outdated.push(snapshot);
        }
    }
    outdated.split_off(outdated.len().saturating_sub(MOST))
}

/// A file is listed by snapshots that follow each other. So if any that stays lists it, one does
/// that is at the end of a chain, or that is not ours and may have picked it from elsewhere.
fn garbage(lake: &Lake, table: &Table, expired: &[&Snapshot]) -> Result<Vec<String>> {
    let kept = &table.metadata.snapshots;
    let ids: HashSet<i64> = kept.iter().map(|it| it.snapshot_id).collect();
    let parents: HashSet<i64> = kept.iter().filter_map(|it| it.parent_snapshot_id).collect();
    let of_expired: HashSet<i64> = expired
        .iter()
        .filter_map(|it| it.parent_snapshot_id)
        .collect();
    let may_share = |it: &&Snapshot| {
        let is_first = it
            .parent_snapshot_id
            .is_none_or(|parent| !ids.contains(&parent));
        let is_last = !parents.contains(&it.snapshot_id) || of_expired.contains(&it.snapshot_id);
        is_first || is_last || !it.summary.contains_key(WRITER)
    };
    let in_use = manifests_of(lake, kept.iter().filter(may_share))?;
    let mut unused = manifests_of(lake, expired.iter().copied())?;
    unused.retain(|path, _| !in_use.contains_key(path));

    let mut files = HashSet::new();
    for manifest in unused.values() {
        let listed = lake.files_in(table, manifest)?;
        files.extend(
            listed
                .iter()
                .filter(|it| it.is_own())
                .map(|it| it.path.clone()),
        );
    }
    for manifest in in_use.values() {
        for file in lake.files_in(table, manifest)?.iter() {
            files.remove(&file.path);
        }
    }
    let lists = expired.iter().map(|it| it.manifest_list.clone());
    Ok(files
        .into_iter()
        .chain(unused.into_keys())
        .chain(lists)
        .collect())
}

/// By their paths.
fn manifests_of<'a>(
    lake: &Lake,
    snapshots: impl Iterator<Item = &'a Snapshot>,
) -> Result<HashMap<String, Manifest>> {
    let mut all = HashMap::new();
    for snapshot in snapshots {
        let manifests = lake.manifests(Some(snapshot))?;
        all.extend(manifests.into_iter().map(|it| (it.path.clone(), it)));
    }
    Ok(all)
}
