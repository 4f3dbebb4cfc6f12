//! Joins what the pods report with what Kubernetes knows of them, since a pod cannot report that it
//! never started or was killed.

mod attempt;
mod trouble;

use std::sync::Arc;

pub use attempt::{Attempt, JobFacts, attempts, not_responding};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Client, ResourceExt};
use redoflow_crds::cluster::{TASK_LABEL, Task};
use redoflow_crds::state::report::{HEARTBEAT_INTERVAL, Problem, Report};

use crate::cache::Cache;
use crate::children::{Blueprint, GENERATION_ANNOTATION, UID_ANNOTATION};

/// A resource's Jobs and pods. Take them before reading its report: a pod reports and then ends, so
/// the report is then never behind them.
pub struct Workloads {
    jobs: Vec<Arc<Job>>,
    pods: Vec<Arc<Pod>>,
}

/// A stream's pod, as Kubernetes sees it.
#[derive(Default)]
pub struct StreamPod {
    /// `None` while there is none for this generation.
    pub name: Option<String>,
    pub trouble: Option<Problem>,
}

impl Workloads {
    pub fn of(uid: &str, cache: &Cache) -> Self {
        let ours = |metadata: &ObjectMeta| annotation(metadata, UID_ANNOTATION) == uid;
        Workloads {
            jobs: cache.jobs.state_filter(|job| {
                ours(&job.metadata) && job.metadata.deletion_timestamp.is_none()
            }),
            pods: cache.pods.state_filter(|pod| ours(&pod.metadata)),
        }
    }

    pub fn job(&self, job: &Job) -> JobFacts {
        let name = job.name_any();
        let pods = self
            .pods
            .iter()
            .filter(|pod| pod.labels().get("job-name") == Some(&name));
        JobFacts::new(job, &pods.map(|pod| &**pod).collect::<Vec<_>>())
    }

    /// Of any generation, and also one that has been told to end.
    pub fn has_stream_pod(&self) -> bool {
        self.pods
            .iter()
            .any(|pod| is_stream(pod) && !trouble::has_ended(pod))
    }

    pub async fn jobs(
        &self,
        client: &Client,
        plan: &Blueprint<'_>,
        report: &Report,
    ) -> kube::Result<Vec<JobFacts>> {
        let mut all = Vec::new();
        for job in &self.jobs {
            let mut facts = self.job(job);
            if facts.lacks_pods
                && Timestamp::now().duration_since(facts.created) > HEARTBEAT_INTERVAL
            {
                facts.trouble = facts.trouble.or(refusal_to_create(client, job).await?);
            }
            all.push(facts);
        }
        // The cache may not have the Job that was started last. To miss it would start another.
        let last = report.requests.last_job.as_ref();
        if let Some(name) = last.filter(|&name| {
            all.iter().all(|job| job.name != *name) && report.run_of(name).is_none()
        }) && let Some(job) = Api::<Job>::namespaced(client.clone(), &plan.id.namespace)
            .get_opt(name)
            .await?
        {
            all.push(JobFacts {
                ended: None,
                ..JobFacts::new(&job, &[])
            });
        }
        Ok(all)
    }

    pub async fn stream_pod(
        &self,
        client: &Client,
        plan: &Blueprint<'_>,
    ) -> kube::Result<StreamPod> {
        let current = self.pods.iter().filter(|pod| {
            is_stream(pod)
                && annotation(&pod.metadata, GENERATION_ANNOTATION) == plan.generation().to_string()
                && pod.metadata.deletion_timestamp.is_none()
        });
        let (evicted, live): (Vec<&Arc<Pod>>, Vec<_>) =
            current.partition(|pod| trouble::has_ended(pod));
        if let Some(pod) = live.iter().max_by_key(|pod| pod.creation_timestamp()) {
            let trouble = trouble::of(pod)
                .or_else(|| evicted.iter().find_map(|pod| trouble::recent_eviction(pod)));
            return Ok(StreamPod {
                name: Some(pod.name_any()),
                trouble,
            });
        }
        let deployment = Api::<Deployment>::namespaced(client.clone(), &plan.id.namespace)
            .get_opt(&plan.id.name)
            .await?;
        let conditions = deployment
            .and_then(|deployment| deployment.status?.conditions)
            .unwrap_or_default();
        let refused = conditions
            .into_iter()
            .find(|condition| condition.type_ == "ReplicaFailure");
        Ok(StreamPod {
            name: None,
            trouble: refused.map(|it| rejection("the pod", &it.message.unwrap_or_default())),
        })
    }
}

fn is_stream(pod: &Pod) -> bool {
    pod.labels()
        .get(TASK_LABEL)
        .is_some_and(|task| task == Task::Stream.name())
}

/// A Job tells only through events that its pods are refused.
async fn refusal_to_create(client: &Client, job: &Job) -> kube::Result<Option<Problem>> {
    let api = Api::<Event>::namespaced(client.clone(), &job.namespace().unwrap_or_default());
    let selector = format!(
        "involvedObject.uid={},reason=FailedCreate",
        job.uid().unwrap_or_default()
    );
    let events = api.list(&ListParams::default().fields(&selector)).await?;
    let first = events
        .items
        .into_iter()
        .min_by_key(|event| event.name_any());
    Ok(first.map(|event| rejection("a pod", &event.message.unwrap_or_default())))
}

/// Explains why the API server would not create or change `what`.
pub fn rejection(what: &str, message: &str) -> Problem {
    use redoflow_crds::Reason::{ObjectRejected, QuotaExceeded};
    if message.contains("exceeded quota") || message.contains("failed quota") {
        Problem::new(
            QuotaExceeded,
            format!("a quota refuses {what}; raise it, or change spec.pod.resources: {message}"),
        )
    } else {
        Problem::new(
            ObjectRejected,
            format!(
                "Kubernetes refuses {what}; change the spec or the cluster's policy: {message}"
            ),
        )
    }
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> &'a str {
    metadata
        .annotations
        .as_ref()
        .and_then(|all| all.get(key))
        .map_or("", String::as_str)
}
