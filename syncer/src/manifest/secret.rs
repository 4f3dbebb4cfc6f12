//! The Secrets that stand beside the resources.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use redoflow_core::db::Secret;
use redoflow_core::{Result, error};
use serde_json::Value;

/// Secret objects as they were written. One is decoded only when a resource names it.
#[derive(Default)]
pub struct Secrets(Vec<Value>);

impl Secrets {
    pub fn push(&mut self, object: Value) {
        self.0.push(object);
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|it| it["metadata"]["name"] == name)
    }

    /// An object without a namespace goes wherever it is applied, so it pairs with any. The last of
    /// a name wins, as it does in `kubectl apply`. `example` is the `stringData` to suggest when
    /// there is none.
    pub fn get(&self, name: &str, namespace: Option<&str>, example: &str) -> Result<Secret> {
        let named: Vec<&Value> = self
            .0
            .iter()
            .rev()
            .filter(|secret| secret["metadata"]["name"] == name)
            .collect();
        let within =
            |wanted: Option<&str>| named.iter().find(|secret| namespace_of(secret) == wanted);
        match (
            within(namespace).or(within(None)),
            namespace,
            named.as_slice(),
        ) {
            (Some(secret), _, _) | (None, None, [secret]) => {
                decode(secret).map_err(|e| e.at(format!("Secret/{name}")))
            }
            (None, None, [_, ..]) => Err(error!(
                InvalidSpec,
                "several namespaces have a Secret {name}; set metadata.namespace to choose one"
            )),
            (None, Some(namespace), [other, ..]) => Err(error!(
                InvalidSpec,
                "the Secret {name} is in the namespace {}, and this resource is in {namespace}; put both in one",
                namespace_of(other).unwrap_or_default()
            )),
            (None, _, []) => Err(error!(
                InvalidSpec,
                "no file holds the Secret {name}{}. Put it in this file, or in another that you name with -f: \
                 {{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}, stringData: {{{example}}}}}",
                self.nearest(name)
            )),
        }
    }

    fn nearest(&self, name: &str) -> String {
        let names = self
            .0
            .iter()
            .filter_map(|secret| secret["metadata"]["name"].as_str());
        redoflow_core::names::nearest(name, names)
            .map(|near| format!(" (there is one called {near})"))
            .unwrap_or_default()
    }
}

fn namespace_of(secret: &Value) -> Option<&str> {
    secret["metadata"]["namespace"].as_str()
}

/// `stringData` wins over `data`, as it does in a cluster.
fn decode(secret: &Value) -> Result<Secret> {
    let mut values = BTreeMap::new();
    for field in ["data", "stringData"] {
        let Some(entries) = secret.get(field).filter(|entries| !entries.is_null()) else {
            continue;
        };
        let entries = entries
            .as_object()
            .ok_or_else(|| error!(InvalidSpec, "{field}: it must be `key: value` lines"))?;
        for (key, value) in entries {
            let text = value
                .as_str()
                .ok_or_else(|| error!(InvalidSpec, "{field}.{key}: put the value in quotes"))?;
            let bytes = match field {
                "data" => BASE64_STANDARD
                    .decode(text.replace(['\r', '\n'], ""))
                    .map_err(|_| {
                        error!(
                            InvalidSpec,
                            "data.{key}: it is not base64; plain text goes under stringData"
                        )
                    })?,
                _ => text.into(),
            };
            values.insert(key.clone(), bytes);
        }
    }
    Ok(Secret::Inline(values))
}
