//! Asks the source whether another row has a key that one has left.
//!
//! A row that leaves a key need not have been the only one there, unless a constraint of the source
//! says so. A row that is found is a *witness*, and is written in place of the delete.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Row};
use redoflow_core::db::{KEYS_PER_LOOKUP, Scan};
use redoflow_core::spool::{Sorter, Spool};

use super::event::Image;
use super::journal::{Journal, split_table};
use super::reread::{AsOf, Rereader};
use crate::copy::SORT_BYTES;
use crate::stream::route::Route;

/// Without an index each lookup reads the whole table, so past this many one reading serves all
/// keys.
const MOST_UNINDEXED_KEYS: usize = 2 * KEYS_PER_LOOKUP;

/// What a commit does where the source cannot show the stream's position.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::stream) enum WitnessRule {
    /// It goes ahead unless the source's present could mislead it, and otherwise fails. See
    /// [`super::work::Work::rests_on_witnesses`].
    AskToday,
    /// It waits until the stream has come to a snapshot of the present.
    AwaitPresent,
}

/// The keys that a row has left or come to, and that another may have.
pub(super) struct VacatedKeys {
    /// By the journal's sort key: the route, and the key.
    keys: Sorter,
    /// By table.
    tallies: BTreeMap<usize, Tally>,
}

#[derive(Default)]
struct Tally {
    keys: usize,
    /// Those that have vacated them.
    routes: BTreeSet<usize>,
}

/// A key, with the one route that has vacated it, unless several have.
struct Vacated {
    sort_key: Vec<u8>,
    key: Vec<u8>,
    only_by: Option<usize>,
}

impl VacatedKeys {
    pub fn new(spool: &Spool) -> VacatedKeys {
        VacatedKeys {
            keys: Sorter::on(spool, SORT_BYTES / 8),
            tallies: BTreeMap::new(),
        }
    }

    pub fn push(&mut self, sort_key: &[u8], route: usize, key: Row<'_>) -> Result<()> {
        let tally = self.tallies.entry(split_table(sort_key).0).or_default();
        tally.keys += 1;
        tally.routes.insert(route);
        let entry = [&(route as u32).to_be_bytes(), key.as_bytes()].concat();
        self.keys.push(sort_key, &entry)
    }

    pub fn is_empty(&self) -> bool {
        self.tallies.is_empty()
    }

    pub fn has_any_of(&self, table: usize) -> bool {
        self.tallies.contains_key(&table)
    }
}

/// Adds the witnesses to the journal.
pub(super) struct WitnessSearch<'a> {
    rereader: Rereader<'a>,
    /// The routes that have been read whole.
    done: BTreeSet<usize>,
    latest: AsOf,
}

impl<'a> WitnessSearch<'a> {
    pub fn new(rereader: Rereader<'a>) -> Self {
        WitnessSearch {
            rereader,
            done: BTreeSet::new(),
            latest: AsOf::Position,
        }
    }

    /// Gives the latest moment that the source has shown it.
    pub async fn run(mut self, vacated: VacatedKeys) -> Result<AsOf> {
        for (table, tally) in &vacated.tallies {
            self.read_whole_where_needed(*table, tally).await?;
        }
        let mut entries = vacated.keys.finish()?;
        let mut keys: Vec<Vacated> = Vec::new();
        while let Some((sort_key, entry)) = entries.next_entry()? {
            let (route, key) = entry.split_first_chunk().expect("`push` wrote it");
            let route = u32::from_be_bytes(*route) as usize;
            if let Some(same) = keys.last_mut().filter(|last| last.key == key)
                && same.sort_key == sort_key
            {
                same.only_by.take_if(|other| *other != route);
                continue;
            }
            let table = split_table(sort_key).0;
            let is_of_other_table = |first: &Vacated| first.table() != table;
            if keys.len() == KEYS_PER_LOOKUP || keys.first().is_some_and(is_of_other_table) {
                self.look_up(&std::mem::take(&mut keys)).await?;
            }
            keys.push(Vacated {
                sort_key: sort_key.to_vec(),
                key: key.to_vec(),
                only_by: Some(route),
            });
        }
        self.look_up(&keys).await?;
        Ok(self.latest)
    }

    async fn read_whole_where_needed(&mut self, table: usize, tally: &Tally) -> Result<()> {
        let tables = self.rereader.tables;
        for index in self.rereader.routes_of(table) {
            let route = &tables.routes[index];
            let is_vacated_by_others = tally.routes.iter().any(|other| *other != index);
            let findable = self.rereader.findable_parts(index);
            let must_read_whole = if route.mapping().key_sources.is_none() {
                // The spec answers for a computed key.
                !has_source_key(route)
            } else if self.has_unique_keys(index) && !is_vacated_by_others {
                false
            } else {
                findable.is_empty()
                    || tally.keys > MOST_UNINDEXED_KEYS && !has_index(route, &findable)
            };
            if must_read_whole {
                self.done.insert(index);
                self.read(index, route.mapping().rows.scan.clone()).await?;
            }
        }
        Ok(())
    }

    /// `vacated` are of one table.
    async fn look_up(&mut self, vacated: &[Vacated]) -> Result<()> {
        let Some(first) = vacated.first() else {
            return Ok(());
        };
        for route in self.rereader.routes_of(first.table()) {
            if self.done.contains(&route) {
                continue;
            }
            // The log says all about a key that only one row of this source can have.
            let is_unique = self.has_unique_keys(route);
            let is_open = |it: &&Vacated| !is_unique || it.only_by != Some(route);
            let open = vacated.iter().filter(is_open);
            let keys: Batch = open.map(|it| Row::from_bytes(&it.key)).collect();
            if keys.is_empty() {
                continue;
            }
            for scan in self.rereader.lookups_for_some(route, &keys) {
                self.read(route, scan).await?;
            }
        }
        Ok(())
    }

    fn has_unique_keys(&self, index: usize) -> bool {
        let route = &self.rereader.tables.routes[index];
        let table = &route.mapping().table;
        has_source_key(route)
            && !table.family.has_heirs()
            && !table.has_deferrable_key
            && !self.rereader.journal.doubtful_keys.contains(&index)
    }

    async fn read(&mut self, route: usize, scan: Scan) -> Result<()> {
        let note = |journal: &mut Journal, key: Row<'_>, image: Image<'_>| {
            journal.witness(route, key, image)
        };
        let as_of = self.rereader.reread(route, scan, note).await?;
        self.latest = self.latest.max(as_of);
        Ok(())
    }
}

impl Vacated {
    fn table(&self) -> usize {
        split_table(&self.sort_key).0
    }
}

/// Whether the target's key is made from one that the source enforces. A computed key is taken to
/// be.
fn has_source_key(route: &Route) -> bool {
    let mapping = route.mapping();
    let is_in_key = |name: &String| {
        mapping
            .key_sources
            .as_ref()
            .is_none_or(|key| key.iter().any(|it| it.name == *name))
    };
    mapping
        .table
        .keys()
        .any(|key| key.columns.iter().all(is_in_key))
}

fn has_index(route: &Route, parts: &[(usize, &Column)]) -> bool {
    let is_part = |name: &String| parts.iter().any(|(_, column)| column.name == *name);
    let mut indexes = route.mapping().table.indexes.iter();
    indexes.any(|index| index.columns.first().is_some_and(is_part))
}
