//! A job's settings as a tree from which each is taken once, so that what is left can be named.

use redoflow_core::{Result, bail, error};
use serde_json::Value;

#[derive(Clone, Default)]
pub(super) struct Options {
    path: String,
    value: Value,
}

impl Options {
    pub fn new(path: &str, value: Value) -> Self {
        Options {
            path: path.to_owned(),
            value,
        }
    }

    pub fn path(&self, key: &str) -> String {
        format!("{}.{key}", self.path)
            .trim_start_matches('.')
            .to_owned()
    }

    /// An empty text, list or object counts as left out, as it does for DataX.
    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.value
            .as_object_mut()?
            .shift_remove(key)
            .filter(|value| !is_empty(value))
    }

    pub fn insert(&mut self, key: &str, text: String) {
        self.value[key] = text.into();
    }

    pub fn child(&mut self, key: &str) -> Options {
        Options::new(
            &self.path(key),
            self.take(key).filter(Value::is_object).unwrap_or_default(),
        )
    }

    /// The items of a list. One value alone stands for a list of it.
    pub fn children(&mut self, key: &str) -> Vec<Options> {
        let path = self.path(key);
        let items = self.take(key).map_or(Vec::new(), items);
        items
            .into_iter()
            .enumerate()
            .map(|(index, item)| Options::new(&format!("{path}[{index}]"), item))
            .collect()
    }

    pub fn keys(&self) -> Vec<String> {
        self.value
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.keys().cloned())
            .collect()
    }

    /// Its own value, unless that is a list or an object.
    pub fn scalar(&self) -> Option<String> {
        match &self.value {
            Value::String(text) => Some(text.clone()),
            Value::Array(_) | Value::Object(_) => None,
            other => Some(other.to_string()),
        }
    }

    pub fn texts(&mut self, key: &str) -> Result<Vec<String>> {
        let text = |item: &Options| {
            item.scalar()
                .ok_or_else(|| error!(InvalidSpec, "{} must be text", item.path))
        };
        self.children(key)
            .iter()
            .filter(|item| !is_empty(&item.value))
            .map(text)
            .collect()
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        let mut texts = self.texts(key)?;
        if texts.len() > 1 {
            bail!(
                InvalidSpec,
                "{} has {} values, and only one can be imported",
                self.path(key),
                texts.len()
            );
        }
        Ok(texts.pop().map(|text| text.trim().to_owned()))
    }

    /// The first of several spellings that is there.
    pub fn any_text(&mut self, keys: &[&str]) -> Result<Option<String>> {
        let found = keys
            .iter()
            .map(|key| self.text(key))
            .collect::<Result<Vec<_>>>()?;
        Ok(found.into_iter().flatten().next())
    }

    /// The list under the first of several spellings that is there.
    pub fn any_texts(&mut self, keys: &[&str]) -> Result<Vec<String>> {
        let found = keys
            .iter()
            .map(|key| self.texts(key))
            .collect::<Result<Vec<_>>>()?;
        Ok(found
            .into_iter()
            .find(|texts| !texts.is_empty())
            .unwrap_or_default())
    }

    pub fn required(&mut self, key: &str) -> Result<String> {
        self.text(key)?
            .ok_or_else(|| error!(InvalidSpec, "{} is missing", self.path(key)))
    }

    pub fn number<T: std::str::FromStr>(&mut self, key: &str) -> Result<Option<T>> {
        let number = self.text(key)?.map(|text| text.parse()).transpose();
        number.map_err(|_| {
            error!(
                InvalidSpec,
                "{} must be a number; write one in the job",
                self.path(key)
            )
        })
    }

    /// Zero or less means no limit.
    pub fn limit<T: std::str::FromStr + Default + PartialOrd>(
        &mut self,
        key: &str,
    ) -> Result<Option<T>> {
        Ok(self.number(key)?.filter(|number| *number > T::default()))
    }

    pub fn flag(&mut self, key: &str) -> Result<bool> {
        Ok(self
            .text(key)?
            .is_some_and(|text| text.eq_ignore_ascii_case("true")))
    }

    /// Names the settings that nothing took. Their values are not shown, since one may be a secret.
    pub fn finish(self, notes: &mut Vec<String>) {
        let left: Vec<String> = self
            .keys()
            .into_iter()
            .filter(|key| !is_empty(&self.value[key]))
            .collect();
        let named = |key: &String| match self.value[key].as_object() {
            Some(inner) => format!(
                "{key} ({})",
                inner.keys().cloned().collect::<Vec<_>>().join(", ")
            ),
            None => key.clone(),
        };
        if !left.is_empty() {
            let place = if self.path.is_empty() {
                "the job"
            } else {
                &self.path
            };
            notes.push(format!(
                "not carried over from {place}: {}",
                left.iter().map(named).collect::<Vec<_>>().join(", ")
            ));
        }
    }
}

fn items(value: Value) -> Vec<Value> {
    if let Value::Array(items) = value {
        items
    } else {
        vec![value]
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}
