//! Sees to it that a stream's slot in PostgreSQL goes with the resource.
//!
//! Only a pod can tell what the source is, since the URL may be in a Secret. So a pod that is about
//! to make a slot saves its name and waits. The operator adds its finalizer, and then sets
//! `slot_guarded`. No other resource gets a finalizer, and no slot is made without one.
//!
//! ```text
//! deleted -> stop the pod -> note that the position has lost its slot -> Job -> event -> let go
//! ```

use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{DeleteParams, DynamicObject, ObjectMeta, Patch, PatchParams};
use kube::runtime::controller::Action;
use kube::runtime::events::{Event, EventType};
use kube::{Api, Resource, ResourceExt};
use redoflow_crds::cluster::{Id, SLOT_FINALIZER, StateObjectError, StateObjects};
use redoflow_crds::state::State;
use redoflow_crds::state::slot::release_sql;
use redoflow_crds::{Endpoint, Status, StoreKind};
use serde_json::json;

use super::apply::is_ours;
use super::state::Saved;
use super::{Context, Error, Result, launch, parse, publish};
use crate::children::{Blueprint, digest};
use crate::observe::Workloads;
use crate::status;

/// A pod on a node that is lost never ends.
const WAIT_FOR_POD: Duration = Duration::from_secs(45);
/// The Job's own deadline comes sooner. This one holds whatever else is wrong.
const DEADLINE: Duration = Duration::from_secs(180);

/// Call it before the Deployment is applied, since a new spec may ask for a slot of our own.
pub async fn guard(context: &Context, plan: &Blueprint<'_>, saved: &Saved) -> Result<()> {
    if saved.log_reader.is_none() {
        return Ok(());
    }
    let metadata = plan.resource.metadata();
    let makes_any = !plan.resource.common().source.is_set_up_by_dba();
    if makes_any && !has_finalizer(metadata, SLOT_FINALIZER) {
        set_finalizer(context, plan.id, metadata, true)
            .await
            .map_err(|cause| Error::writing("the finalizer", cause))?;
    }
    if !saved.report.slot_guarded {
        let allow = |state: &mut State, _: &mut _| {
            state.report.slot_guarded = true;
            Ok::<(), Error>(())
        };
        let objects = StateObjects::new(&context.client, plan.id);
        objects.update(saved.store, allow).await?;
    }
    Ok(())
}

/// The name of our own slot, for when the state is lost.
pub fn name_in(status: &Status, source: &Endpoint) -> Option<String> {
    status.slot.clone().filter(|_| source.slot("").is_empty())
}

enum Outcome {
    Waiting,
    Dropped,
    Retained,
    /// With the cause.
    Left(String),
}

/// One pass over a resource that is being deleted.
pub async fn finalize(
    context: &Context,
    id: &Id,
    object: &DynamicObject,
    previous: &Status,
) -> Result<Action> {
    if !has_finalizer(&object.metadata, SLOT_FINALIZER) {
        return Ok(Action::await_change());
    }
    let since = context.remember(&object.uid().unwrap_or_default(), |memory| {
        *memory.releasing_since.get_or_insert_with(Instant::now)
    });
    let is_overdue = since.elapsed() > DEADLINE;
    let resource = parse(id.kind, object).ok();
    let common = resource
        .as_ref()
        .map(|it| it.common().clone())
        .unwrap_or_default();
    let store = previous.store().unwrap_or(common.store());
    let saved_name = match StateObjects::new(&context.client, id).find(store).await {
        Err(StateObjectError::Api(cause)) if !is_overdue => return Err(cause.into()),
        found => found.ok().flatten().and_then(|object| object.state().ok()),
    }
    .map(|state| state.checkpoint.log_reader)
    .filter(|name| !name.is_empty());
    let name = saved_name.or_else(|| name_in(previous, &common.source));
    if let Some(name) = &name {
        let outcome = match &resource {
            None => Ok(Outcome::Left("the spec cannot be read".into())),
            Some(_) if common.retains_slot() => Ok(Outcome::Retained),
            Some(resource) => {
                let plan = Blueprint {
                    awaits_resume: false,
                    id,
                    resource,
                    defaults: &context.defaults,
                    secret_versions: "",
                };
                let release = Release {
                    context,
                    plan,
                    name,
                    store,
                };
                release.advance(since.elapsed()).await
            }
        };
        let outcome = match outcome {
            Err(Error::Blocked(problem)) => Outcome::Left(problem.message),
            Err(error) if is_overdue => Outcome::Left(error.to_string()),
            Ok(Outcome::Waiting) if is_overdue => Outcome::Left("its Job has not ended".into()),
            outcome => outcome?,
        };
        let Some(event) = event(outcome, id, name) else {
            let status = status::deleting(previous, object.metadata.generation, name);
            publish::publish(context, id, object, previous, &status).await?;
            return Ok(Action::requeue(Duration::from_secs(2)));
        };
        announce(context, id, object, &event).await;
    }
    match set_finalizer(context, id, &object.metadata, false).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => {}
        removed => removed?,
    }
    Ok(Action::await_change())
}

