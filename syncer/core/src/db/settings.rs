//! How to reach one database: the spec's endpoint and the Secrets that it names.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::BoxFuture;
use redoflow_crds::Endpoint;

use super::Database;
use crate::{Result, error};

#[derive(Clone)]
pub enum Secret {
    /// A volume. It is read at each use, since the kubelet rewrites it when the Secret changes.
    Mounted(PathBuf),
    /// From a manifest file.
    Inline(BTreeMap<String, Vec<u8>>),
}

impl Secret {
    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        match self {
            Secret::Inline(data) => Ok(data.get(key).cloned()),
            Secret::Mounted(folder) => match std::fs::read(folder.join(key)) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
                read => read.map(Some).map_err(|cause| {
                    error!(SecretMissing, "cannot read the Secret's {key}: {cause}")
                }),
            },
        }
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        let text = self.get(key)?.map(String::from_utf8).transpose();
        text.map_err(|_| error!(SecretMissing, "the Secret's {key} is not UTF-8 text"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Source,
    Target,
}

impl std::fmt::Display for Role {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(if *self == Role::Source {
            "source"
        } else {
            "target"
        })
    }
}

#[derive(Clone)]
pub struct Settings {
    pub role: Role,
    pub endpoint: Endpoint,
    /// Of `secretRef`.
    pub secret: Option<Secret>,
    /// Of `tls.secretRef`: `ca.crt`, `tls.crt` and `tls.key`, or a wallet's `ewallet.pem`.
    pub tls: Option<Secret>,
    pub connector: Connector,
    /// For a stream's source: its name among the readers of the log, of at most 63 characters from
    /// `a-z0-9_`. It names a slot, and stands for a server id.
    pub log_reader: Option<String>,
    /// For a target: the folder for what outgrows memory.
    pub spool: Option<PathBuf>,
}

/// Opens the database that the settings name, of whichever kind it is.
pub type Connector =
    Arc<dyn Fn(Settings) -> BoxFuture<'static, Result<Arc<dyn Database>>> + Send + Sync>;

pub struct Login {
    pub user: String,
    pub password: String,
}

impl Settings {
    /// How many seconds a statement waits for a table's lock.
    ///
    /// A stream's snapshot holds locks while its other sessions work. DDL that waits for the one
    /// would block the others, and with them the application, in a deadlock that no server sees.
    pub fn lock_patience(&self) -> u32 {
        if self.log_reader.is_some() { 2 } else { 60 }
    }

    pub async fn open(&self) -> Result<Arc<dyn Database>> {
        (self.connector)(self.clone()).await
    }

    pub fn url(&self) -> Result<String> {
        let key = self
            .endpoint
            .secret_ref
            .as_ref()
            .and_then(|reference| reference.url_key.as_deref());
        match (&self.endpoint.url, key) {
            (Some(url), _) => Ok(url.trim().to_owned()),
            (None, Some(key)) => Ok(self.required(key)?.trim().to_owned()),
            (None, None) => Err(error!(
                InvalidSpec,
                "spec.{}: give url, or secretRef.urlKey", self.role
            )),
        }
    }

    /// The Secret's user name wins over the URL's. Without a Secret the password is empty.
    pub fn login(&self, user_in_url: Option<&str>) -> Result<Login> {
        let (Some(secret), Some(reference)) = (&self.secret, &self.endpoint.secret_ref) else {
            let missing = || {
                error!(
                    InvalidSpec,
                    "spec.{}: give secretRef, or a user name in the URL", self.role
                )
            };
            return Ok(Login {
                user: user_in_url.ok_or_else(missing)?.to_owned(),
                password: String::new(),
            });
        };
        let user = match (secret.text(reference.username_key())?, user_in_url) {
            (None, Some(user)) => user.to_owned(),
            _ => self.required(reference.username_key())?,
        };
        Ok(Login {
            user,
            password: self.required(reference.password_key())?,
        })
    }

    fn required(&self, key: &str) -> Result<String> {
        let value = self
            .secret
            .as_ref()
            .map(|secret| secret.text(key))
            .transpose()?
            .flatten();
        let name = self
            .endpoint
            .secret_ref
            .as_ref()
            .map_or("", |reference| &reference.name);
        value.ok_or_else(|| {
            error!(
                SecretMissing,
                "the Secret {name} has no key {key}; add it, or correct secretRef"
            )
        })
    }
}
