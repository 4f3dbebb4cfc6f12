//! Draws what happens between the runs of a stream, and keeps the model in step with it.

use super::draft::{Draft, Fixed, writer_of};
use super::refusals::Spoiled;
use crate::case::{BYSTANDER, Row};
use crate::dice::Dice;
use crate::stream::case::Step;
use crate::stream::model::{Ledger, Model};
use crate::stream::origin::Origin;
use crate::stream::schema::{OWN_GROUP, Organization, Schema};
use crate::stream::source::{Change, State};

const WRITERS: usize = 2;
const STEPS_IN_A_ROUND: usize = 9;

/// A session of the source.
#[derive(Default)]
pub struct Writer {
    /// Its own rows, as it sees them.
    pub rows: State,
    /// Those of its open transaction.
    pub changes: Vec<Change>,
    /// The rows at its savepoint, and how many changes came before it.
    savepoint: Option<(State, usize)>,
    /// The tables that may be copied again once it commits.
    doubtful_tables: Vec<usize>,
    /// The undo has expired since its transaction began.
    pub lacks_undo: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Then {
    Commit,
    GoOn,
    Savepoint,
    RollBack,
}

pub struct History<'a> {
    pub dice: &'a Dice,
    pub model: Model,
    pub writers: [Writer; WRITERS],
    pub fixed: Fixed,
    pub spoiled: Vec<Spoiled>,
    pub steps: Vec<Step>,
    counter: usize,
}

impl<'a> History<'a> {
    pub fn draw(dice: &'a Dice, schema: Schema) -> Vec<Step> {
        let mut steps: Vec<_> = schema
            .tables
            .iter()
            .map(|table| Step::Source(table.create(schema.source)))
            .collect();
        steps.extend(schema.create_targets().into_iter().map(Step::Target));
        let mut history = History {
            dice,
            model: Model::new(schema),
            writers: Default::default(),
            fixed: Default::default(),
            spoiled: Default::default(),
            steps,
            counter: 0,
        };
        history.start();
        history.round("round1");
        if dice.chance("round2", 50) {
            history.round("round2");
        }
        history.finish();
        history.steps
    }

    fn start(&mut self) {
        self.fill(0, &Vec::from_iter(0..self.model.schema.tables.len()));
        if self.dice.chance("second-writer", 60) {
            self.fill(1, &Vec::from_iter(0..self.model.schema.tables.len()));
        }
        for step in 0..2 {
            self.transact(&format!("early{step}"), 15);
        }
        if self.dice.chance("early-refusal", 8) {
            self.spoil("early-refusal");
        }
        self.make_way_for_copy();
        for index in 0..self.model.ledgers.len() {
            self.preload(index);
        }
        if self.spoiled.is_empty() && self.dice.chance("check", 5) {
            self.steps.push(Step::Check);
        }
        self.run(false);
        self.refer_from_bystander();
    }

    /// Commits a few rows in each table. In all of them the ids are the same, so each can refer to
    /// any other.
    pub fn fill(&mut self, writer: usize, tables: &[usize]) {
        let label = format!("fill{writer}");
        let schema = self.model.schema.clone();
        let mut draft = self.draft(&schema, &label, writer, 0);
        for &table in tables {
            let is_second = schema.mirror_of(table).tables[0] != table;
            for place in if is_second { 4..=5 } else { 1..=3 } {
                let mut row = draft.new_row(table, &draft.id(place));
                for reference in &schema.tables[table].references {
                    let parent = 1 + draft.number(3);
                    row.insert(reference.column.clone(), draft.id(parent));
                }
                draft.insert(table, row);
            }
        }
        assert!(self.accept(draft), "the first rows are sound");
        self.commit(writer);
    }

