//! The status of a SyncJob.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};
use redoflow_crds::cluster::Task;
use redoflow_crds::state::report::{Problem, Report, TableRun};
use redoflow_crds::status::{
    MOST_LISTED_TABLES, Rows, RunStatus, TableRows, TableWatermark, UNDONE,
};
use redoflow_crds::{Reason, RunPolicy, Schedule, Status, StoreKind, SyncJobSpec};

use super::{
    Assessment, Facts, Health, SUSPENDED, Verdict, between, explain, note, progress, result, undo,
    whole,
};
use crate::observe::Attempt;

/// How late a scheduled run may start.
const GRACE: SignedDuration = SignedDuration::from_secs(20);
/// Keeps the status under Kubernetes' size limit. `checkpoint get` shows all.
const MOST_WATERMARKS: usize = 2000;

pub(super) fn assess(facts: &Facts, spec: &SyncJobSpec, assessment: &mut Assessment) -> Verdict {
    let schedule = Schedule::of(spec)
        .ok()
        .flatten()
        .filter(|_| !spec.common.suspend() && !undo::holds_runs(facts, spec));
    let next = schedule
        .as_ref()
        .and_then(|schedule| schedule.next_after(facts.now));
    figures(facts, spec, &mut assessment.status);
    assessment.status.next_run_time = next;
    assessment.wake_by(next);

    let running = runs(facts).find(|run| run.is_active());
    let mut verdict = Verdict {
        health: undo::health(facts, spec, last_whole_run(facts), health(facts, spec)),
        running: running.map(|run| {
            note(
                "Copying",
                format!(
                    "Job {}: {}",
                    run.job,
                    progress(run.run.iter().flat_map(|run| run.heartbeats()))
                ),
            )
        }),
        warnings: warnings(facts),
    };
    let Some(schedule) = schedule else {
        return verdict;
    };
    if let Some(run) = running {
        if let Some(due) = schedule
            .next_after(run.started)
            .filter(|&due| due + GRACE < facts.now)
        {
            let fix = "schedule it less often, or add a watermark or workers";
            let message = format!(
                "Job {} still runs, and holds back the run of {due}; {fix}",
                run.job
            );
            verdict
                .warnings
                .push(Problem::new(Reason::RunsOverlapping, message));
        }
    } else if let (Health::Ready(_), Some((due, deadline))) =
        (&verdict.health, next_due(facts, &schedule))
    {
        if deadline < facts.now {
            let message = format!(
                "the run of {due} has not started; see the events of CronJob {}",
                facts.resource.name()
            );
            verdict.health =
                Health::NotReady(explain(&Problem::new(Reason::ScheduleMissed, message)));
        } else {
            assessment.wake_by(Some(deadline));
        }
    }
    verdict
}

fn runs<'a, 'b>(facts: &'a Facts<'b>) -> impl DoubleEndedIterator<Item = &'a Attempt<'b>> {
    facts
        .attempts
        .iter()
        .filter(|attempt| attempt.task == Task::Run)
}

/// A run of one table says nothing of the others, and so leaves `Ready` as it is.
fn last_whole_run<'a, 'b>(facts: &'a Facts<'b>) -> Option<&'a Attempt<'b>> {
    runs(facts).rfind(|run| !run.is_active() && run.table.is_none())
}

fn health(facts: &Facts, spec: &SyncJobSpec) -> Health {
    let is_current = |attempt: &&Attempt| attempt.inputs.generation == facts.inputs.generation;
    let active = facts.syncs().filter(|attempt| attempt.is_active());
    if let Some(problem) = active
        .clone()
        .filter(is_current)
        .find_map(|attempt| attempt.problem.as_ref())
    {
        return Health::during(problem);
    }
    let under_way = active
        .clone()
        .rfind(is_current)
        .or_else(|| active.clone().next_back());
    let progressing = || match under_way {
        Some(attempt) if attempt.task == Task::Run => {
            Health::Progressing(note("Copying", format!("Job {} is running", attempt.job)))
        }
        Some(attempt) => Health::Progressing(note(
            "Checking",
            format!("Job {} is checking the spec", attempt.job),
        )),
        None => Health::Progressing(note("Starting", "waiting for a Job to start")),
    };
    let Some(last) = facts
        .syncs()
        .filter(is_current)
        .filter(|it| !it.is_active())
        .max_by_key(|attempt| attempt.ended)
    else {
        return match under_way {
            None if spec.common.suspend() => suspended(),
            _ => progressing(),
        };
    };
    let last_run = last_whole_run(facts);
    let failed = [Some(last), last_run]
        .into_iter()
        .flatten()
        .find_map(|attempt| Some((attempt, attempt.problem.as_ref()?)));
    match (failed, last_run) {
        (Some((failed, _)), _) if under_way.is_some_and(|next| !next.has_inputs(failed.inputs)) => {
            progressing()
        }
        (Some((failed, failure)), _) if !failed.has_inputs(last.inputs) => {
            let message = format!(
                "the check passes, but the last run failed ({}); wait for the next, or trigger one",
                failure.reason
            );
            Health::NotReady(note("AwaitingRun", message))
        }
        (Some((_, failure)), _) if failure.reason.needs_person() || under_way.is_some() => {
            Health::during(failure)
        }
        (Some((_, failure)), _) => Health::NotReady(explain(failure)),
        (None, _) if spec.common.suspend() && under_way.is_none() => suspended(),
        (None, _) if let Some(place) = entry_never_run(facts, spec) => match under_way {
            Some(attempt) if attempt.task == Task::Run => progressing(),
            _ => {
                let message = format!(
                    "spec.tables[{place}] is new or has changed since the job's one run; \
                     `redoflow trigger syncjob/{}` copies all tables again",
                    facts.resource.name()
                );
                Health::NotReady(note("AwaitingRun", message))
            }
        },
        (None, Some(run)) => {
            let rows = run.run.map(|run| run.rows()).unwrap_or_default();
            let rejected = if rows.rejected > 0 {
                format!(" and rejected {}", rows.rejected)
            } else {
                String::new()
            };
            Health::Ready(note(
                "Succeeded",
                format!("the last run wrote {} rows{rejected}", rows.written),
            ))
        }
        (None, None) => Health::Ready(note(
            "CheckPassed",
            "the check passed; no run has finished yet",
        )),
    }
}

