//! Gives a copy its source's partitions, and later those that the source gains.

use std::collections::BTreeSet;

use redoflow_core::data::{Column, Type};
use redoflow_core::db::schema::{Code, Definition, Partition};
use redoflow_core::db::{Table, TableName};

use super::creation::{CHANGED_SINCE, CREATED_WITHOUT};
use super::pairing::{Pairing, Standing};
use super::record::{Mark, Record};
use super::translator::{Languages, Translator};
use super::{Blueprint, Obstacle, naming, not_copied, rules};
use crate::plan::Notes;

/// The [`Mark`] of a copy that was created with partitions.
const PARTITIONED: &str = "partitioned";

/// In the target's terms.
pub(super) struct Partitioning {
    /// What follows `PARTITION BY`, without the partitions.
    pub key: String,
    pub partitions: Vec<Partition>,
    /// The source's name for each.
    originals: Vec<TableName>,
    /// Those that a copy which exists is to get.
    pub missing: Vec<Partition>,
    /// Even with those the copy would differ from its source.
    has_drifted: bool,
}

impl Partitioning {
    pub fn copy_of(&self, original: &TableName) -> Option<&Partition> {
        let place = self.originals.iter().position(|it| it == original)?;
        Some(&self.partitions[place])
    }

    /// Partitions can be added only at the end. The copy keeps those that the source has dropped.
    fn compare_with(&mut self, present: &Definition) -> Result<(), Obstacle> {
        let present_key = present.partitioning.as_ref().ok_or(CREATED_WITHOUT)?;
        let has_same_key = are_spelt_alike(&self.key, &present_key.sql);
        let has_bounds = |wanted: &Partition| {
            let mut all = present.partitions.iter();
            all.any(|it| are_spelt_alike(&it.bounds, &wanted.bounds))
        };
        let can_be_added = |wanted: &&Partition| {
            let has_name = present.partitions.iter().any(|it| it.name == wanted.name);
            has_same_key && present.is_bounded() && !has_bounds(wanted) && !has_name
        };
        let gained = self
            .partitions
            .iter()
            .rev()
            .take_while(can_be_added)
            .count();
        let (earlier, gained) = self.partitions.split_at(self.partitions.len() - gained);
        self.missing = gained.to_vec();
        self.has_drifted = !has_same_key
            || earlier.len() > present.partitions.len()
            || !earlier.iter().all(has_bounds);
        Ok(())
    }
}

/// Fills in [`Pairing::partitioning`].
pub(super) fn choose(
    pairings: &mut [Pairing],
    languages: Languages<'_>,
    record: &Record,
    notes: &mut Notes,
    blueprint: &mut Blueprint,
) {
    let tables: BTreeSet<TableName> = pairings.iter().map(|it| it.target.name.clone()).collect();
    for pairing in pairings {
        let subject = format!("the partitioning of {}", pairing.source.name);
        let Some(key) = &pairing.definition.partitioning else {
            let is_copy = pairing.exists && pairing.standing == Standing::Copied;
            if is_copy && record.has(&pairing.target.name, PARTITIONED) {
                notes.add(not_copied(CHANGED_SINCE), subject);
                blueprint.has_drifted = true;
            }
            continue;
        };
        let translator = Translator { pairing, languages };
        let outcome = match languages.source.features().partitions_are_tables {
            true => as_tables(translator, key, &tables),
            false => as_clauses(translator, key),
        };
        match outcome {
            Ok(partitioning) => {
                if partitioning.has_drifted {
                    notes.add(not_copied(CHANGED_SINCE), subject);
                    blueprint.has_drifted = true;
                }
                if !pairing.exists {
                    blueprint.marks.push(Mark {
                        table: pairing.target.name.clone(),
                        part: PARTITIONED.to_owned(),
                        value: "yes".to_owned(),
                    });
                }
                pairing.partitioning = Some(partitioning);
            }
            Err(obstacle) => notes.add(not_copied(&obstacle), subject),
        }
    }
}

/// A key that the source's partitioning allows is one that the copy's does.
fn require_key_of_source(pairing: &Pairing) -> Result<(), Obstacle> {
    let mut keys = pairing.source.indexes.iter().filter(|index| index.unique);
    match pairing.key.is_empty() || keys.any(|index| index.columns == pairing.key) {
        true => Ok(()),
        false => Err("the copy's key is not one of its source's".into()),
    }
}

