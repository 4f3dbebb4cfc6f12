//! `redoflow check KIND/NAME`: starts a Job like the resource's own pods, and reads the answer from
//! its log. So the check has their Secrets and their network, and the terminal needs neither.

use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use kube::api::{DeleteParams, DynamicObject, ListParams, LogParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use redoflow_core::{Result, bail, error};
use redoflow_crds::Kind;
use redoflow_crds::cluster::{TASK_LABEL, Task, UID_ANNOTATION};
use serde_json::json;

use super::target::{Target, TargetArgs};
use crate::answer::Answer;
use crate::cli::Question;
use crate::cluster::from_cluster;
use crate::cluster::pod::ANSWER_PREFIX;

const PAUSE: Duration = Duration::from_millis(300);
const WAIT_FOR_OPERATOR: Duration = Duration::from_secs(30);
const WAIT_FOR_START: Duration = Duration::from_secs(180);
const WAIT_FOR_ANSWER: Duration = Duration::from_secs(1800);
/// For a Job that has given no answer, or whose terminal has gone.
const KEEP_JOB: Duration = Duration::from_secs(600);

pub async fn check(args: TargetArgs, question: Question) -> Result<Answer> {
    let target = args.connect().await?;
    let object = once_observed(&target).await?;
    let template = pod_template(&target).await?;
    let jobs = Api::<Job>::namespaced(target.client.clone(), &target.id.namespace);
    let wanted = job(&target, &object, template, question);
    let job = jobs.create(&PostParams::default(), &wanted).await;
    let name = job.map_err(from_cluster)?.name_any();
    let answer = read_answer(&target, &name).await?;
    // If this fails, the Job expires.
    _ = jobs.delete(&name, &DeleteParams::background()).await;
    Ok(answer)
}

/// Until then the pods' template may be for an earlier spec.
async fn once_observed(target: &Target) -> Result<DynamicObject> {
    let began = Instant::now();
    loop {
        let (object, _) = target.get().await?;
        if object.data["status"]["observedGeneration"].as_i64() == object.metadata.generation {
            return Ok(object);
        }
        if began.elapsed() > WAIT_FOR_OPERATOR {
            bail!(
                TimedOut,
                "the operator has not taken up {}; check that it runs",
                target.id
            );
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn pod_template(target: &Target) -> Result<PodTemplateSpec> {
    let (client, id) = (target.client.clone(), &target.id);
    let found = match id.kind {
        Kind::SyncJob => {
            let found = Api::<CronJob>::namespaced(client, &id.namespace)
                .get_opt(&id.name)
                .await;
            found.map(|it| json!(it)["spec"]["jobTemplate"]["spec"]["template"].take())
        }
        Kind::CdcStream => {
            let found = Api::<Deployment>::namespaced(client, &id.namespace)
                .get_opt(&id.name)
                .await;
            found.map(|it| json!(it)["spec"]["template"].take())
        }
    };
    let template = serde_json::from_value::<PodTemplateSpec>(found.map_err(from_cluster)?).ok();
    // Somebody else's workload may have the name.
    let is_ours = |template: &PodTemplateSpec| {
        let labels = template.metadata.as_ref().and_then(|it| it.labels.as_ref());
        labels.is_some_and(|labels| id.is_named_by(labels))
    };
    template.filter(is_ours).ok_or_else(|| {
        error!(
            StateUnavailable,
            "{id} has no pods to check in yet; `redoflow status {id}` says why"
        )
    })
}

fn job(
    target: &Target,
    owner: &DynamicObject,
    mut template: PodTemplateSpec,
    question: Question,
) -> Job {
    let metadata = template.metadata.get_or_insert_default();
    let labels = metadata.labels.get_or_insert_default();
    labels.insert(TASK_LABEL.into(), Task::Check.name().into());
    // Without this the operator does not take the pod for one of its own attempts.
    metadata
        .annotations
        .get_or_insert_default()
        .remove(UID_ANNOTATION);
    let spec = template.spec.get_or_insert_default();
    spec.restart_policy = Some("Never".into());
    for container in &mut spec.containers {
        container.args = Some(vec![
            "pod".into(),
            Task::Check.name().into(),
            format!(
                "--generation={}",
                owner.metadata.generation.unwrap_or_default()
            ),
            "--secret-versions=".into(),
            format!("--question={}", json!(question)),
        ]);
    }
    let job = json!({
        "metadata": {
            "generateName": format!("{}-check-", target.id.name),
            "ownerReferences": [owner.owner_ref(&target.id.kind.api_resource())],
        },
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": WAIT_FOR_ANSWER.as_secs(),
            "ttlSecondsAfterFinished": KEEP_JOB.as_secs(),
            "template": template,
        },
    });
    serde_json::from_value(job).expect("these are the fields of a Job")
}

async fn read_answer(target: &Target, job: &str) -> Result<Answer> {
    let pods = Api::<Pod>::namespaced(target.client.clone(), &target.id.namespace);
    let hint = format!(
        "see `kubectl describe -n {} job/{job}`",
        target.id.namespace
    );
    let Some(pod) = once_ended(&pods, job).await? else {
        bail!(
            TimedOut,
            "the check's pod did not start, or did not end; {hint}"
        );
    };
    let log = pods
        .logs(&pod, &LogParams::default())
        .await
        .map_err(from_cluster)?;
    let line = log
        .lines()
        .find_map(|line| line.strip_prefix(ANSWER_PREFIX));
    line.and_then(|json| serde_json::from_str(json).ok())
        .ok_or_else(|| {
            let last = log.lines().last().unwrap_or_default();
            error!(
                InternalError,
                "the check's pod ended without an answer; {hint}\n{last}"
            )
        })
}

/// The name of the Job's pod. `None` if that takes too long.
async fn once_ended(pods: &Api<Pod>, job: &str) -> Result<Option<String>> {
    let of_job = ListParams::default().labels(&format!("job-name={job}"));
    let began = Instant::now();
    loop {
        let pod = pods.list(&of_job).await.map_err(from_cluster)?.items.pop();
        let phase = pod
            .as_ref()
            .and_then(|it| it.status.as_ref()?.phase.as_deref());
        let patience = match phase {
            Some("Succeeded" | "Failed") => return Ok(pod.map(|it| it.name_any())),
            Some("Running") => WAIT_FOR_ANSWER,
            _ => WAIT_FOR_START,
        };
        if began.elapsed() > patience {
            return Ok(None);
        }
        tokio::time::sleep(PAUSE).await;
    }
}
