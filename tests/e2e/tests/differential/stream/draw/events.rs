//! What a DBA does on either side.

use super::history::{History, stamp_own_column};
use super::schema::plain_table;
use crate::case::{Column, OWN_DEFAULT, Row};
use crate::dice::weight_if;
use crate::stream::case::Step;
use crate::stream::model::Ledger;
use crate::stream::origin::Origin;
use crate::stream::schema::{Deleted, Mirror, Obstacle, Organization, Table};
use crate::stream::source::{ADDED_DEFAULT, set};
use crate::types::{INT, TEXT};

const NEWCOMER: &str = "t_new";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Event {
    SwitchLogs,
    ExpireUndo,
    Truncate,
    Repartition,
    AddColumn,
    AddFilledColumn,
    DropColumn,
    RenameColumn,
    MakeNullable,
    Widen,
    TargetDropsColumn,
    TargetAddsColumn,
    Newcomer,
    MendNewcomer,
    Rewrite,
}

impl History<'_> {
    pub fn any_event(&mut self, label: &str) {
        let schema = &self.model.schema;
        let table = self
            .dice
            .number(&format!("{label}.event-table"), schema.tables.len());
        let index = schema.mirror_index(table);
        let definition = &schema.tables[table];
        let mirror = &schema.mirrors[index];
        // DDL beside a refused row would leave open which columns that row has.
        let can_alter = self.spoiled.is_empty() && self.model.ledgers[index].was_current();
        let if_alterable = |possible: bool, weight| weight_if(can_alter && possible, weight);
        let has_newcomer = schema.tables.iter().any(|table| table.name == NEWCOMER);
        // The model cannot judge a History that has the sum of a transaction's changes.
        let may_sum_changes =
            definition.organization == Organization::Index && schema.histories.contains(&table);
        let source = schema.source;
        let is_oracle = source == Origin::Oracle;
        let events = [
            (Event::SwitchLogs, 6),
            (
                Event::ExpireUndo,
                weight_if(is_oracle, if definition.has("body") { 30 } else { 2 }),
            ),
            (Event::Truncate, if_alterable(true, 14)),
            (
                Event::Repartition,
                if_alterable(definition.organization == Organization::Partitioned, 40),
            ),
            (Event::AddColumn, if_alterable(!definition.has("added"), 6)),
            (
                Event::AddFilledColumn,
                if_alterable(!definition.has("added") && !may_sum_changes, 5),
            ),
            (Event::DropColumn, if_alterable(definition.has("extra"), 9)),
            (
                Event::RenameColumn,
                if_alterable(definition.has("extra"), 9),
            ),
            (
                Event::MakeNullable,
                if_alterable(definition.has("extra") && definition.requires_extra, 10),
            ),
            (
                Event::Widen,
                if_alterable(!definition.has_wide_note && !mirror.has_narrow_note(), 6),
            ),
            (
                Event::TargetDropsColumn,
                if_alterable(
                    !mirror.has_narrow_note() && !self.is_altered(index, "note"),
                    6,
                ),
            ),
            (
                Event::TargetAddsColumn,
                if_alterable(
                    !mirror.has_own_column && mirror.deleted == Deleted::Removed,
                    5,
                ),
            ),
            (
                Event::Newcomer,
                if_alterable(schema.has_pattern && !has_newcomer, 45),
            ),
            (
                Event::MendNewcomer,
                weight_if(
                    schema.tables.iter().any(|table| table.obstacle.is_some()),
                    30,
                ),
            ),
            (Event::Rewrite, if_alterable(!is_oracle, 6)),
        ];
        match self.dice.pick(&format!("{label}.dba"), &events) {
            Event::SwitchLogs => self.steps.push(Step::Source(source.switch_logs().into())),
            Event::ExpireUndo => self.expire_undo(),
            Event::Truncate => self.truncate(label, table),
            Event::Repartition => self.repartition(index),
            Event::AddColumn => self.add_column(index, None),
            Event::AddFilledColumn => self.add_column(index, Some(ADDED_DEFAULT)),
            Event::DropColumn => self.drop_column(index),
            Event::RenameColumn => self.rename_column(index),
            Event::MakeNullable => self.modify(index, source.make_extra_nullable(), |it| {
                it.requires_extra = false
            }),
            Event::Widen => self.modify(index, source.widen_note(), |it| it.has_wide_note = true),
            Event::TargetDropsColumn => self.drop_target_column(index),
            Event::TargetAddsColumn => self.add_own_column(index),
            Event::Newcomer => self.add_newcomer(label),
            Event::MendNewcomer => self.remove_obstacles(),
            Event::Rewrite => self.rewrite(table),
        }
    }

    fn is_altered(&self, mirror: usize, column: &str) -> bool {
        self.model.ledgers[mirror].altered.contains(column)
    }

    /// Afterwards a LOB that the redo lacks can only be read as it is now.
    fn expire_undo(&mut self) {
        self.steps
            .push(Step::Source("BEGIN SIM.EXPIRE_UNDO(0); END;".into()));
        for ledger in &mut self.model.ledgers {
            ledger.lacks_undo = true;
        }
        for writer in &mut self.writers {
            writer.lacks_undo = !writer.changes.is_empty();
        }
    }

    /// Does nothing while rows refer to the table's. In PostgreSQL it may be one statement among
    /// others in a transaction.
    fn truncate(&mut self, label: &str, table: usize) {
        self.commit_all();
        let schema = self.model.schema.clone();
        let is_within = schema.source == Origin::Postgres
            && self.dice.chance(&format!("{label}.within-transaction"), 60);
        if is_within {
            self.any_move(&format!("{label}.before"), 0);
        }
        for writer in 0..self.writers.len() {
            let mut draft = self.draft(&schema, "", writer, table);
            draft.rows.retain(|_, stored| stored.table != table);
            if !draft.is_sound(&self.model, &self.fixed) {
                return;
            }
        }
        let sql = schema.source.system().truncate(&schema.tables[table].name);
        let before = std::mem::take(&mut self.writers[0].changes);
        if is_within {
            // A table cannot be truncated while checks of it are pending.
            let constraints = |when| format!("SET CONSTRAINTS ALL {when}");
            for sql in [constraints("IMMEDIATE"), sql, constraints("DEFERRED")] {
                self.steps.push(Step::Writer(0, sql));
            }
            self.writers[0].rows.retain(|_, it| it.table != table);
            let label = format!("{label}.after");
            let mut draft = self.draft(&schema, &label, 0, table);
            if draft.insert_any().is_some() {
                self.accept(draft);
            }
            self.any_move(&label, 0);
            self.steps.push(Step::Writer(0, "COMMIT".into()));
        } else {
            self.steps.push(Step::Source(sql));
        }
        self.model
            .truncate(table, &before, &self.writers[0].changes);
        // Nothing in a shared target says which rows came from which table, and PostgreSQL's log
        // names only partitions.
        let is_by_partition = schema.source == Origin::Postgres
            && schema.tables[table].organization == Organization::Partitioned;
        self.model.ledgers[schema.mirror_index(table)].may_copy_again |=
            schema.mirror_of(table).tables.len() > 1 || is_by_partition;
        self.note_new_files(table);
        self.reset_all();
    }

    fn rewrite(&mut self, table: usize) {
        self.commit_all();
        let schema = &self.model.schema;
        self.steps.push(Step::Source(
            schema.source.rewrite(&schema.tables[table].name),
        ));
        self.note_new_files(table);
    }

    fn note_new_files(&mut self, table: usize) {
        let schema = &self.model.schema;
        self.model.ledgers[schema.mirror_index(table)].has_new_files = true;
    }

    /// Gives the rows new partitions, so that the catalog no longer knows those in their redo.
    fn repartition(&mut self, mirror: usize) {
        self.commit_all();
        let schema = &self.model.schema;
        for step in 0..2 {
            for &table in &schema.mirrors[mirror].tables {
                let name = &schema.tables[table].name;
                if let Some(clause) = schema.source.repartition(name).get(step) {
                    self.steps
                        .push(Step::Source(format!("ALTER TABLE {name} {clause}")));
                }
            }
        }
        self.model.alter(mirror, |_| {});
        self.model.ledgers[mirror].may_copy_again = true;
    }

    /// Drops the last table from under the pattern, if its redo alone tells all that the next run
    /// must bring.
    pub fn drop_last_table(&mut self) {
        let schema = &self.model.schema;
        let ledger = self.model.ledgers.last().unwrap();
        let last = schema.tables.len() - 1;
        let table = &schema.tables[last];
        let is_matched = last > 0
            && schema.is_left_to_pattern(&ledger.mirror)
            && !schema.histories.contains(&last);
        let is_all_in_redo = !table.has("body")
            && table.organization != Organization::Index
            && ledger.altered.is_empty();
        if is_matched && is_all_in_redo && ledger.only_follows() && ledger.was_current() {
            self.steps
                .push(Step::Source(format!("DROP TABLE {}", table.name)));
        }
    }

    /// Alters all tables of a mirror alike.
    fn alter(
        &mut self,
        mirror: usize,
        clause: &str,
        redefine: impl Fn(&mut Table),
        edit: impl Fn(&mut Row),
    ) {
        self.commit_all();
        for index in self.model.schema.mirrors[mirror].tables.clone() {
            let table = &mut self.model.schema.tables[index];
            self.steps
                .push(Step::Source(format!("ALTER TABLE {} {clause}", table.name)));
            redefine(table);
        }
        self.model.alter(mirror, edit);
        self.model.ledgers[mirror].column_changes += 1;
        self.reset_all();
    }

    /// Changes a column and none of its values. A binlog does not say what type it had, so a stream
    /// that was stopped cannot know that.
    fn modify(&mut self, mirror: usize, clause: &str, redefine: impl Fn(&mut Table)) {
        self.alter(mirror, clause, redefine, |_| {});
        self.model.ledgers[mirror].may_copy_again |= self.model.schema.source.has_binlog();
    }

    fn reset_all(&mut self) {
        for writer in 0..self.writers.len() {
            self.reset(writer);
        }
    }

    fn add_column(&mut self, mirror: usize, default: Option<&str>) {
        let filling = default.map_or(String::new(), |value| format!(" DEFAULT {value} NOT NULL"));
        let definition = self
            .model
            .schema
            .source
            .definition(&Column::new("added", INT));
        self.alter(
            mirror,
            &format!("ADD {definition}{filling}"),
            |table| table.columns.push(Column::new("added", INT)),
            |row| set(row, "added", default.map(String::from)),
        );
        let ledger = &mut self.model.ledgers[mirror];
        ledger.altered.insert("added");
        ledger.may_copy_again |= default.is_some();
    }

    fn drop_column(&mut self, mirror: usize) {
        let redefine = |table: &mut Table| table.columns.retain(|column| column.name != "extra");
        self.alter(mirror, "DROP COLUMN extra", redefine, |row| {
            set(row, "extra", None)
        });
        let ledger = &mut self.model.ledgers[mirror];
        ledger.retired.insert("extra");
        ledger.has_dropped_column = true;
    }

    fn rename_column(&mut self, mirror: usize) {
        let redefine = |table: &mut Table| {
            table
                .columns
                .iter_mut()
                .find(|column| column.name == "extra")
                .unwrap()
                .name = "renamed".into();
        };
        self.alter(mirror, "RENAME COLUMN extra TO renamed", redefine, |row| {
            let value = row.remove("extra");
            set(row, "renamed", value);
        });
        let ledger = &mut self.model.ledgers[mirror];
        ledger.retired.insert("extra");
        ledger.altered.insert("renamed");
        ledger.may_copy_again = true;
    }

    fn drop_target_column(&mut self, mirror: usize) {
        let ledger = &mut self.model.ledgers[mirror];
        self.steps.push(Step::AlterTarget(format!(
            "ALTER TABLE {} DROP COLUMN note",
            ledger.mirror.name
        )));
        ledger.altered.insert("note");
        ledger.may_copy_again = true;
    }

    fn add_own_column(&mut self, index: usize) {
        let schema = &mut self.model.schema;
        let ledger = &mut self.model.ledgers[index];
        let definition = format!(
            "{} DEFAULT '{OWN_DEFAULT}'",
            schema.target.definition(&Column::new("own", TEXT))
        );
        self.steps.push(Step::AlterTarget(
            schema.target.add_column(&ledger.mirror.name, &definition),
        ));
        self.steps.push(stamp_own_column(&ledger.mirror.name));
        schema.mirrors[index].has_own_column = true;
        ledger.mirror.has_own_column = true;
    }

    fn add_newcomer(&mut self, label: &str) {
        let schema = &mut self.model.schema;
        let obstacles = [
            (None, 20),
            (Some(Obstacle::NoKey), 40),
            (
                Some(Obstacle::NoLogging),
                weight_if(!schema.source.has_binlog(), 40),
            ),
        ];
        let obstacle = self.dice.pick(&format!("{label}.obstacle"), &obstacles);
        let table = Table {
            obstacle,
            logs_only_key: schema.source == Origin::Postgres
                && obstacle != Some(Obstacle::NoLogging),
            ..plain_table(NEWCOMER, schema.has_text_keys)
        };
        let index = schema.tables.len();
        let mirror = Mirror::plain(NEWCOMER, vec![schema.tables.len()]);
        self.steps.push(Step::Source(table.create(schema.source)));
        self.model.ledgers.push(Ledger::new(&mirror));
        schema.tables.push(table);
        schema.mirrors.push(mirror);
        self.fill(0, &[index]);
    }

    pub fn remove_obstacles(&mut self) {
        let Some(obstacle) = self
            .model
            .schema
            .tables
            .last()
            .and_then(|table| table.obstacle)
        else {
            return;
        };
        self.commit_all();
        let source = self.model.schema.source;
        let table = self.model.schema.tables.last_mut().unwrap();
        table.obstacle = None;
        self.steps.push(Step::Source(match obstacle {
            Obstacle::NoKey => format!("ALTER TABLE {NEWCOMER} ADD PRIMARY KEY (id)"),
            Obstacle::NoLogging => table.log_all_columns(source).join("; "),
        }));
    }
}
