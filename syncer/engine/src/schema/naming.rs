//! Finds each index and constraint a name that is free in the target, and the same in every run.

use std::collections::BTreeSet;

use redoflow_core::db::TableName;
use redoflow_core::db::schema::{Body, Rule, RuleKind, SchemaSql, UsedName};
use redoflow_core::names;

/// Enough of a digest to tell two names apart.
pub(super) const DIGEST_LENGTH: usize = 8;

pub(super) fn shortened(name: &str, sql: &dyn SchemaSql) -> String {
    let most = sql.capabilities().max_name_bytes;
    if name.len() <= most {
        return name.to_owned();
    }
    let start = &name[..name.floor_char_boundary(most - DIGEST_LENGTH - 1)];
    let digest = sql.usual_name(&names::digest([name])[..DIGEST_LENGTH]);
    format!("{start}_{digest}")
}

/// The rule's own name, or else one in the manner of PostgreSQL.
pub(super) fn preferred(rule: &Rule, holder: &TableName, sql: &dyn SchemaSql) -> String {
    let (columns, ending) = match &rule.body {
        _ if !rule.name.is_empty() => return shortened(&rule.name, sql),
        Body::Index(index) if index.is_unique() => (Vec::from_iter(index.columns()), "key"),
        Body::Index(index) => (Vec::from_iter(index.columns()), "idx"),
        Body::Reference(key) => (key.columns.iter().map(String::as_str).collect(), "fkey"),
        Body::Check(_) | Body::Inheritance(_) => (Vec::new(), "check"),
    };
    let ending = sql.usual_name(ending);
    let words = [&[holder.name.as_str()], &columns[..], &[&ending]].concat();
    shortened(&words.join("_"), sql)
}

/// The names in one schema of the target.
pub(super) struct Names {
    /// What the catalog has.
    pub present: BTreeSet<UsedName>,
    /// Those that are known to stand for something else than a step that the record lacks.
    pub taken: BTreeSet<UsedName>,
}

pub(super) struct Choice {
    pub name: String,
    /// A run has built it and was killed before it could record that, or a person has built it.
    pub is_present: bool,
}

impl Names {
    pub fn used(holder: &str, kind: RuleKind, name: &str) -> UsedName {
        UsedName {
            name: name.to_owned(),
            table: holder.to_owned(),
            is_index: matches!(kind, RuleKind::Index | RuleKind::UniqueConstraint),
        }
    }

    /// The name with `digest` in it is free for certain.
    pub fn choose(&mut self, wanted: &UsedName, digest: &str, sql: &dyn SchemaSql) -> Choice {
        let features = sql.features();
        let is_shared = match wanted.is_index {
            true => features.shares_index_names,
            false => features.shares_constraint_names,
        };
        let collides = |one: &UsedName, other: &UsedName| {
            names::same_but_for_case(&one.name, &other.name)
                && match one.table == other.table {
                    true => one.is_index == other.is_index,
                    false => is_shared,
                }
        };
        let UsedName { name, table, .. } = wanted;
        let digest = sql.usual_name(&digest[..DIGEST_LENGTH]);
        let candidates = [
            name,
            &format!("{table}_{name}"),
            &format!("{name}_{digest}"),
        ];
        let [first, second, last] = candidates.map(|name| UsedName {
            name: shortened(name, sql),
            ..wanted.clone()
        });
        let is_free = |candidate: &UsedName| {
            let mut others = self.present.iter().filter(|other| *other != candidate);
            !others.any(|other| collides(candidate, other))
                && !self.taken.iter().any(|other| collides(candidate, other))
        };
        let chosen = [first, second].into_iter().find(is_free).unwrap_or(last);
        let choice = Choice {
            name: chosen.name.clone(),
            is_present: self.present.contains(&chosen),
        };
        self.taken.insert(chosen);
        choice
    }
}
