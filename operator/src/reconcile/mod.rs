//! One pass over one resource. At rest a pass writes nothing.

mod apply;
pub mod launch;
mod publish;
mod secrets;
mod slot;
mod state;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::api::DynamicObject;
use kube::runtime::controller::Action;
use kube::runtime::events::{Recorder, Reporter};
use kube::{Client, ResourceExt};
use redoflow_crds::cluster::{Id, StateObjectError};
use redoflow_crds::state::report::{Inputs, Problem};
use redoflow_crds::{Kind, Reason, Resource, Status};
use secrets::{MissingSecret, awaits_new_secrets, read_secrets};
use serde::Deserialize;

use crate::args::Args;
use crate::cache::Cache;
use crate::children::{Blueprint, SyncerDefaults};
use crate::metrics::Metrics;
use crate::observe::{self, StreamPod, Workloads};
use crate::status::{self, Assessment, Facts};

pub struct Context {
    client: Client,
    kind: Kind,
    cache: Cache,
    defaults: SyncerDefaults,
    recorder: Recorder,
    /// The name of the operator's own pod.
    identity: String,
    metrics: Arc<Metrics>,
    /// By uid. It only saves requests and time, so a restart may lose it.
    memory: Mutex<HashMap<String, Memory>>,
}

#[derive(Default)]
struct Memory {
    applied: apply::Applied,
    status_written: Option<Instant>,
    /// When this process began to release the slot. It may be long after the deletion.
    releasing_since: Option<Instant>,
}

impl Context {
    pub fn new(
        client: &Client,
        kind: Kind,
        cache: Cache,
        args: &Args,
        metrics: &Arc<Metrics>,
    ) -> Self {
        let reporter = Reporter {
            controller: "redoflow".into(),
            instance: Some(args.identity.clone()),
        };
        Context {
            client: client.clone(),
            kind,
            cache,
            defaults: args.syncer.clone(),
            recorder: Recorder::new(client.clone(), reporter),
            identity: args.identity.clone(),
            metrics: metrics.clone(),
            memory: Mutex::default(),
        }
    }

    pub fn forget(&self, resource: &DynamicObject) {
        self.memory().remove(&resource.uid().unwrap_or_default());
    }

    fn remember<T>(&self, uid: &str, access: impl FnOnce(&mut Memory) -> T) -> T {
        access(self.memory().entry(uid.to_owned()).or_default())
    }

    fn memory(&self) -> MutexGuard<'_, HashMap<String, Memory>> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The pass is tried again soon.
    #[error(transparent)]
    Api(#[from] kube::Error),
    /// It goes into the status.
    #[error("{}", .0.message)]
    Blocked(Problem),
}

type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn blocked(reason: Reason, message: String) -> Self {
        Error::Blocked(Problem::new(reason, message))
    }

    fn name_conflict(what: &str) -> Self {
        let message = format!(
            "{what} exists and is not this resource's; remove it, or give the resource another name"
        );
        Error::blocked(Reason::NameConflict, message)
    }

    /// Tells a refusal to write `what`, which needs a person, from a failure to reach the API
    /// server.
    fn writing(what: &str, cause: kube::Error) -> Self {
        match cause {
            kube::Error::Api(status) if matches!(status.code, 400 | 403 | 413 | 422) => {
                Error::Blocked(observe::rejection(what, &status.message))
            }
            other => Error::Api(other),
        }
    }
}

impl From<StateObjectError> for Error {
    fn from(error: StateObjectError) -> Self {
        match error {
            StateObjectError::Api(cause) => Error::writing("the state object", cause),
            other => Error::Blocked(other.problem()),
        }
    }
}

pub async fn reconcile(object: Arc<DynamicObject>, context: Arc<Context>) -> Result<Action> {
    context.cache.filled().await;
    let began = Instant::now();
    let id = Id {
        kind: context.kind,
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
    };
    let previous = Status::deserialize(&object.data["status"]).unwrap_or_default();
    if object.metadata.deletion_timestamp.is_some() {
        return slot::finalize(&context, &id, &object, &previous).await;
    }
    let assessment = match converge(&context, &id, &object, &previous).await {
        Err(Error::Blocked(problem)) => {
            status::blocked(&previous, object.metadata.generation, problem)
        }
        other => other?,
    };
    let postponed = publish::publish(&context, &id, &object, &previous, &assessment.status).await?;
    context.metrics.reconciled(id.kind, began.elapsed());
    let wake = assessment
        .wake
        .map(|time| Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default());
    Ok(wake
        .into_iter()
        .chain(postponed)
        .min()
        .map_or_else(Action::await_change, |pause| {
            Action::requeue(pause.max(SOON))
        }))
}

