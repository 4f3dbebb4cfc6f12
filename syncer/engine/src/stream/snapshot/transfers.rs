//! What a wave reads for each range of a table, and how it writes that.

use std::collections::BTreeSet;
use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::data::Batch;
use redoflow_core::db::{Action, Relation, Scan, Write};
use redoflow_crds::state::stream::{Scn, SnapshotCause};
use redoflow_crds::{Operation, WriteMode};

use super::View;
use super::group::{Group, cause};
use crate::copy::{Copier, Cuts, Overlay, Transfer, range_count};
use crate::plan::TargetPlan;
use crate::stream::history::{self, Stamp};
use crate::stream::positions::{Positions, range_marker};
use crate::write::Backlog;

pub(super) struct Transfers<'a> {
    pub copier: &'a Copier,
    pub positions: &'a Positions,
    pub view: &'a View,
    /// That of a history's rows.
    pub scn: Scn,
    pub backlog: &'a Backlog,
}

impl Transfers<'_> {
    /// The ranges that are still to be copied, each with the routes that it is a range of.
    pub async fn of_ranges<'a>(
        &self,
        group: &Group<'a>,
    ) -> Result<Vec<(Group<'a>, usize, Transfer)>> {
        let target_plan = &group[0].target_plan;
        let source = &self.copier.source;
        let snapshot = &self.view.snapshot;
        let mut transfers = Vec::<(Group<'_>, usize, Transfer)>::new();
        let expect_new = cause(group, self.positions) == SnapshotCause::First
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
            let overlay = self.view.overlays.get(route.name())?;
            Some((route.mapping_index, overlay.clone()))
        })
    }

    fn overlay_rows(&self, group: &Group<'_>) -> Vec<(usize, Batch)> {
        self.overlays_of(group)
            .map(|(mapping, overlay)| (mapping, overlay.rows()))
            .collect()
    }

    /// `None` if there are no such rows, or if they go with the group's one range.
    pub fn of_overlays(&self, group: &Group<'_>) -> Result<Option<Transfer>> {
        let given_rows = self.overlay_rows(group);
        if given_rows.is_empty() || !has_distinct_rows(&group[0].target_plan) {
            return Ok(None);
        }
        Ok(Some(Transfer {
            given_rows,
            ..self.empty_transfer(group)?
        }))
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
            target.dialect(),
            Relation::Table(target_plan.table.name.clone()),
            [],
        );
        Ok(!target.has_rows(&all_rows).await?)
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
        if cause(group, self.positions) == SnapshotCause::Fill {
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
}

/// Otherwise all its rows go in one transfer, which finds the duplicates among them.
fn has_distinct_rows(target_plan: &TargetPlan) -> bool {
    target_plan.keys_are_unique || target_plan.write.key.is_empty()
}

/// Rows that must be seen together, to find duplicates or to order parents first, go as one range.
pub(super) fn is_divisible(target_plan: &TargetPlan) -> bool {
    has_distinct_rows(target_plan) && !target_plan.refers_to_itself()
}
