//! What a person should know about a plan, though it stops nothing.

use std::collections::{BTreeMap, BTreeSet};

/// Each remark, with all that it is about.
#[derive(Clone, Debug, Default)]
pub struct Notes(BTreeMap<String, BTreeSet<String>>);

impl Notes {
    pub fn add(&mut self, remark: impl Into<String>, subject: impl ToString) {
        let subjects = self.0.entry(remark.into()).or_default();
        subjects.insert(subject.to_string());
    }

    /// A warning for each remark.
    pub fn log(&self) {
        for (remark, subjects) in &self.0 {
            let subjects = Vec::from_iter(subjects.iter().map(String::as_str));
            tracing::warn!("{remark}: {}", subjects.join(", "));
        }
    }
}
