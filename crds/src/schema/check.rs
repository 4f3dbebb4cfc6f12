//! Checks a document against the schema, as the API server would.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::rules::{RULES, Scope};
use super::{NAME_PATTERN, matches};
use crate::spec::{DURATION_PATTERN, OFFSET_PATTERN};
use crate::{Kind, Resource, Schedule};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{path}: {message}")]
pub struct FieldError {
    /// Such as `spec.tables[0].source`.
    pub path: String,
    pub message: String,
}

/// Checks the types, required fields, bounds and patterns of a whole manifest. It ignores unknown
/// fields and status.
pub fn check(kind: Kind, document: &Value) -> Vec<FieldError> {
    let mut errors = Errors::default();
    errors.value("", super::of(kind), document);
    errors.0
}

impl Resource {
    /// Everything that `kubectl apply` would refuse, except the files that only a cluster refuses.
    /// It also refuses what a schema cannot know: a time zone that does not exist, or a schedule
    /// with a field out of range.
    pub fn validate(&self) -> Vec<FieldError> {
        let document = serde_json::to_value(self).expect("a resource has only string keys");
        let mut errors = Errors(check(self.kind(), &document));
        for rule in RULES
            .iter()
            .filter(|rule| rule.applies_to(self.kind()) && rule.scope != Scope::Cluster)
        {
            for (path, object) in rule.at.iter().flat_map(|path| select(&document, path)) {
                if rule.refuses(object) {
                    errors.add(&join(&path, rule.field()), rule.message);
                }
            }
        }
        for at in ["spec.timeZone", "spec.tables[].watermark.timeZone"] {
            for (path, zone) in select(&document, at) {
                let zone = zone.as_str().unwrap_or_default();
                let is_offset = at != "spec.timeZone" && matches(r"^[-+][0-9]{2}:[0-9]{2}$", zone);
                if !is_offset && jiff::tz::TimeZone::get(zone).is_err() {
                    errors.add(
                        &path,
                        format!("`{zone}` is no time zone; use a name such as Asia/Shanghai"),
                    );
                }
            }
        }
        if let Resource::SyncJob(job) = self
            && errors.0.is_empty()
            && let Err(cause) = Schedule::of(&job.spec)
        {
            errors.add("spec.schedule", cause);
        }
        errors.0
    }
}

/// The values at a path such as `spec.tables[].deletes`, each with its own path.
fn select<'a>(document: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    let mut found = vec![(String::new(), document)];
    for step in path.split('.') {
        let name = step.trim_end_matches("[]");
        let children = found
            .into_iter()
            .filter_map(|(path, parent)| Some((join(&path, name), parent.get(name)?)));
        found = if name == step {
            children.collect()
        } else {
            children
                .flat_map(|(path, list)| items(&path, list))
                .collect()
        };
    }
    found
}

fn items<'a>(path: &str, list: &'a Value) -> Vec<(String, &'a Value)> {
    list.as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, item)| (format!("{path}[{index}]"), item))
        .collect()
}

fn join(path: &str, name: &str) -> String {
    if path.is_empty() {
        name.to_owned()
    } else {
        format!("{path}.{name}")
    }
}

#[derive(Default)]
struct Errors(Vec<FieldError>);

impl Errors {
    fn add(&mut self, path: &str, message: impl Into<String>) {
        self.0.push(FieldError {
            path: path.to_owned(),
            message: message.into(),
        });
    }

    fn value(&mut self, path: &str, schema: &Value, value: &Value) {
        if schema["x-kubernetes-int-or-string"] == true && !value.is_string() && !value.is_i64() {
            return self.add(path, "must be a string or a whole number; put it in quotes");
        }
        match (schema["type"].as_str(), value) {
            (Some("object"), Value::Object(_)) => self.object(path, schema, value),
            (Some("array"), Value::Array(_)) => self.list(path, schema, value),
            (Some("string"), Value::String(text)) => self.text(path, schema, text),
            (Some("integer"), _) if value.is_i64() => {
                self.bounds(path, schema, ["minimum", "maximum"], value.as_f64(), "")
            }
            (Some("boolean"), Value::Bool(_)) | (None, _) => {}
            (Some("object"), _) => self.add(path, "must be a mapping of fields"),
            (Some("array"), _) => self.add(path, "must be a list"),
            (Some("string"), Value::Number(_) | Value::Bool(_)) => {
                self.add(path, "must be a string; put it in quotes")
            }
            (Some("integer"), _) => self.add(path, "must be a whole number"),
            (Some("boolean"), _) => self.add(path, "must be true or false"),
            (Some(other), _) => self.add(path, format!("must be a {other}")),
        }
    }

    fn object(&mut self, path: &str, schema: &Value, object: &Value) {
        for name in words(&schema["required"])
            .into_iter()
            .filter(|name| object[name].is_null())
        {
            self.add(&join(path, name), "is required");
        }
        for (name, value) in object.as_object().into_iter().flatten() {
            let path = join(path, name);
            if !value.is_null() && path != "status" {
                self.value(
                    &path,
                    schema["properties"]
                        .get(name)
                        .unwrap_or(&schema["additionalProperties"]),
                    value,
                );
            }
        }
    }

    fn list(&mut self, path: &str, schema: &Value, list: &Value) {
        let items = items(path, list);
        self.bounds(
            path,
            schema,
            ["minItems", "maxItems"],
            Some(items.len() as f64),
            " in length",
        );
        let mut seen = BTreeSet::new();
        for (path, item) in items {
            self.value(&path, &schema["items"], item);
            if let Some(key) = schema["x-kubernetes-list-map-keys"][0].as_str()
                && !seen.insert(item[key].as_str())
            {
                self.add(&join(&path, key), format!("{} stands twice", item[key]));
            }
        }
    }

    fn text(&mut self, path: &str, schema: &Value, text: &str) {
        let choices = words(&schema["enum"]);
        if !choices.is_empty() && !choices.contains(&text) {
            self.add(path, format!("must be one of {}", choices.join(", ")));
        } else if let Some(pattern) = schema["pattern"]
            .as_str()
            .filter(|pattern| !matches(pattern, text))
        {
            self.add(path, describe(pattern));
        } else if schema["format"] == "date-time" && text.parse::<jiff::Timestamp>().is_err() {
            self.add(
                path,
                "must be a time with an offset, such as 2026-03-01T00:00:00Z",
            );
        } else {
            self.bounds(
                path,
                schema,
                ["minLength", "maxLength"],
                Some(text.chars().count() as f64),
                " in length",
            );
        }
    }

    fn bounds(
        &mut self,
        path: &str,
        schema: &Value,
        [least, most]: [&str; 2],
        size: Option<f64>,
        unit: &str,
    ) {
        if let Some(least) = schema[least].as_f64().filter(|&least| size < Some(least)) {
            self.add(path, format!("must be at least {least}{unit}"));
        } else if let Some(most) = schema[most].as_f64().filter(|&most| size > Some(most)) {
            self.add(path, format!("must be at most {most}{unit}"));
        }
    }
}

fn words(list: &Value) -> Vec<&str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect()
}

fn describe(pattern: &str) -> String {
    match pattern {
        DURATION_PATTERN => "must be a duration such as 90s, 5m, 1h30m or 1d".into(),
        OFFSET_PATTERN => "must be an offset such as -1d, -1mo or 2h30m".into(),
        NAME_PATTERN => {
            "must be lower-case letters, digits and '-', with a letter or digit at each end".into()
        }
        _ => format!("must match {pattern}"),
    }
}
