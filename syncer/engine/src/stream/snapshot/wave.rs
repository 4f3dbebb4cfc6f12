//! One wave: copies ranges, parents first, until its time is up.
//!
//! Rows that the target refuses for now wait in one backlog, which is settled before the wave ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use redoflow_core::{Error, Reason, Result};
use redoflow_crds::WriteMode;
use redoflow_crds::state::stream::{Scn, SnapshotCause, TableCheckpoint};

use super::View;
use super::group::{Group, blame, cause};
use super::transfers::{Transfers, is_divisible};
use crate::copy::{Copier, Cuts, Deleting, range_count};
use crate::plan::TargetPlan;
use crate::stream::history::{self, Stamp};
use crate::stream::positions::{Positions, is_being_filled, make_fill_due};
use crate::stream::route::Route;
use crate::write::Backlog;

/// A wave starts no new range after this.
const WAVE: Duration = Duration::from_secs(10);

pub(super) struct Wave<'a> {
    copier: &'a Copier,
    routes: &'a [Route],
    positions: &'a mut Positions,
    view: View,
    position: Scn,
    /// Just past the position. A commit at exactly this SCN may be both copied and applied, which
    /// is the safe side.
    scn: Scn,
    began: Instant,
    backlog: Backlog,
    /// The ranges that are done once the backlog is settled.
    unsettled: Vec<(Group<'a>, usize)>,
    /// The backlog has rows of an overlay, which may belong to any range.
    overlay_waits: bool,
}

impl<'a> Wave<'a> {
    pub fn new(
        copier: &'a Copier,
        routes: &'a [Route],
        positions: &'a mut Positions,
        view: View,
    ) -> Result<Self> {
        let log = copier.source.log_dialect()?;
        let position = positions.reached.scn;
        let due = routes
            .iter()
            .filter(|route| positions.table(route.name()).snapshot.is_some());
        let mut target_plans: Vec<_> = due.map(|route| route.target_plan.clone()).collect();
        target_plans.dedup_by(|one, next| Arc::ptr_eq(one, next));
        let backlog = Backlog::new(target_plans, &copier.spool);
        Ok(Wave {
            copier,
            routes,
            positions,
            view,
            position,
            scn: log.after(position),
            began: Instant::now(),
            backlog,
            unsettled: Vec::new(),
            overlay_waits: false,
        })
    }

    pub async fn run(mut self) -> Result<()> {
        let outcome = self.copy_all().await;
        for table in self.copier.progress.figures().tables.values_mut() {
            table.scanning = false;
        }
        self.positions.save().await.and(outcome)
    }

    async fn copy_all(&mut self) -> Result<()> {
        let target_plans = self
            .routes
            .chunk_by(|one, next| one.target_plan_index == next.target_plan_index);
        let due = |routes: &'a [Route]| {
            routes
                .iter()
                .filter(|route| self.positions.table(route.name()).snapshot.is_some())
                .collect::<Group<'a>>()
        };
        let groups: Vec<Group<'a>> = target_plans
            .map(due)
            .filter(|group: &Group<'_>| !group.is_empty())
            .collect();
        // Stale children would keep the stream from deleting their parents, so they are not left
        // for a later wave. Nor is a part of a cycle, which the rest needs.
        let is_urgent = groups.iter().enumerate().any(|(place, group)| {
            let target_plan = &group[0].target_plan;
            target_plan.parents().next().is_some() && self.cause(group) >= SnapshotCause::Gap
                || groups[place..]
                    .iter()
                    .any(|later| target_plan.depends_on(&later[0].target_plan))
        });
        let deadline = (!is_urgent).then(|| self.began + WAVE);
        let mut waiting: Vec<&Group<'a>> = groups.iter().collect();
        while !waiting.is_empty() {
            if self.is_over(deadline) {
                return Ok(());
            }
            // Parents come first in the plan, so the first is ready even on a cycle.
            let is_waiting = |parent: &redoflow_core::db::TableName| {
                waiting
                    .iter()
                    .any(|group| group[0].target_plan.table.name == *parent)
            };
            let ready = 1 + waiting[1..]
                .iter()
                .take_while(|group| !group[0].target_plan.parents().any(is_waiting))
                .count();
            let level: Vec<_> = waiting.drain(..ready).collect();
            if !self.copy_level(&level, deadline).await? {
                return Ok(());
            }
            // Only a later table, or the removal of the rows that are gone, could still make room
            // for a row.
            if !is_urgent
                && self
                    .unsettled
                    .iter()
                    .all(|(routes, _)| self.cause(routes) < SnapshotCause::Gap)
            {
                self.settle().await?;
            }
        }
        for group in groups.iter().rev() {
            if self.removes_rows(group) && self.cause(group) >= SnapshotCause::Gap {
                self.prune(group, &self.backlog)
                    .await
                    .map_err(blame(group))?;
            }
        }
        self.settle().await?;
        for group in groups.iter().rev() {
            self.finish(group).await.map_err(blame(group))?;
        }
        Ok(())
    }

