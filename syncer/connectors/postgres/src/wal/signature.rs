//! The [`Facts`] that are saved with a position, and what a change of them means for the rows.

use std::collections::BTreeMap;

use redoflow_core::Result;
use redoflow_core::log::Effect;
use serde::{Deserialize, Serialize};

use super::facts::Facts;
use crate::link::Link;

/// Every later release must read it. The short names keep a thousand tables within the state's size.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Signature {
    /// By id.
    #[serde(rename = "l")]
    leaves: BTreeMap<u32, Leaf>,
    /// By number.
    #[serde(rename = "c")]
    columns: BTreeMap<i16, Column>,
    /// How many columns it has ever had.
    #[serde(rename = "w")]
    width: usize,
    #[serde(rename = "u")]
    unique_indexes: Vec<u32>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Leaf {
    #[serde(rename = "f")]
    file: u32,
    #[serde(rename = "p")]
    coverage: String,
    /// The publication names it, which keeps it logged, and sends each TRUNCATE of it.
    #[serde(rename = "n", skip_serializing_if = "is_false")]
    is_listed: bool,
    /// If it is new, it has no row that the log lacks.
    #[serde(rename = "w", skip_serializing_if = "is_false")]
    is_whole: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Column {
    #[serde(rename = "n")]
    name: String,
    #[serde(rename = "v")]
    version: String,
    #[serde(rename = "t", skip_serializing_if = "String::is_empty")]
    parts: String,
    #[serde(rename = "d", skip_serializing_if = "is_false")]
    is_filled: bool,
    #[serde(rename = "g", skip_serializing_if = "is_false")]
    is_generated: bool,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl Signature {
    /// For a table that is published.
    pub async fn read(link: &Link, facts: &Facts) -> Result<Signature> {
        let mut leaves = BTreeMap::new();
        for leaf in facts.leaves() {
            let is_root = leaf.id == facts.root().id;
            let is_published_by_parent = !leaf.is_listed || facts.root().is_listed;
            let is_whole = leaf.is_native && is_published_by_parent
                || !is_root && is_empty(link, leaf.id).await?;
            let saved = Leaf {
                file: leaf.file,
                coverage: leaf.coverage.clone(),
                is_listed: leaf.is_listed && !leaf.goes_by_root,
                is_whole,
            };
            leaves.insert(leaf.id, saved);
        }
        let columns = facts.columns.iter().map(|column| {
            let saved = Column {
                name: column.name.clone(),
                version: column.version.clone(),
                parts: column.parts.clone(),
                is_generated: column.is_generated,
                is_filled: facts
                    .leaves()
                    .any(|leaf| leaf.filled_columns.contains(&column.name)),
            };
            (column.number, saved)
        });
        Ok(Signature {
            leaves,
            columns: columns.collect(),
            width: facts.root().places.len(),
            unique_indexes: facts.root().unique_indexes.clone(),
        })
    }

    pub fn parse(text: &str) -> Option<Signature> {
        serde_json::from_str(text).ok()
    }

    pub fn effects_since(&self, earlier: &Signature) -> Vec<Effect> {
        let mut effects = Vec::new();
        let mut was_rewritten = false;
        for (id, leaf) in &self.leaves {
            let Some(before) = earlier.leaves.get(id) else {
                was_rewritten = true;
                effects.extend((!leaf.is_whole).then_some(Effect::RowsChanged));
                continue;
            };
            was_rewritten |= leaf.file != before.file;
            if leaf.coverage != before.coverage {
                effects.push(Effect::RowsChanged);
            }
            // A time as an unlogged table, or a TRUNCATE that was not sent, leaves only a new file.
            if leaf.file != before.file && !before.is_listed {
                effects.extend([Effect::RowsChanged, Effect::RowsRemoved]);
            }
        }
        if earlier
            .leaves
            .keys()
            .any(|id| !self.leaves.contains_key(id))
        {
            effects.push(Effect::RowsRemoved);
        }
        if earlier
            .unique_indexes
            .iter()
            .any(|id| !self.unique_indexes.contains(id))
        {
            effects.push(Effect::ConstraintLifted);
        }
        effects.extend(self.effects_on_columns(earlier, was_rewritten));
        effects
    }

    fn effects_on_columns(&self, earlier: &Signature, was_rewritten: bool) -> Vec<Effect> {
        let mut effects = Vec::new();
        for (number, before) in &earlier.columns {
            let has_kept_name = self
                .columns
                .get(number)
                .is_some_and(|it| it.name == before.name);
            effects.extend((!has_kept_name).then(|| Effect::Drop(before.name.clone())));
        }
        let is_new = |number: &&i16| !earlier.columns.contains_key(number);
        let added = self.columns.keys().filter(is_new).count();
        let has_come_and_gone = earlier.width + added < self.width;
        // The log may then have the values of one column under the name that another has now.
        let has_freed_name = has_come_and_gone || !effects.is_empty();
        let is_in_doubt = was_rewritten || has_freed_name;
        for (number, column) in &self.columns {
            let has_other_values = match earlier.columns.get(number) {
                Some(before) => {
                    let was_altered = before.version != column.version;
                    before.name != column.name
                        || before.parts != column.parts
                        || was_altered && (is_in_doubt || before.is_generated)
                }
                None => column.is_filled || column.is_generated || is_in_doubt,
            };
            effects.extend(has_other_values.then(|| Effect::AddFilled(column.name.clone())));
        }
        effects
    }
}

impl std::fmt::Display for Signature {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&serde_json::to_string(self).map_err(|_| std::fmt::Error)?)
    }
}

async fn is_empty(link: &Link, id: u32) -> Result<bool> {
    let sql = "SELECT coalesce(pg_relation_size($1::oid) = 0, false)";
    Ok(link.rows(sql, &[&id]).await?[0].get(0))
}
