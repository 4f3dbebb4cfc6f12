//! What an undo has done, and the wait that follows it.

use redoflow_crds::cluster::{RESUME_ANNOTATION, Task};
use redoflow_crds::status::{ROWS_LEFT, UNDONE, UndoStatus};
use redoflow_crds::{RunPolicy, SyncJobSpec};

use super::findings::newest;
use super::{Facts, Health, note, result, whole};
use crate::observe::Attempt;

pub(super) fn status(facts: &Facts) -> Option<UndoStatus> {
    let attempt = newest(facts, Task::Undo)?;
    let reversal = attempt.run.and(facts.report.reversal.as_ref());
    let has_left_rows = reversal.is_some_and(|reversal| reversal.rows.left > 0);
    let failure = attempt.problem.as_ref().map(|problem| &problem.message);
    Some(UndoStatus {
        job: attempt.job.to_owned(),
        result: result(attempt, if has_left_rows { ROWS_LEFT } else { UNDONE }),
        message: failure.or(reversal.map(|it| &it.summary)).cloned(),
        start_time: whole(attempt.started),
        rows: reversal.map(|reversal| reversal.rows),
    })
}

/// Whether an undo keeps back runs that would otherwise start by themselves.
pub(super) fn holds_runs(facts: &Facts, spec: &SyncJobSpec) -> bool {
    let has_yet_to_run =
        spec.run_policy() == RunPolicy::Once && facts.report.last_success.is_none();
    facts.report.requests.awaits_resume && (spec.schedule.is_some() || has_yet_to_run)
}

pub(super) fn is_undone(attempt: &Attempt) -> bool {
    attempt.run.is_some_and(|run| run.is_undone)
}

/// What the runs and checks say, unless an undo has outdated that.
pub(super) fn health(
    facts: &Facts,
    spec: &SyncJobSpec,
    last_run: Option<&Attempt>,
    of_runs: Health,
) -> Health {
    let Some(undo) = newest(facts, Task::Undo) else {
        return of_runs;
    };
    if undo.is_active() {
        let running = || note("Undoing", format!("Job {} is running", undo.job));
        let problem = undo.problem.as_ref();
        return problem.map_or_else(|| Health::Progressing(running()), Health::during);
    }
    let has_news = facts.syncs().any(|later| later.started > undo.started);
    if has_news && !matches!(of_runs, Health::Ready(_)) {
        return of_runs;
    }
    let name = facts.resource.name();
    if holds_runs(facts, spec) {
        let outcome = match undo.problem {
            None => "runs were undone",
            Some(_) => "an undo was asked for, and failed",
        };
        let message = format!(
            "{outcome} (see status.undo), so only a trigger starts a run; to go on, run \
             `redoflow resume syncjob/{name}`, or give the annotation {RESUME_ANNOTATION} a new value"
        );
        return Health::NotReady(note("AwaitingResume", message));
    }
    if last_run.is_some_and(is_undone) {
        let message = format!(
            "the last run was undone; wait for the next, or run `redoflow trigger syncjob/{name}`"
        );
        return Health::NotReady(note("AwaitingRun", message));
    }
    of_runs
}
