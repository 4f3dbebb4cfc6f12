//! Where source rows can share a target key, an increment must be judged together with the older rows of its keys.
//! Otherwise a new row would replace another shard's, or a soft-deleted one would delete its live successor.

use std::collections::HashSet;

use super::attempt::Attempt;
use super::shares::Task;
use crate::Result;
use crate::data::{Batch, Row};
use crate::db::{Action, KEYS_PER_LOOKUP, Scan, Snapshot};
use crate::plan::{Feed, Load};
use crate::write::key_of;

/// Past this many, reading the whole table is about as quick as looking the keys up.
const MOST_KEYS: usize = 100_000;

impl Attempt {
    /// Reads the rows that have the key of a row in the task's passes, and are not in a pass themselves.
    pub(super) async fn older_namesakes(&self, task: &Task, snapshot: Option<&Snapshot>) -> Result<Vec<(usize, Scan)>> {
        let load = &task.load;
        if !may_have_namesakes(load) {
            return Ok(Vec::new());
        }
        // For each feed, the predicates of the rows behind its pass. A full pass leaves none.
        let mut behind = Vec::new();
        let mut passes = Vec::new();
        for (feed, part) in task.feeds() {
            let table = self.positions.get(&part.name);
            let pass = table.pass.as_ref().expect("the pass was planned");
            let watch = self.watch(task, feed, part).expect("it has a watermark");
            let in_pass = watch.predicate(&table.watermarks, &pass.watermarks, pass.full)?;
            let from_start = watch.predicate(&table.watermarks, &pass.watermarks, true)?;
            let not_in_pass =
                in_pass.as_ref().filter(|_| !pass.full).map(|it| format!("CASE WHEN {it} THEN 1 ELSE 0 END = 0"));
            behind.push(not_in_pass.map(|it| Vec::from_iter(from_start.into_iter().chain([it]))));
            passes.push((feed, in_pass));
        }
        if behind.iter().all(Option::is_none) {
            return Ok(Vec::new());
        }

        let by_key = load.write.by_key(Action::Delete);
        let mut keys = Batch::new();
        for (feed, in_pass) in passes {
            self.copier.read_some_keys(feed, &by_key, Vec::from_iter(in_pass), |_| true, MOST_KEYS, &mut keys).await?;
        }
        let is_one_lookup = keys.len() <= KEYS_PER_LOOKUP;
        let can_look_up = self.copier.scans_by_key(load, &keys).is_some()
            && (is_one_lookup || load.feeds.iter().all(has_index_on_key));
        if !can_look_up && (1..=MOST_KEYS).contains(&keys.len()) {
            keys = self.keys_behind(load, &behind, &keys).await?;
        }
        if keys.is_empty() {
            return Ok(Vec::new());
        }

        let is_few = keys.len() <= if load.feeds.iter().all(has_index_on_key) { MOST_KEYS } else { KEYS_PER_LOOKUP };
        let whole = || load.feeds.iter().map(|feed| feed.rows.scan.clone()).enumerate().collect();
        let scans = is_few.then(|| self.copier.scans_by_key(load, &keys)).flatten().unwrap_or_else(whole);
        let narrow = |(feed, scan): (usize, Scan)| Some((feed, scan.and(behind[feed].clone()?).at(snapshot.cloned())));
        Ok(scans.into_iter().filter_map(narrow).collect())
    }

    /// Those of `keys` that a row behind the passes has too. It scans the keys of all those rows.
    async fn keys_behind(&self, load: &Load, behind: &[Option<Vec<String>>], keys: &Batch) -> Result<Batch> {
        let by_key = load.write.by_key(Action::Delete);
        let bytes_of = |row: Row<'_>| {
            let mut key = Vec::new();
            key_of(&by_key, row, &mut key);
            key
        };
        let sought: HashSet<Vec<u8>> = keys.rows().map(bytes_of).collect();
        let is_sought = |row: Row<'_>| sought.contains(&bytes_of(row));
        let mut found = Batch::new();
        for (feed, predicates) in load.feeds.iter().zip(behind) {
            let Some(predicates) = predicates.clone() else { continue };
            self.copier.read_some_keys(feed, &by_key, predicates, is_sought, MOST_KEYS, &mut found).await?;
        }
        Ok(found)
    }
}

/// With `versionColumn` the target's own row stands for the older ones, unless a row is deleted.
fn may_have_namesakes(load: &Load) -> bool {
    !load.keys_are_unique
        && !load.entry.watermark.is_empty()
        && load.is_idempotent()
        && (load.write.version.is_none() || load.entry.deleted_when.is_some())
}

fn has_index_on_key(feed: &Feed) -> bool {
    let is_in_key = |name: &String| feed.key_sources.iter().flatten().any(|column| column.name == *name);
    feed.table.indexes.iter().any(|index| index.columns.first().is_some_and(is_in_key))
}
