//! Records each change of a source row in the journal, for a mirror or for a history.

use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::data::Batch;
use redoflow_core::log::Verb;
use redoflow_core::spool::Spool;
use redoflow_crds::{Operation, WriteMode};

use super::changes::Change;
use super::corrections::{Corrections, Recorded};
use super::journal::Journal;
use super::mirror::{Mirror, RowChange};
use super::rules::Rules;
use super::tables::Tables;
use super::work::Step;
use crate::stream::history::Stamp;
use crate::stream::route::Route;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::stream) enum Mode {
    Usual,
    /// The target has refused a change. Nothing is committed before the plan's SCN, so that the
    /// change is netted with its correction.
    LookAhead,
}

/// Holds what has been recorded since the target's last commit.
pub(super) struct Recorder {
    pub mode: Mode,
    pub journal: Journal,
    pub corrections: Corrections,
    /// By route, how many changes have been read.
    pub read: Vec<u64>,
    mirror: Mirror,
    /// How many changes of the current transaction have come.
    sequence: i64,
}

impl Recorder {
    pub fn new(rules: &Arc<[Rules]>, spool: &Spool, mode: Mode) -> Recorder {
        Recorder {
            mode,
            journal: Journal::new(rules, spool),
            corrections: Corrections::new(spool),
            read: vec![0; rules.len()],
            mirror: Mirror::default(),
            sequence: 0,
        }
    }

    pub fn begin_transaction(&mut self) {
        self.journal.begin_transaction();
        self.mirror.begin_transaction();
        self.sequence = 0;
    }

    pub fn is_at_start_of_transaction(&self) -> bool {
        self.sequence == 0
    }

    pub fn record(&mut self, tables: &Tables, change: &Change, rows: &Batch) -> Result<()> {
        let (operation, word) = match change.verb {
            Verb::Insert => (Operation::Insert, "insert"),
            Verb::Update => (Operation::Update, "update"),
            Verb::Delete => (Operation::Delete, "delete"),
        };
        self.sequence += 1;
        self.read[change.route] += 1;
        if !tables.takes(change.route) {
            return Ok(());
        }
        let route = &tables.routes[change.route];
        let applies = route.operations.contains(&operation);
        let values_of = |row: usize| {
            let mut values = Vec::with_capacity(route.inputs.len());
            values.extend(rows.row(row).values());
            values
        };
        let before = change.before.map(values_of);
        let after = change.after.map(values_of);
        if route.target_plan.entry.mode != WriteMode::History {
            let change = RowChange {
                change,
                before: before.as_deref(),
                after: after.as_deref(),
                applies,
            };
            return self
                .mirror
                .record(tables, change, self.mode, &mut self.journal);
        }
        let turn = match self.mode {
            Mode::LookAhead => self.corrections.pass(route, before.as_deref())?,
            Mode::Usual => 0,
        };
        let transform = &route.mapping().rows.transform;
        if !applies
            || !after
                .iter()
                .chain(&before)
                .any(|image| transform.selects(image).unwrap_or(true))
        {
            return Ok(());
        }
        let stamp = self.stamp(tables, word);
        self.add_to_history(
            change.route,
            route,
            &Recorded {
                turn,
                stamp,
                is_net: change.is_net,
                before,
                after,
            },
        )
    }

    pub fn add_truncate_to_history(&mut self, tables: &Tables, index: usize) -> Result<()> {
        if !self.is_at_start_of_transaction() {
            self.sequence += 1;
        }
        let stamp = self.stamp(tables, "truncate");
        let change = Recorded {
            turn: 0,
            stamp,
            is_net: false,
            before: None,
            after: None,
        };
        self.add_to_history(index, &tables.routes[index], &change)
    }

    fn stamp<'a>(&self, tables: &'a Tables, operation: &'a str) -> Stamp<'a> {
        let current = &tables.current;
        Stamp {
            operation,
            scn: current.scn,
            sequence: self.sequence,
            time: current.time,
            xid: Some(&current.xid),
            unknown: "",
        }
    }

    fn add_to_history(&mut self, index: usize, route: &Route, change: &Recorded<'_>) -> Result<()> {
        if self.mode == Mode::LookAhead {
            return self
                .journal
                .work
                .push(Step::Amend, index, change.encode().row(0));
        }
        match change.rows(route)? {
            Ok(rows) => {
                for row in rows.rows() {
                    self.journal.append(index, row)?;
                }
                Ok(())
            }
            Err(reject) => self.journal.reject(index, &reject),
        }
    }
}
