//! A target table beside its source's definition, and what its entry does to the rows between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::data::Column;
use redoflow_core::db::schema::{Body, Check, Code, Counter, Definition, Rule, texts};
use redoflow_core::db::{Table, TableKind};
use redoflow_crds::WriteMode;

use super::partitions::Partitioning;
use super::record::Record;
use super::translator::Languages;
use super::{Obstacle, not_copied};
use crate::plan::{Entry, Notes, Planner, TargetPlan};

pub(super) struct Pairing {
    pub entry: Arc<Entry>,
    /// The first, if it has several.
    pub source: Table,
    pub target: Table,
    pub exists: bool,
    pub standing: Standing,
    /// Its rows are those of `source` and no others, and it has each of them once.
    pub has_one_source: bool,
    /// The columns that are copied as they are: each one's name in the target, by its source's.
    pub columns: BTreeMap<String, String>,
    /// The target's columns whose types the spec has chosen.
    pub given_types: BTreeSet<String>,
    /// The target's columns by which its rows are written.
    pub key: Vec<String>,
    /// Empty unless it is [`Standing::Copied`].
    pub definition: Definition,
    pub counters: Vec<Counter>,
    /// The descriptions of what the definition's code needs, and the target has.
    pub met_needs: BTreeSet<String>,
    /// That of a copy that exists. It is read only for checks and partitions that no step keeps
    /// track of.
    pub present: Option<Definition>,
    /// In the target's terms, as are the rules.
    pub partitioning: Option<Partitioning>,
    pub rules: Vec<Rule>,
}

#[derive(PartialEq)]
pub(super) enum Standing {
    /// Somebody else has created the table.
    Foreign,
    /// It is ours, but no one table's definition describes its rows.
    Bare,
    /// It is ours, and its source's definition could not be read. It keeps what it has.
    Unknown(Obstacle),
    Copied,
}

impl Pairing {
    pub async fn read(
        planner: &Planner<'_>,
        target_plan: &TargetPlan,
        record: &Record,
        languages: Languages<'_>,
    ) -> Result<Pairing> {
        let mut pairing = Pairing::new(target_plan, record);
        if languages.are_like() {
            pairing.restore_types();
        }
        if pairing.standing != Standing::Copied {
            return Ok(pairing);
        }
        let mut session = planner.source.get().await?;
        let source = &pairing.source;
        let found = async {
            let definition = languages.source.definition(&mut *session, source).await?;
            let counters = languages.source.counters(&mut *session, source).await?;
            Result::<_>::Ok((definition, counters))
        };
        match found.await {
            Ok(found) => {
                (pairing.definition, pairing.counters) = found;
                session.release();
            }
            Err(error) if error.reason.is_transient() => return Err(error),
            Err(error) => pairing.standing = Standing::Unknown(error.message),
        }
        if languages.are_the_same {
            pairing.met_needs = met_needs(planner, &pairing.definition).await?;
        }
        if pairing.exists && pairing.has_untracked_parts(languages) {
            let mut session = planner.target.get().await?;
            let present = languages.target.definition(&mut *session, &pairing.target);
            pairing.present = Some(present.await?);
            session.release();
        }
        Ok(pairing)
    }

    fn has_untracked_parts(&self, languages: Languages<'_>) -> bool {
        let features = languages.target.features();
        let is_untracked = |rule: &Rule| match &rule.body {
            Body::Check(check) => {
                let comes_with_type = check.of_domain.is_some() && languages.are_the_same;
                comes_with_type || !features.adds_constraints
            }
            _ => false,
        };
        let has_partition_clauses = self.definition.partitioning.is_some()
            && languages.are_like()
            && !features.partitions_are_tables;
        has_partition_clauses || self.definition.rules.iter().any(is_untracked)
    }

    fn new(target_plan: &TargetPlan, record: &Record) -> Pairing {
        let mapping = &target_plan.mappings[0];
        let has_one_source = target_plan.mappings.len() == 1
            && !target_plan.shared
            && !mapping.is_dropped
            && target_plan.entry.query.is_none()
            && target_plan.entry.table.target_scope.is_none()
            && target_plan.entry.mode != WriteMode::History;
        let standing = if target_plan.exists && !record.has_table(&target_plan.table.name) {
            Standing::Foreign
        } else if has_one_source && mapping.table.kind == TableKind::Table {
            Standing::Copied
        } else {
            Standing::Bare
        };
        let mut columns = BTreeMap::new();
        for mapped in mapping.mapped.iter().chain(&mapping.computed) {
            if let Some(source) = mapped.source_column() {
                let target = columns.entry(source.name.clone());
                target.or_insert_with(|| mapped.target.clone());
            }
        }
        let given = mapping.mapped.iter().filter(|it| it.given_type.is_some());
        let key = target_plan.write.key_columns();
        Pairing {
            entry: target_plan.entry.clone(),
            source: mapping.table.clone(),
            target: target_plan.table.clone(),
            exists: target_plan.exists,
            standing,
            has_one_source,
            columns,
            given_types: given.map(|it| it.target.clone()).collect(),
            key: key.map(|column| column.name.clone()).collect(),
            definition: Definition::default(),
            counters: Vec::new(),
            met_needs: BTreeSet::new(),
            present: None,
            partitioning: None,
            rules: Vec::new(),
        }
    }

