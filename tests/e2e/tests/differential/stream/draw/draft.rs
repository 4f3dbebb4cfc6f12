//! Statements that are tried on a copy of one writer's rows, and kept only if they leave them
//! sound.
//!
//! Each writer has rows of its own, with ids from its own hundred, so that none waits for another.

use std::collections::BTreeSet;

use crate::case::{FILTERED_GROUP, Row};
use crate::dice::Dice;
use crate::stream::model::Model;
use crate::stream::origin::Origin;
use crate::stream::schema::{Enforcement, Schema, Table};
use crate::stream::source::{Change, LOB_PADDING, State, Statement, Stored, set};

/// How many ids of its hundred a writer picks new keys from. They are few, so that keys are often
/// used again.
const KEYS: usize = 8;

/// Rows that must stay as they are, for the model to know what the target does.
#[derive(Default)]
pub struct Fixed {
    /// The tags of refused rows, and of those that they collide with.
    pub tags: BTreeSet<String>,
    /// The id in the first mirror to which the target's own table refers.
    pub referred_id: Option<String>,
}

pub struct Draft<'a> {
    pub dice: &'a Dice,
    pub label: &'a str,
    pub schema: &'a Schema,
    pub writer: usize,
    /// The table that the draft is about. It may change others too.
    pub table: usize,
    pub rows: State,
    /// The writer's transaction has no changes yet.
    pub is_first: bool,
    pub sql: Vec<String>,
    pub changes: Vec<Change>,
    /// Numbers the statements, and makes values that no row has had.
    pub counter: usize,
    /// How many choices have been made, to give each a label of its own.
    pub choices: usize,
}

impl<'a> Draft<'a> {
    /// `None` if the statement changes nothing, or the source would refuse it.
    pub fn run(&mut self, statement: Statement) -> Option<()> {
        if let Statement::SetEach(column, keys) = &statement
            && column == "id"
            && self.schema.source != Origin::Oracle
            && self.definition().enforcement == Enforcement::Statement
        {
            return self.set_keys_in_turn(keys.clone());
        }
        self.counter += 1;
        let changes = statement.apply(&mut self.rows, self.counter);
        let table = changes.first()?.table;
        let is_idle = changes.iter().any(|change| change.before == change.after);
        let is_refused = self.schema.tables[table].enforcement == Enforcement::Statement
            && self.repeats_key(table);
        self.sql.push(statement.sql(self.schema, table));
        self.changes.extend(changes);
        (!is_idle && !is_refused).then_some(())
    }

    /// For a source that checks a key at each row, and not at the end of the statement.
    fn set_keys_in_turn(&mut self, mut keys: Vec<(String, String)>) -> Option<()> {
        while !keys.is_empty() {
            let rows = self.rows_of(self.table);
            let is_free = |(_, id): &(String, String)| rows.iter().all(|row| row["id"] != *id);
            let (tag, id) = keys.remove(keys.iter().position(is_free)?);
            self.set(&tag, "id", &id)?;
        }
        Some(())
    }

    pub fn set(&mut self, tag: &str, column: &str, value: &str) -> Option<()> {
        self.run(Statement::Set(
            tag.into(),
            vec![(column.into(), Some(value.into()))],
        ))
    }

    /// Gives the row's tag.
    pub fn insert(&mut self, table: usize, row: Row) -> Option<String> {
        let tag = row["tag"].clone();
        self.run(Statement::Insert(Stored { table, row }))?;
        Some(tag)
    }

    pub fn delete(&mut self, tag: &str) -> Option<()> {
        self.run(Statement::Delete(tag.into()))
    }