    /// Gives a prepared table a row outside the scope, and older versions of the source's rows.
    fn preload(&mut self, index: usize) {
        let mirror = self.model.schema.mirrors[index].clone();
        let Some(target) = mirror
            .prepared
            .filter(|target| target.references.is_empty())
        else {
            return;
        };
        let mut rows = Vec::new();
        if mirror.scoped {
            let id = if self.model.schema.has_text_keys {
                "k901"
            } else {
                "901"
            };
            let values = [
                ("id", id),
                ("tag", "theirs"),
                ("grp", OWN_GROUP),
                ("code", "theirs"),
            ];
            rows.push(Row::from(
                values.map(|(column, value)| (column.into(), value.into())),
            ));
        }
        if self.spoiled.is_empty() && self.dice.chance(&format!("{}.preloaded", mirror.name), 20) {
            let wanted = self.model.wanted(index, &self.model.source);
            for (row, next) in wanted.iter().zip(wanted.iter().cycle().skip(1)) {
                let mut old = (*row).clone();
                old.retain(|column, _| ["id", "tag", "grp"].contains(&column.as_str()));
                old.insert("code".into(), next["code"].clone());
                rows.push(old);
            }
        }
        for mut row in rows {
            self.model.ledgers[index].preload(&row);
            row.insert("own".into(), row["tag"].clone());
            self.steps
                .push(Step::Target(self.model.schema.target.insert(
                    &target.name,
                    &target.columns,
                    &row,
                )));
        }
    }

    fn refer_from_bystander(&mut self) {
        if self.model.schema.bystander.is_none() || !self.spoiled.is_empty() {
            return;
        }
        let rows = self.model.wanted(0, &self.model.source);
        let mut ids = rows.iter().map(|row| &row["id"]);
        let Some(id) = ids.find(|id| self.writers[writer_of(id)].changes.is_empty()) else {
            return;
        };
        self.steps.push(Step::Target(format!(
            "INSERT INTO {BYSTANDER} VALUES (1, {id})"
        )));
        self.fixed.referred_id = Some(id.clone());
    }

    fn round(&mut self, round: &str) {
        for step in 0..STEPS_IN_A_ROUND {
            let label = format!("{round}.{step}");
            if self.dice.chance(&format!("{label}.event"), 12) {
                self.any_event(&label);
            }
            if self
                .dice
                .chance(&format!("{label}.refusal"), if step < 3 { 25 } else { 6 })
            {
                self.spoil(&label);
            }
            if !self.spoiled.is_empty() && self.dice.chance(&format!("{label}.mend"), 6) {
                self.mend_all(&label);
            }
            self.transact(&label, 70);
        }
        if !self.dice.chance(&format!("{round}.left-open"), 35) {
            self.commit_all();
        }
        let snapshot = self.spoiled.is_empty() && self.dice.chance(&format!("{round}.snapshot"), 3);
        self.run(snapshot);
    }

    /// All that is open commits and all that is wrong is mended, and one more run must then bring
    /// the rest.
    fn finish(&mut self) {
        let steps = self.steps.len();
        let drops_table = self.model.schema.has_pattern
            && self.spoiled.is_empty()
            && self.dice.chance("drop-table", 70);
        for step in (0..4).filter(|_| drops_table) {
            self.transact(&format!("last{step}"), 100);
        }
        self.commit_all();
        self.mend_all("last");
        self.remove_obstacles();
        if drops_table {
            self.drop_last_table();
        }
        if self.steps.len() > steps {
            self.run(false);
        }
    }

    fn transact(&mut self, label: &str, percent: usize) {
        if !self.dice.chance(label, percent) {
            return;
        }
        let writer = usize::from(self.dice.chance(&format!("{label}.second-writer"), 25));
        self.any_move(label, writer);
        let options = [
            (Then::Commit, 42),
            (Then::GoOn, 36),
            (Then::Savepoint, 12),
            (Then::RollBack, 5),
        ];
        let has_savepoint = self.writers[writer].savepoint.is_some();
        if has_savepoint && self.dice.chance(&format!("{label}.undone"), 70) {
            self.roll_back_to_savepoint(writer);
        }
        match self.dice.pick(&format!("{label}.then"), &options) {
            Then::Commit => self.commit(writer),
            Then::GoOn => {}
            Then::Savepoint => {
                let Writer {
                    rows,
                    changes,
                    savepoint,
                    ..
                } = &mut self.writers[writer];
                *savepoint = Some((rows.clone(), changes.len()));
                self.steps.push(Step::Writer(writer, "SAVEPOINT s".into()));
            }
            Then::RollBack => {
                self.steps.push(Step::Writer(writer, "ROLLBACK".into()));
                self.reset(writer);
            }
        }
    }

    pub fn any_move(&mut self, label: &str, writer: usize) {
        let schema = self.model.schema.clone();
        let table = self
            .dice
            .number(&format!("{label}.moved-table"), schema.tables.len());
        let mut draft = self.draft(&schema, label, writer, table);
        if draft.any_move().is_some() {
            self.accept(draft);
        }
    }