    /// A wave goes on for as long as rows wait, since they are of its SCN.
    fn is_over(&self, deadline: Option<Instant>) -> bool {
        self.backlog.is_empty() && deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    async fn settle(&mut self) -> Result<()> {
        if !self.backlog.is_empty() {
            let mut session = self.copier.target.session().await?;
            for route in self
                .routes
                .iter()
                .filter(|route| route.mapping_index == 0 && self.backlog.holds(&route.target_plan))
            {
                session.check_at_once(&route.target_plan.table);
            }
            self.backlog.settle(&mut session).await?;
            session.finish(&[]).await?;
        }
        self.overlay_waits = false;
        for (routes, range) in std::mem::take(&mut self.unsettled) {
            self.note_done(&routes, range);
        }
        Ok(())
    }

    fn note_done(&mut self, routes: &Group<'_>, range: usize) {
        for route in routes {
            if let Some(snapshot) = &mut self.positions.table_mut(route.name()).snapshot {
                snapshot.done.insert(range);
            }
        }
    }

    fn cause(&self, group: &Group<'_>) -> SnapshotCause {
        cause(group, self.positions)
    }

    fn transfers(&self) -> Transfers<'_> {
        Transfers {
            copier: self.copier,
            positions: self.positions,
            view: &self.view,
            scn: self.scn,
            backlog: &self.backlog,
        }
    }

    /// Whether every row that the source lacks is one that the stream would have removed.
    fn removes_rows(&self, group: &Group<'_>) -> bool {
        let target_plan = &group[0].target_plan;
        let mut of_table = self
            .routes
            .iter()
            .filter(|route| route.target_plan.table.name == target_plan.table.name);
        target_plan.entry.deletes
            && !of_table.any(|route| self.positions.table(route.name()).keeps_removed_rows)
    }

