//! Puts into `CREATE TABLE` what costs a load nothing, and what the target cannot add later.

mod counters;

use redoflow_core::data::{Column, Type};
use redoflow_core::db::schema::{Code, ColumnDefinition, Formula, Rule, RuleKind};
use redoflow_core::db::{Additions, ColumnUse, Ddl, Table};
use redoflow_core::names;

use super::pairing::{Pairing, Standing, bare_type};
use super::record::{Mark, Record};
use super::sequence_names::SequenceNames;
use super::translator::{Languages, OTHER_DIALECT, Translator, keeps_blanks};
use super::{Blueprint, Obstacle, naming, not_copied};
use crate::plan::{Notes, TargetPlan};

pub(super) const CREATED_WITHOUT: &str = "the copy was created without it";
pub(super) const CHANGED_SINCE: &str = "the source has changed it after the copy was created";

/// What the creations of all tables share.
pub(super) struct Creator<'a, 'b> {
    pub pairings: &'a [Pairing],
    pub languages: Languages<'a>,
    pub record: &'a Record,
    pub sequences: &'a mut SequenceNames<'b>,
    pub blueprint: &'a mut Blueprint,
    pub notes: &'a mut Notes,
}

impl Creator<'_, '_> {
    /// One for each pairing. Of a table that exists it only notes what it did not get.
    pub fn complete(&mut self, target_plans: &mut [TargetPlan]) {
        let languages = self.languages;
        for (pairing, target_plan) in self.pairings.iter().zip(target_plans) {
            if pairing.standing != Standing::Copied {
                continue;
            }
            let creation = Creation {
                translator: Translator { pairing, languages },
                pairings: self.pairings,
                record: self.record,
                sequences: self.sequences,
                blueprint: self.blueprint,
                notes: self.notes,
                table: pairing.target.clone(),
                additions: Additions::default(),
                before: Vec::new(),
                after: Vec::new(),
            };
            let statements = creation.statements();
            if pairing.exists {
                continue;
            }
            let plain = Ddl::statements(languages.target.create_table(&target_plan.table));
            target_plan.ddl.retain(|step| !plain.contains(step));
            target_plan.ddl.extend(Ddl::statements(statements));
            target_plan.table = pairing.target.clone();
            for column in &mut target_plan.write.columns {
                let created = pairing.target.column(&column.name);
                column.declared = created.map_or(String::new(), |it| it.declared.clone());
            }
        }
    }
}

/// Whether the rule is a part of `CREATE TABLE`, and so no step.
pub(super) fn is_declared(rule: &Rule, languages: Languages<'_>) -> bool {
    !languages.target.features().adds_constraints && rule.kind() != Some(RuleKind::Index)
}

/// For the copy of JSON. Between like databases a plan may call a plain text JSON.
fn takes_any_text(copy: &Column, languages: Languages<'_>) -> bool {
    let natural = languages.target.natural_type(Type::Json, ColumnUse::Value);
    let is_text = |ty: Type| matches!(ty, Type::Text { .. });
    let is_plain =
        natural.is_some_and(|(ty, declared)| is_text(ty) && declared == bare_type(&copy.declared));
    is_text(copy.ty) || is_plain
}

struct Creation<'a, 'b> {
    translator: Translator<'a>,
    pairings: &'a [Pairing],
    record: &'a Record,
    sequences: &'a mut SequenceNames<'b>,
    blueprint: &'a mut Blueprint,
    notes: &'a mut Notes,
    table: Table,
    additions: Additions,
    /// The statements around `CREATE TABLE`.
    before: Vec<String>,
    after: Vec<String>,
}

impl Creation<'_, '_> {
    fn statements(mut self) -> Vec<String> {
        let Translator { pairing, languages } = self.translator;
        let sql = languages.target;
        for column in &pairing.definition.columns {
            if let Ok((source, target)) = pairing.column(&column.name) {
                self.define(column, source, target);
            }
        }
        for rule in pairing.rules.iter().filter(|it| is_declared(it, languages)) {
            let named = Rule {
                name: naming::preferred(rule, &self.table.name, sql),
                ..rule.clone()
            };
            self.additions.elements.extend(sql.constraint(&named));
        }
        if let Some(text) = &pairing.definition.comment {
            let subject = format!("comment of {}", pairing.source.name);
            let clause = self.comment(None, text, subject);
            self.additions.options.extend(clause);
        }
        let mut partitions = Vec::new();
        if let Some(partitioning) = &pairing.partitioning {
            let clause = sql.partition_clause(&partitioning.key, &partitioning.partitions);
            self.additions.options.push(clause);
            if sql.features().partitions_are_tables {
                let all = partitioning.partitions.iter();
                partitions.extend(all.filter_map(|partition| sql.create_partition(partition)));
            }
        }
        let creation = sql.create_table_with(&self.table, &self.additions);
        [self.before, vec![creation], partitions, self.after].concat()
    }

    fn define(&mut self, column: &ColumnDefinition, source: &Column, target: &Column) {
        let pairing = self.translator.pairing;
        self.add_origin_of_values(column, target);
        self.add_on_update(column, source, target);
        self.note_looser_type(source, target);
        if pairing.exists && !source.nullable && target.nullable {
            self.note_drift(CREATED_WITHOUT, "NOT NULL", &column.name);
        }
        let subject = pairing.subject("comment", &column.name);
        if let Some(text) = &column.comment
            && let Some(clause) = self.comment(Some(&target.name), text, subject)
        {
            self.additions.add_clause(&target.name, &clause);
        }
    }

