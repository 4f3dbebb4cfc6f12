//! For a table whose redo does not say what a transaction left of its rows.
//!
//! Each row that the transaction touched is read as it was before and after the commit, and the
//! difference is its one change. ROWIDs pair the two states, so a changed key stays an update.

use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::{KEYS_PER_LOOKUP, SqlPool};
use redoflow_core::log::{Decoded, Entries, EntryKind, Verb};
use redoflow_core::spool::{Sorted, Sorter, Spool};
use redoflow_core::{Reason, Result};

use super::lookup::{Address, Commit, Moment, Pace, flashback_of, scan_of};
use crate::copy::read_batches;
use crate::stream::apply::changes::Change;
use crate::stream::apply::recorder::Recorder;
use crate::stream::apply::tables::Tables;

const SORT_MEMORY: usize = 4 << 20;

/// Marks a ROWID that only the redo vouches for. Unless a row had it at one of the two moments, it
/// led nowhere.
const UNCONFIRMED: &[u8] = &[1];

/// Takes a row as it was before the commit and after it.
pub(super) trait Visit:
    FnMut(&Address, Option<Row<'_>>, Option<Row<'_>>) -> Result<()>
{
}

impl<F: FnMut(&Address, Option<Row<'_>>, Option<Row<'_>>) -> Result<()>> Visit for F {}

/// The rows of one route that the current transaction touched.
pub(in crate::stream::apply) struct TouchedRows<'a> {
    pub(super) tables: &'a Tables,
    pub(super) index: usize,
    pub(super) source: &'a SqlPool,
    pub(super) spool: &'a Spool,
    pub(super) pace: &'a mut Pace,
    pub(super) commit: Commit,
}

