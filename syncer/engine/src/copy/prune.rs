//! Key comparison: finds, and removes, the target rows whose keys the source no longer has.
//!
//! Both sides' keys are sorted here, as bytes, so neither database's ORDER BY matters. The source's
//! keys are given the target's spelling first.

use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::data::{self, Batch, Row};
use redoflow_core::db::{Action, KEYS_PER_LOOKUP, Write};
use redoflow_core::spool::{Sorted, Sorter};
use tokio::sync::mpsc::Receiver;

use super::lookup::{Finder, key_scan};
use super::rekey::OtherSpelling;
use super::{Copier, SORT_BYTES, read_batches, read_with};
use crate::plan::{TableMapping, TargetPlan};
use crate::write::{Backlog, Destination, key_of};

/// The keys of the target rows that the source lacks.
pub struct Strays {
    pub count: u64,
    /// How many rows the target plan owns in the target.
    pub owned: u64,
    keys: Sorted,
}

/// When the rows that the source lacks are deleted.
#[derive(Clone, Copy, PartialEq)]
pub enum Deleting {
    /// At once, except for those that the target refuses.
    Now,
    AtSettlement,
}

impl Copier {
    /// Removes the rows that the source lacks, filters out or has soft-deleted, within
    /// `maxDeletePercent`.
    pub async fn prune(&self, target_plan: &Arc<TargetPlan>) -> Result<()> {
        let backlog = self.backlog_of(target_plan);
        self.prune_into(target_plan, &backlog).await?;
        let mut session = self.target.session().await?;
        backlog.settle(&mut session).await?;
        session.finish(&[]).await.map(drop)
    }

    /// As [`Copier::prune`], but the rows that others still refer to wait in `backlog`.
    pub async fn prune_into(&self, target_plan: &Arc<TargetPlan>, backlog: &Backlog) -> Result<()> {
        self.target.require_comparable(target_plan)?;
        // In a preview the table may be yet to be created.
        if !target_plan.exists {
            return Ok(());
        }
        let strays = self.find_strays(target_plan).await?;
        self.target
            .check_shrink(&target_plan.table.name, strays.owned, strays.count)?;
        self.remove_strays(target_plan, strays, backlog, Deleting::Now)
            .await
    }

    pub async fn remove_strays(
        &self,
        target_plan: &Arc<TargetPlan>,
        mut strays: Strays,
        backlog: &Backlog,
        when: Deleting,
    ) -> Result<()> {
        if strays.count == 0 {
            return Ok(());
        }
        self.target.confirm_ownership(target_plan).await?;
        let removal = Destination::new(target_plan, 0, target_plan.deletion());
        let mut session = self.target.session().await?;
        let mut candidates = Batch::new();
        let mut gone = Batch::new();
        for left in (0..strays.count).rev() {
            candidates.push_row(Row::from_bytes(
                strays.keys.next_entry()?.expect("they were counted").1,
            ));
            if candidates.len() == KEYS_PER_LOOKUP || left == 0 {
                let missing = self
                    .still_missing(
                        target_plan,
                        &removal.write,
                        &std::mem::take(&mut candidates),
                    )
                    .await?;
                gone.append(&self.without_rows_of_siblings(target_plan, missing).await?);
            }
            if self.target.is_full_batch(gone.len(), gone.byte_size()) || left == 0 {
                match (&self.draft, when) {
                    (Some(draft), _) => draft.remove(target_plan, &gone)?,
                    (None, Deleting::Now) => {
                        _ = backlog.remove(&mut session, target_plan, 0, &gone).await?
                    }
                    (None, Deleting::AtSettlement) => backlog.hold(&removal, &gone)?,
                }
                gone.clear();
            }
        }
        session.finish(&[]).await.map(drop)
    }

