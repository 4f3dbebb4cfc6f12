//! What runs the pods: a CronJob, a Deployment, or a Job that the operator starts itself.

pub use redoflow_crds::cluster::UID_ANNOTATION;
use redoflow_crds::cluster::{EXIT_FOR_GOOD, Task, Trigger};
use redoflow_crds::{Resource, SyncJobSpec};
use serde_json::{Value, json};

use super::{Blueprint, digest, owner};

/// On Jobs and pods: the generation of the resource that they were made for.
pub const GENERATION_ANNOTATION: &str = "redoflow.dev/generation";
/// On Jobs.
pub const SECRETS_ANNOTATION: &str = "redoflow.dev/secret-versions";
pub const TEMPLATE_ANNOTATION: &str = "redoflow.dev/template";
pub const OPTIONS_ANNOTATION: &str = "redoflow.dev/options";

/// How many finished Jobs stay, for their logs.
pub const JOBS_KEPT: usize = 3;
/// How often a Job starts a failed worker again.
const WORKER_RETRIES: u32 = 3;
/// Longer than the pod waits for a slot that is being read.
const RELEASE_SECONDS: u32 = 120;

impl Blueprint<'_> {
    pub(super) fn deployment(&self) -> Value {
        json!({"spec": {
            "replicas": if self.resource.common().suspend() { 0 } else { 1 },
            "strategy": {"type": "Recreate"},
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": self.labels(Task::Stream)},
            "template": self.pod_template(Task::Stream, &[]),
        }})
    }

    /// Without a schedule it stays suspended, as the template for `kubectl create job --from`.
    pub(super) fn cron_job(&self, spec: &SyncJobSpec) -> Value {
        json!({"spec": {
            "schedule": spec.schedule.as_deref().map_or("@yearly", str::trim),
            "timeZone": spec.time_zone.as_deref().unwrap_or("Etc/UTC"),
            "suspend": spec.schedule.is_none() || spec.common.suspend() || self.awaits_resume,
            "concurrencyPolicy": "Forbid",
            "successfulJobsHistoryLimit": JOBS_KEPT,
            "failedJobsHistoryLimit": JOBS_KEPT,
            "jobTemplate": self.job_template(Task::Run, &Trigger::default()),
        }})
    }

    pub fn job(&self, name: &str, task: Task, options: &Trigger) -> Value {
        let mut job = self.job_template(task, options);
        job["apiVersion"] = "batch/v1".into();
        job["kind"] = "Job".into();
        job["metadata"]["name"] = name.into();
        job["metadata"]["ownerReferences"] = json!([owner(self.id, self.uid())]);
        job
    }

    /// Drops what the stream has made in its source under the name `log_reader`.
    pub fn release_job(&self, name: &str, log_reader: &str) -> Value {
        // The kubelet would rewrite `$$` and `$(NAME)`.
        let source = json!(self.resource.common().source)
            .to_string()
            .replace('$', "\\u0024");
        let args = [
            format!("--log-reader={log_reader}"),
            format!("--source={source}"),
        ];
        let mut job = self.job(name, Task::Release, &Trigger::default());
        job["spec"] = json!({
            "activeDeadlineSeconds": RELEASE_SECONDS,
            // The pod tries again by itself, so only one that was taken from its node is replaced.
            "backoffLimit": 0,
            "podFailurePolicy": {"rules": [
                {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
            ]},
            "template": self.pod_template(Task::Release, &args),
        });
        job
    }

    /// Changes with the spec and with the chart's settings, such as the image.
    pub fn template_digest(&self) -> String {
        digest(
            Blueprint {
                secret_versions: "",
                ..*self
            }
            .pod_template(Task::Run, &[])
            .to_string(),
        )
    }

    fn job_template(&self, task: Task, options: &Trigger) -> Value {
        let workers = match (self.resource, task) {
            (Resource::SyncJob(job), Task::Run) => job.spec.workers(),
            _ => 1,
        };
        let mut args = vec![format!("--workers={workers}")];
        args.extend(options.full.then(|| "--full".to_owned()));
        args.extend(options.at.map(|time| format!("--at={time}")));
        args.extend(options.undo.flatten().map(|run| format!("--run={run}")));
        // The kubelet would rewrite `$$` and `$(NAME)`.
        let table = options.table.as_ref().map(|name| name.replace('$', "$$"));
        args.extend(table.map(|name| format!("--table={name}")));
        json!({
            "metadata": {
                "labels": self.labels(task),
                "annotations": {
                    UID_ANNOTATION: self.uid(),
                    GENERATION_ANNOTATION: self.generation().to_string(),
                    SECRETS_ANNOTATION: self.secret_versions,
                    TEMPLATE_ANNOTATION: self.template_digest(),
                    OPTIONS_ANNOTATION: options.to_string(),
                },
            },
            "spec": {
                "completionMode": "Indexed",
                "completions": workers,
                "parallelism": workers,
                // The operator repeats a failed check itself, with longer pauses.
                "backoffLimitPerIndex": if task == Task::Check { 0 } else { WORKER_RETRIES },
                "podFailurePolicy": {"rules": [
                    {"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [EXIT_FOR_GOOD]}},
                ]},
                "template": self.pod_template(task, &args),
            },
        })
    }
}
