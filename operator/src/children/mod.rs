//! The objects that a resource needs, as the JSON that is applied.

mod pod;
mod workload;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ApiResource;
pub use pod::CONTAINER;
pub use pod::SyncerDefaults;
use redoflow_crds::cluster::{Id, SPEC_FILE};
use redoflow_crds::{Kind, Resource, StoreKind};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
pub use workload::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChildKind {
    ServiceAccount,
    Role,
    RoleBinding,
    Lease,
    ConfigMap,
    CronJob,
    Deployment,
}

impl ChildKind {
    pub fn of(kind: Kind) -> [ChildKind; 6] {
        use ChildKind::*;
        let workload = if kind == Kind::SyncJob {
            CronJob
        } else {
            Deployment
        };
        [
            ServiceAccount,
            Role,
            RoleBinding,
            Lease,
            ConfigMap,
            workload,
        ]
    }

    pub fn api_resource(self) -> ApiResource {
        match self {
            ChildKind::ServiceAccount => ApiResource::erase::<ServiceAccount>(&()),
            ChildKind::Role => ApiResource::erase::<Role>(&()),
            ChildKind::RoleBinding => ApiResource::erase::<RoleBinding>(&()),
            ChildKind::Lease => ApiResource::erase::<Lease>(&()),
            ChildKind::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            ChildKind::CronJob => ApiResource::erase::<CronJob>(&()),
            ChildKind::Deployment => ApiResource::erase::<Deployment>(&()),
        }
    }
}

pub struct Child {
    pub kind: ChildKind,
    pub name: String,
    pub object: Value,
}

/// A valid resource, and all else that its objects are made from.
pub struct Blueprint<'a> {
    pub id: &'a Id,
    pub resource: &'a Resource,
    pub defaults: &'a SyncerDefaults,
    pub secret_versions: &'a str,
    /// An undo is asked for or has been made, so the schedule waits.
    pub awaits_resume: bool,
}

impl Blueprint<'_> {
    /// In the order in which to apply them: the workload last, so that its pods find the rest.
    /// `store` is where the state is now, which differs from the spec while it waits to be moved.
    pub fn children(&self, store: StoreKind) -> Vec<Child> {
        let name = self.id.child_name();
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": self.id.namespace}],
        });
        let workload = match self.resource {
            Resource::SyncJob(job) => {
                self.child(ChildKind::CronJob, &self.id.name, self.cron_job(&job.spec))
            }
            Resource::CdcStream(_) => {
                self.child(ChildKind::Deployment, &self.id.name, self.deployment())
            }
        };
        vec![
            self.child(ChildKind::ServiceAccount, &name, json!({})),
            self.child(ChildKind::Role, &name, self.role(store)),
            self.child(ChildKind::RoleBinding, &name, binding),
            self.child(ChildKind::Lease, &name, json!({})),
            self.child(
                ChildKind::ConfigMap,
                &name,
                json!({"data": {SPEC_FILE: self.spec_file()}}),
            ),
            workload,
        ]
    }

    pub fn uid(&self) -> &str {
        self.resource.metadata().uid.as_deref().unwrap_or_default()
    }

    pub fn generation(&self) -> i64 {
        self.resource.metadata().generation.unwrap_or_default()
    }

    /// The pods may touch their state and their Lease, and nothing else.
    fn role(&self, store: StoreKind) -> Value {
        let plural = |store| {
            if store == StoreKind::Secret {
                "secrets"
            } else {
                "configmaps"
            }
        };
        let mut stores = vec![plural(self.resource.common().store()), plural(store)];
        stores.dedup();
        json!({"rules": [
            {"apiGroups": [""], "resources": stores, "resourceNames": [self.id.state_name()], "verbs": ["get", "update"]},
            {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": [self.id.child_name()], "verbs": ["get", "patch"]},
        ]})
    }

    fn spec_file(&self) -> String {
        let Id {
            name, namespace, ..
        } = self.id;
        let mut resource = json!(self.resource);
        resource["metadata"] = json!({"name": name, "namespace": namespace, "uid": self.uid(), "generation": self.generation()});
        resource
            .as_object_mut()
            .map(|fields| fields.shift_remove("status"));
        resource.to_string()
    }

    fn child(&self, kind: ChildKind, name: &str, mut object: Value) -> Child {
        let ApiResource {
            api_version,
            kind: kind_name,
            ..
        } = kind.api_resource();
        object["apiVersion"] = api_version.into();
        object["kind"] = kind_name.into();
        object["metadata"] = json!({"name": name, "labels": self.id.labels(), "ownerReferences": [owner(self.id, self.uid())]});
        Child {
            kind,
            name: name.to_owned(),
            object,
        }
    }
}

pub fn owner(id: &Id, uid: &str) -> OwnerReference {
    let ApiResource {
        api_version, kind, ..
    } = id.kind.api_resource();
    OwnerReference {
        api_version,
        kind,
        name: id.name.clone(),
        uid: uid.into(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}

/// Short enough for a Job's name, and the same in every release.
pub fn digest(text: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(text)[..5])
}
