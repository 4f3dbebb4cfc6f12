//! Puts into `CREATE TABLE` what costs a load nothing, and what the target cannot add later.

use redoflow_core::data::{Column, Type};
use redoflow_core::db::schema::{
    Code, ColumnDefinition, Counter, Formula, Rule, RuleKind, Sequence,
};
use redoflow_core::db::{Additions, ColumnUse, Ddl, Table, TableName};
use redoflow_core::names;

use super::leftovers::GRANT;
use super::pairing::{Pairing, Standing, bare_type};
use super::record::{Mark, Record};
use super::sequence_names::{SequenceNames, Wanted};
use super::translator::{Languages, OTHER_DIALECT, Translator, keeps_blanks};
use super::{Blueprint, Obstacle, naming, not_copied};
use crate::plan::{Notes, TargetPlan};

pub(super) const CREATED_WITHOUT: &str = "the copy was created without it";
pub(super) const CHANGED_SINCE: &str = "the source has changed it after the copy was created";
const NO_COUNTER: &str = "the target cannot number such a column in that way";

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
            if pairing.column(&column.name).is_ok() {
                self.define(column);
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

    fn define(&mut self, column: &ColumnDefinition) {
        let Translator { pairing, languages } = self.translator;
        let name = &column.name;
        let Ok((source, target)) = pairing.column(name) else {
            return;
        };
        let keeps_type = languages.are_like() && source.ty == target.ty;
        let counter = pairing.counters.iter().find(|it| it.column == *name);
        let (what, outcome) = match (counter, &column.formula) {
            (Some(counter), _) => ("numbering", self.add_counter(counter, &target.name)),
            (_, Some(_)) => ("formula", self.add_formula(column, &target.name)),
            _ => ("default", self.add_default(column, keeps_type)),
        };
        let is_missing = pairing.exists && !target.has_default && !target.generated;
        match outcome {
            Ok(is_added) if counter.is_none() && column.formula.is_none() => {
                self.track_default(column, is_added, is_missing);
            }
            Ok(true) if is_missing => self.note_drift(CREATED_WITHOUT, what, name),
            Ok(_) => {}
            Err(obstacle) => {
                self.notes
                    .add(not_copied(&obstacle), pairing.subject(what, name));
            }
        }
        if pairing.exists && !source.nullable && target.nullable {
            self.note_drift(CREATED_WITHOUT, "NOT NULL", name);
        }
        if keeps_blanks(source, target, languages) {
            let remark = "copied with the blanks that fill a CHAR, which the target counts when \
                          it compares, and does not add to new values";
            self.notes
                .add(remark, format!("{}.{name}", pairing.source.name));
        }
        // The copied values always win over this clause, but an update of other columns sets it.
        match &column.on_update {
            Some(sql) if keeps_type => {
                self.additions
                    .add_clause(&target.name, &format!("ON UPDATE {sql}"));
            }
            Some(_) => {
                let subject = pairing.subject("ON UPDATE", name);
                self.notes.add(not_copied(OTHER_DIALECT), subject);
            }
            None => {}
        }
        let loses_type = match source.ty {
            Type::Other => !keeps_type && !source.declared.is_empty(),
            Type::Json => takes_any_text(target, languages),
            _ => false,
        };
        if loses_type {
            let subject = format!("{}.{name} ({})", pairing.source.name, source.declared);
            self.notes
                .add("copied into a column that takes any text", subject);
        }
        if let Some(text) = &column.comment
            && let Some(clause) =
                self.comment(Some(&target.name), text, pairing.subject("comment", name))
        {
            self.additions.add_clause(&target.name, &clause);
        }
    }

    fn note_drift(&mut self, obstacle: &str, what: &str, column: &str) {
        let subject = self.translator.pairing.subject(what, column);
        self.notes.add(not_copied(obstacle), subject);
        self.blueprint.has_drifted = true;
    }

    /// A target respells its defaults, so only the record can tell that the source has changed one.
    fn track_default(&mut self, column: &ColumnDefinition, is_added: bool, has_none: bool) {
        let pairing = self.translator.pairing;
        let table = &pairing.target.name;
        let name = &column.name;
        let part = names::digest(["default", name.as_str()]);
        let code = column.default.as_ref().or(column.type_default.as_ref());
        let value = code.filter(|_| is_added).map(|it| names::digest([&it.sql]));
        if !pairing.exists {
            let table = table.clone();
            let mark = value.map(|value| Mark { table, part, value });
            self.blueprint.marks.extend(mark);
            return;
        }
        let lacks_that_of_type = has_none && column.default.is_none() && code.is_some();
        match self.record.marked(table, &part) {
            Some(given) if Some(given) != value.as_deref() => {
                self.note_drift(CHANGED_SINCE, "default", name);
            }
            None if is_added || lacks_that_of_type => {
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

    /// This and the following say whether they have added anything.
    fn add_default(
        &mut self,
        column: &ColumnDefinition,
        keeps_type: bool,
    ) -> Result<bool, Obstacle> {
        let of_type = column.type_default.as_ref();
        let of_type = of_type.filter(|code| !keeps_type || !code.needs.is_empty());
        let Some(code) = column.default.as_ref().or(of_type) else {
            return Ok(false);
        };
        let Some(sql) = self.translator.default(code, &column.name)? else {
            return Ok(false);
        };
        let (_, target) = self.translator.pairing.column(&column.name)?;
        let clause = self
            .translator
            .languages
            .target
            .default_clause(&sql, target);
        self.additions.add_clause(&target.name, &clause);
        Ok(true)
    }

    fn add_formula(&mut self, column: &ColumnDefinition, name: &str) -> Result<bool, Obstacle> {
        let Some(formula) = &column.formula else {
            return Ok(false);
        };
        let entry = &self.translator.pairing.entry.table;
        let is_needed = self.translator.pairing.key.iter().any(|it| it == name);
        if is_needed || !entry.columns.is_empty() || !self.translator.is_unchanged(&column.name) {
            return Err("the entry writes that column".into());
        }
        let copy = Formula {
            code: Code::new(self.translator.verbatim(&formula.code)?),
            is_stored: formula.is_stored,
        };
        let clause = self.translator.languages.target.formula_clause(&copy);
        self.additions.add_clause(name, &clause);
        Ok(true)
    }

    fn add_counter(&mut self, original: &Counter, name: &str) -> Result<bool, Obstacle> {
        let Translator { pairing, languages } = self.translator;
        let sql = languages.target;
        let sequence = &original.sequence.name;
        // A table that counts by itself takes no right of its own.
        let is_apart = *sequence != pairing.source.name;
        if is_apart {
            self.blueprint.source_sequences.insert(sequence.clone());
        }
        if original.sequence.is_hidden {
            return Err(format!("this login cannot see its sequence {GRANT}"));
        }
        if is_apart && original.sequence.next.is_none() {
            let remark = format!(
                "moved only past the copied values, since this login cannot see where it stands \
                 {GRANT}"
            );
            self.notes.add(remark, format!("sequence {sequence}"));
        }
        let mut counter = Counter {
            column: name.to_owned(),
            sequence: self.copy_of(original),
            owns_sequence: original.owns_sequence,
        };
        // Rows are updated by their key, and only a stream ever changes that.
        let may_be_updated = pairing.entry.streamed || !pairing.key.contains(&counter.column);
        let was_always = original
            .sequence
            .identity
            .as_ref()
            .is_some_and(|it| it.is_always);
        let stays_always = sql.features().overrides_identity && !may_be_updated;
        if let Some(identity) = &mut counter.sequence.identity {
            identity.is_always &= stays_always;
        }
        if was_always && !stays_always {
            let remark = "copied as BY DEFAULT, since ALWAYS would refuse the copied values";
            self.notes
                .add(remark, pairing.subject("identity", &original.column));
        }
        let all = self.pairings.iter().flat_map(|pairing| &pairing.counters);
        let users = all.filter(|it| it.sequence.name == original.sequence.name);
        let may_be_identity = original.sequence.identity.is_some()
            || sql.features().prefers_identity && !languages.are_the_same && users.count() == 1;
        if may_be_identity && sql.add_identity(&self.table, &counter, &mut self.additions) {
            return Ok(true);
        }
        sql.next_value(&counter.sequence.name).ok_or(NO_COUNTER)?;
        if pairing.exists {
            return Ok(true);
        }
        let wanted = Wanted {
            original: sequence,
            preferred: counter.sequence.name.clone(),
            is_owned: counter.owns_sequence,
        };
        counter.sequence.name = self.sequences.choose(wanted, self.notes);
        let draw = sql.next_value(&counter.sequence.name).ok_or(NO_COUNTER)?;
        if !self.sequences.exists(&counter.sequence.name) {
            let creation = sql.create_sequence(&counter.sequence);
            if !self.before.contains(&creation) {
                self.before.push(creation);
            }
            let ownership = sql.own_sequence(&self.table.name, &counter);
            self.after
                .extend(ownership.filter(|_| counter.owns_sequence));
        }
        let (_, target) = pairing.column(&original.column)?;
        self.additions
            .add_clause(name, &sql.default_clause(&draw, target));
        Ok(true)
    }

    /// An identity's sequence has no name that is worth keeping.
    fn copy_of(&self, original: &Counter) -> Sequence {
        let languages = self.translator.languages;
        let name = match original.sequence.identity {
            Some(_) => {
                let name = format!("{}_{}_seq", self.table.name.name, original.column);
                languages.target.usual_name(&name)
            }
            None => languages.name(&original.sequence.name.name),
        };
        let name = naming::shortened(&name, languages.target);
        Sequence {
            name: TableName::new(&self.table.name.schema, name),
            start: original.sequence.start_in_step(),
            ..original.sequence.clone()
        }
    }
}
