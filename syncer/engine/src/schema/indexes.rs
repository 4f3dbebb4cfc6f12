//! Decides what becomes of an index or a unique key.

use redoflow_core::db::Timing;
use redoflow_core::db::schema::{Body, Code, IndexKey, IndexRole, IndexRule, Rule};

use super::Obstacle;
use super::rules::{Carried, compare_alike};
use super::translator::{OTHER_DIALECT, Translator};

pub(super) const EXACT_COLLATION: &str = "with a collation that tells `a` from `A`";

/// For a rule that the target's primary key, or another index, stands for.
pub(super) fn is_looser_key(
    Translator { pairing, languages }: Translator<'_>,
    rule: &Rule,
) -> bool {
    let Body::Index(index) = &rule.body else {
        return false;
    };
    let mut columns = index.columns().filter_map(|name| pairing.column(name).ok());
    index.is_unique()
        && columns.any(|both| both.0.loose_collation && !compare_alike(pairing, both, languages))
}

/// `None` if the target's primary key, or another index, stands for it.
pub(super) fn carry(
    translator: Translator<'_>,
    index: &IndexRule,
    carried: &mut Carried,
) -> Result<Option<IndexRule>, Obstacle> {
    let Translator { pairing, languages } = translator;
    let mut keys = Vec::new();
    for key in &index.keys {
        keys.push(IndexKey {
            column: pairing.column(&key.column)?.1.name.clone(),
            is_descending: key.is_descending,
        });
    }
    let verbatim = match &index.code {
        Some(code) => translator.verbatim(code),
        None => Err(OTHER_DIALECT.into()),
    };
    if keys.is_empty() {
        verbatim.clone()?;
    }
    let mut copy = IndexRule {
        role: index.role,
        keys,
        code: verbatim.ok().map(Code::new),
    };
    let is_whole = carried.rule.partition.is_none();
    let primary = pairing.target.primary_key().filter(|_| is_whole);
    if primary.is_some_and(|key| copy.columns().eq(&key.columns)) {
        if carried.rule.timing != Timing::Immediate {
            return Err("rows are written by it, so it stays without DEFERRABLE".into());
        }
        return Ok(None);
    }
    if copy.role == IndexRole::Primary && (is_whole || pairing.target.primary_key().is_some()) {
        copy.role = IndexRole::UniqueConstraint;
        // Only its code describes a key on the prefix of a column.
        copy.code = copy.code.filter(|_| copy.keys.is_empty());
        carried.rule.name.clear();
    }
    if copy.is_unique() {
        match require_uniqueness(translator, index) {
            Ok(differences) => carried.differences.extend(differences),
            Err(obstacle) if copy.keys.is_empty() => return Err(obstacle),
            Err(obstacle) => {
                copy.role = IndexRole::Plain;
                copy.code = None;
                let difference = format!("as a plain index, since {obstacle}");
                carried.differences.push(difference);
            }
        }
    }
    let is_the_same = |rule: &Rule| {
        rule.partition == carried.rule.partition
            && matches!(&rule.body, Body::Index(other) if other.keys == copy.keys)
    };
    let is_repeated = copy.code.is_none() && pairing.rules.iter().any(is_the_same);
    // Such a target could never drop a constraint, as it can an index.
    if !languages.target.features().adds_constraints && !languages.are_the_same {
        copy.role = copy.role.max(IndexRole::UniqueIndex);
    }
    Ok((!is_repeated).then_some(copy))
}

/// Fails if the target's rows could break the key. Otherwise it gives the ways in which the copy
/// allows more than the source.
fn require_uniqueness(
    Translator { pairing, languages }: Translator<'_>,
    index: &IndexRule,
) -> Result<Vec<String>, Obstacle> {
    pairing.require_current_rows()?;
    let mut differences = Vec::new();
    let mut may_be_null = false;
    for name in index.columns() {
        let both @ (source, target) = pairing.column(name)?;
        may_be_null |= source.nullable && index.keys.len() > 1;
        match compare_alike(pairing, both, languages) {
            true => {}
            false if target.loose_collation => {
                return Err("the target's collation takes different texts for one".into());
            }
            false => differences.push(EXACT_COLLATION.into()),
        }
    }
    let nulls_collide = [languages.source, languages.target].map(|it| it.features().nulls_collide);
    match nulls_collide {
        [false, true] if may_be_null => {
            return Err("the target takes two rows with NULL in it for the same".into());
        }
        [true, false] if may_be_null => {
            differences.push("to a database that lets rows with NULL in it repeat".into());
        }
        _ => {}
    }
    Ok(differences)
}
