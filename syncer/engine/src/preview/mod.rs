//! Says what a SyncJob's next run would do, by reading alone.
//!
//! ```text
//! the run's own steps -> draft -> netted against the stored rows -> constraints -> report
//! ```
//!
//! The run decides which rows are read and offered. Only what the target would then do with them
//! is worked out here.

mod caveats;
mod conditions;
mod constraints;
mod netting;
mod report;
mod sheet;
mod steps;

use caveats::Caveats;
use redoflow_core::spool::Spool;
use redoflow_core::{Result, error};
use redoflow_crds::SyncJobSpec;
pub use report::{Fate, Preview, Sample, TablePreview};
use sheet::Sheet;

use crate::Context;
use crate::job::{DryRun, dry_run};
use crate::retry::Retries;

const RETRIES: u32 = 3;

/// `workers` is the number of pods that would share the run. It fails only if the preview does; see
/// [`Preview::outcome`] for the run.
pub async fn run(spec: &SyncJobSpec, workers: usize, context: &Context) -> Result<Preview> {
    let retrying = async {
        let mut retries = Retries::new(Some(RETRIES));
        loop {
            match attempt(spec, workers, context).await {
                Ok(preview) => return Ok(preview),
                Err(error) => retries.after(error, context).await?,
            }
        }
    };
    let outcome = context.stop.run_until_cancelled(retrying).await;
    outcome.unwrap_or_else(|| Err(error!(Interrupted, "the preview was stopped")))
}

async fn attempt(spec: &SyncJobSpec, workers: usize, context: &Context) -> Result<Preview> {
    context.progress.figures().tables.clear();
    let mut run = dry_run(spec, workers, context).await?;
    let spool = Spool::new(&context.spool);
    let mut caveats = Caveats::of(&run);
    let mut sheets = judge(&run, &spool, &mut caveats).await?;
    let mut has_compared = false;
    for sheet in sheets.iter().filter(|sheet| sheet.has_collisions) {
        for writer in &sheet.writers {
            has_compared |= run.compare_keys_early(&writer.target_plan).await?;
        }
    }
    if has_compared {
        sheets = judge(&run, &spool, &mut caveats).await?;
    }
    context.progress.figures().retrying = None;
    report::describe(run, sheets, &spool, caveats)
}

async fn judge(run: &DryRun, spool: &Spool, caveats: &mut Caveats) -> Result<Vec<Sheet>> {
    let mut sheets = Sheet::all(&run.plan, spool);
    for sheet in &mut sheets {
        let netted = netting::net(run, sheet, spool, caveats).await;
        netted.map_err(|error| error.at(&sheet.write.table))?;
    }
    constraints::foresee(run, &mut sheets, spool, caveats).await?;
    Ok(sheets)
}
