//! Lets `check` find what would keep a stream from starting at its position, without taking the
//! target over.

use std::collections::BTreeSet;

use redoflow_core::log::ChangeSource;
use redoflow_core::{Reason, Result, bail};
use redoflow_crds::state::stream::StreamCheckpoint;
use redoflow_crds::{CdcStreamSpec, StartFrom};

use super::markers::believe_markers;
use super::{Start, first};
use crate::Context;
use crate::plan::Plan;
use crate::stream::triage::Findings;
use crate::stream::way_out;
use crate::write::LedgerReader;

pub async fn require_a_start(
    spec: &CdcStreamSpec,
    context: &Context,
    plan: &Plan,
    log: &dyn ChangeSource,
) -> Result<()> {
    let start = Start {
        spec,
        context,
        plan,
        findings: &Findings::default(),
        routes: &[],
        log,
        dialect: plan.source.log_dialect()?,
        stored: &[],
        observation: log.observe().await?,
        created: BTreeSet::new(),
        redo_is_lost: false,
        failure: None,
        failed_trials: &[],
        catch_up: None,
        own_epoch: &Default::default(),
    };
    let ledger_reader = LedgerReader::open(&plan.target, context).await?;
    match start.refuse_lost_state(&ledger_reader).await {
        // A manifest is often checked far from where it runs.
        Err(error) if error.reason == Reason::StateMissing => {
            let message = format!("unless its runs have another state than this check: {error}");
            context.progress.warn(error.reason, "", message);
            return Ok(());
        }
        outcome => outcome?,
    }
    let mut checkpoint = committed_checkpoint(&start, &ledger_reader).await?;
    let given_place = first::given_place(&start, &checkpoint)?;
    let starts_afresh = matches!(spec.start_from(), StartFrom::Snapshot | StartFrom::Now)
        && checkpoint.position.is_none()
        && checkpoint.start_at.is_none()
        && given_place.is_none();
    if starts_afresh {
        return Ok(());
    }
    let end = log.end().await?;
    start.require_same_database(&checkpoint, &end)?;
    first::first_scn(&start, &checkpoint, given_place.as_ref(), &end).await?;
    if start.may_start_over(&checkpoint, checkpoint.slot_released) {
        return Ok(());
    }
    if let Some(cause) = start.find_fork(&mut checkpoint, &end).await? {
        return Err(start.forked(&cause));
    }
    let Some(position) = &checkpoint.position else {
        return Ok(());
    };
    if log.can_resume(position).await? {
        return Ok(());
    }
    // A stream that is running may have moved on, and let the log behind it go.
    if committed_checkpoint(&start, &ledger_reader).await?.scn() != checkpoint.scn() {
        return Ok(());
    }
    bail!(
        RedoMissing,
        "the source no longer has its log from {} on; restore it, or {}",
        start.dialect.describe(position.restart_scn),
        way_out(context)
    )
}

/// The saved state may trail the target.
async fn committed_checkpoint(
    start: &Start<'_>,
    ledger_reader: &LedgerReader,
) -> Result<StreamCheckpoint> {
    let saved = start.context.store.load().await?.checkpoint;
    let mut markers = ledger_reader.markers(&start.plan.target).await?;
    markers.retain(|_, marked| marked.lineage == saved.lineage);
    let mut checkpoint = saved.stream.unwrap_or_default();
    believe_markers(&mut checkpoint, &markers)?;
    Ok(checkpoint)
}
