//! Compares what each table is to have with the record, and so finds what to build and to drop.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::db::schema::{Body, IndexRole, IndexRule, Rule, RuleKind};
use redoflow_core::db::{Table, TableName};
use redoflow_core::{Result, names};
use redoflow_crds::SchemaChanges;

use super::naming::{self, Names};
use super::pairing::{Pairing, Standing};
use super::record::Record;
use super::translator::Languages;
use super::{Blueprint, Outdated, Part, Step, creation, not_copied, rules};
use crate::plan::{Plan, Planner};

pub(super) struct Scheduler<'a> {
    record: &'a Record,
    languages: Languages<'a>,
    pairings: &'a [Pairing],
    /// A table that has been finished goes on following its source.
    follows_source: bool,
    /// By schema.
    names: BTreeMap<String, Names>,
}

impl<'a> Scheduler<'a> {
    pub async fn new(
        planner: &Planner<'_>,
        record: &'a Record,
        languages: Languages<'a>,
        pairings: &'a [Pairing],
    ) -> Result<Self> {
        let mut names = BTreeMap::new();
        let mut session = planner.target.get().await?;
        for table in pairings.iter().map(|pairing| &pairing.target) {
            let schema = &table.name.schema;
            if !names.contains_key(schema) {
                let present = languages.target.used_names(&mut *session, schema).await?;
                let of_schema = Names {
                    present: present.into_iter().collect(),
                    taken: BTreeSet::new(),
                };
                names.insert(schema.clone(), of_schema);
            }
        }
        session.release();
        Ok(Scheduler {
            record,
            languages,
            pairings,
            follows_source: planner.spec.schema_changes() == SchemaChanges::Evolve,
            names,
        })
    }

    pub fn schedule(mut self, plan: &mut Plan, blueprint: &mut Blueprint) {
        for pairing in self.pairings {
            let table = &pairing.target.name;
            if pairing.standing == Standing::Foreign || !blueprint.own_tables.insert(table.clone())
            {
                continue;
            }
            if !pairing.exists {
                blueprint.new_tables.insert(table.clone());
            }
            if !pairing.exists || !self.record.is_finished(table) {
                blueprint.unfinished.insert(table.clone());
            } else if !self.follows_source {
                continue;
            }
            if !matches!(pairing.standing, Standing::Unknown(_)) {
                self.schedule_table(pairing, plan, blueprint);
            }
        }
        if self.follows_source && plan.problems.is_empty() {
            blueprint.outdated.extend(self.abandoned_references(plan));
        }
        blueprint.outdated.sort_by_key(|it| it.part.kind);
        blueprint.steps.sort_by_key(Step::comes_last);
    }

    fn schedule_table(&mut self, pairing: &Pairing, plan: &mut Plan, blueprint: &mut Blueprint) {
        let sql = self.languages.target;
        let table = &pairing.target;
        let mut built = self.record.parts(&table.name);
        built.retain(|_| pairing.exists);
        self.reserve_names(table, &built);

        let mut wanted = self.remarks(pairing);
        for rule in &pairing.rules {
            if !creation::is_declared(rule, self.languages) {
                wanted.extend(self.step(pairing, rule, &built));
            } else if let (true, Body::Index(key)) = (pairing.exists, &rule.body) {
                wanted.extend(self.key_as_index(pairing, rule, key, &built));
            } else if pairing.exists && lacks(pairing, rule) {
                let subject = format!("{} of {}", rules::title(rule), table.name);
                plan.notes
                    .add(not_copied(creation::CREATED_WITHOUT), subject);
                blueprint.has_drifted = true;
            }
        }
        let awaits_parent = awaits_a_parent(pairing, self.pairings, plan);
        for part in &built {
            let is_wanted = wanted.iter().any(|step| step.part.digest == part.digest);
            if !(is_wanted || awaits_parent && part.kind == Some(RuleKind::Reference)) {
                blueprint.outdated.push(self.outdated(part));
            }
        }
        wanted.retain(|step| !built.iter().any(|part| part.digest == step.part.digest));
        blueprint.steps.extend(wanted);
        let missing = pairing.partitioning.iter().flat_map(|it| &it.missing);
        let creations = missing.filter_map(|partition| sql.create_partition(partition));
        blueprint.additions.extend(creations);
    }