struct Release<'a> {
    context: &'a Context,
    plan: Blueprint<'a>,
    /// The checkpoint's `log_reader`.
    name: &'a str,
    store: StoreKind,
}

impl Release<'_> {
    async fn advance(&self, elapsed: Duration) -> Result<Outcome> {
        let Release { context, plan, .. } = self;
        if !self.stop_stream().await? {
            let cause = "the stream's Deployment was orphaned, and may still read it";
            return Ok(Outcome::Left(cause.into()));
        }
        let workloads = Workloads::of(plan.uid(), &context.cache);
        // Until a deletion in the foreground is over, it would take a new Job too.
        let is_early = workloads.has_stream_pod()
            || has_finalizer(plan.resource.metadata(), "foregroundDeletion");
        if is_early && elapsed < WAIT_FOR_POD {
            return Ok(Outcome::Waiting);
        }
        // Otherwise our slot is left from an earlier spec, and the position does not rest on it.
        if !plan.resource.common().source.is_set_up_by_dba() {
            self.change_state(give_up_position).await?;
        }

        let jobs = Api::<Job>::namespaced(context.client.clone(), &plan.id.namespace);
        let job_name = format!(
            "{}-{}",
            plan.id.name,
            digest(format!("{}release", plan.uid()))
        );
        let Some(job) = jobs.get_opt(&job_name).await? else {
            launch::create(&jobs, &job_name, plan.release_job(&job_name, self.name)).await?;
            return Ok(Outcome::Waiting);
        };
        let job = workloads.job(&job);
        if job.completed {
            self.change_state(|state| state.checkpoint.log_reader.clear())
                .await?;
            return Ok(Outcome::Dropped);
        }
        Ok(match (job.ended, job.trouble) {
            (None, _) => Outcome::Waiting,
            (_, Some(problem)) => Outcome::Left(problem.message),
            (_, None) => Outcome::Left(format!("Job {job_name} did not finish in time")),
        })
    }

    /// False if the deletion leaves the children in place, as `--cascade=orphan` does.
    async fn stop_stream(&self) -> Result<bool> {
        let plan = &self.plan;
        if has_finalizer(plan.resource.metadata(), "orphan") {
            return Ok(false);
        }
        let api = Api::<Deployment>::namespaced(self.context.client.clone(), &plan.id.namespace);
        let found = api.get_metadata_opt(&plan.id.name).await?;
        let Some(deployment) = found.filter(|it| is_ours(plan, &it.metadata)) else {
            return Ok(true);
        };
        // The garbage collector takes its finalizer off as soon as it has cut the children loose.
        if deployment.owner_references().is_empty() {
            return Ok(false);
        }
        api.delete_opt(&plan.id.name, &DeleteParams::background())
            .await?;
        Ok(true)
    }

    /// A state that is gone or damaged has no position that could outlive the slot.
    async fn change_state(&self, change: impl Fn(&mut State)) -> Result<()> {
        let objects = StateObjects::new(&self.context.client, self.plan.id);
        let changed = objects.update(self.store, |state, _| {
            change(state);
            Ok::<(), StateObjectError>(())
        });
        match changed.await {
            Err(StateObjectError::Api(cause)) => Err(cause.into()),
            _ => Ok(()),
        }
    }
}

