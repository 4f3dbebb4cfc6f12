//! Decides what the status says. It is about the data, and a pod that runs proves nothing by
//! itself.

mod findings;
mod job;
mod stream;
#[cfg(test)]
mod tests;
mod undo;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use redoflow_crds::cluster::Task;
use redoflow_crds::state::report::{HEARTBEAT_INTERVAL, Heartbeat, Inputs, Problem, Report};
use redoflow_crds::status::{DEGRADED, READY, RECONCILING, RUNNING, STALLED};
use redoflow_crds::{Resource, Status};

use crate::observe::{Attempt, StreamPod};

pub const SUSPENDED: &str = "Suspended";

pub struct Facts<'a> {
    pub resource: &'a Resource,
    /// What a pod would be started with now.
    pub inputs: Inputs,
    pub report: &'a Report,
    /// Oldest first.
    pub attempts: Vec<Attempt<'a>>,
    pub stream_pod: StreamPod,
    /// The checkpoint's, if the stream has a slot.
    pub log_reader: Option<&'a str>,
    /// What keeps any new pod from working.
    pub obstacle: Option<Problem>,
    pub now: Timestamp,
}

impl<'a> Facts<'a> {
    /// The runs of all tables, and the checks.
    pub fn syncs(&self) -> impl DoubleEndedIterator<Item = &Attempt<'a>> + Clone {
        self.attempts
            .iter()
            .filter(|attempt| !matches!(attempt.task, Task::Verify | Task::Preview | Task::Undo))
            .filter(|attempt| attempt.table.is_none())
    }

    /// Of all tables.
    pub fn last_comparison(&self) -> Option<&Attempt<'a>> {
        let is_whole = |it: &&Attempt| it.task == Task::Verify && it.table.is_none();
        self.attempts.iter().rfind(is_whole)
    }
}

pub struct Assessment {
    pub status: Status,
    /// When the status would change although nothing else has.
    pub wake: Option<Timestamp>,
}

impl Assessment {
    pub fn wake_by(&mut self, time: Option<Timestamp>) {
        self.wake = self.wake.into_iter().chain(time).min();
    }
}

/// A reason and a message.
type Explanation = (String, String);

fn note(reason: &str, message: impl Into<String>) -> Explanation {
    (reason.to_owned(), message.into())
}

fn explain(problem: &Problem) -> Explanation {
    (problem.reason.to_string(), problem.message.clone())
}

/// The combinations of `Ready`, `Reconciling` and `Stalled` that kstatus allows.
enum Health {
    Ready(Explanation),
    Progressing(Explanation),
    Retrying(Explanation),
    NotReady(Explanation),
    Stalled(Explanation),
}

impl Health {
    /// For a problem that is still being worked on.
    fn during(problem: &Problem) -> Health {
        if problem.reason.needs_person() {
            Health::Stalled(explain(problem))
        } else {
            Health::Retrying(explain(problem))
        }
    }
}

struct Verdict {
    health: Health,
    running: Option<Explanation>,
    warnings: Vec<Problem>,
}

pub fn assess(facts: &Facts, previous: &Status) -> Assessment {
    let requests = &facts.report.requests;
    let status = Status {
        observed_generation: Some(facts.inputs.generation),
        verify: findings::comparison(facts),
        table_verify: findings::table_comparison(facts),
        preview: findings::preview(facts),
        undo: undo::status(facts),
        last_trigger: requests
            .trigger
            .clone()
            .or_else(|| previous.last_trigger.clone()),
        last_trigger_job: requests.trigger_job.clone(),
        last_reset: requests
            .reset
            .clone()
            .or_else(|| previous.last_reset.clone()),
        ..Status::default()
    };
    let wake = facts
        .attempts
        .iter()
        .any(Attempt::is_active)
        .then(|| facts.now + HEARTBEAT_INTERVAL);
    let mut assessment = Assessment { status, wake };
    let mut verdict = match facts.resource {
        Resource::SyncJob(job) => job::assess(facts, &job.spec, &mut assessment),
        Resource::CdcStream(stream) => stream::assess(facts, &stream.spec, &mut assessment),
    };
    // The first warning gives the condition its reason.
    let differences = findings::differences(&assessment.status);
    verdict.warnings.splice(..0, differences);
    if let Some(obstacle) = &facts.obstacle {
        verdict.health = Health::Stalled(explain(obstacle));
    }
    assessment.status.conditions =
        conditions(verdict, previous, Some(facts.inputs.generation), facts.now);
    assessment
}