impl TouchedRows<'_> {
    /// False if some row could not be read.
    pub async fn record_differences(
        &mut self,
        recorder: &mut Recorder,
        entries: &mut dyn Entries,
    ) -> Result<bool> {
        let tables = self.tables;
        let mut record = |address: &Address, before: Option<Row<'_>>, after: Option<Row<'_>>| {
            record_difference(tables, recorder, address, before, after)
        };
        self.each(entries, &mut record).await
    }

    /// Their ROWIDs or, in a table that has none, their keys. `None` if some row cannot be named.
    async fn addresses(&self, entries: &mut dyn Entries) -> Result<Option<Sorted>> {
        let index = self.index;
        let route = &self.tables.routes[index];
        let mut touched = Sorter::on(self.spool, SORT_MEMORY);
        let mut keys = Vec::new();
        let mut rows = Batch::new();
        entries.rewind();
        while let Some(entry) = entries.next()? {
            if entry.table != Some(route.table) || entry.kind != EntryKind::Row {
                continue;
            }
            rows.clear();
            let addresses = match entries.decode(self.tables.row_format(index), &mut rows) {
                Decoded::Change { verb, row_id, .. } => Address::of_change(
                    route,
                    &Change::last_of(index, verb, row_id, &rows),
                    &rows,
                    row_id,
                ),
                Decoded::Nothing => continue,
                Decoded::Unclear | Decoded::Unreadable => Vec::new(),
            };
            if addresses.is_empty() {
                let Some(address) = Address::of_row_id(index, entries.row_id()) else {
                    return Ok(None);
                };
                touched.push(&address.values, UNCONFIRMED)?;
            }
            for address in addresses {
                if address.is_row_id || !route.logging.has_row_ids {
                    touched.push(&address.values, &[])?;
                } else {
                    keys.push(address);
                }
            }
            if keys.len() >= KEYS_PER_LOOKUP {
                if !self.add_row_ids(&keys, &mut touched).await? {
                    return Ok(None);
                }
                keys.clear();
            }
        }
        if !self.add_row_ids(&keys, &mut touched).await? {
            return Ok(None);
        }
        touched.finish().map(Some)
    }

    /// Adds the rows that had these keys before or after the commit. False if the source can no
    /// longer tell.
    async fn add_row_ids(&self, keys: &[Address], touched: &mut Sorter) -> Result<bool> {
        let Some(first) = keys.first() else {
            return Ok(true);
        };
        let source = self.source;
        let route = &self.tables.routes[first.route];
        for moment in [Moment::BeforeCommit, Moment::AfterCommit] {
            let scan = scan_of(source, route, &Vec::from_iter(keys), moment, self.commit);
            let add = |batch: Batch| {
                batch
                    .rows()
                    .try_for_each(|row| touched.push(row.as_bytes(), &[]))
            };
            match read_batches(
                source,
                &scan.selecting(vec![flashback_of(route).row_id_item()]),
                add,
            )
            .await
            {
                Err(error) if error.reason == Reason::SnapshotTooOld => return Ok(false),
                read => read.map_err(|error| {
                    error
                        .at(&route.mapping().table.name)
                        .of_mapping(route.name())
                })?,
            }
        }
        Ok(true)
    }

    /// Gives `visit` each row that the transaction touched. False if some row could not be read.
    pub(super) async fn each(
        &mut self,
        entries: &mut dyn Entries,
        visit: &mut impl Visit,
    ) -> Result<bool> {
        let index = self.index;
        if self.tables.routes[index].is_dropped {
            return Ok(false);
        }
        let Some(mut touched) = self.addresses(entries).await? else {
            return Ok(false);
        };
        let by_row_id = self.tables.routes[index].logging.has_row_ids;
        let mut waiting: Vec<Address> = Vec::new();
        let mut unconfirmed: Vec<bool> = Vec::new();
        while let Some((values, mark)) = touched.next_entry()? {
            if waiting.last().is_some_and(|last| last.values == values) {
                continue;
            }
            if waiting.len() == KEYS_PER_LOOKUP {
                if !self.visit_rows(&waiting, &unconfirmed, visit).await? {
                    return Ok(false);
                }
                waiting.clear();
                unconfirmed.clear();
            }
            waiting.push(Address::new(
                index,
                by_row_id,
                Row::from_bytes(values).values(),
            ));
            unconfirmed.push(mark == UNCONFIRMED);
        }
        self.visit_rows(&waiting, &unconfirmed, visit).await
    }

    async fn visit_rows(
        &mut self,
        addresses: &[Address],
        unconfirmed: &[bool],
        visit: &mut impl Visit,
    ) -> Result<bool> {
        let index = self.index;
        let mut done = 0;
        while done < addresses.len() {
            let round = &addresses[done..addresses.len().min(done + self.pace.rows())];
            let mut found = self.pace.begin();
            for moment in [Moment::BeforeCommit, Moment::AfterCommit] {
                if !found
                    .read(
                        self.source,
                        &self.tables.routes[index],
                        round,
                        moment,
                        self.commit,
                    )
                    .await?
                {
                    return Ok(false);
                }
            }
            if !self.pace.accepts(&found) {
                continue;
            }
            for (address, is_unconfirmed) in round.iter().zip(&unconfirmed[done..]) {
                let before = found.get(address, Moment::BeforeCommit);
                let after = found.get(address, Moment::AfterCommit);
                if before.is_none() && after.is_none() && *is_unconfirmed {
                    return Ok(false);
                }
                visit(address, before, after)?;
            }
            done += round.len();
        }
        Ok(true)
    }
}

fn record_difference(
    tables: &Tables,
    recorder: &mut Recorder,
    address: &Address,
    before: Option<Row<'_>>,
    after: Option<Row<'_>>,
) -> Result<()> {
    let verb = match (before, after) {
        _ if before == after => return Ok(()),
        (None, _) => Verb::Insert,
        (_, None) => Verb::Delete,
        _ => Verb::Update,
    };
    let row_id = match Row::from_bytes(&address.values).get(0) {
        Value::Text(row_id) if address.is_row_id => row_id,
        _ => "",
    };
    let rows: Batch = before.into_iter().chain(after).collect();
    let change = Change::last_of(address.route, verb, row_id, &rows);
    recorder.record(
        tables,
        &Change {
            is_net: true,
            ..change
        },
        &rows,
    )
}
