//! Copies tables while the stream runs.
//!
//! Applying pauses, a wave of key ranges is read as of the stream's own position, and applying goes
//! on. So each range is exactly as the changes around it expect, no undo older than one wave is
//! needed, and the redo is mined as it comes, however long the whole copy takes.
//!
//! A source without flashback is read at the place to which a [`super::meeting`] has led.
//!
//! Rows that the target refuses for now wait in one backlog, which is settled before the wave ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use redoflow_core::data::Batch;
use redoflow_core::db::{Action, Relation, Scan, Snapshot, Write};
use redoflow_core::{Error, Reason, Result};
use redoflow_crds::state::stream::{Scn, SnapshotCause, TableCheckpoint};
use redoflow_crds::{Operation, WriteMode};

use super::history::{self, Stamp};
use super::positions::{Positions, is_being_filled, make_fill_due, range_marker};
use super::route::Route;
use crate::copy::{Copier, Cuts, Deleting, Overlay, Transfer, range_count};
use crate::plan::TargetPlan;
use crate::write::Backlog;

/// A wave starts no new range after this.
const WAVE: Duration = Duration::from_secs(10);

pub(super) struct Wave<'a> {
    copier: &'a Copier,
    routes: &'a [Route],
    positions: &'a mut Positions,
    rows: Rows,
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

/// How to read the tables as of the position.
pub(super) struct Rows {
    /// Its source may be a pool of connections that each hold a snapshot.
    pub copier: Copier,
    pub snapshot: Option<Snapshot>,
    /// By the name of their route.
    pub overlays: BTreeMap<String, Arc<Overlay>>,
}

/// The routes of one target plan that have a snapshot due or under way.
type Group<'a> = Vec<&'a Route>;