    /// Between like databases a plan may carry a column's values as they are stored, under another
    /// type.
    fn restore_types(&mut self) {
        for source in &self.source.columns {
            let name = self.columns.get(&source.name);
            let mut columns = self.target.columns.iter_mut();
            let copy = columns.find(|column| Some(&column.name) == name);
            let is_alike = |copy: &&mut Column| {
                bare_type(&copy.declared).eq_ignore_ascii_case(&source.declared)
            };
            if let Some(copy) = copy.filter(is_alike) {
                copy.ty = source.ty;
            }
        }
    }

    pub fn note_limits(&self, notes: &mut Notes) {
        let remark = match &self.standing {
            Standing::Foreign => {
                "left as it is, since this resource's copySchema did not create it"
            }
            Standing::Bare => "given only columns and a key, since it is not the copy of one table",
            Standing::Unknown(cause) => &not_copied(&format!("it cannot be read ({cause})")),
            Standing::Copied => "",
        };
        if !remark.is_empty() {
            notes.add(remark, format!("the definition of {}", self.target.name));
        }
        for other in &self.definition.others {
            let subject = format!("{} {} of {}", other.kind, other.name, self.source.name);
            notes.add(not_copied(super::leftovers::NO_SUCH_KIND), subject);
        }
    }

    pub fn has_check(&self, wanted: &Check) -> bool {
        let words = |check: &Check| check.condition.sql.split_whitespace().collect::<String>();
        let is_it = |it: &Check| it.of_domain == wanted.of_domain && words(it) == words(wanted);
        let mut rules = self.present.iter().flat_map(|present| &present.rules);
        rules.any(|rule| matches!(&rule.body, Body::Check(check) if is_it(check)))
    }

    /// A source column, and the one that it is copied into.
    pub fn column(&self, name: &str) -> Result<(&Column, &Column), Obstacle> {
        let target = self.columns.get(name).and_then(|it| self.target.column(it));
        let both = self.source.column(name).zip(target);
        both.ok_or_else(|| "one of its columns is left out or computed".into())
    }

    /// The source's name for one of its columns, as a subject of a note.
    pub fn subject(&self, what: &str, column: &str) -> String {
        format!("{what} of {}.{column}", self.source.name)
    }

    /// Whether every row of the source reaches the target.
    pub fn has_all_rows(&self) -> bool {
        let entry = &self.entry;
        self.has_one_source
            && entry.table.filter.is_none()
            && entry.where_sql.is_none()
            && entry.deleted_when.is_none()
            && entry.mode != WriteMode::Update
            && !entry.skips_changes
    }

    /// Whether rows leave the target.
    pub fn removes_rows(&self) -> bool {
        let entry = &self.entry;
        entry.prunes && entry.table.mark_deleted.is_none()
            || entry.streamed && entry.mode == WriteMode::Upsert
    }

    /// Fails if the target is bound to hold rows, or values, that the source no longer has.
    pub fn require_current_rows(&self) -> Result<(), Obstacle> {
        let entry = &self.entry;
        let table = &entry.table;
        let skips_updates = entry.mode == WriteMode::Insert
            || entry.skips_changes
            || table.update_when.is_some()
            || table.version_column.is_some()
            || !table.update_columns.is_empty();
        let follows_deletes = entry.prunes || entry.streamed && entry.deletes && entry.truncates;
        let obstacle = if self.source.family.has_heirs() {
            "the table also gets the rows of tables that inherit from its source"
        } else if table.mark_deleted.is_some() {
            "`markDeleted` keeps rows that the source has deleted"
        } else if entry.recurs && skips_updates {
            "the entry does not apply every change"
        } else if entry.recurs && !follows_deletes && entry.streamed {
            "`operations` keeps rows that the source has deleted"
        } else if entry.recurs && !follows_deletes {
            "later runs would keep the source's deleted rows (set `deletes.compareKeysEvery`)"
        } else {
            return Ok(());
        };
        Err(obstacle.into())
    }
}

/// A column that is yet to be created has its collation in its declaration.
pub(super) fn bare_type(declared: &str) -> &str {
    declared.split(" COLLATE ").next().unwrap_or_default()
}

async fn met_needs(planner: &Planner<'_>, definition: &Definition) -> Result<BTreeSet<String>> {
    let mut probes = BTreeMap::new();
    for need in all_code(definition).flat_map(|code| &code.needs) {
        probes.extend(need.probe.as_ref().map(|probe| (&need.description, probe)));
    }
    let mut met = BTreeSet::new();
    let mut session = planner.target.get().await?;
    for (description, probe) in probes {
        if !texts::<1>(&mut *session, probe).await?.is_empty() {
            met.insert(description.clone());
        }
    }
    session.release();
    Ok(met)
}

fn all_code(definition: &Definition) -> impl Iterator<Item = &Code> {
    let of_columns = definition.columns.iter().flat_map(|column| {
        let formula = column.formula.as_ref().map(|formula| &formula.code);
        column.default.iter().chain(formula)
    });
    let of_rules = definition.rules.iter().filter_map(|rule| match &rule.body {
        Body::Index(index) => index.code.as_ref(),
        Body::Check(check) => Some(&check.condition),
        Body::Reference(_) | Body::Inheritance(_) => None,
    });
    of_columns.chain(of_rules).chain(&definition.partitioning)
}
