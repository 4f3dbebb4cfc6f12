//! How the changes of each route may be netted and written.

use std::collections::BTreeSet;
use std::sync::Arc;

use redoflow_core::db::{Action, Capabilities, Write};

use super::peers::Peers;
use crate::plan::TargetPlan;
use crate::stream::positions::Positions;
use crate::stream::route::Route;

pub(super) struct Rules {
    pub target_plan: Arc<TargetPlan>,
    /// The routes of a group write alike, and are netted as one. It is the index of their first
    /// target plan.
    pub group: usize,
    /// The same for all routes that write one table by one key: the index of the first of them.
    pub table: usize,
    pub peers: Peers,
    pub by_key: Write,
    /// What a write does depends on what the row holds, so its earlier states must be written too.
    pub is_conditional: bool,
    /// There is more to a stored row than the source can give again, so a change of key must move
    /// it.
    pub moves_rows: bool,
    /// New rows may be written after the others. Without transactions that would cost a load more.
    pub can_set_new_rows_apart: bool,
    /// A value that nobody can read any more may be `Absent`, and is then kept as the target has
    /// it.
    pub may_lack_values: bool,
    /// Nothing at the source keeps two rows from having one key of the target.
    pub may_share_keys: bool,
    /// The source used to, and the spec does not say which of two such rows is to win. So they stop
    /// the stream.
    pub refuses_shared_keys: bool,
    /// The places of the columns in which the source may swap unique values by way of a third.
    /// Empty where the conditions of a write forbid repeating that.
    pub unique_places: Arc<[usize]>,
}

impl Rules {
    /// By route.
    pub fn of(routes: &[Route], positions: &Positions, target: &Capabilities) -> Arc<[Rules]> {
        let groups = Vec::from_iter(routes.iter().map(|route| group_of(route, routes)));
        let mut all = Vec::new();
        for (route, &group) in routes.iter().zip(&groups) {
            let target_plan = &route.target_plan;
            let write = &target_plan.write;
            let has_same_key = |other: &Route| {
                other.target_plan.table.name == target_plan.table.name
                    && other
                        .target_plan
                        .write
                        .key_columns()
                        .eq(write.key_columns())
            };
            let is_conditional = write.is_conditional();
            let peers = Peers::of(routes, &groups, &all);
            all.push(Rules {
                target_plan: target_plan.clone(),
                group,
                table: routes
                    .iter()
                    .position(has_same_key)
                    .expect("the route itself has"),
                by_key: write.by_key(Action::Delete),
                is_conditional,
                moves_rows: is_conditional
                    || peers.are_unlike
                    || target_plan.deletion_mark.is_some()
                    || target_plan.has_unmapped_columns()
                    || target_plan.table.has_children()
                    || target_plan.table.watches_deletes,
                can_set_new_rows_apart: target.has_transactions()
                    && !target_plan.refers_to_itself(),
                may_lack_values: target_plan.is_idempotent()
                    && !(0..route.inputs.len()).all(|input| route.is_logged(input)),
                may_share_keys: !target_plan.keys_are_unique
                    || target_plan.shared && write.scope.is_none(),
                refuses_shared_keys: positions.table(route.name()).has_lost_key
                    && !target_plan.keys_are_unique
                    && target_plan.mappings.len() == 1
                    && !target_plan.shared
                    && target_plan.entry.table.primary_key.is_empty()
                    && write.version.is_none(),
                unique_places: if is_conditional {
                    Arc::default()
                } else {
                    unique_places(target_plan)
                },
                peers,
            });
        }
        all.into()
    }

    /// The same for all peers, whose writes may need each other's keys, and lower for a parent.
    pub fn rank(&self, all: &[Rules]) -> usize {
        all[self.peers.routes[0]].group
    }

    pub fn marks(&self) -> bool {
        self.target_plan.deletion_mark.is_some()
    }
}

/// Entries that write different source tables to one table in the same way are as good as one.
fn group_of(route: &Route, routes: &[Route]) -> usize {
    let plan = &route.target_plan;
    if !plan.shared || !plan.is_idempotent() {
        return route.target_plan_index;
    }
    let writers: Vec<&Route> = routes
        .iter()
        .filter(|other| other.target_plan.table.name == plan.table.name)
        .collect();
    let sources: BTreeSet<usize> = writers.iter().map(|other| other.table).collect();
    let is_alike = |other: &&Route| {
        other.target_plan.write == plan.write
            && other.target_plan.deletion_mark == plan.deletion_mark
            && other.operations == route.operations
    };
    if sources.len() == writers.len() && writers.iter().all(is_alike) {
        writers[0].target_plan_index
    } else {
        route.target_plan_index
    }
}

/// An index on an expression or a computed column may depend on any of them.
fn unique_places(target_plan: &TargetPlan) -> Arc<[usize]> {
    let TargetPlan { table, write, .. } = target_plan;
    let indexed = || {
        table
            .indexes
            .iter()
            .filter(|index| index.unique)
            .flat_map(|index| &index.columns)
    };
    let is_computed = |name: &String| table.column(name).is_some_and(|column| column.generated);
    let has_unknown_index = table.has_other_unique_index || indexed().any(is_computed);
    let is_unique = |place: &usize| {
        has_unknown_index || indexed().any(|name| *name == write.columns[*place].name)
    };
    write
        .update_columns
        .iter()
        .copied()
        .filter(is_unique)
        .collect()
}
