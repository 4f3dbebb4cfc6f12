//! Puts each table's indexes and constraints into the target's terms, or says why it cannot.

use redoflow_core::data::Column;
use redoflow_core::db::schema::{Body, Check, Code, IndexRole, Reaction, Rule};
use redoflow_core::db::{TableName, Timing};

use super::condition::Condition;
use super::pairing::{Pairing, Standing};
use super::translator::{Languages, Translator, keeps_blanks};
use super::{Obstacle, indexes, not_copied, references};
use crate::plan::Notes;

/// A rule in the target's terms.
pub(super) struct Carried {
    pub rule: Rule,
    /// How it differs from the source's. Each follows "copied".
    pub differences: Vec<String>,
}

/// A CHAR's copy should take `A` and `A  ` for the same, as its source does.
pub(super) fn ignore_final_blanks(pairing: &mut Pairing, languages: Languages<'_>) {
    if pairing.exists || pairing.standing != Standing::Copied {
        return;
    }
    for source in &pairing.source.columns {
        let name = pairing.columns.get(&source.name);
        let name = name.filter(|name| !pairing.given_types.contains(*name));
        let mut columns = pairing.target.columns.iter_mut();
        let copy = columns.find(|column| Some(&column.name) == name);
        if let Some(copy) = copy.filter(|copy| keeps_blanks(source, copy, languages)) {
            languages.target.ignore_final_blanks(copy);
        }
    }
}

/// Makes the new text columns that a constraint reads compare as their sources do.
pub(super) fn compare_exactly(pairing: &mut Pairing, languages: Languages<'_>) {
    if pairing.exists {
        return;
    }
    let translator = Translator { pairing, languages };
    let mut constrained: Vec<&str> = Vec::new();
    for rule in &pairing.definition.rules {
        match &rule.body {
            Body::Index(index) if index.is_unique() => constrained.extend(index.columns()),
            Body::Check(check) => {
                let read = translator.columns_in(&check.condition.sql);
                constrained.extend(read.into_iter().map(|column| column.name.as_str()));
                constrained.extend(check.of_domain.as_deref());
            }
            _ => {}
        }
    }
    let copies = constrained
        .into_iter()
        .filter_map(|it| pairing.columns.get(it));
    let copies: Vec<String> = copies.cloned().collect();
    for column in &mut pairing.target.columns {
        if copies.contains(&column.name) {
            languages.target.compare_exactly(column);
        }
    }
}

/// Whether two values are equal in the target just if they are in the source.
pub(super) fn compare_alike(
    pairing: &Pairing,
    (source, target): (&Column, &Column),
    languages: Languages<'_>,
) -> bool {
    if !source.loose_collation {
        return !target.loose_collation;
    }
    // A column that is yet to be created has its collation only in its declaration.
    let will_have_it = !pairing.exists && target.collation.is_none() && languages.are_the_same;
    let has_it =
        source.collation == target.collation && (target.loose_collation || !pairing.exists);
    languages.are_like() && (will_have_it || has_it)
}

/// Fills in [`Pairing::rules`]. Indexes come first since foreign keys rest on them, and checks last
/// since a foreign key can rule one out.
pub(super) fn translate(pairings: &mut [Pairing], languages: Languages<'_>, notes: &mut Notes) {
    for rank in 0..=rank(&Body::check("")) {
        for place in 0..pairings.len() {
            let rules = pairings[place].definition.rules.clone();
            for rule in rules.iter().filter(|rule| self::rank(&rule.body) == rank) {
                let translator = Translator {
                    pairing: &pairings[place],
                    languages,
                };
                let copy = carry_or_list(translator, pairings, rule, notes);
                pairings[place].rules.extend(copy);
            }
        }
    }
    if !languages.target.features().adds_constraints {
        references::declare_parent_keys(pairings);
    }
}

fn carry_or_list(
    translator: Translator<'_>,
    pairings: &[Pairing],
    rule: &Rule,
    notes: &mut Notes,
) -> Option<Rule> {
    let subject = subject(translator.pairing, rule);
    match carry(translator, pairings, rule) {
        Ok(Some(Carried { rule, differences })) => {
            for difference in differences {
                notes.add(format!("copied {difference}"), &subject);
            }
            return Some(rule);
        }
        Ok(None) if indexes::is_looser_key(translator, rule) => {
            notes.add(format!("copied {}", indexes::EXACT_COLLATION), subject);
        }
        Ok(None) => {}
        Err(obstacle) => notes.add(not_copied(&obstacle), subject),
    }
    None
}

/// Of two indexes on the same columns, the stricter one stays.
fn rank(body: &Body) -> usize {
    match body {
        Body::Index(index) => index.role as usize,
        Body::Reference(_) | Body::Inheritance(_) => IndexRole::Plain as usize + 1,
        Body::Check(_) => IndexRole::Plain as usize + 2,
    }
}

/// What a person calls the rule.
pub(super) fn title(rule: &Rule) -> String {
    let (kind, content) = match &rule.body {
        Body::Index(index) => {
            let kind = match index.role {
                IndexRole::Primary => "primary key",
                IndexRole::Exclusion => "exclusion constraint",
                IndexRole::UniqueConstraint | IndexRole::UniqueIndex => "unique key",
                IndexRole::Plain => "index",
            };
            (kind, Vec::from_iter(index.columns()).join(", "))
        }
        Body::Check(check) => ("check", check.condition.sql.clone()),
        Body::Reference(reference) => ("foreign key", reference.columns.join(", ")),
        Body::Inheritance(parent) => return format!("inheritance from {parent}"),
    };
    match rule.name.as_str() {
        "" => format!("{kind} ({content})"),
        name => format!("{kind} {name}"),
    }
}

