//! Finds the changes that the target's constraints would refuse. As in a run, the changes are
//! judged as a whole, so their order is no cause.

mod checks;
mod references;
mod unique;
mod values;

use redoflow_core::Result;
use redoflow_core::db::ForeignKey;
use redoflow_core::spool::Spool;

use super::caveats::Caveats;
use super::sheet::Sheet;
use crate::job::DryRun;

/// Each refusal may cause others, as down a chain of references.
const MOST_ROUNDS: usize = 20;

pub(super) async fn foresee(
    run: &DryRun,
    sheets: &mut [Sheet],
    spool: &Spool,
    caveats: &mut Caveats,
) -> Result<()> {
    let is_judged = |sheet: &Sheet| sheet.exists() && !sheet.is_unchanged();
    let mut foreign_keys: Vec<ForeignKey> = Vec::new();
    for sheet in sheets.iter_mut().filter(|sheet| is_judged(sheet)) {
        checks::foresee(&run.plan.target, sheet, caveats).await?;
        let table = sheet.table();
        for key in table.foreign_keys.iter().chain(&table.referrers) {
            if !foreign_keys.contains(key) {
                foreign_keys.push(key.clone());
            }
        }
        if table.has_other_unique_index {
            caveats.add(format!(
                "the partial and computed unique indexes of {}",
                table.name
            ));
        }
    }
    let stored = &run.draft.stored;
    for _ in 0..MOST_ROUNDS {
        let mut refused = 0;
        for key in &foreign_keys {
            run.copier.progress.advance();
            let outcome = references::foresee(stored, sheets, key, spool).await;
            let subject = format!("the foreign key of {} to {}", key.child, key.parent);
            refused += caveats.unless_failed(&subject, outcome)?.unwrap_or(0);
        }
        for sheet in sheets.iter_mut().filter(|sheet| is_judged(sheet)) {
            let outcome = unique::foresee(stored, sheet, spool).await;
            let subject = format!("the unique keys of {}", sheet.write.table);
            refused += caveats.unless_failed(&subject, outcome)?.unwrap_or(0);
        }
        if refused == 0 {
            return Ok(());
        }
    }
    caveats.add("the further rows that are refused because those that they depend on are".into());
    Ok(())
}