/// It comes before the Job, and stands if that fails, since a person will then drop the slot. A pod
/// that has outlived its node can neither save over it nor make the slot again.
fn give_up_position(state: &mut State) {
    if std::mem::take(&mut state.report.slot_guarded) {
        state.report.handovers += 1;
    }
    if let Some(stream) = &mut state.checkpoint.stream {
        stream.slot_released = true;
        stream.start_after = None;
    }
}

/// `None` until there is something to tell. The cause comes last, since a long note is cut.
fn event(outcome: Outcome, id: &Id, name: &str) -> Option<Event> {
    let sql = release_sql(name);
    let by_hand = format!(
        "To drop it, run in the source of {id} in {}: {sql}",
        id.namespace
    );
    let (type_, reason, mut note) = match outcome {
        Outcome::Waiting => return None,
        Outcome::Dropped => (
            EventType::Normal,
            "SlotDropped",
            format!("the source no longer has the slot {name}"),
        ),
        Outcome::Retained => (
            EventType::Normal,
            "SlotRetained",
            format!(
                "the slot {name} goes on holding WAL, since checkpoint.retain is true. {by_hand}"
            ),
        ),
        Outcome::Left(cause) => (
            EventType::Warning,
            "SlotNotDropped",
            format!(
                "the slot {name} may still be holding WAL. {by_hand} It was left because {cause}"
            ),
        ),
    };
    note.truncate(note.floor_char_boundary(publish::LONGEST_NOTE));
    Some(Event {
        type_,
        reason: reason.into(),
        note: Some(note),
        action: "Delete".into(),
        secondary: None,
    })
}

/// A namespace that is being deleted takes no events, so the operator's own pod gets those.
async fn announce(context: &Context, id: &Id, object: &DynamicObject, event: &Event) {
    let note = event.note.as_deref().unwrap_or_default();
    if event.type_ == EventType::Warning {
        tracing::warn!(reason = event.reason, "{id}: {note}");
    } else {
        tracing::info!(reason = event.reason, "{id}: {note}");
    }
    let operator = ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(context.client.default_namespace().into()),
        name: Some(context.identity.clone()),
        ..ObjectReference::default()
    };
    let resource = object.object_ref(&id.kind.api_resource());
    if context.recorder.publish(event, &resource).await.is_err() {
        // The recorder would count a second event with the same reason and subject as a repeat.
        let event = Event {
            secondary: Some(resource),
            note: event.note.clone(),
            reason: event.reason.clone(),
            action: event.action.clone(),
            type_: event.type_,
        };
        if let Err(cause) = context.recorder.publish(&event, &operator).await {
            tracing::warn!("cannot record an event: {cause}");
        }
    }
}

fn has_finalizer(metadata: &ObjectMeta, name: &str) -> bool {
    metadata.finalizers.iter().flatten().any(|it| it == name)
}

/// It fails if the resource has changed since it was read, as by being deleted.
async fn set_finalizer(
    context: &Context,
    id: &Id,
    metadata: &ObjectMeta,
    wanted: bool,
) -> kube::Result<()> {
    let present = metadata.finalizers.iter().flatten().map(String::as_str);
    let others = present.filter(|it| *it != SLOT_FINALIZER);
    let finalizers: Vec<&str> = others.chain(wanted.then_some(SLOT_FINALIZER)).collect();
    let version = &metadata.resource_version;
    let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
    let resource = id.kind.api_resource();
    Api::<DynamicObject>::namespaced_with(context.client.clone(), &id.namespace, &resource)
        .patch(&id.name, &PatchParams::default(), &Patch::Merge(patch))
        .await
        .map(drop)
}