/// `tables` are all that the resource writes.
fn as_tables(
    translator: Translator<'_>,
    key: &Code,
    tables: &BTreeSet<TableName>,
) -> Result<Partitioning, Obstacle> {
    let pairing = translator.pairing;
    let key = translator.verbatim(key)?;
    require_key_of_source(pairing)?;
    let has_members = |table: &Table| !table.family.members.is_empty();
    let is_filled = pairing.target.estimated_rows.is_some();
    if is_filled && has_members(&pairing.source) && !has_members(&pairing.target) {
        return Err(CREATED_WITHOUT.into());
    }
    let originals = &pairing.definition.partitions;
    let mut partitions = Vec::new();
    for original in originals {
        let inner_key = original.partitioning.as_ref().map(Code::new);
        let copy = Partition {
            name: table_name(translator, &original.name),
            parent: table_name(translator, &original.parent),
            bounds: original.bounds.clone(),
            partitioning: inner_key.map(|key| translator.verbatim(&key)).transpose()?,
        };
        if tables.contains(&copy.name) && !pairing.exists {
            return Err("one of its partitions is also copied by itself".into());
        }
        partitions.push(copy);
    }
    let is_missing =
        |it: &&Partition| pairing.exists && !pairing.target.family.has_member(&it.name);
    Ok(Partitioning {
        key,
        missing: partitions.iter().filter(is_missing).cloned().collect(),
        originals: originals.iter().map(|it| it.name.clone()).collect(),
        has_drifted: false,
        partitions,
    })
}

/// Where the copy has another name than its source, so have its partitions.
fn table_name(Translator { pairing, languages }: Translator<'_>, member: &TableName) -> TableName {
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

fn as_clauses(
    Translator { pairing, languages }: Translator<'_>,
    key: &Code,
) -> Result<Partitioning, Obstacle> {
    let originals = &pairing.definition.partitions;
    if languages.are_like()
        && !languages.are_the_same
        && originals.iter().any(|it| it.bounds.starts_with("DEFAULT"))
    {
        return Err("the target has no DEFAULT partitions".into());
    }
    // MySQL and MariaDB allow the same few functions here.
    let languages = Languages {
        are_the_same: languages.are_like(),
        ..languages
    };
    let translator = Translator { pairing, languages };
    let sql = translator.verbatim(key)?;
    require_key_of_source(pairing)?;
    if originals.iter().any(|it| it.bounds.starts_with("VALUES")) {
        require_same_order(translator, key)?;
    }
    let copy = |original: &Partition| Partition {
        parent: pairing.target.name.clone(),
        ..original.clone()
    };
    let mut partitioning = Partitioning {
        key: sql,
        partitions: originals.iter().map(copy).collect(),
        originals: Vec::new(),
        missing: Vec::new(),
        has_drifted: false,
    };
    if let Some(present) = &pairing.present {
        partitioning.compare_with(present)?;
    }
    Ok(partitioning)
}

/// Under another collation a text could fit no partition.
fn require_same_order(translator: Translator<'_>, key: &Code) -> Result<(), Obstacle> {
    let Translator { pairing, languages } = translator;
    let is_text = |column: &&Column| matches!(column.ty, Type::Text { .. });
    for column in translator.columns_in(&key.sql).into_iter().filter(is_text) {
        if !rules::compare_alike(pairing, pairing.column(&column.name)?, languages) {
            return Err(format!("the copy's {} has another collation", column.name));
        }
    }
    Ok(())
}

/// Servers differ in their blanks, parentheses, quotes and `MOD`, but not within a string.
fn are_spelt_alike(one: &str, other: &str) -> bool {
    let bare = |sql: &str| {
        let spell = |(place, piece): (usize, &str)| match place % 2 {
            0 => piece
                .replace([' ', '`', '(', ')'], "")
                .to_lowercase()
                .replace("mod", "%"),
            _ => piece.to_owned(),
        };
        Vec::from_iter(sql.split('\'').enumerate().map(spell))
    };
    bare(one) == bare(other)
}