    /// The target is read first, so a row that reaches it meanwhile is not taken for a stray.
    pub async fn find_strays(&self, target_plan: &TargetPlan) -> Result<Strays> {
        let by_key = target_plan.write.by_key(Action::Delete);
        let mut all = Sorter::new(&self.spool, SORT_BYTES);
        let mut key = Vec::new();
        let mut owned = 0;
        let target = self.target.pool();
        read_batches(
            target,
            &target_plan.owned_rows(target.dialect(), &by_key.columns),
            |batch| {
                self.progress.advance();
                // A NULL key is never ours, and no delete by key could find it.
                batch
                    .rows()
                    .filter(|row| !row.values().any(data::Value::is_null))
                    .try_for_each(|row| {
                        owned += 1;
                        key_of(&by_key, row, &mut key);
                        all.push(&key, row.as_bytes())
                    })
            },
        )
        .await?;
        let of_fellows = self
            .target
            .fellow_mirrors(target_plan)
            .flat_map(|fellow| &fellow.mappings);
        let mappings: Vec<&TableMapping> = target_plan
            .mappings
            .iter()
            .chain(of_fellows)
            .filter(|_| owned > 0)
            .collect();
        for mapping in mappings {
            self.read_keys(mapping, &by_key, &mut all).await?;
        }

        let mut strays = Sorter::new(&self.spool, SORT_BYTES / 4);
        let mut absent =
            OtherSpelling::of(target_plan).map(|_| Sorter::new(&self.spool, SORT_BYTES / 4));
        let mut count = match_keys(all.finish()?, &mut strays, absent.as_mut())?;
        if let Some(absent) = absent.filter(|_| count > 0) {
            self.find_respelt(target_plan, &by_key, absent.finish()?, &mut strays)
                .await?;
            let candidates =
                std::mem::replace(&mut strays, Sorter::new(&self.spool, SORT_BYTES / 4));
            count = match_keys(candidates.finish()?, &mut strays, None)?;
        }
        Ok(Strays {
            count,
            owned,
            keys: strays.finish()?,
        })
    }

    /// Adds the key of each source row that belongs in the target, with no payload.
    async fn read_keys(
        &self,
        mapping: &TableMapping,
        by_key: &Write,
        sorter: &mut Sorter,
    ) -> Result<()> {
        let consume = |mut batches: Receiver<Batch>| async move {
            let mut key = Vec::new();
            while let Some(batch) = batches.recv().await {
                self.progress.advance();
                for row in self.target_keys(mapping, by_key, &batch).await?.rows() {
                    key_of(by_key, row, &mut key);
                    sorter.push(&key, &[])?;
                }
            }
            Ok(())
        };
        read_with(&self.source, key_scan(mapping), consume).await
    }

    /// Adds, with no payload, the stored keys that are former spellings of one of the `absent`
    /// keys.
    async fn find_respelt(
        &self,
        target_plan: &TargetPlan,
        by_key: &Write,
        mut absent: Sorted,
        out: &mut Sorter,
    ) -> Result<()> {
        let mut wanted = Batch::new();
        let mut key = Vec::new();
        loop {
            let next = absent.next_entry()?;
            if let Some((absent_key, _)) = next {
                wanted.push_row(Row::from_bytes(absent_key));
            }
            if next.is_none() || wanted.len() == KEYS_PER_LOOKUP {
                for row in self
                    .former_keys(
                        &mut Finder::Aside(self.target.pool()),
                        target_plan,
                        by_key,
                        &std::mem::take(&mut wanted),
                    )
                    .await?
                    .rows()
                {
                    key_of(by_key, row, &mut key);
                    out.push(&key, &[])?;
                }
            }
            if next.is_none() {
                return Ok(());
            }
        }
    }
}

/// Takes target rows, which have a payload, and then source keys, which have none. It counts the
/// rows that no key matches and adds them to `strays`, and adds the keys that match no row to
/// `absent`.
fn match_keys(
    mut sorted: Sorted,
    strays: &mut Sorter,
    mut absent: Option<&mut Sorter>,
) -> Result<u64> {
    let mut key = Vec::new();
    let mut unmatched = Batch::new();
    let mut count = 0;
    // The sort is stable, so a source key directly follows the target rows that it matches.
    loop {
        let next = sorted.next_entry()?;
        let is_new_key = next.is_none_or(|(next_key, _)| next_key != key);
        if is_new_key {
            count += unmatched.len() as u64;
            for row in unmatched.rows() {
                strays.push(&key, row.as_bytes())?;
            }
            unmatched.clear();
        }
        let Some((next_key, row)) = next else {
            return Ok(count);
        };
        next_key.clone_into(&mut key);
        if !row.is_empty() {
            unmatched.push_row(Row::from_bytes(row));
            continue;
        }
        unmatched.clear();
        if is_new_key && let Some(absent) = &mut absent {
            absent.push(&key, &[])?;
        }
    }
}
