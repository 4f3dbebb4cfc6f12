//! The states that take too long to reach in a cluster.

use redoflow_crds::state::report::{Run, StreamReport};
use redoflow_crds::state::slot::SlotReport;
use redoflow_crds::status::TableStatus;
use redoflow_crds::{Kind, Reason};
use serde_json::{Value, json};

use super::*;

fn at(time: &str) -> Timestamp {
    format!("2026-01-01T{time}Z").parse().unwrap()
}

fn resource(kind: Kind, mut spec: Value) -> Resource {
    spec["source"] = json!({});
    spec["target"] = json!({});
    spec["tables"] = json!([]);
    let object = json!({"apiVersion": "redoflow.dev/v1alpha1", "kind": kind.name(), "metadata": {"name": "x"}, "spec": spec});
    Resource::from_json(kind, object).unwrap()
}

fn generation(generation: i64) -> Inputs {
    Inputs {
        generation,
        ..Inputs::default()
    }
}

/// Each as `TYPE=STATUS REASON`. The resource is at generation 2.
fn conditions(
    resource: &Resource,
    report: &Report,
    attempts: Vec<Attempt<'_>>,
    now: &str,
) -> String {
    let stream_pod = StreamPod {
        name: Some("pod".into()),
        trouble: None,
    };
    let facts = Facts {
        resource,
        inputs: generation(2),
        report,
        attempts,
        stream_pod,
        log_reader: None,
        obstacle: None,
        now: at(now),
    };
    let all = assess(&facts, &Status::default()).status.conditions;
    all.iter()
        .map(|it| format!("{}={} {}", it.type_, it.status, it.reason))
        .collect::<Vec<_>>()
        .join(", ")
}

fn hourly(inputs: &Inputs, ended: Option<&str>, now: &str) -> String {
    let run = Attempt {
        job: "j",
        task: Task::Run,
        table: None,
        inputs,
        started: at("01:00:00"),
        ended: ended.map(at),
        problem: None,
        run: None,
    };
    conditions(
        &resource(Kind::SyncJob, json!({"schedule": "@hourly"})),
        &Report::default(),
        vec![run],
        now,
    )
}

#[test]
fn a_run_that_does_not_start_shows_within_30_seconds() {
    assert_eq!(
        hourly(&generation(2), Some("01:01:00"), "02:00:10"),
        "Ready=True Succeeded"
    );
    assert_eq!(
        hourly(&generation(2), Some("01:01:00"), "02:00:30"),
        "Ready=False ScheduleMissed"
    );
}

#[test]
fn a_run_that_holds_back_the_next_is_a_warning() {
    assert!(!hourly(&generation(2), None, "01:59:00").contains("Degraded"));
    assert!(hourly(&generation(2), None, "02:01:00").contains("Degraded=True RunsOverlapping"));
}

#[test]
fn runs_of_one_table_never_outdate_a_failure_of_all() {
    let mut report = Report::default();
    for minute in 0..9 {
        let time = at(&format!("01:0{minute}:00"));
        let heartbeat = Heartbeat {
            time,
            finished: true,
            failure: (minute == 0).then(|| Problem::new(Reason::RowRejected, "too long")),
            ..Heartbeat::default()
        };
        let run = Run {
            id: None,
            is_undone: false,
            job: minute.to_string(),
            table: (minute > 0).then(|| "t".into()),
            inputs: generation(2),
            started: time,
            at: time,
            workers: vec![Some(heartbeat)],
        };
        report.begin(Task::Run, run);
    }
    let jobs = Vec::from_iter(report.runs.iter().map(|run| run.job.as_str()));
    assert_eq!(jobs, ["0", "5", "6", "7", "8"]);
    let attempts = crate::observe::attempts(&report, &[], at("01:10:00"));
    assert_eq!(
        conditions(
            &resource(Kind::SyncJob, json!({})),
            &report,
            attempts,
            "01:10:00"
        ),
        "Ready=False RowRejected, Stalled=True RowRejected"
    );
}

#[test]
fn an_older_generation_s_success_does_not_count() {
    assert!(
        hourly(&generation(1), Some("01:01:00"), "01:02:00").starts_with("Ready=Unknown Starting")
    );
}

#[test]
fn a_stream_is_ready_only_while_its_current_pod_reports_fresh_data() {
    let stream = |of: i64, current_as_of: &str, now: &str| {
        let mut last = StreamReport {
            inputs: generation(of),
            following: true,
            ..StreamReport::default()
        };
        last.heartbeat.pod = "pod".into();
        last.heartbeat.time = at("01:10:00");
        last.position.current_as_of = Some(at(current_as_of));
        conditions(
            &resource(Kind::CdcStream, json!({})),
            &Report {
                stream: Some(last),
                ..Report::default()
            },
            Vec::new(),
            now,
        )
    };
    assert_eq!(stream(2, "01:09:59", "01:10:01"), "Ready=True Streaming");
    assert_eq!(stream(2, "01:00:00", "01:10:01"), "Ready=False Lagging");
    assert_eq!(
        stream(2, "01:09:59", "01:10:30"),
        "Ready=False NotResponding"
    );
    assert!(stream(1, "01:09:59", "01:10:01").starts_with("Ready=Unknown Starting"));
}

#[test]
fn a_stream_with_a_table_that_waits_is_degraded_and_names_it() {
    let table = TableStatus {
        table: "APP.T -> t".into(),
        reason: "KeyMissing".into(),
        message: "add a key".into(),
    };
    let mut last = StreamReport {
        inputs: generation(2),
        following: true,
        ..StreamReport::default()
    };
    last.heartbeat.pod = "pod".into();
    last.heartbeat.time = at("01:10:00");
    last.heartbeat.warnings = vec![Problem::new(Reason::TablesStalled, "1 table waits")];
    last.position.current_as_of = Some(at("01:10:00"));
    last.tables = vec![table.clone()];
    let resource = resource(Kind::CdcStream, json!({}));
    let report = Report {
        stream: Some(last),
        ..Report::default()
    };
    assert_eq!(
        conditions(&resource, &report, Vec::new(), "01:10:01"),
        "Ready=True Streaming, Degraded=True TablesStalled"
    );

    let facts = Facts {
        resource: &resource,
        inputs: generation(2),
        report: &report,
        attempts: Vec::new(),
        stream_pod: StreamPod {
            name: None,
            trouble: None,
        },
        log_reader: None,
        obstacle: None,
        now: at("01:10:01"),
    };
    assert_eq!(assess(&facts, &Status::default()).status.tables, [table]);
}

#[test]
fn a_slot_that_holds_much_or_half_of_what_it_may_is_a_warning_whatever_the_pod_does() {
    let degraded = |retained_mib: u64, safe_mib: Option<u64>| {
        let slot = SlotReport {
            retained_bytes: retained_mib << 20,
            safe_bytes: safe_mib.map(|mib| mib << 20),
            ..SlotReport::default()
        };
        let report = Report {
            stream: Some(StreamReport {
                slot: Some(slot),
                ..StreamReport::default()
            }),
            ..Report::default()
        };
        let stream = resource(Kind::CdcStream, json!({}));
        let all = conditions(&stream, &report, Vec::new(), "01:00:00");
        all.split_once("Degraded=True ").map(|it| it.1.to_owned())
    };
    assert_eq!(degraded(4095, None), None);
    assert_eq!(degraded(400, Some(600)), None);
    assert_eq!(degraded(4096, None).unwrap(), "WalRetained");
    assert_eq!(degraded(4096, Some(9000)).unwrap(), "WalRetained");
    assert_eq!(degraded(600, Some(400)).unwrap(), "RedoRetentionShort");
}
