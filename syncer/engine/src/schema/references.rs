//! Decides whether a foreign key holds among the copies, now and after every later change.

use redoflow_core::db::Timing;
use redoflow_core::db::schema::{Body, IndexRole, Reaction, Reference};
use redoflow_crds::WriteMode;

use super::Obstacle;
use super::pairing::Pairing;
use super::rules::compare_alike;
use super::translator::{Languages, OTHER_DIALECT, Translator};

/// Gives a new column its parent's type where the target insists. That holds all of its values.
pub(super) fn align_types(pairings: &mut [Pairing], languages: Languages<'_>) {
    // A column that has been changed may be another's parent. Cycles cannot go on for ever.
    for _round in 0..pairings.len().min(8) {
        let mut changes = Vec::new();
        for (place, child) in pairings.iter().enumerate().filter(|(_, it)| !it.exists) {
            for rule in child.definition.rules.iter().filter(|rule| rule.holds) {
                let Body::Reference(reference) = &rule.body else {
                    continue;
                };
                let Ok(parent) = find_parent(child, pairings, reference, languages) else {
                    continue;
                };
                for (own, its) in reference.columns.iter().zip(&reference.parent_columns) {
                    let (Ok((_, own)), Ok((_, its))) = (child.column(own), parent.column(its))
                    else {
                        continue;
                    };
                    let is_worthwhile = rule.partition.is_none()
                        && own.ty.is_of_kind(its.ty)
                        && !languages.target.can_refer(own, its)
                        && languages.target.can_refer(its, its);
                    changes.extend(is_worthwhile.then(|| (place, own.name.clone(), its.clone())));
                }
            }
        }
        for (place, name, parent) in changes {
            let mut columns = pairings[place].target.columns.iter_mut();
            if let Some(column) = columns.find(|column| column.name == name) {
                column.ty = parent.ty;
                column.declared = parent.declared;
                column.collation = None;
                languages.target.compare_exactly(column);
            }
        }
    }
}

/// The copy of the parent, if the child's copy will always find its rows there.
fn find_parent<'a>(
    child: &Pairing,
    pairings: &'a [Pairing],
    reference: &Reference,
    languages: Languages<'_>,
) -> Result<&'a Pairing, Obstacle> {
    let copies = pairings
        .iter()
        .filter(|it| it.source.name == reference.parent);
    let is_near = |it: &&Pairing| it.target.name.schema == child.target.name.schema;
    let parent = copies
        .rev()
        .max_by_key(|it| (it.has_all_rows(), is_near(it)));
    let parent = parent.ok_or("this resource does not copy its parent")?;
    if !parent.has_all_rows() || parent.entry.mode == WriteMode::Overwrite && parent.key.is_empty()
    {
        return Err("its parent's copy may lack rows".into());
    }
    let mut is_by_key = true;
    for (own, its) in reference.columns.iter().zip(&reference.parent_columns) {
        let own = child.column(own)?;
        let its = parent.column(its)?;
        if !compare_alike(child, own, languages) || !compare_alike(parent, its, languages) {
            return Err("the two databases differ on which texts are equal".into());
        }
        is_by_key &= parent.key.contains(&its.1.name);
    }
    if !is_by_key {
        parent.require_current_rows()?;
    }
    if !is_by_key || parent.removes_rows() || child.source.family.has_heirs() {
        child.require_current_rows()?;
    }
    Ok(parent)
}

pub(super) fn carry(
    Translator { pairing, languages }: Translator<'_>,
    pairings: &[Pairing],
    reference: &Reference,
    differences: &mut Vec<String>,
) -> Result<Reference, Obstacle> {
    let parent = find_parent(pairing, pairings, reference, languages)?;
    let mut pairs = Vec::new();
    for (own, its) in reference.columns.iter().zip(&reference.parent_columns) {
        let (_, own) = pairing.column(own)?;
        let (_, its) = parent.column(its)?;
        if !languages.target.can_refer(own, its) {
            return Err("the target cannot tie columns of these types".into());
        }
        pairs.push((own.name.clone(), its.name.clone()));
    }
    let covers = |key: &Vec<String>| {
        key.len() == pairs.len() && pairs.iter().all(|(_, its)| key.contains(its))
    };
    let key = unique_keys(parent).find(covers);
    let key = key.ok_or("its parent's copy has no such unique key")?;
    if !languages.are_the_same {
        // Some databases want them in the order of the parent's index.
        pairs.sort_by_key(|(_, its)| key.iter().position(|name| name == its));
    }
    let is_partial = reference.matches_fully && pairs.len() > 1;
    let has_extras = is_partial || !reference.cleared_columns.is_empty();
    if has_extras && !languages.are_the_same {
        return Err(OTHER_DIALECT.into());
    }
    let features = languages.target.features();
    let mut reaction = |event: &str, wanted: Reaction, offered: &[Reaction]| {
        if offered.contains(&wanted) {
            return wanted;
        }
        if wanted.changes_rows() {
            let words = wanted.words();
            differences.push(format!("without {event} {words}, which the target lacks"));
        }
        Reaction::NoAction
    };
    let (columns, parent_columns) = pairs.into_iter().unzip();
    let cleared = reference.cleared_columns.iter();
    Ok(Reference {
        on_delete: reaction("ON DELETE", reference.on_delete, features.on_delete),
        on_update: reaction("ON UPDATE", reference.on_update, features.on_update),
        matches_fully: reference.matches_fully && languages.are_the_same,
        cleared_columns: cleared.map(|name| pairing.columns[name].clone()).collect(),
        ..Reference::new(columns, parent.target.name.clone(), parent_columns)
    })
}

/// Those that it has, and those that it is to get.
fn unique_keys(pairing: &Pairing) -> impl Iterator<Item = Vec<String>> {
    let present = pairing.target.indexes.iter().filter(|index| index.unique);
    let planned = pairing.rules.iter().filter_map(|rule| match &rule.body {
        Body::Index(index) if index.is_unique() && rule.partition.is_none() => {
            // One that only its own database can describe has kept its name and its columns'.
            let mut originals = pairing.source.indexes.iter();
            let columns = match index.keys.is_empty() {
                true => originals.find(|it| it.name == rule.name)?.columns.clone(),
                false => index.columns().map(String::from).collect(),
            };
            (rule.timing == Timing::Immediate).then_some(columns)
        }
        _ => None,
    });
    present.map(|index| index.columns.clone()).chain(planned)
}

/// Where foreign keys bind from the first row on, so must the unique indexes that they rest on.
pub(super) fn declare_parent_keys(pairings: &mut [Pairing]) {
    let rules = pairings.iter().flat_map(|pairing| &pairing.rules);
    let references: Vec<Reference> = rules
        .filter_map(|rule| match &rule.body {
            Body::Reference(reference) => Some(reference.clone()),
            _ => None,
        })
        .collect();
    for pairing in pairings {
        for rule in &mut pairing.rules {
            let Body::Index(index) = &mut rule.body else {
                continue;
            };
            let rests_on_it = |key: &Reference| {
                let wanted = &key.parent_columns;
                key.parent == pairing.target.name
                    && wanted.len() == index.keys.len()
                    && index.keys.iter().all(|it| wanted.contains(&it.column))
            };
            if index.is_unique() && references.iter().any(rests_on_it) {
                index.role = IndexRole::UniqueConstraint;
            }
        }
    }
}
