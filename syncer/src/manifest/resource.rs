//! One object into a resource, or every fault that it has, each with its path.

use redoflow_core::{Error, Result, bail, error, names};
use redoflow_crds::schema::{self, drop_nulls};
use redoflow_crds::{CdcStream, FieldError, Kind, Resource, SyncJob};
use serde::de::DeserializeOwned;
use serde_json::Value;

const GROUP: &str = "redoflow.dev/";
pub const API_VERSION: &str = "redoflow.dev/v1alpha1";
const TOP_LEVEL: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
/// The schema leaves `metadata` to the API server.
const METADATA: [&str; 15] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// `None` for an object that is another program's business.
pub fn kind_of(object: &Value) -> Result<Option<Kind>> {
    let Some(name) = object["kind"].as_str() else {
        if object.get("job").is_some() {
            bail!(
                InvalidSpec,
                "this is a DataX or Chunjun job; `redoflow import` turns it into a manifest"
            );
        }
        bail!(
            InvalidSpec,
            "kind: it is missing; a manifest begins with `apiVersion: {API_VERSION}` and `kind: SyncJob`"
        );
    };
    let version = object["apiVersion"].as_str().unwrap_or_default();
    match Kind::ALL.into_iter().find(|kind| kind.name() == name) {
        Some(kind) if version == API_VERSION => Ok(Some(kind)),
        Some(_) => bail!(InvalidSpec, "apiVersion: it must be {API_VERSION}"),
        None if version.starts_with(GROUP) => {
            bail!(InvalidSpec, "kind: it must be SyncJob or CdcStream")
        }
        None => Ok(None),
    }
}

/// Makes the checks that `kubectl apply` would. A `status` is left behind.
pub fn parse(kind: Kind, mut object: Value) -> Result<Resource, Vec<Error>> {
    object
        .as_object_mut()
        .and_then(|fields| fields.remove("status"));
    let mut faults = Vec::new();
    unknown_keys(&object, &TOP_LEVEL, "", &mut faults);
    unknown_keys(&object["metadata"], &METADATA, "metadata.", &mut faults);
    unknown_fields(
        &object["spec"],
        &schema::of(kind)["properties"]["spec"],
        "spec",
        &mut faults,
    );
    drop_nulls(&mut object);
    if object["metadata"].is_object() && object["metadata"]["name"].is_null() {
        faults.push(error!(
            InvalidSpec,
            "metadata.name: it is missing; the saved position goes by it"
        ));
    }
    let mistyped = schema::check(kind, &object);
    if !mistyped.is_empty() {
        faults.extend(mistyped.into_iter().map(fault));
        return Err(faults);
    }
    let resource = match kind {
        Kind::SyncJob => deserialize::<SyncJob>(object).map(Resource::from),
        Kind::CdcStream => deserialize::<CdcStream>(object).map(Resource::from),
    };
    faults.extend(
        resource
            .as_ref()
            .map_or_else(|error| vec![error.clone()], validate),
    );
    resource.ok().filter(|_| faults.is_empty()).ok_or(faults)
}

fn validate(resource: &Resource) -> Vec<Error> {
    resource.validate().into_iter().map(fault).collect()
}

fn fault(field: FieldError) -> Error {
    error!(InvalidSpec, "{}: {}", field.path, field.message)
}

fn deserialize<T: DeserializeOwned>(object: Value) -> Result<T> {
    serde_path_to_error::deserialize(object).map_err(|cause| error!(InvalidSpec, "{cause}"))
}

/// serde cannot refuse unknown fields beside flattened ones, so the schema says which there are.
fn unknown_fields(value: &Value, schema: &Value, path: &str, faults: &mut Vec<Error>) {
    if let Some(items) = value.as_array() {
        for (index, item) in items.iter().enumerate() {
            unknown_fields(item, &schema["items"], &format!("{path}[{index}]"), faults);
        }
    }
    let Some(properties) = schema["properties"].as_object() else {
        return;
    };
    let known: Vec<&str> = properties.keys().map(String::as_str).collect();
    unknown_keys(value, &known, &format!("{path}."), faults);
    for (key, property) in properties {
        if let Some(field) = value.get(key) {
            unknown_fields(field, property, &format!("{path}.{key}"), faults);
        }
    }
}

fn unknown_keys(value: &Value, known: &[&str], prefix: &str, faults: &mut Vec<Error>) {
    let keys = value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys());
    for key in keys.filter(|key| !known.contains(&key.as_str())) {
        // `{password:tiger}` is one key, so only its first word is shown.
        let word = key
            .split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c))
            .next()
            .unwrap_or_default();
        let hint = match names::nearest(word, known.iter().copied()) {
            _ if key[word.len()..].starts_with([':', '=', '：']) => {
                "write a colon and a blank after its name".to_owned()
            }
            _ if ["user", "username", "password"].contains(&word) => {
                "credentials go in the Secret of secretRef".to_owned()
            }
            Some(near) => format!("did you mean {near}?"),
            None => format!("the fields here are {}", known.join(", ")),
        };
        faults.push(error!(InvalidSpec, "{prefix}{word}: unknown field; {hint}"));
    }
}
