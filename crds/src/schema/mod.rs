//! The schema of each kind. The API server enforces it in a cluster, and [`check`] enforces the
//! same one elsewhere.

mod check;
mod rules;

use std::sync::OnceLock;

pub use check::{FieldError, check};
use kube::CustomResourceExt;
pub use rules::{NO_FILES_IN_A_CLUSTER, names_a_file};
use serde_json::{Value, json};

use crate::{CdcStream, Kind, MAX_NAME_LENGTH, SyncJob};

const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

/// The `openAPIV3Schema` of a kind.
pub fn of(kind: Kind) -> &'static Value {
    // Deriving a schema is most of the time that a command takes to start, so only the one that is
    // needed is derived.
    static SCHEMAS: [OnceLock<Value>; 2] = [OnceLock::new(), OnceLock::new()];
    SCHEMAS[kind as usize].get_or_init(|| {
        crd(kind)
            .pointer_mut(SCHEMA)
            .expect("a derived CRD has a schema")
            .take()
    })
}

/// The CustomResourceDefinition of a kind.
pub fn crd(kind: Kind) -> Value {
    let mut crd = json!(match kind {
        Kind::SyncJob => SyncJob::crd(),
        Kind::CdcStream => CdcStream::crd(),
    });
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = printer_columns(kind);
    let schema = crd.pointer_mut(SCHEMA).expect("a derived CRD has a schema");
    tidy(schema);
    // No dots, since the name becomes part of pods' host names.
    let name = json!({"type": "string", "maxLength": MAX_NAME_LENGTH, "pattern": NAME_PATTERN});
    schema["properties"]["metadata"] = json!({"type": "object", "properties": {"name": name}});
    // Until the operator has seen a resource, tools that wait for it must not take it as finished.
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    for rule in rules::RULES.iter().filter(|rule| rule.applies_to(kind)) {
        for path in rule.at {
            let list = &mut node(schema, path)["x-kubernetes-validations"];
            match list.as_array_mut() {
                Some(list) => list.push(rule.to_cel()),
                None => *list = json!([rule.to_cel()]),
            }
        }
    }
    crd
}

/// Whether it works, how fresh it is, how many rows, and if not, why.
fn printer_columns(kind: Kind) -> Value {
    let column = |name, kind, path: &str| json!({"name": name, "type": kind, "jsonPath": path});
    let ready = |name, field| {
        column(
            name,
            "string",
            &format!(".status.conditions[?(@.type==\"Ready\")].{field}"),
        )
    };
    let [first, second] = match kind {
        Kind::SyncJob => [
            column("Schedule", "string", ".spec.schedule"),
            column("Last Success", "date", ".status.lastSuccessTime"),
        ],
        Kind::CdcStream => [
            column("Lag", "string", ".status.stream.lag"),
            column("Position", "string", ".status.stream['scn','lsn','gtid']"),
        ],
    };
    let rows = column("Rows", "integer", ".status.rows.written");
    let age = column("Age", "date", ".metadata.creationTimestamp");
    let mut columns = vec![
        ready("Ready", "status"),
        ready("Reason", "reason"),
        first,
        second,
        rows,
        age,
        ready("Message", "message"),
    ];
    if kind == Kind::CdcStream {
        let mut retained = column("Retained", "integer", ".status.stream.retainedBytes");
        retained["priority"] = 1.into();
        columns.insert(4, retained);
    }
    columns.into()
}

const NAME_PATTERN: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

/// The schema of the field at a path such as `spec.tables[].deletes`.
fn node<'a>(schema: &'a mut Value, path: &str) -> &'a mut Value {
    let pointer = format!(
        "/properties/{}",
        path.replace('.', "/properties/").replace("[]", "/items")
    );
    schema
        .pointer_mut(&pointer)
        .unwrap_or_else(|| panic!("a rule names {path}, which is no field"))
}

/// Joins the lines of each description, and lets the API server drop a field that is `null`, as an
/// empty YAML key is.
fn tidy(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    schema.shift_remove("nullable");
    if let Some(Value::Array(words)) = schema.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        for inner in properties.values_mut() {
            tidy(inner);
        }
    }
    for key in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get_mut(key) {
            tidy(inner);
        }
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    regex::Regex::new(pattern)
        .expect("the schema's patterns are valid")
        .is_match(text)
}

/// The API server takes a key without a value as left out, and server-side apply takes it as a
/// field that we own.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for inner in fields.values_mut() {
                drop_nulls(inner);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
