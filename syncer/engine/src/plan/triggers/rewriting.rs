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
    /// It changes with the triggers.
    pub digest: String,
    /// An update with the values of the last update changes them in the same way.
    pub repeats_updates: bool,
    /// So does one with the values of the insert.
    pub repeats_inserts: bool,
}

impl Programs {
    /// `None` if they change no written column, or are not known to be plain.
    pub(super) fn rewriting(&self, target_plan: &TargetPlan) -> Option<Rewriting> {
        let mut texts = BTreeSet::new();
        for (trigger, _) in self.plain_triggers(target_plan)? {
            let code = &trigger.program.as_ref()?.text;
            texts.insert(names::digest(
                [&trigger.name, &trigger.heading, code].map(String::as_str),
            ));
        }
        let on = |event| {
            self.fired_by(target_plan)
                .filter(move |it| it.fires_on(event))
        };
        let assigned = |trigger: &Trigger| trigger.assigned_places(target_plan);
        let assigning = |event| Vec::from_iter(on(event).filter(|it| !assigned(it).is_empty()));
        let on_update = assigning("update");
        let repeats_updates = on_update.iter().all(|it| it.treats_writes_alike());
        // MySQL's upsert also takes what a trigger of its insert has made of the row.
        let places = BTreeSet::from_iter(self.fired_by(target_plan).flat_map(assigned));
        (on("update").next().is_some() && !places.is_empty()).then(|| Rewriting {
            places,
            digest: names::digest(texts),
            repeats_updates,
            repeats_inserts: repeats_updates && have_same_code(&assigning("insert"), &on_update),
        })
    }
}

impl Trigger {
    fn treats_writes_alike(&self) -> bool {
        let is_blind = |it: &Program| TELLING_WORDS.iter().all(|word| !it.words.contains(*word));
        self.is_unconditional && self.program.as_ref().is_some_and(is_blind)
    }
}

/// MySQL needs a trigger for each event.
fn have_same_code(on_insert: &[&Trigger], on_update: &[&Trigger]) -> bool {
    let is_same = |(one, other): (&&Trigger, &&Trigger)| {
        let programs = one.program.as_ref().zip(other.program.as_ref());
        one.is_unconditional
            && one.exact_table == other.exact_table
            && programs.is_some_and(|(one, other)| one.text == other.text)
    };
    on_insert.len() == on_update.len() && on_insert.iter().zip(on_update).all(is_same)
}
