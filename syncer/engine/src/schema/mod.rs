//! All that a target needs beyond columns, keys and rows: its schemas, its sequences' positions
//! and, under `copySchema`, its defaults, indexes, constraints and comments.
//!
//! ```text
//! design:   source's definitions -> CREATE TABLE, later steps, and notes on what is left out
//! clear:    record the new tables, add partitions, drop what the source has given up
//! (the rows are copied)
//! finish:   build the steps that the record lacks, and move the sequences
//! ```
//!
//! The `record` in the target says which tables we created and what they have been given. So any
//! later run can finish what a killed one began, and nobody else's table is ever touched.

mod build;
mod condition;
mod constants;
mod creation;
mod design;
mod finisher;
mod indexes;
mod leftovers;
mod namespaces;
mod naming;
mod pairing;
mod partitions;
mod record;
mod references;
mod rules;
mod sequence_names;
mod sequences;
mod steps;
mod translator;

use std::collections::BTreeSet;

pub(crate) use build::{clear_the_way, record_new_tables};
pub(crate) use constants::constant_defaults;
pub(crate) use design::design;
pub(crate) use finisher::Finisher;
use record::{Claim, Mark, Record};
use redoflow_core::Result;
use redoflow_core::db::schema::RuleKind;
use redoflow_core::db::{Pool, TableName};
pub(crate) use sequences::sequences_to_move;

/// What is still to be done to the target's definitions.
#[derive(Debug, Default)]
pub struct Blueprint {
    /// The schemas that the plan's DDL creates.
    pub missing_schemas: BTreeSet<String>,
    /// The tables that `copySchema` is in charge of.
    own_tables: BTreeSet<TableName>,
    /// Those of them that are yet to be created.
    new_tables: BTreeSet<TableName>,
    /// Those of them whose first load has not been followed by all its steps.
    unfinished: BTreeSet<TableName>,
    /// What we built, and is no longer wanted.
    outdated: Vec<Outdated>,
    /// The statements that add partitions and sequences, before any row is written.
    additions: Vec<String>,
    steps: Vec<Step>,
    /// The sequences that belong to no column, each with its copy.
    free_sequences: Vec<(TableName, TableName)>,
    /// The source's sequences whose positions are followed.
    pub source_sequences: BTreeSet<TableName>,
    /// The source's schemas whose definitions are read.
    pub source_schemas: BTreeSet<String>,
    /// What the record is to say of new tables, and of new sequences.
    marks: Vec<Mark>,
    claims: Vec<Claim>,
    /// The source has changed something that a table gets only when it is created.
    has_drifted: bool,
    writer: String,
}

/// Gives a loaded table one index or constraint, or its comments.
#[derive(Clone, Debug)]
struct Step {
    part: Part,
    /// For a person: `index orders_by_day of shop.orders`.
    title: String,
    /// Empty if the target has it already.
    statements: Vec<String>,
    /// The table that it refers to, or inherits from.
    parent: Option<TableName>,
    /// Other steps with this flag may run on the same table meanwhile.
    shares_table: bool,
    /// For an index, roughly the number of values that it sorts.
    effort: u64,
}

/// What the record keeps of a step.
#[derive(Clone, Debug, PartialEq)]
struct Part {
    table: TableName,
    /// It changes with the definition.
    digest: String,
    /// `None` for what is never dropped.
    kind: Option<RuleKind>,
    /// The table itself, or one of its partitions.
    holder: String,
    name: String,
}

#[derive(Debug)]
struct Outdated {
    part: Part,
    /// `None` if only the record has it.
    statement: Option<String>,
}

impl Blueprint {
    /// Keeps the work on `tables`. A step that needs another table's steps waits for a later run.
    pub(crate) fn narrow(&mut self, tables: &BTreeSet<TableName>) {
        let with_steps = self.steps.iter().map(|step| &step.part.table);
        let unready = with_steps.chain(&self.unfinished);
        let unready = BTreeSet::from_iter(unready.filter(|it| !tables.contains(it)).cloned());
        let must_wait = |step: &mut Step| step.tables().any(|table| unready.contains(table));
        for step in self.steps.extract_if(.., must_wait) {
            self.unfinished.remove(&step.part.table);
        }
        self.unfinished.retain(|table| tables.contains(table));
        self.new_tables.retain(|table| tables.contains(table));
        self.outdated.retain(|it| tables.contains(&it.part.table));
        self.marks.retain(|mark| tables.contains(&mark.table));
    }

    /// What runs before the first row, apart from the plan's own DDL.
    pub fn statements_before(&self) -> impl Iterator<Item = &String> {
        let drops = self.outdated.iter().flat_map(|it| &it.statement);
        drops.chain(&self.additions)
    }

    /// What runs once the tables are loaded.
    pub fn statements_after(&self) -> impl Iterator<Item = &String> {
        self.steps.iter().flat_map(|step| &step.statements)
    }

    /// For a person who runs all the DDL by hand: what leaves the record as a run would.
    pub fn statements_of_record(&self, target: &Pool) -> Result<Vec<String>> {
        if self.own_tables.is_empty() {
            return Ok(Vec::new());
        }
        Record::empty(target, &self.writer)?.script(self)
    }

    /// Whether the plan's notes may say more than an earlier run's.
    pub fn has_news(&self) -> bool {
        self.has_work() || self.has_drifted
    }

    pub fn has_work(&self) -> bool {
        !self.steps.is_empty() || !self.unfinished.is_empty()
    }
}

/// Why something cannot be carried over exactly. It follows "since".
type Obstacle = String;

fn not_copied(obstacle: &str) -> String {
    format!("not copied, since {obstacle}")
}
