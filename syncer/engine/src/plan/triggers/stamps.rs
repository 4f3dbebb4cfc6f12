//! Triggers that change the very row that is written, as one does that keeps `updated_at`.

use std::collections::BTreeSet;

use redoflow_core::db::Action;

use super::{Programs, Trigger, holders, may_mean, touches_other_rows};
use crate::plan::{Notes, TargetPlan};

/// Names those triggers, and keeps a SyncJob from writing the rows again in every run.
pub(in crate::plan) fn allow_for_stamps(target_plans: &mut [TargetPlan], notes: &mut Notes) {
    const REMARK: &str = "may differ from the source, since a trigger of the target sets it (keep \
        the trigger from firing for this login, disable it until the cut-over, or leave the column \
        to it with `excludeColumns`)";
    for target_plan in target_plans {
        let TargetPlan {
            table,
            write,
            triggered,
            ..
        } = target_plan;
        for (trigger, place) in &triggered.rewritten {
            let column = &write.columns[*place].name;
            notes.add(REMARK, format!("{}.{column} by {trigger}", table.name));
        }
        if !target_plan.entry.streamed {
            avoid_rewrites(target_plan);
        }
    }
}

/// A column that each update overwrites is left out of the updates, which stores the same. For any
/// other, each row's outcome must be kept.
fn avoid_rewrites(target_plan: &mut TargetPlan) {
    let TargetPlan {
        table,
        write,
        triggered,
        ..
    } = target_plan;
    let is_stamped = |place: &mut usize| triggered.stamped.contains(place);
    triggered.spared = write.update_columns.extract_if(.., is_stamped).collect();

    let mut places = triggered.rewriting.iter().flat_map(|it| &it.places);
    // With `updateWhen`, or triggers that reach other rows, a row may be no outcome of its write.
    triggered.keeps_outcomes = places.any(|place| write.update_columns.contains(place))
        && matches!(write.action, Action::Upsert | Action::Update)
        && write.update_when.is_none()
        && !triggered.suspected.contains(&table.name);
}

impl Programs {
    /// See [`super::Triggered::rewritten`].
    pub(super) fn rewritten_columns(&self, target_plan: &TargetPlan) -> BTreeSet<(String, usize)> {
        let mut rewritten = BTreeSet::new();
        for trigger in self.fired_by(target_plan) {
            let places = trigger.assigned_places(target_plan).into_iter();
            rewritten.extend(places.map(|place| (trigger.name.clone(), place)));
        }
        rewritten
    }

    /// See [`super::Triggered::stamped`]. It leaves out any column of which it is not sure.
    pub(super) fn stamped_columns(&self, target_plan: &TargetPlan) -> BTreeSet<usize> {
        let table = &target_plan.table;
        let is_on_every_update = |trigger: &&Trigger| {
            trigger.is_unconditional
                && trigger.fires_on("update")
                && trigger.exact_table == table.name
                && !table.family.has_heirs()
        };
        let triggers = self.fired_by(target_plan).filter(is_on_every_update);
        let key = target_plan.write.key_columns();
        let key = Vec::from_iter(key.map(|column| column.name.to_lowercase()));
        let mut stamps = BTreeSet::new();
        for program in triggers.filter_map(|trigger| trigger.program.as_ref()) {
            stamps.extend(&program.stamps & &program.own_row.assigned);
            stamps.extend(program.later_stamps(&table.name.name, &key));
        }
        // Another trigger may read the value, and columns may differ only in their case.
        let is_plain = |name: &String| {
            let programs = self.fired_by(target_plan).map(|it| it.program.as_ref());
            let is_read = programs.into_iter().any(|it| {
                it.is_none_or(|it| it.own_row.is_replaced || it.own_row.read.contains(name))
            });
            let namesakes = table
                .columns
                .iter()
                .filter(|it| it.name.to_lowercase() == *name);
            !is_read && namesakes.count() == 1
        };
        stamps.retain(is_plain);
        places(target_plan, &stamps).collect()
    }
}

impl Trigger {
    /// Of the written columns that it may change in its own row.
    pub(super) fn assigned_places(&self, target_plan: &TargetPlan) -> BTreeSet<usize> {
        let Some(program) = &self.program else {
            return BTreeSet::new();
        };
        let write = &target_plan.write;
        if program.own_row.is_replaced {
            let places = 0..write.columns.len();
            return places.filter(|place| !write.key.contains(place)).collect();
        }
        let mut assigned = program.own_row.assigned.clone();
        for change in &program.changes {
            let is_own_row = holders(target_plan).any(|it| may_mean(&change.table, &it))
                && !touches_other_rows(change, target_plan);
            assigned.extend(change.set_columns.iter().filter(|_| is_own_row).cloned());
        }
        places(target_plan, &assigned).collect()
    }
}

/// `names` are in lower case.
fn places(target_plan: &TargetPlan, names: &BTreeSet<String>) -> impl Iterator<Item = usize> {
    let written = target_plan.write.names().enumerate();
    written.filter_map(|(place, name)| names.contains(&name.to_lowercase()).then_some(place))
}
