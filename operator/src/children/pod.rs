//! The syncer's pod. It meets the restricted Pod Security Standard.

use redoflow_crds::cluster::{HTTP_PORT, MOUNTS, SPOOL, TASK_LABEL, Task};
use redoflow_crds::schema::drop_nulls;
use redoflow_crds::{Endpoint, PodResources};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Blueprint, GENERATION_ANNOTATION, UID_ANNOTATION};

/// What the chart decides for every syncer.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncerDefaults {
    pub image: String,
    pub image_pull_policy: Option<String>,
    pub image_pull_secrets: Option<Value>,
    pub resources: Option<PodResources>,
    pub log_level: Option<String>,
}

/// The name of the one that we put in a pod.
pub const CONTAINER: &str = "syncer";

impl Blueprint<'_> {
    pub(super) fn pod_template(&self, task: Task, extra_args: &[String]) -> Value {
        let settings = self.resource.common().pod.clone().unwrap_or_default();
        let mut labels = settings.labels;
        labels.extend(self.labels(task));
        let mut annotations = settings.annotations;
        annotations.insert(UID_ANNOTATION.into(), self.uid().into());
        annotations.insert(GENERATION_ANNOTATION.into(), self.generation().to_string());

        // A deletion may have taken the spec's ConfigMap and the service account already.
        let stands_alone = task == Task::Release;
        let common = self.resource.common();
        let mut volumes = Vec::new();
        if !stands_alone {
            volumes.push(json!({"name": "spec", "configMap": {"name": self.id.child_name()}}));
        }
        volumes.extend(secret_volumes("source", &common.source));
        if !stands_alone {
            volumes.extend(secret_volumes("target", &common.target));
        }
        let mount = |volume: &Value| {
            let name = volume["name"].as_str().unwrap_or_default();
            json!({"name": name, "mountPath": format!("{MOUNTS}/{name}"), "readOnly": true})
        };
        let mut mounts: Vec<Value> = volumes.iter().map(mount).collect();
        volumes.push(json!({"name": "spool", "emptyDir": {"sizeLimit": settings.spool_size}}));
        mounts.push(json!({"name": "spool", "mountPath": SPOOL}));

        let mut container = self.container(task, extra_args);
        container["volumeMounts"] = mounts.into();
        container["resources"] = json!(
            settings
                .resources
                .as_ref()
                .or(self.defaults.resources.as_ref())
        );
        let mut template = json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {
                "serviceAccountName": (!stands_alone).then(|| self.id.child_name()),
                "automountServiceAccountToken": stands_alone.then_some(false),
                "restartPolicy": if task == Task::Stream { "Always" } else { "Never" },
                "enableServiceLinks": false,
                "imagePullSecrets": self.defaults.image_pull_secrets,
                "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
                "nodeSelector": (!settings.node_selector.is_empty()).then_some(settings.node_selector),
                "tolerations": (!settings.tolerations.is_empty()).then_some(settings.tolerations),
                "affinity": settings.affinity,
                "priorityClassName": settings.priority_class_name,
                "containers": [container],
                "volumes": volumes,
            },
        });
        drop_nulls(&mut template);
        template
    }

    pub(super) fn labels(&self, task: Task) -> std::collections::BTreeMap<String, String> {
        let mut labels = self.id.labels();
        labels.insert(TASK_LABEL.into(), task.name().into());
        labels
    }

    fn container(&self, task: Task, extra_args: &[String]) -> Value {
        let mut args = vec![
            "pod".to_owned(),
            task.name().to_owned(),
            format!("--generation={}", self.generation()),
            format!("--secret-versions={}", self.secret_versions),
        ];
        args.extend_from_slice(extra_args);
        let field =
            |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        json!({
            "name": CONTAINER,
            "image": self.defaults.image,
            "imagePullPolicy": self.defaults.image_pull_policy,
            "command": ["/usr/local/bin/redoflow"],
            "args": args,
            "env": [
                field("POD_NAME", "metadata.name"),
                field("JOB_NAME", "metadata.labels['job-name']"),
                {"name": "TMPDIR", "value": SPOOL},
                {"name": "REDOFLOW_LOG", "value": self.defaults.log_level.as_deref().unwrap_or("info")},
            ],
            "ports": [{"name": "metrics", "containerPort": HTTP_PORT}],
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": "metrics"}, "timeoutSeconds": 5, "failureThreshold": 6},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        })
    }
}

/// They are optional so that the pod starts, and itself names a key that is missing.
fn secret_volumes(side: &str, endpoint: &Endpoint) -> impl Iterator<Item = Value> + use<> {
    let login = endpoint.secret_ref.as_ref().map(|secret| {
        let keys = std::collections::BTreeSet::from_iter(endpoint.secret_keys());
        let items: Vec<Value> = keys.iter().map(|key| json!({"key": key, "path": key})).collect();
        json!({"name": side, "secret": {"secretName": secret.name, "items": items, "optional": true}})
    });
    let tls = endpoint
        .tls
        .as_ref()
        .and_then(|tls| tls.secret_ref.as_ref());
    let tls = tls
        .map(|secret| json!({"name": format!("{side}-tls"), "secret": {"secretName": secret.name, "optional": true}}));
    login.into_iter().chain(tls)
}
