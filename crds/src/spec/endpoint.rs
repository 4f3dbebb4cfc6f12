//! How to reach a database.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, Iceberg, OBJECT_NAME};

const SECRET_KEY: &str = r"^[-._a-zA-Z0-9]+$";

/// A database, and how to log in to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    /// `oracle://host:port/service`, `postgres://host:port/database`, `mysql://host:port/database`, or a JDBC URL,
    /// with one host or several. A target may also be `doris://`, `starrocks://`, `iceberg://` or `kafka://`. Outside a
    /// cluster there are also `sqlite:PATH` and, as a target, `jsonl:PATH` and `iceberg:PATH`. It may hold a user name,
    /// never a password.
    #[schemars(length(min = 1, max = 4096))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The Secret, in the same namespace, that holds the user name and password. It is read at each connect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// Asks for TLS, with the server's certificate verified. `tls: {}` trusts the public certificate authorities.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    /// Statements to run on each new connection.
    #[schemars(length(max = 100))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub session_sql: Vec<String>,
    /// Oracle only. `Thin` (default) needs no client library. `Oci` loads Instant Client, for 11g and native network
    /// encryption.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<Driver>,
    /// Settings for a Doris or StarRocks target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doris: Option<Doris>,
    /// Settings for an Iceberg target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iceberg: Option<Iceberg>,
    /// Settings for a Kafka target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<Kafka>,
    /// Settings for the PostgreSQL source of a CdcStream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postgres: Option<Postgres>,
}

impl Endpoint {
    pub fn driver(&self) -> Driver {
        self.driver.unwrap_or_default()
    }

    /// The keys of the Secret of `secretRef` that may be read.
    pub fn secret_keys(&self) -> Vec<&str> {
        let Some(secret) = &self.secret_ref else {
            return Vec::new();
        };
        let mut keys = vec![secret.username_key(), secret.password_key()];
        keys.extend(secret.url_key.as_deref());
        let url = self.url.as_deref().unwrap_or_default();
        if self.iceberg.is_some() || url.trim().to_lowercase().starts_with("iceberg:") {
            keys.extend(Iceberg::S3_KEYS);
            keys.push(Iceberg::TOKEN_KEY);
        }
        keys
    }

    /// The slot that a stream reads, where redoflow's own would be called `own_name`.
    pub fn slot<'a>(&'a self, own_name: &'a str) -> &'a str {
        let given = self.postgres.as_ref().and_then(|it| it.slot.as_deref());
        given.unwrap_or(own_name)
    }

    /// Whether a stream from PostgreSQL makes nothing of its own there.
    pub fn is_set_up_by_dba(&self) -> bool {
        self.postgres
            .as_ref()
            .is_some_and(|it| it.slot.is_some() && it.publication.is_some())
    }
}

/// Where in a Secret the credentials are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
    /// The key of the user name. Default: `username`, or else the user in the URL.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username_key: Option<String>,
    /// The key of the password. Default: `password`.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_key: Option<String>,
    /// The key of the URL, in place of `url`, so that many resources can share one.
    #[schemars(length(max = 253), regex(pattern = SECRET_KEY))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url_key: Option<String>,
}

impl SecretRef {
    pub fn username_key(&self) -> &str {
        self.username_key.as_deref().unwrap_or("username")
    }

    pub fn password_key(&self) -> &str {
        self.password_key.as_deref().unwrap_or("password")
    }
}

/// What to trust and what to present in a TLS handshake.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret with any of: `ca.crt`, the authority to trust; `tls.crt` and `tls.key`, a client certificate;
    /// `ewallet.pem` and `wallet-password`, an Oracle wallet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretName>,
}

/// A Secret in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretName {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Driver {
    #[default]
    Thin,
    Oci,
}

/// What a DBA has made for the stream. redoflow neither changes nor drops these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Postgres {
    /// A logical replication slot with the plugin `pgoutput`, made after `publication`. Default: one that redoflow makes.
    #[schemars(regex(pattern = r"^[a-z0-9_]{1,63}$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<String>,
    /// A publication of all the stream's tables, without row filters or column lists. Default: one that redoflow makes.
    #[schemars(length(min = 1, max = 63))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publication: Option<String>,
}

/// Settings for Doris and StarRocks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Doris {
    /// The front end's MySQL port. Default: 9030.
    #[schemars(range(min = 1, max = 65535))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query_port: Option<i32>,
    /// The front end's HTTP port, where `url` is a `mysql://` one. Default: 8030.
    #[schemars(range(min = 1, max = 65535))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_port: Option<i32>,
    /// `host:port` of back ends to load through, where the addresses that the front end gives cannot be reached.
    #[schemars(length(max = 1000))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backends: Vec<String>,
    /// The time zone in which a time with an offset is stored in a `DATETIME`. Default: the server's.
    #[schemars(length(min = 1, max = 64))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// How long a stream gathers changes into one load. Default: `2s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flush_interval: Option<Duration>,
    /// `PROPERTIES` of the tables that redoflow creates, such as `replication_num`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub table_properties: BTreeMap<String, String>,
}

impl Doris {
    pub fn http_port(&self) -> Option<u16> {
        self.http_port.and_then(|port| u16::try_from(port).ok())
    }

    pub fn query_port(&self) -> u16 {
        self.query_port
            .and_then(|port| u16::try_from(port).ok())
            .unwrap_or(9030)
    }
}

/// Settings for Kafka.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kafka {
    /// A table's topic is `PREFIX.SCHEMA.TABLE`. Default: `redoflow`.
    #[schemars(length(max = 100), regex(pattern = r"^[-._a-zA-Z0-9]+$"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_prefix: Option<String>,
    /// `Debezium` (default) is its JSON with `schemas.enable=false`, and `DebeziumWithSchema` with `true`. `Plain` has
    /// readable decimals and times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<EventFormat>,
    /// Debezium's `decimal.handling.mode`: `Precise` (default) for bytes in base64, `String`, or `Double`, which rounds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimals: Option<Decimals>,
    /// Whether a message without a value follows each delete, so that compaction removes the key. Default: `true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tombstones: Option<bool>,
    /// Settings of the client, librdkafka, such as `compression.type`, `message.max.bytes` and `sasl.mechanism`. Those
    /// that delivery rests on are refused.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
}

impl Kafka {
    pub fn topic_prefix(&self) -> &str {
        self.topic_prefix.as_deref().unwrap_or("redoflow")
    }

    pub fn format(&self) -> EventFormat {
        self.format.unwrap_or_default()
    }

    pub fn decimals(&self) -> Decimals {
        self.decimals.unwrap_or_default()
    }

    pub fn tombstones(&self) -> bool {
        self.tombstones.unwrap_or(true)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EventFormat {
    #[default]
    Debezium,
    DebeziumWithSchema,
    Plain,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Decimals {
    #[default]
    Precise,
    String,
    Double,
}
