//! Triggers that change the very row that is written, as one does that keeps `updated_at`.

use std::collections::BTreeSet;

use redoflow_core::db::{Action, TableName};

use super::plain::{PlainCode, Subject};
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

    /// See [`super::Triggered::stamped`].
    pub(super) fn stamped_columns(&self, target_plan: &TargetPlan) -> BTreeSet<usize> {
        let table = &target_plan.table;
        let triggers = self.plain_triggers(target_plan).unwrap_or_default();
        let stamps_of = |holder: &TableName| {
            let on_every_update = triggers.iter().filter(|(trigger, _)| {
                trigger.is_unconditional
                    && trigger.fires_on("update")
                    && trigger.exact_table == *holder
            });
            BTreeSet::from_iter(on_every_update.flat_map(|(_, code)| code.stamps.clone()))
        };
        let mut stamps = stamps_of(&table.name);
        // A trigger can be disabled on one partition.
        for member in &table.family.members {
            stamps = &stamps & &stamps_of(&member.name);
        }
        stamps.retain(|name| triggers.iter().all(|(_, code)| !code.reads(name)));
        places(target_plan, &stamps).collect()
    }

    /// The triggers that can change the written row. `None` unless the row alone decides how.
    pub(super) fn plain_triggers<'a>(
        &'a self,
        target_plan: &'a TargetPlan,
    ) -> Option<Vec<(&'a Trigger, PlainCode)>> {
        let subject = subject(target_plan)?;
        let mut triggers = Vec::new();
        for trigger in self.fired_by(target_plan) {
            if !self.only_observes(trigger, target_plan) {
                let code = &trigger.program.as_ref()?.text;
                triggers.push((trigger, PlainCode::parse(&trigger.heading, code, &subject)?));
            }
        }
        // One may act on the time that another has put into the row.
        for (trigger, code) in &triggers {
            let mut others = triggers.iter().filter(|it| it.0.name != trigger.name);
            if others.any(|(_, other)| code.fresh.iter().any(|column| other.reads(column))) {
                return None;
            }
        }
        Some(triggers)
    }

    /// As an audit trigger does, which runs once the row is stored and writes only elsewhere.
    fn only_observes(&self, trigger: &Trigger, target_plan: &TargetPlan) -> bool {
        let reach = self.reach_from([trigger], target_plan);
        let is_reached = |table: TableName| {
            let mut changes = reach.changes.iter();
            reach.suspects.contains(&table.name) || changes.any(|it| may_mean(&it.table, &table))
        };
        trigger.runs_after() && !reach.is_partly_hidden && !holders(target_plan).any(is_reached)
    }
}

/// `None` if columns differ only in their case.
fn subject(TargetPlan { table, write, .. }: &TargetPlan) -> Option<Subject> {
    let columns = BTreeSet::from_iter(table.columns.iter().map(|it| it.name.to_lowercase()));
    (columns.len() == table.columns.len()).then(|| Subject {
        name: table.name.name.to_lowercase(),
        key: write
            .key_columns()
            .map(|it| it.name.to_lowercase())
            .collect(),
        columns,
    })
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
