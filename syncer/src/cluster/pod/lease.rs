//! Waits until this pod may work: its spec has arrived, the state is usable, and no other writer
//! runs.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use redoflow_core::{Result, bail, error};
use redoflow_crds::cluster::{Id, MOUNTS, RunLease, SPEC_FILE, StateObjects, Task};
use redoflow_crds::state::report::Report;
use redoflow_crds::{Kind, Resource};
use serde_json::Value;

use super::Pod;
use super::store::ClusterStore;
use crate::cluster::from_cluster;

pub struct Lease {
    pub id: Id,
    pub resource: Resource,
    pub store: Arc<ClusterStore>,
    /// As it was when the turn began.
    pub report: Report,
    /// `None` for a pod that writes nothing.
    run_lease: Option<RunLease>,
    holder: String,
}

impl Lease {
    /// `None` if the pod is told to stop first. The operator's status says what it is waiting for.
    pub async fn wait(pod: &Pod) -> Option<Lease> {
        let mut last_cause = String::new();
        loop {
            match pod.stop.run_until_cancelled(Lease::take(pod)).await? {
                Ok(lease) => return Some(lease),
                Err(cause) if cause.message == last_cause => {}
                Err(cause) => {
                    tracing::info!("waiting: {cause}");
                    last_cause = cause.message;
                }
            }
            pod.stop
                .run_until_cancelled(tokio::time::sleep(Duration::from_secs(1)))
                .await?;
        }
    }

    /// Says what the pod would have to wait for.
    pub async fn take(pod: &Pod) -> Result<Lease> {
        let resource = read_spec(pod.args.generation)?;
        let namespace = resource.metadata().namespace.clone().unwrap_or_default();
        let id = Id {
            kind: resource.kind(),
            namespace,
            name: resource.name().to_owned(),
        };
        let objects = StateObjects::new(&pod.client, &id);
        let holder = if pod.args.task == Task::Stream {
            &pod.args.pod
        } else {
            &pod.args.job
        };
        let run_lease = matches!(pod.args.task, Task::Run | Task::Undo | Task::Stream)
            .then(|| RunLease::new(&pod.client, &id));

        // The first reading keeps us off the Lease while the operator needs it free. Only the
        // second is safe to use.
        let mut report = usable_report(pod, &objects, &resource).await?;
        if let Some(run_lease) = &run_lease {
            if let Some(other) = run_lease.hold(holder).await.map_err(from_cluster)? {
                bail!(RunsOverlapping, "{other} is still writing");
            }
            report = usable_report(pod, &objects, &resource).await?;
        }
        let store = Arc::new(ClusterStore::new(
            objects,
            resource.common().store(),
            report.handovers,
            run_lease.is_some(),
        ));
        Ok(Lease {
            id,
            resource,
            store,
            report,
            run_lease,
            holder: holder.clone(),
        })
    }

    /// Fails with `Interrupted` if another writer has the Lease now.
    pub async fn renew(&self) -> Result<()> {
        let Some(run_lease) = &self.run_lease else {
            return Ok(());
        };
        run_lease
            .hold(&self.holder)
            .await
            .map_err(from_cluster)?
            .map_or(Ok(()), |other| {
                Err(error!(Interrupted, "{other} has taken over"))
            })
    }

    pub async fn end(&self) {
        if let Some(run_lease) = &self.run_lease
            && let Err(cause) = run_lease.release(&self.holder).await
        {
            tracing::warn!("cannot release the Lease, which will expire instead: {cause}");
        }
    }
}

fn read_spec(generation: i64) -> Result<Resource> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        error!(InvalidSpec, "cannot read the mounted spec: {cause}")
    };
    let json = std::fs::read(Path::new(MOUNTS).join("spec").join(SPEC_FILE))
        .map_err(|cause| unreadable(&cause))?;
    let document: Value = serde_json::from_slice(&json).map_err(|cause| unreadable(&cause))?;
    let kind = if document["kind"] == Kind::CdcStream.name() {
        Kind::CdcStream
    } else {
        Kind::SyncJob
    };
    let resource = Resource::from_json(kind, document).map_err(|cause| unreadable(&cause))?;
    if resource.metadata().generation < Some(generation) {
        bail!(
            StateUnavailable,
            "the kubelet has yet to mount generation {generation} of the spec"
        );
    }
    Ok(resource)
}

async fn usable_report(pod: &Pod, objects: &StateObjects, resource: &Resource) -> Result<Report> {
    let object = objects.get(resource.common().store()).await?;
    let report = object.state()?.report;
    if resource.metadata().uid.as_ref() != Some(&report.uid) {
        bail!(
            StateUnavailable,
            "the state belongs to another resource of this name"
        );
    }
    // A run that has begun goes on to its end first.
    if object.request().is_some() && report.run_of(&pod.args.job).is_none() {
        bail!(StateUnavailable, "the checkpoint is about to be replaced");
    }
    Ok(report)
}
