//! Reads from a pod's status the failures that the syncer cannot report.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodStatus};
use kube::ResourceExt;
use redoflow_crds::Reason;
use redoflow_crds::state::report::Problem;

use crate::children::CONTAINER;

/// A pod that was killed and runs again counts as recovered after this long.
const PROBATION: SignedDuration = SignedDuration::from_secs(120);

pub fn phase(pod: &Pod) -> &str {
    pod.status
        .as_ref()
        .and_then(|status| status.phase.as_deref())
        .unwrap_or("Pending")
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

/// Since when a pod has had no more work, and yet has not ended: its node is gone, or a sidecar
/// runs on. The first may be a time to come, at which its grace ends.
pub fn stranded_since(pod: &Pod) -> Option<Timestamp> {
    let statuses = pod.status.as_ref()?.container_statuses.iter().flatten();
    let exit = statuses
        .filter(|container| container.name == CONTAINER)
        .find_map(|container| container.state.as_ref()?.terminated.as_ref());
    let finished = exit.and_then(|exit| exit.finished_at.as_ref());
    let time = finished.or(pod.metadata.deletion_timestamp.as_ref())?;
    Some(time.0)
}

pub fn of(pod: &Pod) -> Option<Problem> {
    let name = pod.name_any();
    let status = pod.status.as_ref()?;
    eviction(&name, status)
        .or_else(|| unschedulable(&name, status))
        .or_else(|| {
            let mut containers = status
                .init_container_statuses
                .iter()
                .chain(&status.container_statuses)
                .flatten();
            containers.find_map(|container| of_container(&name, container))
        })
}

/// A full spool would fill again in the pod that replaces this one.
pub fn recent_eviction(pod: &Pod) -> Option<Problem> {
    let status = pod.status.as_ref()?;
    let last_change = status
        .conditions
        .iter()
        .flatten()
        .filter_map(|it| it.last_transition_time.as_ref())
        .max()?;
    eviction(&pod.name_any(), status)
        .filter(|problem| problem.reason.needs_person() && is_recent(last_change.0))
}

fn is_recent(time: Timestamp) -> bool {
    Timestamp::now().duration_since(time) < PROBATION
}

fn eviction(name: &str, status: &PodStatus) -> Option<Problem> {
    let reason = status.reason.as_deref()?;
    let message = status.message.as_deref().unwrap_or_default();
    Some(
        if message.contains("EmptyDir") || message.contains("ephemeral") {
            Problem::new(
                Reason::SpoolFull,
                format!("pod {name} ran out of disk; raise spec.pod.spoolSize: {message}"),
            )
        } else {
            Problem::new(
                Reason::PodFailed,
                format!("pod {name} was ended ({reason}): {message}"),
            )
        },
    )
}

fn unschedulable(name: &str, status: &PodStatus) -> Option<Problem> {
    let refusal = status
        .conditions
        .iter()
        .flatten()
        .find(|it| it.reason.as_deref() == Some("Unschedulable"))?;
    let cause = refusal.message.as_deref().unwrap_or_default();
    Some(Problem::new(
        Reason::Unschedulable,
        format!("no node takes pod {name}; change spec.pod, or add a node: {cause}"),
    ))
}

fn of_container(name: &str, container: &ContainerStatus) -> Option<Problem> {
    let state = container.state.as_ref()?;
    let earlier = container
        .last_state
        .as_ref()
        .and_then(|state| state.terminated.as_ref());
    if let Some(end) = &state.terminated {
        return termination(name, end);
    }
    let Some(waiting) = &state.waiting else {
        let recent = earlier.filter(|end| {
            end.finished_at
                .as_ref()
                .is_some_and(|time| is_recent(time.0))
        });
        return recent
            .and_then(|end| termination(name, end))
            .filter(|problem| problem.reason == Reason::OutOfMemory);
    };
    match waiting.reason.as_deref()? {
        "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
            let fix = "check the chart's image and imagePullSecrets";
            Some(Problem::new(
                Reason::ImagePullFailed,
                format!("pod {name} cannot get the image {}; {fix}", container.image),
            ))
        }
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            let cause = waiting.message.as_deref().unwrap_or_default();
            Some(Problem::new(
                Reason::ObjectRejected,
                format!("pod {name} cannot start: {cause}"),
            ))
        }
        _ => termination(name, earlier?),
    }
}

fn termination(name: &str, end: &ContainerStateTerminated) -> Option<Problem> {
    let message = end.message.as_deref().unwrap_or_default().trim();
    // With a very low limit it is the container runtime's own first process that does not fit.
    let runtime_is_too_big =
        message.contains("OOM-killed") || message.contains("unable to set memory limit");
    if end.reason.as_deref() == Some("OOMKilled") || runtime_is_too_big {
        let fix = "raise spec.pod.resources.limits.memory, or lower parallelism";
        return Some(Problem::new(
            Reason::OutOfMemory,
            format!("pod {name} ran out of memory; {fix}"),
        ));
    }
    let last_words = message
        .lines()
        .last()
        .map(|line| format!(": {line}"))
        .unwrap_or_default();
    let problem = || {
        Problem::new(
            Reason::PodFailed,
            format!("pod {name} ended with status {}{last_words}", end.exit_code),
        )
    };
    (end.exit_code != 0).then(problem)
}