/// For a resource that could not be reconciled at all. Its last figures stay.
pub fn blocked(previous: &Status, generation: Option<i64>, problem: Problem) -> Assessment {
    let now = Timestamp::now();
    let verdict = Verdict {
        health: Health::Stalled(explain(&problem)),
        running: None,
        warnings: Vec::new(),
    };
    let conditions = conditions(verdict, previous, generation, now);
    // The cause may be something that is not watched, such as a quota.
    let wake = Some(now + SignedDuration::from_secs(15));
    Assessment {
        status: Status {
            observed_generation: generation,
            conditions,
            ..previous.clone()
        },
        wake,
    }
}

/// For a stream whose deletion waits for its slot to be dropped.
pub fn deleting(previous: &Status, generation: Option<i64>, slot: &str) -> Status {
    let message = format!("stopping the stream, and dropping its slot {slot}");
    let verdict = Verdict {
        health: Health::Progressing(note("Deleting", message)),
        running: None,
        warnings: Vec::new(),
    };
    Status {
        observed_generation: generation,
        conditions: conditions(verdict, previous, generation, Timestamp::now()),
        ..previous.clone()
    }
}

fn conditions(
    verdict: Verdict,
    previous: &Status,
    generation: Option<i64>,
    now: Timestamp,
) -> Vec<Condition> {
    let (ready, summary, beside) = match verdict.health {
        Health::Ready(note) => ("True", note, None),
        Health::Progressing(note) => ("Unknown", note, Some(RECONCILING)),
        Health::Retrying(note) => ("False", note, Some(RECONCILING)),
        Health::NotReady(note) => ("False", note, None),
        Health::Stalled(note) => ("False", note, Some(STALLED)),
    };
    let degraded = verdict.warnings.first().map(|first| {
        let lines: Vec<&str> = verdict
            .warnings
            .iter()
            .map(|warning| warning.message.as_str())
            .collect();
        explain(&Problem::new(first.reason, lines.join("\n")))
    });
    let all = [
        Some((READY, ready, summary.clone())),
        beside.map(|kind| (kind, "True", summary)),
        verdict.running.map(|note| (RUNNING, "True", note)),
        degraded.map(|note| (DEGRADED, "True", note)),
    ];
    let condition = |(kind, status, (reason, message)): (&str, &str, Explanation)| {
        let unchanged = previous
            .condition(kind)
            .filter(|before| before.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason,
            message,
            observed_generation: generation,
            last_transition_time: unchanged.map_or(Time(whole(now)), |before| {
                before.last_transition_time.clone()
            }),
        }
    };
    all.into_iter().flatten().map(condition).collect()
}

fn result(attempt: &Attempt, success: &str) -> String {
    match (attempt.ended, &attempt.problem) {
        (None, _) => RUNNING.to_owned(),
        (Some(_), None) => success.to_owned(),
        (Some(_), Some(failure)) => failure.reason.to_string(),
    }
}

/// Such as `1200 rows read, 1000 written, about 40%`.
fn progress<'a>(heartbeats: impl Iterator<Item = &'a Heartbeat>) -> String {
    let (rows, percents): (Vec<_>, Vec<_>) = heartbeats
        .map(|heartbeat| (heartbeat.rows, heartbeat.percent))
        .unzip();
    let rows = rows
        .into_iter()
        .reduce(std::ops::Add::add)
        .unwrap_or_default();
    let share = percents
        .into_iter()
        .flatten()
        .min()
        .map(|percent| format!(", about {percent}%"))
        .unwrap_or_default();
    format!("{} rows read, {} written{share}", rows.read, rows.written)
}

/// Kubernetes keeps times to the second.
fn whole(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// In whole seconds, unless it is less than one.
fn between(start: Timestamp, end: Timestamp) -> redoflow_crds::Duration {
    let millis = end.duration_since(start).as_millis().max(0) as u64;
    redoflow_crds::Duration(std::time::Duration::from_millis(if millis < 1000 {
        millis
    } else {
        millis / 1000 * 1000
    }))
}
