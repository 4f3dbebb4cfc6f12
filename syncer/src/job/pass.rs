//! One read of a load's tables: planned and saved first, then copied range by range.

use std::sync::Arc;

use jiff::Timestamp;
use redoflow_crds::WriteMode;
use redoflow_crds::state::job::{FinishedPass, Pass, TableCheckpoint};

use super::attempt::Attempt;
use super::resume;
use super::shares::{Part, Task};
use super::watermark::Watch;
use crate::copy::{Cuts, Transfer, join_in_order, range_count};
use crate::db::{Action, Counts, Scan, Snapshot};
use crate::plan::Feed;
use crate::{Reason, Result, bail};

/// Below this, a tenth of the usual is no news.
const NOTABLE_ROWS: u64 = 100;

impl Attempt {
    /// Gives each feed a pass. Says whether one is an old pass, after which this run still needs its own.
    pub(super) async fn plan_passes(&self, task: &Task) -> Result<bool> {
        let mut is_old = false;
        for (feed, part) in task.feeds() {
            let mut table = self.positions.get(&part.name);
            if let Some(pass) = &table.pass {
                let is_overruled = self.context.options.full && !pass.full;
                is_old |= pass.run != self.run_id || !feed.watermark.is_empty() || is_overruled;
                self.copier.target.count_earlier_rejects(pass.rejected);
                continue;
            }
            let watch = self.watch(task, feed, part);
            let watermarks = match &watch {
                Some(watch) => watch.observe(&mut table, &self.context.progress).await?,
                None => Default::default(),
            };
            let full = self.is_full(task, feed, &table)?;
            let cuts = if full {
                Cuts::choose(&self.copier.source, feed, self.ranges(task, feed)).await?
            } else {
                Cuts::default()
            };
            table.pass = Some(Pass {
                id: self.copier.target.epoch().max(table.last_pass.map_or(0, |last| last.id + 1)),
                run: self.run_id,
                full,
                watermarks,
                split_by: feed.split.as_ref().map_or(String::new(), |column| column.name.clone()),
                cuts: cuts.0,
                ..Pass::default()
            });
            self.positions.change(&part.name, |saved| *saved = table);
        }
        Ok(is_old)
    }

    /// Copies the ranges that are not done, and then moves the marks.
    pub(super) async fn copy_passes(
        self: &Arc<Self>,
        task: &Arc<Task>,
        snapshot: Option<&Snapshot>,
        target_is_empty: bool,
    ) -> Result<()> {
        let mut transfers = self.transfers(task, snapshot).await?;
        transfers.iter_mut().for_each(|(transfer, _)| transfer.expect_new = target_is_empty);
        if task.load.entry.mode == WriteMode::Overwrite {
            let rows =
                self.overwrite(&task.load, transfers.into_iter().map(|(transfer, _)| transfer).collect()).await?;
            self.record(task, &[(0, 0)], rows);
        } else {
            let (mut running, lacks_key) = (Vec::new(), target_is_empty && self.postpone_key(task).await?);
            for (mut transfer, ranges) in transfers {
                if lacks_key {
                    transfer.write = transfer.write.with_action(Action::Append);
                }
                let (attempt, task) = (self.clone(), task.clone());
                running.push(async move {
                    attempt.copier.copy(transfer).await.map(|counts| attempt.record(&task, &ranges, counts))
                });
            }
            let outcome = join_in_order(running).await;
            let restored = if lacks_key { self.restore_key(task).await } else { Ok(()) };
            outcome.and(restored)?;
        }
        self.check_rejects(task)?;
        task.feeds().for_each(|(feed, part)| self.positions.change(&part.name, |table| self.finish(task, feed, table)));
        Ok(())
    }

    /// Each transfer, with the feeds and ranges that it completes.
    async fn transfers(
        &self,
        task: &Task,
        snapshot: Option<&Snapshot>,
    ) -> Result<Vec<(Transfer, Vec<(usize, usize)>)>> {
        let (load, source) = (&task.load, &self.copier.source);
        let is_sorted_whole = !load.keys_are_unique && !load.write.key.is_empty();
        // Rows that must meet each other, or their parents in the same table, go in one transfer.
        let is_single = is_sorted_whole || load.refers_to_itself();
        let mut transfers: Vec<(Transfer, Vec<_>)> = Vec::new();
        for (index, (feed, part)) in task.feeds().enumerate() {
            let table = self.positions.get(&part.name);
            let pass = table.pass.as_ref().expect("the pass was planned");
            let scan = self.pass_scan(task, feed, part, &table, pass)?.at(snapshot.cloned());
            let cuts = Cuts(pass.cuts.clone());
            let left: Vec<_> = (0..cuts.ranges()).filter(|range| !pass.done.contains(range)).collect();
            self.context.progress.table(&feed.name, |figures| {
                let share = (
                    left.len() as u64,
                    (cuts.ranges() * if task.is_shared() { self.context.options.share.workers } else { 1 }) as u64,
                );
                figures.expected_rows = feed
                    .table
                    .estimated_rows
                    .filter(|_| pass.full)
                    .map(|rows| figures.counts.read + rows * share.0 / share.1);
                figures.scanning = true;
            });
            for range in left {
                let scan = scan.clone().and(cuts.predicates(source.dialect(), feed, range)?);
                let places = if pass.full && cuts.0.is_empty() { self.ranges(task, feed) } else { 1 };
                let scans = Cuts::by_place(source, feed, scan, snapshot, places).await?;
                if transfers.is_empty() || !is_single {
                    transfers.push((Transfer::new(load, Vec::new()), Vec::new()));
                }
                let (transfer, ranges) = transfers.last_mut().expect("there is one by now");
                transfer.scans.extend(scans.into_iter().map(|scan| (index, scan)));
                transfer.notes.push(resume::note(&part.name, &table, pass, range));
                ranges.push((index, range));
            }
        }
        Ok(transfers)
    }

