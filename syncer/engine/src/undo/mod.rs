//! Takes runs back: their rows, their commit markers and their position.
//!
//! ```text
//! take over -> read the log -> lock and judge each row -> write under the constraints -> commit
//! ```
//!
//! All of it is one transaction, so a kill leaves the target as it was. The position is saved just
//! before the commit: one that is older than the target costs a second reading, and loses nothing.

mod history;
mod keyed;
mod keyless;
mod pairing;
mod report;
mod respelt;
mod restoration;
mod rows;
mod stamps;
mod table;
mod unkept;

use history::History;
pub use history::KeptRun;
use redoflow_core::db::{Pool, Settings};
use redoflow_core::{Result, bail, error};
use redoflow_crds::SyncJobSpec;
use redoflow_crds::state::undo::{RunId, UndoCheckpoint, Undone};
pub use report::{LeftRow, Report, TableReport};

use crate::plan::Plan;
use crate::retry::Retries;
use crate::state::State;
use crate::write::journal::{Kind, Log, Occasion};
use crate::write::{Takeover, Target};
use crate::{Context, job};

const RETRIES: u32 = 5;

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The earliest run to take back. Default: the last one that has not been undone.
    pub from: Option<RunId>,
    /// See [`Undone::request`]. With a name, it takes back the same runs however often it is made.
    pub name: String,
}

/// It is a writer, so the caller must hold the resource's lock. It never reads the source's rows.
pub async fn run(spec: &SyncJobSpec, context: &Context, request: &Request) -> Result<Report> {
    let retrying = async {
        let mut retries = Retries::new(Some(RETRIES));
        let mut request = request.clone();
        loop {
            match attempt(spec, context, &mut request).await {
                Err(error) => retries.after(error, context).await?,
                report => return report,
            }
        }
    };
    let outcome = context.stop.run_until_cancelled(retrying).await;
    outcome.unwrap_or_else(|| Err(error!(Interrupted, "the undo was stopped; run it again")))
}

/// The runs that the target still has, oldest first. It writes nothing.
pub async fn kept_runs(spec: &SyncJobSpec, context: &Context) -> Result<Vec<KeptRun>> {
    let pool = open_target(spec, context).await?;
    match find_log(&pool, context).await? {
        Some(log) => history::kept_runs(&log).await,
        None => Ok(Vec::new()),
    }
}

/// It notes its choice in `request`, so that a retry keeps to it.
async fn attempt(spec: &SyncJobSpec, context: &Context, request: &mut Request) -> Result<Report> {
    let pool = open_target(spec, context).await?;
    let Some(log) = find_log(&pool, context).await? else {
        return Err(nothing_kept(spec));
    };
    // A request that is refused must not stop a run that is under way.
    let first = choose(spec, &log, context, request).await?;
    request.from = Some(first.id);
    let plan = Plan::of_target_alone(&pool)?;
    let Takeover { target, .. } =
        Target::take_over_for(&Occasion::Undo, &plan, &spec.common, context).await?;
    let mut history = History::read(&target, &log, first.id, context).await?;
    let log = log.adding_to(first.id, first.expires.as_millisecond());
    let tables = table::prepare(&target, std::mem::take(&mut history.tables)).await?;
    let mut session = target.session().await?;
    let mut report = restoration::restore(&mut session, &log, tables).await?;
    report.describe_runs(&history);
    session
        .put_markers_back(&history.later_markers, &history.earlier_markers)
        .await?;
    log.remove(&mut session, Kind::Keyless, first.id).await?;
    // Otherwise the rows that were left can be tried again.
    if report.left() == 0 {
        log.remove(&mut session, Kind::Keyed, first.id).await?;
    }
    for run in history.runs.iter().filter(|run| !run.is_undone) {
        let log = log.clone().adding_to(run.id, run.expires.as_millisecond());
        log.add(&mut session, Kind::Undone, &[]).await?;
    }
    let undone = Undone {
        run: first.id,
        request: request.name.clone(),
    };
    rewind(context, target.epoch(), &history, &undone).await?;
    session.finish(&[]).await?;
    if request.name.is_empty() {
        forget_request(context, &undone).await?;
    }
    Ok(report)
}

async fn open_target(spec: &SyncJobSpec, context: &Context) -> Result<Pool> {
    let endpoint = job::resolve_variables(spec, context).await?.common.target;
    let settings = Settings {
        endpoint,
        ..context.target.clone()
    };
    Pool::open(&settings).await
}

async fn find_log(pool: &Pool, context: &Context) -> Result<Option<Log>> {
    let origin = context.store.load().await?.checkpoint.origin;
    Log::find(pool, &context.writer, &origin).await
}

/// The earliest run to take back.
async fn choose(
    spec: &SyncJobSpec,
    log: &Log,
    context: &Context,
    request: &Request,
) -> Result<KeptRun> {
    let runs = history::kept_runs(log).await?;
    let Some(oldest) = runs.first() else {
        return Err(nothing_kept(spec));
    };
    let saved = context.store.load().await?.checkpoint.undo;
    let repeated = saved.and_then(|undo| undo.undone);
    let repeated = repeated.filter(|undone| undone.request == request.name);
    let Some(id) = request.from.or(repeated.map(|undone| undone.run)) else {
        let last = runs.iter().rfind(|run| !run.is_undone).cloned();
        return last.ok_or_else(|| error!(StateMissing, "every run that is kept has been undone"));
    };
    match runs.iter().find(|run| run.id == id) {
        Some(run) => Ok(run.clone()),
        None => bail!(
            StateMissing,
            "run {id} is not kept: it has expired, or is not this resource's; the oldest is {}, and \
             `redoflow undo --list` shows all",
            oldest.id
        ),
    }
}

fn nothing_kept(spec: &SyncJobSpec) -> redoflow_core::Error {
    let fix = match spec.undo {
        None => "set `undo: {keep: 7d}`, and later runs can be undone",
        Some(_) => "only one made with `undo`, and with this saved state (--state), can be undone",
    };
    error!(StateMissing, "the target keeps no run of it; {fix}")
}

/// The new lineage keeps a paused writer from saving its own position over this one.
async fn rewind(context: &Context, epoch: i64, history: &History, undone: &Undone) -> Result<()> {
    let rewind = |state: &mut State| {
        let checkpoint = &mut state.checkpoint;
        if checkpoint.epoch > epoch {
            bail!(
                Superseded,
                "a newer run of this resource has taken over, so nothing was undone"
            );
        }
        checkpoint.job.clone_from(&history.position);
        checkpoint.undo = Some(UndoCheckpoint {
            run: None,
            undone: Some(undone.clone()),
        });
        checkpoint.renew();
        Ok(())
    };
    context.store.update(&rewind).await.map(drop)
}

/// The next undo at a terminal then takes back the run before.
async fn forget_request(context: &Context, undone: &Undone) -> Result<()> {
    let forget = |state: &mut State| {
        if let Some(undo) = &mut state.checkpoint.undo {
            undo.undone.take_if(|saved| saved == undone);
        }
        Ok(())
    };
    context.store.update(&forget).await.map(drop)
}
