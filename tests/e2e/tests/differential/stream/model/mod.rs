//! What the manual promises of a stream, as a function of the source's commits.
//!
//! It shares no code with the product, and has no notion of redo, batches or the order of writing.

mod ledger;

use std::collections::{BTreeMap, BTreeSet};

pub use self::ledger::{Choices, Ledger};
use super::origin::Origin;
use super::schema::Schema;
use super::source::{Change, State, Stored};
use crate::case::Row;

/// How a run must end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    CaughtUp,
    /// A row is refused, and no later commit corrects it.
    Stopped,
    /// All tables catch up but some that need a person. The answer names one of these.
    Degraded(Vec<String>),
}

/// What a `History` must tell.
#[derive(Clone, Debug)]
pub enum Event {
    Change(Change),
    Truncate,
    /// A run, which could take a snapshot with these rows.
    Run {
        rows: Vec<Row>,
        may_copy_again: bool,
        lacks_undo: bool,
        caught_up: bool,
    },
}

/// All that is known of the target after one run.
#[derive(Clone, Debug)]
pub struct Expected {
    pub ending: Ending,
    /// The rows that the target refuses and still lacks.
    pub rejects: usize,
    pub caught_up: Vec<Ledger>,
    pub behind: Vec<Ledger>,
    /// The tables that are behind must show the source as it was at one commit.
    pub is_whole: bool,
    /// By target table. The events are left out for one that may be behind.
    pub histories: BTreeMap<String, Option<Vec<Event>>>,
}

pub struct Model {
    pub schema: Schema,
    /// The committed rows.
    pub source: State,
    /// For each `tag` whose last change the target refuses, the row that the target keeps in its
    /// place.
    pub refused: BTreeMap<String, Refusal>,
    /// One for each mirror.
    pub ledgers: Vec<Ledger>,
    /// By source table.
    events: BTreeMap<usize, Vec<Event>>,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub table: usize,
    pub last_good: Option<Row>,
}

impl Model {
    pub fn new(schema: Schema) -> Model {
        let ledgers = schema.mirrors.iter().map(Ledger::new).collect();
        let events = schema
            .histories
            .iter()
            .map(|table| (*table, Vec::new()))
            .collect();
        Model {
            schema,
            source: State::new(),
            refused: BTreeMap::new(),
            ledgers,
            events,
        }
    }

    /// The rows that a mirror's target must hold when the source holds `state`.
    pub fn wanted<'a>(&'a self, mirror: usize, state: &'a State) -> Vec<&'a Row> {
        let mirror = &self.schema.mirrors[mirror];
        let taken = state
            .iter()
            .filter(|(tag, _)| !self.refused.contains_key(*tag));
        let taken = taken.map(|(_, stored)| (stored.table, &stored.row));
        let kept = self
            .refused
            .values()
            .filter_map(|refusal| Some((refusal.table, refusal.last_good.as_ref()?)));
        let rows = taken
            .chain(kept)
            .filter(|(table, row)| mirror.tables.contains(table) && mirror.selects(row));
        rows.map(|(_, row)| row).collect()
    }

    pub fn commit(&mut self, changes: &[Change]) {
        let changes = self.record(changes);
        self.apply(&changes);
    }

    /// One transaction makes the changes `before`, empties the table, and makes those `after`.
    pub fn truncate(&mut self, table: usize, before: &[Change], after: &[Change]) {
        let mut changes = self.record(before);
        let mut state = self.source.clone();
        change_rows(&mut state, &changes);
        let rows = state.into_values().filter(|stored| stored.table == table);
        changes.extend(rows.map(|stored| Change {
            table,
            statement: 0,
            before: Some(stored.row),
            after: None,
        }));
        if let Some(events) = self.events.get_mut(&table) {
            events.push(Event::Truncate);
        }
        changes.extend(self.record(after));
        self.apply(&changes);
        self.ledgers[self.schema.mirror_index(table)].lacks_undo = true;
    }

    /// Notes the changes for each `History`, and gives them as the source makes them. PostgreSQL
    /// moves a row to another partition by a delete and an insert.
    fn record(&mut self, changes: &[Change]) -> Vec<Change> {
        let mut made = Vec::new();
        for change in changes {
            match (&change.before, &change.after) {
                (Some(before), Some(after))
                    if self.schema.source == Origin::Postgres
                        && self.schema.tables[change.table].parts([before, after]) =>
                {
                    made.push(Change {
                        after: None,
                        ..change.clone()
                    });
                    made.push(Change {
                        before: None,
                        ..change.clone()
                    });
                }
                _ => made.push(change.clone()),
            }
        }
        for change in &made {
            if let Some(events) = self.events.get_mut(&change.table) {
                events.push(Event::Change(change.clone()));
            }
        }
        made
    }

