//! What comparisons and previews have found.

use redoflow_crds::cluster::Task;
use redoflow_crds::state::report::Problem;
use redoflow_crds::status::{Differences, PreviewStatus, VerifyStatus, WOULD_FAIL, WOULD_SUCCEED};
use redoflow_crds::{Reason, Status};

use super::{Facts, result, whole};
use crate::observe::Attempt;

pub(super) fn comparison(facts: &Facts) -> Option<VerifyStatus> {
    let attempt = facts.last_comparison()?;
    Some(describe_comparison(attempt, facts.report.differences))
}

pub(super) fn table_comparison(facts: &Facts) -> Option<VerifyStatus> {
    let attempt = newest(facts, Task::Verify).filter(|it| it.table.is_some())?;
    Some(describe_comparison(attempt, facts.report.table_differences))
}

pub(super) fn newest<'a, 'b>(facts: &'a Facts<'b>, task: Task) -> Option<&'a Attempt<'b>> {
    facts.attempts.iter().rfind(|attempt| attempt.task == task)
}

fn describe_comparison(attempt: &Attempt, reported: Option<Differences>) -> VerifyStatus {
    let rows = reported.filter(|_| attempt.run.is_some());
    let success = if rows == Some(Differences::default()) {
        "Equal"
    } else {
        "Different"
    };
    VerifyStatus {
        job: attempt.job.to_owned(),
        table: attempt.table.map(str::to_owned),
        result: result(attempt, success),
        message: attempt.problem.as_ref().map(|it| it.message.clone()),
        start_time: whole(attempt.started),
        rows,
    }
}

/// A warning for each comparison that found any.
pub(super) fn differences(status: &Status) -> Vec<Problem> {
    let warn = |comparison: &VerifyStatus| {
        let rows = comparison.rows.filter(|rows| rows.total() > 0)?;
        let of_table = comparison.table.as_ref().map(|name| format!(" of {name}"));
        let message = format!(
            "the last comparison{} found {} missing, {} extra and {} different rows, which the log \
             of Job {} names; mend them with `redoflow verify --repair`, and compare again",
            of_table.unwrap_or_default(),
            rows.missing,
            rows.extra,
            rows.different,
            comparison.job
        );
        Some(Problem::new(Reason::RowsDiffer, message))
    };
    let comparisons = status.verify.iter().chain(&status.table_verify);
    comparisons.filter_map(warn).collect()
}

pub(super) fn preview(facts: &Facts) -> Option<PreviewStatus> {
    let attempt = newest(facts, Task::Preview)?;
    let forecast = attempt.run.and(facts.report.forecast.as_ref());
    let foreseen = forecast.and_then(|forecast| forecast.failure.as_ref());
    let problem = attempt.problem.as_ref().or(foreseen);
    Some(PreviewStatus {
        job: attempt.job.to_owned(),
        table: attempt.table.map(str::to_owned),
        result: result(attempt, foreseen.map_or(WOULD_SUCCEED, |_| WOULD_FAIL)),
        message: problem.map(|problem| problem.message.clone()),
        start_time: whole(attempt.started),
        rows: forecast.map(|forecast| forecast.rows),
        tables: forecast.map(|it| it.tables.clone()).unwrap_or_default(),
    })
}
