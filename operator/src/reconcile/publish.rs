//! Writes the status when it has changed, and an event for each transition.

use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::runtime::events::{Event, EventType};
use kube::{Api, Resource, ResourceExt};
use redoflow_crds::Status;
use redoflow_crds::cluster::Id;
use redoflow_crds::status::{DEGRADED, READY, STALLED};
use serde_json::json;

use super::{Context, Result};

/// Every write reaches every watcher, so figures that move all the time are written only this
/// often.
const FIGURES_EVERY: Duration = Duration::from_secs(10);
/// The limit of the events API.
pub const LONGEST_NOTE: usize = 1024;

/// Returns how long to wait if the write was put off.
pub async fn publish(
    context: &Context,
    id: &Id,
    object: &DynamicObject,
    previous: &Status,
    status: &Status,
) -> Result<Option<Duration>> {
    if status == previous {
        return Ok(None);
    }
    let uid = object.uid().unwrap_or_default();
    let written = context.remember(&uid, |memory| memory.status_written);
    let pause = written.and_then(|time| FIGURES_EVERY.checked_sub(time.elapsed()));
    if pause.is_some() && without_figures(status) == without_figures(previous) {
        return Ok(pause);
    }
    let resource = id.kind.api_resource();
    // With the version, a pass over a stale copy fails, and does not repeat a transition.
    let patch = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"resourceVersion": object.resource_version()},
        "status": status,
    });
    let api =
        Api::<DynamicObject>::namespaced_with(context.client.clone(), &id.namespace, &resource);
    match api
        .patch_status(
            &id.name,
            &PatchParams::apply("redoflow").force(),
            &Patch::Apply(patch),
        )
        .await
    {
        Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(None),
        written => written?,
    };
    context.remember(&uid, |memory| memory.status_written = Some(Instant::now()));
    for event in events(previous, status) {
        tracing::info!(
            reason = event.reason,
            "{id}: {}",
            event.note.as_deref().unwrap_or_default()
        );
        if let Err(cause) = context
            .recorder
            .publish(&event, &object.object_ref(&resource))
            .await
        {
            tracing::warn!("cannot record an event: {cause}");
        }
    }
    Ok(None)
}

fn without_figures(status: &Status) -> Status {
    let mut status = Status {
        rows: None,
        total_rows: None,
        stream: None,
        watermarks: Vec::new(),
        ..status.clone()
    };
    let messages = status
        .conditions
        .iter_mut()
        .filter(|condition| condition.type_ != STALLED);
    for condition in messages {
        condition.message.clear();
    }
    for run in status.runs.iter_mut() {
        run.rows = Default::default();
    }
    status
}

fn events(previous: &Status, status: &Status) -> Vec<Event> {
    let changed = |kind| {
        let is_new = |now: &&Condition| {
            previous
                .condition(kind)
                .is_none_or(|before| before.reason != now.reason)
        };
        status.condition(kind).filter(is_new)
    };
    // The first word about a new resource is no transition, unless it is bad news.
    let ready = changed(READY).filter(|_| !previous.conditions.is_empty() || status.is(STALLED));
    let is_bad =
        |ready: &Condition| ready.status == "False" && ready.reason != crate::status::SUSPENDED;
    let conditions = ready
        .map(|ready| (ready, is_bad(ready)))
        .into_iter()
        .chain(changed(DEGRADED).map(|it| (it, true)));
    let event = |(condition, is_bad): (&Condition, bool)| Event {
        type_: if is_bad {
            EventType::Warning
        } else {
            EventType::Normal
        },
        reason: condition.reason.clone(),
        note: Some(
            condition.message[..condition.message.floor_char_boundary(LONGEST_NOTE)].to_owned(),
        ),
        action: "Reconcile".into(),
        secondary: None,
    };
    conditions.map(event).collect()
}
