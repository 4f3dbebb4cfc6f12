//! Reads rows from the source, as they were around a commit.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::{KEYS_PER_LOOKUP, Scan, Snapshot, SqlPool, key_predicate};
use redoflow_core::log::{Flashback, LogDialect, Logged};
use redoflow_core::{Reason, Result, bail};
use redoflow_crds::state::stream::Scn;

use crate::copy::read_batches;
use crate::stream::apply::changes::Change;
use crate::stream::apply::event::digest;
use crate::stream::route::Route;

/// What one round of lookups should bring, and where it is given up for a smaller one.
const USUAL_BYTES: usize = 2 << 20;
const MOST_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Moment {
    BeforeCommit,
    AfterCommit,
    Now,
}

/// Where a transaction lies in the log.
#[derive(Clone, Copy, Default)]
pub(super) struct Commit {
    /// See [`redoflow_core::log::Entries::scn_before_commit`].
    pub before: Scn,
    pub at: Scn,
}

impl Commit {
    fn snapshot(self, moment: Moment, log: &dyn LogDialect) -> Option<Snapshot> {
        let scn = match moment {
            Moment::BeforeCommit => self.before,
            Moment::AfterCommit => log.after(self.at),
            Moment::Now => return None,
        };
        Some(log.flashback()?.snapshot(scn))
    }
}

/// For a route whose changes have ROWIDs.
pub(super) fn flashback_of(route: &Route) -> &'static dyn Flashback {
    let flashback = route.log.flashback();
    flashback.expect("only a log with flashback gives ROWIDs")
}

/// How a row is found in the source: by its key, or else by its ROWID.
pub(super) struct Address {
    pub route: usize,
    pub is_row_id: bool,
    /// One encoded row.
    pub values: Vec<u8>,
    /// Equal for equal addresses, however the values are spelt.
    pub name: Vec<u8>,
    /// See [`likeness`].
    likeness: Option<u64>,
}

/// Tells a row from the others that have its key, where the source does not enforce that.
fn likeness(route: &Route, row: Row<'_>) -> Option<u64> {
    if route.mapping().table.key().is_some() {
        return None;
    }
    let values = Vec::from_iter(row.values());
    let mut bytes = Vec::new();
    for input in route.logged_inputs() {
        values[input].canonical().encode(&mut bytes);
    }
    Some(digest(&bytes))
}

impl Address {
    /// `None` if the redo lacks a key that it should have, or gives neither.
    pub fn of(index: usize, route: &Route, row: Row<'_>, row_id: &str) -> Option<Address> {
        let mut missing = route
            .source_key
            .iter()
            .filter(|input| row.get(**input) == Value::Absent)
            .peekable();
        if missing.peek().is_none() && !route.source_key.is_empty() && !route.is_keyed_by_rowid() {
            let by_key = Address::new(
                index,
                false,
                route.source_key.iter().map(|input| row.get(*input)),
            );
            return Some(Address {
                likeness: likeness(route, row),
                ..by_key
            });
        }
        let lacks_logging = missing.any(|input| route.logging.inputs[*input] == Logged::Always);
        Address::of_row_id(index, row_id).filter(|_| !lacks_logging)
    }

    /// Where the row was, and then where it is, if that is elsewhere.
    pub fn of_change(route: &Route, change: &Change, rows: &Batch, row_id: &str) -> Vec<Address> {
        let address = |row: usize| Address::of(change.route, route, rows.row(row), row_id);
        let mut addresses: Vec<Address> = change
            .before
            .into_iter()
            .chain(change.after)
            .filter_map(address)
            .collect();
        addresses.dedup_by(|later, earlier| later.name == earlier.name);
        addresses
    }

    pub fn of_row_id(route: usize, row_id: &str) -> Option<Address> {
        (!row_id.is_empty()).then(|| Address::new(route, true, [Value::Text(row_id)]))
    }

    pub fn new<'a>(
        route: usize,
        is_row_id: bool,
        parts: impl IntoIterator<Item = Value<'a>>,
    ) -> Address {
        let mut values = Vec::new();
        let mut name = route.to_be_bytes().to_vec();
        name.push(is_row_id.into());
        for part in parts {
            part.encode(&mut values);
            part.canonical().encode(&mut name);
        }
        Address {
            route,
            is_row_id,
            values,
            name,
            likeness: None,
        }
    }
}

/// The rows of one round of lookups.
pub(super) struct Found {
    /// `None` where several rows have the key, which the source does not enforce.
    rows: HashMap<(Moment, Vec<u8>), Option<Vec<u8>>>,
    /// By route and likeness, those of them that were asked for.
    alike: HashMap<(Moment, usize, u64), Vec<u8>>,
    bytes: usize,
    most_bytes: usize,
}