    pub fn definition(&self) -> &'a Table {
        &self.schema.tables[self.table]
    }

    pub fn number(&mut self, end: usize) -> usize {
        self.choices += 1;
        self.dice
            .number(&format!("{}.{}", self.label, self.choices), end)
    }

    pub fn flip(&mut self) -> bool {
        self.number(2) == 0
    }

    pub fn any<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        (!items.is_empty()).then(|| items[self.number(items.len())].clone())
    }

    pub fn rows_of(&self, table: usize) -> Vec<Row> {
        self.rows
            .values()
            .filter(|stored| stored.table == table)
            .map(|stored| stored.row.clone())
            .collect()
    }

    pub fn any_row(&mut self) -> Option<Row> {
        self.any(&self.rows_of(self.table))
    }

    pub fn two_rows(&mut self) -> Option<(Row, Row)> {
        let first = self.any_row()?;
        let mut others = self.rows_of(self.table);
        others.retain(|row| *row != first);
        Some((first, self.any(&others)?))
    }

    /// The id with this place in the writer's hundred.
    pub fn id(&self, place: usize) -> String {
        format!(
            "{}{}",
            if self.schema.has_text_keys { "k" } else { "" },
            self.writer * 100 + place
        )
    }

    /// An id that no row of the table's mirror has.
    pub fn free_id(&mut self, table: usize) -> Option<String> {
        let tables = &self.schema.mirror_of(table).tables;
        let is_free = |id: &String| {
            !self
                .rows
                .values()
                .any(|it| tables.contains(&it.table) && it.row["id"].eq_ignore_ascii_case(id))
        };
        let ids: Vec<_> = (1..=KEYS)
            .map(|place| self.id(place))
            .filter(is_free)
            .collect();
        self.any(&ids)
    }

    pub fn fresh(&mut self, prefix: &str) -> String {
        self.counter += 1;
        format!("{prefix}{}", self.counter)
    }

    /// A row that refers to rows which exist.
    pub fn new_row(&mut self, table: usize, id: &str) -> Row {
        let mut row = Row::from([
            ("id".into(), id.into()),
            ("tag".into(), self.fresh("r")),
            ("grp".into(), "1".into()),
        ]);
        for column in &self.schema.tables[table].columns[3..] {
            set(&mut row, &column.name, self.new_value(table, &column.name));
        }
        row
    }

    pub fn new_value(&mut self, table: usize, column: &str) -> Option<String> {
        let definition = &self.schema.tables[table];
        let is_null = self.number(5) == 0;
        if let Some(reference) = definition.references.iter().find(|it| it.column == column) {
            let parent = self.schema.table_named(&reference.parent);
            let mut parents = self.rows_of(parent);
            parents.retain(|row| self.schema.mirror_of(parent).selects(row));
            return self
                .any(&parents)
                .filter(|_| reference.required || !is_null)
                .map(|row| row["id"].clone());
        }
        let long_thirds = if definition.logs_only_key { 2 } else { 1 };
        match column {
            "code" => Some(self.fresh("c")),
            "grp" => Some(if self.flip() {
                FILTERED_GROUP.into()
            } else {
                "1".into()
            }),
            "added" => Some(self.fresh("")),
            "extra" | "renamed" if definition.requires_extra => Some(self.fresh("")),
            _ if is_null => None,
            "extra" | "renamed" => Some(self.fresh("")),
            "note" if definition.has_wide_note => {
                Some(self.fresh("a note that is longer than the column once was, "))
            }
            "note" => Some(self.fresh("n")),
            "body" if self.number(3) < long_thirds => {
                Some(self.fresh("b") + &"x".repeat(LOB_PADDING))
            }
            "body" => Some(self.fresh("b")),
            _ => {
                let ty = definition
                    .columns
                    .iter()
                    .find(|it| it.name == column)
                    .unwrap()
                    .ty;
                self.any(ty.samples)
                    .map(|sample| ty.family.canonical(sample))
            }
        }
    }

    fn repeats_key(&self, table: usize) -> bool {
        repeats(
            self.rows
                .values()
                .filter(|stored| stored.table == table)
                .map(|stored| stored.row["id"].clone()),
        )
    }

    /// Whether the source could commit the rows, and the target take all that the model does not
    /// know as refused.
    pub fn is_sound(&self, model: &Model, fixed: &Fixed) -> bool {
        let mut tables = self.schema.tables.iter().enumerate();
        let source_agrees = tables.all(|(index, table)| {
            table.enforcement == Enforcement::Never || !self.repeats_key(index)
        });
        source_agrees
            && (0..self.schema.mirrors.len()).all(|index| self.fits(model, index))
            && self.respects(model, fixed)
    }

    fn fits(&self, model: &Model, index: usize) -> bool {
        let mirror = &self.schema.mirrors[index];
        let rows = model.wanted(index, &self.rows);
        let selected = self
            .rows
            .values()
            .filter(|it| mirror.tables.contains(&it.table) && mirror.selects(&it.row));
        let key = |row: &&Row| {
            if mirror.ignores_case() {
                row["id"].to_lowercase()
            } else {
                row["id"].clone()
            }
        };
        if repeats(selected.map(|stored| stored.row["id"].clone()))
            || repeats(rows.iter().map(key))
            || repeats(rows.iter().map(|row| row["code"].clone()))
        {
            return false;
        }
        self.schema.tables[mirror.tables[0]]
            .references
            .iter()
            .all(|reference| {
                let parents = model.wanted(self.schema.table_named(&reference.parent), &self.rows);
                let mut own_rows = rows
                    .iter()
                    .filter(|row| writer_of(&row["id"]) == self.writer);
                own_rows.all(|row| match row.get(&reference.column) {
                    Some(id) => parents.iter().any(|parent| parent["id"] == *id),
                    None => !reference.required,
                })
            })
    }

    fn respects(&self, model: &Model, fixed: &Fixed) -> bool {
        if self
            .changes
            .iter()
            .any(|change| fixed.tags.contains(change.tag()))
        {
            return false;
        }
        let Some(id) = fixed
            .referred_id
            .as_ref()
            .filter(|id| writer_of(id) == self.writer)
        else {
            return true;
        };
        let is_moved = |change: &Change| {
            self.schema.mirror_index(change.table) == 0
                && change.changes_key()
                && change.images().any(|row| row["id"] == *id)
        };
        !self.changes.iter().any(is_moved)
            && model
                .wanted(0, &self.rows)
                .iter()
                .any(|row| row["id"] == *id)
    }
}

pub fn id_number(id: &str) -> usize {
    id.trim_start_matches(char::is_alphabetic).parse().unwrap()
}

pub fn writer_of(id: &str) -> usize {
    id_number(id) / 100
}

fn repeats(mut values: impl Iterator<Item = String>) -> bool {
    let mut seen = BTreeSet::new();
    !values.all(|value| seen.insert(value))
}
