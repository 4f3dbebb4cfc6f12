//! One read of a target plan's tables: planned and saved first, then copied range by range.

use std::sync::Arc;

use jiff::Timestamp;
use redoflow_core::db::{Action, Counts, Scan, Snapshot};
use redoflow_core::{Reason, Result};
use redoflow_crds::WriteMode;
use redoflow_crds::state::job::{FinishedPass, Pass, TableCheckpoint};
use tokio::sync::Mutex;

use super::first_load::{NewTables, postpone_key, restore_key};
use super::namesakes::older_namesakes;
use super::overwrite::Overwrite;
use super::positions::Positions;
use super::rejects::Rejects;
use super::resume;
use super::run::{Run, is_due};
use super::shares::{Part, Task};
use crate::copy::{
    Copied, Copier, Cuts, Present, Transfer, join_in_order, range_count, range_count_among,
};
use crate::plan::TableMapping;
use crate::write::{Backlog, CommitMarker};

/// Below this, a tenth of the usual is no news.
const NOTABLE_ROWS: u64 = 100;

/// How a group's passes read the source.
pub(super) struct Reading<'a> {
    pub copier: Copier,
    pub snapshot: Option<&'a Snapshot>,
    /// The source can show one moment on one connection only, so tables, and their ranges, take
    /// turns.
    pub in_turn: Option<Mutex<()>>,
}

/// The ranges of a task's passes that have been read, and are not yet recorded as done.
#[derive(Clone, Default)]
pub(super) struct Unsettled {
    /// Indexes of a mapping, and of one of its ranges.
    pub ranges: Vec<(usize, usize)>,
    pub counts: Counts,
    pub markers: Vec<CommitMarker>,
    /// Some of their rows wait in the backlog.
    pub is_waiting: bool,
    /// The table's rows must be deleted before the backlog is settled.
    pub replaces_all_rows: bool,
}

impl Reading<'_> {
    pub async fn copy_all(&self, transfers: Vec<Transfer>) -> Result<Counts> {
        let copy = |transfer| {
            let copier = self.copier.clone();
            async move { copier.copy(transfer).await }
        };
        let copied = self.join(transfers.into_iter().map(copy).collect()).await?;
        Ok(copied.into_iter().map(|copied| copied.counts).sum())
    }

    /// A transfer that runs alone has all of the target's connections to write with.
    async fn join<T: Send + 'static>(
        &self,
        copies: Vec<impl Future<Output = Result<T>> + Send + 'static>,
    ) -> Result<Vec<T>> {
        let Some(turn) = &self.in_turn else {
            return join_in_order(copies).await;
        };
        let _turn = turn.lock().await;
        let mut outcomes = Vec::new();
        for copy in copies {
            outcomes.push(copy.await?);
        }
        Ok(outcomes)
    }
}

/// Plans, copies and finishes the passes of one attempt.
pub(super) struct Passes<'a> {
    pub run: &'a Run,
    pub rejects: &'a Rejects<'a>,
    pub created: NewTables,
}

