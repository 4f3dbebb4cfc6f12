//! A SyncJob's run.
//!
//! An attempt takes the target over, runs `preSql`, settles the watermarks, plans a pass for each
//! table, saves those plans, copies, compares keys and runs `postSql`. After a transient failure a
//! new attempt starts from the top, exactly as a new process would after a kill, so there is one
//! way to resume.

mod attempt;
mod check;
mod claims;
mod clashes;
mod delivered;
mod dry_run;
mod endless;
mod first_load;
mod first_rows;
mod group;
mod heirs;
mod key_comparison;
mod keyless;
mod landing;
mod landing_rejects;
mod namesakes;
mod outstanding;
mod overwrite;
mod pass;
mod positions;
mod recovery;
mod rejects;
mod restart;
mod resume;
mod rounds;
mod run;
mod running;
mod shares;
mod statements;
mod survey;
mod target_probe;
mod triggered;
mod variables;
mod watermark;

use std::sync::Arc;
use std::time::Duration;

pub use check::{check, privileges};
pub use delivered::delivered_rows;
pub(crate) use dry_run::{DryRun, dry_run};
use jiff::Timestamp;
use positions::Positions;
use redoflow_core::{Error, Reason, Result, error};
use redoflow_crds::state::job::Outcome;
use redoflow_crds::{Schedule, SyncJobSpec};

use crate::Context;
use crate::plan::{Entry, Planner};
use crate::retry::Retries;
use crate::write::ClaimedOwnership;

/// Long enough for a large `preSql`, index build or `Overwrite`, none of which shows progress.
const NO_PROGRESS: Duration = Duration::from_secs(3600);
/// About a minute in all: enough for a database to restart.
const RETRIES: u32 = 8;
/// A database that has never answered is more likely misspelt than restarting.
const RETRIES_TO_CONNECT: u32 = 2;

#[derive(Clone, Copy)]
struct Times {
    /// When this command or pod began the run, or began to carry it on.
    began: Timestamp,
    /// See [`scheduled_time`].
    at: Option<Timestamp>,
}

pub async fn run(spec: &SyncJobSpec, context: &Context) -> Result<()> {
    let began = Timestamp::now();
    let at = scheduled_time(spec, context)?;
    let written = spec;
    let spec = Arc::new(resolve_variables(spec, context).await?);
    let mut positions = None;
    let outcome = tokio::select! {
        outcome = retrying(&spec, written, Times { began, at }, context, &mut positions) => outcome,
        () = context.stop.cancelled() => Err(error!(Interrupted, "the run was stopped; the next one carries on from here")),
        error = deadline(&spec, context) => Err(error),
    };
    warn_of_overlap(&spec, began, context);
    for table in context.progress.figures().tables.values_mut() {
        table.scanning = false;
    }
    let Some(positions) = positions else {
        return outcome;
    };
    positions.change_run(|run| {
        run.outcome = match &outcome {
            // The other tables' part of an earlier run is still to be done.
            Ok(()) if run.table != context.options.table => Outcome::Failed,
            Ok(()) => Outcome::Succeeded,
            Err(error) if error.reason.needs_person() => Outcome::Failed,
            Err(_) => Outcome::Open,
        }
    });
    let saved = positions.save().await;
    outcome.and(saved)
}

/// `spec` with each `${name}` filled in for this run.
pub async fn resolve_variables(spec: &SyncJobSpec, context: &Context) -> Result<SyncJobSpec> {
    variables::fill(
        spec,
        scheduled_time(spec, context)?.unwrap_or_else(Timestamp::now),
        context,
    )
    .await
}

/// A run that starts late, or is retried, keeps its time.
fn scheduled_time(spec: &SyncJobSpec, context: &Context) -> Result<Option<Timestamp>> {
    let schedule =
        Schedule::of(spec).map_err(|cause| error!(InvalidSpec, "spec.schedule: {cause}"))?;
    Ok(context
        .options
        .at
        .or_else(|| schedule?.last_at_or_before(Timestamp::now())))
}

async fn retrying(
    spec: &Arc<SyncJobSpec>,
    written: &SyncJobSpec,
    times: Times,
    context: &Context,
    positions: &mut Option<Arc<Positions>>,
) -> Result<()> {
    let mut connecting = Retries::new(Some(RETRIES_TO_CONNECT));
    let mut working = Retries::new(Some(RETRIES));
    let mut has_connected = false;
    loop {
        let outcome = match Planner::open(&spec.common, Entry::of_job(spec), context).await {
            Ok(planner) => {
                has_connected = true;
                let planner = planner.for_writer(ClaimedOwnership(context.clone()));
                attempt::run(spec, written, planner, times, context, positions).await
            }
            Err(error) => Err(error),
        };
        let Err(error) = outcome else { return Ok(()) };
        // What it finished need not be done again. If this fails too, the target's commit markers
        // still tell.
        if let Some(positions) = positions.as_ref().filter(|_| error.reason.is_transient()) {
            _ = positions.save().await;
        }
        let retries = if has_connected {
            &mut working
        } else {
            &mut connecting
        };
        retries.after(error, context).await?;
    }
}

async fn deadline(spec: &SyncJobSpec, context: &Context) -> Error {
    let timeout = async {
        let Some(timeout) = spec.timeout else {
            return std::future::pending().await;
        };
        tokio::time::sleep(timeout.get()).await;
        format!(
            "the run took longer than its timeout of {timeout}; raise `timeout`, or let the next run carry on"
        )
    };
    let stuck = async {
        context.progress.advance();
        loop {
            let idle = context
                .progress
                .figures()
                .last_advance
                .map_or(Duration::ZERO, |last| last.elapsed());
            let Some(left) = NO_PROGRESS.checked_sub(idle) else {
                break;
            };
            tokio::time::sleep(left).await;
        }
        "the run made no progress for an hour; look for a lock or a stuck query in the databases"
            .to_owned()
    };
    let mut message = tokio::select! { message = timeout => message, message = stuck => message };
    if let Some((_, lock)) = context
        .progress
        .figures()
        .warnings
        .iter()
        .find(|((reason, _), _)| *reason == Reason::TargetLocked)
    {
        message += &format!(" ({lock})");
    }
    Error::new(Reason::TimedOut, message)
}

fn warn_of_overlap(spec: &SyncJobSpec, began: Timestamp, context: &Context) {
    let Ok(Some(schedule)) = Schedule::of(spec) else {
        return;
    };
    let Some((last, next)) = schedule
        .last_at_or_before(began)
        .zip(schedule.next_after(began))
    else {
        return;
    };
    let took = began.duration_until(Timestamp::now());
    let period = last.duration_until(next);
    if took > period {
        let took = took.as_secs();
        let period = period.as_secs();
        let message = format!(
            "the run took {took}s, and runs are {period}s apart; slow `schedule`, or raise `parallelism`"
        );
        context.progress.warn(Reason::RunsOverlapping, "", message);
    }
}
