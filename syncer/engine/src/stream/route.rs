//! The way of one source table's changes into one target table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redoflow_core::data::Column;
use redoflow_core::db::{TableName, words_of};
use redoflow_core::log::{Layout, LogDialect, Logged, Logging, ROWID, Stored};
use redoflow_core::{Result, bail, names};
use redoflow_crds::state::stream::{Scn, TableCheckpoint};
use redoflow_crds::{CdcStreamSpec, Operation};

use super::logging::logging_of;
use super::positions::{make_fill_due, make_tentative_due, sound_since};
use super::renamed_key::with_key_as_planned;
use crate::plan::{Mapped, Origin, Plan, TableMapping, TargetPlan};
use crate::transform::{Output, Source};

pub(super) struct Route {
    pub target_plan: Arc<TargetPlan>,
    /// The target plan's place in the plan.
    pub target_plan_index: usize,
    pub mapping_index: usize,
    /// Its source's place among the captured tables.
    pub table: usize,
    /// The columns of a source row.
    pub inputs: Vec<Column>,
    /// The inputs that find a row in the source again. Empty if none do.
    pub source_key: Vec<usize>,
    pub operations: Vec<Operation>,
    /// The table's columns in their order, each with its place among the inputs.
    places: Vec<(String, Option<usize>)>,
    pub logging: Logging,
    pub log: &'static dyn LogDialect,
    /// Each commit of the target has every change up to its position, with no row rejected.
    has_exact_target: bool,
    /// Only a wildcard selects its table.
    pub is_matched: bool,
    /// Its table has another name by now, or none. See [`super::renamed`].
    pub is_renamed: bool,
    /// Its table is gone, so nothing can be read from it. See [`super::dropped`].
    pub is_dropped: bool,
    /// See [`Stored::object_ids`].
    pub object_ids: BTreeSet<u64>,
    /// The table's layout when the plan was made, and an SCN from then.
    pub planned_layout: Layout,
    pub planned_layout_scn: Scn,
}

pub(super) fn source_key(mapping: &TableMapping) -> Vec<usize> {
    let position = |name: &String| {
        mapping
            .rows
            .scan
            .items
            .iter()
            .position(|(_, column)| column.name == *name)
    };
    let of_target = || {
        mapping
            .key_sources
            .iter()
            .flatten()
            .map(|column| position(&column.name))
            .collect()
    };
    mapping
        .table
        .key()
        .map_or_else(of_target, |key| {
            key.columns.iter().map(position).collect::<Option<_>>()
        })
        .unwrap_or_default()
}

/// Refuses a mapping whose LOBs could not be found again.
pub(super) fn check(mapping: &TableMapping, log: &dyn LogDialect) -> Result<()> {
    let inputs = || mapping.rows.scan.items.iter().map(|(_, column)| column);
    let table = &mapping.table.name;
    if let Some(lob) = inputs()
        .find(|column| log.is_read_back(column))
        .filter(|_| source_key(mapping).is_empty())
    {
        bail!(
            KeyMissing,
            "{table} has no key by which to read {} back, whose values the log may lack; give it one, or list the column in `excludeColumns`",
            lob.name
        );
    } else if inputs().any(|column| column.name == ROWID)
        && mapping
            .table
            .columns
            .iter()
            .any(|column| log.is_read_back(column))
    {
        bail!(
            KeyMissing,
            "redo gives no ROWID for a new row of {table}, since it has a LOB; name real columns in `primaryKey`"
        );
    }
    Ok(())
}

