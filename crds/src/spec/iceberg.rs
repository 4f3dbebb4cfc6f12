//! The settings of an Iceberg target.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Duration;

/// Settings for Iceberg.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Iceberg {
    /// For the tables whose `target` names none, and for redoflow's own. Default: `default`.
    #[schemars(length(min = 1, max = 255))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// How long a stream gathers changes into one commit. Default: `10s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_interval: Option<Duration>,
    /// By a table's name, the partitions that it is created with, as in `orders: [region, day(created_at)]`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub partition_by: BTreeMap<String, Vec<String>>,
    /// Properties of the tables that redoflow creates, such as `history.expire.max-snapshot-age-ms`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub table_properties: BTreeMap<String, String>,
    /// The object store, as in `http://minio:9000`. Default: `AWS_ENDPOINT_URL`, or else Amazon's.
    #[schemars(
        length(max = 4096),
        regex(pattern = r"^https?://[-.a-zA-Z0-9_:\[\]]+(/[-._a-zA-Z0-9/]*)?$")
    )]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub s3_endpoint: Option<String>,
    /// Default: `AWS_REGION`, or else `us-east-1`.
    #[schemars(length(max = 64), regex(pattern = r"^[-a-zA-Z0-9_]+$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub s3_region: Option<String>,
    /// What comes before `/v1` in the catalog's address, such as `/api/catalog`.
    #[schemars(length(max = 255), regex(pattern = r"^/[-._a-zA-Z0-9/]*$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catalog_path: Option<String>,
    /// What comes after `/v1`. Default: what the catalog names for the warehouse.
    #[schemars(length(max = 255))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// The scope to ask for, where the Secret has a user name and password for the catalog. Default: `catalog`.
    #[schemars(length(min = 1, max = 255))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth_scope: Option<String>,
}

impl Iceberg {
    /// In the Secret of `secretRef`, or in the environment: the key's id, the key, and a session's token.
    pub const S3_KEYS: [&str; 3] = [
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
    ];
    /// In that Secret: a bearer token for the catalog.
    pub const TOKEN_KEY: &str = "token";

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }
}