fn suspended() -> Health {
    let message = "only a trigger starts a run while spec.suspend is true";
    Health::NotReady(note(SUSPENDED, message))
}

/// An edit never repeats the run of a `Once` job, so nothing would copy such an entry.
fn entry_never_run(facts: &Facts, spec: &SyncJobSpec) -> Option<usize> {
    let copied = &facts.report.copied_entries;
    if spec.schedule.is_some() || spec.run_policy() != RunPolicy::Once || copied.is_empty() {
        return None;
    }
    let entries = spec.entry_digests();
    entries.iter().position(|entry| !copied.contains(entry))
}

/// The first scheduled time after the last run or check began, and when it counts as missed.
fn next_due(facts: &Facts, schedule: &Schedule) -> Option<(Timestamp, Timestamp)> {
    let last = facts.syncs().next_back()?;
    let resumed = facts.report.requests.resumed_at.unwrap_or_default();
    let due = schedule.next_after(last.started.max(resumed))?;
    Some((due, due.max(last.ended?) + GRACE))
}

/// Those of the last run that ended, and of one that is under way. Before any run, those of the
/// check. A later run of one table adds its own.
fn warnings(facts: &Facts) -> Vec<Problem> {
    let last = last_whole_run(facts).or_else(|| facts.syncs().rfind(|check| !check.is_active()));
    let of_one_table = runs(facts).rfind(|run| !run.is_active());
    let of_one_table = of_one_table.filter(|run| run.table.is_some());
    let attempts = runs(facts).filter(|run| run.is_active());
    let attempts = attempts.chain(last).chain(of_one_table);
    let attempts = attempts.filter(|attempt| !undo::is_undone(attempt));
    let heartbeats = attempts
        .filter_map(|attempt| attempt.run)
        .flat_map(|run| run.heartbeats());
    let mut all: Vec<Problem> = heartbeats
        .flat_map(|heartbeat| heartbeat.warnings.clone())
        .collect();
    all.extend(of_one_table.and_then(failure_after_writing));
    all.sort_by_key(|warning| warning.reason);
    all.dedup_by_key(|warning| warning.reason);
    all
}

/// One that failed sooner, as over a misspelt name, has left the target as it was.
fn failure_after_writing(attempt: &Attempt) -> Option<Problem> {
    let has_planned = attempt.run?.heartbeats().any(|it| it.planned);
    let Problem { reason, message } = attempt.problem.as_ref().filter(|_| has_planned)?;
    let message = format!("the run of {} alone failed: {message}", attempt.table?);
    Some(Problem::new(*reason, message))
}

fn table_rows(report: &Report) -> Vec<TableRows> {
    let total = |(table, run): (&String, &TableRun)| TableRows {
        table: table.clone(),
        job: run.job.clone(),
        rows: run
            .workers
            .values()
            .fold(Rows::default(), |sum, it| sum + *it),
    };
    let mut tables: Vec<TableRows> = report.table_rows.iter().map(total).collect();
    tables.sort_by_key(|TableRows { rows, .. }| {
        Reverse((rows.rejected, rows.written + rows.deleted, rows.read))
    });
    tables.truncate(MOST_LISTED_TABLES);
    tables
}

fn figures(facts: &Facts, spec: &SyncJobSpec, status: &mut Status) {
    let summary = |attempt: &Attempt| RunStatus {
        job: attempt.job.to_owned(),
        table: attempt.table.map(str::to_owned),
        id: attempt.run.and_then(|run| run.id).map(String::from),
        result: match undo::is_undone(attempt) {
            true => UNDONE.to_owned(),
            false => result(attempt, "Succeeded"),
        },
        message: attempt
            .problem
            .as_ref()
            .map(|problem| problem.message.clone()),
        start_time: whole(attempt.started),
        duration: attempt.ended.map(|ended| between(attempt.started, ended)),
        rows: attempt.run.map(|run| run.rows()).unwrap_or_default(),
    };
    status.runs = runs(facts).rev().map(summary).collect();
    status.rows = status.runs.first().map(|run| run.rows);
    status.total_rows = status.rows.map(|_| facts.report.total_rows);
    status.table_rows = table_rows(facts.report);
    status.last_success_time = facts.report.last_success.map(whole);
    if spec.common.store() == StoreKind::ConfigMap {
        let marks = facts
            .report
            .watermarks
            .clone()
            .into_iter()
            .take(MOST_WATERMARKS);
        status.watermarks = marks
            .map(|(table, watermark)| TableWatermark { table, watermark })
            .collect();
    }
}
