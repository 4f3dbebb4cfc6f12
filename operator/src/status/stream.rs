//! The status of a CdcStream.

use redoflow_crds::state::report::{HEARTBEAT_INTERVAL, Problem, StreamReport};
use redoflow_crds::status::StreamStatus;
use redoflow_crds::{CdcStreamSpec, Duration, Reason};

use super::{
    Assessment, Facts, Health, SUSPENDED, Verdict, between, explain, note, progress, whole,
};
use crate::observe::not_responding;

pub(super) fn assess(facts: &Facts, spec: &CdcStreamSpec, assessment: &mut Assessment) -> Verdict {
    let suspended = spec.common.suspend();
    let last = facts.report.stream.as_ref();
    let current_as_of = last.and_then(|report| report.position.current_as_of);
    // Lag counts on when the pod is gone, but would rewrite a suspended stream's status for ever.
    let lag = current_as_of
        .filter(|_| !suspended)
        .map(|time| between(time, facts.now));
    let slot = facts.log_reader.map(|name| spec.common.source.slot(name));
    let measured = last.and_then(|it| it.slot.as_ref()).filter(|_| !suspended);
    let status = &mut assessment.status;
    status.slot = slot.map(str::to_owned);
    status.secret_versions = Some(facts.inputs.secret_versions.clone());
    status.rows = last.map(|_| facts.report.total_rows);
    status.stream = last.map(|last| StreamStatus {
        lag,
        retained_bytes: measured.and_then(|it| it.retained_bytes.try_into().ok()),
        current_as_of: current_as_of.map(whole),
        ..last.position.clone()
    });
    status.tables = last.map(|last| last.tables.clone()).unwrap_or_default();
    assessment.wake_by((!suspended).then(|| facts.now + HEARTBEAT_INTERVAL));

    // Only the word of the pod that should be running now counts, on this spec and the last
    // trigger.
    let current = last.filter(|report| {
        report.inputs.generation == facts.inputs.generation
            && report.inputs.trigger == facts.report.requests.restart
            && facts.stream_pod.name.as_ref() == Some(&report.heartbeat.pod)
    });
    let holding = slot.filter(|_| suspended).map(|name| {
        format!("its slot {name} is holding WAL, which piles up in the source until the stream is resumed or deleted")
    });
    let health = match (&facts.stream_pod.trouble, current) {
        _ if suspended => {
            let rest = holding
                .as_ref()
                .map(|it| format!("; {it}"))
                .unwrap_or_default();
            let message = format!("the stream is stopped while spec.suspend is true{rest}");
            Health::NotReady(note(SUSPENDED, message))
        }
        (Some(trouble), _) => Health::during(trouble),
        (None, Some(report)) => health(facts, spec, report, lag),
        (None, None) => {
            Health::Progressing(note("Starting", "waiting for the stream's pod to report"))
        }
    };
    let snapshot =
        current.filter(|report| report.snapshotting && !report.heartbeat.is_silent(facts.now));
    // Harm to the source comes first, and so gives the condition its reason.
    let of_slot = holding
        .map(|it| {
            Problem::new(
                Reason::WalRetained,
                format!("the stream is suspended, and {it}"),
            )
        })
        .or_else(|| measured?.warning());
    let of_pod = current.iter().flat_map(|it| it.heartbeat.warnings.clone());
    Verdict {
        health,
        running: snapshot
            .map(|report| note("Snapshotting", progress([&report.heartbeat].into_iter()))),
        warnings: of_slot.into_iter().chain(of_pod).collect(),
    }
}

fn health(
    facts: &Facts,
    spec: &CdcStreamSpec,
    report: &StreamReport,
    lag: Option<Duration>,
) -> Health {
    let heartbeat = &report.heartbeat;
    if heartbeat.is_silent(facts.now) {
        return Health::NotReady(explain(&not_responding(&heartbeat.pod, heartbeat.time)));
    }
    if let Some(problem) = heartbeat.failure.as_ref().or(heartbeat.retrying.as_ref()) {
        return Health::during(problem);
    }
    if report.snapshotting {
        return Health::Progressing(note("Snapshotting", "copying the rows that exist"));
    }
    match lag.filter(|_| report.following && !heartbeat.finished) {
        None => Health::Progressing(note(
            "Starting",
            "connecting, and looking for its place in the redo",
        )),
        Some(lag) if lag.get() > spec.max_lag() => {
            let fix = "if it does not catch up, raise parallelism or look for locks in the target";
            let message = format!(
                "{lag} behind, and maxLag is {}; {fix}",
                Duration(spec.max_lag())
            );
            Health::NotReady(explain(&Problem::new(Reason::Lagging, message)))
        }
        Some(_) => Health::Ready(note("Streaming", "applying changes")),
    }
}
