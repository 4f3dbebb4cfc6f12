//! Turns the live figures of a run into its report, and sends that often enough to count as alive.

use std::time::{Duration, Instant};

use futures::TryFutureExt;
use jiff::Timestamp;
use redoflow_core::db::Counts;
use redoflow_core::{Reason, Result};
use redoflow_crds::state::report::{HEARTBEAT_INTERVAL, Heartbeat, Inputs, Problem, Report};
use redoflow_crds::status::Rows;
use redoflow_engine::Context;
use redoflow_engine::progress::Figures;

use super::lease::Lease;

pub fn rows(figures: &Figures) -> Rows {
    rows_of(figures.total())
}

pub fn rows_of(total: Counts) -> Rows {
    let signed = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);
    Rows {
        read: signed(total.read),
        written: signed(total.written),
        deleted: signed(total.deleted),
        rejected: signed(total.rejected),
    }
}

pub fn take(pod: &str, figures: &Figures) -> Heartbeat {
    let estimated = figures
        .tables
        .values()
        .filter_map(|table| Some((table.counts.read, table.expected_rows?)));
    let (read, expected) = estimated.fold((0, 0), |(read, expected), table| {
        (read + table.0, expected + table.1)
    });
    let mut warnings: Vec<Problem> = Vec::new();
    for (&(reason, _), message) in &figures.warnings {
        match warnings.last_mut().filter(|last| last.reason == reason) {
            Some(last) => *last = Problem::new(reason, format!("{}\n{message}", last.message)),
            None => warnings.push(Problem::new(reason, message)),
        }
    }
    Heartbeat {
        pod: pod.to_owned(),
        time: Timestamp::now(),
        finished: false,
        planned: !figures.tables.is_empty() || figures.stream.is_some(),
        rows: rows(figures),
        percent: (read * 100)
            .checked_div(expected)
            .map(|percent| percent.min(99) as u8),
        failure: None,
        retrying: figures.retrying.as_ref().map(Problem::from),
        warnings,
    }
}

/// The refusal that these inputs met before. To log in with them again would only bring a locked
/// account nearer.
pub fn earlier_refusal(report: &Report, inputs: &Inputs) -> Result<()> {
    match &report.refused_login {
        Some((refused, problem)) if refused == inputs => Err(problem.clone().into()),
        _ => Ok(()),
    }
}

pub fn note_refusal(report: &mut Report, inputs: &Inputs, heartbeat: &Heartbeat) {
    if let Some(failure) = heartbeat
        .failure
        .as_ref()
        .filter(|failure| failure.reason == Reason::AuthenticationFailed)
    {
        report.refused_login = Some((inputs.clone(), failure.clone()));
    }
}

/// Renews the Lease and reports, until it is dropped.
pub async fn keep_reporting<F: Future<Output = Result<()>>>(
    lease: &Lease,
    context: &Context,
    report: impl Fn() -> F,
) {
    let mut rhythm = Rhythm {
        last: Instant::now(),
        phase: Phase::default(),
    };
    loop {
        rhythm.next(context).await;
        survive(lease.renew().and_then(|()| report()).await, context);
    }
}

/// Says when the next report is due: after [`HEARTBEAT_INTERVAL`], or at once when the run enters
/// another phase.
struct Rhythm {
    last: Instant,
    phase: Phase,
}

#[derive(Default, PartialEq)]
struct Phase {
    planned: bool,
    retrying: bool,
    warnings: usize,
    snapshotting: bool,
    following: bool,
}

impl Rhythm {
    async fn next(&mut self, context: &Context) {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let figures = context.progress.figures();
            let phase = Phase {
                planned: !figures.tables.is_empty(),
                retrying: figures.retrying.is_some(),
                warnings: figures.warnings.len(),
                snapshotting: figures
                    .stream
                    .as_ref()
                    .is_some_and(|stream| stream.snapshotting),
                following: figures
                    .stream
                    .as_ref()
                    .is_some_and(|stream| stream.current_as_of.is_some()),
            };
            if phase != self.phase || self.last.elapsed() >= HEARTBEAT_INTERVAL.unsigned_abs() {
                *self = Rhythm {
                    last: Instant::now(),
                    phase,
                };
                return;
            }
        }
    }
}

/// After a failed report the work goes on, unless the pod has lost its turn: the API server may
/// just be away.
pub fn survive(reported: Result<()>, context: &Context) {
    match reported {
        Ok(()) => {}
        Err(error) if error.reason.is_transient() => tracing::warn!("cannot report: {error}"),
        Err(error) => {
            tracing::warn!(reason = %error.reason, "stopping: {error}");
            context.stop.cancel();
        }
    }
}
