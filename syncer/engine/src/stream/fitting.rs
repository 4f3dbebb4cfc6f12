//! Fits the tables' saved checkpoints to a new plan, after edits of the spec and tables that have
//! come or gone.

use std::collections::BTreeMap;

use redoflow_core::log::Effect;
use redoflow_core::names;
use redoflow_crds::state::stream::{Scn, SnapshotCause, StreamCheckpoint, TableCheckpoint};
use redoflow_crds::{ColumnMapping, Operation};
use serde_json::json;

use super::aside::{is_joining, target_of};
use super::positions::{
    copy_again, is_untouched, make_due, make_seamless_due, repeated_snapshot, sound_since,
};
use super::renamed::has_lost_its_name;
use super::route::Route;
use super::start::Start;
use crate::plan::Filled;

const MOST_DEPARTED: usize = 2000;

pub(super) struct Fitting<'a> {
    pub start: &'a Start<'a>,
    /// For a stream that begins without a snapshot, the SCN from which it applies commits.
    pub first_scn: Option<Scn>,
    pub now: Scn,
}

impl Fitting<'_> {
    /// Gives each mapping a checkpoint that fits it. True if some table was not being followed
    /// before.
    pub fn fit_tables(&self, checkpoint: &mut StreamCheckpoint) -> bool {
        let mut saved = std::mem::take(&mut checkpoint.tables);
        let mut has_new_table = false;
        for route in self.start.routes {
            let earlier = saved.remove(route.name());
            let has_new_name = earlier.is_none();
            let earlier =
                earlier.or_else(|| self.take_over_from_former_name(route, &mut saved, checkpoint));
            let mut table = match earlier {
                Some(table) if !has_new_name && self.fits(route, &table) => table,
                Some(mut table) if self.is_only_edited(route, &table) => {
                    make_seamless_due(&mut table);
                    table
                }
                earlier => {
                    has_new_table = true;
                    let mut table = self.begin_anew(route, earlier.as_ref(), &saved, checkpoint);
                    if let Some(earlier) = earlier.filter(|it| self.has_only_new_key(route, it)) {
                        self.try_unread_changes(&mut table, earlier);
                    }
                    table
                }
            };
            self.follow_plan(route, &mut table);
            checkpoint.tables.insert(route.name().to_owned(), table);
        }
        for (mapping, table) in saved {
            if self.start.findings.held.contains_key(&mapping) {
                checkpoint.tables.insert(mapping, table);
            } else if !is_untouched(&table) {
                tracing::warn!(
                    "{mapping} has left the stream; the target keeps its rows as of {}, without any later change",
                    self.start
                        .dialect
                        .describe(checkpoint.scn().unwrap_or_default())
                );
                note_departure(&mut checkpoint.departed, &mapping);
            }
        }
        has_new_table
    }

    fn is_created(&self, route: &Route) -> bool {
        self.start.created.contains(&route.target_plan.table.name)
    }

    fn fits(&self, route: &Route, table: &TableCheckpoint) -> bool {
        table.fingerprint == self.fingerprint(route)
            && !self.is_created(route)
            && !route.mapping().has_left_zone(&table.zone)
    }

    /// The same rows are in the same places, so the changes that are still unread can be applied by
    /// the new mapping.
    fn is_only_edited(&self, route: &Route, table: &TableCheckpoint) -> bool {
        table.pairing == self.pairing(route)
            && !has_lost_its_name(table)
            && !self.is_created(route)
            && !route.mapping().has_left_zone(&table.zone)
    }

    /// For a mirror whose pairing has changed: its source is the same, and the target has its rows.
    fn has_only_new_key(&self, route: &Route, table: &TableCheckpoint) -> bool {
        route.target_plan.is_idempotent()
            && table.source_id == route.mapping().table.id
            && !has_lost_its_name(table)
            && !self.is_created(route)
            && !route.mapping().has_left_zone(&table.zone)
    }

    /// The redo has whole rows, so a change finds its row by any key.
    fn try_unread_changes(&self, table: &mut TableCheckpoint, earlier: TableCheckpoint) {
        let sound_since = sound_since(&earlier);
        let Some(due) = repeated_snapshot(table).filter(|_| sound_since.is_some()) else {
            return;
        };
        due.sound_since = sound_since;
        due.is_tentative = true;
        table.key_doubted_at = Some(self.now);
        table.layout = earlier.layout;
        table.layout_scn = earlier.layout_scn;
        table.leading_columns = earlier.leading_columns;
        table.object_ids = earlier.object_ids;
    }

    /// The checkpoint of a table that was renamed, and whose entry now has the new name. Its unread
    /// changes are still in the log. A group that is set aside has a position of its own, which the
    /// new mapping would not get.
    fn take_over_from_former_name(
        &self,
        route: &Route,
        saved: &mut BTreeMap<String, TableCheckpoint>,
        checkpoint: &mut StreamCheckpoint,
    ) -> Option<TableCheckpoint> {
        let is_aside = |mapping: &String| {
            checkpoint
                .set_aside
                .values()
                .any(|group| group.mappings.contains(mapping))
        };
        let (former, _) = saved.iter().find(|(mapping, table)| {
            self.is_former_name(route, mapping, table)
                && (self.is_only_edited(route, table)
                    || is_from_0_1_0(table) && self.fits(route, table))
                && !is_aside(mapping)
        })?;
        let former = former.clone();
        note_departure(&mut checkpoint.departed, &former);
        let table = saved.remove(&former)?;
        Some(TableCheckpoint {
            pairing: self.pairing(route),
            ..table
        })
    }

    /// Whether `mapping` has left the plan, and had the route's two tables.
    fn is_former_name(&self, route: &Route, mapping: &str, table: &TableCheckpoint) -> bool {
        let id = &route.mapping().table.id;
        let has_left = !self
            .start
            .routes
            .iter()
            .any(|route| route.name() == mapping);
        let has_same_source = if is_from_0_1_0(table) {
            table.fingerprint == self.fingerprint(route)
        } else {
            table.source_id == *id
        };
        !id.is_empty()
            && has_same_source
            && has_left
            && target_of(mapping) == target_of(route.name())
    }

    /// Where tables have no ids, any that has just left the route's target may be the route's own
    /// under its former name. The rows that it has lost since are then still in the target.
    fn may_have_new_name(&self, route: &Route, others: &BTreeMap<String, TableCheckpoint>) -> bool {
        let routes = self.start.routes;
        let has_left = |mapping: &&str| {
            !routes.iter().any(|it| it.name() == *mapping)
                && !self.start.findings.held.contains_key(*mapping)
        };
        let left = others.iter().filter(|(_, table)| !is_untouched(table));
        let left = left.map(|(mapping, _)| mapping.as_str()).filter(has_left);
        let dropped = routes.iter().filter(|it| it.is_dropped).map(Route::name);
        route.log.knows_tables_by_name()
            && (left.chain(dropped)).any(|mapping| target_of(mapping) == target_of(route.name()))
    }

    /// `earlier` is the mapping's own checkpoint, and `others` are those that no mapping has taken
    /// yet.
    fn begin_anew(
        &self,
        route: &Route,
        earlier: Option<&TableCheckpoint>,
        others: &BTreeMap<String, TableCheckpoint>,
        checkpoint: &StreamCheckpoint,
    ) -> TableCheckpoint {
        let id = &route.mapping().table.id;
        let renamed = others
            .iter()
            .find(|(mapping, other)| self.is_former_name(route, mapping, other));
        let former = earlier.or(renamed.map(|(_, other)| other));
        let was_written = former.is_some()
            || checkpoint.departed.contains(&names::digest([route.name()]))
            || self.may_have_new_name(route, others);
        let has_rows = was_written && !self.is_created(route);
        let has_removed_rows = |former: &TableCheckpoint| {
            former.keeps_removed_rows || !former.source_id.is_empty() && former.source_id != *id
        };
        let mut table = TableCheckpoint {
            since: self.first_scn,
            joining: checkpoint.position.is_some() && self.has_turned_up(route, earlier),
            // Without a checkpoint, nothing shows that the target has kept none.
            keeps_removed_rows: has_rows && former.is_none_or(has_removed_rows),
            ..TableCheckpoint::default()
        };
        if self.first_scn.is_none() {
            make_due(
                &mut table,
                if has_rows {
                    SnapshotCause::Gap
                } else {
                    SnapshotCause::First
                },
            );
        }
        table
    }

    fn follow_plan(&self, route: &Route, table: &mut TableCheckpoint) {
        let mapping = route.mapping();
        if table.layout.is_empty() {
            table.layout = self.start.stored[route.table].layout.0.clone();
            table.layout_scn = self.now;
        }
        if !route.target_plan.keys_are_unique {
            // A checkpoint that is new, or from 0.1.0, has filled nothing and does not tell.
            table.has_lost_key |= table.key_doubted_at.is_none() && !table.filled.is_empty();
            table.key_doubted_at = Some(self.now);
        }
        table.fingerprint = self.fingerprint(route);
        table.pairing = self.pairing(route);
        table.keeps_removed_rows &= !route.operations.contains(&Operation::Truncate);
        table.may_differ |= route.lets_rows_differ();
        table.columns.clone_from(&mapping.layout);
        table.zone.clone_from(&mapping.zone);
        table.source_id.clone_from(&mapping.table.id);
        let filled = Filled::by(mapping);
        table.filled = filled.all;
        table.never_null = filled.never_null;
        table.unique_key = route.target_plan.unique_key();
        self.follow_signature(route, table);
        route.refresh_stale_columns(table);
    }

    /// Makes up for what a log does not show.
    fn follow_signature(&self, route: &Route, table: &mut TableCheckpoint) {
        if route.is_dropped {
            return;
        }
        table.has_unlogged_cascades = self.start.stored[route.table].has_unlogged_cascades;
        let signature = &self.start.stored[route.table].signature;
        let earlier = std::mem::replace(&mut table.signature, signature.clone());
        if earlier.is_empty() || is_untouched(table) {
            return;
        }
        for effect in route.log.effects_between(&earlier, signature) {
            match effect {
                // A name that is given up may come back for another column.
                Effect::AddFilled(column) | Effect::Drop(column) => {
                    _ = table.stale_columns.insert(column)
                }
                Effect::ConstraintLifted => {
                    table.key_doubted_at = Some(self.start.observation.clock.scn)
                }
                Effect::RowsRemoved if route.operations.contains(&Operation::Truncate) => {
                    let why = "DDL may have removed rows that are not in the log";
                    copy_again(table, route.name(), SnapshotCause::Removal, why);
                }
                Effect::RowsRemoved => table.keeps_removed_rows = true,
                _ => {
                    let why = "it may have changes that are not in the log";
                    copy_again(table, route.name(), SnapshotCause::Gap, why);
                }
            }
        }
    }

    /// Whether only a wildcard selects the table, and it is not the one that `earlier` was
    /// streaming.
    fn has_turned_up(&self, route: &Route, earlier: Option<&TableCheckpoint>) -> bool {
        let is_streamed = earlier.is_some_and(|earlier| {
            !is_joining(earlier)
                && (earlier.source_id.is_empty() || earlier.source_id == route.mapping().table.id)
        });
        !is_streamed && route.is_matched
    }

    /// Columns that are matched by name are left out, so that an added one needs no snapshot.
    fn fingerprint(&self, route: &Route) -> String {
        let entry = &route.target_plan.entry;
        let spec = &entry.table;
        let mut settings = json!([
            listed_columns(route),
            spec.exclude_columns,
            spec.filter,
            spec.update_columns,
            key_of(route),
            entry.mode
        ]);
        let overrides = &route.mapping().overrides;
        if !overrides.is_empty() {
            settings = json!([settings, overrides]);
        }
        self.digest_with_tables(route, &settings)
    }

    fn pairing(&self, route: &Route) -> String {
        let sources = route
            .mapping()
            .key_sources
            .as_ref()
            .map(|key| Vec::from_iter(key.iter().map(|column| &column.name)));
        // An edit of a computed key's expression would give the rows other keys.
        let computed = sources
            .is_none()
            .then(|| [listed_columns(route), route.mapping().overrides.clone()].concat());
        self.digest_with_tables(
            route,
            &json!([
                key_of(route),
                sources,
                computed,
                route.target_plan.entry.mode
            ]),
        )
    }

    fn digest_with_tables(&self, route: &Route, rest: &serde_json::Value) -> String {
        let target = &self.start.plan.target.server().identity;
        names::digest([
            &route.mapping().table.id,
            target,
            &route.target_plan.table.id,
            &rest.to_string(),
        ])
    }
}

/// Only its fingerprint tells which tables it was of.
fn is_from_0_1_0(table: &TableCheckpoint) -> bool {
    table.source_id.is_empty() && table.pairing.is_empty()
}

/// Without their types, which change no column that exists.
fn listed_columns(route: &Route) -> Vec<ColumnMapping> {
    let listed = &route.target_plan.entry.table.columns;
    listed.iter().map(ColumnMapping::without_type).collect()
}

fn key_of(route: &Route) -> Vec<&str> {
    route
        .target_plan
        .write
        .key_columns()
        .map(|column| column.name.as_str())
        .collect()
}

pub(super) fn note_departure(departed: &mut Vec<String>, mapping: &str) {
    let digest = names::digest([mapping]);
    departed.retain(|other| *other != digest);
    departed.push(digest);
    departed.drain(..departed.len().saturating_sub(MOST_DEPARTED));
}
