//! Takes the stream to the place at which a snapshot of the source's present shows its tables.
//!
//! The commits that the snapshot sees are applied, and from the first that it may not see they are
//! held. If it sees none of the held changes of its tables, the stream is at just its place.
//! Otherwise the stream goes on past those, and the rows that they changed are copied as the log
//! has them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Value};
use redoflow_core::db::Table;
use redoflow_core::log::{
    Decoded, Entries, EntryKind, Mark, Moment, MomentRequest, Moments, Reading, RowFormat,
    Transaction, Verb, Visibility,
};
use redoflow_core::spool::Spool;
use redoflow_crds::WriteMode;
use redoflow_crds::state::stream::Scn;

use crate::copy::Overlay;
use crate::stream::apply::Tables;
use crate::stream::route::Route;

/// Past this the snapshot is given up for a later one.
const MOST_OVERLAY_BYTES: usize = 8 << 20;

/// An overlay's row may belong to a range that is copied later, and a history then has it twice. So
/// for this many tries a history waits for a snapshot that needs none.
const TRIES_FOR_A_HISTORY: u32 = 100;

pub struct Meeting {
    moment: Moment,
    unclear_tries: u32,
    routes: Routes,
    held: Vec<Transaction>,
    /// The source has sent every commit up to here.
    received_to: Scn,
}

/// Those for which a moment was taken.
pub struct Routes {
    /// Those that had a snapshot due.
    pub copied: BTreeSet<usize>,
    /// The same, and those in which rows are to be looked up.
    pub read: BTreeSet<usize>,
}

/// What is to be done, in this order.
pub struct Outcome {
    pub apply_first: Vec<Transaction>,
    /// `None` if the snapshot cannot be brought to any place in the log.
    pub copy: Option<Source>,
    pub apply_afterwards: Vec<Transaction>,
}

/// Where a wave gets its rows.
pub struct Source {
    pub reading: Reading,
    /// By the name of their route.
    pub overlays: BTreeMap<String, Arc<Overlay>>,
    pub routes: Routes,
}

pub fn due_routes(tables: &Tables) -> BTreeSet<usize> {
    let is_due = |index: &usize| {
        let route = &tables.routes[*index];
        tables.positions.table(route.name()).snapshot.is_some()
    };
    (0..tables.routes.len()).filter(is_due).collect()
}

/// The tables of these routes, each once.
fn sources<'a>(tables: &'a Tables, routes: &BTreeSet<usize>) -> Vec<&'a Table> {
    let by_index = routes.iter().map(|&index| {
        let route = &tables.routes[index];
        (route.table, &route.mapping().table)
    });
    Vec::from_iter(BTreeMap::from_iter(by_index).into_values())
}

impl Meeting {
    /// `None` if the source can give no snapshot yet.
    pub async fn begin(
        moments: &dyn Moments,
        tables: &Tables,
        routes: Routes,
        connections: usize,
        unclear_tries: u32,
    ) -> Result<Option<Meeting>> {
        let request = MomentRequest {
            tables: &sources(tables, &routes.read),
            copied: &sources(tables, &routes.copied),
            connections,
            unclear_tries,
        };
        Ok(moments.take(request).await?.map(|moment| Meeting {
            moment,
            unclear_tries,
            routes,
            held: Vec::new(),
            received_to: tables.positions.reached.scn,
        }))
    }

    /// Holds some of the transactions, and gives those that may be applied now.
    pub fn admit(&mut self, mut transactions: Vec<Transaction>) -> Vec<Transaction> {
        if let Some(last) = transactions.last() {
            self.received_to = self.received_to.max(last.commit.scn);
        }
        let is_admitted =
            |it: &&Transaction| self.held.is_empty() && self.visibility(it) == Visibility::Seen;
        let admitted = transactions.iter().take_while(is_admitted).count();
        self.held.extend(transactions.drain(admitted..));
        transactions
    }

    /// Whether the stream may move to the mark.
    pub fn admit_mark(&mut self, mark: &Mark) -> bool {
        self.received_to = self.received_to.max(mark.scn);
        self.held.is_empty()
    }

    pub fn is_complete(&self) -> bool {
        self.received_to >= self.moment.end
    }

