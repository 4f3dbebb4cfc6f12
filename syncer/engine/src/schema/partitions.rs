//! Gives a copy its source's partitions.

use std::collections::BTreeSet;

use redoflow_core::db::schema::{Code, Partition};
use redoflow_core::db::{Table, TableName};

use super::pairing::Pairing;
use super::translator::{Languages, Translator};
use super::{Obstacle, naming, not_copied};
use crate::plan::Notes;

/// Fills in [`Pairing::partitioning`] and [`Pairing::partitions`].
pub(super) fn choose(pairings: &mut [Pairing], languages: Languages<'_>, notes: &mut Notes) {
    let tables: BTreeSet<TableName> = pairings.iter().map(|it| it.target.name.clone()).collect();
    for pairing in pairings {
        let Some(key) = &pairing.definition.partitioning else {
            continue;
        };
        let translator = Translator { pairing, languages };
        match carry(translator, key, &tables) {
            Ok((key, partitions)) => {
                pairing.partitioning = Some(key);
                pairing.partitions = partitions;
            }
            Err(obstacle) => {
                let subject = format!("the partitioning of {}", pairing.source.name);
                notes.add(not_copied(&obstacle), subject);
            }
        }
    }
}

fn carry(
    translator: Translator<'_>,
    key: &Code,
    tables: &BTreeSet<TableName>,
) -> Result<(String, Vec<(TableName, Partition)>), Obstacle> {
    let pairing = translator.pairing;
    let key = translator.verbatim(key)?;
    // A key that the source's partitioning allows is one that the copy's does.
    let mut keys = pairing.source.indexes.iter().filter(|index| index.unique);
    let has_own_key = !pairing.key.is_empty() && !keys.any(|index| index.columns == pairing.key);
    if has_own_key {
        return Err("the copy's key is not one of its source's".into());
    }
    let has_members = |table: &Table| !table.family.members.is_empty();
    let is_filled = pairing.target.estimated_rows.is_some();
    if is_filled && has_members(&pairing.source) && !has_members(&pairing.target) {
        return Err("the copy was created without it".into());
    }
    let mut partitions = Vec::new();
    for partition in &pairing.definition.partitions {
        let inner_key = partition.partitioning.as_ref().map(Code::new);
        let copy = Partition {
            name: name(translator, &partition.name),
            parent: name(translator, &partition.parent),
            bounds: partition.bounds.clone(),
            partitioning: inner_key.map(|key| translator.verbatim(&key)).transpose()?,
        };
        if tables.contains(&copy.name) && !pairing.exists {
            return Err("one of its partitions is also copied by itself".into());
        }
        partitions.push((partition.name.clone(), copy));
    }
    Ok((key, partitions))
}

/// Where the copy has another name than its source, so have its partitions.
fn name(Translator { pairing, languages }: Translator<'_>, member: &TableName) -> TableName {
    let source = &pairing.source.name;
    let target = &pairing.target.name;
    let name = match member.name.strip_prefix(&source.name) {
        _ if member == source => target.name.clone(),
        _ if source.name == target.name => member.name.clone(),
        Some(ending) => format!("{}{ending}", target.name),
        None => format!("{}_{}", target.name, member.name),
    };
    TableName::new(&target.schema, naming::shortened(&name, languages.target))
}