impl Found {
    pub fn get(&self, address: &Address, moment: Moment) -> Option<Row<'_>> {
        let row = match self.rows.get(&(moment, address.name.clone()))? {
            Some(only) => only,
            None => self
                .alike
                .get(&(moment, address.route, address.likeness?))?,
        };
        Some(Row::from_bytes(row))
    }

    fn is_overfull(&self) -> bool {
        self.bytes > self.most_bytes
    }

    /// False if the source can no longer show that moment.
    pub async fn read(
        &mut self,
        source: &SqlPool,
        route: &Route,
        addresses: &[Address],
        moment: Moment,
        commit: Commit,
    ) -> Result<bool> {
        if moment != Moment::Now && route.log.flashback().is_none() {
            return Ok(false);
        }
        for by_row_id in [false, true] {
            let wanted: Vec<&Address> = addresses
                .iter()
                .filter(|address| address.is_row_id == by_row_id)
                .collect();
            if wanted.is_empty() || self.is_overfull() {
                continue;
            }
            let mut scan = scan_of(source, route, &wanted, moment, commit);
            let key = if by_row_id {
                vec![scan.items.len()]
            } else {
                route.source_key.clone()
            };
            scan.items
                .extend(by_row_id.then(|| flashback_of(route).row_id_item()));
            let likenesses: HashSet<u64> = wanted
                .iter()
                .filter_map(|address| address.likeness)
                .collect();
            let read = read_batches(source, &scan, |batch| {
                for row in batch.rows() {
                    let mut address = Address::new(
                        wanted[0].route,
                        by_row_id,
                        key.iter().map(|input| row.get(*input)),
                    );
                    address.likeness = likeness(route, row).filter(|own| likenesses.contains(own));
                    self.add(route, address, moment, row);
                }
                if self.is_overfull() {
                    bail!(Interrupted, "the rows are to be read in smaller rounds");
                }
                Ok(())
            });
            match read.await {
                Err(_) if self.is_overfull() => {}
                Err(error) if error.reason == Reason::SnapshotTooOld && moment != Moment::Now => {
                    return Ok(false);
                }
                read => read.map_err(|error| {
                    error
                        .at(&route.mapping().table.name)
                        .of_mapping(route.name())
                })?,
            }
        }
        Ok(true)
    }

    fn add(&mut self, route: &Route, address: Address, moment: Moment, row: Row<'_>) {
        let mut bytes = Vec::with_capacity(row.as_bytes().len());
        for (input, value) in row.values().enumerate().take(route.inputs.len()) {
            if route.logging.former.contains(&input) {
                Value::Absent
            } else {
                value
            }
            .encode(&mut bytes);
        }
        self.bytes += bytes.len();
        if let Some(likeness) = address.likeness {
            // Of rows that differ only in their LOBs the target has room for one, and nothing ranks
            // them.
            self.alike
                .entry((moment, address.route, likeness))
                .or_insert_with(|| bytes.clone());
        }
        match self.rows.entry((moment, address.name)) {
            Entry::Vacant(free) => _ = free.insert(Some(bytes)),
            Entry::Occupied(mut taken) => _ = taken.insert(None),
        }
    }
}

/// The route's rows at these addresses, which are all keys or all ROWIDs.
pub(super) fn scan_of(
    source: &SqlPool,
    route: &Route,
    addresses: &[&Address],
    moment: Moment,
    commit: Commit,
) -> Scan {
    let keys: Batch = addresses
        .iter()
        .map(|address| Row::from_bytes(&address.values))
        .collect();
    let predicate = if addresses[0].is_row_id {
        flashback_of(route).has_row_id(&keys)
    } else {
        let columns: Vec<_> = route
            .source_key
            .iter()
            .map(|input| route.inputs[*input].clone())
            .collect();
        key_predicate(source.dialect(), &columns, &keys)
    };
    route
        .mapping()
        .rows
        .scan
        .clone()
        .and([predicate])
        .at(commit.snapshot(moment, route.log))
}

/// How many rows to look up at once. It follows the size of those that were read last.
pub(super) struct Pace {
    rows: usize,
}

impl Default for Pace {
    fn default() -> Self {
        Pace { rows: 4 }
    }
}

impl Pace {
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// A single row is read whatever its size.
    pub fn begin(&self) -> Found {
        Found {
            rows: HashMap::new(),
            alike: HashMap::new(),
            bytes: 0,
            most_bytes: if self.rows > 1 {
                MOST_BYTES
            } else {
                usize::MAX
            },
        }
    }

    /// False if the round was given up, and must be made again at the new pace.
    pub fn accepts(&mut self, found: &Found) -> bool {
        if found.is_overfull() {
            self.rows = 1;
        } else if let Some(fitting) = (USUAL_BYTES * found.rows.len()).checked_div(found.bytes) {
            self.rows = fitting.clamp(1, KEYS_PER_LOOKUP).min(self.rows * 4);
        } else {
            self.rows = KEYS_PER_LOOKUP.min(self.rows * 4);
        }
        !found.is_overfull()
    }
}