const SOON: Duration = Duration::from_millis(500);

pub fn after_failure(object: Arc<DynamicObject>, error: &Error, context: Arc<Context>) -> Action {
    if matches!(error, Error::Api(kube::Error::Api(status)) if status.code == 409) {
        return Action::requeue(SOON);
    }
    tracing::warn!("cannot reconcile {}: {error}", object.name_any());
    context.metrics.failed(context.kind);
    Action::requeue(Duration::from_secs(5))
}

async fn converge(
    context: &Context,
    id: &Id,
    object: &DynamicObject,
    previous: &Status,
) -> Result<Assessment> {
    let resource = validate(id.kind, object)?;
    let (mut secret_versions, missing_secret) = read_secrets(context, id, &resource).await?;
    let workloads = Workloads::of(&object.uid().unwrap_or_default(), &context.cache);
    let latest = secret_versions.clone();
    // A stream that works keeps its pod: the Secret may well change before the database's password
    // does.
    if let Some(pinned) = previous
        .secret_versions
        .as_ref()
        .filter(|_| !awaits_new_secrets(previous))
    {
        secret_versions.clone_from(pinned);
    }
    let plan = Blueprint {
        id,
        resource: &resource,
        defaults: &context.defaults,
        secret_versions: &secret_versions,
        awaits_resume: false,
    };

    let mut saved = state::prepare(context, &plan, previous).await?;
    slot::guard(context, &plan, &saved).await?;
    let pending = launch::pending_trigger(&resource, &saved.report, previous);
    // A run that began while the request waits would become the last one, and be undone instead.
    let asks_for_undo = matches!(&pending, Some(Ok((_, trigger))) if trigger.undo.is_some());
    let plan = Blueprint {
        awaits_resume: saved.report.requests.awaits_resume || asks_for_undo,
        ..plan
    };
    apply::apply_all(context, &plan, saved.store).await?;

    let now = Timestamp::now();
    let jobs = workloads
        .jobs(&context.client, &plan, &saved.report)
        .await?;
    let stream_pod = match &resource {
        Resource::CdcStream(_) if !resource.common().suspend() => {
            workloads.stream_pod(&context.client, &plan).await?
        }
        _ => StreamPod::default(),
    };
    let inputs = Inputs {
        generation: plan.generation(),
        secret_versions: secret_versions.clone(),
        trigger: None,
    };
    let trigger = pending.filter(|_| !saved.waiting);
    let obstacle = missing_secret
        .as_ref()
        .map(MissingSecret::problem)
        .or(saved.obstacle.take())
        .or_else(|| trigger.as_ref()?.as_ref().err().cloned());
    let attempts = observe::attempts(&saved.report, &jobs, now);
    let facts = Facts {
        resource: &resource,
        inputs,
        report: &saved.report,
        attempts,
        stream_pod,
        log_reader: saved.log_reader.as_deref(),
        obstacle,
        now,
    };

    let decision = launch::decide(
        &facts,
        &jobs,
        trigger.and_then(|parsed| parsed.ok()),
        &plan.template_digest(),
    );
    let job_plan = Blueprint {
        secret_versions: &latest,
        ..plan
    };
    launch::carry_out(context, &job_plan, &saved, &jobs, &decision).await?;
    let mut assessment = status::assess(&facts, previous);
    assessment.status.state_object = Some(saved.location.clone());
    assessment.status.missing_secret = missing_secret.map(|secret| secret.name);
    assessment.wake_by(decision.wake());
    assessment.wake_by(saved.waiting.then(|| now + Duration::from_secs(2)));
    Ok(assessment)
}

fn parse(kind: Kind, object: &DynamicObject) -> serde_json::Result<Resource> {
    let document = serde_json::json!({"metadata": object.metadata, "spec": object.data["spec"]});
    Resource::from_json(kind, document)
}

fn validate(kind: Kind, object: &DynamicObject) -> Result<Resource> {
    let invalid = |cause: String| Error::blocked(Reason::InvalidSpec, cause);
    let resource = parse(kind, object).map_err(|cause| invalid(format!("spec: {cause}")))?;
    let errors: Vec<String> = resource
        .validate()
        .iter()
        .map(ToString::to_string)
        .collect();
    if errors.is_empty() {
        Ok(resource)
    } else {
        Err(invalid(errors.join("\n")))
    }
}
