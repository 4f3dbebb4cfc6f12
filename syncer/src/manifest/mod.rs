//! The files given with `-f`: their resources, checked as a cluster would check them, and their
//! Secrets.

mod input;
mod resource;
mod secret;
mod yaml;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

pub use input::{Input, MAX_FILE_BYTES};
use redoflow_core::db::{Role, Settings};
use redoflow_core::{Error, Result, bail, error};
use redoflow_crds::Resource;
pub use resource::API_VERSION;
use secret::Secrets;
use serde_json::Value;

/// Past this many, further faults are only counted.
const MAX_FAULTS_SHOWN: usize = 100;

#[derive(Default)]
pub struct Manifests {
    /// In the order of the files; never empty.
    pub resources: Vec<Resource>,
    secrets: Secrets,
}

impl Manifests {
    /// `-` is standard input. The error has a line for each fault in any of the files.
    pub fn load(files: &[PathBuf]) -> Result<Manifests> {
        Self::parse(files.iter().map(|file| Input::read(file)))
    }

    pub fn parse(inputs: impl IntoIterator<Item = Result<Input>>) -> Result<Manifests> {
        let mut manifests = Manifests::default();
        let mut faults = Vec::new();
        for input in inputs {
            match input {
                Ok(input) => faults.extend(
                    manifests
                        .add_file(&input.text)
                        .into_iter()
                        .map(|e| e.at(&input.name)),
                ),
                Err(fault) => faults.push(fault),
            }
        }
        faults.extend(manifests.repeated());
        if faults.len() > MAX_FAULTS_SHOWN {
            let hidden = faults.drain(MAX_FAULTS_SHOWN..).count();
            faults.push(error!(InvalidSpec, "and {hidden} more"));
        }
        Error::all(faults)?;
        if manifests.resources.is_empty() {
            bail!(
                InvalidSpec,
                "no file holds a SyncJob or a CdcStream; name one that does with -f"
            );
        }
        Ok(manifests)
    }

    /// Without the resources that may stand beside them.
    pub fn secrets_of(inputs: &[Input]) -> Result<Manifests> {
        let mut manifests = Manifests::default();
        for input in inputs {
            let objects = yaml::objects(&input.text).map_err(|fault| fault.at(&input.name))?;
            for secret in objects.into_iter().filter(|it| it["kind"] == "Secret") {
                manifests.secrets.push(secret);
            }
        }
        Ok(manifests)
    }

    pub fn has_secret(&self, name: &str) -> bool {
        self.secrets.has(name)
    }

    /// How to reach one of the resource's databases, with the Secrets that it names.
    pub fn settings(&self, resource: &Resource, role: Role) -> Result<Settings> {
        let common = resource.common();
        let endpoint = if role == Role::Source {
            &common.source
        } else {
            &common.target
        };
        let find = |field: &str, name: &str, example: &str| {
            let secret = self
                .secrets
                .get(name, resource.metadata().namespace.as_deref(), example);
            secret.map_err(|fault| fault.at(format!("spec.{role}.{field}")))
        };
        let secret = endpoint.secret_ref.as_ref().map(|reference| {
            let example = format!(
                "{}: USER, {}: PASSWORD",
                reference.username_key(),
                reference.password_key()
            );
            find("secretRef", &reference.name, &example)
        });
        let tls = endpoint
            .tls
            .as_ref()
            .and_then(|tls| tls.secret_ref.as_ref());
        let tls = tls.map(|reference| find("tls.secretRef", &reference.name, "ca.crt: PEM"));
        Ok(Settings {
            role,
            endpoint: endpoint.clone(),
            secret: secret.transpose()?,
            tls: tls.transpose()?,
            connector: Arc::new(crate::connectors::open),
            log_reader: None,
            spool: None,
        })
    }

    fn add_file(&mut self, text: &str) -> Vec<Error> {
        let objects = match yaml::objects(text) {
            Ok(objects) => objects,
            Err(fault) => return vec![fault],
        };
        let mut faults = Vec::new();
        for (index, object) in objects.into_iter().enumerate() {
            let label = match (object["kind"].as_str(), object["metadata"]["name"].as_str()) {
                (Some(kind), Some(name)) => format!("{kind}/{name}"),
                _ => format!("document {}", index + 1),
            };
            faults.extend(
                self.add_object(object)
                    .err()
                    .into_iter()
                    .flatten()
                    .map(|fault| fault.at(&label)),
            );
        }
        faults
    }

    fn add_object(&mut self, object: Value) -> Result<(), Vec<Error>> {
        match resource::kind_of(&object).map_err(|fault| vec![fault])? {
            Some(kind) => self.resources.push(resource::parse(kind, object)?),
            None if object["kind"] == "Secret" => self.secrets.push(object),
            None => {}
        }
        Ok(())
    }

    /// Two resources of one name would share one saved position.
    fn repeated(&self) -> Vec<Error> {
        let mut seen = HashSet::new();
        let repeated = self
            .resources
            .iter()
            .filter(|it| !seen.insert((it.kind(), &it.metadata().namespace, it.name())));
        repeated
            .map(|it| {
                error!(
                    InvalidSpec,
                    "{}/{} is given twice; rename one",
                    it.kind().name(),
                    it.name()
                )
            })
            .collect()
    }
}

#[cfg(test)]
mod tests;
