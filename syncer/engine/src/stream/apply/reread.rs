//! Reads rows from the source by the target's keys, where the log does not tell enough.

use std::collections::{HashMap, HashSet};

use redoflow_core::data::{Batch, Column, Row};
use redoflow_core::db::{Scan, SqlPool, Write};
use redoflow_core::{Reason, Result};
use redoflow_crds::Operation;
use redoflow_crds::state::stream::Scn;

use super::event::{Event, Identity, Image};
use super::journal::Journal;
use super::key;
use super::outstanding::Keys;
use super::tables::Tables;
use crate::copy::{lookups, read_batches};
use crate::stream::snapshot::View;

/// The moment whose rows a read has given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AsOf {
    Position,
    Today,
}

/// Adds what it reads to the journal, just before a commit.
pub(super) struct Rereader<'a> {
    pub tables: &'a Tables,
    pub source: &'a SqlPool,
    /// A snapshot that shows the source at the stream's position.
    pub present: Option<&'a View>,
    pub journal: &'a mut Journal,
}

impl Rereader<'_> {
    /// Tries the rejected rows again, as the source now has them. Gives the latest moment of any
    /// that it read.
    pub async fn retry_rejects(&mut self, rejected: Keys) -> Result<AsOf> {
        let mut latest = AsOf::Position;
        for (table, keys) in rejected {
            let keys = self.without_contested_keys(table, keys).await?;
            let mut routes = self.routes_of(table);
            routes.retain(|&route| {
                let operations = &self.tables.routes[route].operations;
                operations.contains(&Operation::Insert) && operations.contains(&Operation::Update)
            });
            let read = self.retry(&routes, &keys).await?;
            latest = latest.max(read);
        }
        Ok(latest)
    }

    /// Where several rows have a key and no version ranks them, none is better than another, so
    /// they stay rejected.
    async fn without_contested_keys(&mut self, table: usize, keys: Batch) -> Result<Batch> {
        let rules = &self.journal.rules[table];
        if rules.target_plan.keys_are_unique || rules.target_plan.write.version.is_some() {
            return Ok(keys);
        }
        let by_key = rules.by_key.clone();
        let mut rows: HashMap<Vec<u8>, usize> = HashMap::new();
        for route in self.routes_of(table) {
            for scan in self.lookups_for_some(route, &keys) {
                self.reread(route, scan, |_, key, _| {
                    *rows.entry(canonical(&by_key, key)).or_default() += 1;
                    Ok(())
                })
                .await?;
            }
        }
        Ok(keys
            .rows()
            .filter(|key| {
                rows.get(&canonical(&by_key, *key))
                    .is_none_or(|count| *count == 1)
            })
            .collect())
    }

    /// `routes` write one table. A key is deleted only if none of their sources has it.
    async fn retry(&mut self, routes: &[usize], keys: &Batch) -> Result<AsOf> {
        let mut asked = Vec::new();
        let mut found = HashSet::new();
        let mut is_ahead = false;
        self.journal.begin_transaction();
        for &route in routes {
            let Some(scans) = self.lookups(route, keys) else {
                continue;
            };
            let by_key = self.journal.rules[route].by_key.clone();
            let wanted: HashSet<Vec<u8>> = keys.rows().map(|key| canonical(&by_key, key)).collect();
            for scan in scans {
                let read = self.reread(route, scan, |journal, key, image| {
                    if !wanted.contains(&canonical(&by_key, key)) {
                        return Ok(());
                    }
                    found.insert(canonical(&by_key, key));
                    journal.record(Event {
                        after: Some(Identity::default()),
                        image,
                        ..Event::at(route, key)
                    })
                });
                is_ahead |= read.await? == AsOf::Today;
            }
            asked.push((route, by_key));
        }
        if is_ahead {
            // A row that is missing may have gone to another key, and must stay until the redo has
            // moved it there.
            return Ok(AsOf::Today);
        }
        for (route, by_key) in asked
            .into_iter()
            .filter(|(route, _)| self.tables.routes[*route].target_plan.entry.deletes)
        {
            for key in keys
                .rows()
                .filter(|key| !found.contains(&canonical(&by_key, *key)))
            {
                self.journal.record(Event {
                    before: Some(Identity::default()),
                    ..Event::at(route, key)
                })?;
            }
        }
        Ok(AsOf::Position)
    }

    /// Those that are following their source.
    pub fn routes_of(&self, table: usize) -> Vec<usize> {
        (0..self.tables.routes.len())
            .filter(|&route| {
                self.journal.rules[route].table == table && !self.tables.is_stale(route)
            })
            .filter(|&route| !self.tables.routes[route].is_dropped)
            .collect()
    }

    /// The parts of the target's key by which the source's rows can be found: their places in the
    /// key, and their columns in the source.
    pub fn findable_parts(&self, route: usize) -> Vec<(usize, &Column)> {
        let mapping = self.tables.routes[route].mapping();
        let key = &self.journal.rules[route].by_key.columns;
        let is_findable = |(place, column): &(usize, &Column)| {
            let [from, to] = [&key[*place], *column].map(std::slice::from_ref);
            let dialect = self.source.dialect();
            lookups(dialect, &mapping.rows.scan, from, to, &Batch::new()).is_some()
        };
        let parts = mapping.key_sources.iter().flatten().enumerate();
        parts.filter(is_findable).collect()
    }

    /// The scans may give other rows too. `None` if the source's rows cannot be found by these keys
    /// of the target.
    fn lookups(&self, route: usize, keys: &Batch) -> Option<Vec<Scan>> {
        let parts = self.findable_parts(route);
        if parts.is_empty() {
            return None;
        }
        let key = &self.journal.rules[route].by_key.columns;
        let from = Vec::from_iter(parts.iter().map(|(place, _)| key[*place].clone()));
        let to = Vec::from_iter(parts.iter().map(|(_, column)| (*column).clone()));
        let mut wanted = Batch::new();
        for key in keys.rows() {
            wanted.push_values(parts.iter().map(|(place, _)| key.get(*place)));
        }
        let scan = &self.tables.routes[route].mapping().rows.scan;
        lookups(self.source.dialect(), scan, &from, &to, &wanted)
    }

    /// Leaves out the keys that the source's columns cannot hold, as another table's may be.
    pub fn lookups_for_some(&self, route: usize, keys: &Batch) -> Vec<Scan> {
        self.lookups(route, keys).unwrap_or_else(|| {
            let fits = |key: &Row<'_>| self.lookups(route, &Batch::from_iter([*key])).is_some();
            self.lookups(route, &keys.rows().filter(fits).collect())
                .unwrap_or_default()
        })
    }

    /// Gives `take` the key and the image of each row that passes the filter, as of the stream's
    /// position.
    pub async fn reread(
        &mut self,
        route: usize,
        scan: Scan,
        mut take: impl FnMut(&mut Journal, Row<'_>, Image<'_>) -> Result<()>,
    ) -> Result<AsOf> {
        let mapping = self.tables.routes[route].mapping();
        let journal = &mut *self.journal;
        let transform = &mapping.rows.transform;
        let mut take_batch = |batch: Batch| {
            for row in batch.rows() {
                let values: Vec<_> = row.values().collect();
                let mut mapped = Batch::new();
                let selected = transform.selects(&values);
                if selected == Ok(false) || transform.key(&values, &mut mapped).is_err() {
                    continue;
                }
                let image = match selected.and_then(|_| transform.row(&values, &mut mapped)) {
                    Ok(()) => Image::Row(mapped.row(1)),
                    Err(reject) => Image::Rejected(reject),
                };
                take(journal, mapped.row(0), image)?;
            }
            Ok(())
        };
        let read = match self.present {
            Some(view) => {
                let name = self.tables.routes[route].name();
                let read = view.read(name, scan, take_batch).await;
                read.map(|()| AsOf::Position)
            }
            None => read_at_position(self.source, self.tables, scan, &mut take_batch).await,
        };
        read.map_err(|error| error.at(&mapping.table.name).of_mapping(&mapping.name))
    }
}

/// Where the source cannot show the stream's position, it gives today's rows.
async fn read_at_position(
    source: &SqlPool,
    tables: &Tables,
    scan: Scan,
    mut take: impl FnMut(Batch) -> Result<()>,
) -> Result<AsOf> {
    if let Some(flashback) = tables.log.flashback() {
        let snapshot = flashback.snapshot(scn_that_shows_position(tables));
        let past = scan.clone().at(Some(snapshot));
        match read_batches(source, &past, &mut take).await {
            Err(error) if error.reason == Reason::SnapshotTooOld => {}
            outcome => return outcome.map(|()| AsOf::Position),
        }
    }
    read_batches(source, &scan, take).await?;
    Ok(AsOf::Today)
}

/// A commit may show only just after its SCN. Any later SCN than it takes could show the next one.
fn scn_that_shows_position(tables: &Tables) -> Scn {
    let reached = tables.positions.reached.scn;
    let has_applied_any = tables.current.scn != Scn::default();
    let last_commit = if has_applied_any {
        tables.current.scn
    } else {
        reached
    };
    tables.log.after(last_commit).max(reached)
}

fn canonical(by_key: &Write, key: Row<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    key::canonical(by_key, key, &mut bytes);
    bytes
}
