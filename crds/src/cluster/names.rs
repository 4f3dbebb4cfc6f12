//! The names of a resource's objects, labels, annotations and files.

use std::collections::BTreeMap;

use kube::api::ApiResource;

use crate::{CdcStream, Kind, SyncJob};

pub const KIND_LABEL: &str = "redoflow.dev/kind";
pub const NAME_LABEL: &str = "redoflow.dev/name";
/// On Jobs and pods: a [`super::Task`].
pub const TASK_LABEL: &str = "redoflow.dev/task";

/// On Jobs and pods: the resource that the operator made them for.
pub const UID_ANNOTATION: &str = "redoflow.dev/uid";

/// A [`super::Trigger`]. Each new value is acted on once.
pub const TRIGGER_ANNOTATION: &str = "redoflow.dev/trigger";
/// Any text. Each new value forgets the position once.
pub const RESET_ANNOTATION: &str = "redoflow.dev/reset-checkpoint";

/// Any text. Each new value lets the runs go on that have waited since an undo.
pub const RESUME_ANNOTATION: &str = "redoflow.dev/resume";
/// On a stream that has made a slot in its source, or is about to.
pub const SLOT_FINALIZER: &str = "redoflow.dev/slot";

/// In a pod: the folders `spec`, `source`, `source-tls`, `target` and `target-tls`.
pub const MOUNTS: &str = "/etc/redoflow";
pub const SPEC_FILE: &str = "resource.json";
pub const SPOOL: &str = "/var/spool/redoflow";
/// Where a pod serves `/healthz` and `/metrics`.
pub const HTTP_PORT: u16 = 9090;
pub const METRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The exit status of a pod whose failure a retry would only repeat.
pub const EXIT_FOR_GOOD: u8 = 3;

/// Which resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Id {
    pub kind: Kind,
    pub namespace: String,
    /// Also the name of its CronJob or Deployment.
    pub name: String,
}

impl Id {
    /// The name of its service account, Role, RoleBinding and Lease, and of the ConfigMap with its
    /// spec.
    pub fn child_name(&self) -> String {
        format!("{}-{}", self.name, self.kind.lowercase())
    }

    pub fn state_name(&self) -> String {
        format!("{}-state", self.child_name())
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        [
            ("app.kubernetes.io/managed-by", "redoflow"),
            (KIND_LABEL, self.kind.lowercase()),
            (NAME_LABEL, &self.name),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
    }

    pub fn is_named_by(&self, labels: &BTreeMap<String, String>) -> bool {
        labels.get(NAME_LABEL) == Some(&self.name)
            && labels
                .get(KIND_LABEL)
                .is_some_and(|kind| kind == self.kind.lowercase())
    }
}

/// As it is typed: `syncjob/orders`.
impl std::fmt::Display for Id {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}/{}", self.kind.lowercase(), self.name)
    }
}

impl Kind {
    pub fn api_resource(self) -> ApiResource {
        match self {
            Kind::SyncJob => ApiResource::erase::<SyncJob>(&()),
            Kind::CdcStream => ApiResource::erase::<CdcStream>(&()),
        }
    }
}
