//! Keeps the state object: creates it once, moves it between stores, and changes its position on
//! request.
//!
//! A position changes only while no writer runs. A request is first written into the state object.
//! A pod takes the Lease and then reads that object, and gives way if it finds a request; the
//! operator reads the request and then the Lease. So one of them always sees the other.

use redoflow_crds::cluster::{
    REQUEST_KEY, RESET_ANNOTATION, RESUME_ANNOTATION, RunLease, StateObject, StateObjectError,
    StateObjects,
};
use redoflow_crds::state::report::{Problem, Report, Requests};
use redoflow_crds::state::{Checkpoint, State};
use redoflow_crds::{Kind, Reason, Status, StoreKind};

use super::apply::is_ours;
use super::{Context, Error, Result, slot};
use crate::children::{Blueprint, owner};

pub struct Saved {
    pub store: StoreKind,
    /// `KIND/NAME`.
    pub location: String,
    pub report: Report,
    /// The checkpoint's, if the stream has a slot or is about to make one.
    pub log_reader: Option<String>,
    /// A move or a request waits for a writer to end.
    pub waiting: bool,
    pub obstacle: Option<Problem>,
}

pub async fn prepare(context: &Context, plan: &Blueprint<'_>, previous: &Status) -> Result<Saved> {
    let objects = StateObjects::new(&context.client, plan.id);
    let lease = RunLease::new(&context.client, plan.id);
    let wanted = plan.resource.common().store();
    let reset = plan
        .resource
        .annotation(RESET_ANNOTATION)
        .filter(|&token| previous.last_reset.as_deref() != Some(token));

    let found = locate(&objects, plan, previous).await?;
    let read = match (&found, &previous.state_object) {
        (Some(object), _) => object.state(),
        (None, Some(name)) => Err(StateObjectError::Missing(name.clone())),
        (None, None) => Ok(State::default()),
    };
    let before = read.as_ref().ok().filter(|_| found.is_some()).cloned();
    let mut state = match read {
        Err(_) if reset.is_some() => salvage(plan, previous),
        read => read?,
    };
    let mut object = found
        .clone()
        .unwrap_or_else(|| StateObject::new(plan.id, wanted));
    adopt(plan, &mut state, &mut object);
    note_resumption(plan, &mut state.report.requests);
    if let Some(token) =
        reset.filter(|&token| state.report.requests.reset.as_deref() != Some(token))
    {
        state.report.requests.reset = Some(token.to_owned());
        object.set_request(Some(b"{}".into()));
    }

    // A request counts only once it is saved, where pods can see it.
    let request = found
        .as_ref()
        .and_then(StateObject::request)
        .filter(|&saved| object.request() == Some(saved));
    let idle = (request.is_some() || object.store != wanted) && lease.holder().await?.is_none();
    let mut obstacle = None;
    match request.map(|json| parse_request(json, plan.id.kind)) {
        Some(Ok(checkpoint)) if idle => {
            replace_position(&mut state, checkpoint);
            object.set_request(None);
        }
        Some(Err(problem)) => obstacle = Some(problem),
        _ => {}
    }
    let unchanged = |found: &StateObject| {
        found.metadata == object.metadata && found.request() == object.request()
    };
    if before.as_ref() != Some(&state) || !found.as_ref().is_some_and(unchanged) {
        object.set_state(&state)?;
        object = objects.save(&object).await?;
    }
    if object.store != wanted && idle {
        object = move_across(&objects, plan, &mut state, &object).await?;
    }
    let waiting = object.store != wanted || (object.request().is_some() && obstacle.is_none());
    Ok(Saved {
        store: object.store,
        location: object.describe(),
        report: state.report,
        log_reader: Some(state.checkpoint.log_reader).filter(|name| !name.is_empty()),
        waiting,
        obstacle,
    })
}

fn note_resumption(plan: &Blueprint<'_>, requests: &mut Requests) {
    let token = plan.resource.annotation(RESUME_ANNOTATION);
    let Some(token) = token.filter(|&token| requests.resume.as_deref() != Some(token)) else {
        return;
    };
    requests.resume = Some(token.to_owned());
    if std::mem::take(&mut requests.awaits_resume) {
        requests.resumed_at = Some(jiff::Timestamp::now());
    }
}