    /// A counter, a formula or a default.
    fn add_origin_of_values(&mut self, column: &ColumnDefinition, target: &Column) {
        let pairing = self.translator.pairing;
        let name = &column.name;
        let counter = pairing.counters.iter().find(|it| it.column == *name);
        let (what, outcome) = match (counter, &column.formula) {
            (Some(counter), _) => ("numbering", self.add_counter(counter, target)),
            (None, Some(formula)) => ("formula", self.add_formula(name, formula, target)),
            (None, None) => ("default", self.add_default(column)),
        };
        let is_tracked = counter.is_none() && column.formula.is_none();
        match outcome {
            Ok(()) if !is_tracked && self.was_created_plain(target) => {
                self.note_drift(CREATED_WITHOUT, what, name);
            }
            Ok(()) => {}
            Err(obstacle) => {
                let subject = pairing.subject(what, name);
                self.notes.add(not_copied(&obstacle), subject);
            }
        }
    }

    fn was_created_plain(&self, target: &Column) -> bool {
        self.translator.pairing.exists && !target.has_default && !target.generated
    }

    fn keeps_type(&self, source: &Column, target: &Column) -> bool {
        self.translator.languages.are_like() && source.ty == target.ty
    }

    /// The copied values always win over this clause, but an update of other columns sets it.
    fn add_on_update(&mut self, column: &ColumnDefinition, source: &Column, target: &Column) {
        let Some(sql) = &column.on_update else { return };
        if self.keeps_type(source, target) {
            let clause = format!("ON UPDATE {sql}");
            self.additions.add_clause(&target.name, &clause);
        } else {
            let subject = self.translator.pairing.subject("ON UPDATE", &column.name);
            self.notes.add(not_copied(OTHER_DIALECT), subject);
        }
    }

    fn note_looser_type(&mut self, source: &Column, target: &Column) {
        let Translator { pairing, languages } = self.translator;
        let subject = format!("{}.{}", pairing.source.name, source.name);
        if keeps_blanks(source, target, languages) {
            let remark = "copied with the blanks that fill a CHAR, which the target counts when \
                          it compares, and does not add to new values";
            self.notes.add(remark, &subject);
        }
        let loses_type = match source.ty {
            Type::Other => !self.keeps_type(source, target) && !source.declared.is_empty(),
            Type::Json => takes_any_text(target, languages),
            _ => false,
        };
        if loses_type {
            let remark = "copied into a column that takes any text";
            let subject = format!("{subject} ({})", source.declared);
            self.notes.add(remark, subject);
        }
    }

    fn note_drift(&mut self, obstacle: &str, what: &str, column: &str) {
        let subject = self.translator.pairing.subject(what, column);
        self.notes.add(not_copied(obstacle), subject);
        self.blueprint.has_drifted = true;
    }

    /// A target respells its defaults, so only the record can tell that the source has changed one.
    /// `copied` is the source's code for the default that a new copy gets.
    fn track_default(&mut self, column: &ColumnDefinition, target: &Column, copied: Option<&Code>) {
        let pairing = self.translator.pairing;
        let table = &pairing.target.name;
        let name = &column.name;
        let part = names::digest(["default", name.as_str()]);
        let value = copied.map(|code| names::digest([&code.sql]));
        if !pairing.exists {
            let table = table.clone();
            let mark = value.map(|value| Mark { table, part, value });
            self.blueprint.marks.extend(mark);
            return;
        }
        let comes_with_type = column.default.is_none() && column.type_default.is_some();
        match self.record.marked(table, &part) {
            Some(given) if Some(given) != value.as_deref() => {
                self.note_drift(CHANGED_SINCE, "default", name);
            }
            None if copied.is_some() || comes_with_type && self.was_created_plain(target) => {
                self.note_drift(CREATED_WITHOUT, "default", name);
            }
            _ => {}
        }
    }

    /// The clause, unless a later step gives the comment.
    fn comment(&mut self, column: Option<&str>, text: &str, subject: String) -> Option<String> {
        let sql = self.translator.languages.target;
        let clause = sql.comment_clause(column, text);
        if clause.is_none() && sql.comment_on(&self.table.name, column, text).is_none() {
            self.notes
                .add(not_copied("the target cannot have it"), subject);
        }
        clause
    }

    fn add_default(&mut self, column: &ColumnDefinition) -> Result<(), Obstacle> {
        let translator = self.translator;
        let (source, target) = translator.pairing.column(&column.name)?;
        let is_in_type = |code: &Code| self.keeps_type(source, target) && code.needs.is_empty();
        let of_type = column.type_default.as_ref().filter(|it| !is_in_type(it));
        let mut copied = None;
        if let Some(code) = column.default.as_ref().or(of_type)
            && let Some(sql) = translator.default(code, &column.name)?
        {
            let clause = translator.languages.target.default_clause(&sql, target);
            self.additions.add_clause(&target.name, &clause);
            copied = Some(code);
        }
        self.track_default(column, target, copied);
        Ok(())
    }

    /// `name` is the source's for the column.
    fn add_formula(
        &mut self,
        name: &str,
        formula: &Formula,
        target: &Column,
    ) -> Result<(), Obstacle> {
        let translator = self.translator;
        let is_listed = !translator.pairing.entry.table.columns.is_empty();
        let is_in_key = translator.pairing.key.contains(&target.name);
        if is_in_key || is_listed || !translator.is_unchanged(name) {
            return Err("the entry writes that column".into());
        }
        let copy = Formula {
            code: Code::new(translator.verbatim(&formula.code)?),
            is_stored: formula.is_stored,
        };
        let clause = translator.languages.target.formula_clause(&copy);
        self.additions.add_clause(&target.name, &clause);
        Ok(())
    }
}