impl<'a> Wave<'a> {
    pub fn new(
        copier: &'a Copier,
        routes: &'a [Route],
        positions: &'a mut Positions,
        rows: Rows,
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
            rows,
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
        group
            .iter()
            .filter_map(|route| Some(self.positions.table(route.name()).snapshot.as_ref()?.cause))
            .max()
            .unwrap_or_default()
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

    /// Once a selective route has had its rows, a copy changes no more of them than its changes
    /// would, and the columns that are being filled.
    fn write_of(&self, group: &Group<'_>) -> Write {
        let route = group[0];
        let write = &group[0].target_plan.write;
        let tables = || group.iter().map(|route| self.positions.table(route.name()));
        if !route.is_selective() {
            return write.clone();
        }
        if self.cause(group) == SnapshotCause::Fill {
            let is_unfilled = |place: &usize| {
                !write.key.contains(place)
                    && tables().any(|table| table.unfilled.contains(&write.columns[*place].name))
            };
            let unfilled = (0..write.columns.len()).filter(is_unfilled);
            let update_columns = BTreeSet::from_iter(unfilled.chain(write.version))
                .into_iter()
                .collect();
            return Write {
                action: Action::Update,
                update_columns,
                update_when: None,
                ..write.clone()
            };
        }
        let has_had_rows = tables().all(|table| table.copied_at.is_some())
            && route.target_plan.deletion_mark.is_none();
        match [Operation::Insert, Operation::Update]
            .map(|wanted| route.operations.contains(&wanted))
        {
            [true, false] if has_had_rows => write.with_action(Action::Insert),
            [false, true] if has_had_rows => write.with_action(Action::Update),
            _ => write.clone(),
        }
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
            transfers.extend(self.transfers(group).await.map_err(blame(group))?);
        }
        // Which changes count is decided by `since`, so it is saved before any row is written.
        self.positions.save().await?;
        for group in level {
            self.copy_overlays(group).await.map_err(blame(group))?;
        }
        let copier = &self.rows.copier.clone();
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

    /// The ranges that are still to be copied, each with the routes that it is a range of.
    async fn transfers(&self, group: &Group<'a>) -> Result<Vec<(Group<'a>, usize, Transfer)>> {
        let target_plan = &group[0].target_plan;
        let source = &self.copier.source;
        let snapshot = &self.rows.snapshot;
        let mut transfers = Vec::<(Group<'_>, usize, Transfer)>::new();
        let expect_new = self.cause(group) == SnapshotCause::First
            && self.cannot_repeat_rows(target_plan).await?;
        for &route in group {
            let mapping = route.mapping();
            let table = self.positions.table(route.name());
            let due = table
                .snapshot
                .as_ref()
                .expect("a group holds routes with a snapshot");
            let cuts = Cuts(due.cut_points.clone());
            let whole = mapping.rows.scan.clone().at(snapshot.clone());
            self.copier.progress.table(&mapping.name, |figures| {
                figures.scanning = true;
                figures.expected_rows = mapping.table.estimated_rows;
            });
            for range in (0..cuts.ranges()).filter(|range| !due.done.contains(range)) {
                let scan = whole
                    .clone()
                    .and(cuts.predicates(source.dialect(), mapping, range)?);
                let places = if cuts.ranges() == 1 {
                    range_count(mapping.table.estimated_rows, source.size()).min(source.size())
                } else {
                    1
                };
                let scans =
                    Cuts::by_place(source, mapping, scan, snapshot.as_ref(), places).await?;
                if transfers.is_empty() || has_distinct_rows(target_plan) {
                    let transfer = Transfer {
                        expect_new,
                        ..self.empty_transfer(group)?
                    };
                    transfers.push((Vec::new(), range, transfer));
                }
                let (routes, _, transfer) = transfers.last_mut().expect("one was just added");
                routes.push(route);
                transfer
                    .scans
                    .extend(scans.into_iter().map(|scan| (route.mapping_index, scan)));
                transfer.markers.extend(
                    transfer
                        .atomic
                        .then(|| range_marker(&mapping.name, range, table.since)),
                );
            }
        }
        if let Some((_, _, only)) = transfers
            .first_mut()
            .filter(|_| !has_distinct_rows(target_plan))
        {
            only.given_rows = self.overlay_rows(group);
        }
        Ok(transfers)
    }

    fn empty_transfer(&self, group: &Group<'_>) -> Result<Transfer> {
        let target_plan = &group[0].target_plan;
        let mut tail = None;
        if target_plan.entry.mode == WriteMode::History {
            let target = self.copier.target.pool();
            history::finish_row(
                target_plan,
                None,
                Stamp::at("snapshot", self.scn),
                &target.dialect().capabilities().limits,
                tail.insert(Batch::new()),
            )?;
        }
        Ok(Transfer {
            write: self.write_of(group),
            tail,
            backlog: target_plan.is_idempotent().then(|| self.backlog.clone()),
            overlays: self.overlays_of(group).collect(),
            ..Transfer::new(target_plan, Vec::new())
        })
    }

    /// Each with the index of its mapping.
    fn overlays_of(&self, group: &Group<'_>) -> impl Iterator<Item = (usize, Arc<Overlay>)> {
        group.iter().filter_map(|route| {
            let overlay = self.rows.overlays.get(route.name())?;
            Some((route.mapping_index, overlay.clone()))
        })
    }

    fn overlay_rows(&self, group: &Group<'_>) -> Vec<(usize, Batch)> {
        self.overlays_of(group)
            .map(|(mapping, overlay)| (mapping, overlay.rows()))
            .collect()
    }

    /// These rows go first, since no range is done without them.
    async fn copy_overlays(&mut self, group: &Group<'_>) -> Result<()> {
        let given_rows = self.overlay_rows(group);
        if given_rows.is_empty() || !has_distinct_rows(&group[0].target_plan) {
            return Ok(());
        }
        let transfer = Transfer {
            given_rows,
            ..self.empty_transfer(group)?
        };
        self.overlay_waits |= self.copier.copy(transfer).await?.is_waiting;
        Ok(())
    }

    /// Whether rows may be added without a look: the table has none, or its index is sure to refuse
    /// those that it has.
    async fn cannot_repeat_rows(&self, target_plan: &TargetPlan) -> Result<bool> {
        let target = self.copier.target.pool();
        let family = &target_plan.table.family;
        let has_other_spellings = target.dialect().capabilities().limits.any_value
            || target_plan
                .write
                .key_columns()
                .any(|column| column.loose_collation || column.keeps_spelling);
        if !target_plan.is_idempotent()
            || !family.has_heirs() && !family.may_route && !has_other_spellings
        {
            return Ok(true);
        }
        let all_rows = Scan::new(
            target.sql()?,
            Relation::Table(target_plan.table.name.clone()),
            [],
        );
        Ok(!target.has_rows(&all_rows).await?)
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
                .count(&target_plan.owned_rows(target.sql()?, []))
                .await?
                <= written
        {
            return Ok(());
        }
        if let strays @ 1.. = self.copier.find_strays(target_plan).await?.count {
            tracing::warn!(
                "{} has {strays} rows that the source lacks; they stay, unless `redoflow verify --repair` removes them",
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

fn blame<'a>(group: &Group<'a>) -> impl FnOnce(Error) -> Error + use<'a> {
    let mapping = group[0].name();
    move |error| error.of_mapping(mapping)
}

/// Otherwise all its rows go in one transfer, which finds the duplicates among them.
fn has_distinct_rows(target_plan: &TargetPlan) -> bool {
    target_plan.keys_are_unique || target_plan.write.key.is_empty()
}

/// Rows that must be seen together, to find duplicates or to order parents first, go as one range.
fn is_divisible(target_plan: &TargetPlan) -> bool {
    has_distinct_rows(target_plan) && !target_plan.refers_to_itself()
}