/// The object that the status names stays the true one until it has been moved and deleted.
async fn locate(
    objects: &StateObjects,
    plan: &Blueprint<'_>,
    previous: &Status,
) -> Result<Option<StateObject>> {
    let last = previous.store().unwrap_or(plan.resource.common().store());
    let other = if last == StoreKind::Secret {
        StoreKind::ConfigMap
    } else {
        StoreKind::Secret
    };
    for store in [last, other] {
        let Some(object) = objects.find(store).await? else {
            continue;
        };
        let mut owners = object.metadata.owner_references.iter().flatten();
        if previous.store() != Some(store) && !is_ours(plan, &object.metadata) {
            if store == plan.resource.common().store() {
                return Err(Error::name_conflict(&object.describe()));
            }
        } else if owners.any(|owner| owner.kind == plan.id.kind.name() && owner.uid != plan.uid()) {
            // An earlier resource of this name did not retain it, and the garbage collector has yet
            // to come by.
            objects.delete(store).await?;
        } else {
            return Ok(Some(object));
        }
    }
    Ok(None)
}

/// A state to reset, in place of one that is lost. Triggers that were acted on must not be acted on
/// again.
fn salvage(plan: &Blueprint<'_>, previous: &Status) -> State {
    let report = Report {
        uid: plan.uid().into(),
        // Both must differ from what the lost state held.
        handovers: jiff::Timestamp::now().as_second().unsigned_abs(),
        requests: Requests {
            trigger: previous.last_trigger.clone(),
            launches: jiff::Timestamp::now().as_second().unsigned_abs(),
            ..Requests::default()
        },
        last_success: previous.last_success_time,
        ..Report::default()
    };
    let source = &plan.resource.common().source;
    let checkpoint = Checkpoint {
        log_reader: slot::name_in(previous, source).unwrap_or_default(),
        ..Checkpoint::default()
    };
    State {
        checkpoint,
        report,
        ..State::default()
    }
}

/// A retained position carries over to a new resource of the same name. The old one's results do
/// not.
fn adopt(plan: &Blueprint<'_>, state: &mut State, object: &mut StateObject) {
    let Report {
        uid,
        handovers,
        requests,
        watermarks,
        ..
    } = &state.report;
    if uid != plan.uid() {
        state.report = Report {
            uid: plan.uid().into(),
            handovers: handovers + 1,
            requests: Requests {
                trigger: requests.trigger.clone(),
                reset: requests.reset.clone(),
                ..Requests::default()
            },
            watermarks: watermarks.clone(),
            ..Report::default()
        };
    }
    object
        .metadata
        .labels
        .get_or_insert_default()
        .extend(plan.id.labels());
    object.metadata.owner_references =
        (!plan.resource.common().retain()).then(|| vec![owner(plan.id, plan.uid())]);
}

fn parse_request(json: &[u8], kind: Kind) -> std::result::Result<Checkpoint, Problem> {
    Checkpoint::requested(json, kind).map_err(|cause| {
        Problem::new(
            Reason::InvalidSpec,
            format!("{REQUEST_KEY} in the state object: {cause}; correct it, or remove it"),
        )
    })
}

fn replace_position(state: &mut State, checkpoint: Checkpoint) {
    state.checkpoint.replace(checkpoint);
    state.report.handovers += 1;
    state.report.requests.restart = None;
    state.report.watermarks.clear();
    state.report.stream = None;
}

/// Copies and then deletes, so that a crash in between leaves both and the move is made again.
async fn move_across(
    objects: &StateObjects,
    plan: &Blueprint<'_>,
    state: &mut State,
    old: &StateObject,
) -> Result<StateObject> {
    let wanted = plan.resource.common().store();
    let mut new = old.copy_to(plan.id, wanted);
    match objects.find(wanted).await? {
        Some(found) if !is_ours(plan, &found.metadata) => {
            return Err(Error::name_conflict(&found.describe()));
        }
        found => {
            new.metadata.resource_version = found.and_then(|found| found.metadata.resource_version)
        }
    }
    adopt(plan, state, &mut new);
    state.report.handovers += 1;
    new.set_state(state)?;
    let new = objects.save(&new).await?;
    objects.delete(old.store).await?;
    Ok(new)
}
