//! Starts the Jobs that no schedule starts: a check, the run of a `Once` SyncJob, a comparison
//! that is due, and whatever is triggered.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::Job;
use kube::Api;
use kube::api::{DeleteParams, PostParams};
use redoflow_crds::cluster::{StateObjects, TRIGGER_ANNOTATION, Task, Trigger};
use redoflow_crds::state::report::{Problem, Report, Requests};
use redoflow_crds::{Kind, Reason, Resource, RunPolicy, Schedule, Status, SyncJobSpec};

use super::state::Saved;
use super::{Context, Error, Result};
use crate::children::{Blueprint, JOBS_KEPT, digest};
use crate::observe::{Attempt, JobFacts};
use crate::status::Facts;

const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(10);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(10);
/// A pod that is only slow to end has done so by then.
const STRANDED_AFTER: SignedDuration = SignedDuration::from_secs(10);
/// A pod's host name is its Job's name and its index, in at most 63 characters. With 8, a name could
/// pass for a CronJob's.
const SUFFIX_CHARS: usize = 9;

/// A trigger, and the text of its annotation.
pub type Pending = (String, Trigger);

#[derive(Debug, PartialEq)]
pub enum Decision {
    Nothing,
    RetryAt(Timestamp),
    Launch(Task, Trigger, Cause),
    /// A stream's own pod acts on this trigger.
    TellStream(String),
    /// This Job will never end, and holds up others. The fence makes its pods harmless.
    Remove(String),
}

#[derive(Debug, PartialEq)]
pub enum Cause {
    NewInputs,
    Retry,
    Interval,
    Trigger(String),
    /// This Job cannot start as it is, and the spec or the image has changed since.
    Replaces(String),
}

impl Decision {
    fn not_before(self, due: Timestamp, now: Timestamp) -> Decision {
        if due <= now {
            self
        } else {
            Decision::RetryAt(due)
        }
    }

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
    ) = active.find(is_stuck)
    {
        let options = Trigger::parse(&job.options, facts.resource.kind()).unwrap_or_default();
        return Decision::Launch(*task, options, Cause::Replaces(job.name.clone()));
    }
    let mut decisions = vec![match (&trigger, facts.resource) {
        (Some((text, trigger)), _)
            if facts.resource.kind() == Kind::CdcStream && !trigger.verify =>
        {
            Decision::TellStream(text.clone())
        }
        (Some(_), _) if is_busy(jobs) => Decision::Nothing,
        (Some((text, trigger)), _) => Decision::Launch(
            trigger.task(),
            trigger.clone(),
            Cause::Trigger(text.clone()),
        ),
        (None, Resource::SyncJob(job)) if !job.spec.common.suspend() => by_itself(facts, &job.spec),
        (None, _) => Decision::Nothing,
    }];
    let comparison_due = comparison_due(facts);
    if let Some(due) = comparison_due.filter(|_| !is_busy(jobs)) {
        let launch = Decision::Launch(Task::Verify, Trigger::default(), Cause::Interval);
        decisions.push(launch.not_before(due, facts.now));
    }
    let wanted_at = trigger.map(|_| facts.now).or(comparison_due);
    decisions.extend(jobs.iter().filter_map(|job| removal(facts, job, wanted_at)));
    // What is to be done now comes first, and then the earliest wait.
    let pending = decisions.into_iter().filter(|it| *it != Decision::Nothing);
    pending
        .min_by_key(Decision::wake)
        .unwrap_or(Decision::Nothing)
}

fn is_busy(jobs: &[JobFacts]) -> bool {
    jobs.iter()
        .any(|job| job.ended.is_none() && job.task != Some(Task::Check))
}

/// `None` without `verifyEvery`, and until there is a copy to compare.
fn comparison_due(facts: &Facts) -> Option<Timestamp> {
    let common = facts.resource.common();
    let interval = common.verify_every.filter(|_| !common.suspend())?;
    let has_copy = match &facts.report.stream {
        Some(stream) => stream.following && !stream.snapshotting,
        None => facts.report.last_success.is_some(),
    };
    if !has_copy {
        return None;
    }
    match facts.last_comparison() {
        Some(last) => last.ended?.checked_add(interval.get()).ok(),
        None => Some(facts.now),
    }
}

/// A stranded Job whose work is over stays for its logs, until the next is wanted.
fn removal(facts: &Facts, job: &JobFacts, wanted_at: Option<Timestamp>) -> Option<Decision> {
    let stranded_at = job.stranded_since? + STRANDED_AFTER;
    let is_unfinished = |attempt: &Attempt| attempt.job == job.name && attempt.is_active();
    let next_run = match facts.resource {
        Resource::SyncJob(sync) => Schedule::of(&sync.spec).ok().flatten(),
        Resource::CdcStream(_) => None,
    };
    let next_run = next_run.and_then(|schedule| schedule.next_after(job.created));
    let in_the_way_at = match facts.attempts.iter().any(is_unfinished) {
        true => facts.now,
        false => next_run.into_iter().chain(wanted_at).min()?,
    };
    let removal = Decision::Remove(job.name.clone());
    Some(removal.not_before(stranded_at.max(in_the_way_at), facts.now))
}

/// A `Once` SyncJob runs until it has succeeded. Any other gets a check for each new generation.
fn by_itself(facts: &Facts, spec: &SyncJobSpec) -> Decision {
    let must_run = spec.schedule.is_none()
        && spec.run_policy() == RunPolicy::Once
        && facts.report.last_success.is_none()
        && !facts.report.requests.awaits_resume;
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
    launch(Cause::Retry).not_before(due, facts.now)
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
        Decision::Remove(job) => {
            tracing::warn!("removing Job {job}, whose pods have no more work and do not end");
            obsolete.push(job);
        }
        Decision::TellStream(text) => {
            requests.trigger = Some(text.clone());
            requests.trigger_job = None;
            requests.restart = Some(text.clone());
        }
        Decision::Launch(task, options, cause) => {
            // If we crash before the request is recorded, the next pass finds this Job under the
            // same name.
            let request = format!("{}{}{task:?}{options}", plan.uid(), requests.launches);
            let name = format!("{}-{}", plan.id.name, &digest(request)[..SUFFIX_CHARS]);
            create(&api, &name, plan.job(&name, *task, options)).await?;
            record(&mut requests, name, cause);
            requests.awaits_resume |= *task == Task::Undo;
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
