//! Starts the Jobs that no schedule starts: a check, the run of a `Once` SyncJob, and whatever is
//! triggered.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::Job;
use kube::Api;
use kube::api::{DeleteParams, PostParams};
use redoflow_crds::cluster::{StateObjects, TRIGGER_ANNOTATION, Task, Trigger};
use redoflow_crds::state::report::{Problem, Report, Requests};
use redoflow_crds::{Kind, Reason, Resource, RunPolicy, Status, SyncJobSpec};

use super::state::Saved;
use super::{Context, Error, Result};
use crate::children::{Blueprint, JOBS_KEPT, digest};
use crate::observe::{Attempt, JobFacts};
use crate::status::Facts;

const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(10);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(10);

/// A trigger, and the text of its annotation.
pub type Pending = (String, Trigger);

#[derive(Debug, PartialEq)]
pub enum Decision {
    Nothing,
    RetryAt(Timestamp),
    Launch(Task, Trigger, Cause),
    /// A stream's own pod acts on this trigger.
    TellStream(String),
}

#[derive(Debug, PartialEq)]
pub enum Cause {
    NewInputs,
    Retry,
    Trigger(String),
    /// This Job cannot start as it is, and the spec or the image has changed since.
    Replaces(String),
}

impl Decision {
    pub fn wake(&self) -> Option<Timestamp> {
        if let Decision::RetryAt(time) = self {
            Some(*time)
        } else {
            None
        }
    }
}

/// The status remembers the last trigger too, in case the state is lost.
pub fn pending_trigger(
    resource: &Resource,
    report: &Report,
    previous: &Status,
) -> Option<std::result::Result<Pending, Problem>> {
    let handled = report
        .requests
        .trigger
        .as_deref()
        .or(previous.last_trigger.as_deref());
    let text = resource
        .annotation(TRIGGER_ANNOTATION)
        .filter(|&text| handled != Some(text))?;
    let invalid = |cause| {
        Problem::new(
            Reason::InvalidSpec,
            format!("the annotation {TRIGGER_ANNOTATION}: {cause}"),
        )
    };
    Some(
        Trigger::parse(text, resource.kind())
            .map(|trigger| (text.to_owned(), trigger))
            .map_err(invalid),
    )
}

pub fn decide(
    facts: &Facts,
    jobs: &[JobFacts],
    trigger: Option<Pending>,
    template: &str,
) -> Decision {
    if facts.obstacle.is_some() {
        return Decision::Nothing;
    }
    let mut active = jobs.iter().filter(|job| job.ended.is_none());
    let is_stuck = |job: &&JobFacts| {
        job.template != template
            && !job.has_running_pod
            && job
                .trouble
                .as_ref()
                .is_some_and(|it| it.reason.needs_person())
    };
    if let Some(
        job @ JobFacts {
            task: Some(task), ..
        },
    ) = active.clone().find(is_stuck)
    {
        let options = Trigger::parse(&job.options, facts.resource.kind()).unwrap_or_default();
        return Decision::Launch(*task, options, Cause::Replaces(job.name.clone()));
    }
    match (trigger, facts.resource) {
        (Some((text, trigger)), _)
            if facts.resource.kind() == Kind::CdcStream && !trigger.verify =>
        {
            Decision::TellStream(text)
        }
        (Some(_), _) if active.any(|job| job.task != Some(Task::Check)) => Decision::Nothing,
        (Some((text, trigger)), _) => Decision::Launch(
            if trigger.verify {
                Task::Verify
            } else {
                Task::Run
            },
            trigger,
            Cause::Trigger(text),
        ),
        (None, Resource::SyncJob(job)) if !job.spec.common.suspend() => by_itself(facts, &job.spec),
        (None, _) => Decision::Nothing,
    }
}

