//! What DDL on the source means for the layouts, the plan and the target's rows.

use std::collections::BTreeMap;

use redoflow_core::log::{Effect, Layout};
use redoflow_core::{Reason, Result};
use redoflow_crds::state::stream::{LeadingColumns, Scn, SnapshotCause, TableCheckpoint};
use redoflow_crds::{Operation, WriteMode};

use super::recorder::Recorder;
use super::tables::Tables;
use crate::stream::positions::is_untouched;
use crate::stream::renamed::note_rename;
use crate::stream::route::Route;
use crate::write::Target;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::stream) enum Replan {
    /// A table was made, dropped or renamed, perhaps under a pattern.
    IfTablesDiffer,
    Surely,
    /// A history is to get the values of a column that was gone again when the plan was made.
    EvenIfSeen,
}

pub(super) struct DdlFollower {
    target: Target,
    /// By route, how many partitions the redo has added between its checkpoint and its plan.
    added_partitions: BTreeMap<usize, usize>,
}

impl DdlFollower {
    pub fn new(target: &Target) -> DdlFollower {
        DdlFollower {
            target: target.clone(),
            added_partitions: BTreeMap::new(),
        }
    }

    /// `table` is `None` for DDL on a table that is not captured.
    pub async fn follow(
        &mut self,
        tables: &mut Tables,
        recorder: &mut Recorder,
        table: Option<usize>,
        effects: &[Effect],
    ) -> Result<Option<Replan>> {
        for effect in effects {
            follow_effect_on_others(tables, effect);
        }
        let Some(table) = table else {
            return Ok(Some(Replan::IfTablesDiffer));
        };
        for route in tables.by_table[table].clone() {
            let spelt = respelt(tables, route, effects);
            if spelt
                .iter()
                .any(|it| may_change_unlogged_values(&tables.routes[route], it))
            {
                tables.generations[route] += 1;
            }
            follow_columns(tables, route, &spelt);
            for effect in effects {
                match effect {
                    Effect::Truncate => self.truncate(tables, recorder, route).await?,
                    Effect::RowsRemoved if applies_removal(tables, route) => tables.copy_again_for(
                        route,
                        SnapshotCause::Removal,
                        "DDL removed rows without redo",
                    ),
                    Effect::RowsChanged => {
                        tables.copy_again(route, "DDL changed its rows without redo")
                    }
                    Effect::Converted(column) => follow_conversion(tables, route, column),
                    Effect::PartitionAdded => self.count_partition(tables, route),
                    Effect::TableReplaced => follow_rename(tables, route),
                    Effect::ConstraintLifted => doubt_key(tables, route),
                    Effect::Logging if !was_logging_forced(tables) => {
                        tables.copy_again(route, "it may have been loaded while it was NOLOGGING")
                    }
                    Effect::RowsMoved if tables.routes[route].is_keyed_by_rowid() => {
                        tables.copy_again(route, "its ROWIDs have changed")
                    }
                    _ => {}
                }
            }
        }
        if tables.by_table[table]
            .iter()
            .any(|route| misses_new_column(tables, *route, effects))
        {
            return Ok(Some(Replan::EvenIfSeen));
        }
        Ok((effects != [Effect::Truncate]).then_some(Replan::Surely))
    }

    /// A partition that has come and gone between two plans had an id that neither knows, so its
    /// rows were not seen.
    fn count_partition(&mut self, tables: &Tables, index: usize) {
        let route = &tables.routes[index];
        let known = &tables.positions.table(route.name()).object_ids;
        if tables.is_past_plan() || known.is_empty() {
            return;
        }
        let surviving = route.object_ids.difference(known).count();
        let added = self.added_partitions.entry(index).or_default();
        *added += 1;
        if *added > surviving && route.outlives_rows() && tables.takes(index) {
            let message = format!(
                "{}: a partition was added and removed again while the stream was behind, so the target lacks any rows \
 that it had; keep the stream running while partitions are maintained",
                route.name()
            );
            tables
                .context
                .progress
                .warn(Reason::RedoUnreadable, route.name(), message);
        }
    }