    pub fn draft<'b>(
        &self,
        schema: &'b Schema,
        label: &'b str,
        writer: usize,
        table: usize,
    ) -> Draft<'b>
    where
        'a: 'b,
    {
        Draft {
            dice: self.dice,
            label,
            schema,
            writer,
            table,
            rows: self.writers[writer].rows.clone(),
            is_first: self.writers[writer].changes.is_empty(),
            sql: Vec::new(),
            changes: Vec::new(),
            counter: self.counter,
            choices: 0,
        }
    }

    /// Adds the draft to its writer's transaction, if it is sound.
    pub fn accept(&mut self, draft: Draft<'_>) -> bool {
        if !draft.is_sound(&self.model, &self.fixed) {
            return false;
        }
        self.counter = draft.counter;
        self.steps.extend(
            draft
                .sql
                .into_iter()
                .map(|sql| Step::Writer(draft.writer, sql)),
        );
        self.writers[draft.writer].rows = draft.rows;
        self.writers[draft.writer].changes.extend(draft.changes);
        true
    }

    fn roll_back_to_savepoint(&mut self, writer: usize) {
        let (rows, length) = self.writers[writer].savepoint.clone().unwrap();
        self.writers[writer].rows = rows;
        // The redo of a LOB, or without ROWIDs, does not always say which statement a rollback
        // undoes.
        for change in self.writers[writer].changes.split_off(length) {
            let table = &self.model.schema.tables[change.table];
            let is_unclear = table.has("body") || table.organization == Organization::Index;
            if is_unclear && self.model.schema.source == Origin::Oracle {
                self.writers[writer].doubtful_tables.push(change.table);
            }
        }
        self.steps
            .push(Step::Writer(writer, "ROLLBACK TO s".into()));
    }

    pub fn commit(&mut self, writer: usize) {
        let Writer {
            changes,
            savepoint,
            doubtful_tables,
            lacks_undo,
            ..
        } = std::mem::take(&mut self.writers[writer]);
        if !changes.is_empty() || savepoint.is_some() {
            self.steps.push(Step::Writer(writer, "COMMIT".into()));
            self.model.commit(&changes);
        }
        for change in changes.iter().filter(|_| lacks_undo) {
            self.model.ledgers[self.model.schema.mirror_index(change.table)].lacks_undo = true;
        }
        for table in doubtful_tables {
            let ledger = &mut self.model.ledgers[self.model.schema.mirror_index(table)];
            match self.model.schema.tables[table].organization {
                Organization::Index => ledger.needs_undo = true,
                _ => ledger.may_copy_again = true,
            }
            ledger.lacks_undo |= lacks_undo;
        }
        self.reset(writer);
    }

    pub fn commit_all(&mut self) {
        for writer in 0..WRITERS {
            self.commit(writer);
        }
    }

    /// Has a writer without a transaction see the committed rows.
    pub fn reset(&mut self, writer: usize) {
        let mut rows = self.model.source.clone();
        rows.retain(|_, stored| writer_of(&stored.row["id"]) == writer);
        self.writers[writer] = Writer {
            rows,
            ..Writer::default()
        };
    }

    /// In PostgreSQL a new slot and a copy wait for the transactions that are open.
    fn make_way_for_copy(&mut self) {
        if self.model.schema.source == Origin::Postgres {
            self.commit_all();
        }
    }

    fn run(&mut self, snapshot: bool) {
        self.model.allow_for_log();
        if snapshot || !self.model.ledgers.iter().all(Ledger::only_follows) {
            self.make_way_for_copy();
        }
        for ledger in &mut self.model.ledgers {
            ledger.may_copy_again |= snapshot || ledger.needs_undo && ledger.lacks_undo;
        }
        let expected = Box::new(self.model.run());
        let mirrors = expected.caught_up.iter().map(|ledger| &ledger.mirror);
        let stamps: Vec<_> = mirrors
            .filter(|it| it.has_own_column)
            .map(|it| stamp_own_column(&it.name))
            .collect();
        self.steps.push(Step::Run { snapshot, expected });
        self.steps.extend(stamps);
    }
}

/// Afterwards the target's own column tells which row it belongs to.
pub fn stamp_own_column(table: &str) -> Step {
    Step::Target(format!("UPDATE {table} SET own = tag WHERE own <> tag"))
}