impl Passes<'_> {
    /// Gives each mapping a pass. Says whether one is an old pass, after which this run still needs
    /// its own.
    pub async fn plan(&self, task: &Task) -> Result<bool> {
        let mut is_old = false;
        for (mapping, part) in task.mappings() {
            let mut table = self.run.positions.get(&part.name);
            if let Some(pass) = &table.pass {
                let is_overruled = self.run.context.options.full && !pass.full;
                is_old |= pass.run != self.run.id || !mapping.watermark.is_empty() || is_overruled;
                continue;
            }
            let watch = self.run.watch(task, mapping, part);
            let watermarks = match &watch {
                Some(watch) => watch.observe(&mut table).await?,
                None => Default::default(),
            };
            let full = self.is_full(task, &table);
            let cuts = if full {
                Cuts::choose(&self.run.copier.source, mapping, self.ranges(task, mapping)).await?
            } else {
                Cuts::default()
            };
            table.pass = Some(Pass {
                id: self
                    .run
                    .copier
                    .target
                    .epoch()
                    .max(table.last_pass.map_or(0, |last| last.id + 1)),
                run: self.run.id,
                full,
                watermarks,
                split_by: mapping
                    .split
                    .as_ref()
                    .map_or(String::new(), |column| column.name.clone()),
                cuts: cuts.0,
                ..Pass::default()
            });
            self.run
                .positions
                .change(&part.name, |saved| *saved = table);
        }
        Ok(is_old)
    }

    /// Copies the ranges that are not done. If no row waits in `backlog`, it finishes the passes
    /// too.
    pub async fn copy(
        &self,
        task: &Arc<Task>,
        reading: &Reading<'_>,
        backlog: &Backlog,
        target_is_empty: bool,
    ) -> Result<Option<Unsettled>> {
        let mut transfers = self.transfers(task, reading.snapshot).await?;
        for (transfer, _) in &mut transfers {
            transfer.expect_new = target_is_empty;
        }
        let unsettled = if task.target_plan.entry.mode == WriteMode::Overwrite {
            let transfers = transfers
                .into_iter()
                .map(|(transfer, _)| transfer)
                .collect();
            Overwrite::new(self.run, &task.target_plan)
                .copy(transfers, reading, backlog)
                .await?
        } else {
            let is_new = target_is_empty && self.created.contains(&task.target_plan.table.name);
            let lacks_key = is_new && postpone_key(self.run, task).await?;
            for (transfer, _) in &mut transfers {
                transfer.backlog = Some(backlog.clone());
                if lacks_key {
                    transfer.write = transfer.write.with_action(Action::Append);
                }
            }
            let outcome = self.copy_ranges(task, transfers, reading).await;
            let restored = if lacks_key {
                restore_key(self.run, task).await
            } else {
                Ok(())
            };
            outcome.and_then(|unsettled| restored.map(|()| unsettled))?
        };
        if unsettled.is_waiting {
            return Ok(Some(unsettled));
        }
        self.finish(task, unsettled).map(|()| None)
    }

    /// Records each range as it commits, and gives those that have rows waiting.
    async fn copy_ranges(
        &self,
        task: &Arc<Task>,
        transfers: Vec<(Transfer, Vec<(usize, usize)>)>,
        reading: &Reading<'_>,
    ) -> Result<Unsettled> {
        let copy = |(transfer, ranges): (Transfer, Vec<_>)| {
            let positions = self.run.positions.clone();
            let task = task.clone();
            let copier = reading.copier.clone();
            async move {
                let markers = transfer.markers.clone();
                let Copied { counts, is_waiting } = copier.copy(transfer).await?;
                if !is_waiting {
                    record(&positions, &task, &ranges, counts);
                }
                Ok(is_waiting.then_some((ranges, markers, counts)))
            }
        };
        let mut unsettled = Unsettled::default();
        for (ranges, markers, counts) in reading
            .join(transfers.into_iter().map(copy).collect())
            .await?
            .into_iter()
            .flatten()
        {
            unsettled.ranges.extend(ranges);
            unsettled.markers.extend(markers);
            unsettled.counts += counts;
            unsettled.is_waiting = true;
        }
        Ok(unsettled)
    }

    /// Records the last ranges, whose rows are all in the target by now, and moves the marks.
    pub fn finish(&self, task: &Task, last: Unsettled) -> Result<()> {
        record(&self.run.positions, task, &last.ranges, last.counts);
        self.check_rejects(task)?;
        for (mapping, part) in task.mappings() {
            self.run
                .positions
                .change(&part.name, |table| self.finish_pass(task, mapping, table));
        }
        Ok(())
    }

    /// Each transfer, with the mappings and ranges that it completes.
    async fn transfers(
        &self,
        task: &Task,
        snapshot: Option<&Snapshot>,
    ) -> Result<Vec<(Transfer, Vec<(usize, usize)>)>> {
        let target_plan = &task.target_plan;
        let source = &self.run.copier.source;
        let is_sorted_whole = !target_plan.keys_are_unique && !target_plan.write.key.is_empty();
        // Rows that must meet each other, or their parents in the same table, go in one transfer.
        let is_repeated = self.rejects.need_repeated_pass(task);
        let is_single = is_sorted_whole || target_plan.refers_to_itself() || is_repeated;
        let mut transfers: Vec<(Transfer, Vec<_>)> = Vec::new();
        for (index, (mapping, part)) in task.mappings().enumerate() {
            let table = self.run.positions.get(&part.name);
            let pass = table.pass.as_ref().expect("the pass was planned");
            let scan = self
                .pass_scan(task, mapping, part, &table, pass)?
                .at(snapshot.cloned());
            let cuts = Cuts(pass.cuts.clone());
            let left: Vec<_> = (0..cuts.ranges())
                .filter(|range| !pass.done.contains(range))
                .collect();
            let all_ranges = cuts.ranges() * self.workers(task);
            let estimated_rows = mapping.table.estimated_rows.filter(|_| pass.full);
            let rows_left = estimated_rows.map(|rows| rows * left.len() as u64 / all_ranges as u64);
            self.run.context.progress.table(&mapping.name, |figures| {
                figures.expected_rows = rows_left.map(|rows| figures.counts.read + rows);
                figures.scanning = true;
            });
            for range in left {
                let scan = scan
                    .clone()
                    .and(cuts.predicates(source.dialect(), mapping, range)?);
                let places = if pass.full && cuts.0.is_empty() {
                    self.ranges(task, mapping)
                } else {
                    1
                };
                let scans = Cuts::by_place(source, mapping, scan, snapshot, places).await?;
                if transfers.is_empty() || !is_single {
                    transfers.push((Transfer::new(target_plan, Vec::new()), Vec::new()));
                }
                let (transfer, ranges) = transfers.last_mut().expect("there is one by now");
                transfer
                    .scans
                    .extend(scans.into_iter().map(|scan| (index, scan)));
                transfer
                    .markers
                    .push(resume::marker(&part.name, &table, pass, range));
                ranges.push((index, range));
            }
        }
        if let Some((transfer, _)) = transfers.first_mut() {
            transfer
                .scans
                .extend(older_namesakes(self.run, task, snapshot).await?);
            transfer.present =
                is_repeated.then(|| Present::in_target(target_plan, &self.run.copier));
        }
        Ok(transfers)
    }

    fn pass_scan(
        &self,
        task: &Task,
        mapping: &TableMapping,
        part: &Part,
        table: &TableCheckpoint,
        pass: &Pass,
    ) -> Result<Scan> {
        let between = self
            .run
            .watch(task, mapping, part)
            .map(|watch| watch.predicate_of_pass(&table.watermarks, pass));
        Ok(part.scan.clone().and(between.transpose()?.flatten()))
    }

    fn is_full(&self, task: &Task, table: &TableCheckpoint) -> bool {
        if table.watermarks.values().all(|mark| mark.settled.is_none()) {
            return true;
        }
        let is_due = self
            .run
            .spec
            .full_sync_every
            .is_some_and(|every| is_due(table.last_full_pass, every));
        task.target_plan.is_idempotent() && (self.run.context.options.full || is_due)
    }

    /// How many workers share the task.
    fn workers(&self, task: &Task) -> usize {
        if task.is_shared() {
            self.run.context.options.share.workers
        } else {
            1
        }
    }

    fn ranges(&self, task: &Task, mapping: &TableMapping) -> usize {
        let connections = self.run.copier.source.size() * self.workers(task);
        let rows = mapping.table.estimated_rows;
        if task.target_plan.entry.split_by.is_some() {
            return range_count(rows, connections).max(connections);
        }
        // Each worker has other tables.
        let peers = match self.run.context.options.share.workers {
            1 => self.created.peers_of(&task.target_plan.table.name),
            _ => 1,
        };
        range_count_among(rows, connections, peers)
    }

    fn check_rejects(&self, task: &Task) -> Result<()> {
        let passes = task
            .parts
            .iter()
            .filter_map(|part| self.run.positions.get(&part.name).pass);
        let counts = passes
            .map(|pass| Counts {
                read: pass.read,
                rejected: pass.rejected,
                ..Counts::default()
            })
            .sum();
        let verdict = self
            .run
            .copier
            .target
            .check_reject_share(&task.target_plan.table.name.to_string(), counts);
        if verdict.is_err() {
            self.run.abandon_passes(task);
        }
        verdict
    }

    fn finish_pass(&self, task: &Task, mapping: &TableMapping, table: &mut TableCheckpoint) {
        let Some(pass) = table.pass.take() else {
            return;
        };
        let is_overwrite = task.target_plan.entry.mode == WriteMode::Overwrite;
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
                    mapping.name, pass.read, table.usual_rows
                );
                self.run
                    .context
                    .progress
                    .warn(Reason::RowCountDropped, &mapping.name, message);
            }
            table.usual_rows = if table.usual_rows == 0 {
                pass.read
            } else {
                (3 * table.usual_rows + pass.read) / 4
            };
        }
        let settled = table
            .watermarks
            .values()
            .filter_map(|mark| Some(mark.settled.as_ref()?.value.as_str()));
        let watermark =
            Some(settled.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty());
        self.run.context.progress.table(&mapping.name, |figures| {
            figures.watermark = watermark;
            figures.scanning = false;
        });
    }
}

/// The counts go to the first of the ranges, since a transfer does not keep them apart.
fn record(positions: &Positions, task: &Task, ranges: &[(usize, usize)], mut counts: Counts) {
    for &(mapping, range) in ranges {
        let counts = std::mem::take(&mut counts);
        positions.change(&task.parts[mapping].name, |table| {
            table.has_rows |= counts.written + counts.unchanged > 0;
            let Some(pass) = &mut table.pass else { return };
            pass.done.insert(range);
            pass.read += counts.read;
            pass.rejected += counts.rejected;
        });
    }
}
