//! The tables that an attempt follows, and how far each of them has come.

use std::collections::BTreeMap;

use jiff::Timestamp;
use redoflow_core::log::{Commit, Layout, LogDialect, RowFormat};
use redoflow_core::{Error, error};
use redoflow_crds::state::stream::{Scn, SnapshotCause, TableCheckpoint};

use crate::Context;
use crate::stream::dropped::warn_of_loss;
use crate::stream::positions::Positions;
use crate::stream::renamed::{has_lost_its_name, note_rename};
use crate::stream::renamed_key::with_key_as_planned;
use crate::stream::route::Route;
use crate::stream::way_out;

/// A route is named by its index in `routes`, and a captured table by its index in the
/// subscription.
pub(in crate::stream) struct Tables {
    pub routes: Vec<Route>,
    pub positions: Positions,
    /// The plan has seen the DDL up to here.
    pub planned_scn: Scn,
    pub log: &'static dyn LogDialect,
    pub(super) context: Context,
    pub(super) current: Current,
    /// By route. Empty from a commit to the next transaction, since a snapshot may change the
    /// checkpoints meanwhile.
    pub(super) views: Vec<View>,
    /// The routes of each captured table.
    pub(super) by_table: Vec<Vec<usize>>,
    /// By route, how often DDL may have changed values that its log lacks. What was remembered of
    /// its rows before is void.
    pub(super) generations: Vec<u32>,
    /// The mappings of each dropped table whose changes cannot be applied, until a change of it has
    /// been reported.
    dropped: BTreeMap<usize, Vec<String>>,
}

/// A route's copy of what its checkpoint says, as that is needed for every change.
pub(super) struct View {
    pub since: Option<Scn>,
    /// With the key's columns named as in the plan.
    layout: Layout,
    layout_scn: Scn,
    /// See [`Route::leading_layout`]. It fits the changes committed after its SCN.
    leading: Option<(Layout, Scn)>,
    pub doubts_key: bool,
    pub takes_values_from_target: bool,
    pub has_lost_its_name: bool,
}

/// The source transaction that is being applied.
#[derive(Default)]
pub(super) struct Current {
    pub scn: Scn,
    pub xid: String,
    pub time: Option<Timestamp>,
}

impl Tables {
    pub fn new(
        context: &Context,
        routes: Vec<Route>,
        positions: Positions,
        planned_scn: Scn,
        log: &'static dyn LogDialect,
    ) -> Tables {
        let count = routes
            .iter()
            .map(|route| route.table + 1)
            .max()
            .unwrap_or(0);
        let mut by_table = vec![Vec::new(); count];
        for (index, route) in routes.iter().enumerate() {
            by_table[route.table].push(index);
        }
        Tables {
            generations: vec![0; routes.len()],
            routes,
            positions,
            planned_scn,
            log,
            context: context.clone(),
            current: Current::default(),
            views: Vec::new(),
            by_table,
            dropped: BTreeMap::new(),
        }
    }

    /// Takes the mappings of each table that is captured after those with routes.
    pub fn watch_dropped(&mut self, tables: impl Iterator<Item = Vec<String>>) {
        for mappings in tables {
            self.dropped.insert(self.by_table.len(), mappings);
            self.by_table.push(Vec::new());
        }
    }

    pub(super) fn report_dropped(&mut self, changed: &[usize]) {
        for table in changed {
            for mapping in self.dropped.remove(table).unwrap_or_default() {
                warn_of_loss(
                    &self.context,
                    &mapping,
                    &self.log.describe(self.current.scn),
                );
            }
        }
    }

    pub(super) fn begin_transaction(&mut self, commit: &Commit, time: Option<Timestamp>) {
        if self.views.is_empty() {
            self.refresh_views();
        }
        self.current = Current {
            scn: commit.scn,
            xid: commit.xid.clone(),
            time,
        };
    }

    pub(super) fn refresh_views(&mut self) {
        self.views = (0..self.routes.len())
            .map(|route| self.view_of(route))
            .collect();
    }

    pub(super) fn refresh_view(&mut self, route: usize) {
        self.views[route] = self.view_of(route);
    }

    fn view_of(&self, index: usize) -> View {
        let route = &self.routes[index];
        let table = self.checkpoint(index);
        let leading_scn = table.leading_columns.as_ref().map(|leading| leading.scn);
        View {
            since: route.applies_since(table),
            has_lost_its_name: has_lost_its_name(table),
            layout: with_key_as_planned(route, Layout(table.layout.clone())),
            layout_scn: table.layout_scn,
            leading: route.leading_layout(table).zip(leading_scn),
            takes_values_from_target: route.takes_values_from_target(table),
            doubts_key: table.key_doubted_at.is_some(),
        }
    }

