//! Tells whether a row that its own triggers have changed would come out the same a second time.

use std::collections::BTreeSet;

use redoflow_core::names;

use super::program::Program;
use super::{Programs, Trigger};
use crate::plan::TargetPlan;

/// Code with none of these treats every write of one row alike.
const TELLING_WORDS: [&str; 4] = ["old", "tg_op", "inserting", "updating"];

/// What the triggers of an update do to the row itself.
#[derive(Clone)]
pub struct Rewriting {
    /// Of the written columns that they may change.
    pub places: BTreeSet<usize>,
    /// It changes with the triggers, and with the routines that they name.
    pub digest: String,
    /// An update with the values of the last update changes them in the same way.
    pub repeats_updates: bool,
    /// So does one with the values of the insert.
    pub repeats_inserts: bool,
    /// The places where they may keep an old value now, and let the same change pass later.
    pub withheld: BTreeSet<usize>,
}

impl Programs {
    /// `None` if they change no written column, or some of their code cannot be read.
    pub(super) fn rewriting(&self, target_plan: &TargetPlan) -> Option<Rewriting> {
        let mut texts = BTreeSet::new();
        for trigger in self.fired_by(target_plan) {
            let program = trigger.program.as_ref()?;
            let own = [&trigger.name, &trigger.heading, &program.digest];
            let own = own.map(String::as_str).into_iter();
            texts.insert(names::digest(own.chain(self.routines_named_by(program))));
        }
        let on = |event| {
            self.fired_by(target_plan)
                .filter(move |it| it.fires_on(event))
        };
        let assigned = |trigger: &Trigger| trigger.assigned_places(target_plan);
        let assigning = |event| Vec::from_iter(on(event).filter(|it| !assigned(it).is_empty()));
        let on_update = assigning("update");
        let repeats_updates = on_update.iter().all(|it| it.treats_writes_alike());
        let withheld = on("update").flat_map(|it| it.withheld_places(target_plan));
        // MySQL's upsert also takes what a trigger of its insert has made of the row.
        let places = BTreeSet::from_iter(self.fired_by(target_plan).flat_map(assigned));
        (on("update").next().is_some() && !places.is_empty()).then(|| Rewriting {
            places,
            digest: names::digest(texts),
            repeats_updates,
            repeats_inserts: repeats_updates && have_same_code(&assigning("insert"), &on_update),
            withheld: withheld.collect(),
        })
    }

    fn routines_named_by<'a>(&'a self, program: &'a Program) -> impl Iterator<Item = &'a str> {
        let routines = program.words.iter().filter_map(|it| self.routines.get(it));
        routines.flatten().flatten().map(String::as_str)
    }
}

impl Trigger {
    fn withheld_places(&self, target_plan: &TargetPlan) -> Vec<usize> {
        let rows = self.program.iter().map(|program| &program.own_row);
        let mut rows = rows.filter(|row| row.looks_elsewhere || !self.is_unconditional);
        let Some(row) = rows.next() else {
            return Vec::new();
        };
        let written = target_plan.write.names().enumerate();
        let restored = written.filter(|(_, name)| row.may_restore(&name.to_lowercase()));
        restored.map(|(place, _)| place).collect()
    }

    fn treats_writes_alike(&self) -> bool {
        let is_blind = |it: &Program| TELLING_WORDS.iter().all(|word| !it.words.contains(*word));
        self.is_unconditional && self.program.as_ref().is_some_and(is_blind)
    }
}

/// MySQL needs a trigger for each event.
fn have_same_code(on_insert: &[&Trigger], on_update: &[&Trigger]) -> bool {
    let is_same = |(one, other): (&&Trigger, &&Trigger)| {
        let programs = one.program.as_ref().zip(other.program.as_ref());
        one.is_unconditional && programs.is_some_and(|(one, other)| one.digest == other.digest)
    };
    on_insert.len() == on_update.len() && on_insert.iter().zip(on_update).all(is_same)
}