impl Route {
    /// `renamed` is [`crate::plan::Planner::renamed`].
    pub fn all(
        spec: &CdcStreamSpec,
        plan: &Plan,
        renamed: &BTreeMap<TableName, TableName>,
        tables: &[TableName],
        stored: &[Stored],
    ) -> Result<Vec<Route>> {
        let log = plan.source.log_dialect()?;
        let has_exact_target = spec.common.error_limit.is_none()
            && plan.target.dialect().capabilities().has_transactions();
        let mut routes = Vec::new();
        for (target_plan_index, target_plan) in plan.target_plans.iter().enumerate() {
            for (mapping_index, mapping) in target_plan.mappings.iter().enumerate() {
                let inputs: Vec<Column> = mapping
                    .rows
                    .scan
                    .items
                    .iter()
                    .map(|(_, column)| column.clone())
                    .collect();
                let place = |column: &Column| {
                    (
                        column.name.clone(),
                        inputs.iter().position(|input| input.name == column.name),
                    )
                };
                let all = [
                    Operation::Insert,
                    Operation::Update,
                    Operation::Delete,
                    Operation::Truncate,
                ];
                let table = tables
                    .binary_search(&mapping.table.name)
                    .expect("each mapping's table is captured");
                let link = plan
                    .links
                    .iter()
                    .find(|(link, _)| link.has_mapping(&mapping.name));
                routes.push(Route {
                    is_matched: link.is_some_and(|(_, by_wildcard)| *by_wildcard),
                    is_renamed: mapping.is_dropped
                        || link.is_some_and(|(link, _)| renamed.contains_key(&link.source)),
                    is_dropped: mapping.is_dropped,
                    object_ids: stored[table].object_ids.iter().copied().collect(),
                    target_plan: target_plan.clone(),
                    target_plan_index,
                    mapping_index,
                    table,
                    source_key: source_key(mapping),
                    operations: all
                        .into_iter()
                        .filter(|operation| {
                            spec.tables[target_plan.entry.index].applies(*operation)
                        })
                        .collect(),
                    places: mapping.table.columns.iter().map(place).collect(),
                    logging: logging_of(target_plan, mapping, &stored[table], log),
                    log,
                    has_exact_target,
                    planned_layout: stored[table].layout.clone(),
                    planned_layout_scn: stored[table].listed_at,
                    inputs,
                });
            }
        }
        Ok(routes)
    }

    pub fn mapping(&self) -> &TableMapping {
        &self.target_plan.mappings[self.mapping_index]
    }

    pub fn name(&self) -> &str {
        &self.mapping().name
    }

    /// Whether redo names the input's value in every change of a row.
    pub fn is_logged(&self, input: usize) -> bool {
        self.logging.inputs[input] == Logged::Always
    }

    /// The inputs that the redo gives with every change, and that the table still has.
    pub fn logged_inputs(&self) -> impl Iterator<Item = usize> {
        (0..self.inputs.len())
            .filter(|input| self.is_logged(*input) && !self.logging.former.contains(input))
    }

    /// Whether the target is to hold anything of a row whose partition is gone.
    pub fn outlives_rows(&self) -> bool {
        !self.target_plan.is_idempotent()
            || self.target_plan.keeps_deleted_rows()
            || !self.operations.contains(&Operation::Truncate)
    }

    /// The SCN from which its changes are applied, if they are.
    ///
    /// They are passed over while a snapshot is due, unless they bring more than it can: the rows
    /// of a history, the last values of a deleted row, deletes among rows that are kept, or the new
    /// key of a row with columns of the target's own.
    pub fn applies_since(&self, table: &TableCheckpoint) -> Option<Scn> {
        let needs_each_change = if self.target_plan.is_idempotent() {
            self.target_plan.keeps_deleted_rows()
                || table.keeps_removed_rows
                || self.target_plan.has_unmapped_columns()
                || self.is_selective()
        } else {
            table.snapshot.as_ref().is_some_and(|due| due.is_seamless)
        };
        if needs_each_change {
            sound_since(table)
        } else {
            table.since
        }
    }

    /// Whether it is a mirror that is meant to differ from its source in rows that both have, or to
    /// lack new ones.
    pub fn is_selective(&self) -> bool {
        let write = &self.target_plan.write;
        let applies_all = [Operation::Insert, Operation::Update]
            .iter()
            .all(|wanted| self.operations.contains(wanted));
        self.target_plan.is_idempotent()
            && !(write.updates_all_columns() && applies_all && write.update_when.is_none())
    }

    /// Whether a row of the target may have other values than the source's at the position.
    pub fn lets_rows_differ(&self) -> bool {
        !self.has_exact_target || self.is_selective() || self.target_plan.write.version.is_some()
    }

    /// Whether a value that an update has left alone, and the log lacks, is surely in the target's
    /// row. A source without flashback could only show a later one.
    pub fn takes_values_from_target(&self, table: &TableCheckpoint) -> bool {
        let target_plan = &self.target_plan;
        let transform = &self.mapping().rows.transform;
        let needs_large_value = |output: &Output| match &output.source {
            Source::Expression(expression) => {
                expression.columns().iter().any(|&it| !self.is_logged(it))
            }
            Source::Input(_) | Source::Constant(_) => false,
        };
        self.log.flashback().is_none()
            && !table.may_differ
            && table.copied_at.is_some()
            && table.snapshot.is_none()
            && target_plan.is_idempotent()
            && target_plan.keys_are_unique
            && !target_plan.shared
            && !self.target_plan.keeps_deleted_rows()
            && transform.filter.is_none()
            && !transform.outputs.iter().any(needs_large_value)
    }