    pub(super) fn checkpoint(&self, route: usize) -> &TableCheckpoint {
        self.positions.table(self.routes[route].name())
    }

    pub(super) fn checkpoint_mut(&mut self, route: usize) -> &mut TableCheckpoint {
        self.positions.table_mut(self.routes[route].name())
    }

    pub(super) fn has_reached_plan(&self) -> bool {
        self.positions.reached.scn >= self.planned_scn
    }

    /// Whether the current transaction committed after the plan was made.
    pub(super) fn is_past_plan(&self) -> bool {
        self.current.scn > self.planned_scn
    }

    /// Whether the current transaction counts for this route.
    pub(super) fn takes(&self, route: usize) -> bool {
        let view = &self.views[route];
        !view.has_lost_its_name && view.since.is_some_and(|since| since <= self.current.scn)
    }

    /// Whether the route waits for a snapshot to begin.
    pub(super) fn is_stale(&self, route: usize) -> bool {
        self.checkpoint(route).since.is_none()
    }

    pub(super) fn row_format(&self, index: usize) -> RowFormat<'_> {
        let route = &self.routes[index];
        let view = &self.views[index];
        let layout_fits = view.layout.is_known() && view.layout_scn < self.current.scn;
        let leading = view
            .leading
            .as_ref()
            .filter(|(_, scn)| !layout_fits && *scn < self.current.scn);
        RowFormat {
            leading: leading.map(|(layout, _)| layout),
            inputs: &route.inputs,
            logging: &route.logging,
            layout: &view.layout,
            layout_fits,
        }
    }

    pub(super) fn copy_again(&mut self, route: usize, why: &str) {
        self.copy_again_for(route, SnapshotCause::Gap, why);
    }

    pub(super) fn copy_again_for(&mut self, index: usize, cause: SnapshotCause, why: &str) {
        if !self.takes(index) {
            return;
        }
        let route = &self.routes[index];
        if route.is_dropped {
            return warn_of_loss(
                &self.context,
                route.name(),
                &self.log.describe(self.current.scn),
            );
        }
        self.positions.copy_again_for(route.name(), cause, why);
        self.refresh_since(index);
    }

    pub(super) fn refresh_since(&mut self, route: usize) {
        self.views[route].since = self.routes[route].applies_since(self.checkpoint(route));
        self.views[route].takes_values_from_target =
            self.routes[route].takes_values_from_target(self.checkpoint(route));
    }

    /// For a stream that has come as far as its plan. True if that has tables under their former
    /// names.
    pub fn give_up_renamed(&mut self) -> bool {
        for route in self.routes.iter().filter(|route| route.is_renamed) {
            note_rename(self.positions.table_mut(route.name()));
        }
        self.routes.iter().any(|route| route.is_renamed)
    }

    /// Once the stream has come as far as its plan, the keys and partitions that the plan has found
    /// are those that count.
    pub(super) fn catch_up_with_plan(&mut self) {
        if !self.has_reached_plan() {
            return;
        }
        for route in &self.routes {
            let table = self.positions.table(route.name());
            let is_enforced = route.target_plan.keys_are_unique
                && table
                    .key_doubted_at
                    .is_some_and(|scn| scn <= self.planned_scn);
            let has_other_partitions =
                route.object_ids.len() > 1 && route.object_ids != table.object_ids;
            let has_passed_leading = table.leading_columns.is_some()
                && !table.layout.is_empty()
                && table.layout_scn <= self.positions.reached.scn;
            // A log without DDL has now given the last values of the columns that are gone.
            let has_passed_layout =
                !table.signature.is_empty() && table.layout != route.planned_layout.0;
            if has_passed_layout {
                let table = self.positions.table_mut(route.name());
                table.layout.clone_from(&route.planned_layout.0);
            }
            if has_passed_leading {
                self.positions.table_mut(route.name()).leading_columns = None;
            }
            if is_enforced {
                let table = self.positions.table_mut(route.name());
                table.key_doubted_at = None;
                table.has_lost_key = false;
            }
            if has_other_partitions {
                self.positions
                    .table_mut(route.name())
                    .object_ids
                    .clone_from(&route.object_ids);
            }
        }
    }

    pub(super) fn lacks_logging(&self, route: &Route) -> Error {
        let table = &route.mapping().table.name;
        let place = route.log.describe(self.current.scn);
        let fix = route.log.enable_logging(table);
        let way_out = way_out(&self.context);
        error!(
            SupplementalLoggingOff,
            "the commit at {place} changed {table} while it did not log whole rows; run `{fix}` if it still does not, and {way_out}"
        )
        .of_mapping(route.name())
    }
}