    /// Those of the table's key, and of what it has been given.
    fn reserve_names(&mut self, table: &Table, built: &[Part]) {
        let of_part = |part: &Part| Some(Names::used(&part.holder, part.kind?, &part.name));
        let key = table.primary_key();
        let of_key = key.map(|key| Names::used(&table.name.name, RuleKind::Index, &key.name));
        let taken = &mut self.names_of(&table.name).taken;
        taken.extend(built.iter().filter_map(of_part).chain(of_key));
    }

    fn names_of(&mut self, table: &TableName) -> &mut Names {
        let names = self.names.get_mut(&table.schema);
        names.expect("they were read for each schema")
    }

    fn step(&mut self, pairing: &Pairing, rule: &Rule, built: &[Part]) -> Option<Step> {
        let sql = self.languages.target;
        let table = &pairing.target;
        let holder = rule.partition.as_ref().unwrap_or(&table.name);
        let mut rule = Rule {
            name: naming::preferred(rule, holder, sql),
            ..rule.clone()
        };
        // A new comment is not worth a new index.
        let uncommented = Rule {
            comment: None,
            ..rule.clone()
        };
        let digest = names::digest([sql.add_rule(table, &uncommented)?]);
        let is_built = built.iter().any(|part| part.digest == digest);
        let mut is_present = false;
        if let Some(kind) = rule.kind().filter(|_| !is_built) {
            let wanted = Names::used(&holder.name, kind, &rule.name);
            let choice = self.names_of(holder).choose(&wanted, &digest, sql);
            rule.name = choice.name;
            is_present = choice.is_present;
        }
        let parent = match &rule.body {
            Body::Reference(reference) => Some(reference.parent.clone()),
            Body::Inheritance(parent) => {
                is_present = self.inherits(table.id.as_str(), parent);
                Some(parent.clone())
            }
            Body::Index(_) | Body::Check(_) => None,
        };
        let kind = rule.kind();
        Some(Step {
            title: format!("{} of {holder}", rules::title(&rule)),
            statements: Vec::from_iter(sql.add_rule(table, &rule).filter(|_| !is_present)),
            parent,
            shares_table: kind == Some(RuleKind::Index) && sql.features().builds_indexes_together,
            effort: effort(pairing, &rule),
            part: Part {
                table: table.name.clone(),
                digest,
                kind,
                holder: holder.name.clone(),
                name: rule.name,
            },
        })
    }

    /// For a unique key that belongs in `CREATE TABLE`. `None` if that has declared it.
    fn key_as_index(
        &mut self,
        pairing: &Pairing,
        rule: &Rule,
        key: &IndexRule,
        built: &[Part],
    ) -> Option<Step> {
        let mut rule = rule.clone();
        rule.body = Body::Index(IndexRule {
            role: IndexRole::UniqueIndex,
            ..key.clone()
        });
        let step = self.step(pairing, &rule, built)?;
        let mut indexes = pairing.target.indexes.iter();
        let is_present = indexes.any(|it| it.unique && key.columns().eq(&it.columns));
        let is_ours = built.iter().any(|part| part.digest == step.part.digest);
        (is_ours || !is_present).then_some(step)
    }

    fn inherits(&self, child_id: &str, parent: &TableName) -> bool {
        let mut tables = self.pairings.iter().map(|pairing| &pairing.target);
        let parent = tables.find(|table| table.name == *parent);
        parent.is_some_and(|parent| parent.family.left_out.iter().any(|id| id == child_id))
    }