    fn pass_scan(&self, task: &Task, feed: &Feed, part: &Part, table: &TableCheckpoint, pass: &Pass) -> Result<Scan> {
        let between =
            self.watch(task, feed, part).map(|watch| watch.predicate(&table.watermarks, &pass.watermarks, pass.full));
        Ok(part.scan.clone().and(between.transpose()?.flatten()))
    }

    fn watch<'a>(&'a self, task: &'a Task, feed: &'a Feed, part: &'a Part) -> Option<Watch<'a>> {
        let spec = self.entry(task).watermark.as_ref()?;
        Some(Watch {
            source: &self.copier.source,
            spec,
            feed,
            scan: &part.scan,
            exactly_once: !task.load.is_idempotent(),
        })
    }

    fn is_full(&self, task: &Task, feed: &Feed, table: &TableCheckpoint) -> Result<bool> {
        if table.watermarks.values().all(|mark| mark.settled.is_none()) {
            return Ok(true);
        }
        if self.context.options.full && !task.load.is_idempotent() {
            bail!(
                KeyMissing,
                "{}: with no key, a full run would add every row again; empty the target table instead",
                feed.name
            );
        }
        let is_due = self.spec.full_sync_every.is_some_and(|every| super::attempt::is_due(table.last_full_pass, every));
        Ok(task.load.is_idempotent() && (self.context.options.full || is_due))
    }

    fn ranges(&self, task: &Task, feed: &Feed) -> usize {
        let connections =
            self.copier.source.size() * if task.is_shared() { self.context.options.share.workers } else { 1 };
        let ranges = range_count(feed.table.estimated_rows, connections);
        if task.load.entry.split_by.is_some() { ranges.max(connections) } else { ranges }
    }

    /// The counts go to the first of the ranges, since a transfer does not keep them apart.
    fn record(&self, task: &Task, ranges: &[(usize, usize)], mut counts: Counts) {
        for &(feed, range) in ranges {
            let counts = std::mem::take(&mut counts);
            self.positions.change(&task.parts[feed].name, |table| {
                table.has_rows |= counts.written + counts.unchanged > 0;
                let Some(pass) = &mut table.pass else { return };
                pass.done.insert(range);
                pass.read += counts.read;
                pass.rejected += counts.rejected;
            });
        }
    }

    fn check_rejects(&self, task: &Task) -> Result<()> {
        let passes = task.parts.iter().filter_map(|part| self.positions.get(&part.name).pass);
        let counts = passes.map(|pass| Counts { read: pass.read, rejected: pass.rejected, ..Counts::default() }).sum();
        let verdict = self.copier.target.check_reject_share(&task.load.table.name.to_string(), counts);
        // The rows may have been corrected by the next run, which must then read them again.
        for part in task.parts.iter().filter(|_| verdict.is_err() && task.load.is_idempotent()) {
            self.positions.change(&part.name, |table| table.pass = None);
        }
        verdict
    }

    fn finish(&self, task: &Task, feed: &Feed, table: &mut TableCheckpoint) {
        let Some(pass) = table.pass.take() else { return };
        let is_overwrite = task.load.entry.mode == WriteMode::Overwrite;
        table.last_pass = Some(FinishedPass {
            id: pass.id,
            run: pass.run,
            ranges: if is_overwrite { 0 } else { pass.cuts.len() + 1 },
        });
        table.watermarks = pass.watermarks;
        if pass.full {
            table.last_full_pass = Some(Timestamp::now());
            if table.usual_rows >= NOTABLE_ROWS && pass.read * 10 < table.usual_rows {
                let message = format!(
                    "{} had {} rows, where about {} are usual; check the source",
                    feed.name, pass.read, table.usual_rows
                );
                self.context.progress.warn(Reason::RowCountDropped, &feed.name, message);
            }
            table.usual_rows = if table.usual_rows == 0 { pass.read } else { (3 * table.usual_rows + pass.read) / 4 };
        }
        let settled = table.watermarks.values().filter_map(|mark| Some(mark.settled.as_ref()?.value.as_str()));
        let watermark = Some(settled.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty());
        self.context.progress.table(&feed.name, |figures| (figures.watermark, figures.scanning) = (watermark, false));
    }
}