    /// Before a run, notes what a source without undo leaves open.
    pub fn allow_for_log(&mut self) {
        let schema = &self.schema;
        for ledger in self
            .ledgers
            .iter_mut()
            .filter(|_| schema.source != Origin::Oracle)
        {
            let table = &schema.tables[ledger.mirror.tables[0]];
            // Any other table has all its values in the log.
            ledger.lacks_undo = table.logs_only_key;
            // Without DDL in the log, this looks like an `ALTER ... USING`, which changes values.
            let may_be_converted = ledger.has_new_files && ledger.column_changes > 0;
            // The dropped column may have had the other's name for a while.
            let may_be_confused = ledger.has_dropped_column && ledger.column_changes > 1;
            ledger.may_copy_again |=
                schema.source == Origin::Postgres && (may_be_converted || may_be_confused);
        }
    }

    /// Has DDL change the rows of a mirror's tables.
    pub fn alter(&mut self, mirror: usize, edit: impl Fn(&mut Row)) {
        for stored in self.source.values_mut() {
            if self.schema.mirrors[mirror].tables.contains(&stored.table) {
                edit(&mut stored.row);
            }
        }
        self.ledgers[mirror].lacks_undo = true;
        self.apply(&[]);
    }

    fn apply(&mut self, changes: &[Change]) {
        change_rows(&mut self.source, changes);
        let may_stand = self.refused.len() <= self.schema.error_limit;
        for index in 0..self.ledgers.len() {
            let wanted = self
                .wanted(index, &self.source)
                .into_iter()
                .cloned()
                .collect();
            self.ledgers[index].commit(changes, wanted, may_stand);
        }
    }

    /// Says what a run must leave, and goes on from there.
    pub fn run(&mut self) -> Expected {
        let (ending, behind) = self.ending();
        let mut histories = BTreeMap::new();
        for (&table, events) in &mut self.events {
            let mirror = self.schema.mirror_index(table);
            let caught_up = !behind.contains(&mirror);
            let rows = self
                .source
                .values()
                .filter(|stored| stored.table == table)
                .map(|it| it.row.clone())
                .collect();
            let Ledger {
                may_copy_again,
                lacks_undo,
                ..
            } = self.ledgers[mirror];
            events.push(Event::Run {
                rows,
                may_copy_again,
                lacks_undo,
                caught_up,
            });
            histories.insert(
                self.schema.history_name(table),
                caught_up.then(|| events.clone()),
            );
        }
        let has_transactions = self.schema.target != crate::case::System::Doris;
        let is_whole = ending == Ending::Stopped
            && has_transactions
            && self.ledgers.iter().all(Ledger::only_follows);
        let rejects = self.refused.len();
        let mut expected = Expected {
            ending,
            rejects,
            caught_up: Vec::new(),
            behind: Vec::new(),
            is_whole,
            histories,
        };
        for (index, ledger) in self.ledgers.iter_mut().enumerate() {
            if behind.contains(&index) {
                expected.behind.push(ledger.clone());
                ledger.fall_behind(expected.ending != Ending::Stopped);
            } else {
                expected.caught_up.push(ledger.catch_up());
            }
        }
        expected
    }

    /// With the mirrors that may be left behind.
    fn ending(&self) -> (Ending, BTreeSet<usize>) {
        let schema = &self.schema;
        let mut stalled: BTreeSet<_> = (0..schema.tables.len())
            .filter(|it| schema.tables[*it].obstacle.is_some())
            .collect();
        if self.refused.len() > schema.error_limit {
            if !schema.sets_aside {
                return (Ending::Stopped, (0..schema.mirrors.len()).collect());
            }
            stalled.extend(self.refused.values().map(|refusal| refusal.table));
        }
        if stalled.is_empty() {
            return (Ending::CaughtUp, BTreeSet::new());
        }
        let mut names: Vec<_> = stalled
            .iter()
            .map(|table| schema.tables[*table].name.clone())
            .collect();
        names.extend(
            stalled
                .iter()
                .map(|table| schema.mirror_of(*table).name.clone()),
        );
        names.dedup();
        (
            Ending::Degraded(names),
            self.tied_to(stalled)
                .into_iter()
                .map(|table| schema.mirror_index(table))
                .collect(),
        )
    }

    /// These tables, and all that the target's foreign keys join to them.
    fn tied_to(&self, mut tables: BTreeSet<usize>) -> BTreeSet<usize> {
        for _ in 0..self.schema.tables.len() {
            for (child, table) in self.schema.tables.iter().enumerate() {
                for reference in &table.references {
                    let parent = self.schema.table_named(&reference.parent);
                    if tables.contains(&child) || tables.contains(&parent) {
                        tables.extend([child, parent]);
                    }
                }
            }
        }
        tables
    }
}

fn change_rows(state: &mut State, changes: &[Change]) {
    for change in changes {
        let table = change.table;
        match change.after.clone() {
            Some(row) => state.insert(change.tag().into(), Stored { table, row }),
            None => state.remove(change.tag()),
        };
    }
}