    /// The steps for the table's comments and its key's name.
    fn remarks(&self, pairing: &Pairing) -> Vec<Step> {
        let sql = self.languages.target;
        let table = &pairing.target;
        let own = pairing.definition.comment.iter().map(|text| (None, text));
        let of_columns = pairing.definition.columns.iter().filter_map(|column| {
            let name = pairing.columns.get(&column.name)?;
            Some((Some(name.as_str()), column.comment.as_ref()?))
        });
        let comments = own
            .chain(of_columns)
            .filter_map(|(column, text)| sql.comment_on(&table.name, column, text));
        let step = |what: &str, statements: Vec<String>| {
            (!statements.is_empty()).then(|| Step {
                part: Part {
                    table: table.name.clone(),
                    digest: names::digest(&statements),
                    kind: None,
                    holder: table.name.name.clone(),
                    name: what.to_owned(),
                },
                title: format!("{what} of {}", table.name),
                statements,
                parent: None,
                shares_table: false,
                effort: 0,
            })
        };
        let naming = self
            .key_name(pairing)
            .and_then(|it| sql.name_key(table, it));
        let steps = [
            step("comments", comments.collect()),
            step("the key's name", Vec::from_iter(naming)),
        ];
        steps.into_iter().flatten().collect()
    }

    /// That of the source's primary key, if it is free in the target.
    fn key_name<'p>(&self, pairing: &'p Pairing) -> Option<&'p str> {
        let is_primary =
            |rule: &&Rule| matches!(&rule.body, Body::Index(it) if it.role == IndexRole::Primary);
        let mut rules = pairing.definition.rules.iter().filter(is_primary);
        let name = &rules.find(|rule| rule.partition.is_none())?.name;
        let mut present = self.names[&pairing.target.name.schema].present.iter();
        let is_kept = self.languages.are_the_same
            && pairing.source.name.name == pairing.target.name.name
            && !present.any(|used| used.name == *name);
        is_kept.then_some(name)
    }

    fn outdated(&self, part: &Part) -> Outdated {
        let holder = TableName::new(&part.table.schema, &part.holder);
        let is_present = |kind: &RuleKind| {
            let used = Names::used(&part.holder, *kind, &part.name);
            let names = self.names.get(&holder.schema);
            names.is_none_or(|names| names.present.contains(&used))
        };
        let drop = |kind| self.languages.target.drop_rule(&holder, kind, &part.name);
        Outdated {
            statement: part.kind.filter(is_present).map(drop),
            part: part.clone(),
        }
    }

    /// A table that is no longer copied would keep its parents' rows from being deleted.
    fn abandoned_references(&self, plan: &Plan) -> Vec<Outdated> {
        let mut abandoned = Vec::new();
        for key in self.pairings.iter().flat_map(|it| &it.target.referrers) {
            if plan.links.keys().any(|link| link.target == key.child) {
                continue;
            }
            let parts = self.record.parts(&key.child);
            let is_it =
                |part: &&Part| part.kind == Some(RuleKind::Reference) && part.name == key.name;
            abandoned.extend(parts.iter().filter(is_it).map(|part| self.outdated(part)));
        }
        abandoned
    }
}

/// Whether the table refers to one that the entries select, and that this plan has to do without.
fn awaits_a_parent(pairing: &Pairing, pairings: &[Pairing], plan: &Plan) -> bool {
    pairing.source.foreign_keys.iter().any(|key| {
        let is_selected = plan.links.keys().any(|link| link.source == key.parent);
        let is_planned = pairings.iter().any(|it| it.source.name == key.parent);
        !is_planned && (is_selected || !plan.problems.is_empty())
    })
}

fn effort(pairing: &Pairing, rule: &Rule) -> u64 {
    let Body::Index(index) = &rule.body else {
        return 0;
    };
    let rows = pairing.source.estimated_rows.unwrap_or(0);
    rows.saturating_mul(index.keys.len().max(1) as u64)
}

fn lacks(pairing: &Pairing, rule: &Rule) -> bool {
    let mut present = pairing.target.foreign_keys.iter();
    match &rule.body {
        Body::Reference(wanted) => !present.any(|it| it.columns == wanted.columns),
        Body::Check(wanted) => !pairing.has_check(wanted),
        Body::Index(_) | Body::Inheritance(_) => false,
    }
}

impl Step {
    /// A foreign key needs its parent's index, and inheritance needs the checks of both tables.
    pub(super) fn comes_last(&self) -> bool {
        self.parent.is_some()
    }
}