/// A `Once` SyncJob runs until it has succeeded. Any other gets a check for each new generation.
fn by_itself(facts: &Facts, spec: &SyncJobSpec) -> Decision {
    let must_run = spec.schedule.is_none()
        && spec.run_policy() == RunPolicy::Once
        && facts.report.last_success.is_none();
    let task = if must_run { Task::Run } else { Task::Check };
    let is_current = |attempt: &Attempt| attempt.inputs.generation == facts.inputs.generation;
    let relevant = facts.syncs().filter(|attempt| {
        if must_run {
            attempt.task == Task::Run
        } else {
            is_current(attempt)
        }
    });
    let launch = |cause| Decision::Launch(task, Trigger::default(), cause);
    let Some(last) = relevant.max_by_key(|attempt| (attempt.is_active(), attempt.ended)) else {
        return launch(Cause::NewInputs);
    };
    let (Some(ended), Some(failure)) = (last.ended, &last.problem) else {
        return Decision::Nothing;
    };
    if !last.has_inputs(&facts.inputs) {
        return launch(Cause::NewInputs);
    }
    if last.task != task || !is_safe_to_repeat(last, failure) {
        return Decision::Nothing;
    }
    let due =
        ended + (FIRST_PAUSE * (1 << facts.report.requests.retries.min(10))).min(LONGEST_PAUSE);
    if due <= facts.now {
        launch(Cause::Retry)
    } else {
        Decision::RetryAt(due)
    }
}

/// What failed before it wrote anything is repeated whatever the cause, so that a fix in the
/// database is noticed.
fn is_safe_to_repeat(attempt: &Attempt, failure: &Problem) -> bool {
    let began_to_write = attempt.task == Task::Run
        && attempt
            .run
            .is_some_and(|run| run.heartbeats().any(|it| it.planned));
    failure.reason != Reason::AuthenticationFailed
        && !(began_to_write && failure.reason.needs_person())
}

pub async fn carry_out(
    context: &Context,
    plan: &Blueprint<'_>,
    saved: &Saved,
    jobs: &[JobFacts],
    decision: &Decision,
) -> Result<()> {
    let api = Api::<Job>::namespaced(context.client.clone(), &plan.id.namespace);
    let mut requests = saved.report.requests.clone();
    let mut finished: Vec<&JobFacts> = jobs
        .iter()
        .filter(|job| job.launched && job.ended.is_some())
        .collect();
    finished.sort_by_key(|job| std::cmp::Reverse((job.ended, &job.name)));
    let mut obsolete: Vec<&String> = finished
        .iter()
        .skip(JOBS_KEPT)
        .map(|job| &job.name)
        .collect();
    match decision {
        Decision::Nothing | Decision::RetryAt(_) => {}
        Decision::TellStream(text) => {
            requests.trigger = Some(text.clone());
            requests.trigger_job = None;
            requests.restart = Some(text.clone());
        }
        Decision::Launch(task, options, cause) => {
            // If we crash before the request is recorded, the next pass finds this Job under the
            // same name.
            let name = format!(
                "{}-{}",
                plan.id.name,
                digest(format!(
                    "{}{}{task:?}{options}",
                    plan.uid(),
                    requests.launches
                ))
            );
            create(&api, &name, plan.job(&name, *task, options)).await?;
            record(&mut requests, name, cause);
            if let Cause::Replaces(old) = cause {
                obsolete.push(old);
            }
        }
    }
    for name in obsolete {
        api.delete_opt(name, &DeleteParams::background()).await?;
    }
    if requests != saved.report.requests {
        let objects = StateObjects::new(&context.client, plan.id);
        let note = |state: &mut redoflow_crds::state::State, _: &mut _| {
            state.report.requests = requests.clone();
            Ok::<(), Error>(())
        };
        objects.update(saved.store, note).await?;
    }
    Ok(())
}

pub async fn create(api: &Api<Job>, name: &str, job: serde_json::Value) -> Result<()> {
    let job = serde_json::from_value(job).map_err(kube::Error::SerdeError)?;
    match api.create(&PostParams::default(), &job).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        created => created
            .map(|_| tracing::info!("started Job {name}"))
            .map_err(|cause| Error::writing("the Job", cause)),
    }
}

fn record(requests: &mut Requests, job: String, cause: &Cause) {
    requests.launches += 1;
    requests.retries = if *cause == Cause::Retry {
        requests.retries + 1
    } else {
        0
    };
    match cause {
        Cause::Trigger(text) => {
            requests.trigger = Some(text.clone());
            requests.trigger_job = Some(job.clone());
        }
        Cause::Replaces(old) if requests.trigger_job.as_ref() == Some(old) => {
            requests.trigger_job = Some(job.clone())
        }
        _ => {}
    }
    requests.last_job = Some(job);
}