fn subject(pairing: &Pairing, rule: &Rule) -> String {
    let holder = rule.partition.as_ref().unwrap_or(&pairing.source.name);
    format!("{} of {holder}", title(rule))
}

/// `None` if the target has it without a step of its own.
fn carry(
    translator: Translator<'_>,
    pairings: &[Pairing],
    rule: &Rule,
) -> Result<Option<Carried>, Obstacle> {
    let Translator { pairing, languages } = translator;
    if !rule.holds {
        return Err("the source's own rows may break it".into());
    }
    let mut carried = Carried {
        rule: rule.clone(),
        differences: Vec::new(),
    };
    carried.rule.name = languages.name(&rule.name);
    if let Some(partition) = &rule.partition {
        let partitioning = pairing.partitioning.as_ref();
        let copy = partitioning.and_then(|it| it.copy_of(partition));
        let copy = copy.ok_or("it belongs to one partition, and the copy has none")?;
        carried.rule.partition = Some(copy.name.clone());
    }
    let body = match &rule.body {
        Body::Index(index) => indexes::carry(translator, index, &mut carried)?.map(Body::Index),
        Body::Check(check) => carry_check(translator, check)?.map(Body::Check),
        Body::Reference(reference) => {
            let differences = &mut carried.differences;
            let copy = references::carry(translator, pairings, reference, differences)?;
            Some(Body::Reference(copy))
        }
        Body::Inheritance(parent) => {
            let copy = carry_inheritance(translator, pairings, parent)?;
            Some(Body::Inheritance(copy))
        }
    };
    let Some(body) = body else {
        return Ok(None);
    };
    carried.rule.body = body;
    fit_timing(&mut carried, languages);
    let statement = languages.target.add_rule(&pairing.target, &carried.rule);
    statement.ok_or("the target cannot have it")?;
    Ok(Some(carried))
}

/// Gives the parent's copy.
fn carry_inheritance(
    translator: Translator<'_>,
    pairings: &[Pairing],
    parent: &TableName,
) -> Result<TableName, Obstacle> {
    let is_its = |it: &&Pairing| it.source.name == *parent && it.standing == Standing::Copied;
    let parent = pairings.iter().find(is_its);
    let parent = parent.ok_or("this resource does not create its parent")?;
    let is_shared = |Column { name, .. }: &Column| {
        translator.is_unchanged(name) && parent.columns.get(name) == Some(name)
    };
    match parent.target.columns.iter().all(is_shared) {
        true => Ok(parent.target.name.clone()),
        false => Err("the two copies differ in their columns".into()),
    }
}

fn fit_timing(carried: &mut Carried, languages: Languages<'_>) {
    let features = languages.target.features();
    let can_defer = match &carried.rule.body {
        Body::Reference(_) => features.defers_references,
        Body::Index(index) if !index.is_unique() => true,
        Body::Index(_) => features.defers_unique_keys,
        Body::Check(_) | Body::Inheritance(_) => languages.are_the_same,
    };
    if !can_defer && carried.rule.timing != Timing::Immediate {
        carried.rule.timing = Timing::Immediate;
        let difference = "without DEFERRABLE, which the target lacks";
        carried.differences.push(difference.into());
    }
}

fn carry_check(translator: Translator<'_>, check: &Check) -> Result<Option<Check>, Obstacle> {
    let Translator { pairing, languages } = translator;
    let sql = &check.condition.sql;
    let mut read = translator.columns_in(sql);
    if let Some(column) = &check.of_domain {
        read = vec![pairing.column(column)?.0];
        // The domain of a column that was added later is created bare.
        let is_bare = pairing.exists && !pairing.has_check(check);
        if languages.are_the_same && translator.is_unchanged(column) && !is_bare {
            return match check.condition.needs.first() {
                Some(need) => Err(format!("it needs {}", need.description)),
                None => Ok(None),
            };
        }
    }
    let mixes_versions = read.len() > 1 && !pairing.entry.table.update_columns.is_empty();
    if mixes_versions || check.is_local && pairing.source.family.has_heirs() {
        pairing.require_current_rows()?;
    }
    let is_restricted = !languages.target.features().checks_any_column && !languages.are_the_same;
    if is_restricted && read.iter().any(|column| is_set_by_server(pairing, column)) {
        return Err(
            "the target checks no column that it numbers, or that a foreign key sets".into(),
        );
    }
    let condition = Condition {
        translator,
        value_column: check.of_domain.as_deref(),
    };
    let verbatim = match check.of_domain {
        Some(_) => Err(super::translator::OTHER_DIALECT.into()),
        None => translator.verbatim(&check.condition),
    };
    let sql = verbatim.or_else(|obstacle| {
        let parsed = translator.parse(sql);
        parsed
            .and_then(|it| condition.translate(&it))
            .ok_or(obstacle)
    })?;
    Ok(Some(Check {
        condition: Code::new(sql),
        of_domain: None,
        is_local: check.is_local && languages.are_the_same,
    }))
}

fn is_set_by_server(pairing: &Pairing, source: &Column) -> bool {
    let copy = pairing.columns.get(&source.name);
    let sets_it = |rule: &Rule| match &rule.body {
        Body::Reference(key) => {
            (key.on_update.changes_rows() || key.on_delete == Reaction::SetNull)
                && copy.is_some_and(|copy| key.columns.contains(copy))
        }
        _ => false,
    };
    let mut counters = pairing.counters.iter();
    counters.any(|counter| counter.column == source.name) || pairing.rules.iter().any(sets_it)
}