    pub fn finish(mut self, tables: &Tables, spool: &Spool) -> Result<Outcome> {
        let routes = Vec::from_iter(self.routes.read.iter().map(|&index| &tables.routes[index]));
        let mut opened = Vec::new();
        let mut passed = 0;
        for transaction in std::mem::take(&mut self.held) {
            let may_be_seen = self.visibility(&transaction) != Visibility::Unseen;
            let entries = (transaction.open)(spool)?;
            let is_touched = |route: &&Route| entries.tables().contains(&route.table);
            if may_be_seen && routes.iter().any(is_touched) {
                passed = opened.len() + 1;
            }
            opened.push((transaction.commit, entries));
        }
        let mut overlays = BTreeMap::new();
        let mut is_clear = true;
        for (_, entries) in &mut opened[..passed] {
            is_clear = is_clear && add_changes(&mut overlays, &routes, &mut **entries)?;
            entries.rewind();
        }
        let is_history = |route: &&Route| {
            route.target_plan.entry.mode == WriteMode::History
                && overlays.contains_key(route.name())
        };
        is_clear &= self.unclear_tries >= TRIES_FOR_A_HISTORY || !routes.iter().any(is_history);
        let mut apply_first = Vec::from_iter(opened.into_iter().map(|(commit, entries)| {
            let open = Box::new(|_: &Spool| Ok(entries));
            Transaction { commit, open }
        }));
        let apply_afterwards = apply_first.split_off(passed);
        let overlays = overlays
            .into_iter()
            .map(|(route, overlay)| (route.to_owned(), Arc::new(overlay)));
        Ok(Outcome {
            apply_first,
            copy: is_clear.then(|| Source {
                reading: self.moment.reading,
                overlays: overlays.collect(),
                routes: self.routes,
            }),
            apply_afterwards,
        })
    }

    fn visibility(&self, transaction: &Transaction) -> Visibility {
        if transaction.commit.scn > self.moment.end {
            Visibility::Unseen
        } else {
            (self.moment.visibility)(&transaction.commit)
        }
    }
}

/// False if the log does not give the outcome of some change of these routes.
fn add_changes<'a>(
    overlays: &mut BTreeMap<&'a str, Overlay>,
    routes: &[&'a Route],
    entries: &mut dyn Entries,
) -> Result<bool> {
    while let Some(entry) = entries.next()? {
        for route in routes
            .iter()
            .filter(|route| entry.table == Some(route.table))
        {
            if entry.kind != EntryKind::Row || !has_unique_rows(route) {
                return Ok(false);
            }
            let overlay = overlays
                .entry(route.name())
                .or_insert_with(|| Overlay::new(route.source_key.clone()));
            if !add_change(overlay, route, entries) {
                return Ok(false);
            }
        }
        if overlays.values().map(Overlay::byte_size).sum::<usize>() > MOST_OVERLAY_BYTES {
            return Ok(false);
        }
    }
    Ok(true)
}

fn add_change(overlay: &mut Overlay, route: &Route, entries: &dyn Entries) -> bool {
    let format = RowFormat {
        inputs: &route.inputs,
        logging: &route.logging,
        layout: &route.planned_layout,
        layout_fits: true,
        leading: None,
    };
    let mut rows = Batch::new();
    let Decoded::Change { verb, .. } = entries.decode(format, &mut rows) else {
        return false;
    };
    let before = (verb != Verb::Insert).then(|| rows.row(0));
    let after = (verb != Verb::Delete).then(|| rows.row(rows.len() - 1));
    let lacks_key = before.is_some_and(|row| {
        let mut key = route.source_key.iter();
        key.any(|&input| row.get(input) == Value::Absent)
    });
    if lacks_key || after.is_some_and(|row| row.has_absent_value()) {
        return false;
    }
    overlay.change(before, after);
    true
}

/// Whether its source key names one row at every step of a transaction.
fn has_unique_rows(route: &Route) -> bool {
    let table = &route.mapping().table;
    table.key().is_some()
        && !route.source_key.is_empty()
        && !table.family.has_heirs()
        && !table.has_deferrable_key
}