    /// False if time ran out first.
    async fn copy_level(
        &mut self,
        level: &[&Group<'a>],
        deadline: Option<Instant>,
    ) -> Result<bool> {
        let mut transfers = Vec::new();
        for group in level {
            self.begin(group).await.map_err(blame(group))?;
            transfers.extend(
                self.transfers()
                    .of_ranges(group)
                    .await
                    .map_err(blame(group))?,
            );
        }
        // Which changes count is decided by `since`, so it is saved before any row is written.
        self.positions.save().await?;
        for group in level {
            self.copy_overlays(group).await.map_err(blame(group))?;
        }
        let copier = &Copier {
            source: self.view.source.clone(),
            ..self.copier.clone()
        };
        let mut left = transfers.len();
        let mut failure = None;
        let mut transfers = transfers.into_iter();
        let copy =
            |(routes, range, transfer)| async move { (routes, range, copier.copy(transfer).await) };
        let mut running: futures::stream::FuturesUnordered<_> = transfers
            .by_ref()
            .take(copier.target.pool().size())
            .map(copy)
            .collect();
        // Those under way are left to finish after a failure, so that none commits unrecorded.
        while let Some((routes, range, outcome)) = running.next().await {
            match outcome.map_err(blame(&routes)) {
                Ok(copied) => {
                    left -= 1;
                    match copied.is_waiting || self.overlay_waits {
                        true => self.unsettled.push((routes, range)),
                        false => self.note_done(&routes, range),
                    }
                }
                Err(error) => {
                    failure = failure
                        .filter(|first: &Error| first.reason != Reason::SnapshotTooOld)
                        .or(Some(error));
                }
            }
            if failure.is_none() && !self.is_over(deadline) {
                running.extend(transfers.next().map(copy));
            }
        }
        failure.map_or(Ok(left == 0), Err)
    }

    /// From here on the table's changes are applied.
    async fn begin(&mut self, group: &Group<'_>) -> Result<()> {
        let target_plan = &group[0].target_plan;
        let source = &self.copier.source;
        if group
            .iter()
            .all(|route| has_begun(self.positions.table(route.name())))
        {
            return Ok(());
        }
        if self.cause(group) >= SnapshotCause::Gap {
            self.open_gap(group).await?;
        }
        for route in group {
            let mapping = route.mapping();
            let ranges = if is_divisible(target_plan) {
                range_count(mapping.table.estimated_rows, source.size())
            } else {
                1
            };
            let cuts = Cuts::choose(source, mapping, ranges).await?;
            let table = self.positions.table_mut(route.name());
            let snapshot = table.snapshot.get_or_insert_default();
            snapshot.column = mapping
                .split
                .as_ref()
                .map_or(String::new(), |column| column.name.clone());
            snapshot.cut_points = cuts.0;
            snapshot.done = Default::default();
            table.since = Some(table.since.unwrap_or(self.scn));
        }
        Ok(())
    }

    async fn open_gap(&self, group: &Group<'_>) -> Result<()> {
        let target_plan = &group[0].target_plan;
        let target = &self.copier.target;
        if target_plan.entry.mode == WriteMode::History {
            let row = history::bare_row(
                target_plan,
                // It sorts before the snapshot's rows.
                Stamp {
                    sequence: -1,
                    ..Stamp::at("gap", self.scn)
                },
                &target.pool().dialect().capabilities().limits,
            )?;
            let mut session = target.session().await?;
            session
                .write(group[0].name(), &target_plan.write, &row)
                .await?;
            session.finish(&[]).await?;
        } else if self.removes_rows(group) {
            target.require_comparable(target_plan)?;
            // A row that is gone may hold a unique value that another now has.
            if target_plan.rows_can_collide() && !target_plan.table.has_children() {
                let backlog = Backlog::new(vec![target_plan.clone()], &self.copier.spool);
                self.prune(group, &backlog).await?;
                let mut session = target.session().await?;
                backlog.settle(&mut session).await?;
                session.finish(&[]).await?;
            }
        }
        Ok(())
    }

    /// Removes the rows that the source lacks.
    async fn prune(&self, group: &Group<'_>, backlog: &Backlog) -> Result<()> {
        let target_plan = &group[0].target_plan;
        if self.cause(group) != SnapshotCause::Removal {
            return self.copier.prune_into(target_plan, backlog).await;
        }
        self.copier.target.require_comparable(target_plan)?;
        let strays = self.copier.find_strays(target_plan).await?;
        self.copier
            .remove_strays(target_plan, strays, backlog, Deleting::Now)
            .await
    }

    /// These rows go first, since no range is done without them.
    async fn copy_overlays(&mut self, group: &Group<'_>) -> Result<()> {
        if let Some(transfer) = self.transfers().of_overlays(group)? {
            self.overlay_waits |= self.copier.copy(transfer).await?.is_waiting;
        }
        Ok(())
    }

    /// It reports the rows that the source lacks, unless it has removed them.
    async fn finish(&mut self, group: &Group<'_>) -> Result<()> {
        let target_plan = &group[0].target_plan;
        let cause = self.cause(group);
        if target_plan.entry.deletes && cause == SnapshotCause::First {
            self.report_strays(target_plan).await?;
        } else if target_plan.entry.deletes
            && cause >= SnapshotCause::Gap
            && !self.removes_rows(group)
        {
            tracing::warn!(
                "{} keeps rows that DDL removed from its source, so this copy has removed none; if deletes were \
                 missed, `redoflow verify` lists those rows too",
                target_plan.table.name
            );
        }
        for route in group {
            let table = self.positions.table_mut(route.name());
            table.snapshot = None;
            table.copied_at = Some(self.position);
            table.may_differ &= cause == SnapshotCause::Fill || route.lets_rows_differ();
            let unfilled = std::mem::take(&mut table.unfilled);
            if route.is_selective() && cause != SnapshotCause::Fill && !unfilled.is_empty() {
                make_fill_due(table, target_plan, unfilled);
            }
        }
        Ok(())
    }

    async fn report_strays(&self, target_plan: &TargetPlan) -> Result<()> {
        let target = self.copier.target.pool();
        let inserted = |mapping: &crate::plan::TableMapping| {
            self.copier
                .progress
                .figures()
                .tables
                .get(&mapping.name)
                .map_or(0, |table| table.counts.written)
        };
        let written: u64 = target_plan.mappings.iter().map(inserted).sum();
        if target_plan.shared
            || target
                .count(&target_plan.owned_rows(target.dialect(), []))
                .await?
                <= written
        {
            return Ok(());
        }
        if let strays @ 1.. = self.copier.find_strays(target_plan).await?.count {
            tracing::warn!(
                "{} has {strays} rows that the source lacks; the table's next copy, as after an edit or some DDL, \
                 removes them, and so does `redoflow verify --repair`; to keep them, set `targetScope`",
                target_plan.table.name
            );
        }
        Ok(())
    }
}

fn has_begun(table: &TableCheckpoint) -> bool {
    let has_ranges_done = table
        .snapshot
        .as_ref()
        .is_some_and(|due| !due.done.is_empty());
    if is_being_filled(table) {
        has_ranges_done
    } else {
        table.since.is_some()
    }
}