    async fn truncate(
        &self,
        tables: &mut Tables,
        recorder: &mut Recorder,
        index: usize,
    ) -> Result<()> {
        recorder.corrections.pass_truncate(&tables.routes[index]);
        if !applies_removal(tables, index) || !tables.takes(index) {
            return Ok(());
        }
        let target_plan = tables.routes[index].target_plan.clone();
        if target_plan.entry.mode == WriteMode::History {
            return recorder.add_truncate_to_history(tables, index);
        } else if target_plan.mappings.len() > 1
            || target_plan.shared && target_plan.write.scope.is_none()
        {
            tables.copy_again_for(
                index,
                SnapshotCause::Removal,
                "it was truncated, and its target has the rows of other tables too",
            );
            return Ok(());
        }
        self.target
            .confirm_ownership(&target_plan)
            .await
            .map_err(|error| error.of_mapping(tables.routes[index].name()))?;
        recorder.journal.truncate(index);
        // The transaction may go on to fill the table, and those rows are to stay.
        recorder.journal.begin_transaction();
        Ok(())
    }
}

/// A look ahead does not commit before DDL, so only memory has the values that it has passed.
fn may_change_unlogged_values(route: &Route, effect: &Effect) -> bool {
    let is_unlogged = |name: &String| {
        let mut inputs = route.inputs.iter().enumerate();
        inputs.any(|(input, column)| column.name == *name && !route.is_logged(input))
    };
    match effect {
        Effect::Add(name, _)
        | Effect::AddFilled(name)
        | Effect::Modify(name, _)
        | Effect::Drop(name)
        | Effect::SetUnused(name) => is_unlogged(name),
        Effect::Rename(old, new) => is_unlogged(old) || is_unlogged(new),
        Effect::DropUnused
        | Effect::PartitionAdded
        | Effect::ConstraintLifted
        | Effect::IndexDropped
        | Effect::Altered => false,
        _ => true,
    }
}

/// Some DDL on one table concerns the routes of others.
fn follow_effect_on_others(tables: &mut Tables, effect: &Effect) {
    for route in 0..tables.routes.len() {
        let table = &tables.routes[route].mapping().table;
        match effect {
            Effect::Exchange(other) if table.name.name == *other => {
                tables.copy_again(route, "its rows were exchanged with a partition");
            }
            // The redo need not say whose index it was.
            Effect::IndexDropped if table.primary_key().is_none() => doubt_key(tables, route),
            _ => {}
        }
    }
}

/// Whether rows that DDL removes are to leave the target too. If not, it notes that the target has
/// such rows.
fn applies_removal(tables: &mut Tables, index: usize) -> bool {
    let route = &tables.routes[index];
    let applies = route.operations.contains(&Operation::Truncate);
    if !applies && !is_untouched(tables.positions.table(route.name())) {
        tables.checkpoint_mut(index).keeps_removed_rows = true;
        tables.refresh_since(index);
    }
    applies
}

fn follow_conversion(tables: &mut Tables, index: usize, column: &str) {
    let route = &tables.routes[index];
    let Some(columns) = route.fill_after_conversion(column) else {
        return tables.copy_again(index, "DDL changed its rows without redo");
    };
    if !tables.takes(index) {
        return;
    }
    let is_planned = !tables.is_past_plan();
    let table = tables.positions.table_mut(route.name());
    table.stale_columns.extend(columns);
    // See `follow_columns`.
    if is_planned {
        route.refresh_stale_columns(table);
    }
    tables.refresh_view(index);
}

/// A table that the plan still has under this name has got it back since.
fn follow_rename(tables: &mut Tables, index: usize) {
    let route = &tables.routes[index];
    if tables.takes(index) && (route.is_renamed || route.is_matched && tables.is_past_plan()) {
        note_rename(tables.positions.table_mut(route.name()));
        tables.views[index].has_lost_its_name = true;
    }
}

