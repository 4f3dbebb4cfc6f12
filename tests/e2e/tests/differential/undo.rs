//! With `undo`, each command that writes is taken back and given again, and at the end all are.
//!
//! The target as it was is the model. That the position went back shows in the second go, which
//! must end as the first.

use redoflow_e2e::Outcome;

use crate::case::{Guard, Layout, System, World};
use crate::model::Snapshot;
use crate::verdict::{self, Verdict};

/// The manual refuses it on these targets.
pub fn is_possible(world: &World) -> bool {
    let is_refused = |target: &crate::case::Target| {
        matches!(target.layout, Layout::Inherits(_) | Layout::Routed)
            || !target.is_keyed() && matches!(target.guard, Guard::Trigger | Guard::Rule)
    };
    world.target != System::Doris && !world.targets.iter().any(is_refused)
}

/// The first of some runs that nothing but the source has come between.
pub struct Start {
    pub resource: String,
    pub run: String,
    pub before: Snapshot,
}

/// A table that was created since must be empty, and a column that was added must be NULL.
pub fn judge(outcome: &Outcome, before: &Snapshot, after: &Snapshot) -> Verdict {
    verdict::succeeded("an undo", outcome)?;
    for (table, found) in after {
        let earlier = before.get(table).cloned().unwrap_or_default().rows;
        for key in earlier.keys().chain(found.rows.keys()) {
            let [right, row] = [&earlier, &found.rows].map(|rows| rows.get(key).cloned());
            if right != row {
                let place = format!("{table}, id {:?}", key.0);
                return verdict::wrong_row(&place, key.1 > 0, &right, &right, &row).or_else(
                    |wrong| {
                        verdict::fault(format!("after an undo, {}", wrong.symptom), wrong.detail)
                    },
                );
            }
        }
    }
    Ok(())
}
