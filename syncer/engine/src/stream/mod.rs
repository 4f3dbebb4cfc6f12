//! A CdcStream.
//!
//! ```text
//! ChangeSource -> committed transactions ─> apply: decode -> net -> commit with the position
//!                              marks ─────> snapshot: copy ranges as of the position
//! ```
//!
//! After a transient failure, or DDL that changes the plan, a new attempt starts from the saved
//! position, exactly as a new process would after a kill.
//!
//! Tables can wait while the others go on: `triage` leaves them out of the plan, `aside` keeps
//! their position, and `waiting` says when they get an attempt of their own, in a `lane` that ends
//! where they rejoin the stream.

mod apply;
mod aside;
mod attempt;
mod capture;
mod check;
mod clock;
mod dropped;
mod fitting;
mod handover;
mod history;
mod lane;
mod logging;
mod positions;
mod prepare;
mod refill;
mod renamed;
mod renamed_key;
mod route;
mod slot;
mod snapshot;
mod standing;
mod start;
mod triage;
mod trial;
mod waiting;

use std::time::Duration;

pub use check::{check, privileges};
use handover::{Ending, Handover};
pub use positions::marked_position;
use redoflow_core::{Error, Reason, Result};
use redoflow_crds::state::stream::StreamCheckpoint;
use redoflow_crds::{CdcStreamSpec, OnTableError};
pub use slot::{SlotWatch, release_slot, source_settings};
pub use waiting::summary as stalled_summary;

use crate::Context;
use crate::retry::Retries;
use crate::state::State;

/// How long a stream that is told to stop may take to commit what it has.
const GRACE: Duration = Duration::from_secs(5);
/// A stream that is to end by itself gives up in about a minute.
const RETRIES: u32 = 8;

/// Returns when it is stopped, when it has caught up if that was asked for, or when a person must
/// act.
pub async fn run(spec: &CdcStreamSpec, context: &Context) -> Result<()> {
    let overdue = async {
        context.stop.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        outcome = retrying(spec, context) => outcome,
        () = overdue => Ok(()),
    }
}

async fn retrying(spec: &CdcStreamSpec, context: &Context) -> Result<()> {
    let mut retries = Retries::new(context.options.until_caught_up.then_some(RETRIES));
    let mut handover = Handover::default();
    let mut missed = None;
    loop {
        let outcome = attempt::run(spec, context, &mut handover).await;
        let missed_before = missed.take().filter(|_| !handover.has_run_ddl);
        let error = match outcome {
            Ok(Ending::Done) => return Ok(()),
            Ok(ending) => {
                handover.ending = Some(ending);
                continue;
            }
            Err(error) => error,
        };
        // A drop can come between the plan and a read. What a new plan misses too is really wanted.
        let is_missing = matches!(error.reason, Reason::ColumnNotFound | Reason::TableNotFound);
        // So can that of a constraint, whose copy a new plan then drops.
        let may_be_outdated = error.reason == Reason::RowRejected && spec.common.copy_schema();
        if (is_missing || may_be_outdated) && missed_before.as_ref() != Some(&error.message) {
            missed = Some(error.message);
            continue;
        }
        let was_catching_up = handover.catch_up.take().is_some();
        if let Some(mapping) = mapping_to_set_aside(spec, context, &error).await {
            // A try that finds the redo lacking goes straight on to the copy.
            if !(was_catching_up && aside::needs_a_copy(&error)) {
                handover.waiting.note_failure(mapping, &error);
            }
            handover.failure = Some(error);
            continue;
        }
        match retries.after(error, context).await {
            Err(error) if error.reason == Reason::Interrupted && context.stop.is_cancelled() => {
                return Ok(());
            }
            outcome => outcome?,
        }
    }
}

/// The mapping that `error` blames, if the stream may go on without it.
async fn mapping_to_set_aside<'a>(
    spec: &CdcStreamSpec,
    context: &Context,
    error: &'a Error,
) -> Option<&'a str> {
    let mapping = error
        .mapping
        .as_deref()
        .filter(|_| error.reason.needs_person() && !concerns_every_table(error))?;
    let saved = context.store.load().await.ok()?.checkpoint.stream?;
    let is_joining = aside::is_joining(saved.tables.get(mapping)?);
    (is_joining || spec.on_table_error() == OnTableError::SetAside).then_some(mapping)
}

fn concerns_every_table(error: &Error) -> bool {
    use Reason::*;
    matches!(
        error.reason,
        AuthenticationFailed | TlsFailed | SecretMissing | DatabaseNotFound
    )
}

/// What to do where changes cannot be had from the log.
fn way_out(context: &Context) -> String {
    let name = context.writer.rsplit('/').next().unwrap_or_default();
    format!(
        "copy the tables again with `redoflow trigger cdcstream/{name} --snapshot` (outside a cluster, `redoflow run --snapshot`)"
    )
}

/// Edits the saved checkpoint, if there is one.
async fn change_saved(
    context: &Context,
    change: impl Fn(&mut StreamCheckpoint) + Send + Sync,
) -> Result<()> {
    if context.store.load().await?.checkpoint.stream.is_none() {
        return Ok(());
    }
    let update = |state: &mut State| {
        if let Some(stream) = &mut state.checkpoint.stream {
            change(stream);
        }
        Ok(())
    };
    context.store.update(&update).await.map(drop)
}