/// The constraint may be back by now, and the plan then knows nothing of the rows that shared a key
/// meanwhile.
fn doubt_key(tables: &mut Tables, route: usize) {
    let table = tables.positions.table_mut(tables.routes[route].name());
    table.key_doubted_at = Some(tables.current.scn);
    table.has_lost_key |= tables.routes[route].target_plan.keys_are_unique;
    tables.views[route].doubts_key = true;
}

fn was_logging_forced(tables: &Tables) -> bool {
    tables
        .positions
        .checkpoint
        .logging_forced_since
        .is_some_and(|since| since <= tables.current.scn)
}

fn misses_new_column(tables: &Tables, index: usize, effects: &[Effect]) -> bool {
    let route = &tables.routes[index];
    let is_missed = |effect: &Effect| match effect {
        Effect::Add(name, _) | Effect::Rename(_, name) => {
            !route.logging.places.iter().any(|(own, _)| own == name)
        }
        _ => false,
    };
    route.target_plan.entry.mode == WriteMode::History && effects.iter().any(is_missed)
}

fn respelt(tables: &Tables, route: usize, effects: &[Effect]) -> Vec<Effect> {
    if !tables.log.ignores_case_of_columns() {
        return effects.to_vec();
    }
    let layout = Layout(tables.checkpoint(route).layout.clone());
    effects.iter().map(|it| layout.respell(it)).collect()
}

fn follow_columns(tables: &mut Tables, index: usize, effects: &[Effect]) {
    let takes = tables.takes(index);
    let is_planned = !tables.is_past_plan();
    let route = &tables.routes[index];
    let scn = tables.current.scn;
    let table = tables.positions.table_mut(route.name());
    follow_leading_columns(table, effects, scn);
    if table.layout_scn < scn {
        follow_layout(table, effects, scn);
        // The changes that follow the plan can be read again, even after further DDL.
        if table.layout.is_empty() && is_planned {
            table.layout.clone_from(&route.planned_layout.0);
            table.layout_scn = route.planned_layout_scn;
        }
    }
    for effect in effects.iter().filter(|_| takes) {
        match effect {
            // A name that is given up may come back for another column, whose values the target
            // then lacks.
            Effect::AddFilled(name)
            | Effect::Rename(_, name)
            | Effect::Drop(name)
            | Effect::SetUnused(name) => {
                table.stale_columns.insert(name.clone());
            }
            _ => {}
        }
        if let Effect::Rename(name, _) = effect {
            table.stale_columns.insert(name.clone());
        }
    }
    // A plan from before this DDL is about to be made again, and is judged then.
    if is_planned {
        route.refresh_stale_columns(table);
    }
    tables.refresh_view(index);
}

fn follow_layout(table: &mut TableCheckpoint, effects: &[Effect], scn: Scn) {
    let mut layout = Layout(std::mem::take(&mut table.layout));
    for (place, effect) in effects.iter().enumerate() {
        let before = layout.clone();
        layout.follow(effect);
        if before.is_known() && !layout.is_known() {
            let layout = before.leading_after(&effects[place..]).0;
            table.leading_columns = Some(LeadingColumns { layout, scn });
        }
    }
    table.layout = layout.0;
    table.layout_scn = scn;
    table.revision.1 += 1;
}

fn follow_leading_columns(table: &mut TableCheckpoint, effects: &[Effect], scn: Scn) {
    if !table.layout.is_empty() && table.layout_scn < scn {
        table.leading_columns = None;
    }
    if let Some(leading) = table.leading_columns.as_mut().filter(|it| it.scn < scn) {
        leading.layout = Layout(leading.layout.clone()).leading_after(effects).0;
        leading.scn = scn;
        table.revision.1 += 1;
    }
}