    pub fn is_keyed_by_rowid(&self) -> bool {
        self.inputs.iter().any(|input| input.name == ROWID)
    }

    /// Whether other values in the source's column can give a row another key, or take it out of
    /// the filter.
    fn decides_rows(&self, column: &str) -> bool {
        let is_in_key = self
            .mapping()
            .key_sources
            .as_ref()
            .is_none_or(|key| key.iter().any(|part| part.name == column));
        let filter_words = self
            .target_plan
            .entry
            .table
            .filter
            .as_deref()
            .map(words_of)
            .unwrap_or_default();
        is_in_key
            || filter_words
                .iter()
                .any(|word| names::same_but_for_case(word, column))
    }

    /// The source columns to fill once DDL has converted the values of `column`. `None` if that
    /// takes a whole copy: rows may have moved, or a fill would overwrite what the target is to keep.
    /// A column that has another name by now is filled for that reason.
    pub fn fill_after_conversion(&self, column: &str) -> Option<Vec<String>> {
        let is_affected = |it: &&Column| it.generated || names::same_but_for_case(&it.name, column);
        let affected = self.mapping().table.columns.iter().filter(is_affected);
        let affected = Vec::from_iter(affected.map(|it| it.name.clone()));
        let moves_rows = affected.iter().any(|it| self.decides_rows(it));
        (!moves_rows && !self.is_selective()).then_some(affected)
    }

    /// The target columns that these source columns go into, and all that are computed.
    fn targets_of<'a>(&'a self, columns: &'a [String]) -> impl Iterator<Item = String> {
        let is_affected = |mapped: &&Mapped| match &mapped.origin {
            Origin::Column(source) => columns.contains(&source.name),
            Origin::Constant(_) => false,
            _ => true,
        };
        self.mapping()
            .mapped
            .iter()
            .filter(is_affected)
            .map(|mapped| mapped.target.clone())
    }

    /// The leading columns, if they are enough to tell which row of a mirror a change is of. A copy
    /// then fills the others.
    pub fn leading_layout(&self, table: &TableCheckpoint) -> Option<Layout> {
        let leading = Layout(table.leading_columns.as_ref()?.layout.clone());
        let leading = with_key_as_planned(self, leading);
        let is_needed = |input: &Column| {
            input.name != ROWID
                && leading.position(&input.name).is_none()
                && self.decides_rows(&input.name)
        };
        let is_enough = self.target_plan.is_idempotent() && !self.inputs.iter().any(is_needed);
        is_enough.then_some(leading)
    }

    /// Makes a snapshot due if a column is carried whose earlier values the target lacks.
    pub fn refresh_stale_columns(&self, table: &mut TableCheckpoint) {
        let (carried, left_out): (Vec<_>, Vec<_>) =
            self.places.iter().partition(|(_, input)| input.is_some());
        if let Some(leading) = self.leading_layout(table) {
            let later = carried
                .iter()
                .filter(|(name, _)| leading.position(name).is_none());
            table
                .stale_columns
                .extend(later.map(|(name, _)| name.clone()));
        }
        let stale: Vec<String> = carried
            .iter()
            .filter_map(|(name, _)| table.stale_columns.take(name))
            .collect();
        let decides_rows = stale.iter().any(|column| self.decides_rows(column));
        if !stale.is_empty()
            && (table.since.is_some() || decides_rows && sound_since(table).is_some())
        {
            tracing::info!(
                "{}: a column has values that no redo brought, so the table will be copied again",
                self.name()
            );
            if decides_rows {
                make_tentative_due(table);
            }
        }
        if !stale.is_empty() {
            make_fill_due(table, &self.target_plan, self.targets_of(&stale));
        }
        // A change to these lists makes a snapshot due by itself.
        let spec = &self.target_plan.entry.table;
        if spec.columns.is_empty() {
            table
                .stale_columns
                .extend(left_out.into_iter().map(|(name, _)| name.clone()));
        }
    }
}
