//! This worker's part of the checkpoint, kept in memory and merged into the saved state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use redoflow_core::{Result, bail};
use redoflow_crds::state::job::{Outcome, RunCheckpoint, TableCheckpoint};

use crate::Context;
use crate::state::{Checkpoint, State, Store};

pub(super) struct Positions {
    store: Arc<dyn Store>,
    worker: usize,
    lineage: String,
    /// The run before this process's attempt at it ended in a failure that needed a person.
    pub follows_failure: bool,
    /// The last attempt, if there was one, did all that it had to.
    pub follows_success: bool,
    own: Mutex<Own>,
    /// Keeps an older copy from being saved after a newer one.
    saving: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Own {
    run: RunCheckpoint,
    tables: BTreeMap<String, TableCheckpoint>,
}

impl Positions {
    /// Carries the last run on if it is unfinished and has the same scheduled time, and otherwise
    /// begins one.
    pub fn new(checkpoint: &Checkpoint, at: Option<Timestamp>, context: &Context) -> Self {
        let worker = context.options.share.index;
        let epoch = checkpoint.epoch;
        let last = checkpoint
            .job
            .as_ref()
            .and_then(|job| job.runs.get(&worker));
        let follows_success = last.is_none_or(|run| run.outcome == Outcome::Succeeded);
        let table = context.options.table.clone();
        let table = table.filter(|own| {
            follows_success || last.is_some_and(|run| run.table.as_ref() == Some(own))
        });
        let last = last.filter(|run| run.at == at && run.outcome != Outcome::Succeeded);
        let follows_failure = last.is_some_and(|run| run.outcome == Outcome::Failed);
        let run = match last {
            Some(run) if !follows_failure => RunCheckpoint {
                epoch,
                table,
                ..run.clone()
            },
            _ => RunCheckpoint {
                id: last.map_or(epoch, |run| run.id),
                epoch,
                at,
                table,
                ..RunCheckpoint::default()
            },
        };
        Positions {
            store: context.store.clone(),
            worker,
            lineage: checkpoint.lineage.clone(),
            follows_failure,
            follows_success,
            own: Mutex::new(Own {
                run,
                tables: BTreeMap::new(),
            }),
            saving: tokio::sync::Mutex::new(()),
        }
    }

    pub fn lineage(&self) -> &str {
        &self.lineage
    }

    pub fn change_run<R>(&self, change: impl FnOnce(&mut RunCheckpoint) -> R) -> R {
        change(&mut self.own().run)
    }

    /// Makes `table` this worker's to change and to save.
    pub fn take_up(&self, name: &str, table: TableCheckpoint) {
        self.own().tables.insert(name.to_owned(), table);
    }

    /// A position that was not taken up, as that of a table which failed early, stays as it is
    /// saved.
    pub fn change(&self, name: &str, change: impl FnOnce(&mut TableCheckpoint)) {
        if let Some(table) = self.own().tables.get_mut(name) {
            change(table);
        }
    }

    /// Empty if it was not taken up.
    pub fn get(&self, name: &str) -> TableCheckpoint {
        self.own().tables.get(name).cloned().unwrap_or_default()
    }

    pub async fn save(&self) -> Result<()> {
        self.save_and(&|_| {}).await.map(drop)
    }

    /// Saves, drops the positions of the mappings that `is_void`, whichever worker has them, and
    /// gives those that are left.
    pub async fn save_without(
        &self,
        is_void: impl Fn(&str, &TableCheckpoint) -> bool + Send + Sync,
    ) -> Result<BTreeMap<String, TableCheckpoint>> {
        let state = self
            .save_and(&|tables| tables.retain(|name, table| !is_void(mapping_of(name), table)))
            .await?;
        Ok(state.checkpoint.job.unwrap_or_default().tables)
    }

    async fn save_and(
        &self,
        then: &(dyn Fn(&mut BTreeMap<String, TableCheckpoint>) + Send + Sync),
    ) -> Result<State> {
        let _turn = self.saving.lock().await;
        let own = self.own().clone();
        let merge = |state: &mut State| {
            let is_renewed = state.checkpoint.lineage != self.lineage;
            let job = state.checkpoint.job.get_or_insert_default();
            if is_renewed
                || job
                    .runs
                    .get(&self.worker)
                    .is_some_and(|run| run.epoch > own.run.epoch)
            {
                bail!(
                    Superseded,
                    "a newer run, or a reset, has taken over the checkpoint, so this run stops"
                );
            }
            job.runs.insert(self.worker, own.run.clone());
            let undo = state.checkpoint.undo.as_mut();
            if let Some(kept) = undo.and_then(|undo| undo.run.as_mut())
                && own.run.outcome != Outcome::Open
                && kept.id.0 <= own.run.epoch
            {
                kept.ended.insert(self.worker);
            }
            // A position from another number of workers would be wrong if that number ever came
            // back.
            let mappings: BTreeSet<_> = own
                .tables
                .keys()
                .map(|name| (mapping_of(name), workers_of(name)))
                .collect();
            job.tables.retain(|name, _| {
                let mapping = mapping_of(name);
                mappings
                    .range((mapping, "")..)
                    .next()
                    .is_none_or(|(ours, workers)| *ours != mapping || *workers == workers_of(name))
            });
            job.tables.extend(own.tables.clone());
            then(&mut job.tables);
            Ok(())
        };
        self.store.update(&merge).await
    }

    fn own(&self) -> MutexGuard<'_, Own> {
        self.own.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The name of one worker's position in a mapping that all share.
pub(super) fn shared_name(mapping: &str, index: usize, workers: usize) -> String {
    format!("{mapping} [{index}/{workers}]")
}

fn split_name(name: &str) -> Option<(&str, &str, &str)> {
    let (mapping, share) = name.strip_suffix(']')?.rsplit_once(" [")?;
    share
        .split_once('/')
        .map(|(worker, workers)| (mapping, worker, workers))
}

pub(super) fn mapping_of(name: &str) -> &str {
    split_name(name).map_or(name, |(mapping, ..)| mapping)
}

/// For a mapping that all workers share.
pub(super) fn worker_of(name: &str) -> Option<usize> {
    split_name(name)?.1.parse().ok()
}

fn workers_of(name: &str) -> &str {
    split_name(name).map_or("", |(.., workers)| workers)
}
